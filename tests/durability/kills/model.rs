//! What the install must hold, worked out from the CLI's answers alone.

use std::collections::{BTreeMap, BTreeSet};

use bb_box_tests::Rig;
use serde_json::Value;

use super::operation::Operation;
use crate::{contents, leaks, text};

const UNDOS_PER_BOX: usize = 2;

#[derive(Default)]
pub struct Model {
    pub boxes: BTreeMap<String, HeldBox>,
}

pub struct HeldBox {
    /// Oldest first.
    pub snapshots: Vec<HeldSnapshot>,
    stamp: String,
    machine_id: String,
    /// Tells one boot from the next.
    boot: String,
}

pub struct HeldSnapshot {
    pub id: String,
    pub is_undo: bool,
    stamp: String,
}

impl HeldBox {
    fn new(rig: &Rig, name: &str, stamp: String) -> Self {
        let (machine_id, boot) = machine_id_and_boot(rig, name);
        Self { snapshots: Vec::new(), stamp, machine_id, boot }
    }

    fn stamp_in(&self, id: &str) -> String {
        self.snapshots.iter().find(|snapshot| snapshot.id == id).unwrap().stamp.clone()
    }

    fn save(&mut self, id: &Value, is_undo: bool) {
        self.snapshots.push(HeldSnapshot { id: text(id), is_undo, stamp: self.stamp.clone() });
    }

    fn restore(&mut self, target: &str, undo: &Value) {
        self.save(undo, true);
        self.stamp = self.stamp_in(target);
        if self.snapshots.iter().filter(|snapshot| snapshot.is_undo).count() > UNDOS_PER_BOX {
            let oldest = self.snapshots.iter().position(|old| old.is_undo && old.id != target);
            self.snapshots.remove(oldest.unwrap());
        }
    }
}

fn machine_id_and_boot(rig: &Rig, name: &str) -> (String, String) {
    let both = rig.run(name, "cat /etc/machine-id; cut -d ' ' -f 22 /proc/1/stat");
    let (machine_id, start_of_init) = both.split_once('\n').unwrap();
    (machine_id.to_owned(), start_of_init.to_owned())
}

impl Model {
    fn get(&mut self, name: &str) -> &mut HeldBox {
        self.boxes.get_mut(name).unwrap()
    }

    /// Gives a box that is about to be saved new bytes, which no snapshot holds yet.
    pub fn prepare(&mut self, rig: &Rig, operation: &Operation, stamp: &str) {
        if let Operation::Take { name, .. } | Operation::Restore { name, .. } = operation {
            contents::write(rig, name, stamp);
            self.get(name).stamp = stamp.to_owned();
        }
    }

    /// The CLI said that it was done, and printed `answer`.
    pub fn apply(&mut self, rig: &Rig, operation: &Operation, answer: &Value) {
        match operation {
            Operation::Acquire { name } => {
                contents::write(rig, name, name);
                self.boxes.insert(name.clone(), HeldBox::new(rig, name, name.clone()));
            }
            Operation::Take { name, .. } => {
                assert!(answer["unflushed"].is_null(), "{answer:#}");
                self.get(name).save(&answer["id"], false);
            }
            Operation::Restore { name, snapshot } => {
                let (held, (_, boot)) = (self.get(name), machine_id_and_boot(rig, name));
                assert_ne!(held.boot, boot, "the restore did not restart {name}");
                held.boot = boot;
                held.restore(snapshot, &answer["undo"]["id"]);
            }
            Operation::Fork { source, snapshot, name } => {
                let stamp = self.get(source).stamp_in(snapshot);
                self.boxes.insert(name.clone(), HeldBox::new(rig, name, stamp));
            }
            Operation::Delete { name, snapshot } => {
                self.get(name).snapshots.retain(|held| held.id != *snapshot);
            }
            Operation::Release { name } => drop(self.boxes.remove(name)),
        }
    }

    /// The CLI said that it failed. No disk may have changed, but a restore may have restarted its box.
    pub fn apply_failure(&mut self, rig: &Rig, operation: &Operation) {
        if let Operation::Restore { name, .. } = operation {
            self.get(name).boot = machine_id_and_boot(rig, name).1;
        }
    }

    /// Checks the lists, the boxes, the pool and the host.
    pub fn audit(&self, rig: &Rig) {
        let ready = |id: &String| (id.clone(), "ready".to_owned());
        assert_eq!(states(rig, &["list"], "name"), self.boxes.keys().map(ready).collect());

        let snapshots = || self.boxes.values().flat_map(|held| &held.snapshots);
        let mut listed = states(rig, &["snapshot", "list", "--all"], "id");
        // A take that failed is listed for a while, and holds nothing.
        listed.retain(|_, state| state != "failed");
        assert_eq!(listed, snapshots().map(|snapshot| ready(&snapshot.id)).collect());
        for HeldSnapshot { id, stamp, .. } in snapshots() {
            assert_eq!(contents::in_snapshot(rig, id), *stamp, "in the snapshot {id}");
        }

        let mut machine_ids = BTreeSet::new();
        for (name, held) in &self.boxes {
            assert_eq!(contents::in_box(rig, name), held.stamp, "in the box {name}");
            let (machine_id, boot) = machine_id_and_boot(rig, name);
            assert_eq!(boot, held.boot, "{name} was restarted");
            assert_eq!(machine_id, held.machine_id, "{name} lost its identity");
            assert!(machine_ids.insert(machine_id), "{name} has another box's identity");
        }
        leaks::assert_none(rig);
    }
}

fn states(rig: &Rig, listing: &[&str], key: &str) -> BTreeMap<String, String> {
    let rows = rig.json(listing);
    rows.as_array().unwrap().iter().map(|row| (text(&row[key]), text(&row["state"]))).collect()
}
