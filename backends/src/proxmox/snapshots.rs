//! Takes, deletes and rollbacks. Each looks at the guest's file afterwards, as a task's verdict alone
//! does not say that a snapshot is complete.

use anyhow::{Result, ensure};
use async_trait::async_trait;
use bb_box_protocol::model::{
    BoxId, BoxLabel, Capture, Failure, ForkSafety, OperationId, SnapshotId, SnapshotLabel,
};
use bb_box_protocol::wire::command::{HeldCopy, HeldSnapshot, Survivor};
use bb_box_protocol::wire::link::Obstacles;
use reqwest::Method;

use super::api::{Ended, Work, parameter};
use super::config::Guest;
use super::guests::not_done;
use super::labels::{self, Saved};
use super::memo::Memo;
use super::settings::Flavor;
use super::storage::Storages;
use super::{Proxmox, Site, multi_mount, obstacles};
use crate::{Progress, Snapshots, blocking};

impl Site {
    /// A task that failed part way may have left a lock, which the person must hear of at once.
    async fn run_on(&self, guest: &Guest, work: &Work) -> Result<Ended> {
        let error = match self.tasks.run(work).await {
            Ok(ended) => return Ok(ended),
            Err(error) => error,
        };
        match self.lock_in_the_way(&self.again(guest)?).await {
            Ok(Some(lock)) => Err(lock.during(format!("{error:#}")).into()),
            _ => Err(error),
        }
    }

    async fn delete_on(&self, guest: &Guest, name: &str) -> Result<()> {
        let turn = self.turn(guest).await?;
        let Some(section) = turn.guest.snapshots.get(name) else { return Ok(()) };
        obstacles::while_suspended(&turn.guest).map_or(Ok(()), Err)?;
        // Part of an incomplete one is missing, which would fail a plain delete and lock the guest.
        let force = vec![parameter("force", u8::from(!section.is_complete()))];
        let work = self.work(guest, &format!("/snapshot/{name}"), "delsnapshot", force);
        let _checked_below = self.run_on(guest, &Work { method: Method::DELETE, ..work }).await?;
        ensure!(!self.again(guest)?.snapshots.contains_key(name), not_done("delete the snapshot"));
        Ok(())
    }

    async fn roll_back(&self, guest: &Guest, name: &str) -> Result<()> {
        let work = self.work(guest, &format!("/snapshot/{name}/rollback"), "rollback", Vec::new());
        // The guest's file cannot show whether it happened, but nothing has run since, so it is safe to repeat.
        if self.run_on(guest, &work).await? == Ended::Unknown {
            ensure!(
                self.run_on(guest, &work).await? == Ended::Well,
                not_done("confirm the rollback")
            );
        }
        Ok(())
    }
}

#[async_trait]
impl Snapshots for Proxmox {
    async fn obstacles(&self, id: &BoxId) -> Result<Obstacles> {
        self.site.obstacles(id).await
    }

    async fn fork_safety(&self, id: &BoxId) -> Result<ForkSafety> {
        let (site, guest) = (&self.site, self.site.box_guest(id)?);
        if let Some(safety) = site.read_if_running(id, &guest).await? {
            return Ok(safety);
        }
        Ok(match site.memo(id) {
            Some(Memo::Stopped(safety) | Memo::Unflushed(safety, _)) => safety,
            _ => ForkSafety::Unsafe {
                why: "it had not been stopped by BB Box, so it could not be read".to_owned(),
            },
        })
    }

