//! What the sweep asks for. Its reason is checked again here, as a person may have acted meanwhile.

use bb_box_protocol::api::{BoxState, DeletePlan, Plan, ResizePlan, Upkeep};
use bb_box_protocol::model::{Failure, Owner};

use super::{Facts, contents, edit, release, room};

pub fn plan_upkeep(facts: &Facts, task: &Upkeep) -> Result<Plan, Failure> {
    let delete = |snapshot: &crate::records::SnapshotRecord, why| {
        Plan::Delete(DeletePlan { snapshot: snapshot.brief(), why: Some(why) })
    };
    let plan = match task {
        Upkeep::Revive => (facts.subject.state == BoxState::Ready).then_some(Plan::Start),
        Upkeep::DropSpare if matches!(facts.subject.label.owner, Owner::Spare | Owner::Build) => {
            Some(Plan::Release(release::plan_release(facts, false)?))
        }
        Upkeep::DropSpare => None,
        Upkeep::Relabel => {
            let size = facts.subject.label.size;
            matches!(facts.subject.state, BoxState::Ready | BoxState::Stopped | BoxState::Failed)
                .then_some(Plan::Resize(ResizePlan { from: size, to: size }))
        }
        Upkeep::DropBuild(id) => {
            let snapshot = facts.snapshot(id.as_str())?;
            facts.subject.is_for_build().then(|| delete(snapshot, "no image has it".to_owned()))
        }
        Upkeep::Expire(id) => {
            let snapshot = facts.snapshot(id.as_str())?;
            let last = snapshot
                .label
                .kept_until
                .filter(|_| edit::has_expired(snapshot, facts.now.timestamp()));
            let left = || {
                let is_released = facts.subject.state == BoxState::Released;
                (is_released && contents::is_left_by_agent(snapshot, facts.now.timestamp()))
                    .then(|| "an agent brought it a day ago, and nobody kept it".to_owned())
            };
            last.map(|last| format!("its keep ended on {last}"))
                .or_else(left)
                .map(|why| delete(snapshot, why))
        }
        Upkeep::MakeRoom(id) => {
            let snapshot = facts.snapshot(id.as_str())?;
            let pressure = room::pressure(&facts.offer.room, &facts.config)
                .filter(|_| room::gives_way(snapshot) && !facts.in_use.contains(id));
            pressure.map(|how| {
                delete(snapshot, format!("an agent took it, nobody kept it, and the storage {how}"))
            })
        }
    };
    plan.ok_or_else(|| Failure::refused("it is no longer needed", "Nothing more is needed."))
}

#[cfg(test)]
mod tests {
    use bb_box_protocol::model::Taker;

    use super::*;
    use crate::rules::examples::{facts, snapshot};

    #[test]
    fn only_an_agents_unkept_snapshot_makes_room_and_only_under_pressure() {
        let goes = |change: fn(&mut Facts)| {
            let mut facts = facts();
            facts.offer.room.used = facts.offer.room.capacity;
            facts.snapshots = vec![snapshot("a")];
            facts.snapshots[0].label.taker = Taker::Agent("work".parse().unwrap());
            change(&mut facts);
            plan_upkeep(&facts, &Upkeep::MakeRoom(facts.snapshots[0].id().clone())).is_ok()
        };
        assert!(goes(|_| ()));
        assert!(!goes(|facts| facts.offer.room.used.0 = 0));
        assert!(!goes(|facts| facts.snapshots[0].label.taker = Taker::Person));
        assert!(!goes(|facts| facts.snapshots[0].label.undo = true));
        assert!(!goes(|facts| facts.in_use = vec![facts.snapshots[0].id().clone()]));
        assert!(!goes(|facts| facts.snapshots[0].label.kept_until = Some(facts.now.date())));
    }

    #[test]
    fn what_an_agent_brought_goes_after_a_day() {
        let goes_from = |state, taker, hours, taken_before| {
            let (mut facts, hour) = (facts(), jiff::SignedDuration::from_hours(1));
            (facts.snapshots, facts.subject.state) = (vec![snapshot("a")], state);
            let label = &mut facts.snapshots[0].label;
            label.source.created_at = facts.now.timestamp() - hour * hours;
            (label.taker, label.taken_at) = (taker, label.source.created_at - hour * taken_before);
            plan_upkeep(&facts, &Upkeep::Expire(facts.snapshots[0].id().clone())).is_ok()
        };
        let agent = || Taker::Agent("work".parse().unwrap());
        let goes = |taker, hours, before| goes_from(BoxState::Released, taker, hours, before);
        assert!(goes(agent(), 25, 1));
        // A live box's snapshot looks older than its box only after the clock has stepped back.
        assert!(!goes_from(BoxState::Ready, agent(), 25, 1));
        assert!(!goes(agent(), 23, 1) && !goes(agent(), 25, -1) && !goes(Taker::Person, 25, 1));
    }

    #[test]
    fn a_keep_that_was_just_renewed_does_not_expire() {
        let mut facts = facts();
        facts.snapshots = vec![snapshot("a")];
        let task = Upkeep::Expire(facts.snapshots[0].id().clone());
        for (last, expires) in
            [(Some("2026-10-28"), true), (Some("2026-10-29"), false), (None, false)]
        {
            facts.snapshots[0].label.kept_until = last.map(|date| date.parse().unwrap());
            assert_eq!(plan_upkeep(&facts, &task).is_ok(), expires, "{last:?}");
        }
    }
}
