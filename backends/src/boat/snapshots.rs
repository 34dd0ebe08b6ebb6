//! Saved snapshots. They belong to the account, outlive their sandbox, and cost until deleted. They
//! take no labels, so each has a note on the host, written before it is saved and removed after it.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use async_trait::async_trait;
use bb_box_protocol::model::{
    BoxId, BoxLabel, Bytes, Capture, Failure, ForkSafety, OperationId, SnapshotId, SnapshotLabel,
};
use bb_box_protocol::wire::command::{HeldSnapshot, Survivor};
use bb_box_protocol::wire::link::Obstacles;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep};

use super::Boat;
use super::api::Saved;
use super::client::Pauses;
use crate::{Progress, Snapshots, replace};

const SAVE_DEADLINE: Duration = Duration::from_mins(60);

#[derive(Serialize, Deserialize)]
struct Note {
    label: SnapshotLabel,
    capture: Capture,
}

impl Boat {
    pub(super) fn saved_name(&self, id: &SnapshotId) -> String {
        format!("{}{id}", self.prefix)
    }

    fn note_of(&self, id: &SnapshotId) -> Result<Note> {
        let name = self.saved_name(id);
        let lost =
            || format!("this host has no note of it. At boat.dev it is {name}, and may be billed");
        self.kept.get(id)?.with_context(lost)
    }

    pub(super) fn describe(&self, id: &SnapshotId, saved: &Saved) -> Result<HeldSnapshot> {
        let Note { label, capture } = self.note_of(id)?;
        let (complete, size) = (saved.status == "ready", saved.size_bytes.map(Bytes));
        Ok(HeldSnapshot { label, capture, complete, size, after: None })
    }

    /// Waits while it is being saved.
    async fn settled(&self, name: &str) -> Result<Option<Saved>> {
        let (deadline, mut pauses) = (Instant::now() + SAVE_DEADLINE, Pauses::default());
        loop {
            match self.client.saved(name).await? {
                Some(saved) if !["ready", "failed"].contains(&&*saved.status) => {}
                settled => return Ok(settled),
            }
            ensure!(Instant::now() < deadline, "boat.dev is still saving it after an hour");
            sleep(pauses.next()).await;
        }
    }

    pub(super) async fn delete_saved(&self, name: &str) -> Result<()> {
        match self.settled(name).await? {
            Some(_) => self.client.delete_saved(name).await,
            None => Ok(()),
        }
    }
}

#[async_trait]
impl Snapshots for Boat {
    async fn obstacles(&self, _: &BoxId) -> Result<Obstacles> {
        let trial = || {
            Failure::refused(
                "boat.dev's free trial has no saved snapshots",
                "Choose a paid plan in boat.dev's dashboard.",
            )
        };
        Ok(Obstacles {
            take: self.plan.lock().limits.is_trial().then(trial),
            ..Obstacles::default()
        })
    }

    async fn fork_safety(&self, id: &BoxId) -> Result<ForkSafety> {
        self.read_fork_safety(&self.guest(id).await?).await
    }

    async fn take(
        &self,
        label: &SnapshotLabel,
        capture: Capture,
        progress: &Progress,
    ) -> Result<HeldSnapshot> {
        let name = self.saved_name(&label.id);
        progress.send_replace("Saving the disk at boat.dev".to_owned());
        if self.client.saved(&name).await?.is_none() {
            let sandbox = self.guest(&label.source.id).await?.guest.sandbox;
            self.kept.put(&label.id, Note { label: label.clone(), capture }).await?;
            self.client.save(&sandbox.id, &name).await?;
        }
        let saved =
            self.settled(&name).await?.context("it was deleted while it was being saved")?;
        if saved.status != "ready" {
            bail!(
                "boat.dev could not save it: {}",
                saved.error.as_deref().unwrap_or("it gives no reason")
            );
        }
        self.describe(&label.id, &saved)
    }

    async fn relabel(&self, label: &SnapshotLabel) -> Result<()> {
        self.client
            .saved(&self.saved_name(&label.id))
            .await?
            .context("boat.dev no longer has it")?;
        let note = Note { label: label.clone(), ..self.note_of(&label.id)? };
        self.kept.put(&label.id, note).await
    }

    async fn rollback(
        &self,
        label: &BoxLabel,
        snapshot: &SnapshotId,
        restore: &OperationId,
        progress: &Progress,
    ) -> Result<()> {
        self.admitted.lock().remove(&label.id);
        replace::rollback(self, label, snapshot, restore, progress).await
    }

    async fn settle_restore(
        &self,
        id: &BoxId,
        restore: &OperationId,
        keep: Survivor,
    ) -> Result<()> {
        replace::settle(self, id, restore, keep).await
    }

    async fn delete(&self, id: &SnapshotId) -> Result<()> {
        self.delete_saved(&self.saved_name(id)).await?;
        self.kept.remove(id)
    }
}