    async fn take(
        &self,
        label: &SnapshotLabel,
        capture: Capture,
        _: &Progress,
    ) -> Result<HeldSnapshot> {
        let (site, name) = (&self.site, labels::snapshot_name(&label.id));
        let turn = site.turn(&site.box_guest(&label.source.id)?).await?;
        let mut guest = turn.guest.clone();
        if !guest.snapshots.contains_key(&name) {
            obstacles::while_suspended(&guest).map_or(Ok(()), Err)?;
            let description = Saved { label: label.clone(), capture }.description()?;
            let mut parameters =
                vec![parameter("snapname", &name), parameter("description", description)];
            parameters.extend(label.memory.then(|| parameter("vmstate", 1)));
            let work = site.work(&guest, "/snapshot", "snapshot", parameters);
            let _checked_below = site.run_on(&guest, &work).await?;
            guest = site.again(&guest)?;
        }
        let section = guest.snapshots.get(&name).ok_or_else(|| not_done("take the snapshot"))?;
        ensure!(section.is_complete(), "Proxmox lists the snapshot as incomplete");
        // Proxmox leaves the memory out without a word if the VM has stopped.
        ensure!(!label.memory || section.get("vmstate").is_some(), "its memory was not saved");
        Ok(Saved::of_snapshot(section)?.held(true))
    }

    async fn relabel(&self, label: &SnapshotLabel) -> Result<()> {
        let site = &self.site;
        let origin = site.origin_of(&label.id)?;
        let turn = site.turn(&origin.guest).await?;
        let Some(name) = origin.snapshot else {
            return site.relabel_copy(&turn.guest, label).await.map(drop);
        };
        obstacles::while_suspended(&turn.guest).map_or(Ok(()), Err)?;
        let section = turn.guest.snapshots.get(&name).ok_or_else(|| site.no_snapshot(&label.id))?;
        let saved = Saved { label: label.clone(), ..Saved::of_snapshot(section)? };
        let description = saved.description()? + labels::notes(&section.description);
        let path = site.path(&turn.guest, &format!("/snapshot/{name}/config"));
        Ok(site.api.put(&path, &[parameter("description", description)]).await?)
    }

    async fn rollback(
        &self,
        label: &BoxLabel,
        snapshot: &SnapshotId,
        _: &OperationId,
        _: &Progress,
    ) -> Result<()> {
        let (site, name) = (&self.site, labels::snapshot_name(snapshot));
        let turn = site.turn(&site.box_guest(&label.id)?).await?;
        let section = turn.guest.snapshots.get(&name).filter(|section| section.is_complete());
        let section = section.ok_or_else(|| site.no_snapshot(snapshot))?;
        for storage in site.storages_for(section).await?.under(&section.volumes())? {
            let refusal = |why| Failure::refused(why, "Fork the snapshot into a new box instead.");
            storage.restores(site.flavor).map_err(refusal)?;
        }
        site.drop_saved_memory(&turn.guest).await?;
        site.forget(&label.id)?;
        // Read anew, as the mark is cleared only on storage that is not shared now.
        let (rolled_back, storages) =
            tokio::join!(site.roll_back(&turn.guest, &name), Storages::read(&site.api));
        rolled_back?;

        // The config is the snapshot's now, with its name, tags and `onboot`.
        let guest = site.again(&turn.guest)?;
        let values = [site.labelling(&guest, label)?, vec![parameter("onboot", 0)]].concat();
        let (_, running) = tokio::try_join!(site.set(&guest, values), site.running(&guest))?;
        if site.flavor == Flavor::Lxc && running.is_none() {
            let (node, vmid) = (site.node.clone(), guest.vmid);
            if let Err(error) =
                blocking(move || multi_mount::clear_after_rollback(&node, &storages?, vmid)).await
            {
                tracing::warn!(
                    "the {guest} may take 45 s to start, as its multi-mount mark stays: {error:#}"
                );
            }
        }
        Ok(())
    }

    async fn settle_restore(&self, _: &BoxId, _: &OperationId, keep: Survivor) -> Result<()> {
        ensure!(keep == Survivor::Restored, "a rollback leaves no previous guest");
        Ok(())
    }

    async fn delete(&self, id: &SnapshotId) -> Result<()> {
        let site = &self.site;
        let _copying = site.queue(id).lock_owned().await;
        if let Some(guest) = site.holder_of(id)? {
            site.delete_on(&guest, &labels::snapshot_name(id)).await?;
        }
        for copy in site.copies_of(id)? {
            site.remove(&copy).await?;
        }
        Ok(())
    }

    async fn hold(&self, label: &SnapshotLabel, progress: &Progress) -> Result<HeldCopy> {
        self.site.hold(label, progress).await
    }
}
