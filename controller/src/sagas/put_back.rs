//! Puts files of a snapshot back in a box that goes on running. A checkpoint is taken first.
//!
//! The host deletes only what the checkpoint holds, and moves any later work aside. Still, both steps are
//! of one moment: after an interruption the writing is never begun anew.

use anyhow::{Context as _, Result};
use bb_box_protocol::api::{PutBackPlan, Report, SnapshotBrief, SnapshotState};
use bb_box_protocol::model::{BoxId, DiskPath, Failure, FailureKind, SnapshotId, SnapshotLabel};
use bb_box_protocol::wire::command::{Command, Done, Flush, Outcome, SetAside};
use serde::{Deserialize, Serialize};

use super::{Context, Next, Saga};
use crate::Caller;
use crate::records::SnapshotRecord;
use crate::rules::Facts;

#[derive(Clone, Serialize, Deserialize)]
pub struct PutBack {
    from: SnapshotBrief,
    path: DiskPath,
    checkpoint: SnapshotLabel,
    /// For the log, such as ", on a yes given in work".
    by: String,
    /// The snapshots that are still to go, from the end.
    drops: Vec<SnapshotId>,
    failure: Option<Failure>,
    #[serde(default)]
    notes: Vec<String>,
    step: Step,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
enum Step {
    Save,
    Write,
    Drop,
}

fn describe(SetAside { first, count }: &SetAside) -> String {
    let mut places: Vec<_> = first.iter().map(DiskPath::to_string).collect();
    places.extend((*count > first.len()).then(|| format!("and {} more such", count - first.len())));
    format!(
        "What was written after the checkpoint, or is still open for writing, was moved aside: {}.",
        places.join(", ")
    )
}

fn require_flushed(done: Done) -> Outcome {
    let Done::Taken(held) = &done else { return Ok(done) };
    let unflushed =
        |why| Failure::later(format!("the box could not be flushed: {why}"), "Try again.");
    held.capture.unflushed.clone().map(unflushed).map_or(Ok(done), Err)
}

impl PutBack {
    pub fn begin(facts: &Facts, plan: PutBackPlan, cx: &Context) -> Result<Self> {
        let checkpoint = SnapshotLabel {
            taker: facts.caller.taker(),
            checkpoint: true,
            ..cx.snapshot_label(&facts.subject, crate::rules::contents::checkpoint_name(facts)?)
        };
        cx.records.save_snapshot(&SnapshotRecord::being_taken(checkpoint.clone()))?;
        let by = match &facts.caller {
            Caller::AgentWithYes(thread) => format!(", on a yes given in {thread}"),
            _ => String::new(),
        };
        let drops = plan.replaces.into_iter().map(|older| older.id).collect();
        Ok(Self {
            from: plan.snapshot,
            path: plan.path,
            checkpoint,
            by,
            drops,
            failure: None,
            notes: Vec::new(),
            step: Step::Save,
        })
    }

    fn leave_unchanged(&mut self, failure: Failure) {
        self.drops = vec![self.checkpoint.id.clone()];
        self.failure = Some(failure.during("nothing was put back"));
    }

    fn record_write(&mut self, outcome: Outcome, cx: &Context) -> Result<()> {
        let (path, from, saved) = (&self.path, &self.from.name, &self.checkpoint.name);
        match outcome {
            Ok(done) => {
                if let Done::PutBack(set_aside @ SetAside { count: 1.., .. }) = &done {
                    self.notes.push(describe(set_aside));
                }
                let text = format!(
                    "Put {path} back from \"{from}\"{}. What was there is in \"{saved}\". {}",
                    self.by,
                    self.notes.join(" ")
                );
                cx.log(self.subject(), "put-back", text.trim_end())?;
            }
            // The host refuses before it writes.
            Err(failure)
                if matches!(failure.kind, FailureKind::NotFound | FailureKind::Refused) =>
            {
                self.leave_unchanged(failure)
            }
            Err(failure) => {
                let failure = Failure {
                    next: format!(
                        "{} What was there is in \"{saved}\" ({}).",
                        failure.next, self.checkpoint.id
                    ),
                    ..failure.during(format!("{path} may be only partly put back"))
                };
                cx.log(self.subject(), "put-back-failed", format!("{failure}. {}", failure.next))?;
                (self.drops, self.failure) = (Vec::new(), Some(failure));
            }
        }
        Ok(())
    }

    fn drop_next(&mut self, cx: &Context) -> Result<Next> {
        if let Some(id) = self.drops.last() {
            cx.records.set_snapshot_state(id, SnapshotState::BeingDeleted, cx.time())?;
            self.step = Step::Drop;
            return Ok(Next::Step);
        }
        if let Some(failure) = self.failure.clone() {
            return Ok(Next::Failed(failure));
        }
        let (snapshot, undo) = (Some(cx.view(&self.from.id)?), Some(cx.view(&self.checkpoint.id)?));
        Ok(Report { snapshot, undo, ..cx.report(self.subject(), self.notes.clone())? }.into())
    }
}

impl Saga for PutBack {
    fn subject(&self) -> &BoxId {
        &self.checkpoint.source.id
    }

    fn step(&self, _: &Context) -> Result<(Command, String)> {
        let (command, progress) = match self.step {
            Step::Save => (
                Command::Take { label: self.checkpoint.clone(), flush: Flush::First },
                "Saving a way back",
            ),
            Step::Write => (
                Command::PutBack {
                    id: self.subject().clone(),
                    from: self.from.id.clone(),
                    saved: self.checkpoint.id.clone(),
                    path: self.path.clone(),
                },
                "Putting the files back",
            ),
            Step::Drop => {
                let id = self.drops.last().context("there is no snapshot to drop")?.clone();
                (Command::DeleteSnapshot { id }, "Clearing up")
            }
        };
        Ok((command, progress.to_owned()))
    }

    fn advance(&mut self, outcome: Outcome, cx: &Context) -> Result<Next> {
        match self.step {
            Step::Save => match cx.record_take(outcome.and_then(require_flushed))? {
                Ok(()) => {
                    self.step = Step::Write;
                    return Ok(Next::Step);
                }
                Err(failure) => self.leave_unchanged(failure.during("no way back could be saved")),
            },
            Step::Write => self.record_write(outcome, cx)?,
            Step::Drop => cx.record_delete(
                &self.drops.pop().context("there is no snapshot to drop")?,
                &outcome,
            )?,
        }
        self.drop_next(cx)
    }
}
