//! A file in a box whose bytes say which write made it.

use bb_box_tests::Rig;

/// Far more than btrfs keeps in its metadata.
const LINES: usize = 20_000;

/// Writes the file without syncing it, so it is the product that must flush it.
pub fn write(rig: &Rig, name: &str, stamp: &str) {
    rig.run(name, &format!("head -n {LINES} <(yes {stamp}) >data"));
}

/// The stamp of a file that is whole.
#[track_caller]
fn stamp_of(bytes: &str, place: &str) -> String {
    let stamp = bytes.lines().next().unwrap_or_default();
    let is_whole = bytes.lines().count() == LINES && bytes.lines().all(|line| line == stamp);
    assert!(is_whole, "the file in {place} is damaged: {} bytes, from {stamp:?}", bytes.len());
    stamp.to_owned()
}

#[track_caller]
pub fn in_box(rig: &Rig, name: &str) -> String {
    stamp_of(&rig.run(name, "cat data"), name)
}

/// Reads the pool itself, and so does not depend on what the product says.
#[track_caller]
pub fn in_snapshot(rig: &Rig, id: &str) -> String {
    let path = rig.pool().join("snapshots").join(id).join("root/home/box/data");
    let bytes = std::fs::read_to_string(path);
    stamp_of(&bytes.unwrap_or_else(|error| panic!("cannot read the snapshot {id}: {error}")), id)
}
