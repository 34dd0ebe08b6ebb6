//! Snapshots in the pool. Each is a read-only subvolume that depends on no other.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::Result;
use bb_box_protocol::host::home::if_present;
use bb_box_protocol::model::{Capture, Failure, SnapshotId, SnapshotLabel};
use bb_box_protocol::wire::command::HeldSnapshot;
use bb_box_protocol::wire::link::Unreadable;
use serde::{Deserialize, Serialize};

use super::{
    ROOT, Storage, btrfs, is_complete, make_folder, read_label, remove_labelled, write_label,
};

#[derive(Serialize, Deserialize)]
struct SnapshotFacts {
    label: SnapshotLabel,
    capture: Capture,
}

fn missing() -> Failure {
    Failure::not_found(
        "the snapshot is not in the pool",
        "Choose another from `bb-box snapshot list`.",
    )
}

impl Storage {
    fn snapshot_folder(&self, id: &SnapshotId) -> PathBuf {
        self.pool.join("snapshots").join(id.as_str())
    }

    /// Its folder, if it is complete.
    pub(super) fn whole_snapshot(&self, id: &SnapshotId) -> Result<PathBuf> {
        let folder = self.snapshot_folder(id);
        Ok(is_complete(&folder)?.then_some(folder).ok_or_else(missing)?)
    }

    pub(super) fn snapshot_root(&self, id: &SnapshotId) -> Result<PathBuf> {
        Ok(self.whole_snapshot(id)?.join(ROOT))
    }

    /// The kernel refuses to delete a subvolume that it compares, so a delete waits for this lock.
    pub(super) fn hold_snapshot(&self, id: &SnapshotId) -> Result<(File, PathBuf)> {
        let folder = if_present(File::open(self.snapshot_folder(id)))?.ok_or_else(missing)?;
        folder.lock_shared()?;
        Ok((folder, self.snapshot_root(id)?))
    }

    /// Makes a snapshot, in one step, of a folder with a whole subvolume.
    pub(super) fn adopt_snapshot(
        &self,
        folder: &Path,
        label: SnapshotLabel,
        capture: Capture,
    ) -> Result<()> {
        let place = self.snapshot_folder(&label.id);
        if !is_complete(&place)? {
            write_label(folder, &SnapshotFacts { label, capture })?;
            fs::rename(folder, place)?;
        }
        self.commit()
    }

    fn describe(&self, folder: &Path) -> Result<Option<HeldSnapshot>> {
        let Some(SnapshotFacts { label, capture }) = read_label(folder)? else { return Ok(None) };
        let complete = is_complete(folder)?;
        Ok(Some(HeldSnapshot {
            after: None,
            label,
            capture,
            complete,
            size: complete.then(|| self.size_in(folder)).flatten(),
        }))
    }

    pub fn snapshots(&self) -> Result<(Vec<HeldSnapshot>, Vec<Unreadable>)> {
        super::read_each(&self.pool.join("snapshots"), |folder| self.describe(folder))
    }

    pub fn take(&self, label: SnapshotLabel, capture: Capture) -> Result<HeldSnapshot> {
        let folder = self.snapshot_folder(&label.id);
        if is_complete(&folder)? {
            self.commit()?;
        } else {
            let disk = self.disk(&label.source.id)?;
            self.measure_if_stopped(&disk);
            make_folder(&folder)?;
            write_label(&folder, &SnapshotFacts { label, capture })?;
            self.copy(&disk.folder, &folder, btrfs::Access::ReadOnly)?;
        }
        Ok(self.describe(&folder)?.ok_or_else(missing)?)
    }

    pub fn relabel(&self, label: SnapshotLabel) -> Result<()> {
        let folder = self.snapshot_folder(&label.id);
        let facts: SnapshotFacts = read_label(&folder)?.ok_or_else(missing)?;
        write_label(&folder, &SnapshotFacts { label, ..facts })?;
        self.commit()
    }

    pub fn remove_snapshot(&self, id: &SnapshotId) -> Result<()> {
        let folder = if_present(File::open(self.snapshot_folder(id)))?;
        folder.iter().try_for_each(File::lock)?;
        if let Ok(Some(SnapshotFacts { label, .. })) = read_label(&self.snapshot_folder(id)) {
            self.note_snapshot_deleted(&label.source.id);
        }
        remove_labelled(&self.snapshot_folder(id))?;
        self.commit()
    }
}
