//! Labels live with the provider, beside what they describe, and hold enough to rebuild the records.

use jiff::Timestamp;
use jiff::civil::Date;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    BoxId, BoxImage, BoxName, Digest, ForkSafety, InstallId, Note, Owner, Size, SnapshotId,
    SnapshotName, ThreadName,
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct BoxLabel {
    pub install: InstallId,
    pub id: BoxId,
    pub name: BoxName,
    pub owner: Owner,
    pub kind: String,
    pub size: Size,
    pub created_at: Timestamp,
    pub forked_from: Option<Origin>,
    /// `None` for its backend's own image.
    #[serde(default)]
    pub image: Option<BoxImage>,
    /// Whose secrets it gets. It is fixed when the box is made, though its thread may move on.
    #[serde(default)]
    pub project: Option<Digest>,
}

/// The snapshot that a fork was made from.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Origin {
    pub box_id: BoxId,
    pub box_name: BoxName,
    pub snapshot_id: SnapshotId,
    pub snapshot_name: SnapshotName,
    #[schemars(with = "String")]
    pub taken_at: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SnapshotLabel {
    pub id: SnapshotId,
    /// The box as it was at the take, so that the snapshot can outlive it.
    pub source: BoxLabel,
    pub name: SnapshotName,
    pub note: Option<Note>,
    pub taken_at: Timestamp,
    pub taker: Taker,
    pub undo: bool,
    pub memory: bool,
    /// The last UTC day of its keep.
    pub kept_until: Option<Date>,
    /// Taken on the way to other work, and counted apart. With `undo`, it is a rollback's.
    #[serde(default)]
    pub checkpoint: bool,
    /// The snapshots that it descends from, nearest first. Some may have gone.
    #[serde(default)]
    pub lineage: Vec<SnapshotId>,
}

impl SnapshotLabel {
    /// The person's, of the disk alone.
    pub fn plain(
        id: SnapshotId,
        source: BoxLabel,
        name: SnapshotName,
        taken_at: Timestamp,
    ) -> Self {
        Self {
            id,
            source,
            name,
            note: None,
            taken_at,
            taker: Taker::Person,
            undo: false,
            memory: false,
            kept_until: None,
            checkpoint: false,
            lineage: Vec::new(),
        }
    }

    /// Whether it was imported or moved. Its box was then made for it, and so is younger.
    pub fn was_brought(&self) -> bool {
        self.taken_at < self.source.created_at
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Taker {
    Person,
    Agent(ThreadName),
}

/// What the host found as it took a snapshot. It is stored beside the label.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Capture {
    /// Why the box's last writes may be missing.
    pub unflushed: Option<String>,
    pub fork_safety: ForkSafety,
    /// What its backend could not save of the disk.
    pub omits: Option<String>,
}

impl Capture {
    pub fn new(unflushed: Option<String>, fork_safety: ForkSafety) -> Self {
        Self { unflushed, fork_safety, omits: None }
    }
}
