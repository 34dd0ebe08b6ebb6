//! A take. The snapshot is ready only when its host confirms it complete. One that was cut off before
//! it began fails and is never taken later, as it would then hold another moment.

use anyhow::Result;
use bb_box_protocol::api::{Report, SnapshotState, TakePlan};
use bb_box_protocol::model::{BoxId, Failure, SnapshotLabel};
use bb_box_protocol::wire::command::{Command, Flush, Outcome};
use serde::{Deserialize, Serialize};

use super::{Context, Next, Saga};
use crate::records::{BoxRecord, SnapshotRecord};

#[derive(Clone, Serialize, Deserialize)]
pub struct Take {
    label: SnapshotLabel,
    step: Step,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
enum Step {
    Take,
    /// Removes whatever the failed take left.
    Discard(Failure),
}

impl Take {
    pub fn begin(subject: &BoxRecord, plan: TakePlan, cx: &Context) -> Result<Self> {
        let label = SnapshotLabel {
            note: plan.note,
            memory: plan.memory,
            ..cx.snapshot_label(subject, plan.name)
        };
        cx.records.save_snapshot(&SnapshotRecord::being_taken(label.clone()))?;
        Ok(Self { label, step: Step::Take })
    }

    fn finish(&self, cx: &Context) -> Result<Next> {
        let snapshot = cx.view(&self.label.id)?;
        let notes: Vec<_> = [
            snapshot
                .unflushed
                .as_ref()
                .map(|why| format!("It may miss the box's last writes: {why}.")),
            snapshot.not_fork_safe.as_ref().map(|why| format!("It is not fork-safe: {why}.")),
        ]
        .into_iter()
        .flatten()
        .collect();
        cx.log(
            self.subject(),
            "snapshot-taken",
            format!("Took \"{}\". {}", self.label.name, notes.join(" ")).trim_end(),
        )?;
        Ok(Report { snapshot: Some(snapshot), ..cx.report(self.subject(), notes)? }.into())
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
            Step::Discard(_) => {
                (Command::DeleteSnapshot { id: self.label.id.clone() }, "Clearing up".to_owned())
            }
        })
    }

    fn advance(&mut self, outcome: Outcome, cx: &Context) -> Result<Next> {
        match self.step.clone() {
            Step::Take => match cx.record_take(outcome)? {
                Ok(()) => self.finish(cx),
                Err(failure) => {
                    self.step = Step::Discard(failure);
                    Ok(Next::Step)
                }
            },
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
