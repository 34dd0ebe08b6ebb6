//! Settles a box's snapshot records by what its host holds. No operation is working on the box.

use anyhow::Result;
use bb_box_protocol::api::{SnapshotState, Upkeep};
use bb_box_protocol::model::BoxId;
use bb_box_protocol::wire::command::HeldSnapshot;
use jiff::{SignedDuration, Timestamp};

use super::Pass;
use crate::records::SnapshotRecord;
use crate::rules;

/// A snapshot is lost once its host has answered without it twice, this far apart.
const LOST_AFTER: SignedDuration = SignedDuration::from_mins(10);
const LOST_ROW_STAYS: SignedDuration = SignedDuration::from_hours(7 * 24);
const FAILED_ROW_STAYS: SignedDuration = SignedDuration::from_hours(24);

impl Pass<'_> {
    pub(super) fn settle_snapshots(
        &mut self,
        id: &BoxId,
        mut held: Vec<HeldSnapshot>,
    ) -> Result<()> {
        let recorded = self.records.snapshots_of(id)?;
        let is_there = |record: &SnapshotRecord| {
            self.unreadable.contains(record.id().as_str())
                || held.iter().any(|held| held.label.id == *record.id())
        };
        for record in recorded.iter().filter(|record| !is_there(record)) {
            match without_it(record, self.now) {
                None => self.records.remove_snapshot(record.id())?,
                Some(changed) if changed == *record => {}
                Some(changed) => {
                    self.records.save_snapshot(&changed)?;
                    if changed.state == SnapshotState::Ready {
                        self.log(
                            id,
                            "snapshot-missing",
                            format!("Its host answered without \"{}\".", record.label.name),
                        )?;
                    } else if changed.state == SnapshotState::Lost {
                        self.log(
                            id,
                            "snapshot-lost",
                            format!("Its host no longer has \"{}\".", record.label.name),
                        )?;
                    }
                }
            }
        }
        held.sort_by_key(|held| held.label.taken_at);
        for held in held {
            let record = recorded.iter().find(|record| *record.id() == held.label.id);
            if record.is_none() && !self.records.may_report(self.host, &held.label)? {
                continue;
            }
            let mut found = SnapshotRecord::held(held, self.now);
            found.since = record
                .filter(|record| record.state == found.state)
                .map_or(self.now, |record| record.since);
            if record != Some(&found) {
                self.records.save_snapshot(&found)?;
            }
            if record.is_none_or(|record| !record.exists()) {
                self.log(
                    id,
                    "snapshot-found",
                    format!("Found \"{}\" on its host.", found.label.name),
                )?;
            }
            if rules::has_expired(&found, self.now)
                || rules::contents::is_left_by_agent(&found, self.now)
            {
                self.due.push((id.clone(), Upkeep::Expire(found.label.id)));
            }
        }
        Ok(())
    }
}

/// The record after its host has answered without the snapshot, or `None` if the row goes.
fn without_it(record: &SnapshotRecord, now: Timestamp) -> Option<SnapshotRecord> {
    let entering = |state| Some(SnapshotRecord { state, since: now, ..record.clone() });
    let age = now.duration_since(record.since);
    match (record.state, record.missing_since) {
        (SnapshotState::Failed, _) => (age < FAILED_ROW_STAYS).then(|| record.clone()),
        (SnapshotState::Lost, _) => (age < LOST_ROW_STAYS).then(|| record.clone()),
        (SnapshotState::BeingTaken, _) => entering(SnapshotState::Failed),
        (SnapshotState::Ready, Some(first)) if now.duration_since(first) >= LOST_AFTER => {
            entering(SnapshotState::Lost)
        }
        (SnapshotState::Ready, first) => {
            Some(SnapshotRecord { missing_since: first.or(Some(now)), ..record.clone() })
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rules::examples::snapshot;

    /// The states that a missing snapshot goes through, with sweeps at these minutes.
    fn states(state: SnapshotState, minutes: &[i64]) -> Vec<Option<SnapshotState>> {
        let mut record = Some(SnapshotRecord { state, ..snapshot("a") });
        let start = snapshot("a").since;
        let sweep = |minute: &i64| {
            record = record
                .as_ref()
                .and_then(|record| without_it(record, start + SignedDuration::from_mins(*minute)));
            record.as_ref().map(|record| record.state)
        };
        minutes.iter().map(sweep).collect()
    }

    #[test]
    fn a_snapshot_is_lost_after_two_answers_ten_minutes_apart_and_goes_a_week_later() {
        let (ready, lost, week) =
            (Some(SnapshotState::Ready), Some(SnapshotState::Lost), 7 * 24 * 60);
        assert_eq!(
            states(SnapshotState::Ready, &[500, 509, 510, 509 + week, 510 + week]),
            [ready, ready, lost, lost, None]
        );
    }

    #[test]
    fn a_failed_row_goes_after_a_day() {
        assert_eq!(
            states(SnapshotState::Failed, &[1439, 1440]),
            [Some(SnapshotState::Failed), None]
        );
    }
}
