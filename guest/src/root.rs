//! A box's filesystem, for code that cannot trust it. No path or link leads outside, only small
//! regular files are read, and nothing blocks.

use std::cell::Cell;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::macos;
use crate::os::{Handle, Last};

const FILE_LIMIT: u64 = 1 << 20;

/// How many folder entries one `Root` lists in its life.
const ENTRY_LIMIT: usize = 20_000;

pub struct Root {
    folder: Handle,
    is_macos: bool,
    entries_left: Cell<usize>,
}

/// How a file is written.
#[derive(Clone, Copy)]
pub struct Style {
    pub mode: u32,
    /// The user and group of the file, and of folders made for it.
    pub owner: Option<(u32, u32)>,
    /// Whether it must survive a power cut. What each boot writes again need not.
    pub durable: bool,
}

impl Style {
    pub const DURABLE: Self = Self { mode: 0o644, owner: None, durable: true };
    pub const EACH_BOOT: Self = Self { mode: 0o644, owner: None, durable: false };
}

impl Root {
    /// Any disk but the running system's own is taken for Linux's, whatever it holds.
    pub fn open(path: &Path) -> Result<Self> {
        let folder =
            Handle::of_folder(path).with_context(|| format!("cannot open {}", path.display()))?;
        let is_macos = path == Path::new("/") && Path::new(macos::SYSTEM_VERSION).exists();
        Ok(Self { folder, is_macos, entries_left: Cell::new(ENTRY_LIMIT) })
    }

    /// The mounted Data volume of a macOS that is not running.
    pub fn of_macos_volume(path: &Path) -> Result<Self> {
        Ok(Self { is_macos: true, ..Self::open(path)? })
    }

    pub fn is_macos(&self) -> bool {
        self.is_macos
    }

    /// Paths are given as on Linux. This is what the system's own programs call one.
    pub fn place_of(&self, path: impl AsRef<Path>) -> PathBuf {
        if self.is_macos { macos::place_of(path.as_ref()) } else { path.as_ref().to_owned() }
    }

    fn locate(&self, path: &Path, last: Last) -> Result<Option<Handle>> {
        use io::ErrorKind::{NotADirectory, NotFound};

        match self.folder.find(&self.place_of(path), last) {
            Ok(handle) => Ok(Some(handle)),
            Err(error) if matches!(error.kind(), NotFound | NotADirectory) => Ok(None),
            Err(error) => Err(error).with_context(|| format!("cannot reach {}", path.display())),
        }
    }

    /// Describes the path itself, and not what it links to.
    pub fn metadata(&self, path: impl AsRef<Path>) -> Result<Option<fs::Metadata>> {
        let handle = self.locate(path.as_ref(), Last::Itself)?;
        Ok(handle.map(|handle| handle.metadata()).transpose()?)
    }

    /// Where the path leads, if it is a symbolic link.
    pub fn link_target(&self, path: &Path) -> Result<Option<PathBuf>> {
        let (parent, name) = split(path)?;
        let folder = self.locate(parent, Last::Folder)?;
        let target = folder.and_then(|folder| fs::read_link(folder.path().join(name)).ok());
        Ok(target.map(|target| parent.join(target)))
    }

    pub fn exists(&self, path: impl AsRef<Path>) -> Result<bool> {
        Ok(self.metadata(path)?.is_some())
    }

    pub fn read(&self, path: impl AsRef<Path>) -> Result<Option<Vec<u8>>> {
        let path = path.as_ref();
        let Some(handle) = self.locate(path, Last::Itself)? else { return Ok(None) };
        ensure!(handle.metadata()?.is_file(), "{} is not a regular file", path.display());
        // Without NONBLOCK, a lease on the file would hold up the open.
        let file =
            File::options().read(true).custom_flags(nix::libc::O_NONBLOCK).open(handle.path());
        let mut content = Vec::new();
        file.and_then(|file| file.take(FILE_LIMIT + 1).read_to_end(&mut content))
            .with_context(|| format!("cannot read {}", path.display()))?;
        ensure!(content.len() as u64 <= FILE_LIMIT, "{} is larger than 1 MiB", path.display());
        Ok(Some(content))
    }

