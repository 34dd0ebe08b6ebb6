//! Records as callers see them. `--json` prints these.

use std::net::IpAddr;

use jiff::Timestamp;
use jiff::civil::Date;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::model::{
    BackendId, BoxId, BoxImage, BoxName, Bytes, Failure, HostName, InstallId, Note, Origin, Size,
    SnapshotId, SnapshotName, Taker, ThreadName,
};
use crate::wire::link::Usage;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum BoxState {
    Acquiring,
    Starting,
    Ready,
    Stopping,
    Stopped,
    Failed,
    /// Deleted from outside BB Box.
    Gone,
    Releasing,
    Released,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct BoxView {
    pub id: BoxId,
    pub name: BoxName,
    pub state: BoxState,
    pub host: HostName,
    /// If not, the state is the last that was known.
    pub host_online: bool,
    pub backend: BackendId,
    pub kind: String,
    /// `None` for one of the person's machines.
    pub thread: Option<ThreadName>,
    /// Made ahead, and nobody's yet.
    pub spare: bool,
    /// BB Box's own, for building or trying its image.
    #[serde(default)]
    pub building: bool,
    #[serde(default)]
    pub image: BoxImage,
    pub size: Size,
    pub address: Option<IpAddr>,
    #[schemars(with = "String")]
    pub created_at: Timestamp,
    pub forked_from: Option<Origin>,
    /// Why the box is failed or held.
    pub problem: Option<String>,
    /// The BB threads whose working folder is on it.
    #[serde(default)]
    pub threads_on_it: Vec<ThreadName>,
    /// Its ID as a BB machine.
    pub bb_machine: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct BoxDetails {
    #[serde(flatten)]
    pub view: BoxView,
    pub usage: Usage,
    pub snapshots: usize,
    pub undos: usize,
    /// Why the disk size is not enforced.
    pub no_disk_limit: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum SnapshotState {
    #[serde(rename = "being taken")]
    #[strum(serialize = "being taken")]
    BeingTaken,
    Ready,
    Failed,
    Incomplete,
    #[serde(rename = "being deleted")]
    #[strum(serialize = "being deleted")]
    BeingDeleted,
    Unavailable,
    Lost,
    /// Only in the answer to a delete.
    Deleted,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SnapshotView {
    pub id: SnapshotId,
    pub name: SnapshotName,
    pub r#box: BoxName,
    pub box_id: BoxId,
    pub box_released: bool,
    /// Only reports from before this field lack it.
    pub host: Option<HostName>,
    /// Found on its host after its box had gone. It stays until it is deleted.
    pub found: bool,
    /// The host where it lives on as a held copy, if that host is online.
    pub held_copy_on: Option<HostName>,
    pub thread: Option<ThreadName>,
    pub state: SnapshotState,
    pub undo: bool,
    /// Taken on the way to other work, and counted apart.
    #[serde(default)]
    pub checkpoint: bool,
    #[schemars(with = "Option<String>")]
    pub kept_until: Option<Date>,
    #[schemars(with = "String")]
    pub taken_at: Timestamp,
    pub taken_by: Taker,
    pub note: Option<Note>,
    pub memory: bool,
    pub size_bytes: Option<Bytes>,
    /// The one before it, where its backend keeps snapshots in a chain.
    pub after: Option<SnapshotId>,
    /// Why it may miss the box's last writes.
    pub unflushed: Option<String>,
    pub reset_version: Option<u32>,
    /// Why it cannot be forked.
    pub not_fork_safe: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct LogEntry {
    /// Rises across all boxes.
    pub number: u64,
    #[schemars(with = "String")]
    pub at: Timestamp,
    pub r#box: BoxName,
    pub box_id: BoxId,
    /// A stable word such as `forked`.
    pub event: String,
    pub text: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    pub install: InstallId,
    pub controller_pid: u32,
    /// The hosts that are connected now.
    pub hosts: Vec<HostView>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct HostView {
    pub name: HostName,
    pub agent_pid: u32,
    /// What went wrong in its last sweep.
    pub problems: Vec<Failure>,
}

/// The name of the host whose agent `bb-box up` starts.
pub const LOCAL_HOST: &str = "local";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum CheckStatus {
    Ok,
    Warn,
    Fail,
    Skipped,
}

/// One of the doctor's checks.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Finding {
    pub id: String,
    pub name: String,
    pub status: CheckStatus,
    pub detail: String,
    /// Present for each warning and failure.
    pub fix: Option<String>,
    pub host: Option<HostName>,
}
