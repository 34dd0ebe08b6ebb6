//! A held copy is a kept snapshot that outlives its box: a clone, disarmed and made a template, which
//! cannot start. A copy that is not a template is never trusted. It is deleted and made again from the
//! snapshot, which the release keeps until then.

use anyhow::Result;
use bb_box_protocol::model::{SnapshotId, SnapshotLabel};
use bb_box_protocol::wire::command::HeldCopy;

use super::Site;
use super::api::Task;
use super::config::Guest;
use super::labels::{Role, Saved};
use crate::Progress;

impl Site {
    pub(super) async fn hold(
        &self,
        label: &SnapshotLabel,
        progress: &Progress,
    ) -> Result<HeldCopy> {
        let _copying = self.queue(&label.id).lock_owned().await;
        let found_running = self.drop_unfinished(&label.id).await?;
        let copy = match self.copies_of(&label.id)?.pop() {
            Some(copy) => copy,
            None => self.make_copy(label, progress).await?,
        };
        // One from an earlier release that was given up may have an older keep date.
        let turn = self.turn(&copy).await?;
        Ok(HeldCopy {
            snapshot: self.relabel_copy(&turn.guest, label).await?.held(true),
            found_running,
        })
    }

    async fn make_copy(&self, label: &SnapshotLabel, progress: &Progress) -> Result<Guest> {
        let origin = self.origin_of(&label.id)?;
        let section = origin.snapshot.as_ref().and_then(|name| origin.guest.snapshots.get(name));
        let section = section.ok_or_else(|| self.no_snapshot(&label.id))?;
        let saved = Saved { label: disk_only(label), ..Saved::of_snapshot(section)? };
        // A suspended VM cannot be cloned, and this one is being released.
        self.drop_saved_memory(&self.turn(&origin.guest).await?.guest).await?;

        progress.send_replace(format!("Copying \"{}\"", label.name));
        let copy = self.clone_guest(&origin, None, |vmid| saved.marks_of_copy(vmid)).await?;
        self.make_template(&copy, saved.marks_of_copy(copy.vmid)?).await
    }

    pub(super) async fn relabel_copy(&self, copy: &Guest, label: &SnapshotLabel) -> Result<Saved> {
        let saved = Saved { label: disk_only(label), ..Saved::of_copy(copy)? };
        self.set(copy, self.marking(copy, saved.marks_of_copy(copy.vmid)?)).await?;
        Ok(saved)
    }

    /// Returns whether one of them ran. The caller is first in the snapshot's queue.
    async fn drop_unfinished(&self, id: &SnapshotId) -> Result<bool> {
        let source = self.holder_of(id)?.map(|guest| guest.vmid);
        let is_copying =
            |task: &Task| task.is_templating() || (task.is_clone() && task.vmid == source);
        self.tasks.until_inherited_end(is_copying).await?;
        let mut any_ran = false;
        for copy in self.copies_of(id)?.iter().filter(|copy| !copy.is_template()) {
            any_ran |= self.remove(copy).await?;
        }
        Ok(any_ran)
    }

    /// Deletes what an earlier agent left, where the snapshot itself is still there. One that runs is
    /// left for the release, which says so in the box's log.
    pub(super) async fn drop_unfinished_copies(&self) -> Result<()> {
        self.tasks.until_inherited_end(Task::is_clone).await?;
        for (role, guest) in self.own_guests()? {
            if let Role::HeldCopy(_, id) = role
                && !guest.is_template()
                && guest.lock().is_none()
                && self.holder_of(&id)?.is_some()
            {
                let _copying = self.queue(&id).lock_owned().await;
                if self.again_if_any(&guest)?.is_some() && self.running(&guest).await?.is_none() {
                    self.drop_unfinished(&id).await?;
                }
            }
        }
        Ok(())
    }
}

fn disk_only(label: &SnapshotLabel) -> SnapshotLabel {
    SnapshotLabel { memory: false, ..label.clone() }
}
