//! Rollbacks that someone made with the provider's own tools. They bring back a guest's old size,
//! labels and access file.

use anyhow::Result;
use bb_box_protocol::api::{BoxState, Upkeep};
use bb_box_protocol::wire::link::{HeldGuest, OutsideRollback, Power};

use super::Pass;
use crate::records::BoxRecord;

/// While one runs, the guest's state says nothing of how it will end up.
pub fn any_runs(rollbacks: &[OutsideRollback]) -> bool {
    rollbacks.iter().any(|rollback| rollback.outcome.is_none())
}

impl Pass<'_> {
    pub(super) fn settle_rolled_back(
        &mut self,
        mut record: BoxRecord,
        guest: Option<HeldGuest>,
        rollbacks: Vec<OutsideRollback>,
    ) -> Result<()> {
        let mut has_changed = false;
        for rollback in rollbacks.iter().filter(|new| !record.outside_rollbacks.contains(new)) {
            let (event, how) = match &rollback.outcome {
                None => ("outside-rollback-running", "is still running".to_owned()),
                Some(Ok(())) => ("outside-rollback", "is done".to_owned()),
                Some(Err(why)) => ("outside-rollback-failed", format!("failed: {why}")),
            };
            let text = format!("A rollback that {} made outside BB Box {how}.", rollback.by);
            self.log(record.id(), event, text)?;
            has_changed |= rollback.outcome == Some(Ok(()));
        }
        record.outside_rollbacks = rollbacks;
        let power = guest.as_ref().map(|guest| guest.power).filter(|_| has_changed);
        if power == Some(Power::Off) && record.state == BoxState::Ready {
            record.enter(BoxState::Stopped, self.now);
        }
        self.records.save_box(&record)?;
        if any_runs(&record.outside_rollbacks) {
            return Ok(());
        }
        if power == Some(Power::Off) {
            self.due.push((record.id().clone(), Upkeep::Relabel));
        }
        // One that runs is admitted again, which writes its labels and its access file.
        let admitted = |guest: &HeldGuest| guest.admitted && !has_changed;
        let guest = guest.map(|guest| HeldGuest { admitted: admitted(&guest), ..guest });
        self.settle_box(record, guest)
    }
}
