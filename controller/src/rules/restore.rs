//! What a restore would do, and when it is refused.

use bb_box_protocol::api::{ResizePlan, RestorePlan, RestoreRequest, SnapshotBrief};
use bb_box_protocol::model::{Bytes, Failure, Size, Taking};

use super::{Facts, agent, price, require_guest, room, take};
use crate::records::SnapshotRecord;

const UNDOS_PER_BOX: usize = 2;

pub fn plan_restore(facts: &Facts, request: &RestoreRequest) -> Result<RestorePlan, Failure> {
    let (subject, name) = (&facts.subject, &facts.subject.label.name);
    require_guest(subject).map_err(|failure| Failure {
        next: "Fork the snapshot into a new box instead.".to_owned(),
        ..failure
    })?;
    let snapshot = facts.ready_snapshot(&request.snapshot)?;
    if let Err(why) = &facts.offer.abilities.restore {
        return Err(Failure::refused(
            format!("{name} cannot be restored: {why}"),
            "Fork the snapshot into a new box instead.",
        ));
    }
    let of_snapshot = facts.obstacles.snapshots.iter().find(|(id, _)| id == snapshot.id());
    let obstacle = of_snapshot.map(|(_, failure)| failure).or(facts.obstacles.restore.as_ref());
    obstacle.cloned().map_or(Ok(()), Err)?;
    if !facts.open_sessions.is_empty() && !request.force {
        let message = format!("a restore of {name} would end {}", facts.open_sessions.join(", "));
        let next = match facts.caller.thread() {
            Some(_) => "Ask the person to close them, then try again.",
            None => "Close them first, or give --force.",
        };
        return Err(Failure::refused(message, next));
    }
    let undo = !request.no_undo;
    if undo {
        let fits = facts
            .obstacles
            .take
            .clone()
            .map_or(Ok(()), Err)
            .and_then(|()| room::require(&facts.offer, &facts.config, room_for_undo(facts)))
            .and_then(|()| price::require_affordable(&facts.offer, &facts.config))
            .and_then(|()| agent::require_known_price(facts));
        let or_else = match facts.caller.thread() {
            Some(_) => "",
            None => " Or give --no-undo, and lose the box's present state for good.",
        };
        fits.map_err(|failure| Failure {
            next: format!("{}{or_else}", failure.next),
            ..failure.during("the undo cannot be taken")
        })?;
    }
    // If the new guest does not start, the old one must.
    let cost = price::require_start(&facts.offer, 1)?;
    if agent::needs_yes(&facts.caller, &facts.config) {
        return Err(agent::no_yes(subject, snapshot.id()));
    }
    Ok(RestorePlan {
        box_id: subject.id().clone(),
        snapshot: snapshot.brief(),
        undo,
        rollback: request.rollback,
        replaces_undos: if undo {
            undos_to_replace(&facts.snapshots, snapshot, request.rollback)
        } else {
            Vec::new()
        },
        size: ResizePlan { from: subject.label.size, to: size_after(facts, snapshot) },
        cost,
        ends: facts.open_sessions.clone(),
    })
}

fn size_after(facts: &Facts, snapshot: &SnapshotRecord) -> Size {
    let saved = snapshot.label.source.size;
    match facts.offer.abilities.sizing.survives_disk_restore && !snapshot.label.memory {
        true => Size { disk_gib: saved.disk_gib, ..facts.subject.label.size },
        false => saved,
    }
}

pub fn room_for_undo(facts: &Facts) -> Bytes {
    take::room_for(facts, facts.kind_abilities().taking == Taking::BySuspending)
}

/// The oldest that make room for one more, but never a kept one or the restore's own target. Rollbacks'
/// undos are counted apart.
fn undos_to_replace(
    snapshots: &[SnapshotRecord],
    target: &SnapshotRecord,
    is_rollback: bool,
) -> Vec<SnapshotBrief> {
    let undos = || snapshots.iter().filter(|it| it.is_undo() && it.label.checkpoint == is_rollback);
    let excess = (undos().count() + 1).saturating_sub(UNDOS_PER_BOX);
    let replaceable =
        undos().filter(|undo| undo.label.kept_until.is_none() && undo.id() != target.id());
    replaceable.take(excess).map(SnapshotRecord::brief).collect()
}

/// What a restore would end now that its plan did not cover.
pub fn newly_open(plan: &RestorePlan, mut open: Vec<String>) -> Vec<String> {
    for covered in &plan.ends {
        open.iter().position(|session| session == covered).map(|place| open.remove(place));
    }
    open
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rules::examples::{facts, snapshot, undo};

    fn request(name: &str) -> RestoreRequest {
        RestoreRequest { snapshot: name.to_owned(), ..Default::default() }
    }

    fn replaced(facts: &Facts, request: &RestoreRequest) -> Vec<String> {
        plan_restore(facts, request)
            .unwrap()
            .replaces_undos
            .iter()
            .map(|undo| undo.name.to_string())
            .collect()
    }

    #[test]
    fn the_oldest_undo_goes_unless_it_is_kept_or_the_target() {
        let mut facts = facts();
        facts.snapshots = vec![snapshot("clean"), undo("old")];
        assert!(replaced(&facts, &request("clean")).is_empty());

        facts.snapshots.push(undo("new"));
        assert_eq!(replaced(&facts, &request("clean")), ["old"]);
        assert_eq!(replaced(&facts, &request("old")), ["new"]);
        assert!(replaced(&facts, &RestoreRequest { no_undo: true, ..request("clean") }).is_empty());

        facts.snapshots[1].label.kept_until = Some(facts.now.date());
        assert_eq!(replaced(&facts, &request("clean")), ["new"]);
        assert!(replaced(&facts, &request("new")).is_empty());
    }

    #[test]
    fn open_sessions_need_force_which_covers_no_later_ones() {
        let mut facts = facts();
        facts.snapshots = vec![snapshot("clean")];
        facts.open_sessions = vec!["a shell".to_owned()];
        assert_eq!(
            plan_restore(&facts, &request("clean")).unwrap_err().message,
            "a restore of amber-fox would end a shell"
        );

        let plan =
            plan_restore(&facts, &RestoreRequest { force: true, ..request("clean") }).unwrap();
        assert_eq!(newly_open(&plan, vec!["a shell".to_owned(); 2]), ["a shell"]);
    }

    #[test]
    fn full_storage_refuses_only_a_restore_with_an_undo() {
        let mut facts = facts();
        facts.snapshots = vec![snapshot("clean")];
        facts.offer.room.used = facts.offer.room.capacity;
        assert!(plan_restore(&facts, &request("clean")).unwrap_err().next.contains("--no-undo"));
        assert!(
            plan_restore(&facts, &RestoreRequest { no_undo: true, ..request("clean") }).is_ok()
        );
    }
}
