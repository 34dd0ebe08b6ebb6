//! A box's disk, and the second one that it has during a restore.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use bb_box_guest::Root;
use bb_box_protocol::host::home::if_present;
use bb_box_protocol::model::{BoxId, BoxLabel, Failure, OperationId, SnapshotId, Verdict};
use bb_box_protocol::wire::command::{Source, Survivor};
use bb_box_protocol::wire::link::Unreadable;
use serde::{Deserialize, Serialize};

use super::{
    ROOT, Storage, btrfs, is_complete, list, make_folder, read_label, remove_labelled, write_label,
};
use crate::Progress;

/// The addresses of a /22, less the network's, the gateway's and the last.
const SEATS: std::ops::Range<u16> = 2..1023;

/// A disk's label.
#[derive(Clone, Serialize, Deserialize)]
pub struct DiskFacts {
    pub label: BoxLabel,
    /// The box's place in the install's subnet.
    pub seat: u16,
    /// What its last boot decided.
    pub verdict: Verdict,
    /// The restore that made this disk.
    pub restore: Option<OperationId>,
}

#[derive(Clone)]
pub struct Disk {
    pub facts: DiskFacts,
    pub root: PathBuf,
    /// The root as a container mounts it.
    pub mapped_root: PathBuf,
    pub(super) folder: PathBuf,
    number: u64,
}

impl Disk {
    /// The only way in which the agent reads a box's files.
    pub fn confined(&self) -> Result<Root> {
        Root::open(&self.root)
    }

    pub fn was_powered_off(&self) -> bool {
        self.confined().and_then(|root| root.exists(bb_box_guest::POWERED_OFF)).unwrap_or(false)
    }

    pub fn save_facts(&self) -> Result<()> {
        write_label(&self.folder, &self.facts)
    }
}

impl Storage {
    fn box_folder(&self, id: &BoxId) -> PathBuf {
        self.pool.join("boxes").join(id.as_str())
    }

    fn disk_at(&self, facts: DiskFacts, number: u64) -> Disk {
        let folder = self.box_folder(&facts.label.id).join(number.to_string());
        let mapped_root = self.mapped_disks.join(format!("{}/{number}/{ROOT}", facts.label.id));
        Disk { facts, root: folder.join(ROOT), mapped_root, folder, number }
    }

    fn newest_disk(&self, box_folder: &Path) -> Result<Option<Disk>> {
        let number_of =
            |folder: PathBuf| Some((folder.file_name()?.to_str()?.parse::<u64>().ok()?, folder));
        let mut numbered: Vec<_> = list(box_folder)?.into_iter().filter_map(number_of).collect();
        numbered.sort();
        for (number, folder) in numbered.into_iter().rev() {
            if is_complete(&folder)?
                && let Some(facts) = read_label(&folder)?
            {
                return Ok(Some(self.disk_at(facts, number)));
            }
        }
        Ok(None)
    }

    pub fn disk(&self, id: &BoxId) -> Result<Disk> {
        let gone = || {
            Failure::not_found(
                "the box's disk is not in the pool",
                "Release the box, and acquire another.",
            )
        };
        Ok(self.newest_disk(&self.box_folder(id))?.ok_or_else(gone)?)
    }

    pub fn disks(&self) -> Result<(Vec<Disk>, Vec<Unreadable>)> {
        super::read_each(&self.pool.join("boxes"), |folder| self.newest_disk(folder))
    }

    pub fn create_disk(&self, label: BoxLabel, source: &Source, progress: &Progress) -> Result<()> {
        if self.newest_disk(&self.box_folder(&label.id))?.is_some() {
            return self.commit();
        }
        let source = match source {
            Source::StandardImage => self.images.ensure(progress)?,
            Source::Snapshot(id) => self.whole_snapshot(id)?,
        };
        let seat = self.seat_for(&label.id)?;
        self.clone_as(
            &source,
            &self.disk_at(DiskFacts { label, seat, verdict: Verdict::None, restore: None }, 0),
        )
    }

    /// Makes the box a new disk from a snapshot. The one before stays until [`Self::settle`].
    pub fn add_disk(
        &self,
        label: BoxLabel,
        snapshot: &SnapshotId,
        restore: OperationId,
    ) -> Result<()> {
        let before = self.disk(&label.id)?;
        if before.facts.restore.as_ref() == Some(&restore) {
            return self.commit();
        }
        let facts = DiskFacts {
            label,
            seat: before.facts.seat,
            verdict: Verdict::None,
            restore: Some(restore),
        };
        self.clone_as(&self.whole_snapshot(snapshot)?, &self.disk_at(facts, before.number + 1))
    }

    fn clone_as(&self, source: &Path, disk: &Disk) -> Result<()> {
        make_folder(&self.box_folder(&disk.facts.label.id))?;
        make_folder(&disk.folder)?;
        disk.save_facts()?;
        self.copy(source, &disk.folder, btrfs::Access::Writable)
    }

    fn seat_for(&self, id: &BoxId) -> Result<u16> {
        let mut seats = self.seats.lock();
        let taken: std::collections::HashSet<_> = seats.values().copied().collect();
        let full = || {
            Failure::refused(
                format!("the host holds {} boxes, which is its limit", SEATS.len()),
                "Release one first.",
            )
        };
        let seat = seats
            .get(id)
            .copied()
            .or_else(|| SEATS.clone().find(|seat| !taken.contains(seat)))
            .ok_or_else(full)?;
        seats.insert(id.clone(), seat);
        Ok(seat)
    }

    /// Keeps either `restored` or what the box had before it.
    pub fn settle(&self, restored: &Disk, keep: Survivor) -> Result<()> {
        let mut others = list(&self.box_folder(&restored.facts.label.id))?;
        others.retain(|folder| *folder != restored.folder);
        match keep {
            // No commit is needed: should an older disk come back, the newest is still the box's.
            Survivor::Restored => self.discard(&others, || Ok(())),
            Survivor::Previous => {
                ensure!(
                    others.iter().any(|folder| is_complete(folder).unwrap_or(false)),
                    "the box has no earlier disk"
                );
                self.discard(std::slice::from_ref(&restored.folder), || self.commit())
            }
        }
    }

    pub fn remove_disks(&self, id: &BoxId) -> Result<()> {
        self.discard(&list(&self.box_folder(id))?, || {
            if_present(fs::remove_dir(self.box_folder(id)))?;
            self.commit()
        })?;
        self.seats.lock().remove(id);
        Ok(())
    }

    /// Moves disks out of the way, and deletes them in the background after `then`: the kernel first
    /// forgets each of their files that it has cached, which takes a second for a large box.
    fn discard(&self, folders: &[PathBuf], then: impl FnOnce() -> Result<()>) -> Result<()> {
        let mut moved = Vec::new();
        for folder in folders {
            let place = self.trash_folder();
            // In a full pool only a deletion still works.
            match fs::rename(folder, &place) {
                Ok(()) => moved.push(place),
                Err(_) => remove_labelled(folder)?,
            }
        }
        let done = then();
        std::thread::Builder::new().spawn(move || {
            if let Err(error) = moved.iter().try_for_each(|folder| remove_labelled(folder)) {
                tracing::warn!("a disk stays in the pool until the agent's next start: {error:#}");
            }
        })?;
        done
    }
}
