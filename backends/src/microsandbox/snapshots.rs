//! `msb`'s snapshots, in one group for each box. They outlive their microVM. A label is fixed at the
//! take, so a later name, note or keep date is a file in the home's `kept` folder.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use async_trait::async_trait;
use bb_box_protocol::host::stored;
use bb_box_protocol::model::{
    BoxId, BoxLabel, Bytes, Capture, Failure, ForkSafety, OperationId, SnapshotId, SnapshotLabel,
};
use bb_box_protocol::wire::command::{HeldSnapshot, Survivor};
use bb_box_protocol::wire::link::Obstacles;
use serde::{Deserialize, Serialize};
use walkdir::WalkDir;

use super::sandboxes::{DOCKER_DATA, Sandbox};
use super::{LABEL, Microsandbox};
use crate::{Progress, Snapshots, blocking, replace};

#[derive(Deserialize)]
struct Listed {
    group: Option<String>,
    name: Option<String>,
    #[serde(flatten)]
    stored: Stored,
}

#[derive(Deserialize)]
struct Stored {
    snapshot_id: String,
    /// The parent's `snapshot_id`, despite its name.
    parent_digest: Option<String>,
    scope: String,
    availability: String,
    artifact_path: PathBuf,
}

pub struct Saved {
    pub id: SnapshotId,
    pub group: String,
    stored: Stored,
}

#[derive(Serialize, Deserialize)]
struct Labelled {
    label: SnapshotLabel,
    capture: Capture,
}

#[derive(Deserialize)]
struct Metadata {
    labels: BTreeMap<String, String>,
}

#[derive(Deserialize)]
struct Group {
    head: Option<String>,
}

impl Saved {
    pub fn address(&self) -> String {
        format!("{}:{}", self.group, self.id)
    }

    pub fn holds_memory(&self) -> bool {
        self.stored.scope == "full"
    }
}

/// `msb` tells only the virtual size. Layers may be shared, so this is the most that it frees.
fn space_taken(folder: &Path) -> Bytes {
    let files = WalkDir::new(folder).into_iter().flatten().flat_map(|entry| entry.metadata());
    Bytes(files.map(|file| file.blocks() * 512).sum())
}

fn make_durable(folder: &Path) -> Result<()> {
    for entry in WalkDir::new(folder).contents_first(true) {
        File::open(entry?.path())?.sync_all()?;
    }
    folder.ancestors().skip(1).take(2).try_for_each(|parent| Ok(File::open(parent)?.sync_all()?))
}

/// What `msb` would silently leave out of a snapshot.
fn left_out(sandbox: &Sandbox) -> Option<Failure> {
    let mount =
        sandbox.config.mounts.iter().find(|mount| !["Owned", "Tmpfs"].contains(&&*mount.r#type))?;
    let what = if mount.guest == DOCKER_DATA { "Docker data" } else { &mount.guest };
    Some(Failure::refused(
        format!(
            "the box keeps its {what} in a file of the host's, which msb leaves out of a snapshot"
        ),
        "Copy what you need to a new box, whose disks are msb's own.",
    ))
}

impl Microsandbox {
    pub(super) fn group(&self, id: &BoxId) -> String {
        format!("{}{id}", self.prefix)
    }

    /// Newest first.
    pub(super) async fn all_saved(&self) -> Result<Vec<Saved>> {
        let listed: Vec<Listed> = self.msb.json(&["snapshot", "list"]).await?.unwrap_or_default();
        let ours = |Listed { group, name, stored }| {
            let group = group.filter(|group| group.starts_with(&self.prefix))?;
            Some(Saved { id: name?.parse().ok()?, group, stored })
        };
        Ok(listed.into_iter().filter_map(ours).collect())
    }

    pub(super) async fn saved(&self, id: &SnapshotId) -> Result<Option<Saved>> {
        Ok(self.all_saved().await?.into_iter().find(|saved| saved.id == *id))
    }

    pub(super) fn describe(&self, saved: &Saved, all: &[Saved]) -> Result<HeldSnapshot> {
        let Stored { artifact_path, parent_digest, availability, .. } = &saved.stored;
        let metadata: Metadata =
            serde_json::from_slice(&fs::read(artifact_path.join("metadata.json"))?)?;
        let Labelled { label, capture } =
            stored::decode(metadata.labels.get(LABEL).context("it has no label")?)?;
        let parent =
            all.iter().find(|other| parent_digest.as_ref() == Some(&other.stored.snapshot_id));
        Ok(HeldSnapshot {
            label: self.kept.get(&saved.id)?.unwrap_or(label),
            capture,
            complete: availability == "ready",
            size: Some(space_taken(artifact_path)),
            after: parent
                .filter(|parent| parent.group == saved.group)
                .map(|parent| parent.id.clone()),
        })
    }
}

#[async_trait]
impl Snapshots for Microsandbox {
    async fn obstacles(&self, id: &BoxId) -> Result<Obstacles> {
        let take = replace::current(self, id).await?.and_then(|found| left_out(&found.guest));
        Ok(Obstacles { take, ..Obstacles::default() })
    }

    async fn fork_safety(&self, id: &BoxId) -> Result<ForkSafety> {
        self.read_fork_safety(&self.guest(id).await?).await
    }

    async fn take(
        &self,
        label: &SnapshotLabel,
        capture: Capture,
        _: &Progress,
    ) -> Result<HeldSnapshot> {
        if self.saved(&label.id).await?.is_none() {
            let sandbox = self.guest(&label.source.id).await?.guest;
            left_out(&sandbox).map_or(Ok(()), Err)?;
            let mut flags = vec![
                format!("--sandbox={}", sandbox.name),
                format!("--group={}", self.group(&label.source.id)),
                format!(
                    "--label={LABEL}={}",
                    stored::encode(&Labelled { label: label.clone(), capture })?
                ),
            ];
            flags.extend(label.memory.then(|| "--full".to_owned()));
            self.run_with(&["snapshot", "create", label.id.as_str()], &flags).await?;
        }
        let all = self.all_saved().await?;
        let saved =
            all.iter().find(|saved| saved.id == label.id).context("msb does not list it")?;
        let folder = saved.stored.artifact_path.clone();
        blocking(move || make_durable(&folder)).await?;
        self.describe(saved, &all)
    }

    async fn relabel(&self, label: &SnapshotLabel) -> Result<()> {
        self.saved(&label.id).await?.context("msb no longer has the snapshot")?;
        self.kept.put(&label.id, label.clone()).await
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

    async fn delete(&self, id: &SnapshotId) -> Result<()> {
        let all = self.all_saved().await?;
        if let Some(saved) = all.iter().find(|saved| saved.id == *id) {
            // A group's head cannot go while the group has other members.
            if let Some(other) =
                all.iter().find(|other| other.group == saved.group && other.id != *id)
            {
                let group: Option<Group> =
                    self.msb.json(&["snapshot", "head", &saved.group]).await?;
                if group.and_then(|group| group.head).as_ref() == Some(&saved.stored.snapshot_id) {
                    self.msb.run(&["snapshot", "head", &other.address()]).await?;
                }
            }
            // Forced, as it may be a parent. Each child holds its own data.
            self.msb.run_if_present(&["snapshot", "remove", "--force", &saved.address()]).await?;
        }
        self.kept.remove(id)
    }
}
