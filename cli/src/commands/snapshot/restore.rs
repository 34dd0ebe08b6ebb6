use std::time::Instant;

use anyhow::{Result, bail};
use bb_box_protocol::api::{Change, Plan, RestorePlan, RestoreRequest};
use bb_box_protocol::model::Failure;

use super::Chosen;
use crate::client::Client;
use crate::ui::{self, Ui};

#[derive(clap::Args)]
pub struct Restore {
    #[command(flatten)]
    chosen: Chosen,
    /// Confirm that the box's disk is replaced and its processes end. Required.
    #[arg(long)]
    replace: bool,
    /// Take no undo. What the box holds now is lost for good.
    #[arg(long)]
    no_undo: bool,
    /// Go on although shells or forwards are open on the box.
    #[arg(long)]
    force: bool,
    /// Go on if the box's writes cannot be flushed. The undo may then miss the last seconds.
    #[arg(long)]
    unflushed: bool,
    /// Say what the restore would do, and change nothing.
    #[arg(long)]
    check: bool,
}

impl Restore {
    pub async fn run(self, ui: &Ui, client: &Client) -> Result<u8> {
        let began = Instant::now();
        let Self {
            chosen: Chosen { target, snapshot, repeatable }, no_undo, force, unflushed, ..
        } = self;
        let request = target.request(Change::Restore(RestoreRequest {
            snapshot,
            no_undo,
            force,
            unflushed,
            rollback: false,
        }));
        if self.check {
            let checked = client.check(request).await?;
            let Plan::Restore(plan) = &checked.plan else { bail!("the plan is not a restore's") };
            return ui.result(&checked, || describe(plan));
        }
        if !self.replace {
            let message =
                "a restore replaces all that the box's disk holds now, and ends its processes";
            return Err(Failure::refused(
                message,
                "Give --replace to go ahead, or --check to see what it would do.",
            )
            .into());
        }
        let report = client.operate(ui, request, &repeatable).await?;
        let snapshot = report.snapshot()?;
        let printed = ui.result(&report, || {
            format!(
                "Restored {} to \"{}\" in {}.",
                report.r#box.name,
                snapshot.name,
                ui::took(began)
            )
        });
        if let Some(undo) = &report.undo {
            ui.hint(format!(
                "To undo: bb-box snapshot restore {} {} --replace",
                ui::argument(&report.r#box),
                undo.id
            ));
        }
        printed
    }
}

fn describe(plan: &RestorePlan) -> String {
    let mut lines = vec![format!(
        "The box would restart with its disk as in \"{}\" ({}).",
        plan.snapshot.name,
        ui::when(plan.snapshot.taken_at)
    )];
    lines.push(
        if plan.undo {
            "What it holds now would be saved as an undo."
        } else {
            "What it holds now would be lost: there is no undo."
        }
        .to_owned(),
    );
    lines.extend(
        plan.replaces_undos
            .iter()
            .map(|undo| format!("The undo \"{}\" would be deleted.", undo.name)),
    );
    lines.push(match plan.size.from == plan.size.to {
        true => format!("Its size would stay {}.", plan.size.to),
        false => format!("Its size would go back from {} to {}.", plan.size.from, plan.size.to),
    });
    lines.extend(plan.ends.iter().map(|session| format!("It would end {session}.")));
    lines.extend(plan.cost.clone());
    lines.join("\n")
}
