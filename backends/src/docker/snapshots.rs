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
use super::extras::Layers;
use super::images::flat_tag;
use super::volumes::{EXTRAS, extras_of, named};
use super::{Docker, pause};
use crate::replace::{self, Found};
use crate::{Progress, Snapshots, blocking};

/// On a snapshot's image and its volumes.
const SNAPSHOT_LABEL: &str = "bb-box.snapshot";

/// Starts the tag of a snapshot's image until its volumes are whole too.
const PARTIAL: &str = "partial-";

const OMITTED: &str = "files named .wh.*, extended attributes and ACLs, which BB Box can save only \
                       with Docker's storage driver overlay2";

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Saved {
    label: SnapshotLabel,
    capture: Capture,
    pub has_volume: bool,
    #[serde(default)]
    pub has_extras: bool,
}

fn saved_in(labels: &std::collections::HashMap<String, String>) -> Result<Saved> {
    stored::decode(labels.get(SNAPSHOT_LABEL).context("it has no label")?)
}

fn partial_tag(id: &SnapshotId) -> String {
    format!("{PARTIAL}{id}")
}

async fn have_extras(layers: &Option<Layers>) -> Result<bool> {
    let Some(layers) = layers.clone() else { return Ok(false) };
    blocking(move || layers.have_extras()).await.context("cannot look through the box's files")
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
        let Saved { label, capture, has_volume, has_extras } = saved;
        let mut size = None;
        if complete && !has_volume && !has_extras {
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
            let id = id.trim_start_matches(EXTRAS);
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
        label: &SnapshotLabel,
        capture: Capture,
        progress: &Progress,
    ) -> Result<Saved> {
        let found = self.container_of(&label.source.id).await?;
        let (container, layers) = (&found.guest, self.layers_of(&found.guest.id).await?);
        let mut saved = Saved {
            label: label.clone(),
            capture: Capture { omits: layers.is_none().then(|| OMITTED.to_owned()), ..capture },
            has_volume: container.has_volume,
            // A box with a volume is paused by us in any case, and searched only then.
            has_extras: layers.is_some() && (container.has_volume || have_extras(&layers).await?),
        };
        if !saved.has_volume && !saved.has_extras {
            let pausing = pause::gate(&found.name.id).write_owned().await;
            self.commit(container, &saved, label.id.to_string()).await?;
            drop(pausing);
            // It may have made one between the look and the pause.
            if !(container.runs && have_extras(&layers).await?) {
                return Ok(saved);
            }
            self.engine.untag(label.id.as_str()).await?;
            saved.has_extras = true;
        }
        self.save_in_parts(&found, &saved, layers, progress).await.map(|()| saved)
    }

    async fn save_in_parts(
        &self,
        found: &Found<Container>,
        saved: &Saved,
        layers: Option<Layers>,
        progress: &Progress,
    ) -> Result<()> {
        let (id, gate) = (&saved.label.id, pause::gate(&found.name.id));
        let label = Some((SNAPSHOT_LABEL, stored::encode(saved)?));
        let (mut tools, mut extras) = (None, None);
        if saved.has_volume {
            tools = Some(self.base_image(progress).await?);
            self.new_volume(id.as_str(), label.clone()).await?;
        }
        if let Some(layers) = layers {
            extras = Some((layers, self.new_volume(&extras_of(id), label).await?));
        }
        let copy_volume = async {
            let Some(tools) = tools else { return Ok(()) };
            self.copy_volume(&found.name.to_string(), id.as_str(), &tools, progress).await
        };
        let copy_extras = async {
            let Some((layers, folder)) = extras else { return Ok(()) };
            let copied = blocking(move || layers.save_extras(&folder)).await;
            copied.context("the files that a commit leaves out could not be saved")
        };
        let copy_all = async {
            // Not `try_join`: each must have ended before a failure is cleared up.
            let image = self.commit(&found.guest, saved, partial_tag(id));
            let (image, volume, extras) = tokio::join!(image, copy_volume, copy_extras);
            extras.and(image).and(volume)
        };
        let pausing = gate.write().await;
        self.while_paused(&found.guest, copy_all).await?;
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
            None => match self.save(label, capture, progress).await {
                Ok(saved) => saved,
                Err(error) => {
                    // What stays is listed as incomplete.
                    self.delete(&label.id).await.ok();
                    return Err(error);
                }
            },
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

    /// The volumes go last, so a snapshot that is listed as whole has them.
    async fn delete(&self, id: &SnapshotId) -> Result<()> {
        let (flat, partial) = (flat_tag(id), partial_tag(id));
        tokio::try_join!(self.engine.untag(&flat), self.engine.untag(&partial))?;
        self.engine.untag(id.as_str()).await?;
        let extras = named(extras_of(id));
        tokio::try_join!(self.remove_volume(id.as_str()), self.engine.remove_volume(&extras))?;
        self.notes.remove(id)
    }
}