    pub fn read_text(&self, path: impl AsRef<Path>) -> Result<Option<String>> {
        Ok(self.read(path)?.map(|bytes| String::from_utf8_lossy(&bytes).into_owned()))
    }

    /// The paths in a folder, sorted. A missing folder has none.
    pub fn list(&self, folder: impl AsRef<Path>) -> Result<Vec<PathBuf>> {
        let folder = folder.as_ref();
        let Some(handle) = self.locate(folder, Last::Folder)? else { return Ok(Vec::new()) };
        let mut paths = Vec::new();
        for entry in fs::read_dir(handle.path())? {
            let left = self.entries_left.get().checked_sub(1);
            self.entries_left
                .set(left.with_context(|| format!("{} holds too many entries", folder.display()))?);
            paths.push(folder.join(entry?.file_name()));
        }
        paths.sort();
        Ok(paths)
    }

    /// Replaces whatever is at the path, in one step. The same content is left alone.
    pub fn write(
        &self,
        path: impl AsRef<Path>,
        content: impl AsRef<[u8]>,
        style: Style,
    ) -> Result<()> {
        let (path, content) = (path.as_ref(), content.as_ref());
        if self.read(path).is_ok_and(|old| old.as_deref() == Some(content)) {
            return Ok(());
        }
        self.replace(path, style, |new| {
            let mut file = File::options().write(true).create_new(true).mode(0o600).open(new)?;
            file.write_all(content)?;
            file.set_permissions(fs::Permissions::from_mode(style.mode))?;
            if style.durable { file.sync_all() } else { Ok(()) }
        })
    }

    /// Writes into a regular file that is there, which so keeps its owner. It is not done in one step.
    pub fn overwrite(&self, path: impl AsRef<Path>, content: &[u8]) -> Result<()> {
        let path = path.as_ref();
        let handle = self
            .locate(path, Last::Itself)?
            .filter(|handle| handle.metadata().is_ok_and(|file| file.is_file()));
        let handle = handle.with_context(|| format!("{} is not a regular file", path.display()))?;
        fs::write(handle.path(), content)
            .with_context(|| format!("cannot write {}", path.display()))
    }

    pub fn link(&self, path: impl AsRef<Path>, target: &str) -> Result<()> {
        self.replace(path.as_ref(), Style::EACH_BOOT, |new| std::os::unix::fs::symlink(target, new))
    }

    fn replace(
        &self,
        path: &Path,
        style: Style,
        make: impl FnOnce(&Path) -> io::Result<()>,
    ) -> Result<()> {
        let replace = || -> Result<()> {
            let (parent, name) = split(path)?;
            let folder = self.make_folder(parent, style)?;
            let (new, place) = (folder.path().join(".bb-box-new"), folder.path().join(name));
            remove_any(&new)?;
            make(&new)?;
            give(&new, style)?;
            if place.symlink_metadata().is_ok_and(|old| old.is_dir()) {
                remove_any(&place)?;
            }
            fs::rename(new, place)?;
            if style.durable {
                sync(&folder)?;
            }
            Ok(())
        };
        replace().with_context(|| format!("cannot write {}", path.display()))
    }

    fn make_folder(&self, path: &Path, style: Style) -> Result<Handle> {
        if let Some(folder) = self.locate(path, Last::Folder)? {
            return Ok(folder);
        }
        let path = &self.place_of(path);
        let (parent, name) = split(path)?;
        let parent = self.make_folder(parent, style)?;
        let place = parent.path().join(name);
        fs::create_dir(&place)?;
        give(&place, style)?;
        if style.durable {
            sync(&parent)?;
        }
        self.locate(path, Last::Folder)?.context("its folder went away")
    }

    /// Makes the folder if need be, and holds its lock until the result is dropped.
    pub fn lock(&self, folder: impl AsRef<Path>) -> Result<File> {
        let folder = File::open(self.make_folder(folder.as_ref(), Style::EACH_BOOT)?.path())?;
        folder.lock()?;
        Ok(folder)
    }

