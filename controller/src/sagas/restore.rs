//! A restore ends with the box restored, or as it was. Nothing is deleted until the restored box runs.
//!
//! | Step        | If it fails                                                              |
//! |-------------|--------------------------------------------------------------------------|
//! | `Flush`     | nothing has changed; with `--unflushed` it goes on                       |
//! | `Stop`      | the box is started again                                                 |
//! | `Undo`      | the box is started again                                                 |
//! | `Rollback`  | a new guest is dropped and the old one started; in place, the undo stays |
//! | `Start`     | likewise                                                                 |
//! | `Settle`    | the restore stands; the old guest goes with the next restore or release  |
//! | `DropUndos` | the restore stands; the old undo shows as incomplete                     |
//!
//! A crash before the stop began leaves the box untouched. From then on the restore goes on.

use std::cmp::Ordering;

use anyhow::{Context as _, Result};
use bb_box_protocol::api::{BoxState, Report, RestorePlan, SnapshotState};
use bb_box_protocol::model::{
    BoxId, BoxLabel, Failure, FailureKind, RestoreMethod, SnapshotId, SnapshotLabel, SnapshotName,
    ThreadName,
};
use bb_box_protocol::wire::command::{Command, Flush, Outcome, StopManner, Survivor};
use serde::{Deserialize, Serialize};

use super::{Context, Next, Saga};
use crate::Caller;
use crate::records::{LastRestore, SnapshotRecord};
use crate::rules::{self, Facts};

