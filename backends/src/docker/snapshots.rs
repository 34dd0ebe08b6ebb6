//! Snapshots on Docker. One is whole once an image is tagged with its ID.

use anyhow::{Context, Result, ensure};
use async_trait::async_trait;
use bb_box_protocol::host::stored;
use bb_box_protocol::model::{
    BoxId, BoxLabel, Bytes, Capture, Failure, ForkSafety, OperationId, SnapshotId, SnapshotLabel,
};
use bb_box_protocol::wire::command::{HeldSnapshot, Survivor};
use bb_box_protocol::wire::link::{Inventory, Unreadable};
use bollard::models::ContainerConfig;
use bollard::query_parameters::CommitContainerOptions;
use serde::{Deserialize, Serialize};

use super::containers::Container;
use super::images::flat_tag;
use super::volumes::named;
use super::{Docker, pause};
use crate::replace::{self, Found};
use crate::{Progress, Snapshots};

/// On a snapshot's image and its volume.
const SNAPSHOT_LABEL: &str = "bb-box.snapshot";

/// Starts the tag of a snapshot's image until its volume is whole too.
const PARTIAL: &str = "partial-";

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Saved {
    label: SnapshotLabel,
    capture: Capture,
    pub has_volume: bool,
}

fn saved_in(labels: &std::collections::HashMap<String, String>) -> Result<Saved> {
    stored::decode(labels.get(SNAPSHOT_LABEL).context("it has no label")?)
}

fn partial_tag(id: &SnapshotId) -> String {
    format!("{PARTIAL}{id}")
}

impl Docker {
    /// With how many layers its image has.
    async fn find_snapshot(&self, id: &SnapshotId) -> Result<Option<(Saved, usize)>> {
        let Some(image) = self.engine.inspect(&self.engine.image(id.as_str())).await? else {
            return Ok(None);
        };
        let labels = image.config.and_then(|config| config.labels).unwrap_or_default();
        let layers = image.root_fs.and_then(|root| root.layers).unwrap_or_default();
        Ok(Some((saved_in(&labels)?, layers.len())))
    }

    pub(super) async fn snapshot(&self, id: &SnapshotId) -> Result<(Saved, usize)> {
        let missing = || {
            Failure::not_found("Docker no longer has the snapshot's image", "Use another snapshot.")
        };
        Ok(self.find_snapshot(id).await?.ok_or_else(missing)?)
    }

    /// Its size is that of its own layer, where that is all it has.
    async fn held(&self, saved: Saved, complete: bool) -> Result<HeldSnapshot> {
        let Saved { label, capture, has_volume } = saved;
        let mut size = None;
        if complete && !has_volume {
            let history =
                self.engine.api.image_history(&self.engine.image(label.id.as_str())).await;
            size = history.ok().and_then(|layers| layers.first()?.size.try_into().ok()).map(Bytes);
        }
        let label = self.notes.get(&label.id)?.unwrap_or(label);
        Ok(HeldSnapshot { label, capture, complete, size, after: None })
    }

    pub(super) async fn list_snapshots(&self, inventory: &mut Inventory) -> Result<()> {
        let images = self.engine.tags("sn").await?.into_iter();
        let mut found: Vec<_> = images.map(|(id, image)| (id, image.labels, true)).collect();
        let partial =
            self.engine.tags(PARTIAL).await?.into_iter().map(|(tag, image)| (tag, image.labels));
        let volumes =
            self.engine.volumes().await?.into_iter().map(|volume| (volume.name, volume.labels));
        for (name, labels) in partial.chain(volumes) {
            let id = name.trim_start_matches(PARTIAL).trim_start_matches(&named(""));
            if id.parse::<SnapshotId>().is_ok() && found.iter().all(|(other, ..)| other != id) {
                found.push((id.to_owned(), labels, false));
            }
        }
        for (id, labels, complete) in found {
            match async { self.held(saved_in(&labels)?, complete).await }.await {
                Ok(held) => inventory.snapshots.push(held),
                Err(error) => inventory.unreadable.push(Unreadable::of(id, &error)),
            }
        }
        Ok(())
    }

