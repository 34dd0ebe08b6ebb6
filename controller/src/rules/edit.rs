//! Changes to a snapshot's label: its name, its note and its keep. Days are UTC's.

use bb_box_protocol::api::{BoxState, Edit, EditPlan};
use bb_box_protocol::model::{Bytes, Failure};
use jiff::civil::Date;
use jiff::tz::TimeZone;
use jiff::{Timestamp, ToSpan};

use super::{Facts, fork, price, release};
use crate::config::KEEP_DAYS;
use crate::records::SnapshotRecord;

const LONGEST_KEEP_DAYS: u32 = 365;

pub fn utc_day(time: Timestamp) -> Date {
    TimeZone::UTC.to_datetime(time).date()
}

pub fn days_after(day: Date, days: u32) -> Date {
    day.saturating_add(i64::from(days.min(LONGEST_KEEP_DAYS)).days())
}

/// A keep lasts through its last day.
pub fn has_expired(snapshot: &SnapshotRecord, now: Timestamp) -> bool {
    snapshot.label.kept_until.is_some_and(|last| last < utc_day(now))
}

pub fn plan_edit(facts: &Facts, wanted: &str, edit: &Edit) -> Result<EditPlan, Failure> {
    let snapshot = facts.ready_snapshot(wanted)?;
    let label = snapshot.label.clone();
    let mut plan = EditPlan {
        snapshot: snapshot.brief(),
        name: label.name,
        note: label.note,
        kept_until: label.kept_until,
        remarks: Vec::new(),
    };
    let today = utc_day(facts.now.timestamp());
    match edit {
        Edit::Rename(name)
            if facts.snapshots.iter().any(|other| {
                other.exists() && other.label.name == *name && other.id() != snapshot.id()
            }) =>
        {
            return Err(Failure::refused(
                format!("{} already has a snapshot \"{name}\"", facts.subject.label.name),
                "Choose another name.",
            ));
        }
        Edit::Rename(name) => plan.name = name.clone(),
        Edit::Note(note) => plan.note = note.clone().filter(|note| !note.as_str().is_empty()),
        Edit::Unkeep if facts.subject.state == BoxState::Released => {
            let message = format!(
                "{} was released, so its snapshot has no box to go with",
                facts.subject.label.name
            );
            return Err(Failure::refused(message, "Delete the snapshot, or keep it longer."));
        }
        Edit::Unkeep => plan.kept_until = None,
        Edit::KeepFor(days) => {
            let days = days.unwrap_or_else(|| facts.config.number(&KEEP_DAYS));
            if !(1..=LONGEST_KEEP_DAYS).contains(&days) {
                return Err(Failure::refused(
                    format!("a keep lasts 1 to {LONGEST_KEEP_DAYS} days, not {days}"),
                    "Give a number in that range.",
                ));
            }
            let last = days_after(plan.kept_until.unwrap_or(today).max(today), days);
            keep(facts, snapshot, last.min(days_after(today, LONGEST_KEEP_DAYS)), &mut plan)?;
        }
        Edit::KeepUntil(last) => {
            let latest = days_after(today, LONGEST_KEEP_DAYS);
            if !(today..=latest).contains(last) {
                return Err(Failure::refused(
                    format!("a keep can end from {today} to {latest} (UTC), not on {last}"),
                    "Give a date in that range.",
                ));
            }
            keep(facts, snapshot, *last, &mut plan)?;
        }
    }
    Ok(plan)
}

