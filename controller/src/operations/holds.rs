//! Who may have a box. Holds are read from the unfinished operations, so they outlive a restart.

use bb_box_protocol::api::{Change, Plan};
use bb_box_protocol::model::Failure;

use crate::records::{BoxRecord, Operation};
use crate::sagas::{AnySaga, Saga};

pub enum Access<'a> {
    Free,
    Wait,
    /// A release needs nothing that a stuck operation is trying to save.
    Supersede(&'a Operation),
}

fn holder<'a>(operations: &'a [Operation], record: &BoxRecord) -> Option<&'a Operation> {
    operations.iter().find(|operation| operation.boxes().any(|id| id == record.id()))
}

/// Most operations take their turn. One behind a restore is refused, as it was meant for the box
/// that the restore replaces.
pub fn access<'a>(
    operations: &'a [Operation],
    record: &BoxRecord,
    change: &Change,
) -> Result<Access<'a>, Failure> {
    let copies_it = |operation: &Operation| {
        operation.saga.also_holds().is_some_and(|held| held.source.as_ref() == Some(record.id()))
    };
    match holder(operations, record) {
        Some(holder)
            if holder.pending.stuck.is_some() && matches!(change, Change::Release { .. }) =>
        {
            Ok(Access::Supersede(holder))
        }
        Some(holder) => refuse_for(holder, record).map(|()| Access::Wait),
        None if !matches!(change, Change::Fork(_)) && operations.iter().any(copies_it) => {
            Ok(Access::Wait)
        }
        None => Ok(Access::Free),
    }
}

pub fn allow_session(operations: &[Operation], record: &BoxRecord) -> Result<(), Failure> {
    holder(operations, record).map_or(Ok(()), |holder| refuse_for(holder, record))
}

fn refuse_for(holder: &Operation, record: &BoxRecord) -> Result<(), Failure> {
    let name = &record.label.name;
    match (&holder.pending.stuck, &holder.saga) {
        (Some(failure), _) => {
            Err(Failure::later(format!("{name} is held: {failure}"), failure.next.clone()))
        }
        (None, AnySaga::Restore(_)) => Err(Failure::later(
            format!("{name} is being restored"),
            "Try again when the restore has ended.",
        )),
        (None, AnySaga::Build(_)) => Err(Failure::later(
            format!("{name} is building an image"),
            "Wait: it goes by itself when the build ends.",
        )),
        _ => Ok(()),
    }
}

pub fn allow_plan(operations: &[Operation], plan: &Plan) -> Result<(), Failure> {
    let deleted = match plan {
        Plan::Delete(plan) => std::slice::from_ref(&plan.snapshot),
        Plan::Take(plan) => &plan.replaces,
        Plan::PutBack(plan) => &plan.replaces,
        _ => &[],
    };
    let forked: Vec<_> =
        operations.iter().filter_map(|operation| operation.saga.also_holds()).collect();
    if let Some(snapshot) =
        deleted.iter().find(|snapshot| forked.iter().any(|held| held.snapshot == snapshot.id))
    {
        return Err(Failure::later(
            format!("a fork of \"{}\" is being made", snapshot.name),
            "Try again when it is ready.",
        ));
    }
    Ok(())
}
