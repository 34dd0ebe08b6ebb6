//! Looking inside snapshots, and carrying them elsewhere.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::BoxRef;
use crate::model::{BackendId, BoxName, Bytes, DiskPath, HostName};

/// Lists what changed from a snapshot to another, or to the box now.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct DiffSnapshot {
    pub r#box: BoxRef,
    pub snapshot: String,
    /// Another of the box's snapshots.
    pub against: Option<String>,
    /// Only this, and what is beneath it.
    #[serde(default)]
    pub path: DiskPath,
}

/// Shows how the one file at `path` changed.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct DiffFile(pub DiffSnapshot);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PathChange {
    pub path: DiskPath,
    pub change: Difference,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Difference {
    Added,
    Removed,
    /// In content, type, mode, owner or extended attributes. A time alone is no change.
    Changed,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TextDiff {
    pub path: DiskPath,
    /// The contents differ, and one is not UTF-8 text.
    pub binary: bool,
    /// A unified diff. It is empty if the contents are the same, or binary.
    pub patch: String,
}

/// Lists a folder of a snapshot, or describes one file.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ListFiles {
    pub r#box: BoxRef,
    pub snapshot: String,
    #[serde(default)]
    pub path: DiskPath,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct FileEntry {
    pub path: DiskPath,
    pub kind: FileKind,
    /// Only for a file.
    pub size_bytes: Option<Bytes>,
    /// In octal, such as "0644".
    pub mode: String,
    pub uid: u32,
    pub gid: u32,
    #[schemars(with = "Option<String>")]
    pub modified_at: Option<Timestamp>,
    /// Only for a link.
    pub target: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum FileKind {
    File,
    Folder,
    Link,
    /// A device, FIFO or socket.
    Special,
}

/// Sends a file or folder of a snapshot as a tar archive, in which it is called `top`. A failure
/// midway cuts the answer off.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct GetFiles(pub ListFiles);

impl GetFiles {
    pub const PATH: &str = "/v1/snapshots/get";
}

/// Sends a snapshot as an archive, without the box's identity, credentials and wiped paths. A failure
/// midway cuts the answer off.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ExportSnapshot {
    pub r#box: BoxRef,
    pub snapshot: String,
}

impl ExportSnapshot {
    pub const PATH: &str = "/v1/snapshots/export";
}

/// Where an imported or moved snapshot goes.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Destination {
    pub host: Option<HostName>,
    pub backend: Option<BackendId>,
    /// What to call its box. The person's never runs. An agent gets a running one of its thread.
    pub name: Option<BoxName>,
}

/// A POST of an export, with a [`Destination`] as its query. The answer is the new snapshot.
pub const IMPORT_PATH: &str = "/v1/snapshots/import";

/// Copies a snapshot to another host, then deletes it where it was. A repeat goes on where this stopped.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct MoveSnapshot {
    pub r#box: BoxRef,
    pub snapshot: String,
    pub to: Destination,
}