fn keep(
    facts: &Facts,
    snapshot: &SnapshotRecord,
    last: Date,
    plan: &mut EditPlan,
) -> Result<(), Failure> {
    fork::require_fork_safe(facts, snapshot).map_err(|failure| {
        failure.during("it could not be forked after a release, so it cannot be kept")
    })?;
    if let Some(earlier) = plan.kept_until.replace(last).filter(|earlier| last < *earlier) {
        plan.remarks.push(format!("This shortens its keep, which lasted until {earlier}."));
    }
    let space = snapshot.size.map(|size| format!(", taking up to {size}")).unwrap_or_default();
    let charge = price::charge(facts.offer.abilities.price.as_ref());
    let release = if facts.subject.state == BoxState::Released {
        ""
    } else {
        ", even if its box is released"
    };
    plan.remarks.push(format!("It stays on the host {} through {last} (UTC){release}{space}, {charge}. Then it is deleted.", facts.offer.host));
    if facts.offer.abilities.held_copies && facts.subject.state != BoxState::Released {
        let size = match fork::room_for(facts, snapshot) {
            Bytes(0) => "sharing the snapshot's data".to_owned(),
            size => format!("of about {size}"),
        };
        plan.remarks.push(format!(
            "A release first makes a held copy of its disk, {size}, which cannot start."
        ));
        let no_room = release::require_copies_fit(facts, &[snapshot]).err();
        plan.remarks.extend(no_room.map(|why| format!("A release now would stop: {why}.")));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use bb_box_protocol::model::ForkSafety;

    use super::*;
    use crate::rules::examples::{facts, snapshot};

    fn keeping(until: Option<&str>) -> Facts {
        let mut facts = facts();
        facts.snapshots = vec![snapshot("a"), snapshot("b")];
        facts.snapshots[0].label.kept_until = until.map(|date| date.parse().unwrap());
        facts
    }

    fn last_day(facts: &Facts, edit: Edit) -> Result<String, String> {
        plan_edit(facts, "a", &edit)
            .map(|plan| plan.kept_until.unwrap().to_string())
            .map_err(|failure| failure.message)
    }

    #[test]
    fn a_renewal_adds_to_the_keep_up_to_a_year_from_today() {
        assert_eq!(last_day(&keeping(None), Edit::KeepFor(None)).unwrap(), "2026-11-28");
        assert_eq!(
            last_day(&keeping(Some("2026-11-28")), Edit::KeepFor(Some(2))).unwrap(),
            "2026-11-30"
        );
        assert_eq!(
            last_day(&keeping(Some("2027-10-20")), Edit::KeepFor(None)).unwrap(),
            "2027-10-29"
        );
        assert_eq!(
            last_day(&keeping(Some("2026-10-01")), Edit::KeepFor(Some(1))).unwrap(),
            "2026-10-30"
        );
        assert!(
            last_day(&keeping(None), Edit::KeepFor(Some(366))).unwrap_err().contains("1 to 365")
        );
    }

    #[test]
    fn a_date_can_shorten_a_keep_and_says_so() {
        let until = |date: &str| Edit::KeepUntil(date.parse().unwrap());
        let plan = plan_edit(&keeping(Some("2026-12-01")), "a", &until("2026-10-29")).unwrap();
        assert!(plan.remarks[0].contains("shortens"));
        assert!(
            ["2026-10-28", "2027-10-30"]
                .iter()
                .all(|date| last_day(&keeping(None), until(date)).is_err())
        );
    }

    #[test]
    fn days_are_utc_wherever_the_controller_is() {
        let mut facts = keeping(None);
        facts.now = "2026-10-30T08:00:00+13:00[+13:00]".parse().unwrap();
        assert_eq!(last_day(&facts, Edit::KeepFor(Some(1))).unwrap(), "2026-10-30");

        let kept = &keeping(Some("2026-10-30")).snapshots[0];
        assert!(!has_expired(kept, "2026-10-30T23:59:59Z".parse().unwrap()));
        assert!(has_expired(kept, "2026-10-31T00:00:00Z".parse().unwrap()));
    }

    #[test]
    fn only_what_could_fork_is_kept() {
        let mut facts = keeping(None);
        facts.snapshots[0].capture.as_mut().unwrap().fork_safety =
            ForkSafety::Unsafe { why: "it was off".to_owned() };
        assert!(last_day(&facts, Edit::KeepFor(None)).unwrap_err().contains("cannot be kept"));
    }

    #[test]
    fn a_released_boxs_keep_is_renewed_but_not_ended() {
        let mut facts = keeping(Some("2026-11-01"));
        facts.subject.state = BoxState::Released;
        assert!(plan_edit(&facts, "a", &Edit::KeepFor(None)).is_ok());
        assert!(plan_edit(&facts, "a", &Edit::Unkeep).is_err());
    }

    #[test]
    fn a_rename_takes_no_other_snapshots_name() {
        let rename = |name: &str| {
            plan_edit(&keeping(None), "a", &Edit::Rename(name.parse().unwrap())).is_ok()
        };
        assert_eq!(["a", "b", "c"].map(rename), [true, false, true]);
    }
}
