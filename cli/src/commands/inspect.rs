use anyhow::Result;
use bb_box_protocol::api::{BoxDetails, BoxView, ListBoxes, ReadLog, ShowBox};
use bb_box_protocol::model::Printable;

use crate::arguments::{Target, Whose};
use crate::client::Client;
use crate::ui::{self, Ui};

#[derive(clap::Args, Default)]
pub struct List {
    /// Every thread's boxes too, and spares.
    #[arg(long, conflicts_with_all = ["thread", "machine"])]
    all: bool,
    #[command(flatten)]
    whose: Whose,
}

impl List {
    pub async fn run(self, ui: &Ui, client: &Client) -> Result<u8> {
        let boxes = client.call(&ListBoxes { thread: self.whose.thread, all: self.all }).await?;
        if boxes.is_empty() {
            ui.hint("There are no boxes here. Get one with `bb-box acquire`.");
        }
        let row = |view: &BoxView| {
            vec![
                view.name.to_string(),
                view.id.to_string(),
                state(view),
                owner(view),
                view.host.to_string(),
                view.size.to_string(),
            ]
        };
        ui.result(&boxes, || {
            ui::table(&["NAME", "ID", "STATE", "OWNER", "HOST", "SIZE"], boxes.iter().map(row))
        })
    }
}

fn state(view: &BoxView) -> String {
    if view.host_online {
        view.state.to_string()
    } else {
        format!("{} (its host does not answer)", view.state)
    }
}

fn owner(view: &BoxView) -> String {
    if view.building {
        return format!("building image {}", view.image.name);
    }
    let unnamed = if view.spare { "nobody (a spare)" } else { "you" };
    view.thread.as_ref().map_or_else(|| unnamed.to_owned(), |thread| format!("thread {thread}"))
}

#[derive(clap::Args)]
pub struct Status {
    #[command(flatten)]
    target: Target,
}

impl Status {
    pub async fn run(self, ui: &Ui, client: &Client) -> Result<u8> {
        let details = client.call(&ShowBox { r#box: self.target.reference() }).await?;
        ui.result(&details, || facts(&details))
    }
}

fn facts(details: &BoxDetails) -> String {
    let view = &details.view;
    let origin = view.forked_from.as_ref();
    let facts = [
        ("Name", Some(view.name.to_string())),
        ("ID", Some(view.id.to_string())),
        ("State", Some(state(view))),
        ("Problem", view.problem.as_deref().map(|problem| Printable(problem).to_string())),
        ("Owner", Some(owner(view))),
        ("Kind", Some(view.kind.clone())),
        ("Image", Some(view.image.to_string())),
        ("Host", Some(format!("{} (backend {})", view.host, view.backend))),
        ("Address", view.address.map(|address| address.to_string())),
        ("Size", Some(view.size.to_string())),
        ("Disk used", details.usage.disk.map(|used| used.to_string())),
        ("Disk limit", details.no_disk_limit.as_ref().map(|why| format!("not enforced: {why}"))),
        ("Memory used", details.usage.memory.map(|used| used.to_string())),
        ("Snapshots", Some(details.snapshots.to_string())),
        ("Undos", Some(details.undos.to_string())),
        ("Made", Some(ui::when(view.created_at))),
        (
            "Origin",
            origin.map(|from| {
                format!(
                    "Forked from {}, \"{}\" ({})",
                    from.box_name,
                    from.snapshot_name,
                    ui::when(from.taken_at)
                )
            }),
        ),
    ];
    ui::table(
        &[],
        facts.into_iter().filter_map(|(name, value)| Some(vec![name.to_owned(), value?])),
    )
}

#[derive(clap::Args)]
pub struct Log {
    #[command(flatten)]
    target: Target,
}

impl Log {
    pub async fn run(self, ui: &Ui, client: &Client) -> Result<u8> {
        let entries = client.call(&ReadLog { r#box: self.target.reference() }).await?;
        let rows = entries.iter().map(|entry| {
            vec![ui::when(entry.at), entry.event.clone(), Printable(&entry.text).to_string()]
        });
        ui.result(&entries, || ui::table(&[], rows))
    }
}
