//! What a thread's agent may do with what it can see. It follows the box:
//!
//! | Box or snapshot              | The agent                                                    |
//! |------------------------------|--------------------------------------------------------------|
//! | Its thread's own box         | takes, restores and forks, and deletes what its thread took  |
//! | A box that threads run on    | takes, and deletes what its thread took                      |
//! | A kept snapshot              | only sees it                                                 |

use bb_box_protocol::api::{AcquireRequest, BuildRequest, Change, RestoreRequest};
use bb_box_protocol::model::{Failure, SnapshotId};

use super::Facts;
use crate::Caller;
use crate::config::{AGENTS_MEMORY, AGENTS_RESTORE, Config};
use crate::records::{BoxRecord, SnapshotRecord};

fn persons_only(what: &str) -> Failure {
    Failure::refused(format!("only the person can {what}"), "Leave that out, or ask the person.")
}

/// An agent's box is its thread's.
pub fn own_acquire(caller: &Caller, request: &AcquireRequest) -> Result<AcquireRequest, Failure> {
    if request.spare {
        caller.require_person()?;
    }
    Ok(AcquireRequest { thread: caller.thread_meant(request.thread.as_ref())?, ..request.clone() })
}

/// An agent only tries scripts, and a box that it keeps is its thread's.
pub fn own_build(caller: &Caller, request: &BuildRequest) -> Result<BuildRequest, Failure> {
    let mut request = request.clone();
    match &mut request.r#try {
        Some(r#try) => r#try.thread = caller.thread_meant(r#try.thread.as_ref())?,
        None => caller.require_person()?,
    }
    Ok(request)
}

pub fn require_owner(caller: &Caller, record: &BoxRecord) -> Result<(), Failure> {
    if caller.owns(record) {
        return Ok(());
    }
    Err(Failure::refused(
        format!("this thread runs on {}, but does not hold it", record.label.name),
        "You can take snapshots of it. For a box of your own, use `bb-box acquire`.",
    ))
}

/// What can be refused before any host is asked.
pub fn allow_request(caller: &Caller, record: &BoxRecord, change: &Change) -> Result<(), Failure> {
    if caller.thread().is_none() {
        return Ok(());
    }
    match change {
        Change::Upkeep { .. } => caller.require_person(),
        Change::Edit { .. } => Err(persons_only("keep, rename or note a snapshot")),
        Change::Release { delete_kept: true, .. } => Err(persons_only("delete kept snapshots")),
        Change::Release { force: true, .. }
        | Change::Stop { force: true }
        | Change::Restore(RestoreRequest { force: true, .. }) => Err(persons_only("give --force")),
        Change::Restore(RestoreRequest { unflushed: true, .. }) => {
            Err(persons_only("give --unflushed"))
        }
        Change::Restore(RestoreRequest { no_undo: true, .. }) => {
            Err(persons_only("restore without an undo"))
        }
        Change::Fork(request) if request.as_machine => {
            Err(persons_only("make a fork a machine of their own"))
        }
        Change::Fork(_) if !record.in_bb.threads.is_empty() => Err(Failure::refused(
            format!("threads run on {}, and a fork would copy their work", record.label.name),
            "Ask the person to fork it, or get a new box with `bb-box acquire`.",
        )),
        Change::Restore(_) => super::threads::allow_restore(caller, record),
        Change::Take(_) | Change::Delete { .. } => Ok(()),
        _ => require_owner(caller, record),
    }
}

pub fn allow_change(facts: &Facts, change: &Change) -> Result<(), Failure> {
    allow_request(&facts.caller, &facts.subject, change)?;
    let Some(wanted) = change.snapshot().filter(|_| facts.caller.thread().is_some()) else {
        return Ok(());
    };
    let snapshot = facts.snapshot(wanted)?;
    let label = &snapshot.label;
    let why = match change {
        _ if label.kept_until.is_some() => "is kept, so it is the person's",
        Change::Delete { .. } if label.undo => "is an undo, which later restores replace",
        Change::Delete { .. } if !is_callers(facts, snapshot) => "was taken by the person",
        Change::Restore(_) if label.memory && !facts.config.get::<bool>(&AGENTS_MEMORY, "") => {
            "holds memory, and general.snapshots.agentsMemory is off"
        }
        _ => return Ok(()),
    };
    Err(Failure::refused(
        format!("\"{}\" {why}", label.name),
        "Choose another from `bb-box snapshot list`, or ask the person.",
    ))
}

/// Whether an agent of the caller's thread took it, and nobody kept it.
pub fn is_callers(facts: &Facts, snapshot: &SnapshotRecord) -> bool {
    let label = &snapshot.label;
    facts.caller.thread().is_some()
        && label.taker == facts.caller.taker()
        && label.kept_until.is_none()
}

pub fn needs_yes(caller: &Caller, config: &Config) -> bool {
    matches!(caller, Caller::Agent(_) | Caller::InBox(_))
        && !config.get::<bool>(&AGENTS_RESTORE, "")
}

/// For an agent that needs a yes, and has no form to ask with.
pub fn no_yes(record: &BoxRecord, snapshot: &SnapshotId) -> Failure {
    Failure::refused(
        "an agent's restore needs the person's yes, as general.snapshots.agentsRestore is off",
        format!(
            "Ask the person to run: bb-box snapshot restore {} {snapshot} --replace",
            record.argument()
        ),
    )
}

/// No ceiling can bound a price that is not known.
pub fn require_known_price(facts: &Facts) -> Result<(), Failure> {
    let is_unknown =
        facts.offer.abilities.price.as_ref().is_some_and(|price| price.daily_micros.is_none());
    if is_unknown && facts.caller.thread().is_some() {
        return Err(Failure::refused(
            format!("the price of a snapshot on {} is not known", facts.offer.backend),
            "Ask the person to do it.",
        ));
    }
    Ok(())
}