    /// Docker pauses the container meanwhile, and ends that pause even if the agent dies.
    async fn commit(&self, container: &Container, saved: &Saved, tag: String) -> Result<()> {
        let options = CommitContainerOptions {
            container: Some(container.id.clone()),
            repo: Some(self.engine.owner.clone()),
            tag: Some(tag),
            pause: true,
            ..Default::default()
        };
        let labels = self.engine.labels([(SNAPSHOT_LABEL, stored::encode(saved)?)]);
        self.engine
            .patient
            .commit_container(options, ContainerConfig { labels, ..Default::default() })
            .await?;
        Ok(())
    }

    async fn save(
        &self,
        found: &Found<Container>,
        saved: &Saved,
        progress: &Progress,
    ) -> Result<()> {
        let (id, gate) = (&saved.label.id, pause::gate(&found.name.id));
        if !saved.has_volume {
            let _pausing = gate.write().await;
            return self.commit(&found.guest, saved, id.to_string()).await;
        }
        let (tools, guest) = (self.base_image(progress).await?, found.name.to_string());
        self.new_volume(id.as_str(), Some((SNAPSHOT_LABEL, stored::encode(saved)?))).await?;
        let copy_both = async {
            // Not `try_join`: each must have ended before a failure is cleared up.
            let (image, volume) = tokio::join!(
                self.commit(&found.guest, saved, partial_tag(id)),
                self.copy_volume(&guest, id.as_str(), &tools, progress)
            );
            image.and(volume)
        };
        let pausing = gate.write().await;
        self.while_paused(&found.guest, copy_both).await?;
        drop(pausing);
        self.engine.sync().await?;
        self.engine.tag(&self.engine.image(&partial_tag(id)), id.as_str()).await?;
        self.engine.untag(&partial_tag(id)).await
    }
}

#[async_trait]
impl Snapshots for Docker {
    async fn fork_safety(&self, id: &BoxId) -> Result<ForkSafety> {
        self.read_fork_safety(&self.container_of(id).await?).await
    }

    async fn take(
        &self,
        label: &SnapshotLabel,
        capture: Capture,
        progress: &Progress,
    ) -> Result<HeldSnapshot> {
        ensure!(!label.memory, "a container's memory cannot be saved");
        let saved = match self.find_snapshot(&label.id).await? {
            Some((saved, _)) => saved,
            None => {
                let found = self.container_of(&label.source.id).await?;
                let saved =
                    Saved { label: label.clone(), capture, has_volume: found.guest.has_volume };
                if let Err(error) = self.save(&found, &saved, progress).await {
                    // What stays is listed as incomplete.
                    self.delete(&label.id).await.ok();
                    return Err(error);
                }
                saved
            }
        };
        let ((), held) = tokio::try_join!(self.engine.sync(), self.held(saved, true))?;
        Ok(held)
    }

    async fn relabel(&self, label: &SnapshotLabel) -> Result<()> {
        self.snapshot(&label.id).await?;
        self.notes.put(&label.id, label.clone()).await
    }

    async fn rollback(
        &self,
        label: &BoxLabel,
        snapshot: &SnapshotId,
        restore: &OperationId,
        progress: &Progress,
    ) -> Result<()> {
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

    /// The volume goes last, so a snapshot that is listed as whole has it.
    async fn delete(&self, id: &SnapshotId) -> Result<()> {
        let (flat, partial) = (flat_tag(id), partial_tag(id));
        tokio::try_join!(self.engine.untag(&flat), self.engine.untag(&partial))?;
        self.engine.untag(id.as_str()).await?;
        self.remove_volume(id.as_str()).await?;
        self.notes.remove(id)
    }
}
