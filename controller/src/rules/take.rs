//! When a snapshot may be taken, and what it is called.

use bb_box_protocol::api::{BoxState, SnapshotBrief, TakePlan, TakeRequest};
use bb_box_protocol::model::{Bytes, Failure, SnapshotId, Taking};
use bb_box_protocol::wire::link::MemoryStore;

use super::{Facts, Offer, agent, names, price, require_guest, room};
use crate::config::PER_BOX;
use crate::records::SnapshotRecord;

const CHECKPOINTS_PER_TAKER: usize = 3;
const HELD_PER_AGENT: usize = 16;

pub fn plan_take(facts: &Facts, request: &TakeRequest) -> Result<TakePlan, Failure> {
    plan_take_sparing(facts, request, None)
}

/// `spared` is a checkpoint that the caller still needs.
pub fn plan_take_sparing(
    facts: &Facts,
    request: &TakeRequest,
    spared: Option<&SnapshotId>,
) -> Result<TakePlan, Failure> {
    let subject = &facts.subject;
    require_guest(subject)?;
    let memory = holds_memory(facts, request)?;
    facts.obstacles.take.clone().map_or(Ok(()), Err)?;
    if request.checkpoint {
        require_few_held(facts)?;
    }
    let replaces =
        if request.checkpoint { older_checkpoints(facts, spared) } else { make_place(facts)? };
    require_room(facts, memory, "Leave out --memory.")?;
    price::require_affordable(&facts.offer, &facts.config)?;
    agent::require_known_price(facts)?;
    let made_up = if request.checkpoint { names::checkpoint_name } else { names::time_name };
    let name = request.name.clone().map_or_else(|| made_up(&facts.now), Ok)?;
    Ok(TakePlan {
        name: names::unique_among(name, &facts.snapshots),
        note: request.note.clone(),
        memory,
        checkpoint: request.checkpoint,
        replaces,
    })
}

/// Whether the snapshot will hold the box's memory. It refuses what the box's kind cannot do.
fn holds_memory(facts: &Facts, request: &TakeRequest) -> Result<bool, Failure> {
    let (subject, name) = (&facts.subject, &facts.subject.label.name);
    let stopped = (subject.state != BoxState::Ready).then(|| "it is not running".to_owned());
    let no_memory = match facts.kind_abilities().taking {
        Taking::BySuspending => return Ok(true),
        Taking::WhileStopped if stopped.is_none() => {
            return Err(Failure::refused(
                format!(
                    "{name} runs, and its backend takes a {} box only while it is stopped",
                    subject.label.kind
                ),
                format!(
                    "Stop it with `bb-box stop {}`, then take the snapshot.",
                    subject.argument()
                ),
            ));
        }
        _ => facts.offer.abilities.memory_snapshots.clone().err().or(stopped),
    };
    match no_memory.filter(|_| request.memory) {
        Some(why) => Err(Failure::refused(
            format!("the memory of {name} cannot be saved: {why}"),
            "Leave out --memory.",
        )),
        None => Ok(request.memory),
    }
}

/// A held checkpoint is not replaced and counts towards no other limit.
fn require_few_held(facts: &Facts) -> Result<(), Failure> {
    let held = facts.snapshots.iter().filter(|snapshot| {
        agent::is_callers(facts, snapshot) && facts.in_use.contains(snapshot.id())
    });
    if held.count() < HELD_PER_AGENT {
        return Ok(());
    }
    Err(Failure::later(
        format!(
            "{HELD_PER_AGENT} commands with a checkpoint still run in {}",
            facts.subject.label.name
        ),
        "Wait for one to end, or end it.",
    ))
}

/// The taker's oldest that make room for one more, but never a kept one. One in use goes at a later take.
fn older_checkpoints(facts: &Facts, spared: Option<&SnapshotId>) -> Vec<SnapshotBrief> {
    let own = facts.snapshots.iter().filter(|snapshot| {
        let label = &snapshot.label;
        let is_plain = label.checkpoint && !label.undo && label.kept_until.is_none();
        snapshot.exists() && is_plain && label.taker == facts.caller.taker()
    });
    let excess = (own.clone().count() + 1).saturating_sub(CHECKPOINTS_PER_TAKER);
    let replaceable = own.filter(|snapshot| Some(snapshot.id()) != spared);
    replaceable
        .take(excess)
        .filter(|snapshot| !facts.in_use.contains(snapshot.id()))
        .map(SnapshotRecord::brief)
        .collect()
}

