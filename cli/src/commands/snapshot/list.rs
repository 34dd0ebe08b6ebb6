use anyhow::Result;
use bb_box_protocol::api::{ListSnapshots, SnapshotView};
use bb_box_protocol::model::Taker;

use crate::arguments::Whose;
use crate::client::Client;
use crate::ui::{self, Ui};

#[derive(clap::Args)]
pub struct List {
    /// One box's name or ID. The default is all of your machines.
    #[arg(value_name = "BOX")]
    target: Option<String>,
    /// Every thread's too, and those of boxes that were released.
    #[arg(long, conflicts_with_all = ["target", "thread", "machine"])]
    all: bool,
    /// Only kept ones.
    #[arg(long)]
    kept: bool,
    #[command(flatten)]
    whose: Whose,
}

impl List {
    pub async fn run(self, ui: &Ui, client: &Client) -> Result<u8> {
        let call = ListSnapshots {
            r#box: self.target,
            thread: self.whose.thread,
            all: self.all,
            kept: self.kept,
        };
        let snapshots = client.call(&call).await?;
        if snapshots.is_empty() {
            ui.hint("There are no snapshots here. Take one with `bb-box snapshot take <box>`.");
        }
        ui.result(&snapshots, || {
            ui::table(
                &["BOX", "NAME", "ID", "STATE", "TAKEN", "BY", "HOLDS", "SIZE", "REMARKS"],
                snapshots.iter().map(|view| row(view, &snapshots)),
            )
        })
    }
}

fn row(view: &SnapshotView, all: &[SnapshotView]) -> Vec<String> {
    let thread =
        view.thread.as_ref().map(|thread| format!(" (thread {thread})")).unwrap_or_default();
    let remarks = [
        view.undo.then(|| "undo".to_owned()),
        (view.checkpoint && !view.undo).then(|| "checkpoint".to_owned()),
        view.memory.then(|| "holds memory, and any secrets in it".to_owned()),
        all.iter()
            .find(|other| Some(&other.id) == view.after.as_ref())
            .map(|other| format!("after \"{}\"", other.name)),
        view.kept_until.map(keep_in_words),
        view.box_released.then(|| {
            if view.found {
                "found on its host after its box had gone"
            } else {
                "its box was released"
            }
            .to_owned()
        }),
        view.held_copy_on.as_ref().map(|host| format!("held copy on {host}")),
        view.unflushed.as_ref().map(|_| "may miss the last writes".to_owned()),
        view.not_fork_safe.as_ref().map(|_| "not fork-safe".to_owned()),
        view.note.as_ref().map(|note| format!("note: {note}")),
    ];
    vec![
        format!("{}{thread}", view.r#box),
        view.name.to_string(),
        view.id.to_string(),
        view.state.to_string(),
        ui::when(view.taken_at),
        match &view.taken_by {
            Taker::Person => "you".to_owned(),
            Taker::Agent(thread) => format!("the agent of {thread}"),
        },
        if view.memory { "disk, memory" } else { "disk" }.to_owned(),
        view.size_bytes.map(|size| size.to_string()).unwrap_or_default(),
        remarks.into_iter().flatten().collect::<Vec<_>>().join("; "),
    ]
}

fn keep_in_words(last: jiff::civil::Date) -> String {
    let today = jiff::tz::TimeZone::UTC.to_datetime(jiff::Timestamp::now()).date();
    match last.duration_since(today).as_hours() / 24 {
        ..=0 => format!("kept until {last}: goes tonight (UTC)"),
        1 => format!("kept until {last}: goes in 1 day"),
        days @ 2..=3 => format!("kept until {last}: goes in {days} days"),
        _ => format!("kept until {last}"),
    }
}
