//! Snapshots on the `tart` backend. Only a VM that is down is cloned.

use std::time::Duration;

use anyhow::{Result, ensure};
use async_trait::async_trait;
use bb_box_protocol::model::{
    BoxId, BoxLabel, Capture, Failure, ForkSafety, OperationId, SnapshotId, SnapshotLabel,
};
use bb_box_protocol::wire::command::{HeldSnapshot, Survivor};
use bb_box_protocol::wire::link::Obstacles;

use super::held::Held;
use super::note::{Note, Saved, Wanted};
use super::store::Store;
use super::vm::{Os, Vm};
use super::{Mac, Tart, limit, restore, stop};
use crate::{Progress, Snapshots};

const TRASH_PAUSE: Duration = Duration::from_millis(250);

fn at_rest(vm: &Vm, note: &Note) -> ForkSafety {
    let why = "it had not been stopped by BB Box, or had run since; start the box, stop it with BB Box, and take it again";
    let unread = || ForkSafety::Unsafe { why: why.to_owned() };
    vm.reading(note).map_or_else(unread, |reading| reading.fork_safety.clone())
}

/// What a take and a restore both need, before anything is suspended or stopped.
fn require_ready(store: &Store, vm: &Vm, os: Os) -> Result<()> {
    store.require_clones()?;
    if os == Os::Darwin {
        stop::require_suspendable(vm)?;
    }
    Ok(())
}

impl Held<'_> {
    async fn clone_as(&self, label: &SnapshotLabel, capture: Capture) -> Result<(Vm, Saved)> {
        let (vm, note) = (self.vm.clone(), self.note.clone());
        let (os, label) = (self.os, label.clone());
        self.mac
            .with_store(move |store| {
                let _no_run_begins = store.lock_tart()?;
                ensure!(!vm.is_up()?, "the box is running, and Tart cannot suspend a Linux VM");
                vm.recover_state(&note)?;
                let at_stop = vm.reading(&note).and_then(|reading| reading.unflushed.clone());
                let saved = Saved {
                    backend: store.backend.clone(),
                    label: SnapshotLabel { memory: os == Os::Darwin && vm.has_memory(), ..label },
                    capture: Capture { unflushed: capture.unflushed.or(at_stop), ..capture },
                    is_new: note.is_new,
                    platform: vm.reading(&note).and(note.platform.clone()),
                };
                store.begin_snapshot(&vm, &saved).map(|copy| (copy, saved))
            })
            .await
    }

    async fn roll_back(
        &self,
        label: &BoxLabel,
        snapshot: &SnapshotId,
        restore: &OperationId,
    ) -> Result<()> {
        let saved = self.mac.store.snapshot(snapshot)?;
        if saved.label.memory && self.note.restore.as_ref() != Some(restore) {
            restore::require_resumable(&saved, &self.mac.tools.platform().await?)?;
        }
        let (restored, restore) = (label.clone(), restore.clone());
        self.mac
            .with_store(move |store| restore::put_in_place(store, &restored, &saved, &restore))
            .await
    }

    async fn resume_after_take(&mut self, was_admitted: bool) -> Result<()> {
        self.bring_up(false).await?;
        self.mac
            .inside(self.os, &self.mac.tools.exec(&self.vm))
            .set_clock(&self.note.label)
            .await?;
        self.note.admitted = was_admitted;
        self.save().await
    }
}

impl Mac {
    async fn finish_take(&self, cloned: Result<(Vm, Saved)>) -> Result<HeldSnapshot> {
        let (copy, saved) = cloned?;
        self.with_store(move |store| {
            store.finish_snapshot(&copy, &saved).map(|()| store.held(saved))
        })
        .await
    }

    /// Freeing a large disk takes time, and holds up the flushes of the operation's last steps.
    pub(super) fn empty_trash_later(&self) {
        let store = self.store.clone();
        tokio::spawn(async move {
            tokio::time::sleep(TRASH_PAUSE).await;
            if let Err(error) = crate::blocking(move || store.empty_trash()).await {
                tracing::warn!("{error:#}");
            }
        });
    }
}

