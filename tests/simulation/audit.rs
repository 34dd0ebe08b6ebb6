//! The checks at the end of a run: every promise is kept, the records equal what the host holds, and
//! nothing has leaked. What a failed action leaves must show in the records.

use std::time::Duration;

use bb_box_controller::Caller;
use bb_box_protocol::api::*;
use bb_box_protocol::model::{BoxId, OperationId, Owner};
use bb_box_protocol::wire::link::Power;
use tokio::time::sleep;

use crate::backend::ROOTS_SCRIPT;
use crate::faults::{Fault, Faults, LONGEST_DELAY_MILLIS, Point};
use crate::machine::Machine;
use crate::model::{Fate, Model};
use crate::user::change;
use crate::world::World;

/// Long enough for both sides to restart, for late messages to arrive, and for a sweep after that.
const CALM: Duration = Duration::from_secs(6 * 60);

/// Ends the faults, lets the system settle, and checks it. Then removes everything.
pub async fn audit(world: &World) {
    *world.faults.lock() = Faults::None;
    world.keep_spares(0).await;
    if world.struck.lock().iter().any(|(_, fault)| *fault == Fault::Delay) {
        sleep(Duration::from_millis(LONGEST_DELAY_MILLIS.into())).await;
    }
    sleep(CALM).await;
    check_and_remove_image(world).await;
    let (boxes, snapshots) = list(world).await;
    {
        let (model, machine) = (world.model.lock(), world.machine.lock());
        assert_eq!(machine.history.wrongs, [""; 0]);
        check_promised_boxes(&model, &machine, &boxes);
        check_promised_snapshots(&model, &machine, &snapshots);
        check_box_records(&machine, &boxes);
        check_snapshot_records(&model, &machine, &snapshots);
        check_for_leaks(&model, &machine);
    }
    assert_eq!(world.count_records("operations WHERE ended_at IS NULL", []), Some(0));
    // An acknowledgement that was lost is made up for by the next link.
    if world.struck.lock().contains(&(Some(Point::Acknowledging), Fault::Lose)) {
        world.strike(None, Fault::CutLink);
        sleep(Duration::from_secs(60)).await;
    }
    assert_eq!(world.count_journal_entries(), 0, "the journal has entries left");
    remove_all(world, boxes, snapshots).await;
}

/// The host holds the last build that passed and no other, and that one is what new boxes get.
async fn check_and_remove_image(world: &World) {
    let Some(promised) = world.model.lock().build.clone() else { return };
    let views = world.call(async |controller| controller.list_builds(ListBuilds {}).await).await;
    let view = views.unwrap().into_iter().find(|view| !view.image.is_standard()).unwrap();
    let builds = || {
        let mut snapshots = world.machine.lock().snapshots.clone();
        snapshots.retain(|_, snapshot| snapshot.held.label.source.owner == Owner::Build);
        snapshots
    };
    let held = builds();
    if world.machine.lock().history.databases_lost > 0 {
        assert!(held.is_empty() && view.record.is_none(), "a build has outlived its records");
    } else {
        assert_eq!(Vec::from_iter(held.keys()), [&promised], "the builds on the host");
        let build = &held[&promised];
        assert_eq!(view.record.unwrap().build, build.held.label.name.as_str());
        assert!(build.disk.writes.starts_with(&[ROOTS_SCRIPT; 2]), "it was not run and finalized");
    }
    let remove = RemoveImage { name: view.image };
    let removed = world.call(async |it| it.remove_image(&Caller::Person, remove.clone()).await);
    removed.await.unwrap();
    world.until(async || builds().is_empty().then_some(())).await;
    // The delete's answer and its acknowledgement are still on their way.
    sleep(Duration::from_secs(10)).await;
}

async fn list(world: &World) -> (Vec<BoxView>, Vec<SnapshotView>) {
    let list = world.call(async |controller| {
        let boxes =
            controller.list_boxes(&Caller::Person, ListBoxes { all: true, ..Default::default() });
        let snapshots = controller
            .list_snapshots(&Caller::Person, ListSnapshots { all: true, ..Default::default() });
        (boxes.await.unwrap(), snapshots.await.unwrap())
    });
    list.await
}

fn check_promised_boxes(model: &Model, machine: &Machine, boxes: &[BoxView]) {
    for (id, known) in &model.boxes {
        let is_held = machine.guests.contains_key(id);
        match known.fate {
            Fate::Held => assert!(is_held, "the box {id} is lost"),
            Fate::Gone => assert!(!is_held, "the box {id} was released, but is there"),
            Fate::Unsure => continue,
        }
        model.check_content(machine, id);
        let state = boxes.iter().find(|view| view.id == *id).map(|view| view.state);
        // That a box should run is in no label, and is given up once a start of it has failed.
        let history = &machine.history;
        let may_stay_down = history.databases_lost > 0 && history.outages_of(id) > 0
            || history.has_failed("start", id);
        match (known.runs, state) {
            (Some(true), Some(state)) if state != BoxState::Failed && !may_stay_down => {
                assert_eq!(state, BoxState::Ready, "{id} should run");
            }
            (Some(false), Some(state)) if state != BoxState::Failed => {
                assert_eq!(state, BoxState::Stopped, "{id} should stay stopped");
            }
            _ => {}
        }
    }
}

