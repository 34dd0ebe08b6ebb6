//! The rules, as pure functions: facts and a request go in, and a plan or a refusal comes out.
//! `--check` and the real run call the same ones. They read a backend's abilities, never its name.

#[cfg(test)]
pub mod examples;
mod fork;
pub mod fork_check;
mod names;
mod new_box;
mod restore;
mod room;
mod size;
mod take;

use bb_box_protocol::api::{BoxState, Change, Plan, ReleasePlan, SnapshotState};
use bb_box_protocol::model::{Abilities, BackendId, Failure, HostName, Printable, Room};
use bb_box_protocol::wire::link::Usage;
use jiff::ZonedDateTime;

pub use self::fork::owner_of_fork;
pub use self::names::{in_words, made_up_box_name, undo_name};
pub use self::new_box::plan_acquire;
pub use self::restore::newly_open;
use crate::config::Config;
use crate::records::{BoxRecord, SnapshotRecord};

/// A backend on a host, as it is now.
#[derive(Clone)]
pub struct Offer {
    pub host: HostName,
    pub backend: BackendId,
    pub abilities: Abilities,
    pub room: Room,
}

/// All that the rules know of a box.
pub struct Facts {
    pub now: ZonedDateTime,
    pub config: Config,
    pub offer: Offer,
    pub subject: BoxRecord,
    /// Oldest first.
    pub snapshots: Vec<SnapshotRecord>,
    pub open_sessions: Vec<String>,
    /// Read only for a resize.
    pub usage: Usage,
    /// Whether the name that a fork asks for is in use.
    pub name_is_taken: bool,
}

pub fn plan_change(facts: &Facts, change: &Change) -> Result<Plan, Failure> {
    match change {
        Change::Start => require_guest(&facts.subject).map(|()| Plan::Start),
        Change::Stop => require_guest(&facts.subject).map(|()| Plan::Stop),
        Change::Resize(request) => size::plan_resize(facts, request).map(Plan::Resize),
        Change::Release => plan_release(facts).map(Plan::Release),
        Change::Take(request) => take::plan_take(facts, request).map(Plan::Take),
        Change::Delete { snapshot } => {
            Ok(Plan::Delete { snapshot: facts.snapshot(snapshot)?.brief() })
        }
        Change::Restore(request) => restore::plan_restore(facts, request).map(Plan::Restore),
        Change::Fork(request) => fork::plan_fork(facts, request).map(Plan::Fork),
    }
}

fn plan_release(facts: &Facts) -> Result<ReleasePlan, Failure> {
    require_live(&facts.subject)?;
    Ok(ReleasePlan { deletes: facts.snapshots.iter().map(SnapshotRecord::brief).collect() })
}

pub fn require_live(record: &BoxRecord) -> Result<(), Failure> {
    if record.state == BoxState::Released {
        return Err(Failure::not_found(
            format!("{} was released", record.label.name),
            "Get a new box with `bb-box acquire`.",
        ));
    }
    Ok(())
}

fn require_guest(record: &BoxRecord) -> Result<(), Failure> {
    require_live(record)?;
    if record.state == BoxState::Gone {
        let message = format!("{} was deleted from outside BB Box", record.label.name);
        return Err(Failure::refused(
            message,
            format!("Fork a snapshot of it, or run `bb-box release {}`.", record.argument()),
        ));
    }
    Ok(())
}

pub fn allow_session(record: &BoxRecord) -> Result<(), Failure> {
    require_guest(record)?;
    let message = format!("{} is {}", record.label.name, record.state);
    match record.state {
        // A box whose reset failed runs without its network, so that it can be mended.
        BoxState::Ready | BoxState::Failed => Ok(()),
        BoxState::Stopped => Err(Failure::refused(
            message,
            format!("Start it with `bb-box start {}`.", record.argument()),
        )),
        _ => Err(Failure::later(message, "Try again in a moment.")),
    }
}

impl Facts {
    /// By ID, or else by name. A failed or lost snapshot gives way to a real one of its name.
    fn snapshot(&self, wanted: &str) -> Result<&SnapshotRecord, Failure> {
        let by_id = self.snapshots.iter().find(|snapshot| snapshot.id().as_str() == wanted);
        let named = self.snapshots.iter().filter(|snapshot| snapshot.label.name.as_str() == wanted);
        by_id.or_else(|| named.max_by_key(|snapshot| snapshot.exists())).ok_or_else(|| {
            let wanted: String = wanted.chars().take(80).collect();
            Failure::not_found(
                format!("{} has no snapshot \"{}\"", self.subject.label.name, Printable(&wanted)),
                format!(
                    "See its snapshots with `bb-box snapshot list {}`.",
                    self.subject.argument()
                ),
            )
        })
    }

    fn ready_snapshot(&self, wanted: &str) -> Result<&SnapshotRecord, Failure> {
        let snapshot = self.snapshot(wanted)?;
        if snapshot.state != SnapshotState::Ready {
            return Err(Failure::refused(
                format!("\"{}\" is {}, not ready", snapshot.label.name, snapshot.state),
                format!("Choose another from `bb-box snapshot list {}`.", self.subject.argument()),
            ));
        }
        Ok(snapshot)
    }
}
