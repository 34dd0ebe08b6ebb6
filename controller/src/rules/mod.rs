//! The rules, as pure functions: facts and a request go in, and a plan or a refusal comes out.
//! `--check` and the real run call the same ones. They read a backend's abilities, never its name.

pub mod agent;
pub mod contents;
mod edit;
pub mod enrolment;
#[cfg(test)]
pub mod examples;
mod fork;
pub mod fork_check;
pub mod images;
mod names;
mod new_box;
mod obstacles;
mod price;
mod release;
mod restore;
mod room;
mod size;
mod stop;
mod take;
pub mod threads;
mod upkeep;

use std::sync::Arc;

use bb_box_protocol::api::{BoxState, Change, DeletePlan, Plan, SnapshotState};
use bb_box_protocol::model::{
    Abilities, BackendId, BaseImage, Bytes, Failure, HostName, KindAbilities, Owner, Printable,
    Room, SnapshotId,
};
use bb_box_protocol::wire::command::HeldSnapshot;
use bb_box_protocol::wire::link::{Obstacles, Usage};
use jiff::ZonedDateTime;
use serde::{Deserialize, Serialize};

pub use self::edit::{days_after, has_expired, utc_day};
pub use self::fork::allow_fork_of_now;
pub use self::names::{in_words, made_up_box_name, undo_name};
pub use self::new_box::{fits, kind_of, no_host, plan_acquire, require_allowed_for, require_open};
pub use self::price::{
    DAYS_A_MONTH, ceiling, charge, daily_rate, money, monthly_rate, past_ceiling,
};
pub use self::restore::newly_open;
pub use self::room::{gives_way, pressure, require as require_room};
pub use self::size::default_on as default_size;
use crate::Caller;
use crate::config::Config;
use crate::records::{BoxRecord, Slot, SnapshotRecord};

/// A backend on a host, as it is now.
#[derive(Clone)]
pub struct Offer {
    pub host: HostName,
    pub backend: BackendId,
    pub abilities: Abilities,
    pub room: Room,
    /// As its last sweep found it.
    pub base_image: Option<BaseImage>,
    /// Read only for a new box or a build.
    pub slots: Vec<Slot>,
    /// This and the next are read only for a new box.
    pub draining: bool,
    /// Of its host, where the backend has a reserve of it.
    pub available_memory: Option<Bytes>,
}

/// All that the rules know of a box.
pub struct Facts {
    pub caller: Caller,
    pub now: ZonedDateTime,
    pub config: Arc<Config>,
    pub offer: Offer,
    pub subject: BoxRecord,
    /// Oldest first.
    pub snapshots: Vec<SnapshotRecord>,
    pub open_sessions: Vec<String>,
    /// The checkpoints, of any box, whose commands still run.
    pub in_use: Vec<SnapshotId>,
    /// Why BB's word on who is on the box may be out of date.
    pub bb_unread: Option<Failure>,
    /// Read only for a resize.
    pub usage: Usage,
    pub obstacles: Obstacles,
    /// The box's snapshots as its host shows them. Read only for a release.
    pub held: Vec<HeldSnapshot>,
    /// The live boxes that count against a fork, and read only for one.
    pub boxes: Vec<BoxRecord>,
}

/// What an operation will use of its backend, which other plans count until it ends.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Needs {
    pub bytes: Bytes,
    pub snapshots: u32,
}

