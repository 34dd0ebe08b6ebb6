//! A project on disk. This is the crate's only I/O.

use std::collections::BTreeSet;
use std::io::{self, ErrorKind, Read};
use std::path::Path;

use cap_std::fs::Dir;

use crate::{FILE_LIMIT, Project, Unreadable};

/// No path or link leads out of it.
pub struct Folder(Dir);

impl Folder {
    pub fn open(path: &Path) -> io::Result<Self> {
        Dir::open_ambient_dir(path, cap_std::ambient_authority()).map(Self)
    }

    fn read_file(&self, path: &str) -> io::Result<Option<Vec<u8>>> {
        match self.0.metadata(path)? {
            found if found.is_dir() => Ok(None),
            // Opening a FIFO would wait for ever.
            found if !found.is_file() => Err(io::Error::other("it is not a regular file")),
            _ => {
                let mut bytes = Vec::new();
                self.0.open(path)?.take(FILE_LIMIT as u64 + 1).read_to_end(&mut bytes)?;
                Ok(Some(bytes))
            }
        }
    }
}

impl Project for Folder {
    fn read(&self, path: &str) -> Result<Option<Vec<u8>>, Unreadable> {
        match self.read_file(path) {
            Ok(Some(bytes)) if bytes.len() > FILE_LIMIT => Err(Unreadable::TooLarge),
            Ok(bytes) => Ok(bytes),
            Err(error) => match (error.kind(), error.raw_os_error()) {
                (ErrorKind::NotFound | ErrorKind::NotADirectory, _) => Ok(None),
                (ErrorKind::PermissionDenied, None) => Err(Unreadable::Other(
                    "a link to it is absolute, or leads outside the project".to_owned(),
                )),
                _ => Err(Unreadable::Other(error.to_string())),
            },
        }
    }

    fn list(&self, folder: &str) -> BTreeSet<String> {
        let entries = self.0.read_dir(Path::new(".").join(folder)).into_iter().flatten().flatten();
        entries.filter_map(|entry| entry.file_name().into_string().ok()).collect()
    }
}
