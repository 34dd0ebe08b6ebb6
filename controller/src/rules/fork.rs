//! Which snapshots fork, and what the fork is.

use bb_box_protocol::api::{BoxState, ForkPlan, ForkRequest, NewBoxPlan};
use bb_box_protocol::model::{Bytes, Failure, ForkSafety, Owner};

use super::{Facts, new_box, price};
use crate::records::{BoxRecord, SnapshotRecord};

pub fn plan_fork(facts: &Facts, request: &ForkRequest) -> Result<ForkPlan, Failure> {
    let snapshot = facts.ready_snapshot(&request.snapshot)?;
    require_fork_safe(facts, snapshot)?;
    let owner = owner_of_fork(&facts.subject, request, snapshot.label.was_brought());
    require_place(facts, request, &owner, room_for(facts, snapshot))?;
    let fork = NewBoxPlan {
        name: request.name.clone(),
        thread: owner.thread().cloned(),
        kind: snapshot.label.source.kind.clone(),
        size: snapshot.label.source.size,
        host: facts.offer.host.clone(),
        backend: facts.offer.backend.clone(),
        image: snapshot.label.source.image.clone(),
        layers: Vec::new(),
    };
    Ok(ForkPlan {
        snapshot: snapshot.brief(),
        fork,
        cost: price::require_start(&facts.offer, request.room_for_more)?,
    })
}

/// For a fork whose snapshot is yet to be taken. `safety` is the box's own, now.
pub fn allow_fork_of_now(
    facts: &Facts,
    request: &ForkRequest,
    safety: &ForkSafety,
) -> Result<(), Failure> {
    require_safety(
        facts,
        Some(safety),
        &format!("{} is not fork-safe:", facts.subject.label.name),
    )?;
    require_place(facts, request, &owner_of_fork(&facts.subject, request, false), Bytes(0))
}

/// The last of the forks must fit beside the others.
fn require_place(
    facts: &Facts,
    request: &ForkRequest,
    owner: &Owner,
    each: Bytes,
) -> Result<(), Failure> {
    let Facts { subject, offer, config, .. } = facts;
    let count = request.room_for_more.saturating_add(1);
    request.among(count)?;
    let mut other = subject.clone();
    other.label.owner = owner.clone();
    let others = std::iter::repeat_n(other, request.room_for_more as usize);
    let boxes: Vec<_> = facts.boxes.iter().cloned().chain(others).collect();
    let adding = Bytes(each.0.saturating_mul(count.into()));
    new_box::require_allowed_for(owner, request.name.as_ref(), config, &boxes)
        .and_then(|()| new_box::require_place(offer, config, &subject.label.kind, &boxes, adding))
        .map_err(|failure| match count {
            1 => failure,
            _ => failure
                .during(format!("{count} forks do not fit, counting all but the last as made")),
        })
}

pub fn room_for(facts: &Facts, snapshot: &SnapshotRecord) -> Bytes {
    if facts.offer.abilities.forks_share_data {
        Bytes(0)
    } else {
        let disk = snapshot.label.source.size.disk();
        snapshot.size.or(facts.obstacles.copy_size).map_or(disk, |size| size.min(disk))
    }
}

/// The box of a snapshot that was brought is released from the start, and is still its bringer's.
fn owner_of_fork(source: &BoxRecord, request: &ForkRequest, was_brought: bool) -> Owner {
    if request.as_machine || source.state == BoxState::Released && !was_brought {
        Owner::Person
    } else {
        source.label.owner.clone()
    }
}

pub fn require_fork_safe(facts: &Facts, snapshot: &SnapshotRecord) -> Result<(), Failure> {
    let safety = snapshot.capture.as_ref().map(|capture| &capture.fork_safety);
    require_safety(
        facts,
        safety,
        &format!("\"{}\" is not fork-safe: when it was taken,", snapshot.label.name),
    )
}

fn require_safety(facts: &Facts, safety: Option<&ForkSafety>, lead: &str) -> Result<(), Failure> {
    if let Some(why) = facts.kind_abilities().no_forks {
        return Err(Failure::refused(
            format!(
                "the host {} makes no forks of {} boxes: {why}",
                facts.offer.host, facts.subject.label.kind
            ),
            "`bb-box doctor` says what the host needs.",
        ));
    }
    let needed = facts.offer.abilities.least_reset_version;
    let why = match safety {
        Some(ForkSafety::Safe { reset_version, .. }) if *reset_version >= needed => return Ok(()),
        Some(ForkSafety::Safe { reset_version, .. }) => {
            format!("its identity reset was version {reset_version}, and a fork needs {needed}")
        }
        Some(ForkSafety::Unsafe { why }) => why.clone(),
        None => "its identity reset was not read".to_owned(),
    };
    Err(Failure::refused(
        format!("{lead} {why}"),
        format!(
            "Look at `bb-box-identity status` in the box. `sudo bb-box-identity write --box {} --source eth` marks it again. Then take a new snapshot.",
            facts.subject.id()
        ),
    ))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rules::examples::{facts, snapshot};

    fn request() -> ForkRequest {
        ForkRequest { snapshot: "clean".to_owned(), ..Default::default() }
    }

    #[test]
    fn a_fork_goes_to_its_sources_thread_unless_asked_for_as_a_machine() {
        let mut facts = facts();
        facts.snapshots = vec![snapshot("clean")];
        facts.subject.label.owner = Owner::Thread("work".parse().unwrap());
        assert_eq!(plan_fork(&facts, &request()).unwrap().fork.thread.unwrap().as_str(), "work");
        assert_eq!(
            plan_fork(&facts, &ForkRequest { as_machine: true, ..request() }).unwrap().fork.thread,
            None
        );
    }

    #[test]
    fn a_reset_older_than_the_backend_needs_does_not_fork() {
        let mut facts = facts();
        facts.snapshots = vec![snapshot("clean")];
        facts.offer.abilities.least_reset_version = 11;
        assert!(
            plan_fork(&facts, &request())
                .unwrap_err()
                .message
                .ends_with("version 10, and a fork needs 11")
        );
    }
}
