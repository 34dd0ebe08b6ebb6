//! A take. The snapshot is ready only when its host confirms it complete. One that was cut off before
//! it began fails and is never taken later, as it would then hold another moment.

use anyhow::{Context as _, Result};
use bb_box_protocol::api::{Report, SnapshotBrief, SnapshotState, TakePlan};
use bb_box_protocol::model::{BoxId, Failure, SnapshotLabel};
use bb_box_protocol::wire::command::{Command, Flush, Outcome};
use serde::{Deserialize, Serialize};

use super::{Context, Next, Saga};
use crate::records::SnapshotRecord;
use crate::rules::Facts;

#[derive(Clone, Serialize, Deserialize)]
pub struct Take {
    label: SnapshotLabel,
    /// The older snapshots that are still to go, from the end.
    #[serde(default)]
    replaces: Vec<SnapshotBrief>,
    #[serde(default)]
    notes: Vec<String>,
    step: Step,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
enum Step {
    Take,
    DropOlder,
    /// Removes whatever the failed take left.
    Discard(Failure),
}

impl Take {
    pub fn begin(facts: &Facts, plan: TakePlan, cx: &Context) -> Result<Self> {
        let label = SnapshotLabel {
            note: plan.note,
            memory: plan.memory,
            checkpoint: plan.checkpoint,
            taker: facts.caller.taker(),
            ..cx.snapshot_label(&facts.subject, plan.name)
        };
        cx.records.save_snapshot(&SnapshotRecord::being_taken(label.clone()))?;
        cx.controller.checkpoints.note_take(cx.operation, &label.id);
        Ok(Self { label, replaces: plan.replaces, notes: Vec::new(), step: Step::Take })
    }

    fn after_take(&mut self, cx: &Context) -> Result<Next> {
        let (snapshot, source) = (cx.view(&self.label.id)?, cx.records.get_box(self.subject())?);
        let may_hold_secrets = snapshot.memory && !cx.controller.secrets.of_box(&source).is_empty();
        self.notes = [
            snapshot
                .unflushed
                .as_ref()
                .map(|why| format!("It may miss the box's last writes: {why}.")),
            cx.omitted_from(&self.label.id)?.map(|what| format!("It leaves out any {what}.")),
            snapshot.not_fork_safe.as_ref().map(|why| format!("It is not fork-safe: {why}.")),
            may_hold_secrets
                .then(|| "It holds memory, and so may hold the box's secrets.".to_owned()),
        ]
        .into_iter()
        .flatten()
        .collect();
        cx.log(
            self.subject(),
            "snapshot-taken",
            format!("Took \"{}\". {}", self.label.name, self.notes.join(" ")).trim_end(),
        )?;
        self.drop_next_older(cx)
    }

    fn drop_next_older(&mut self, cx: &Context) -> Result<Next> {
        if let Some(older) = self.replaces.last() {
            cx.records.set_snapshot_state(&older.id, SnapshotState::BeingDeleted, cx.time())?;
            self.step = Step::DropOlder;
            return Ok(Next::Step);
        }
        let snapshot = Some(cx.view(&self.label.id)?);
        Ok(Report { snapshot, ..cx.report(self.subject(), self.notes.clone())? }.into())
    }
}

impl Saga for Take {
    fn subject(&self) -> &BoxId {
        &self.label.source.id
    }

    fn step(&self, _: &Context) -> Result<(Command, String)> {
        Ok(match self.step {
            Step::Take => (
                Command::Take { label: self.label.clone(), flush: Flush::First },
                "Flushing the box and taking the snapshot".to_owned(),
            ),
            Step::DropOlder => {
                let older = self.replaces.last().context("there is no snapshot to drop")?;
                (Command::DeleteSnapshot { id: older.id.clone() }, "Making room".to_owned())
            }
            Step::Discard(_) => {
                (Command::DeleteSnapshot { id: self.label.id.clone() }, "Clearing up".to_owned())
            }
        })
    }

    fn advance(&mut self, outcome: Outcome, cx: &Context) -> Result<Next> {
        match self.step.clone() {
            Step::Take => match cx.record_take(outcome)? {
                Ok(()) => self.after_take(cx),
                Err(failure) => {
                    self.step = Step::Discard(failure);
                    Ok(Next::Step)
                }
            },
            Step::DropOlder => {
                let older = self.replaces.pop().context("there is no snapshot to drop")?;
                cx.record_delete(&older.id, &outcome)?;
                self.notes.extend(match outcome {
                    Ok(_) if self.label.checkpoint => None,
                    Ok(_) => Some(format!(
                        "The box was at its limit, so \"{}\" was deleted.",
                        older.name
                    )),
                    Err(failure) => Some(format!(
                        "\"{}\" could not be deleted to make room: {failure}.",
                        older.name
                    )),
                });
                self.drop_next_older(cx)
            }
            Step::Discard(failure) => {
                let state =
                    if outcome.is_ok() { SnapshotState::Failed } else { SnapshotState::Incomplete };
                cx.records.set_snapshot_state(&self.label.id, state, cx.time())?;
                cx.log(
                    self.subject(),
                    "take-failed",
                    format!("Could not take \"{}\": {failure}.", self.label.name),
                )?;
                Ok(Next::Failed(failure.during("no snapshot was taken")))
            }
        }
    }
}
