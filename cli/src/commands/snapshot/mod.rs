mod fork;
mod list;
mod restore;
mod take;

use anyhow::{Context, Result};
use bb_box_protocol::api::Change;

use crate::arguments::{Repeatable, Target};
use crate::client::Client;
use crate::ui::Ui;

#[derive(clap::Subcommand)]
pub enum Snapshot {
    /// Save a box's disk as it is now. The box keeps running.
    Take(take::Take),
    /// List snapshots, oldest first.
    List(list::List),
    /// Delete a snapshot.
    Delete(Chosen),
    /// Put a box's disk back as it was in a snapshot, and restart it.
    ///
    /// What the box holds now is saved first as an undo. To undo a restore, restore its undo. A box
    /// keeps its two newest undos.
    Restore(restore::Restore),
    /// Make a new box from a snapshot.
    ///
    /// The fork has its own name, address, machine ID and SSH host key, and is checked before it is
    /// handed over. All else on the disk is copied, a project's secrets included.
    Fork(fork::Fork),
}

#[derive(clap::Args)]
pub struct Chosen {
    #[command(flatten)]
    target: Target,
    /// The snapshot's name or ID.
    snapshot: String,
    #[command(flatten)]
    repeatable: Repeatable,
}

impl Snapshot {
    pub async fn run(self, ui: &Ui, client: &Client) -> Result<u8> {
        match self {
            Self::Take(command) => command.run(ui, client).await,
            Self::List(command) => command.run(ui, client).await,
            Self::Delete(chosen) => delete(chosen, ui, client).await,
            Self::Restore(command) => command.run(ui, client).await,
            Self::Fork(command) => command.run(ui, client).await,
        }
    }
}

async fn delete(chosen: Chosen, ui: &Ui, client: &Client) -> Result<u8> {
    let request = chosen.target.request(Change::Delete { snapshot: chosen.snapshot });
    let view = client
        .operate(ui, request, &chosen.repeatable)
        .await?
        .snapshot
        .context("the answer names no snapshot")?;
    ui.result(&view, || format!("Deleted \"{}\" of {}.", view.name, view.r#box))
}
