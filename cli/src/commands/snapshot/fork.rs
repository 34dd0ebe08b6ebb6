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
    /// Make this many side by side, up to 64. None is begun unless there is room for all.
    #[arg(long, value_name = "N", default_value_t = 1)]
    count: u32,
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
        let Self {
            chosen: Chosen { target, snapshot, repeatable },
            name,
            count,
            as_machine,
            check,
        } = self;
        let fork = ForkRequest { snapshot, name, as_machine, room_for_more: 0 };
        let all = target.request(Change::Fork(fork.among(count)?));
        if check {
            let checked = client.check(all).await?;
            let Plan::Fork(plan) = &checked.plan else { bail!("the plan is not a fork's") };
            return ui.result(&checked, || describe(plan, count));
        }
        let reports = client.fork(ui, target.reference(), fork, count, &repeatable).await?;
        let forks: Vec<_> = reports.into_iter().map(|report| report.r#box).collect();

        let first = forks.first().context("no fork was made")?;
        let origin = first.forked_from.as_ref().context("the answer names no source")?;
        let names: Vec<_> = forks.iter().map(|fork| fork.name.as_str()).collect();
        let printed = ui.result(&forks, || {
            let (names, took) = (names.join(", "), ui::took(began));
            format!(
                "Forked \"{}\" of {} as {names} in {took}.",
                origin.snapshot_name, origin.box_name
            )
        });
        ui.hint(format!(
            "Enter {} with `bb-box shell {}`.",
            if count > 1 { "one" } else { "it" },
            ui::argument(first)
        ));
        printed
    }
}

fn describe(ForkPlan { snapshot, fork, cost }: &ForkPlan, count: u32) -> String {
    let subject =
        if count > 1 { format!("Each of the {count} forks") } else { "The fork".to_owned() };
    let name =
        fork.name.as_ref().map_or("a made-up name".to_owned(), |name| format!("the name {name}"));
    let owner = fork.thread.as_ref().map_or("one of your machines".to_owned(), |thread| {
        format!("a box of the thread {thread}")
    });
    format!(
        "{subject} would be {owner}, with {name} and {}, on the host {}.\nIt would hold the disk of \"{}\" ({}), under a new identity.",
        fork.size,
        fork.host,
        snapshot.name,
        ui::when(snapshot.taken_at)
    ) + &cost.as_ref().map(|cost| format!("\n{cost}")).unwrap_or_default()
}
