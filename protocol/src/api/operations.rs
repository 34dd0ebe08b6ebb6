//! Operations change a host. Each is asked for, planned, and then followed to its end.

use anyhow::Context;
use jiff::Timestamp;
use jiff::civil::Date;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{BoxRef, BoxView, BuildOutcome, BuildPlan, BuildRequest, SnapshotView};
use crate::model::{
    BackendId, BoxId, BoxImage, BoxName, DiskPath, Failure, HostName, Layer, Note, OperationId,
    Project, Size, SnapshotId, SnapshotName, ThreadName,
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "operation", rename_all = "camelCase")]
pub enum OperationRequest {
    Acquire(AcquireRequest),
    /// Any operation on a box that exists.
    Change {
        r#box: BoxRef,
        change: Change,
    },
    /// Builds or tries an image. Its report has the outcome, good or bad.
    Build(BuildRequest),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Change {
    Start,
    Stop {
        /// Go on although a thread works on the box.
        #[serde(default)]
        force: bool,
    },
    Resize(SizeRequest),
    Release {
        #[serde(default)]
        delete_kept: bool,
        /// Go on although threads run on the box.
        #[serde(default)]
        force: bool,
    },
    Take(TakeRequest),
    Delete {
        snapshot: String,
    },
    Restore(RestoreRequest),
    PutBack(PutBackRequest),
    Fork(ForkRequest),
    Edit {
        snapshot: String,
        edit: Edit,
    },
    /// What the sweep asks for. Each is refused if its reason has passed.
    Upkeep {
        task: Upkeep,
    },
}

impl Change {
    /// The snapshot that it names, by name or ID.
    pub fn snapshot(&self) -> Option<&str> {
        match self {
            Self::Delete { snapshot } | Self::Edit { snapshot, .. } => Some(snapshot),
            Self::Restore(request) => Some(&request.snapshot),
            Self::PutBack(request) => Some(&request.snapshot),
            Self::Fork(request) => Some(&request.snapshot),
            _ => None,
        }
    }
}

/// A change to a snapshot's label.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Edit {
    Rename(SnapshotName),
    Note(Option<Note>),
    /// For this many days more, by default those of `general.snapshots.keepDays`.
    KeepFor(Option<u32>),
    KeepUntil(#[schemars(with = "String")] Date),
    Unkeep,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Upkeep {
    /// Start a box that should be running.
    Revive,
    /// Delete a snapshot whose keep has ended.
    Expire(SnapshotId),
    /// Delete an agent's snapshot from storage that is far too full.
    MakeRoom(SnapshotId),
    /// Release a spare that is not wanted, or a build's box that no build has.
    DropSpare,
    /// Write a guest's labels again, as a rollback from outside brought back old ones.
    Relabel,
    /// Delete a build that no image has any more.
    DropBuild(SnapshotId),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct AcquireRequest {
    pub kind: Option<String>,
    pub name: Option<BoxName>,
    pub thread: Option<ThreadName>,
    /// By default the project's, or else the standard one.
    pub image: Option<String>,
    /// The person's project. A thread's own comes first.
    pub project: Option<Project>,
    pub backend: Option<BackendId>,
    pub host: Option<HostName>,
    pub size: SizeRequest,
    /// Make a spare, for nobody yet.
    pub spare: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct SizeRequest {
    pub preset: Option<Preset>,
    pub cores: Option<u32>,
    pub memory_mib: Option<u32>,
    pub disk_gib: Option<u32>,
}

impl SizeRequest {
    #[expect(
        clippy::cast_possible_truncation,
        clippy::cast_sign_loss,
        reason = "the cast saturates, and the rules check the range"
    )]
    pub fn in_gib(
        preset: Option<Preset>,
        cores: Option<u32>,
        memory_gib: Option<f64>,
        disk_gib: Option<u32>,
    ) -> Self {
        Self {
            preset,
            cores,
            memory_mib: memory_gib.map(|gib| (gib * 1024.0).round() as u32),
            disk_gib,
        }
    }
}

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Serialize,
    Deserialize,
    JsonSchema,
    strum::Display,
    strum::EnumString,
    strum::VariantNames,
)]
#[serde(rename_all = "camelCase")]
#[strum(serialize_all = "lowercase")]
pub enum Preset {
    Small,
    Medium,
    Large,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct TakeRequest {
    pub name: Option<SnapshotName>,
    pub note: Option<Note>,
    pub memory: bool,
    /// It does not count towards the box's limit, and replaces only its taker's older checkpoints.
    pub checkpoint: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct RestoreRequest {
    pub snapshot: String,
    pub no_undo: bool,
    /// Go on although shells or forwards are open.
    pub force: bool,
    /// Go on although the flush fails.
    pub unflushed: bool,
    /// It goes back to a checkpoint, so its undo replaces only those of earlier rollbacks.
    pub rollback: bool,
}

/// Takes a checkpoint before a command. The answer's first line is the take's report. The answer then
/// stays open, and until the caller closes it no newer checkpoint replaces this one.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct HoldCheckpoint {
    pub r#box: BoxRef,
    /// Refuse if a rollback to it would be refused.
    pub for_rollback: bool,
}

impl HoldCheckpoint {
    pub const PATH: &str = "/v1/checkpoints/hold";
}

impl OperationRequest {
    pub fn rollback_to(checkpoint: &SnapshotView) -> Self {
        let snapshot = checkpoint.id.to_string();
        Self::Change {
            r#box: BoxRef { name: checkpoint.box_id.to_string(), thread: None },
            change: Change::Restore(RestoreRequest {
                snapshot,
                rollback: true,
                ..Default::default()
            }),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ForkRequest {
    pub snapshot: String,
    pub name: Option<BoxName>,
    pub as_machine: bool,
    /// Refuse unless this many more forks would fit too. Each is an operation of its own.
    pub room_for_more: u32,
}

impl ForkRequest {
    pub const MOST_AT_ONCE: u32 = 64;

    /// What to check before `count` of these are begun side by side.
    pub fn among(&self, count: u32) -> Result<Self, Failure> {
        if !(1..=Self::MOST_AT_ONCE).contains(&count) {
            let message = format!("the count must be from 1 to {}", Self::MOST_AT_ONCE);
            return Err(Failure::usage(message, "Give such a count."));
        }
        if count > 1 && self.name.is_some() {
            let next = "Leave the name out, and each gets a made-up one.";
            return Err(Failure::usage("several forks cannot share a name", next));
        }
        Ok(Self { room_for_more: count - 1, ..self.clone() })
    }
}

/// Makes forks side by side, once there is room for all. If some fail, the failure says which exist. A
/// repeat with the same ID joins the first call.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ForkMany {
    pub id: OperationId,
    pub r#box: BoxRef,
    pub fork: ForkRequest,
    pub count: u32,
}

/// Puts a file or folder of a snapshot back in its box, after a checkpoint.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PutBackRequest {
    pub snapshot: String,
    pub path: DiskPath,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CheckedPlan {
    #[serde(flatten)]
    pub plan: Plan,
    pub fingerprint: String,
}

/// What an operation would do.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "operation", rename_all = "camelCase")]
pub enum Plan {
    Acquire(NewBoxPlan),
    Start,
    Stop,
    Resize(ResizePlan),
    Release(ReleasePlan),
    Take(TakePlan),
    Delete(DeletePlan),
    Restore(RestorePlan),
    PutBack(PutBackPlan),
    Fork(ForkPlan),
    Edit(EditPlan),
    Claim(ClaimPlan),
    Build(BuildPlan),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SnapshotBrief {
    pub id: SnapshotId,
    pub name: SnapshotName,
    #[schemars(with = "String")]
    pub taken_at: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct NewBoxPlan {
    /// `None` if one will be made up.
    pub name: Option<BoxName>,
    pub thread: Option<ThreadName>,
    pub kind: String,
    pub size: Size,
    pub host: HostName,
    pub backend: BackendId,
    /// `None` for its backend's own image.
    pub image: Option<BoxImage>,
    /// What runs in it before it is handed over.
    pub layers: Vec<Layer>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ResizePlan {
    pub from: Size,
    pub to: Size,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ReleasePlan {
    pub deletes: Vec<SnapshotBrief>,
    /// The kept snapshots, which outlive the box.
    pub keeps: Vec<SnapshotBrief>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct DeletePlan {
    pub snapshot: SnapshotBrief,
    /// Why, where nobody asked for it.
    pub why: Option<String>,
}

/// An acquire that takes over a spare.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ClaimPlan {
    pub spare: BoxId,
    pub r#box: NewBoxPlan,
}

/// A snapshot's label as it would be.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct EditPlan {
    pub snapshot: SnapshotBrief,
    pub name: SnapshotName,
    pub note: Option<Note>,
    #[schemars(with = "Option<String>")]
    pub kept_until: Option<Date>,
    /// For a keep: what it costs, and whether it shortens an earlier one.
    pub remarks: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TakePlan {
    pub name: SnapshotName,
    pub note: Option<Note>,
    pub memory: bool,
    pub checkpoint: bool,
    /// Older checkpoints, or an agent's own older snapshots, which go once this one is ready.
    pub replaces: Vec<SnapshotBrief>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RestorePlan {
    pub box_id: BoxId,
    pub snapshot: SnapshotBrief,
    pub undo: bool,
    #[serde(default)]
    pub rollback: bool,
    /// Older undos that go once the restore is done.
    pub replaces_undos: Vec<SnapshotBrief>,
    pub size: ResizePlan,
    /// The open shells and forwards that it would end.
    pub ends: Vec<String>,
    /// What its start costs, where the provider counts starts.
    pub cost: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ForkPlan {
    pub snapshot: SnapshotBrief,
    pub fork: NewBoxPlan,
    /// What its start costs, where the provider counts starts.
    pub cost: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PutBackPlan {
    pub box_id: BoxId,
    pub snapshot: SnapshotBrief,
    pub path: DiskPath,
    /// Older checkpoints that go once the files are back.
    pub replaces: Vec<SnapshotBrief>,
}

/// How an operation stands.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Standing {
    Running { progress: String },
    Done(Box<Report>),
    Failed(Failure),
}

/// What an operation did.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Report {
    /// The box that it made or changed.
    pub r#box: BoxView,
    /// The snapshot that it took, changed, deleted, restored or forked.
    pub snapshot: Option<SnapshotView>,
    pub undo: Option<SnapshotView>,
    /// What the user should also know.
    pub notes: Vec<String>,
    #[serde(default)]
    pub build: Option<BuildOutcome>,
}

impl Report {
    /// For an operation that always has one.
    pub fn snapshot(&self) -> anyhow::Result<&SnapshotView> {
        self.snapshot.as_ref().context("the report names no snapshot")
    }

    /// For an operation that always saves a way back.
    pub fn undo(&self) -> anyhow::Result<&SnapshotView> {
        self.undo.as_ref().context("the report names no undo")
    }
}