pub fn plan_change(facts: &Facts, change: &Change) -> Result<Plan, Failure> {
    require_configured(&facts.offer, &facts.config)?;
    if !matches!(change, Change::Upkeep { .. } | Change::Release { .. }) {
        require_owned(&facts.subject)?;
    }
    agent::allow_change(facts, change)?;
    threads::allow_change(&facts.caller, &facts.subject, change)?;
    threads::require_known(facts, change)?;
    obstacles::require_clear(&facts.obstacles, change)?;
    match change {
        Change::Start => require_guest(&facts.subject).map(|()| Plan::Start),
        Change::Stop { .. } => stop::allow_stop(facts).map(|()| Plan::Stop),
        Change::Resize(request) => size::plan_resize(facts, request).map(Plan::Resize),
        Change::Release { delete_kept, .. } => {
            release::plan_release(facts, *delete_kept).map(Plan::Release)
        }
        Change::Take(request) => take::plan_take(facts, request).map(Plan::Take),
        Change::Delete { snapshot } => {
            Ok(Plan::Delete(DeletePlan { snapshot: facts.snapshot(snapshot)?.brief(), why: None }))
        }
        Change::Restore(request) => restore::plan_restore(facts, request).map(Plan::Restore),
        Change::PutBack(request) => contents::plan_put_back(facts, request).map(Plan::PutBack),
        Change::Fork(request) => fork::plan_fork(facts, request).map(Plan::Fork),
        Change::Edit { snapshot, edit } => edit::plan_edit(facts, snapshot, edit).map(Plan::Edit),
        Change::Upkeep { task } => upkeep::plan_upkeep(facts, task),
    }
}

pub fn needs(plan: &Plan, facts: &Facts) -> Needs {
    match plan {
        Plan::Take(plan) => Needs { bytes: take::room_for(facts, plan.memory), snapshots: 1 },
        Plan::Restore(plan) => {
            Needs { bytes: restore::room_for_undo(facts), snapshots: plan.undo.into() }
        }
        Plan::Fork(plan) => Needs {
            bytes: facts
                .snapshot(plan.snapshot.id.as_str())
                .map_or(Bytes(0), |snapshot| fork::room_for(facts, snapshot)),
            snapshots: 0,
        },
        Plan::Release(plan) => Needs {
            bytes: release::room_for(facts, plan.keeps.iter().map(|kept| &kept.id)),
            snapshots: 0,
        },
        Plan::Stop => Needs { bytes: stop::room_for(facts), snapshots: 0 },
        _ => Needs::default(),
    }
}

fn require_configured(offer: &Offer, config: &Config) -> Result<(), Failure> {
    let backend = &offer.backend;
    let removed = || {
        Failure::refused(
            format!("the backend {backend} was removed"),
            format!("Add it again with `bb-box backend add {backend}`."),
        )
    };
    config.has_backend(backend).then_some(()).ok_or_else(removed)
}

/// A spare must reach its owner untouched.
pub fn require_owned(record: &BoxRecord) -> Result<(), Failure> {
    if record.is_for_build() {
        return Err(Failure::refused(
            format!("{} is for building an image", record.label.name),
            "To look inside such a box, run `bb-box image try --keep`.",
        ));
    }
    let spare = || {
        Failure::refused(
            format!("{} is a spare", record.label.name),
            "Get one with `bb-box acquire`.",
        )
    };
    (record.label.owner != Owner::Spare).then_some(()).ok_or_else(spare)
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

pub fn require_guest(record: &BoxRecord) -> Result<(), Failure> {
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
    require_owned(record)?;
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
    pub fn kind_abilities(&self) -> KindAbilities {
        self.offer.abilities.of_kind(&self.subject.label.kind)
    }

    /// The snapshots that the caller can see.
    pub fn visible(&self) -> impl Iterator<Item = &SnapshotRecord> {
        self.snapshots.iter().filter(|snapshot| self.caller.sees_snapshot(&self.subject, snapshot))
    }

    /// By ID, or else by name. A failed or lost snapshot gives way to a real one of its name.
    fn snapshot(&self, wanted: &str) -> Result<&SnapshotRecord, Failure> {
        let by_id = self.visible().find(|snapshot| snapshot.id().as_str() == wanted);
        let named = self.visible().filter(|snapshot| snapshot.label.name.as_str() == wanted);
        by_id.or_else(|| named.max_by_key(|snapshot| snapshot.exists())).ok_or_else(|| {
            let wanted: String = wanted.chars().take(80).collect();
            Failure::not_found(
                format!("{} has no snapshot \"{}\"", self.subject.label.name, Printable(&wanted)),
                format!("See its snapshots with `bb-box snapshot list {}`. One of an earlier box of that name needs its ID, from `--all`.", self.subject.argument()),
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
