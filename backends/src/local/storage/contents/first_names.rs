//! The first name under which each file with several was packed. A package store can link millions of
//! files, so the names are kept in files and not in memory.

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

/// A name's offset and length.
type Slot = [[u8; 8]; 2];

pub struct FirstNames {
    /// A slot for each inode number, of which most are holes.
    slots: File,
    names: File,
    end: u64,
}

impl FirstNames {
    pub fn new() -> io::Result<Self> {
        Ok(Self { slots: tempfile::tempfile()?, names: tempfile::tempfile()?, end: 0 })
    }

    /// The name that the inode came with before. If this is its first, it is noted.
    pub fn earlier(&mut self, inode: u64, name: &Path) -> io::Result<Option<PathBuf>> {
        let (place, mut slot) = (inode.saturating_mul(size_of::<Slot>() as u64), Slot::default());
        match self.slots.read_exact_at(slot.as_flattened_mut(), place) {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {}
            read => read?,
        }
        let [offset, length] = slot.map(u64::from_ne_bytes);
        if length > 0 {
            let mut first = vec![0; usize::try_from(length).map_err(io::Error::other)?];
            self.names.read_exact_at(&mut first, offset)?;
            return Ok(Some(OsString::from_vec(first).into()));
        }
        let (name, length) = (name.as_os_str().as_bytes(), name.as_os_str().len() as u64);
        self.names.write_all_at(name, self.end)?;
        self.slots.write_all_at([self.end, length].map(u64::to_ne_bytes).as_flattened(), place)?;
        self.end += length;
        Ok(None)
    }
}
