use std::io::{self, BufWriter};
use std::path::{Path, PathBuf};

use anyhow::Result;
use bb_box_protocol::api::{BoxRef, OpenSession};
use bb_box_protocol::archive;
use bb_box_protocol::model::Failure;
use bb_box_protocol::wire::session::{CHUNK, Session};
use tokio::task::spawn_blocking;
use tokio_util::io::SyncIoBridge;

use crate::arguments::Whose;
use crate::client::Client;
use crate::session::{is_cut_off, no_controls, pump};
use crate::ui::Ui;

#[derive(clap::Args)]
pub struct Copy {
    /// A local path, or BOX:PATH. A path in a box starts from the user's home.
    from: String,
    /// The same, for the other side.
    to: String,
    #[command(flatten)]
    whose: Whose,
}

/// Splits `box:path`. A slash before the colon, as in `./a:b`, makes it a local path.
fn in_box(text: &str) -> Option<(&str, &str)> {
    text.split_once(':').filter(|(name, _)| !name.is_empty() && !name.contains('/'))
}

/// What a copy is called inside a folder. One of `.` or `a/.` has no name, and merges into the folder.
fn name_of(path: &str) -> &str {
    match path.trim_end_matches('/').rsplit('/').next().unwrap_or_default() {
        "." | ".." | "~" => "",
        name => name,
    }
}

fn local_failure(error: anyhow::Error) -> Failure {
    Failure::failed(format!("{error:#}"), "Check the local path and its permissions.")
}

impl Copy {
    pub async fn run(self, ui: &Ui, client: &Client) -> Result<u8> {
        match (in_box(&self.from), in_box(&self.to)) {
            (None, Some((name, path))) => {
                upload(ui, client, self.whose.box_named(name), &self.from, path).await?
            }
            (Some((name, path)), None) => {
                download(client, self.whose.box_named(name), path, self.to.clone().into()).await?
            }
            _ => {
                return Err(Failure::usage(
                    "exactly one side of a copy must be in a box",
                    "Write that side as BOX:PATH, such as amber-fox:work.",
                )
                .into());
            }
        }
        ui.result(&serde_json::json!({ "from": self.from, "to": self.to }), String::new)
    }
}

async fn upload(ui: &Ui, client: &Client, r#box: BoxRef, from: &str, to: &str) -> Result<()> {
    let session = Session::Unpack { path: to.to_owned(), name: name_of(from).to_owned() };
    let stream = client.open(&OpenSession { r#box, session }).await?;
    let (archive_in, archive_out) = tokio::io::duplex(4 * CHUNK);
    let (source, bridge) = (PathBuf::from(from), SyncIoBridge::new(archive_in));
    let packing =
        spawn_blocking(move || archive::pack(&source, BufWriter::with_capacity(CHUNK, bridge)));
    let sent = pump(stream, archive_out, tokio::io::sink(), no_controls()).await;
    // Whichever side fails first cuts the other off, and is the one that knows why.
    match packing.await? {
        Err(error) if !is_cut_off(&error) => return Err(local_failure(error).into()),
        packed => packed.into_iter().flatten().for_each(|path| {
            ui.note(format!("Left out {path:?}, which is a device, FIFO or socket."))
        }),
    }
    sent.map(drop)
}

async fn download(client: &Client, r#box: BoxRef, from: &str, to: PathBuf) -> Result<()> {
    let stream = client
        .open(&OpenSession { r#box, session: Session::Pack { path: from.to_owned() } })
        .await?;
    let (archive_in, archive_out) = tokio::io::duplex(4 * CHUNK);
    let (name, mut bridge) = (name_of(from).to_owned(), SyncIoBridge::new(archive_out));
    let unpacking = spawn_blocking(move || {
        archive::unpack(&mut bridge, Path::new(&to), name.as_ref())?;
        anyhow::Ok(io::copy(&mut bridge, &mut io::sink())?)
    });
    let received = pump(stream, tokio::io::empty(), archive_in, no_controls()).await;
    let unpacked = unpacking.await?;
    match received {
        Err(error) if !is_cut_off(&error) => Err(error),
        _ => Ok(unpacked.map(drop).map_err(local_failure)?),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_copy_is_named_as_cp_would_name_it() {
        let names = ["a/b", "a/b/", "b", "a/.", ".", "a/..", "/", "", "~"].map(name_of);
        assert_eq!(names, ["b", "b", "b", "", "", "", "", "", ""]);
    }

    #[test]
    fn a_colon_after_a_slash_is_part_of_a_local_path() {
        assert_eq!(
            ["fox:a:b", "fox:", "./fox:a", ":a"].map(in_box),
            [Some(("fox", "a:b")), Some(("fox", "")), None, None]
        );
    }
}
