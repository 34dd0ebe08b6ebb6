//! A release deletes the box's snapshots that are not kept, then its guest. Where snapshots go with
//! their guest, it first makes a held copy of each kept one, and deletes nothing until all are made.
//! A step that fails stops it there, and is tried again at each sweep: what was left behind unrecorded
//! would take room for ever.

use anyhow::Result;
use bb_box_protocol::api::{BoxState, ReleasePlan, SnapshotBrief, SnapshotState};
use bb_box_protocol::model::{BoxId, Failure, FailureKind, SnapshotId};
use bb_box_protocol::wire::command::{Command, Done, HeldCopy, Outcome};
use serde::{Deserialize, Serialize};

use super::context::wrong_answer;
use super::{Context, Next, Saga};
use crate::records::SnapshotRecord;
use crate::rules::Facts;

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Release {
    id: BoxId,
    /// The kept snapshots that are still to be copied, from the end.
    #[serde(default)]
    copies: Vec<SnapshotId>,
    /// The snapshots that are still to go, from the end.
    deletes: Vec<SnapshotId>,
    /// The guest is still there, and takes its snapshots along in one step. Deleting them afterwards
    /// only finds the copies that an earlier attempt made.
    #[serde(default)]
    guest_goes_first: bool,
}

impl Release {
    pub fn begin(facts: &Facts, plan: ReleasePlan, cx: &Context) -> Result<Self> {
        let ids = |briefs: Vec<SnapshotBrief>| briefs.into_iter().map(|brief| brief.id).collect();
        let held_copies = facts.offer.abilities.held_copies;
        let release = Self {
            id: facts.subject.id().clone(),
            copies: if held_copies { ids(plan.keeps) } else { Vec::new() },
            deletes: ids(plan.deletes),
            guest_goes_first: held_copies,
        };
        cx.set_state(&release.id, BoxState::Releasing)?;
        release.mark_deletes(cx).map(|()| release)
    }

    fn mark_deletes(&self, cx: &Context) -> Result<()> {
        self.deletes.iter().filter(|_| self.copies.is_empty()).try_for_each(|id| {
            cx.records.set_snapshot_state(id, SnapshotState::BeingDeleted, cx.time())
        })
    }

    fn record_copy(&mut self, copy: HeldCopy, cx: &Context) -> Result<()> {
        let name = &copy.snapshot.label.name;
        if copy.found_running {
            let text =
                format!("An unfinished copy of \"{name}\" was found running, and was deleted.");
            cx.log(&self.id, "held-copy-started", text)?;
        }
        cx.log(&self.id, "held-copy", format!("Made a held copy of \"{name}\"."))?;
        cx.records.save_snapshot(&SnapshotRecord::held(copy.snapshot, cx.time()))?;
        self.copies.pop();
        self.mark_deletes(cx)
    }

    fn stuck(&self, mut failure: Failure, cx: &Context) -> Result<Next> {
        let mut next = format!(
            "{} BB Box tries again every few minutes. To try now, release the box again.",
            if failure.kind == FailureKind::Refused { &failure.next } else { "" }
        );
        if let Some(id) = self.copies.last() {
            let name = cx.records.get_snapshot(id)?.label.name;
            failure = failure.during(format!("\"{name}\", which you kept, could not be copied"));
            next += " Or give --delete-kept.";
        }
        let next = next.trim_start().to_owned();
        Ok(Next::Stuck(Failure { next, ..failure.during("the release did not finish") }))
    }

    fn finish(&self, cx: &Context) -> Result<Next> {
        mark_released(&self.id, cx)?;
        let stays = |snapshot: SnapshotRecord| {
            Some(format!(
                "\"{}\" is kept until {}, and can still be forked.",
                snapshot.label.name, snapshot.label.kept_until?
            ))
        };
        let notes: Vec<_> =
            cx.records.snapshots_of(&self.id)?.into_iter().filter_map(stays).collect();
        cx.log(&self.id, "released", format!("Released. {}", notes.join(" ")).trim_end())?;
        Ok(cx.report(&self.id, notes)?.into())
    }
}

impl Saga for Release {
    fn subject(&self) -> &BoxId {
        &self.id
    }

    fn step(&self, cx: &Context) -> Result<(Command, String)> {
        let (command, progress) = match (self.copies.last(), self.deletes.last()) {
            (Some(id), _) => (
                Command::Hold { label: cx.records.get_snapshot(id)?.label },
                "Copying a kept snapshot",
            ),
            (None, Some(id)) if !self.guest_goes_first => {
                (Command::DeleteSnapshot { id: id.clone() }, "Deleting the box's snapshots")
            }
            _ => (Command::Destroy { id: self.id.clone() }, "Deleting the box"),
        };
        Ok((command, progress.to_owned()))
    }

    fn advance(&mut self, outcome: Outcome, cx: &Context) -> Result<Next> {
        match outcome {
            Err(failure) => return self.stuck(failure, cx),
            Ok(Done::Held(copy)) if copy.snapshot.complete => self.record_copy(*copy, cx)?,
            Ok(_) if !self.copies.is_empty() => return self.stuck(wrong_answer(), cx),
            Ok(_) if self.guest_goes_first && !self.deletes.is_empty() => {
                self.guest_goes_first = false
            }
            Ok(_) => match self.deletes.pop() {
                Some(id) => cx.record_delete(&id, &outcome)?,
                None => return self.finish(cx),
            },
        }
        Ok(Next::Step)
    }
}

/// The record stays for its kept snapshots, and for a while so that its log can still be read.
pub fn mark_released(id: &BoxId, cx: &Context) -> Result<()> {
    cx.change_box(id, |record| {
        record.enter(BoxState::Released, cx.time());
        record.address = None;
    })
}
