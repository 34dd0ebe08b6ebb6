mod carry;
mod edit;
mod fork;
mod list;
mod look;
mod restore;
mod take;

use anyhow::Result;
use bb_box_protocol::api::{
    Change, Edit, ForgetSnapshots, ShowCosts, ShowTree, SnapshotView, TreeNode,
};
use bb_box_protocol::model::{BackendId, Failure, Note, SnapshotName};

use crate::arguments::{Repeatable, Target};
use crate::client::Client;
use crate::ui::{self, Ui};

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub enum Snapshot {
    /// Save a box's disk as it is now. The box keeps running.
    Take(take::Take),
    /// List snapshots, oldest first.
    List(list::List),
    /// Show how a box's snapshots, restores and forks descend from each other.
    Tree(Target),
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
    /// handed over. The paths of general.wipedPaths, by default agent CLIs' sign-ins, are deleted in it.
    /// All else on the disk is copied, a project's secret files included.
    Fork(fork::Fork),
    /// List what has changed since a snapshot, or between two.
    Diff(look::Diff),
    /// List a folder of a snapshot. Nothing is started.
    Files(look::Files),
    /// Copy a file or folder out of a snapshot, or put it back in the box.
    ///
    /// With --in-place, the box is saved first as a checkpoint, and keeps running.
    Get(look::Get),
    /// Write a snapshot to a file that only you can read.
    ///
    /// The box's identity, its credentials and the wiped paths are left out. All else on the disk is in
    /// it, a project's secrets included.
    Export(carry::Export),
    /// Make a snapshot of an exported file. To use it, fork it.
    Import(carry::Import),
    /// Move a snapshot to another host, where it can be forked.
    ///
    /// It is deleted here only once the copy is verified, and can then no longer restore its box. If a
    /// move is cut, the same command goes on where it stopped.
    Move(carry::Move),
    /// Keep a snapshot past its box's release, or keep it longer.
    ///
    /// After its last day it is deleted, whether its box lives or not. A keep ends at most 365 days
    /// from today.
    Keep(edit::Keep),
    /// Stop keeping a snapshot, so that it goes with its box again.
    Unkeep(Chosen),
    /// Rename a snapshot.
    Rename {
        #[command(flatten)]
        chosen: Chosen,
        /// Any text, up to 60 characters.
        name: SnapshotName,
    },
    /// Change a snapshot's note.
    Note {
        #[command(flatten)]
        chosen: Chosen,
        /// Any text, up to 1,024 bytes. An empty one removes the note.
        note: Note,
    },
    /// Show what snapshots cost on each backend that charges for them, against its ceiling.
    Costs,
    /// Remove the records of a backend's snapshots, so that the backend can be removed.
    ///
    /// The snapshots themselves stay on the backend, and may be billed there.
    Forget {
        backend: BackendId,
        /// Really forget them.
        #[arg(long)]
        yes: bool,
    },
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
            Self::Tree(target) => tree(&target, ui, client).await,
            Self::Delete(chosen) => delete(chosen, ui, client).await,
            Self::Restore(command) => command.run(ui, client).await,
            Self::Fork(command) => command.run(ui, client).await,
            Self::Diff(command) => command.run(ui, client).await,
            Self::Files(command) => command.run(ui, client).await,
            Self::Get(command) => command.run(ui, client).await,
            Self::Export(command) => command.run(ui, client).await,
            Self::Import(command) => command.run(ui, client).await,
            Self::Move(command) => command.run(ui, client).await,
            Self::Keep(command) => command.run(ui, client).await,
            Self::Unkeep(chosen) => {
                chosen
                    .edit(
                        Edit::Unkeep,
                        |view| format!("\"{}\" now goes with its box.", view.name),
                        ui,
                        client,
                    )
                    .await
            }
            Self::Rename { chosen, name } => {
                chosen
                    .edit(
                        Edit::Rename(name),
                        |view| format!("Renamed it to \"{}\".", view.name),
                        ui,
                        client,
                    )
                    .await
            }
            Self::Note { chosen, note } => {
                chosen
                    .edit(
                        Edit::Note(Some(note)),
                        |view| format!("Changed the note of \"{}\".", view.name),
                        ui,
                        client,
                    )
                    .await
            }
            Self::Costs => costs(ui, client).await,
            Self::Forget { backend, yes } => forget(backend, yes, ui, client).await,
        }
    }
}

async fn delete(chosen: Chosen, ui: &Ui, client: &Client) -> Result<u8> {
    let request = chosen.target.request(Change::Delete { snapshot: chosen.snapshot });
    let report = client.operate(ui, request, &chosen.repeatable).await?;
    let view = report.snapshot()?;
    let keep =
        view.kept_until.map(|last| format!(", which was kept until {last}")).unwrap_or_default();
    ui.result(view, || format!("Deleted \"{}\" of {}{keep}.", view.name, view.r#box))
}

async fn tree(target: &Target, ui: &Ui, client: &Client) -> Result<u8> {
    let nodes = client.call(&ShowTree { r#box: target.reference() }).await?;
    let describe = |view: &SnapshotView| {
        let undo = if view.undo { ", undo" } else { "" };
        format!("{}  ({}, {}{undo})", view.name, view.r#box, ui::when(view.taken_at))
    };
    ui.result(&nodes, || TreeNode::draw(&nodes, describe))
}

async fn costs(ui: &Ui, client: &Client) -> Result<u8> {
    let costs = client.call(&ShowCosts {}).await?;
    ui.result(&costs, || match costs.is_empty() {
        true => "None of your open backends charges for snapshots.".to_owned(),
        false => costs.iter().map(|cost| cost.summary.as_str()).collect::<Vec<_>>().join("\n"),
    })
}

async fn forget(backend: BackendId, yes: bool, ui: &Ui, client: &Client) -> Result<u8> {
    let snapshots = client.call(&ForgetSnapshots { backend: backend.clone(), check: !yes }).await?;
    if !yes {
        let message = format!(
            "this would forget {} snapshots, which would stay on {backend}",
            snapshots.len()
        );
        return Err(
            Failure::refused(message, "Give --yes to go ahead, or delete them instead.").into()
        );
    }
    let printed = ui.result(&snapshots, || {
        format!("Forgot {} snapshots. They are still on {backend}.", snapshots.len())
    });
    ui.hint(format!(
        "The next sweep finds them again, unless you run `bb-box backend remove {backend} --yes`."
    ));
    printed
}
