//! How much each disk and snapshot holds, and disks' limits.
//!
//! With simple quotas a subvolume is not charged for what it inherits, and stays charged for what it
//! deletes while a snapshot holds that. So its size is its last measure, plus what it has been charged
//! since. The kernel's limit is set to match, and running boxes are measured again in the background.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use bb_box_protocol::model::{BoxId, Bytes};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::quota::{Mode, Quotas};
use super::watch::{NEARLY_FULL, Occasion, Watch};
use super::{
    Disk, ROOT, Storage, btrfs, list, make_folder, read_attribute, remove_labelled, tree_search,
    write_attribute,
};

const ATTRIBUTE: &str = "user.bb-box.measure";

const LEAST_DRIFT: Bytes = Bytes::mib(16);
/// Many snapshots, such as checkpoints, are gone again by then.
const SNAPSHOT_PAUSE: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Measure {
    held: u64,
    charged: u64,
    transaction: u64,
}

impl Measure {
    fn held_when_charged(self, charged: u64) -> u64 {
        self.held.saturating_add(charged).saturating_sub(self.charged)
    }
}

#[derive(Default)]
pub struct Sizes {
    /// The boxes whose limit has slack. It is locked while any limit is set.
    booting: Mutex<HashSet<BoxId>>,
    /// The folders of snapshots whose size is inherited, oldest first.
    unmeasured: Mutex<Vec<(Instant, PathBuf)>>,
    watches: Mutex<HashMap<BoxId, Watch>>,
}

impl Sizes {
    fn watch<T>(&self, id: &BoxId, work: impl FnOnce(&mut Watch) -> T) -> T {
        work(self.watches.lock().entry(id.clone()).or_insert_with(|| Watch::new(Instant::now())))
    }
}

/// Returns what the disk was charged when it was copied. That can be read only just before and after,
/// so a box that writes meanwhile is copied again, and at the last gets the figure that favours it less.
fn copy_with_charge(quotas: &Quotas, disk: &Path, copy: &Path) -> Result<u64> {
    let mut repeats = 0..2;
    loop {
        let before = quotas.charged(disk)? + quotas.reserved(disk)?;
        btrfs::snapshot(disk, copy, ROOT, btrfs::Access::ReadOnly)?;
        let after = quotas.charged(disk)?;
        if before.abs_diff(after) < LEAST_DRIFT.0 || repeats.next().is_none() {
            return Ok(before.min(after));
        }
        btrfs::delete(copy, ROOT)?;
    }
}

impl Storage {
    fn simple_quotas(&self) -> Option<&Quotas> {
        self.quotas.as_ref().filter(|quotas| quotas.mode == Mode::Simple)
    }

    fn measure_at_rest(&self, quotas: &Quotas, folder: &Path) -> Result<Measure> {
        let (root, transaction) = (folder.join(ROOT), btrfs::commit(&self.pool)?);
        let (charged, held) = (quotas.charged(&root)?, tree_search::bytes_held(&root)?);
        let measure = Measure { held, charged, transaction };
        // A full pool must still start its boxes.
        write_attribute(folder, ATTRIBUTE, &measure).ok();
        Ok(measure)
    }

    /// What a box wrote during the walk would count twice, so a copy is walked.
    fn measure_in_use(&self, quotas: &Quotas, id: &BoxId, folder: &Path) -> Result<()> {
        let (asked, alone, copy) = (Instant::now(), File::open(folder)?, self.trash_folder());
        alone.lock()?;
        // One measure answers all who waited for the one before.
        if self.sizes.watch(id, |watch| watch.measured.is_some_and(|(began, _)| began > asked)) {
            return Ok(());
        }
        let began = Instant::now();
        make_folder(&copy)?;
        let measure = || {
            let transaction = btrfs::newest_transaction(&self.pool)?;
            let charged = copy_with_charge(quotas, &folder.join(ROOT), &copy)?;
            let held = tree_search::bytes_held(&copy.join(ROOT))?;
            write_attribute(folder, ATTRIBUTE, &Measure { held, charged, transaction })
        };
        measure().and(remove_labelled(&copy))?;
        self.sizes.watch(id, |watch| watch.measured = Some((began, Instant::now())));
        Ok(())
    }

