use std::time::Instant;

use anyhow::Result;
use bb_box_protocol::api::{Change, TakeRequest};
use bb_box_protocol::model::{Note, SnapshotName};

use crate::arguments::{Repeatable, Target};
use crate::client::Client;
use crate::ui::{self, Ui};

#[derive(clap::Args)]
pub struct Take {
    #[command(flatten)]
    target: Target,
    /// Any text, up to 60 characters. The default is the time, and a repeat gets " (2)".
    #[arg(long)]
    name: Option<SnapshotName>,
    /// Any text, up to 1,024 bytes.
    #[arg(long)]
    note: Option<Note>,
    /// Save the box's memory too, where its backend can.
    #[arg(long)]
    memory: bool,
    /// Save the disk only, as by default.
    #[arg(long, conflicts_with = "memory")]
    no_memory: bool,
    #[command(flatten)]
    repeatable: Repeatable,
}

impl Take {
    pub async fn run(self, ui: &Ui, client: &Client) -> Result<u8> {
        let began = Instant::now();
        let request = self.target.request(Change::Take(TakeRequest {
            checkpoint: false,
            name: self.name,
            note: self.note,
            memory: self.memory,
        }));
        let report = client.operate(ui, request, &self.repeatable).await?;
        let view = report.snapshot()?;
        ui.result(view, || {
            format!(
                "Took \"{}\" ({}) of {} in {}.",
                view.name,
                view.id,
                view.r#box,
                ui::took(began)
            )
        })
    }
}
