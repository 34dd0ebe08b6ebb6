//! Moves a file or folder between this machine and a box.

use std::io::{self, BufWriter};
use std::path::{Path, PathBuf};

use anyhow::Result;
use bb_box_protocol::api::{BoxRef, OpenSession};
use bb_box_protocol::archive::{self, name_of};
use bb_box_protocol::model::Failure;
use bb_box_protocol::wire::pump::{is_cut_off, no_controls, pump};
use bb_box_protocol::wire::session::{CHUNK, Session};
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
    let (archive_in, archive_out) = tokio::io::duplex(4 * CHUNK);
    let (name, mut bridge) = (name_of(from).to_owned(), SyncIoBridge::new(archive_out));
    let unpacking = spawn_blocking(move || {
        archive::unpack(&mut bridge, Path::new(&to), name.as_ref())?;
        anyhow::Ok(io::copy(&mut bridge, &mut io::sink())?)
    });
    let received =
        pump(stream, tokio::io::empty(), archive_in, tokio::io::stderr(), no_controls()).await;
    let unpacked = unpacking.await?;
    match received {
        Err(error) if !is_cut_off(&error) => Err(error),
        _ => Ok(unpacked.map(drop).map_err(local_failure)?),
    }
}
