//! What a release deletes. It must be sure of every keep before it deletes anything.

use bb_box_protocol::api::ReleasePlan;
use bb_box_protocol::model::{Bytes, Failure, SnapshotId};

use super::{Facts, fork, require_live, room};
use crate::records::SnapshotRecord;

pub fn plan_release(facts: &Facts, delete_kept: bool) -> Result<ReleasePlan, Failure> {
    require_live(&facts.subject)?;
    let is_on_host =
        |snapshot: &SnapshotRecord| facts.held.iter().any(|held| held.label.id == *snapshot.id());
    let stays = |snapshot: &&SnapshotRecord| {
        !delete_kept
            && snapshot.label.kept_until.is_some()
            && (snapshot.exists() || is_on_host(snapshot))
    };
    let (keeps, deletes): (Vec<_>, Vec<_>) = facts.snapshots.iter().partition(stays);

    for held in facts.held.iter().filter(|held| held.label.kept_until.is_some()) {
        if !facts
            .snapshots
            .iter()
            .any(|snapshot| *snapshot.id() == held.label.id && snapshot.label.kept_until.is_some())
        {
            let message = format!(
                "nothing was deleted: the label of \"{}\" says that it is kept, and the records do not yet",
                held.label.name
            );
            return Err(Failure::later(message, "Run `bb-box sweep`, then release the box again."));
        }
    }
    for keep in &keeps {
        if !is_on_host(keep) {
            let message = format!(
                "nothing was deleted: the kept snapshot \"{}\" is not on its host",
                keep.label.name
            );
            return Err(Failure::refused(
                message,
                "Take and keep another if you need one, then delete that one.",
            ));
        }
        fork::require_fork_safe(facts, keep).map_err(|failure| Failure {
            next: "Unkeep or delete it, or give --delete-kept.".to_owned(),
            ..failure.during(
                "nothing was deleted, as a kept snapshot would be of no use without its box",
            )
        })?;
    }
    require_copies_fit(facts, &keeps).map_err(|failure| Failure {
        next: format!("{} Or give --delete-kept.", failure.next),
        ..failure.during("nothing was deleted")
    })?;
    let briefs = |snapshots: Vec<&SnapshotRecord>| {
        snapshots.into_iter().map(SnapshotRecord::brief).collect()
    };
    Ok(ReleasePlan { deletes: briefs(deletes), keeps: briefs(keeps) })
}

/// What held copies of these snapshots would take.
pub fn room_for<'a>(facts: &Facts, kept: impl Iterator<Item = &'a SnapshotId>) -> Bytes {
    let copied = kept.filter(|_| facts.offer.abilities.held_copies);
    let snapshots = copied.filter_map(|id| facts.snapshot(id.as_str()).ok());
    Bytes(snapshots.map(|snapshot| fork::room_for(facts, snapshot).0).sum())
}

pub fn require_copies_fit(facts: &Facts, keeps: &[&SnapshotRecord]) -> Result<(), Failure> {
    if !facts.offer.abilities.held_copies || keeps.is_empty() {
        return Ok(());
    }
    let names: Vec<_> = keeps.iter().map(|keep| format!("\"{}\"", keep.label.name)).collect();
    let what = format!("{}, which you kept, cannot be copied", names.join(" and "));
    if let Some(free) = facts.obstacles.free_places.filter(|free| (*free as usize) < keeps.len()) {
        return Err(Failure::later(
            format!("{what}: the host {} has places for {free} more guests", facts.offer.host),
            "Release another box, or delete a held copy.",
        ));
    }
    // A copy that shares its data takes no room, and a release is how full storage is emptied.
    match room_for(facts, keeps.iter().map(|keep| keep.id())) {
        Bytes(0) => Ok(()),
        needs => room::require(&facts.offer, &facts.config, needs)
            .map_err(|failure| failure.during(format!("{what}, as that needs about {needs}"))),
    }
}

#[cfg(test)]
mod tests {
    use bb_box_protocol::wire::command::HeldSnapshot;

    use super::*;
    use crate::rules::examples::{facts, snapshot, undo};

    fn with_a_keep() -> Facts {
        let mut facts = facts();
        facts.snapshots = vec![snapshot("kept"), snapshot("plain"), undo("undo")];
        facts.snapshots[0].label.kept_until = Some(facts.now.date());
        let held = |record: &SnapshotRecord| HeldSnapshot {
            after: None,
            label: record.label.clone(),
            capture: record.capture.clone().unwrap(),
            complete: true,
            size: None,
        };
        facts.held = facts.snapshots.iter().map(held).collect();
        facts
    }

    #[test]
    fn keeps_stay_unless_they_are_asked_to_go() {
        let counts = |delete_kept| {
            plan_release(&with_a_keep(), delete_kept)
                .map(|plan| (plan.keeps.len(), plan.deletes.len()))
        };
        assert_eq!([false, true].map(counts), [Ok((1, 2)), Ok((0, 3))]);
    }

    #[test]
    fn a_keep_that_only_the_label_knows_stops_any_release() {
        let (mut unkept, mut unrecorded) = (with_a_keep(), with_a_keep());
        unkept.snapshots[0].label.kept_until = None;
        unrecorded.snapshots.remove(0);
        for (facts, delete_kept) in [(&unkept, false), (&unkept, true), (&unrecorded, false)] {
            assert!(plan_release(facts, delete_kept).unwrap_err().next.contains("bb-box sweep"));
        }
    }

    #[test]
    fn a_keep_that_is_missing_on_the_host_stops_a_release() {
        let mut facts = with_a_keep();
        facts.held.remove(0);
        assert!(plan_release(&facts, false).unwrap_err().message.contains("is not on its host"));
    }

    #[test]
    fn a_held_copy_needs_a_place_and_room_for_what_it_does_not_share() {
        let mut facts = with_a_keep();
        facts.offer.abilities.held_copies = true;
        facts.offer.room.used = Bytes::gib(90);
        assert!(plan_release(&facts, false).is_ok());

        facts.offer.abilities.forks_share_data = false;
        facts.offer.room.used = Bytes::gib(83);
        facts.obstacles.copy_size = Some(Bytes::gib(3));
        assert!(plan_release(&facts, false).unwrap_err().message.contains("needs about 3 GiB"));
        assert!(plan_release(&facts, true).is_ok());

        facts.obstacles.copy_size = Some(Bytes::gib(2));
        assert!(plan_release(&facts, false).is_ok());
        facts.obstacles.free_places = Some(0);
        assert!(plan_release(&facts, false).unwrap_err().message.contains("places for 0"));
    }

    #[test]
    fn a_keep_that_could_not_fork_stops_a_release() {
        let mut facts = with_a_keep();
        facts.offer.abilities.least_reset_version = 11;
        assert!(plan_release(&facts, false).unwrap_err().next.contains("--delete-kept"));
        assert!(plan_release(&facts, true).is_ok());
    }
}
