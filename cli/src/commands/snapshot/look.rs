//! Looking inside a snapshot.

use std::io::IsTerminal;
use std::path::PathBuf;

use anyhow::Result;
use bb_box_protocol::api::{
    Change, DiffFile, DiffSnapshot, FileEntry, FileKind, ListFiles, PutBackRequest, TextDiff,
};
use bb_box_protocol::model::{DiskPath, Printable};

use super::Chosen;
use crate::arguments::Target;
use crate::client::Client;
use crate::transfer;
use crate::ui::{self, Ui};

#[derive(clap::Args)]
pub struct Diff {
    #[command(flatten)]
    target: Target,
    /// The snapshot's name or ID.
    snapshot: String,
    /// Another of the box's snapshots. The box as it is now by default.
    against: Option<String>,
    /// Only this path, and what is beneath it. A relative one starts from /home/box.
    #[arg(long)]
    path: Option<DiskPath>,
    /// Show how the lines of the file at --path changed.
    #[arg(long, requires = "path")]
    text: bool,
}

impl Diff {
    pub async fn run(self, ui: &Ui, client: &Client) -> Result<u8> {
        let Self { target, snapshot, against, path, text } = self;
        let call = DiffSnapshot {
            r#box: target.reference(),
            snapshot,
            against,
            path: path.unwrap_or_default(),
        };
        if text {
            let diff = client.call(&DiffFile(call)).await?;
            return ui.result(&diff, || show_patch(ui, &diff));
        }
        let changes = client.call(&call).await?;
        ui.result(&changes, || {
            if changes.is_empty() {
                ui.note("Nothing has changed.");
            }
            let lines = changes.iter().map(|one| format!("{:<7}  {}", one.change, one.path));
            lines.collect::<Vec<_>>().join("\n")
        })
    }
}

/// Into a file or a pipe it goes as it is, so that it applies.
fn show_patch(ui: &Ui, diff: &TextDiff) -> String {
    if diff.patch.is_empty() {
        ui.note(match diff.binary {
            true => format!("{} differs, and is not text.", diff.path),
            false => format!("The lines of {} are the same.", diff.path),
        });
    }
    let patch = diff.patch.strip_suffix('\n').unwrap_or(&diff.patch);
    if std::io::stdout().is_terminal() { Printable::lines(patch) } else { patch.to_owned() }
}

#[derive(clap::Args)]
pub struct Files {
    #[command(flatten)]
    target: Target,
    /// The snapshot's name or ID.
    snapshot: String,
    /// A folder or a file. A relative path starts from /home/box.
    #[arg(default_value = "/")]
    path: DiskPath,
}

impl Files {
    pub async fn run(self, ui: &Ui, client: &Client) -> Result<u8> {
        let Self { target, snapshot, path } = self;
        let entries = client.call(&ListFiles { r#box: target.reference(), snapshot, path }).await?;
        ui.result(&entries, || {
            ui::table(&["MODE", "OWNER", "SIZE", "MODIFIED", "NAME"], entries.iter().map(row))
        })
    }
}

fn row(entry: &FileEntry) -> Vec<String> {
    let name = DiskPath::show(entry.path.name().as_ref());
    vec![
        Printable(&entry.mode).to_string(),
        format!("{}:{}", entry.uid, entry.gid),
        entry.size_bytes.map(|size| size.to_string()).unwrap_or_default(),
        entry.modified_at.map(ui::when).unwrap_or_default(),
        match &entry.target {
            Some(target) => format!("{name} -> {}", Printable(target)),
            None if entry.kind == FileKind::Folder => name + "/",
            None => name,
        },
    ]
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("place").required(true))]
pub struct Get {
    #[command(flatten)]
    chosen: Chosen,
    /// A file or a folder. A relative path starts from /home/box.
    path: DiskPath,
    /// Copy it to this machine, as `cp -r` would.
    #[arg(long, value_name = "LOCAL", group = "place")]
    to: Option<PathBuf>,
    /// Put it back in the box, with its owner and mode. Files that were added since stay.
    #[arg(long, group = "place")]
    in_place: bool,
}

impl Get {
    pub async fn run(self, ui: &Ui, client: &Client) -> Result<u8> {
        let Self { chosen: Chosen { target, snapshot, repeatable }, path, to, .. } = self;
        if let Some(to) = to {
            let fields = serde_json::json!({ "from": path, "to": to.to_string_lossy() });
            transfer::get(client, ListFiles { r#box: target.reference(), snapshot, path }, to)
                .await?;
            return ui.result(&fields, String::new);
        }
        let request =
            target.request(Change::PutBack(PutBackRequest { snapshot, path: path.clone() }));
        let report = client.operate(ui, request, &repeatable).await?;
        let (from, saved) = (report.snapshot()?, report.undo()?);
        let printed = ui.result(&report, || {
            format!("Put {path} back in {} from \"{}\".", report.r#box.name, from.name)
        });
        ui.hint(format!(
            "What was there is in \"{}\". To undo this, give {} as the snapshot.",
            saved.name, saved.id
        ));
        printed
    }
}
