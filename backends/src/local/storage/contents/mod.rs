//! What is inside snapshots: listed, compared, copied out, put back and carried. Nothing is booted.

mod diff;
mod first_names;
mod pax;
mod put_back;
mod transfer;
mod tree;
mod writer;

use std::fs::{self, Metadata};
use std::io::{self, Write};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use bb_box_protocol::api::{FileEntry, FileKind, PathChange};
use bb_box_protocol::archive;
use bb_box_protocol::model::{BoxId, Bytes, DiskPath, Failure, SnapshotId};
use bb_box_protocol::wire::command::SetAside;
use bb_box_protocol::wire::contents::{PATH_LIMIT, Piece, Side, Sides, Task};

use self::tree::{Tree, cannot};
use self::writer::Writer;
use super::{ROOT, Storage, btrfs, make_folder, remove_labelled};
use crate::contents::{Channel, Contents};

/// The most that each side of a text diff may hold.
const TEXT_LIMIT: Bytes = Bytes::mib(4);

const PATHS_PER_PIECE: usize = 500;

/// A folder for a subvolume that lasts only as long as one task. A new agent clears them all.
struct Scratch(PathBuf);

impl Drop for Scratch {
    fn drop(&mut self) {
        if let Err(error) = remove_labelled(&self.0) {
            tracing::warn!("could not remove {}: {error:#}", self.0.display());
        }
    }
}

fn require_few(paths: usize) -> Result<(), Failure> {
    let too_many = || {
        Failure::refused(
            format!("there are more than {PATH_LIMIT} paths to go through"),
            "Give a narrower path.",
        )
    };
    (paths <= PATH_LIMIT).then_some(()).ok_or_else(too_many)
}

fn not_there(path: &DiskPath, place: &str) -> Failure {
    Failure::not_found(
        format!("{path} is {place}"),
        "See what is there with `bb-box snapshot files`. A relative path starts from /home/box.",
    )
}

fn not_in_snapshot(path: &DiskPath) -> Failure {
    not_there(path, "not in the snapshot")
}

impl Storage {
    fn scratch(&self) -> Result<Scratch> {
        let folder = self.pool.join("scratch").join(format!("{:016x}", rand::random::<u64>()));
        make_folder(&folder).map(|()| Scratch(folder))
    }

    /// A slow reader must not hold up a delete, so it learns of one afterwards.
    fn read(&self, id: &SnapshotId, work: impl FnOnce(&Tree) -> Result<()>) -> Result<()> {
        let done = work(&Tree::open(&self.snapshot_root(id)?)?);
        self.snapshot_root(id).and(done)
    }

    fn compare<T>(&self, sides: &Sides, work: impl FnOnce(&Tree, &Tree) -> Result<T>) -> Result<T> {
        let (_held, before) = self.hold_snapshot(&sides.before)?;
        match &sides.after {
            Side::Snapshot(id) => {
                let (_held, after) = self.hold_snapshot(id)?;
                work(&Tree::open(&before)?, &Tree::open(&after)?)
            }
            Side::Now(id) => {
                let scratch = self.scratch()?;
                btrfs::snapshot(&self.disk(id)?.root, &scratch.0, ROOT, btrfs::Access::ReadOnly)?;
                work(&Tree::open(&before)?, &Tree::open(&scratch.0.join(ROOT))?)
            }
        }
    }
}

impl Contents for Storage {
    fn serve(&self, task: Task, channel: &mut Channel) -> Result<()> {
        match task {
            Task::Changes { sides, under } => {
                let changes = self.compare(&sides, |before, after| {
                    diff::changes(before, after, &on_either_side(before, after, &under)?)
                })?;
                let described =
                    |(path, change)| Ok(PathChange { path: DiskPath::new(path), change });
                send_all(changes.into_iter().map(described), Piece::Changes, channel)
            }
            Task::Versions { sides, path } => {
                let versions = self.compare(&sides, |before, after| {
                    let path = on_either_side(before, after, &path)?;
                    Ok([version(before, &path)?, version(after, &path)?])
                })?;
                Ok(channel.send(&Piece::Versions(versions.map(|bytes| bytes.map(Into::into))))?)
            }
            Task::List { snapshot, path } => {
                self.read(&snapshot, |tree| list(tree, &path, channel))
            }
            Task::Pack { snapshot, path } => {
                self.read(&snapshot, |tree| pack(tree, &path, channel))
            }
            Task::Export(departure) => self.read(&departure.snapshot.clone(), |tree| {
                transfer::send(tree, *departure, channel)
            }),
            Task::Receive(arrival) => self.receive(*arrival, channel),
        }
    }