    /// Removes files, links and whole folders, durably.
    pub fn remove(&self, paths: impl IntoIterator<Item = impl AsRef<Path>>) -> Result<()> {
        let mut changed = std::collections::BTreeMap::new();
        for path in paths {
            let path = path.as_ref();
            let (parent, name) = split(path)?;
            if let Some(folder) = self.locate(parent, Last::Folder)?
                && remove_any(&folder.path().join(name))
                    .with_context(|| format!("cannot remove {}", path.display()))?
            {
                changed.insert(parent.to_owned(), folder);
            }
        }
        Ok(changed.values().try_for_each(sync)?)
    }
}

fn sync(folder: &Handle) -> io::Result<()> {
    File::open(folder.path())?.sync_all()
}

fn split(path: &Path) -> Result<(&Path, OsString)> {
    let parts = path.parent().zip(path.file_name());
    parts
        .map(|(parent, name)| (parent, name.to_owned()))
        .with_context(|| format!("{} has no name", path.display()))
}

fn give(path: &Path, style: Style) -> io::Result<()> {
    style
        .owner
        .map_or(Ok(()), |(user, group)| std::os::unix::fs::lchown(path, Some(user), Some(group)))
}

/// Returns whether there was anything to remove.
fn remove_any(path: &Path) -> io::Result<bool> {
    match path.symlink_metadata() {
        Ok(old) if old.is_dir() => fs::remove_dir_all(path).map(|()| true),
        Ok(_) => fs::remove_file(path).map(|()| true),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
        Err(error) => Err(error),
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn links_cannot_lead_outside() {
        let temp = tempfile::tempdir().unwrap();
        let (inside, outside) = (temp.path().join("inside"), temp.path().join("outside"));
        fs::create_dir(&inside).unwrap();
        fs::create_dir(&outside).unwrap();
        fs::write(outside.join("secret"), "host").unwrap();
        symlink(&outside, inside.join("absolute")).unwrap();
        symlink("../outside", inside.join("relative")).unwrap();
        symlink(outside.join("secret"), inside.join("file")).unwrap();
        let root = Root::open(&inside).unwrap();

        for path in ["/absolute/secret", "/relative/secret", "/../outside/secret"] {
            assert_eq!(root.read(path).unwrap(), None, "{path}");
            root.remove([path]).unwrap();
            root.write(path, "box", Style::DURABLE).ok();
        }
        assert!(root.read("/file").is_err());
        root.write("/file", "box", Style::DURABLE).unwrap();
        assert_eq!(fs::read_to_string(outside.join("secret")).unwrap(), "host");
    }

    #[test]
    fn renames_elsewhere_do_not_fail_a_read() {
        let temp = tempfile::tempdir().unwrap();
        let [folder, one, other] = ["folder", "one", "other"].map(|name| temp.path().join(name));
        fs::create_dir(&folder).unwrap();
        fs::write(&one, "").unwrap();
        let root = Root::open(temp.path()).unwrap();
        let renaming = std::thread::spawn(move || {
            (0..10_000)
                .try_for_each(|_| fs::rename(&one, &other).and_then(|()| fs::rename(&other, &one)))
        });
        while !renaming.is_finished() {
            assert!(root.exists("/folder/../folder").unwrap());
        }
        renaming.join().unwrap().unwrap();
    }

    #[test]
    fn only_small_regular_files_are_read() {
        let temp = tempfile::tempdir().unwrap();
        nix::unistd::mkfifo(&temp.path().join("fifo"), nix::sys::stat::Mode::S_IRWXU).unwrap();
        File::create(temp.path().join("huge")).unwrap().set_len(1 << 40).unwrap();
        let root = Root::open(temp.path()).unwrap();

        assert_eq!(root.read("/fifo").unwrap_err().to_string(), "/fifo is not a regular file");
        assert_eq!(root.read("/huge").unwrap_err().to_string(), "/huge is larger than 1 MiB");
    }

    #[test]
    fn listing_stops_at_its_limit() {
        let temp = tempfile::tempdir().unwrap();
        (0..100).for_each(|number| fs::write(temp.path().join(number.to_string()), "").unwrap());
        let root = Root::open(temp.path()).unwrap();
        assert!((0..ENTRY_LIMIT / 100).all(|_| root.list("/").is_ok()));
        assert!(root.list("/").is_err());
    }
}