/// At the limit an agent's own oldest snapshots give way. The person's take is refused.
fn make_place(facts: &Facts) -> Result<Vec<SnapshotBrief>, Failure> {
    let (subject, limit) = (&facts.subject, facts.config.number(&PER_BOX) as usize);
    let counts = |snapshot: &&SnapshotRecord| snapshot.counts();
    let held = facts.snapshots.iter().filter(counts).count();
    let excess = (held + 1).saturating_sub(limit);
    let own = facts.visible().filter(counts).filter(|snapshot| agent::is_callers(facts, snapshot));
    let replaces: Vec<_> = own.take(excess).map(SnapshotRecord::brief).collect();
    if replaces.len() == excess {
        return Ok(replaces);
    }
    let mut names: Vec<_> = facts
        .visible()
        .filter(counts)
        .map(|snapshot| format!("\"{}\"", snapshot.label.name))
        .collect();
    let hidden = held - names.len();
    names.extend((hidden > 0).then(|| format!("{hidden} that this thread cannot see")));
    let next = match facts.caller.thread() {
        Some(_) => format!("Ask the person to delete {} of them.", excess - replaces.len()),
        None => format!(
            "Delete {excess} with `bb-box snapshot delete {} <snapshot>`, or raise general.snapshots.perBox with `bb-box option set`.",
            subject.argument()
        ),
    };
    Err(Failure::refused(
        format!("{} may hold {limit} snapshots, and has {}", subject.label.name, names.join(", ")),
        next,
    ))
}

/// A snapshot of a disk starts out sharing all of it.
pub fn room_for(facts: &Facts, memory: bool) -> Bytes {
    match &facts.obstacles.memory_store {
        None if memory => facts.subject.label.size.memory(),
        Some(Ok(MemoryStore { needs, room: None })) if memory => *needs,
        _ => Bytes(0),
    }
}

/// `otherwise` is what to do if the room for the memory is not known.
pub fn require_room(facts: &Facts, memory: bool, otherwise: &str) -> Result<(), Failure> {
    room::require(&facts.offer, &facts.config, room_for(facts, memory))?;
    match facts.obstacles.memory_store.as_ref().filter(|_| memory) {
        Some(Err(why)) => Err(Failure::refused(
            format!("the room for the memory of {} is not known: {why}", facts.subject.label.name),
            otherwise,
        )),
        Some(Ok(MemoryStore { needs, room: Some(room) })) => {
            room::require(&Offer { room: *room, ..facts.offer.clone() }, &facts.config, *needs)
                .map_err(|failure| failure.during(format!("its memory needs {needs} elsewhere")))
        }
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use bb_box_protocol::api::SnapshotState;

    use super::*;
    use crate::rules::examples::{facts, snapshot, undo};

    #[test]
    fn a_snapshot_is_named_after_the_time_and_repeats_are_numbered() {
        let mut facts = facts();
        let name =
            |facts: &Facts| plan_take(facts, &TakeRequest::default()).unwrap().name.to_string();
        assert_eq!(name(&facts), "Thu 10:42");
        facts.snapshots.push(snapshot("Thu 10:42"));
        assert_eq!(name(&facts), "Thu 10:42 (2)");
        facts.snapshots[0].state = SnapshotState::Failed;
        assert_eq!(name(&facts), "Thu 10:42");
    }

    #[test]
    fn a_kind_may_always_hold_memory_or_be_taken_only_while_stopped() {
        let plan = |taking, state| {
            let mut facts = facts();
            facts.offer.abilities.by_kind.entry("linux".to_owned()).or_default().taking = taking;
            facts.subject.state = state;
            plan_take(&facts, &TakeRequest::default()).map(|plan| plan.memory)
        };
        assert_eq!(plan(Taking::Live, BoxState::Ready), Ok(false));
        assert_eq!(plan(Taking::BySuspending, BoxState::Ready), Ok(true));
        assert_eq!(plan(Taking::WhileStopped, BoxState::Stopped), Ok(false));
        assert!(
            plan(Taking::WhileStopped, BoxState::Ready).unwrap_err().next.contains("bb-box stop")
        );
    }

    #[test]
    fn an_agent_holds_only_so_many_checkpoints() {
        let mut facts = facts();
        facts.caller = crate::Caller::Agent("work".parse().unwrap());
        for number in 0..HELD_PER_AGENT {
            let mut held = snapshot(&format!("c{number}"));
            (held.label.checkpoint, held.label.taker) = (true, facts.caller.taker());
            facts.in_use.push(held.id().clone());
            facts.snapshots.push(held);
        }
        let request = TakeRequest { checkpoint: true, ..Default::default() };
        assert!(plan_take(&facts, &request).unwrap_err().message.contains("still run"));
        facts.in_use.clear();
        assert!(plan_take(&facts, &request).is_ok());
    }

    #[test]
    fn the_limit_counts_no_undos_and_names_the_snapshots() {
        let mut facts = facts();
        facts.snapshots =
            vec![snapshot("a"), snapshot("b"), snapshot("c"), snapshot("d"), undo("u"), undo("v")];
        assert!(plan_take(&facts, &TakeRequest::default()).is_ok());
        facts.snapshots.push(snapshot("e"));
        let refusal = plan_take(&facts, &TakeRequest::default()).unwrap_err();
        assert_eq!(
            refusal.message,
            r#"amber-fox may hold 5 snapshots, and has "a", "b", "c", "d", "e""#
        );
    }
}
