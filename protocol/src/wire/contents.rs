//! Reading inside snapshots, and carrying them. After `Reply::Opened` the stream holds [`Piece`]s, up
//! to `End` or `Failed`.

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use crate::api::{FileEntry, PathChange};
use crate::export::Manifest;
use crate::model::{BoxId, Bytes, Capture, DiskPath, Failure, SnapshotId, SnapshotLabel};

/// The most data in one piece.
pub const PIECE: usize = 256 << 10;

/// The most paths in one diff or listing.
pub const PATH_LIMIT: usize = 500_000;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Task {
    /// Answered by `Changes`, in order.
    Changes { sides: Sides, under: DiskPath },
    /// Answered by `Versions`.
    Versions { sides: Sides, path: DiskPath },
    /// Answered by `Entries`, in order.
    List { snapshot: SnapshotId, path: DiskPath },
    /// Answered by the `Data` of a [`crate::archive`].
    Pack { snapshot: SnapshotId, path: DiskPath },
    /// Answered by the `Data` of an [`crate::export`]. The same task gives the same bytes.
    Export(Box<Departure>),
    /// Answered by `Resume`. The agent then takes an export's `Data` and `End`, and answers again once
    /// the snapshot is verified and durable.
    Receive(Box<Arrival>),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sides {
    pub before: SnapshotId,
    pub after: Side,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Side {
    Snapshot(SnapshotId),
    Now(BoxId),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Departure {
    pub snapshot: SnapshotId,
    pub manifest: Manifest,
    /// With this, the box's identity and these wiped paths are left out.
    pub without: Option<Vec<String>>,
    /// How many of the first bytes the receiver has already.
    pub skip: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Arrival {
    pub label: SnapshotLabel,
    /// For a move, what the first host found. An import is given no trust, and no identity.
    pub moved: Option<Capture>,
    /// The most that it may unpack to.
    pub most: Bytes,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Piece {
    Changes(Vec<PathChange>),
    /// A file's content or a link's target, on each side where there is one.
    Versions([Option<ByteBuf>; 2]),
    Entries(Vec<FileEntry>),
    Data(ByteBuf),
    /// How many bytes an earlier attempt left.
    Resume(u64),
    End,
    Failed(Failure),
}
