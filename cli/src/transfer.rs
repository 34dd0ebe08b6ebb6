//! Moves a file or folder between this machine and a box or a snapshot.

use std::ffi::OsString;
use std::io::{self, BufWriter};
use std::path::{Path, PathBuf};

use anyhow::Result;
use bb_box_protocol::api::{
    BoxRef, Destination, ExportSnapshot, GetFiles, ListFiles, OpenSession, SnapshotView,
};
use bb_box_protocol::archive::{self, name_of};
use bb_box_protocol::model::{Bytes, Failure};
use bb_box_protocol::wire::pump::{is_cut_off, no_controls, pump};
use bb_box_protocol::wire::session::{CHUNK, Session};
use tokio::io::DuplexStream;
use tokio::task::spawn_blocking;
use tokio_util::io::SyncIoBridge;

use crate::client::Client;

fn local_failure(error: anyhow::Error) -> Failure {
    Failure::failed(format!("{error:#}"), "Check the local path and its permissions.")
}

/// Returns a notice for each thing that was left out. `name` is the copy's name in a folder.
pub async fn upload(
    client: &Client,
    r#box: BoxRef,
    from: &Path,
    name: &str,
    to: &str,
) -> Result<Vec<String>> {
    let session = Session::Unpack { path: to.to_owned(), name: name.to_owned() };
    let stream = client.open(&OpenSession { r#box, session }).await?;
    let (archive_in, archive_out) = tokio::io::duplex(4 * CHUNK);
    let (source, bridge) = (PathBuf::from(from), SyncIoBridge::new(archive_in));
    let packing =
        spawn_blocking(move || archive::pack(&source, BufWriter::with_capacity(CHUNK, bridge)));
    let sent =
        pump(stream, archive_out, tokio::io::sink(), tokio::io::stderr(), no_controls()).await;
    // Whichever side fails first cuts the other off, and is the one that knows why.
    let left_out = match packing.await? {
        Err(error) if !is_cut_off(&error) => return Err(local_failure(error).into()),
        packed => packed.unwrap_or_default(),
    };
    sent?;
    Ok(left_out
        .iter()
        .map(|path| format!("Left out {path:?}, which is a device, FIFO or socket."))
        .collect())
}

pub async fn download(client: &Client, r#box: BoxRef, from: &str, to: PathBuf) -> Result<()> {
    let stream = client
        .open(&OpenSession { r#box, session: Session::Pack { path: from.to_owned() } })
        .await?;
    let receive =
        |archive| pump(stream, tokio::io::empty(), archive, tokio::io::stderr(), no_controls());
    unpack(receive, name_of(from).into(), to).await
}

/// Copies out of a snapshot.
pub async fn get(client: &Client, from: ListFiles, to: PathBuf) -> Result<()> {
    let (name, call) = (from.path.name().to_owned(), GetFiles(from));
    unpack(|archive| client.download(GetFiles::PATH, &call, archive), name, to).await
}

async fn unpack<T, F: Future<Output = Result<T>>>(
    receive: impl FnOnce(DuplexStream) -> F,
    name: OsString,
    to: PathBuf,
) -> Result<()> {
    let (archive_in, archive_out) = tokio::io::duplex(4 * CHUNK);
    let mut bridge = SyncIoBridge::new(archive_out);
    let unpacking = spawn_blocking(move || {
        archive::unpack(&mut bridge, &to, &name)?;
        anyhow::Ok(io::copy(&mut bridge, &mut io::sink())?)
    });
    let received = receive(archive_in).await;
    let unpacked = unpacking.await?;
    match received {
        Err(error) if !is_cut_off(&error) => Err(error),
        _ => Ok(unpacked.map(drop).map_err(local_failure)?),
    }
}

/// The file is private from its first byte, and gets its name once it is whole and durable.
pub async fn export(client: &Client, call: ExportSnapshot, to: &Path) -> Result<Bytes> {
    let to = &std::path::absolute(to)?;
    if to.symlink_metadata().is_ok() {
        return Err(Failure::refused(
            format!("{to:?} exists"),
            "Name a new file, or delete that one.",
        )
        .into());
    }
    let unwritten = |error: io::Error| {
        local_failure(anyhow::Error::new(error).context(format!("cannot write {to:?}")))
    };
    let folder = to.parent().unwrap_or(to);
    let partial = tempfile::Builder::new()
        .prefix(".bb-box-export-")
        .tempfile_in(folder)
        .map_err(unwritten)?;
    let file = tokio::fs::File::from(partial.as_file().try_clone()?);
    let output = tokio::io::BufWriter::with_capacity(16 * CHUNK, file);
    let size = client.download(ExportSnapshot::PATH, &call, output).await?;
    partial.as_file().sync_all().map_err(unwritten)?;
    partial.persist_noclobber(to).map_err(|error| unwritten(error.error))?;
    std::fs::File::open(folder)?.sync_all()?;
    Ok(Bytes(size))
}

pub async fn import(client: &Client, from: &Path, to: &Destination) -> Result<SnapshotView> {
    let unread =
        |why: String| Failure::failed(format!("cannot read {from:?}: {why}"), "Check the path.");
    let file = tokio::fs::File::open(from).await.map_err(|error| unread(error.to_string()))?;
    if file.metadata().await?.is_dir() {
        return Err(unread("it is a folder".to_owned()).into());
    }
    client.import(to, file).await
}
