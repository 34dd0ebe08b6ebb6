//! The link between the controller and a host agent.
//!
//! The agent dials and opens a stream that lasts as long as the link: the handshake, [`Hello`],
//! [`Welcome`], then [`Event`]s. The controller opens one more stream for each [`Request`].

use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use super::command::{Envelope, HeldSnapshot, Outcome};
use super::contents::Task;
use super::roster::{Assignments, Roster};
use super::session::Session;
use crate::api::Finding;
use crate::model::{
    BackendId, BackendType, BaseImage, BoxId, BoxLabel, Bytes, CommandId, Failure, ForkSafety,
    Item, OperationId, Room, SnapshotId,
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Hello {
    pub pid: u32,
    /// Of the agent's program.
    pub version: String,
    /// The newest controller run that this agent has served.
    pub last_run: u64,
    /// The types of backend that it can be assigned.
    pub types: Vec<BackendType>,
    pub roster: Roster,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Welcome {
    pub run: u64,
    /// The commands whose outcome the controller still needs. The agent forgets other finished ones.
    pub pending: Vec<CommandId>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Event {
    /// A guest stopped without being told to.
    GuestStopped,
    RosterChanged(Roster),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Request {
    /// Answered by any number of `Progress`, then `Outcome` or `Superseded`.
    Command {
        run: u64,
        /// For the agent's log.
        operation: OperationId,
        envelope: Box<Envelope>,
        delivery: Delivery,
    },
    /// The controller has recorded this command's outcome. It has no answer.
    Acknowledge(CommandId),
    Inventory(BackendId),
    Room(BackendId),
    Vitals,
    Inspect(BackendId, BoxId),
    /// Answered by `Opened`, after which the stream carries the session's own frames.
    Open(BackendId, BoxId, Session),
    Obstacles(BackendId, BoxId),
    /// Whether a snapshot of the box, taken now, could be forked.
    ForkSafety(BackendId, BoxId),
    /// Answered by `Assigned`. The roster then shows each backend open or fail.
    Assign(Assignments),
    Checks(BackendId),
    /// Answered by `Opened`, after which the stream carries the task's own pieces.
    Contents(BackendId, Task),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Delivery {
    First,
    /// An earlier delivery was cut off, and may or may not have arrived.
    Repeat,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Reply {
    Progress(String),
    Outcome(Outcome),
    /// A newer controller run has spoken to this agent, so the command was not begun.
    Superseded,
    Inventory(Inventory),
    Room(Room),
    Vitals(Vitals),
    Usage(Usage),
    Opened,
    /// A read or a session failed.
    Failed(Failure),
    Obstacles(Box<Obstacles>),
    ForkSafety(ForkSafety),
    Assigned,
    Checks(Vec<Finding>),
}

/// How a host is, apart from its backends.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Vitals {
    pub now: jiff::Timestamp,
    pub memory: Bytes,
    /// Counts caches that the kernel can drop.
    pub available_memory: Bytes,
    /// Commands that run, and that the controller has no record of.
    pub orphans: u32,
}

/// All that a backend holds for this install.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Inventory {
    pub guests: Vec<HeldGuest>,
    pub snapshots: Vec<HeldSnapshot>,
    /// One bad label must not hide all else.
    pub unreadable: Vec<Unreadable>,
    /// Oldest first, as far back as the provider remembers.
    pub outside_rollbacks: Vec<OutsideRollback>,
    pub base_image: Option<BaseImage>,
}

/// A rollback of one of the guests that someone made with the provider's own tools.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct OutsideRollback {
    pub box_id: BoxId,
    /// The provider's name for the work.
    pub task: String,
    pub by: String,
    /// `None` while it runs.
    pub outcome: Option<Result<(), String>>,
}

/// A guest or a snapshot that is there, with a label that cannot be read.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Unreadable {
    pub id: String,
    pub why: String,
}

impl Unreadable {
    pub fn of(id: impl ToString, error: &anyhow::Error) -> Self {
        Self { id: id.to_string(), why: format!("{error:#}") }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HeldGuest {
    pub label: BoxLabel,
    pub power: Power,
    /// Whether it has been admitted since it last booted.
    pub admitted: bool,
    pub address: Option<IpAddr>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Power {
    Running,
    /// Stopped on purpose, by a command or from inside.
    Off,
    /// Down without being meant to stay so: it rebooted or crashed, or its host did.
    Halted,
}

/// What a backend would refuse for one guest now. A plan reads it, so nothing is stopped in vain.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Obstacles {
    pub take: Option<Failure>,
    pub restore: Option<Failure>,
    pub stop: Option<Failure>,
    /// Each of its snapshots that cannot be restored.
    pub snapshots: Vec<(SnapshotId, Failure)>,
    /// The provider takes no change to it at all, as during a backup.
    pub locked: Option<Failure>,
    /// It must be started before its snapshots are taken, changed or copied. It can be restored.
    pub suspended: Option<Failure>,
    /// Where the provider has its own rule for saved memory. `Err` if that cannot be worked out.
    pub memory_store: Option<Item<MemoryStore>>,
    /// About what a full copy of its disk would take.
    pub copy_size: Option<Bytes>,
    /// How many more guests and held copies the provider has places for, if those are limited.
    pub free_places: Option<u32>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct MemoryStore {
    pub needs: Bytes,
    /// `None` if it is the backend's own storage.
    pub room: Option<Room>,
}

/// What a guest uses now, where its backend can tell.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Usage {
    pub disk: Option<Bytes>,
    /// Leaves out caches that the kernel can drop.
    pub memory: Option<Bytes>,
}
