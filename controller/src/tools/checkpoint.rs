//! The checkpoint before a command of box_run's, and the rollback after it.

use anyhow::{Context as _, Result};
use bb_box_protocol::api::{Change, Check, SnapshotView};
use bb_box_protocol::model::Failure;

use super::wording::with_notes;
use super::{Context, change_of};

/// A rollback that would be refused is refused now, before the command has run.
pub async fn take(cx: &Context, name: &str, for_rollback: bool) -> Result<SnapshotView> {
    let report = cx.operate(change_of(name, Change::checkpoint())).await?;
    let checkpoint = report.snapshot.context("the report names no snapshot")?;
    if for_rollback {
        let request = change_of(name, Change::rollback_to(&checkpoint.id));
        let checked = cx.controller.check(&cx.caller, Check { request }).await;
        checked.map_err(|error| Failure::from(error).during(Change::NO_ROLLBACK))?;
    }
    Ok(checkpoint)
}

/// Says what became of the box.
pub async fn roll_back(cx: &Context, checkpoint: &SnapshotView) -> String {
    let request = change_of(checkpoint.box_id.as_str(), Change::rollback_to(&checkpoint.id));
    match cx.operate(request).await {
        Ok(report) => {
            let undo = report.undo.as_ref().map(|undo| undo.id.as_str()).unwrap_or_default();
            with_notes(
                format!(
                    "The box was rolled back and restarted. What the command left is in the undo {undo}."
                ),
                &report,
            )
        }
        Err(error) => format!("The box was NOT rolled back to {}: {error:#}.", checkpoint.id),
    }
}
