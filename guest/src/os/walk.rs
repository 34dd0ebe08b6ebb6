//! Confined lookups where the kernel has none. Links are followed here, one by one, so this holds only
//! while nobody changes the tree: on a fork's disk that is attached to the Mac and not running.

use std::fs;
use std::io;
use std::path::{Component, Path, PathBuf};

use rustix::io::Errno;

use super::Last;

const LINK_LIMIT: usize = 40;

/// A path with no link in it, but for its last part.
pub struct Handle(PathBuf);

impl Handle {
    pub fn of_folder(path: &Path) -> io::Result<Self> {
        Self(path.canonicalize()?).find(Path::new("/"), Last::Folder)
    }

    /// Looks the path up as if this folder were `/`.
    pub fn find(&self, path: &Path, last: Last) -> io::Result<Self> {
        let (mut found, mut rest, mut links) = (self.0.clone(), path.to_owned(), 0..LINK_LIMIT);
        loop {
            let mut parts = rest.components();
            let Some(part) = parts.next() else { break };
            let mut after = parts.as_path().to_owned();
            match part {
                Component::RootDir => found.clone_from(&self.0),
                Component::ParentDir if found != self.0 => drop(found.pop()),
                Component::Normal(name) => {
                    found.push(name);
                    let is_followed = last == Last::Folder || after.components().next().is_some();
                    if found.symlink_metadata()?.is_symlink() && is_followed {
                        links.next().ok_or(Errno::LOOP)?;
                        after = fs::read_link(&found)?.join(after);
                        found.pop();
                    }
                }
                _ => {}
            }
            rest = after;
        }
        if last == Last::Folder && !found.symlink_metadata()?.is_dir() {
            return Err(Errno::NOTDIR.into());
        }
        Ok(Self(found))
    }

    pub fn path(&self) -> PathBuf {
        self.0.clone()
    }

    pub fn metadata(&self) -> io::Result<fs::Metadata> {
        self.0.symlink_metadata()
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use std::os::unix::fs::{MetadataExt, symlink};

    use super::*;

    #[test]
    fn it_finds_what_the_kernels_confined_lookup_finds() {
        let temp = tempfile::tempdir().unwrap();
        let (inside, outside) = (temp.path().join("inside"), temp.path().join("outside"));
        for folder in [&inside.join("real/deep"), &outside] {
            fs::create_dir_all(folder).unwrap();
            fs::write(folder.join("file"), "").unwrap();
        }
        let links = [
            ("host", outside.to_str().unwrap()),
            ("up", "../outside"),
            ("far", "../../../real"),
            ("top", "/real/deep"),
            ("loop", "loop"),
            ("real/back", "../top/file"),
        ];
        links.iter().for_each(|(link, target)| symlink(target, inside.join(link)).unwrap());
        let walk = Handle::of_folder(&inside).unwrap();
        let kernel = crate::os::Handle::of_folder(&inside).unwrap();

        let names =
            ["host", "up", "far", "top", "loop", "real", "deep", "back", "file", "..", "no"];
        let mut found = 0;
        for number in 0..names.len().pow(3) {
            let parts = (0..3).map(|place| names[number / names.len().pow(place) % names.len()]);
            let path: PathBuf = std::iter::once("/").chain(parts).collect();
            for last in [Last::Folder, Last::Itself] {
                let ours = walk
                    .find(&path, last)
                    .and_then(|handle| Ok((handle.metadata()?.ino(), handle.path())))
                    .ok();
                let theirs = kernel.find(&path, last).and_then(|handle| handle.metadata()).ok();
                assert!(
                    ours.as_ref().is_none_or(|(_, path)| path.starts_with(&inside)),
                    "{path:?}"
                );
                if let Some(theirs) = theirs {
                    assert_eq!(ours.map(|(inode, _)| inode), Some(theirs.ino()), "{path:?}");
                    found += 1;
                }
            }
        }
        assert!(found > 50, "only {found} paths led anywhere");
    }
}
