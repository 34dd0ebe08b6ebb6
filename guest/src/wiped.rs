//! The paths that a copy of a box must not hold. One that starts with `~/` stands in every home.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};

use crate::{Root, account};

const MOST_LINKS: usize = 40;

/// Those that exist, with the file that each link among them leads to.
pub fn find(root: &Root, paths: &[String]) -> Result<Vec<PathBuf>> {
    let (homes, mut found) = (account::homes(root)?, Vec::new());
    for path in paths {
        let places = match path.strip_prefix("~/") {
            Some(rest) => homes.iter().map(|home| home.join(rest)).collect(),
            None => vec![PathBuf::from(path)],
        };
        for place in places {
            if root.exists(&place)? {
                found.extend(linked_file(root, &place)?);
                found.push(place);
            }
        }
    }
    Ok(found)
}

/// Dotfile managers make links of such files. A link to a folder or a device is not followed.
fn linked_file(root: &Root, link: &Path) -> Result<Option<PathBuf>> {
    let mut path = link.to_owned();
    for _ in 0..MOST_LINKS {
        let Some(target) = root.link_target(&path)? else { break };
        match root.metadata(&target)? {
            Some(metadata) if metadata.is_file() => return Ok(Some(target)),
            Some(metadata) if metadata.is_symlink() => path = target,
            _ => break,
        }
    }
    Ok(None)
}

pub(crate) fn wipe(root: &Root, paths: &[String]) -> Result<()> {
    root.remove(find(root, paths)?)?;
    match find(root, paths)?.first() {
        Some(left) => bail!("{left:?} is still there"),
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn a_linked_file_goes_with_its_link_and_a_linked_folder_stays() {
        let temp = tempfile::tempdir().unwrap();
        let at = |path: &str| temp.path().join(path);
        fs::create_dir_all(at("home/box")).unwrap();
        fs::create_dir(at("dotfiles")).unwrap();
        fs::write(at("dotfiles/token"), "").unwrap();
        symlink("/dotfiles/token", at("home/box/hop")).unwrap();
        symlink("../box/hop", at("home/box/file")).unwrap();
        symlink("/dotfiles", at("home/box/folder")).unwrap();
        symlink("loop", at("home/box/loop")).unwrap();

        let paths = ["~/file", "~/folder", "~/loop"].map(str::to_owned);
        wipe(&Root::open(temp.path()).unwrap(), &paths).unwrap();
        let left = |folder| fs::read_dir(at(folder)).unwrap().count();
        assert_eq!((left("dotfiles"), left("home/box")), (0, 1));
    }
}
