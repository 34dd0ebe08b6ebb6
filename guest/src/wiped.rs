//! The paths that a copy of a box must not hold. One that starts with `~/` stands in every home.

use std::path::PathBuf;

use anyhow::{Result, bail};

use crate::{Root, account};

/// Those that exist.
pub fn find(root: &Root, paths: &[String]) -> Result<Vec<PathBuf>> {
    let (homes, mut found) = (account::homes(root)?, Vec::new());
    for path in paths {
        let places = match path.strip_prefix("~/") {
            Some(rest) => homes.iter().map(|home| home.join(rest)).collect(),
            None => vec![PathBuf::from(path)],
        };
        for place in places {
            if root.exists(&place)? {
                found.push(place);
            }
        }
    }
    Ok(found)
}

pub(crate) fn wipe(root: &Root, paths: &[String]) -> Result<()> {
    root.remove(find(root, paths)?)?;
    match find(root, paths)?.first() {
        Some(left) => bail!("{left:?} is still there"),
        None => Ok(()),
    }
}
