//! What is refused on a box that BB threads run on. Their worktrees and sessions are on its disk.

use bb_box_protocol::api::{Change, ThreadOnBox};
use bb_box_protocol::model::Failure;

use super::Facts;
use crate::Caller;
use crate::records::BoxRecord;

pub fn allow_change(caller: &Caller, record: &BoxRecord, change: &Change) -> Result<(), Failure> {
    let (name, threads) = (&record.label.name, &record.in_bb.threads);
    let or_force = if caller.thread().is_some() { "" } else { ", or give --force" };
    match change {
        Change::Restore(_) => allow_restore(caller, record),
        Change::Release { force: false, .. } if !threads.is_empty() => Err(Failure::refused(
            format!("a release of {name} would take the worktree of {}", in_words(caller, threads)),
            format!("Move the threads off it or archive them first{or_force}."),
        )),
        Change::Stop { force: false } if threads.iter().any(|on| on.working) => {
            Err(Failure::later(
                format!("a thread is working on {name}"),
                format!("Try again when its turn has ended{or_force}."),
            ))
        }
        _ => Ok(()),
    }
}

/// A thread may have come to a BB machine since the last good report.
pub fn require_known(facts: &Facts, change: &Change) -> Result<(), Failure> {
    let depends_on_it = match change {
        Change::Restore(_)
        | Change::Release { force: false, .. }
        | Change::Stop { force: false } => true,
        Change::Fork(_) | Change::PutBack(_) => facts.caller.thread().is_some(),
        _ => false,
    };
    if depends_on_it { require_fresh_report(facts) } else { Ok(()) }
}

pub fn require_fresh_report(facts: &Facts) -> Result<(), Failure> {
    let unread = facts.bb_unread.clone().filter(|_| facts.subject.in_bb.machine.is_some());
    unread.map_or(Ok(()), |failure| {
        Err(failure.during(format!("it is not known who is on {}", facts.subject.label.name)))
    })
}

/// BB's "Send now" passes any hold, so no restore could keep a turn from starting on the box.
pub fn allow_restore(caller: &Caller, record: &BoxRecord) -> Result<(), Failure> {
    if record.in_bb.threads.is_empty() {
        return Ok(());
    }
    Err(Failure::refused(
        format!(
            "a restore of {} would take the worktree, uncommitted files and session of {}, and such restores are off",
            record.label.name,
            in_words(caller, &record.in_bb.threads)
        ),
        "Move the threads off the box, or archive them, then restore it.",
    ))
}

fn in_words(caller: &Caller, threads: &[ThreadOnBox]) -> String {
    let names: Vec<_> = threads.iter().map(|on| on.thread.as_str()).collect();
    match caller.thread() {
        Some(_) => "the threads that run on it".to_owned(),
        None => format!("the threads {}", names.join(", ")),
    }
}
