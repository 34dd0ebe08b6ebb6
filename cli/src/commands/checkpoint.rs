//! The checkpoint before a command, and the rollback after it.

use anyhow::Result;
use bb_box_protocol::api::{HoldCheckpoint, OperationRequest};
use bb_box_protocol::model::Failure;

use crate::arguments::{Repeatable, Target};
use crate::client::Client;
use crate::ui::{self, Ui};

#[derive(clap::Args)]
pub struct Checkpoint {
    /// Take a checkpoint first: a snapshot that is counted apart, and of which your newest three stay.
    #[arg(long)]
    snapshot: bool,
    /// Take a checkpoint, and restore it with an undo if the command fails. That restarts the box.
    #[arg(long)]
    rollback_on_failure: bool,
}

impl Checkpoint {
    pub async fn around(
        &self,
        running: impl Future<Output = Result<u8>>,
        target: &Target,
        ui: &Ui,
        client: &Client,
    ) -> Result<u8> {
        if !(self.snapshot || self.rollback_on_failure) {
            return running.await;
        }
        let call =
            HoldCheckpoint { r#box: target.reference(), for_rollback: self.rollback_on_failure };
        let (taken, _hold) = client.hold_checkpoint(&call).await?;
        ui.notes(&taken);
        let checkpoint = taken.snapshot()?;
        if !self.rollback_on_failure {
            ui.note(format!("bb-box: took \"{}\" ({}).", checkpoint.name, checkpoint.id));
            return running.await;
        }

        let restore = format!("bb-box snapshot restore {}", ui::argument(&taken.r#box));
        let stays = |error, what: String| {
            let failure = Failure::from(error).during(what);
            let next = format!(
                "{} To go back, run `{restore} {} --replace`.",
                failure.next, checkpoint.id
            );
            Failure { next, ..failure }
        };
        let status =
            running.await.map_err(|error| stays(error, "nothing was rolled back".to_owned()))?;
        if status != 0 {
            let rollback = OperationRequest::rollback_to(checkpoint);
            let report =
                client.operate(ui, rollback, &Repeatable::default()).await.map_err(|error| {
                    stays(
                        error,
                        format!("the command exited with {status}, and was not rolled back"),
                    )
                })?;
            let undo = &report.undo()?.id;
            ui.note(format!(
                "bb-box: the command exited with {status}, so the box was rolled back. To undo that: {restore} {undo} --replace"
            ));
        }
        Ok(status)
    }
}