    fn last_measure(&self, quotas: &Quotas, folder: &Path) -> Result<Measure> {
        match quotas.mode {
            Mode::Full => Ok(Measure::default()),
            Mode::Simple => read_attribute(folder, ATTRIBUTE)?
                .map_or_else(|| self.measure_at_rest(quotas, folder), Ok),
        }
    }

    /// All that the subvolume in a folder holds, shared or not.
    pub(super) fn size_in(&self, folder: &Path) -> Option<Bytes> {
        let quotas = self.quotas.as_ref()?;
        let measure = self.last_measure(quotas, folder).ok()?;
        Some(Bytes(measure.held_when_charged(quotas.charged(&folder.join(ROOT)).ok()?)))
    }

    pub fn size_of(&self, disk: &Disk) -> Option<Bytes> {
        self.measure_if_stopped(disk);
        self.note_use(&disk.facts.label.id);
        self.size_in(&disk.folder)
    }

    pub fn note_use(&self, id: &BoxId) {
        if self.simple_quotas().is_some() {
            self.sizes.watch(id, |watch| watch.used_at = Some(Instant::now()));
        }
    }

    /// The box is then looked at without delay.
    fn change_watch(&self, id: &BoxId, change: impl FnOnce(&mut Watch)) {
        if self.simple_quotas().is_some() {
            self.sizes.watch(id, |watch| {
                change(watch);
                watch.next_look = Instant::now();
            });
        }
    }

    pub(super) fn note_snapshot_deleted(&self, source: &BoxId) {
        self.change_watch(source, |watch| watch.lost_at = Some(Instant::now()));
    }

    /// Nothing else looks after a stopped box. If this fails, as in a full pool, its last size will do.
    pub fn measure_if_stopped(&self, disk: &Disk) {
        if disk.was_powered_off() {
            self.measure_if_due(&disk.facts.label.id, Occasion::Turn).ok();
        }
    }

    /// Finds the snapshots that an earlier agent did not get to.
    pub(super) fn find_unmeasured(&self) -> Result<()> {
        let is_inherited = |folder: &PathBuf| {
            matches!(read_attribute(folder, ATTRIBUTE), Ok(Some(Measure { transaction: 0, .. })))
        };
        let found = list(&self.pool.join("snapshots"))?.into_iter().filter(is_inherited);
        self.sizes.unmeasured.lock().extend(found.map(|folder| (Instant::now(), folder)));
        Ok(())
    }

    /// Copies a subvolume from one labelled folder to another, with its size.
    pub(super) fn copy(&self, from: &Path, to: &Path, access: btrfs::Access) -> Result<()> {
        btrfs::snapshot(&from.join(ROOT), to, ROOT, access)?;
        // Without this, the copy is measured when its size is first needed.
        if let Some(Bytes(held)) = self.simple_quotas().and_then(|_| self.size_in(from)) {
            write_attribute(to, ATTRIBUTE, &Measure { held, ..Measure::default() }).ok();
            if access == btrfs::Access::ReadOnly {
                self.sizes.unmeasured.lock().push((Instant::now(), to.to_owned()));
            }
        }
        Ok(())
    }

    /// A new subvolume has no limit of its own, so this runs at each start.
    pub fn limit(&self, id: &BoxId, slack: Option<Bytes>) -> Result<()> {
        let mut booting = self.sizes.booting.lock();
        if slack.is_some() {
            booting.insert(id.clone());
        } else {
            booting.remove(id);
        }
        self.change_watch(id, |_| ());
        self.set_limit(id, slack)
    }

    fn set_limit(&self, id: &BoxId, slack: Option<Bytes>) -> Result<()> {
        let Some(quotas) = &self.quotas else { return Ok(()) };
        let disk = self.disk(id)?;
        let Measure { held, charged, .. } = self.last_measure(quotas, &disk.folder)?;
        let mut most = disk.facts.label.size.disk().0.saturating_add(charged).saturating_sub(held);
        if let Some(Bytes(slack)) = slack {
            most = most.max(quotas.charged(&disk.root)?) + slack;
        }
        btrfs::limit(&disk.root, Bytes(most.max(1))).context("cannot set the box's disk limit")
    }

