//! Removes the builds and build boxes that nothing wants, and says what to bake.

use anyhow::Result;
use bb_box_protocol::api::{BoxState, BuildRequest, OperationRequest, Upkeep};
use bb_box_protocol::model::BoxId;
use jiff::Timestamp;

use crate::config::Config;
use crate::records::Records;
use crate::rules::Offer;
use crate::rules::images::{Shelf, due_now, is_unwanted};

/// Leaves the offer with the slots that stay. It reads all in one transaction, so a snapshot that it
/// finds with neither an image nor an operation can never get one.
pub fn clear_away(
    offer: &mut Offer,
    config: &Config,
    now: Timestamp,
    records: &Records,
) -> Result<Vec<(BoxId, Upkeep)>> {
    offer.read_slots(records)?;
    let operations = records.unfinished_operations()?;
    let shelf = Shelf { offer, config };
    let (gone, kept): (Vec<_>, _) =
        offer.slots.iter().cloned().partition(|slot| is_unwanted(shelf, slot, now));
    gone.iter().try_for_each(|slot| records.remove_slot(slot))?;
    offer.slots = kept;

    let mut due = Vec::new();
    for record in records.boxes_on(&offer.host)? {
        let is_busy = || operations.iter().flat_map(|it| it.boxes()).any(|id| id == record.id());
        if record.backend != offer.backend || !record.is_for_build() || is_busy() {
            continue;
        }
        if record.state != BoxState::Released {
            due.push((record.label.id, Upkeep::DropSpare));
            continue;
        }
        for snapshot in records.snapshots_of(record.id())? {
            let mut builds = offer.slots.iter().filter_map(|slot| slot.build.as_ref());
            // One that its host has just answered without may yet come back.
            let is_missed = snapshot.exists() && snapshot.missing_since.is_some();
            if !is_missed && builds.all(|build| build.snapshot != *snapshot.id()) {
                due.push((record.id().clone(), Upkeep::DropBuild(snapshot.label.id)));
            }
        }
    }
    Ok(due)
}

pub fn to_bake(shelf: Shelf, now: Timestamp) -> Option<OperationRequest> {
    let (image, kind) = due_now(shelf, now)?;
    Some(OperationRequest::Build(BuildRequest {
        image,
        kind: Some(kind.clone()),
        backend: Some(shelf.offer.backend.clone()),
        host: Some(shelf.offer.host.clone()),
        only_if_due: true,
        ..Default::default()
    }))
}