fn check_promised_snapshots(model: &Model, machine: &Machine, snapshots: &[SnapshotView]) {
    for (id, known) in &model.snapshots {
        let held = machine.snapshots.get(id);
        match known.fate_in(model) {
            Fate::Held => {
                let held = held.unwrap_or_else(|| panic!("the snapshot {id} is lost"));
                assert_eq!(held.disk.writes, known.writes, "the content of {id}");
                if known.is_label_sure {
                    assert_eq!(held.held.label, known.label);
                }
                let state = snapshots.iter().find(|view| view.id == *id).map(|view| view.state);
                assert_eq!(state, Some(SnapshotState::Ready), "the state of {id}");
            }
            Fate::Gone => assert!(held.is_none(), "the snapshot {id} was deleted, but is there"),
            Fate::Unsure => {}
        }
    }
}

fn check_box_records(machine: &Machine, boxes: &[BoxView]) {
    let mut recorded: Vec<_> = boxes.iter().map(|view| &view.id).collect();
    recorded.sort();
    assert_eq!(recorded, Vec::from_iter(machine.guests.keys()), "the records, and the guests");
    for view in boxes {
        let (id, guest) = (&view.id, &machine.guests[&view.id]);
        // A fork that is found half started is never admitted unasked.
        let may_be_unchecked =
            machine.history.databases_lost > 0 && view.forked_from.is_some() && !guest.is_admitted;
        let has_failed = |action| machine.history.has_failed(action, id);
        match view.state {
            BoxState::Ready => {
                assert!(guest.is_admitted, "{id} is ready, but is not up");
                assert_eq!(view.address, Some(guest.address), "the address of {id}");
            }
            BoxState::Stopped => assert_ne!(guest.power, Power::Running, "{id} is stopped"),
            BoxState::Failed => assert!(
                ["start", "stop", "rollback"].into_iter().any(has_failed)
                    || machine.history.outages_of(id) > 5
                    || may_be_unchecked,
                "{id} has failed for no reason: {:?}",
                view.problem
            ),
            state => panic!("{id} is left {state}"),
        }
        assert_eq!((&view.name, view.size), (&guest.label.name, guest.label.size), "{id}");
    }
}

fn check_snapshot_records(model: &Model, machine: &Machine, snapshots: &[SnapshotView]) {
    for id in machine.snapshots.keys() {
        assert!(snapshots.iter().any(|view| view.id == *id), "the snapshot {id} has no record");
    }
    for view in snapshots {
        let held = machine.snapshots.get(&view.id).map(|snapshot| &snapshot.held);
        match (view.state, held) {
            (SnapshotState::Ready, Some(held)) if held.complete => {
                let label = &held.label;
                assert_eq!(
                    (&view.name, &view.note, view.kept_until, view.undo, &view.box_id),
                    (&label.name, &label.note, label.kept_until, label.undo, &label.source.id)
                );
            }
            (SnapshotState::Failed, None) => {}
            (SnapshotState::Incomplete, Some(held)) if !held.complete => {
                assert!(may_have_strays(model, machine, &view.box_id), "{} is incomplete", view.id);
            }
            (state, _) => panic!("{} is {state}, and the host has {held:?}", view.id),
        }
    }
}

/// Whether the box may have snapshots that nobody was given. They must be listed all the same.
fn may_have_strays(model: &Model, machine: &Machine, id: &BoxId) -> bool {
    machine.history.has_failed("delete", id) || model.forgotten.contains(id)
}

fn check_for_leaks(model: &Model, machine: &Machine) {
    let is_stray = |id: &&BoxId| !model.boxes.contains_key(*id);
    let strays: Vec<_> = machine.guests.keys().filter(is_stray).collect();
    assert!(strays.len() <= model.forgotten_new_boxes, "nobody was given {strays:?}");
    // No inventory shows a half-copied disk, so only the records lead to it.
    let scraps = &machine.scraps;
    assert!(scraps.is_empty() || machine.history.databases_lost > 0, "{scraps:?} are half copied");
    for (id, guest) in &machine.guests {
        // It then goes with the box's next restore or its release.
        let is_excused = machine.history.has_failed("settle", id) || model.forgotten.contains(id);
        assert!(guest.previous.is_none() || is_excused, "{id} has a second disk");
    }
    for (id, snapshot) in &machine.snapshots {
        let is_excused = may_have_strays(model, machine, &snapshot.held.label.source.id);
        assert!(model.snapshots.contains_key(id) || is_excused, "nobody was given {id}");
    }
}

/// Nothing is left held, and removing all that is listed leaves the host empty.
async fn remove_all(world: &World, boxes: Vec<BoxView>, snapshots: Vec<SnapshotView>) {
    let releases = boxes
        .iter()
        .map(|view| change(&view.id, Change::Release { delete_kept: true, force: false }));
    let deletes = snapshots
        .iter()
        .filter(|view| view.box_released)
        .map(|view| change(&view.box_id, Change::Delete { snapshot: view.id.to_string() }));
    for request in releases.chain(deletes) {
        let begin = Begin { id: world.random(OperationId::random), request, fingerprint: None };
        world
            .call(async |controller| controller.begin(&Caller::Person, begin.clone()).await)
            .await
            .unwrap();
    }
    world.until_online().await;
    assert_eq!(list(world).await, (Vec::new(), Vec::new()));
    assert_eq!(world.machine.lock().inventory(), Default::default());
}
