//! Snapshots on the `local` backend. A rollback makes a new disk beside the old one.

use anyhow::{Result, ensure};
use async_trait::async_trait;
use bb_box_guest::identity;
use bb_box_protocol::model::{
    BoxId, BoxLabel, Capture, ForkSafety, OperationId, SnapshotId, SnapshotLabel,
};
use bb_box_protocol::wire::command::{HeldSnapshot, StopManner, Survivor};

use super::{Local, network};
use crate::{Guests, Progress, Snapshots};

#[async_trait]
impl Snapshots for Local {
    async fn fork_safety(&self, id: &BoxId) -> Result<ForkSafety> {
        let id = id.clone();
        self.with_storage(move |storage| {
            let disk = storage.disk(&id)?;
            Ok(identity::fork_safety(
                &disk.confined()?,
                &network::evidence(&id),
                disk.facts.verdict,
            ))
        })
        .await
    }

    async fn take(
        &self,
        label: &SnapshotLabel,
        capture: Capture,
        _: &Progress,
    ) -> Result<HeldSnapshot> {
        ensure!(!label.memory, "a container's memory cannot be saved");
        let label = label.clone();
        self.with_storage(move |storage| storage.take(label, capture)).await
    }

    async fn relabel(&self, label: &SnapshotLabel) -> Result<()> {
        let label = label.clone();
        self.with_storage(move |storage| storage.relabel(label)).await
    }

    async fn rollback(
        &self,
        label: &BoxLabel,
        snapshot: &SnapshotId,
        restore: &OperationId,
        _: &Progress,
    ) -> Result<()> {
        ensure!(self.containers.running(&label.id).is_none(), "the box is still running");
        let (label, snapshot, restore) = (label.clone(), snapshot.clone(), restore.clone());
        self.with_storage(move |storage| storage.add_disk(label, &snapshot, restore)).await
    }

    async fn settle_restore(
        &self,
        id: &BoxId,
        restore: &OperationId,
        keep: Survivor,
    ) -> Result<()> {
        let disk = self.disk_of(id).await?;
        if disk.facts.restore.as_ref() != Some(restore) {
            ensure!(keep == Survivor::Previous, "the box has no disk from this restore");
            return Ok(());
        }
        if keep == Survivor::Previous {
            self.stop(id, StopManner::AtOnce).await?;
        }
        self.with_storage(move |storage| storage.settle(&disk, keep)).await
    }

    async fn delete(&self, id: &SnapshotId) -> Result<()> {
        let id = id.clone();
        self.with_storage(move |storage| storage.remove_snapshot(&id)).await
    }
}