pub const NOT_FLUSHED: &str = "the box's writes could not be flushed";

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Restore {
    plan: RestorePlan,
    method: RestoreMethod,
    /// The thread whose agent asked for it.
    asked_by: Option<ThreadName>,
    was_running: bool,
    /// Why the box was failed already. A restore that changes nothing mends nothing.
    had_failed: Option<String>,
    accepts_unflushed: bool,
    /// Why the flush failed.
    unflushed: Option<String>,
    undo: Option<SnapshotId>,
    notes: Vec<String>,
    step: Step,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
enum Step {
    Flush,
    Stop,
    Undo,
    Rollback,
    Start,
    Settle,
    DropUndos,
    // The way back, with the failure that caused it.
    Revert(Failure),
    Restart(Failure),
    DropOwnUndo(Failure),
}

impl Restore {
    pub fn begin(
        facts: &Facts,
        plan: RestorePlan,
        accepts_unflushed: bool,
        cx: &Context,
    ) -> Result<Self> {
        let by = match &facts.caller {
            Caller::Person => String::new(),
            Caller::Agent(thread) | Caller::InBox(thread) => format!(", by an agent of {thread}"),
            Caller::AgentWithYes(thread) => format!(", on a yes given in {thread}"),
        };
        cx.log(
            &plan.box_id,
            "restore-asked",
            format!("Asked to restore \"{}\"{by}.", plan.snapshot.name),
        )?;
        Ok(Self {
            method: facts.offer.abilities.restore.clone().map_err(anyhow::Error::msg)?,
            asked_by: facts.caller.thread().cloned(),
            was_running: facts.subject.state == BoxState::Ready,
            had_failed: facts
                .subject
                .problem
                .clone()
                .filter(|_| facts.subject.state == BoxState::Failed),
            accepts_unflushed,
            unflushed: None,
            undo: None,
            notes: Vec::new(),
            step: if plan.undo { Step::Flush } else { Step::Stop },
            plan,
        })
    }

    fn go(&mut self, step: Step) -> Result<Next> {
        self.step = step;
        Ok(Next::Step)
    }

    pub fn target(&self) -> &SnapshotName {
        &self.plan.snapshot.name
    }

    /// Each part, and whether it is over (`Less`), under way or to come. None on the way back.
    pub fn parts(&self) -> Vec<(&'static str, Ordering)> {
        let reached = match self.step {
            Step::Flush | Step::Stop => 0,
            Step::Undo => 1,
            Step::Rollback => 2,
            Step::Start => 3,
            Step::Settle | Step::DropUndos => 4,
            Step::Revert(_) | Step::Restart(_) | Step::DropOwnUndo(_) => return Vec::new(),
        };
        let parts = (0..)
            .zip(["Stop", "Undo", "Rollback", "Start"])
            .filter(|(place, _)| self.plan.undo || *place != 1);
        parts.map(|(place, name)| (name, place.cmp(&reached))).collect()
    }

    pub fn is_flushing(&self) -> bool {
        matches!(self.step, Step::Flush)
    }

    fn caller(&self) -> Caller {
        self.asked_by.clone().map_or(Caller::Person, Caller::Agent)
    }

    fn undo_id(&self) -> Result<&SnapshotId> {
        self.undo.as_ref().context("the restore has no undo")
    }

    /// Looks again at what the restore would end, which may be more than its plan covered.
    fn look_again(&self, cx: &Context) -> Result<(), Failure> {
        let record = cx.records.get_box(self.subject())?;
        rules::threads::allow_restore(&self.caller(), &record)?;
        let more = rules::newly_open(&self.plan, cx.controller.sessions.open_in(&record));
        if more.is_empty() {
            return Ok(());
        }
        Err(Failure::refused(
            format!("it would now also end {}", more.join(", ")),
            "Close them, then restore again.",
        ))
    }

    fn after_flush(&mut self, outcome: Outcome, cx: &Context) -> Result<Next> {
        match outcome {
            Err(failure) if failure.kind == FailureKind::Later => return self.fail(failure, cx),
            Err(failure) if !self.accepts_unflushed => {
                let next = match self.asked_by {
                    Some(_) => "Try again, or ask the person to restore it.",
                    None => "Try again, or give --unflushed to accept an undo that may miss the last seconds' writes.",
                }
                .to_owned();
                return self.fail(Failure { next, ..failure.during(NOT_FLUSHED) }, cx);
            }
            flushed => self.unflushed = flushed.err().map(|failure| failure.message),
        }
        match self.look_again(cx) {
            Ok(()) => self.go(Step::Stop),
            Err(failure) => self.fail(failure, cx),
        }
    }

    fn after_stop(&mut self, cx: &Context) -> Result<Next> {
        cx.set_state(self.subject(), BoxState::Stopped)?;
        if !self.plan.undo {
            return self.roll_back(cx);
        }
        let name = rules::undo_name(&cx.now, &cx.records.snapshots_of(self.subject())?)?;
        let label = SnapshotLabel {
            undo: true,
            checkpoint: self.plan.rollback,
            taker: self.caller().taker(),
            ..cx.snapshot_label(&cx.records.get_box(self.subject())?, name)
        };
        self.undo = Some(label.id.clone());
        cx.records.save_snapshot(&SnapshotRecord::being_taken(label))?;
        self.go(Step::Undo)
    }

    fn roll_back(&mut self, cx: &Context) -> Result<Next> {
        match self.look_again(cx) {
            Ok(()) => self.go(Step::Rollback),
            Err(failure) => self.put_back(failure, cx),
        }
    }

    /// After a rollback or a start that failed.
    fn give_up(&mut self, failure: Failure, cx: &Context) -> Result<Next> {
        if self.method == RestoreMethod::ReplaceGuest {
            return self.go(Step::Revert(failure));
        }
        cx.mark_failed(self.subject(), &failure)?;
        cx.log(
            self.subject(),
            "restore-failed",
            format!("The restore of \"{}\" failed part way: {failure}.", self.plan.snapshot.name),
        )?;
        let name = cx.records.get_box(self.subject())?.argument();
        let next = match &self.undo {
            Some(undo) => format!(
                "Restore again, or go back with `bb-box snapshot restore {name} {undo} --replace`."
            ),
            None => "Restore again.".to_owned(),
        };
        Ok(Next::Failed(Failure { next, ..failure.during("the restore failed part way") }))
    }

    /// The box has its own disk still, or again.
    fn put_back(&mut self, failure: Failure, cx: &Context) -> Result<Next> {
        if self.was_running {
            return self.go(Step::Restart(failure));
        }
        let state = if self.had_failed.is_some() { BoxState::Failed } else { BoxState::Stopped };
        cx.change_box(self.subject(), |record| {
            record.enter(state, cx.time());
            record.problem.clone_from(&self.had_failed);
        })?;
        self.drop_own_undo(failure, cx)
    }

    fn drop_own_undo(&mut self, failure: Failure, cx: &Context) -> Result<Next> {
        let Some(undo) = &self.undo else { return self.fail(failure, cx) };
        cx.records.set_snapshot_state(undo, SnapshotState::BeingDeleted, cx.time())?;
        self.go(Step::DropOwnUndo(failure))
    }

    fn fail(&self, failure: Failure, cx: &Context) -> Result<Next> {
        cx.log(
            self.subject(),
            "restore-failed",
            format!("Did not restore \"{}\": {failure}.", self.plan.snapshot.name),
        )?;
        Ok(Next::Failed(failure.during("nothing was restored")))
    }

    fn after_start(&mut self, notes: Vec<String>, cx: &Context) -> Result<Next> {
        self.notes = notes;
        let (to, undo) = (self.plan.snapshot.name.clone(), self.undo.clone());
        let last = LastRestore { at: cx.time(), to, by: self.caller().taker(), undo };
        cx.change_box(self.subject(), |record| record.last_restore = Some(last))?;
        cx.descend(self.subject(), &cx.records.get_snapshot(&self.plan.snapshot.id)?.label)?;
        let size = cx.records.get_box(self.subject())?.label.size;
        if size != self.plan.size.from {
            self.notes.push(format!("The box is back at the snapshot's size: {size}."));
        }
        self.notes.extend(
            self.unflushed
                .iter()
                .map(|why| format!("The undo may miss the last seconds' writes: {why}.")),
        );
        let omitted = self.undo.as_ref().map(|undo| cx.omitted_from(undo)).transpose()?.flatten();
        self.notes.extend(omitted.map(|what| format!("The undo leaves out any {what}.")));
        let undo = if self.plan.undo { "" } else { ", without an undo" };
        cx.log(
            self.subject(),
            "restored",
            format!("Restored to \"{}\"{undo}. {}", self.plan.snapshot.name, self.notes.join(" "))
                .trim_end(),
        )?;
        if self.method == RestoreMethod::ReplaceGuest {
            self.go(Step::Settle)
        } else {
            self.drop_next_undo(cx)
        }
    }

    fn drop_next_undo(&mut self, cx: &Context) -> Result<Next> {
        if let Some(old) = self.plan.replaces_undos.last() {
            cx.records.set_snapshot_state(&old.id, SnapshotState::BeingDeleted, cx.time())?;
            return self.go(Step::DropUndos);
        }
        let (snapshot, undo) = (
            Some(cx.view(&self.plan.snapshot.id)?),
            self.undo.as_ref().map(|id| cx.view(id)).transpose()?,
        );
        Ok(Report { snapshot, undo, ..cx.report(self.subject(), self.notes.clone())? }.into())
    }
}

impl Saga for Restore {
    fn subject(&self) -> &BoxId {
        &self.plan.box_id
    }

    /// With the one that it would need to go back.
    fn starts_to_come(&self) -> u32 {
        match self.step {
            Step::Flush | Step::Stop | Step::Undo | Step::Rollback => 2,
            Step::Start | Step::Revert(_) | Step::Restart(_) => 1,
            Step::Settle | Step::DropUndos | Step::DropOwnUndo(_) => 0,
        }
    }

    fn step(&self, cx: &Context) -> Result<(Command, String)> {
        let (id, restore) = (self.subject().clone(), cx.operation.clone());
        let (command, progress) = match self.step {
            Step::Flush => (Command::Flush { id }, "Flushing the box's writes"),
            Step::Stop => {
                let before = Some((self.plan.snapshot.id.clone(), restore));
                (Command::Stop { id, manner: StopManner::AtOnce, before }, "Stopping the box")
            }
            Step::Undo => {
                let label = cx.records.get_snapshot(self.undo_id()?)?.label;
                (
                    Command::Take {
                        label,
                        flush: Flush::Earlier { unflushed: self.unflushed.clone() },
                    },
                    "Taking the undo",
                )
            }
            Step::Rollback => {
                let label = BoxLabel { size: self.plan.size.to, ..cx.records.get_box(&id)?.label };
                (
                    Command::Rollback { label, snapshot: self.plan.snapshot.id.clone(), restore },
                    "Rolling the box back",
                )
            }
            Step::Start => (
                cx.start_command(
                    &id,
                    cx.records.get_snapshot(&self.plan.snapshot.id)?.label.memory,
                )?,
                "Starting the box",
            ),
            Step::Settle => {
                (Command::SettleRestore { id, restore, keep: Survivor::Restored }, "Clearing up")
            }
            Step::DropUndos => {
                let old = self.plan.replaces_undos.last().context("there is no undo to drop")?;
                (Command::DeleteSnapshot { id: old.id.clone() }, "Deleting the oldest undo")
            }
            Step::Revert(_) => (
                Command::SettleRestore { id, restore, keep: Survivor::Previous },
                "Putting the box back as it was",
            ),
            Step::Restart(_) => (cx.start_command(&id, false)?, "Starting the box again as it was"),
            Step::DropOwnUndo(_) => {
                (Command::DeleteSnapshot { id: self.undo_id()?.clone() }, "Clearing up")
            }
        };
        Ok((command, progress.to_owned()))
    }

    fn advance(&mut self, outcome: Outcome, cx: &Context) -> Result<Next> {
        match (self.step.clone(), outcome) {
            (Step::Flush, outcome) => self.after_flush(outcome, cx),
            (Step::Stop, Ok(_)) => self.after_stop(cx),
            (Step::Stop, Err(failure)) => {
                self.put_back(failure.during("the box was not stopped"), cx)
            }
            (Step::Undo, outcome) => match cx.record_take(outcome)? {
                Ok(()) => self.roll_back(cx),
                Err(failure) => self.put_back(failure.during("the undo could not be taken"), cx),
            },
            (Step::Rollback, Ok(_)) => {
                cx.change_box(self.subject(), |record| {
                    record.enter(BoxState::Starting, cx.time());
                    if self.method == RestoreMethod::InPlace {
                        record.label.size = self.plan.size.to;
                    }
                })?;
                self.go(Step::Start)
            }
            (Step::Rollback, Err(failure)) => {
                self.give_up(failure.during("the rollback failed"), cx)
            }
            (Step::Start, outcome) => match cx.record_start(self.subject(), outcome)? {
                Ok(notes) => self.after_start(notes, cx),
                Err(failure) => {
                    let next = "Try again, or restore another snapshot.".to_owned();
                    self.give_up(
                        Failure { next, ..failure.during("the restored box did not start") },
                        cx,
                    )
                }
            },
            (Step::Settle, outcome) => {
                self.notes.extend(outcome.err().map(|failure| {
                    format!("The box's old disk could not be deleted yet: {failure}.")
                }));
                self.drop_next_undo(cx)
            }
            (Step::DropUndos, outcome) => {
                self.plan
                    .replaces_undos
                    .pop()
                    .map(|old| cx.record_delete(&old.id, &outcome))
                    .transpose()?;
                self.drop_next_undo(cx)
            }
            (Step::Revert(failure), Ok(_)) => self.put_back(failure, cx),
            (Step::Revert(failure), Err(again)) => Ok(Next::Stuck(Failure::failed(
                format!("{failure}; and the box cannot be put back yet: {again}"),
                "Its disk and snapshots are kept. BB Box tries again every few minutes.",
            ))),
            (Step::Restart(failure), outcome) => match cx.record_start(self.subject(), outcome)? {
                Ok(_) => self.drop_own_undo(failure, cx),
                Err(again) => {
                    let message = format!("{failure}; and the box did not start again: {again}");
                    self.drop_own_undo(Failure { message, ..again }, cx)
                }
            },
            (Step::DropOwnUndo(failure), outcome) => {
                cx.record_delete(self.undo_id()?, &outcome).and_then(|()| self.fail(failure, cx))
            }
        }
    }
}