    /// Gives a box the room back of what it deleted while a snapshot holds it.
    pub fn measure_if_due(&self, id: &BoxId, occasion: Occasion) -> Result<()> {
        let Some(quotas) = self.simple_quotas() else { return Ok(()) };
        let (began, watch) = (Instant::now(), self.sizes.watch(id, |watch| *watch));
        if occasion != Occasion::Command && watch.rests(began) {
            return Ok(());
        }
        let disk = self.disk(id)?;
        let last = self.last_measure(quotas, &disk.folder)?;
        let charged = quotas.charged(&disk.root)? + quotas.reserved(&disk.root)?;
        let room_beside = |held| disk.facts.label.size.disk().0.saturating_sub(held);
        let room = room_beside(last.held_when_charged(charged).max(last.held));
        // Deleting a snapshot lowers the charge too, and the box must not gain by that.
        let drift = charged.abs_diff(last.charged);
        // One that was never measured has had no room back.
        let is_urgent = room < NEARLY_FULL.0 || (last.transaction > 0 && watch.is_suspect());
        let is_due = match occasion {
            Occasion::Command if !is_urgent => false,
            Occasion::Look if !is_urgent => drift > room_beside(last.held) / 4,
            Occasion::IdleTurn if !is_urgent => drift > LEAST_DRIFT.0,
            _ => {
                drift > LEAST_DRIFT.0
                    || tree_search::has_changed_since(&disk.root, last.transaction)?
            }
        };
        if is_due {
            self.measure_in_use(quotas, id, &disk.folder)?;
        }
        // A measure in the background may have ended, and not yet set its limit.
        if is_due || (is_urgent && occasion == Occasion::Command) {
            let booting = self.sizes.booting.lock();
            if !booting.contains(id) {
                self.set_limit(id, None)?;
            }
        }
        self.sizes.watch(id, |watch| watch.note_look(occasion, began, room));
        Ok(())
    }

    /// Keeps the limits of the running boxes true. It knows those that were started or used.
    pub fn tend_limits(
        &self,
        runs: impl Fn(&BoxId) -> bool,
        is_admitted: impl Fn(&BoxId) -> bool,
    ) -> Result<()> {
        let Some(quotas) = self.simple_quotas() else { return self.mend_quotas() };
        let (activity, now, mut due) = (*self.activity.lock(), Instant::now(), Vec::new());
        self.sizes.watches.lock().retain(|id, watch| {
            let Some(occasion) = watch.due(now, &activity) else { return true };
            due.push((id.clone(), occasion));
            runs(id)
        });
        for (id, occasion) in due.into_iter().filter(|(id, _)| is_admitted(id)) {
            // It fails for a box that has just been released.
            self.measure_if_due(&id, occasion).ok();
        }
        self.measure_a_snapshot(quotas);
        Ok(())
    }

    fn measure_a_snapshot(&self, quotas: &Quotas) {
        let mut unmeasured = self.sizes.unmeasured.lock();
        unmeasured.retain(|(_, folder)| folder.exists());
        if unmeasured.first().is_some_and(|(taken, _)| taken.elapsed() > SNAPSHOT_PAUSE) {
            let (_, folder) = unmeasured.remove(0);
            drop(unmeasured);
            self.measure_at_rest(quotas, &folder).ok();
        }
    }

    /// Makes full quotas count again. A filesystem of the person's is left to them.
    fn mend_quotas(&self) -> Result<()> {
        if self.file.is_some() && self.quotas.as_ref().is_some_and(Quotas::have_lost_count) {
            tracing::info!(
                "the kernel has lost count of the pool's quotas, so they are counted again"
            );
            Quotas::recount(&self.pool)?;
        }
        Ok(())
    }

    pub fn drop_unused_quota_groups(&self) -> Result<()> {
        let own = self.quotas.as_ref().filter(|_| self.file.is_some());
        own.map_or(Ok(()), |quotas| quotas.drop_unused_groups(&self.pool))
    }
}
