//! Carrying a snapshot elsewhere.

use std::path::PathBuf;
use std::time::Instant;

use anyhow::Result;
use bb_box_protocol::api::{Destination, ExportSnapshot, MoveSnapshot, SnapshotView};
use bb_box_protocol::model::{BackendId, BoxName, Failure, HostName};

use crate::arguments::Target;
use crate::client::Client;
use crate::transfer;
use crate::ui::{self, Ui};

#[derive(clap::Args)]
pub struct Export {
    #[command(flatten)]
    target: Target,
    /// The snapshot's name or ID.
    snapshot: String,
    /// The file to make, such as fox.tar.zst. One that exists is not replaced.
    #[arg(long, value_name = "FILE")]
    to: PathBuf,
}

impl Export {
    pub async fn run(self, ui: &Ui, client: &Client) -> Result<u8> {
        let (began, Self { target, snapshot, to }) = (Instant::now(), self);
        let call = ExportSnapshot { r#box: target.reference(), snapshot };
        // Caught, so that the unfinished file is removed.
        let size = tokio::select! {
            size = transfer::export(client, call, &to) => size?,
            _ = tokio::signal::ctrl_c() => return Ok(130),
        };
        let fields = serde_json::json!({ "to": to.to_string_lossy(), "sizeBytes": size });
        ui.result(&fields, || format!("Wrote {size} to {to:?} in {}.", ui::took(began)))
    }
}

#[derive(clap::Args)]
pub struct Arriving {
    /// The backend that takes it. By default the first that can.
    #[arg(long, value_name = "BACKEND")]
    on: Option<BackendId>,
    /// The box that it is listed under, which runs only if it is an agent's. One is made up by default.
    #[arg(long)]
    name: Option<BoxName>,
}

impl Arriving {
    fn at(self, host: Option<HostName>) -> Destination {
        Destination { host, backend: self.on, name: self.name }
    }
}

#[derive(clap::Args)]
pub struct Import {
    /// A file that `snapshot export` wrote.
    file: PathBuf,
    /// The host that takes it. By default this machine's, or else the first that can.
    #[arg(long)]
    host: Option<HostName>,
    #[command(flatten)]
    arriving: Arriving,
}

impl Import {
    pub async fn run(self, ui: &Ui, client: &Client) -> Result<u8> {
        let began = Instant::now();
        let imported = transfer::import(client, &self.file, &self.arriving.at(self.host)).await?;
        arrived(ui, "Imported", &imported, began)
    }
}

#[derive(clap::Args)]
pub struct Move {
    #[command(flatten)]
    target: Target,
    /// The snapshot's name or ID.
    snapshot: String,
    /// The host that takes it.
    #[arg(long)]
    host: HostName,
    #[command(flatten)]
    arriving: Arriving,
}

impl Move {
    pub async fn run(self, ui: &Ui, client: &Client) -> Result<u8> {
        let (began, Self { target, snapshot, host, arriving }) = (Instant::now(), self);
        let call =
            MoveSnapshot { r#box: target.reference(), snapshot, to: arriving.at(Some(host)) };
        let cut = || {
            Failure::later(
                "the controller does not answer, so the move is not finished",
                "Run `bb-box up`. The same move then goes on where this one stopped.",
            )
        };
        arrived(ui, "Moved", &client.call_across_restarts(&call).await?.ok_or_else(cut)?, began)
    }
}

fn arrived(ui: &Ui, verb: &str, view: &SnapshotView, began: Instant) -> Result<u8> {
    let printed = ui.result(view, || {
        format!(
            "{verb} \"{}\" in {}. It is listed under {}.",
            view.name,
            ui::took(began),
            view.r#box
        )
    });
    if view.box_released {
        ui.hint(format!(
            "Make a box of it with `bb-box snapshot fork {} {}`.",
            view.r#box, view.id
        ));
    }
    printed
}
