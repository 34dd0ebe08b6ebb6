//! What a backend can do, as data. Policy reads these and never a backend's name.

use serde::{Deserialize, Serialize};

use super::{Bytes, Size};

/// Each `Err` says why not, in words for the user.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Abilities {
    pub kinds: Vec<String>,
    pub restore: Result<RestoreMethod, String>,
    pub memory_snapshots: Result<(), String>,
    pub disk_limit: Result<(), String>,
    /// The oldest identity reset that keeps a copy from coming up as its source here.
    pub least_reset_version: u32,
    pub largest: Size,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum RestoreMethod {
    /// The rollback overwrites the guest, so only the undo leads back.
    InPlace,
    /// The rollback makes a new guest, and the old one stays until the restore is settled.
    ReplaceGuest,
}

/// How full a backend's storage is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Room {
    pub used: Bytes,
    /// Includes what the storage can still grow by.
    pub capacity: Bytes,
    /// How full a thin pool's metadata is, where there is one.
    pub metadata_percent: Option<u8>,
}
