//! A copy of all that the controller keeps, made while it runs. Boxes' disks are not in it.

use std::fs;

use anyhow::Result;

use crate::Controller;

impl Controller {
    /// A tar archive, to be unpacked into a home whose controller is down.
    pub fn backup(&self) -> Result<Vec<u8>> {
        let scratch = tempfile::tempdir_in(self.home.path())?;
        let copy = scratch.path().join("copy.db");
        self.database.copy_without_unfinished_work(&copy)?;

        let mut files = vec![(self.home.database(), fs::read(copy)?)];
        // Empty, to replace side files that belong to the database which this one replaces.
        let [log, shared_memory, _] = bb_box_protocol::host::database::files(&self.home.database());
        files.extend([(log, Vec::new()), (shared_memory, Vec::new())]);
        for entry in fs::read_dir(self.home.controller())? {
            let path = entry?.path();
            if path.extension().is_some_and(|extension| extension == "json") {
                files.push((path.clone(), fs::read(path)?));
            }
        }

        let mut archive = tar::Builder::new(Vec::new());
        let header = |kind: tar::EntryType, mode: u32, size: usize| {
            let mut header = tar::Header::new_gnu();
            header.set_entry_type(kind);
            header.set_mode(mode);
            header.set_size(size as u64);
            header.set_uid(0);
            header.set_gid(0);
            header.set_mtime(self.now().timestamp().as_second().unsigned_abs());
            header
        };
        archive.append_data(
            &mut header(tar::EntryType::Directory, 0o700, 0),
            self.home.controller().strip_prefix(self.home.path())?,
            &[][..],
        )?;
        for (path, content) in files {
            archive.append_data(
                &mut header(tar::EntryType::Regular, 0o600, content.len()),
                path.strip_prefix(self.home.path())?,
                &content[..],
            )?;
        }
        Ok(archive.into_inner()?)
    }
}