#[async_trait]
impl Snapshots for Tart {
    async fn obstacles(&self, id: &BoxId) -> Result<Obstacles> {
        let (id, now) = (id.clone(), self.mac.tools.platform().await.map_err(Failure::from));
        let platform = now.clone().ok();
        let (mut obstacles, own) = self
            .mac
            .with_store(move |store| {
                let Some((vm, note)) = store.find(&id)? else { return Ok(Default::default()) };
                let ready = require_ready(store, &vm, note.os()).map_err(Failure::from);
                let place = match note.os() == Os::Darwin && !vm.is_up()? {
                    true => limit::require_place(&limit::other_macos_guests(store, &vm)?),
                    false => Ok(()),
                };
                let (mut resumes, mut fits) = (Ok(()), Ok(()));
                if let Some(now) = platform.filter(|_| note.os() == Os::Darwin)
                    && vm.is_our_run()?
                {
                    resumes = stop::require_same_platform(&note, &now);
                    // One that could not resume is shut down instead.
                    if resumes.is_ok() {
                        fits = stop::require_room_for_memory(store, &note);
                    }
                }
                let room = store.require_room().map_err(Failure::from);
                let obstacles = Obstacles {
                    take: ready.clone().and(room).and(resumes).and(fits.clone()).err(),
                    restore: ready.and(place).and(fits.clone()).err(),
                    stop: fits.err(),
                    ..Obstacles::default()
                };
                let mut own = store.snapshots()?.0;
                own.retain(|saved| saved.label.source.id == id && saved.label.memory);
                Ok((obstacles, own))
            })
            .await?;
        let refusal = |saved: Saved| {
            let resumable = now.clone().and_then(|now| restore::require_resumable(&saved, &now));
            Some((saved.label.id, resumable.err()?))
        };
        obstacles.snapshots = own.into_iter().filter_map(refusal).collect();
        Ok(obstacles)
    }

    async fn fork_safety(&self, id: &BoxId) -> Result<ForkSafety> {
        let mut held = self.mac.hold(id).await?;
        held.finish_leaving().await?;
        if !held.vm.is_up()? {
            return Ok(at_rest(&held.vm, &held.note));
        }
        self.mac.inside(held.os, &self.mac.tools.exec(&held.vm)).fork_safety().await
    }

    async fn take(
        &self,
        label: &SnapshotLabel,
        capture: Capture,
        progress: &Progress,
    ) -> Result<HeldSnapshot> {
        let (mac, id) = (&self.mac, &label.source.id);
        let mut held = mac.hold(id).await?;
        if let Some(saved) = mac.store.find_snapshot(&label.id)? {
            return Ok(mac.store.held(saved));
        }
        let (vm, os) = (held.vm.clone(), held.os);
        mac.with_store(move |store| {
            require_ready(store, &vm, os).and_then(|()| store.require_room())
        })
        .await?;
        held.finish_leaving().await?;
        if held.os == Os::Linux || !held.vm.is_up()? {
            return mac.finish_take(held.clone_as(label, capture).await).await;
        }

        let was_admitted = held.note.admitted;
        progress.send_replace("Suspending the VM".to_owned());
        mac.watch(id);
        held.suspend(&capture).await?;
        let cloned = held.clone_as(label, capture).await;
        progress.send_replace("Resuming the VM".to_owned());
        let (taken, resumed) =
            tokio::join!(mac.finish_take(cloned), held.resume_after_take(was_admitted));
        // The snapshot is whole either way. The controller starts the box, and shows it failed if need be.
        if let Err(error) = resumed {
            tracing::warn!("{} did not resume after a take: {error:#}", label.source.name);
            held.commit().await?;
            mac.stopped.notify_one();
        }
        taken
    }

    async fn relabel(&self, label: &SnapshotLabel) -> Result<()> {
        let SnapshotLabel { id, name, note, kept_until, .. } = label.clone();
        self.mac
            .with_store(move |store| {
                let mut saved = store.snapshot(&id)?;
                saved.label = SnapshotLabel { name, note, kept_until, ..saved.label };
                store.write_label(&store.copy(&id), &saved)
            })
            .await
    }

    async fn rollback(
        &self,
        label: &BoxLabel,
        snapshot: &SnapshotId,
        restore: &OperationId,
        _: &Progress,
    ) -> Result<()> {
        let held = self.mac.hold(&label.id).await?;
        let Err(error) = held.roll_back(label, snapshot, restore).await else { return Ok(()) };
        // No start follows, so it gives up its place among the macOS guests.
        let mut held = self.mac.hold_with(held.turn)?;
        if held.note.wanted == Wanted::Paused {
            held.note.wanted = Wanted::Off;
            held.commit().await.unwrap_or_else(|error| tracing::warn!("{error:#}"));
        }
        Err(error)
    }

    /// A restore in place leaves one guest.
    async fn settle_restore(&self, _: &BoxId, _: &OperationId, keep: Survivor) -> Result<()> {
        ensure!(keep == Survivor::Restored, "only the undo leads back from a restore in place");
        Ok(())
    }

    async fn delete(&self, id: &SnapshotId) -> Result<()> {
        let id = id.clone();
        let remove = move |store: &Store| match store.find_snapshot(&id)? {
            Some(_) => store.remove(&store.copy(&id).folder),
            None => Ok(()),
        };
        self.mac.with_store(remove).await.map(|()| self.mac.empty_trash_later())
    }
}