    fn put_back(
        &self,
        id: &BoxId,
        from: &SnapshotId,
        saved: &SnapshotId,
        path: &DiskPath,
    ) -> Result<SetAside> {
        let sides = Sides { before: saved.clone(), after: Side::Snapshot(from.clone()) };
        let mut writer = Writer::open(&self.disk(id)?.root)?;
        let set_aside =
            self.compare(&sides, |saved, from| put_back::put_back(from, path, saved, &mut writer))?;
        self.flush().map(|()| set_aside)
    }
}

fn on_either_side(before: &Tree, after: &Tree, path: &DiskPath) -> Result<PathBuf> {
    let found = after.located(path.as_path())?.or(before.located(path.as_path())?);
    Ok(found.ok_or_else(|| not_there(path, "on neither side"))?)
}

fn version(tree: &Tree, path: &Path) -> Result<Option<Vec<u8>>> {
    let (place, shown) = (tree.place_of(path), DiskPath::new(path));
    let (why, next) = match tree.metadata(path)? {
        None => return Ok(None),
        Some(link) if link.is_symlink() => {
            return Ok(Some(place.read_link()?.into_os_string().into_vec()));
        }
        Some(other) if !other.is_file() => ("is not a file".to_owned(), "Name one file."),
        Some(file) if file.len() <= TEXT_LIMIT.0 => return Ok(Some(fs::read(place)?)),
        Some(_) => (
            format!("is larger than {TEXT_LIMIT}"),
            "Copy it out with `bb-box snapshot get`, and compare it there.",
        ),
    };
    Err(Failure::refused(format!("{shown} {why}, so it has no text diff"), next).into())
}

fn send_all<T>(
    mut items: impl Iterator<Item = Result<T>>,
    piece: fn(Vec<T>) -> Piece,
    channel: &mut Channel,
) -> Result<()> {
    loop {
        let batch: Vec<_> = items.by_ref().take(PATHS_PER_PIECE).collect::<Result<_>>()?;
        if batch.is_empty() {
            return Ok(());
        }
        channel.send(&piece(batch))?;
    }
}

fn list(tree: &Tree, path: &DiskPath, channel: &mut Channel) -> Result<()> {
    let is_folder = |path: &PathBuf| tree.place_of(path).is_dir();
    let mut paths = Vec::new();
    match tree.followed(path.as_path())?.filter(is_folder) {
        Some(folder) => {
            for entry in fs::read_dir(tree.place_of(&folder))? {
                paths.push(folder.join(entry?.file_name()));
                require_few(paths.len())?;
            }
        }
        None => paths.push(tree.located(path.as_path())?.ok_or_else(|| not_in_snapshot(path))?),
    }
    paths.sort();
    let entry = |path: PathBuf| {
        let place = tree.place_of(&path);
        let read = place.symlink_metadata().and_then(|metadata| describe(&path, &place, &metadata));
        read.with_context(|| cannot("read", &path))
    };
    send_all(paths.into_iter().map(entry), Piece::Entries, channel)
}

fn describe(path: &Path, place: &Path, metadata: &Metadata) -> io::Result<FileEntry> {
    let kind = match metadata.file_type() {
        kind if kind.is_file() => FileKind::File,
        kind if kind.is_dir() => FileKind::Folder,
        kind if kind.is_symlink() => FileKind::Link,
        _ => FileKind::Special,
    };
    let target = (kind == FileKind::Link).then(|| place.read_link()).transpose()?;
    Ok(FileEntry {
        path: DiskPath::new(path),
        kind,
        size_bytes: (kind == FileKind::File).then_some(Bytes(metadata.len())),
        mode: format!("{:04o}", metadata.mode() & 0o7777),
        uid: metadata.uid(),
        gid: metadata.gid(),
        modified_at: jiff::Timestamp::from_second(metadata.mtime()).ok(),
        target: target.as_deref().map(DiskPath::show),
    })
}

fn pack(tree: &Tree, path: &DiskPath, channel: &mut Channel) -> Result<()> {
    let found = tree.followed(path.as_path())?.ok_or_else(|| not_in_snapshot(path))?;
    let place = tree.place_of(&found);
    if !place.is_file() && !place.is_dir() {
        let message = format!("{path} is a device, FIFO or socket");
        return Err(Failure::refused(message, "Name a file or a folder.").into());
    }
    let mut output = channel.data_after(0);
    archive::pack(&place, &mut output)?;
    Ok(output.flush()?)
}
