use std::time::Instant;

use anyhow::{Context, Result, bail};
use bb_box_protocol::api::{Change, ForkPlan, ForkRequest, Plan};
use bb_box_protocol::model::BoxName;

use super::Chosen;
use crate::client::Client;
use crate::ui::{self, Ui};

#[derive(clap::Args)]
pub struct Fork {
    #[command(flatten)]
    chosen: Chosen,
    /// Lower-case letters, digits and hyphens, up to 32. One is made up by default.
    #[arg(long)]
    name: Option<BoxName>,
    /// Make the fork one of your machines, not a box of its source's thread.
    #[arg(long)]
    as_machine: bool,
    /// Say what the fork would be, and change nothing.
    #[arg(long)]
    check: bool,
}

impl Fork {
    pub async fn run(self, ui: &Ui, client: &Client) -> Result<u8> {
        let began = Instant::now();
        let Self { chosen: Chosen { target, snapshot, repeatable }, name, as_machine, check } =
            self;
        let request = target.request(Change::Fork(ForkRequest { snapshot, name, as_machine }));
        if check {
            let checked = client.check(request).await?;
            let Plan::Fork(plan) = &checked.plan else { bail!("the plan is not a fork's") };
            return ui.result(&checked, || describe(plan));
        }
        let fork = client.operate(ui, request, &repeatable).await?.r#box;
        let origin = fork.forked_from.as_ref().context("the answer names no source")?;
        let printed = ui.result(&[&fork], || {
            format!(
                "Forked \"{}\" of {} as {} in {}.",
                origin.snapshot_name,
                origin.box_name,
                fork.name,
                ui::took(began)
            )
        });
        ui.hint(format!("Enter it with `bb-box shell {}`.", ui::argument(&fork)));
        printed
    }
}

fn describe(ForkPlan { snapshot, fork, cost }: &ForkPlan) -> String {
    let name =
        fork.name.as_ref().map_or("a made-up name".to_owned(), |name| format!("the name {name}"));
    let owner = fork.thread.as_ref().map_or("one of your machines".to_owned(), |thread| {
        format!("a box of the thread {thread}")
    });
    format!(
        "The fork would be {owner}, with {name} and {}, on the host {}.\nIt would hold the disk of \"{}\" ({}), under a new identity.",
        fork.size,
        fork.host,
        snapshot.name,
        ui::when(snapshot.taken_at)
    ) + &cost.as_ref().map(|cost| format!("\n{cost}")).unwrap_or_default()
}
