//! A release deletes the box's snapshots that are not kept, then its guest. A step that fails stops it there, and is
//! tried again at each sweep: what was left behind unrecorded would take room for ever.

use anyhow::Result;
use bb_box_protocol::api::{BoxState, ReleasePlan, SnapshotState};
use bb_box_protocol::model::{BoxId, Failure, SnapshotId};
use bb_box_protocol::wire::command::{Command, Outcome};
use serde::{Deserialize, Serialize};

use super::{Context, Next, Saga};
use crate::records::{BoxRecord, SnapshotRecord};

#[derive(Clone, Serialize, Deserialize)]
pub struct Release {
    id: BoxId,
    /// The snapshots that are still to go, from the end.
    deletes: Vec<SnapshotId>,
}

impl Release {
    pub fn begin(subject: &BoxRecord, plan: ReleasePlan, cx: &Context) -> Result<Self> {
        cx.set_state(subject.id(), BoxState::Releasing)?;
        let deletes: Vec<_> = plan.deletes.into_iter().map(|snapshot| snapshot.id).collect();
        deletes.iter().try_for_each(|id| {
            cx.records.set_snapshot_state(id, SnapshotState::BeingDeleted, cx.time())
        })?;
        Ok(Self { id: subject.id().clone(), deletes })
    }
}

impl Saga for Release {
    fn subject(&self) -> &BoxId {
        &self.id
    }

    fn step(&self, _: &Context) -> Result<(Command, String)> {
        Ok(match self.deletes.last() {
            Some(id) => (
                Command::DeleteSnapshot { id: id.clone() },
                "Deleting the box's snapshots".to_owned(),
            ),
            None => (Command::Destroy { id: self.id.clone() }, "Deleting the box".to_owned()),
        })
    }

    fn advance(&mut self, outcome: Outcome, cx: &Context) -> Result<Next> {
        if let Err(failure) = outcome {
            let next = "BB Box tries again every few minutes. To try now, release the box again."
                .to_owned();
            return Ok(Next::Stuck(Failure {
                next,
                ..failure.during("the release did not finish")
            }));
        }
        if let Some(id) = self.deletes.pop() {
            cx.record_delete(&id, &outcome)?;
            return Ok(Next::Step);
        }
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

/// The record stays for its kept snapshots, and for a while so that its log can still be read.
pub fn mark_released(id: &BoxId, cx: &Context) -> Result<()> {
    cx.change_box(id, |record| {
        record.enter(BoxState::Released, cx.time());
        record.address = None;
    })
}
