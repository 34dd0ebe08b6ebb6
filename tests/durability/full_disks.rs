//! The pool fills, or the host's disk under it does.

use bb_box_tests::{Rig, tool, wait_until};

use crate::small_disk::SmallInstall;
use crate::{contents, leaks, pool_file, text};

/// Snapshots' IDs, with the stamps that they hold.
type Acknowledged = Vec<(String, String)>;

/// `keeper` has the snapshots "first" and "second", and `other` has "spare". Returns those of
/// `keeper`, which itself holds "latest".
fn two_boxes_with_snapshots(rig: &Rig) -> Acknowledged {
    rig.acquire("other");
    rig.take("other", "spare");
    rig.acquire("keeper");
    let take = |stamp: &str| {
        contents::write(rig, "keeper", stamp);
        (text(&rig.take("keeper", stamp)["id"]), stamp.to_owned())
    };
    let snapshots = vec![take("first"), take("second")];
    contents::write(rig, "keeper", "latest");
    snapshots
}

#[track_caller]
fn assert_nothing_lost(rig: &Rig, snapshots: &Acknowledged, in_keeper: &str) {
    assert_eq!(contents::in_box(rig, "keeper"), in_keeper);
    let list = ["snapshot", "list", "keeper"];
    assert_eq!(rig.column(&list, "state"), vec!["ready"; snapshots.len()]);
    for ((id, stamp), listed) in snapshots.iter().zip(rig.column(&list, "id")) {
        assert_eq!(listed, *id);
        assert_eq!(contents::in_snapshot(rig, id), *stamp);
    }
    // Those reads may have come from memory. This reads the disk, and fails on a wrong checksum.
    rustix::fs::syncfs(std::fs::File::open(rig.pool()).unwrap()).unwrap();
    tool(&format!("btrfs scrub start -B -r {}", rig.pool().display()));
    tool(&format!("btrfs device stats --check {}", rig.pool().display()));
    pool_file::assert_no_holes(rig);
}

/// Reserving most of the space is quicker than writing it.
const FILL_DATA: &str = "n=0; while fallocate -l 64M $((n++)).reserved 2>/dev/null; do :; done
    dd if=/dev/zero of=written bs=64K conv=fsync";

/// btrfs keeps files this small in its metadata, where a deletion also needs room.
const FILL_METADATA: &str = "mkdir small && split -b 2000 -a 6 /dev/zero small/";

fn fill_pool(rig: &Rig, script: &str) {
    let filled = rig.call(&["run", "other", script]);
    assert!(filled.stderr.contains("No space left on device"), "{filled:#?}");
}

fn assert_new_things_are_refused(rig: &Rig) {
    for call in [
        &["snapshot", "take", "keeper"][..],
        &["snapshot", "restore", "keeper", "first", "--replace"],
        &["snapshot", "fork", "keeper", "first"],
        &["acquire"],
    ] {
        rig.refused(call, 75, "% full, past the limit of 85%");
    }
    assert_eq!(rig.column(&["list"], "state"), ["ready", "ready"]);
}

fn delete_and_release(rig: &Rig, snapshots: &mut Acknowledged) {
    rig.ok(&["snapshot", "delete", "keeper", "second"]);
    snapshots.retain(|(_, stamp)| stamp != "second");
    rig.ok(&["release", "other"]);
    leaks::assert_none(rig);
}

/// Once there is room again, no restart or repair is needed.
fn assert_works_again(rig: &Rig, in_keeper: &str) {
    let check = ["snapshot", "restore", "keeper", "first", "--check"];
    wait_until("there is room", || rig.call(&check).status == 0);
    let undo = text(&rig.restore("keeper", "first")["undo"]["id"]);
    assert_eq!(contents::in_box(rig, "keeper"), "first");
    assert_eq!(contents::in_snapshot(rig, &undo), in_keeper);
    leaks::assert_none(rig);
}

#[test]
fn a_full_pool_refuses_new_things_loses_nothing_and_can_be_emptied() {
    // The pool starts with all that this disk can spare.
    let SmallInstall { rig, .. } = &SmallInstall::up(2560);
    let mut snapshots = two_boxes_with_snapshots(rig);

    fill_pool(rig, FILL_DATA);
    fill_pool(rig, FILL_METADATA);
    assert_new_things_are_refused(rig);
    assert_nothing_lost(rig, &snapshots, "latest");

    delete_and_release(rig, &mut snapshots);
    assert_nothing_lost(rig, &snapshots, "latest");
    assert_works_again(rig, "latest");
}

#[test]
fn a_full_host_disk_refuses_new_things_loses_nothing_and_allows_deleting() {
    // The pool could grow by several GiB, until something else takes them.
    let SmallInstall { rig, disk } = &SmallInstall::up(10 << 10);
    let mut snapshots = two_boxes_with_snapshots(rig);
    disk.fill();

    let per_box = ["option", "get", "general.snapshots.perBox"];
    let before = rig.ok(&per_box);
    rig.refused(&["option", "set", "general.snapshots.perBox=9"], 1, "No space left on device");
    assert_eq!(rig.ok(&per_box), before);

    // The pool and the records have space of their own, so work goes on while the pool has room.
    rig.run("keeper", "dd if=/dev/urandom of=more bs=1M count=32 conv=fsync");
    contents::write(rig, "keeper", "when-full");
    snapshots.push((text(&rig.take("keeper", "when-full")["id"]), "when-full".to_owned()));

    fill_pool(rig, FILL_DATA);
    assert_new_things_are_refused(rig);
    assert_nothing_lost(rig, &snapshots, "when-full");

    disk.fill();
    delete_and_release(rig, &mut snapshots);

    // The deletions were recorded, and both daemons start on the full disk.
    rig.kill("controller");
    rig.kill("agent");
    // SQLite empties these at each start, and another writer may take their blocks just then.
    for index in ["snapshots.db-shm", "agent/journal.db-shm"] {
        std::fs::File::create(rig.home().join(index)).unwrap();
    }
    disk.fill();
    rig.ok(&["up"]);
    assert_nothing_lost(rig, &snapshots, "when-full");
    leaks::assert_none(rig);

    disk.empty();
    assert_works_again(rig, "when-full");
}
