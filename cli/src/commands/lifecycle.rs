use std::time::Instant;

use anyhow::Result;
use bb_box_protocol::api::{Change, Plan};

use crate::arguments::{Repeatable, SizeFlags, Target};
use crate::client::Client;
use crate::ui::{self, Ui};

#[derive(clap::Args)]
pub struct Simple {
    #[command(flatten)]
    target: Target,
    #[command(flatten)]
    repeatable: Repeatable,
}

impl Simple {
    pub async fn start(self, ui: &Ui, client: &Client) -> Result<u8> {
        self.change(ui, client, Change::Start, "Started").await
    }

    async fn change(self, ui: &Ui, client: &Client, change: Change, done: &str) -> Result<u8> {
        let began = Instant::now();
        let view = client.operate(ui, self.target.request(change), &self.repeatable).await?.r#box;
        ui.result(&view, || format!("{done} {} in {}.", view.name, ui::took(began)))
    }
}

#[derive(clap::Args)]
pub struct Stop {
    #[command(flatten)]
    simple: Simple,
    /// Go on although a BB thread is working on the box.
    #[arg(long)]
    force: bool,
}

impl Stop {
    pub async fn run(self, ui: &Ui, client: &Client) -> Result<u8> {
        self.simple.change(ui, client, Change::Stop { force: self.force }, "Stopped").await
    }
}

#[derive(clap::Args)]
pub struct Release {
    #[command(flatten)]
    simple: Simple,
    /// Delete its kept snapshots too.
    #[arg(long)]
    delete_kept: bool,
    /// Go on although BB threads run on the box. Their worktrees go with it.
    #[arg(long)]
    force: bool,
}

impl Release {
    pub async fn run(self, ui: &Ui, client: &Client) -> Result<u8> {
        self.simple
            .change(
                ui,
                client,
                Change::Release { delete_kept: self.delete_kept, force: self.force },
                "Released",
            )
            .await
    }
}

#[derive(clap::Args)]
pub struct Resize {
    #[command(flatten)]
    simple: Simple,
    #[command(flatten)]
    size: SizeFlags,
    /// Say what would change, and change nothing.
    #[arg(long)]
    check: bool,
}

impl Resize {
    pub async fn run(self, ui: &Ui, client: &Client) -> Result<u8> {
        let request = self.simple.target.request(Change::Resize(self.size.request()));
        if self.check {
            let checked = client.check(request).await?;
            let Plan::Resize(plan) = &checked.plan else {
                anyhow::bail!("the plan is not a resize's")
            };
            return ui
                .result(&checked, || format!("It would go from {} to {}.", plan.from, plan.to));
        }
        let view = client.operate(ui, request, &self.simple.repeatable).await?.r#box;
        ui.result(&view, || format!("Resized {} to {}.", view.name, view.size))
    }
}
