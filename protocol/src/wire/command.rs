//! Changes to a host. Both sides record each under its ID, so it is safe to send again.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use super::session::Session;
use crate::model::{
    BackendId, BoxId, BoxKey, BoxLabel, Bytes, Capture, CommandId, DiskPath, Failure,
    IdentityReading, ImageRecord, OperationId, Size, SnapshotId, SnapshotLabel,
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Envelope {
    pub id: CommandId,
    pub backend: BackendId,
    pub command: Command,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, strum::IntoStaticStr)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Command {
    /// Makes a stopped guest.
    Create {
        label: BoxLabel,
        source: Source,
    },
    /// Boots a guest as far as its identity decision. With an admission it goes on until ready.
    Start {
        label: BoxLabel,
        admission: Option<Admission>,
        /// What must be gone from its disk afterwards.
        #[serde(default)]
        wipe: Vec<String>,
    },
    Stop {
        id: BoxId,
        manner: StopManner,
        /// The rollback that is to follow, which a backend may begin to prepare.
        #[serde(default)]
        before: Option<(SnapshotId, OperationId)>,
    },
    /// Stores the label durably, and applies its size.
    Resize {
        label: BoxLabel,
    },
    Flush {
        id: BoxId,
    },
    Take {
        label: SnapshotLabel,
        flush: Flush,
    },
    /// Rewrites what a person can change: the name, the note and the keep date.
    Relabel {
        label: SnapshotLabel,
    },
    /// Puts a stopped guest's disk back, and gives it this label.
    Rollback {
        label: BoxLabel,
        snapshot: SnapshotId,
        restore: OperationId,
    },
    /// Where a rollback made a second guest, deletes one of the two.
    SettleRestore {
        id: BoxId,
        restore: OperationId,
        keep: Survivor,
    },
    DeleteSnapshot {
        id: SnapshotId,
    },
    Destroy {
        id: BoxId,
    },
    /// Copies a snapshot into a held copy, which cannot start and outlives the guest.
    Hold {
        label: SnapshotLabel,
    },
    /// Runs a session's command to its end, or for this long. A script that must not run twice
    /// sees to that itself.
    Run {
        id: BoxId,
        session: Session,
        input: String,
        seconds: u32,
    },
    /// Writes into a guest's disk what `from` has at the path and `saved`, just taken of it, has not.
    PutBack {
        id: BoxId,
        from: SnapshotId,
        saved: SnapshotId,
        path: DiskPath,
    },
    /// Lets a standard build take the place of the backend's own image.
    Promote(Box<Promotion>),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Promotion {
    /// The ID of the image that it was built on.
    pub root: String,
    pub build: SnapshotId,
    pub record: ImageRecord,
}

impl Command {
    /// Whether the command is about one moment, so that doing it later would be another act. After
    /// an interruption such a command is settled by looking at the host, and never begun anew.
    pub fn is_momentary(&self) -> bool {
        matches!(
            self,
            Self::Take { flush: Flush::First, .. }
                | Self::Flush { .. }
                | Self::PutBack { .. }
                | Self::Stop { manner: StopManner::AtOnce, .. }
        )
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Source {
    StandardImage,
    Snapshot(SnapshotId),
}

/// Leave for a booted guest to come up as the box in its label.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Admission {
    /// Whether to write the identity marker, which arms the reset.
    pub arm: bool,
    /// The guest resumes from saved memory, so its clock must be set before anything else runs.
    pub set_clock: bool,
    /// For a thread's box. The guest keeps it in memory only.
    #[serde(default)]
    pub key: Option<BoxKey>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum StopManner {
    Shutdown,
    AtOnce,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Flush {
    /// Flush now if the box runs.
    First,
    /// The box is stopped, after a flush with this result.
    Earlier { unflushed: Option<String> },
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Survivor {
    Restored,
    Previous,
}

pub type Outcome = Result<Done, Failure>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Done {
    Nothing,
    Started(Box<Boot>),
    Taken(Box<HeldSnapshot>),
    Held(Box<HeldCopy>),
    Ran(Box<Ran>),
    PutBack(SetAside),
}

/// What a put-back found in its way and did not delete, as the checkpoint may not hold it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SetAside {
    /// Where the first few are now.
    pub first: Vec<DiskPath>,
    pub count: usize,
}

impl SetAside {
    const NAMED: usize = 10;

    pub fn add(&mut self, path: DiskPath) {
        self.first.extend((self.count < Self::NAMED).then_some(path));
        self.count += 1;
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ran {
    /// `None` if it was ended at its time limit.
    pub status: Option<u8>,
    /// The last lines of each.
    pub stdout: String,
    pub stderr: String,
    pub millis: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct HeldCopy {
    pub snapshot: HeldSnapshot,
    /// An unfinished copy was found running, where it could have acted as its source.
    pub found_running: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Boot {
    /// Read before any of the box's own programs ran.
    pub identity: IdentityReading,
    /// The address that the backend gave the guest.
    pub address: IpAddr,
    /// Read back from the guest.
    pub size: Size,
    /// What went wrong without stopping the start.
    pub warnings: Vec<String>,
}

/// A snapshot as its backend shows it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct HeldSnapshot {
    pub label: SnapshotLabel,
    pub capture: Capture,
    pub complete: bool,
    pub size: Option<Bytes>,
    /// The one before it, where the provider keeps snapshots in a chain.
    #[serde(default)]
    pub after: Option<SnapshotId>,
}
