//! Which boxes are BB machines, and what becomes of a box when BB removes its machine.

use bb_box_protocol::api::{BbDuties, BbMachine, BoxEnrolment, BoxState, MadeFor};
use bb_box_protocol::model::Owner;
use jiff::Timestamp;

use crate::records::{BoxRecord, InBb};

/// A reset removes the machine's credentials from the box.
pub fn has_reset_since(record: &BoxRecord, enrolment: &BoxEnrolment) -> bool {
    record.reset_at.is_some_and(|reset| reset > enrolment.at)
}

/// What to record of a box that has these machines in BB. What BB must do joins `duties`.
pub fn settle(
    record: &BoxRecord,
    machines: &[&BbMachine],
    enrols_unasked: bool,
    now: Timestamp,
    duties: &mut BbDuties,
) -> InBb {
    let is_ready = record.state == BoxState::Ready;
    let mut state = record.in_bb.clone();
    state.threads = machines.iter().flat_map(|machine| machine.threads.clone()).collect();
    state.terminals = machines.iter().map(|machine| machine.terminals).fold(0, u32::saturating_add);
    state.has_had_threads |= !state.threads.is_empty();
    state.machine.take_if(|id| machines.iter().all(|machine| machine.id != *id));
    state.removal_waits &= !machines.is_empty();

    for BbMachine { id, enrolment, connected, .. } in
        machines.iter().filter(|machine| machine.active)
    {
        let is_dead = record.state == BoxState::Released || has_reset_since(record, enrolment);
        if !is_dead {
            (state.machine, state.enrolling, state.failure) = (Some(id.clone()), None, None);
            state.enrol_asked = false;
            duties.start_daemons.extend((is_ready && !connected).then(|| enrolment.clone()));
        } else if enrolment.made_for != MadeFor::Thread {
            // Removing a thread's own machine would take the thread's worktree with it.
            state.enrol_asked = true;
            duties.remove.push(id.clone());
        }
    }

    let is_wanted = state.enrol_asked || enrols_unasked;
    let can_enrol = is_ready
        && !matches!(record.label.owner, Owner::Spare | Owner::Build)
        && state.failure.is_none();
    // Not before BB confirms that an old machine is gone.
    if machines.is_empty() && is_wanted && can_enrol {
        let enrolment = state.enrolling.get_or_insert_with(|| BoxEnrolment {
            r#box: record.id().clone(),
            key: format!("{}-{}", record.id(), now.as_millisecond()),
            at: now,
            made_for: MadeFor::Box,
        });
        duties.enrol.extend((enrolment.made_for == MadeFor::Box).then(|| enrolment.clone()));
    }
    state
}

/// Whether the box goes with its machine. It stays if it reset, or never got to be that machine. One that
/// is stopped stays too: it would answer only when someone starts it, to use it.
pub fn goes_with_machine(record: &BoxRecord, machine: &str, enrolment: &BoxEnrolment) -> bool {
    let was_it = record.in_bb.machine.as_deref() == Some(machine);
    let is_enrolling = record.in_bb.enrolling.as_ref().is_some_and(|own| own.key == enrolment.key);
    match enrolment.made_for {
        _ if matches!(record.state, BoxState::Released | BoxState::Stopped) => false,
        MadeFor::Thread => was_it || is_enrolling,
        MadeFor::Person => (was_it || is_enrolling) && !has_reset_since(record, enrolment),
        MadeFor::Box => was_it && !has_reset_since(record, enrolment),
    }
}
