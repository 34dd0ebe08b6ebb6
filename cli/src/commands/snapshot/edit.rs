use anyhow::{Result, bail};
use bb_box_protocol::api::{Change, Edit, Plan, SnapshotView};
use bb_box_protocol::model::Printable;
use jiff::civil::Date;

use super::Chosen;
use crate::client::Client;
use crate::ui::Ui;

#[derive(clap::Args)]
pub struct Keep {
    #[command(flatten)]
    chosen: Chosen,
    /// Days to add to its keep, or from today if it has none. The default is general.snapshots.keepDays.
    #[arg(long, conflicts_with = "until")]
    days: Option<u32>,
    /// Its last day, in UTC. This can shorten a keep.
    #[arg(long, value_name = "YYYY-MM-DD", value_parser = |text: &str| Date::strptime("%Y-%m-%d", text.trim()).map_err(|_| "give a date such as 2027-01-31"))]
    until: Option<Date>,
    /// Say what keeping it would cost, and change nothing.
    #[arg(long)]
    check: bool,
}

impl Keep {
    pub async fn run(self, ui: &Ui, client: &Client) -> Result<u8> {
        let edit = self.until.map_or(Edit::KeepFor(self.days), Edit::KeepUntil);
        if self.check {
            let checked = client
                .check(
                    self.chosen
                        .target
                        .request(Change::Edit { snapshot: self.chosen.snapshot, edit }),
                )
                .await?;
            let Plan::Edit(plan) = &checked.plan else { bail!("the plan is not a keep's") };
            return ui.result(&checked, || {
                format!("If you keep \"{}\": {}", plan.name, Printable(&plan.remarks.join(" ")))
            });
        }
        let kept = |view: &SnapshotView| {
            format!("Kept \"{}\" until {}.", view.name, view.kept_until.unwrap_or_default())
        };
        self.chosen.edit(edit, kept, ui, client).await
    }
}

impl Chosen {
    pub async fn edit(
        self,
        edit: Edit,
        say: impl FnOnce(&SnapshotView) -> String,
        ui: &Ui,
        client: &Client,
    ) -> Result<u8> {
        let request = self.target.request(Change::Edit { snapshot: self.snapshot, edit });
        let report = client.operate(ui, request, &self.repeatable).await?;
        let view = report.snapshot()?;
        ui.result(view, || say(view))
    }
}
