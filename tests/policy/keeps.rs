use bb_box_tests::Rig;
use serde_json::json;

use crate::{day, edit_label, findings, snapshot_names};

#[test]
fn a_kept_snapshot_outlives_its_box_and_forks() {
    let rig = Rig::up();
    let of_thread = |arguments: &[&str]| rig.json(&[arguments, &["--thread", "work"]].concat());
    of_thread(&["acquire", "--name", "fox"]);
    rig.ok(&["run", "fox", "--thread", "work", "echo precious > file"]);
    of_thread(&["snapshot", "take", "fox", "--name", "first"]);
    of_thread(&["snapshot", "take", "fox", "--name", "plain"]);

    assert_eq!(
        of_thread(&["snapshot", "rename", "fox", "first", "good; $(rm)"])["name"],
        "good; $(rm)"
    );
    assert_eq!(
        of_thread(&["snapshot", "note", "fox", "good; $(rm)", "two\nlines"])["note"],
        "two\nlines"
    );
    rig.refused(
        &["snapshot", "rename", "fox", "plain", "good; $(rm)", "--thread", "work"],
        1,
        "already has a snapshot",
    );
    assert_eq!(
        of_thread(&["snapshot", "keep", "fox", "good; $(rm)", "--check"])["keptUntil"],
        day(30)
    );
    assert_eq!(rig.column(&["snapshot", "list", "--all", "--kept"], "name"), [""; 0]);
    assert_eq!(
        of_thread(&["snapshot", "keep", "fox", "good; $(rm)", "--days", "2"])["keptUntil"],
        day(2)
    );
    assert!(findings(&rig, "snapshot-records")[0].contains("is deleted after"));
    of_thread(&["snapshot", "keep", "fox", "plain"]);
    assert_eq!(of_thread(&["snapshot", "unkeep", "fox", "plain"])["keptUntil"], json!(null));

    rig.ok(&["sweep", "--ended", "work"]);

    assert_eq!(rig.column(&["list", "--all"], "name"), [""; 0]);
    assert_eq!(snapshot_names(&rig), ["good; $(rm)"]);
    assert_eq!(of_thread(&["snapshot", "keep", "fox", "good; $(rm)"])["keptUntil"], day(32));
    rig.refused(
        &["snapshot", "unkeep", "fox", "good; $(rm)", "--thread", "work"],
        1,
        "was released",
    );
    rig.refused(
        &["snapshot", "restore", "fox", "good; $(rm)", "--replace", "--thread", "work"],
        1,
        "Fork the snapshot",
    );
    rig.refused(&["down", "--purge", "--yes"], 1, "--delete-kept");

    // Once a new box has the name, only the snapshot's ID reaches the old one's.
    of_thread(&["acquire", "--name", "fox"]);
    rig.refused(
        &["snapshot", "delete", "fox", "good; $(rm)", "--thread", "work"],
        1,
        "has no snapshot",
    );
    let id = rig.column(&["snapshot", "list", "--all"], "id").remove(0);
    let fork = &of_thread(&["snapshot", "fork", "fox", &id, "--name", "heir"])[0];
    assert_eq!(fork["thread"], json!(null));
    assert_eq!(rig.run("heir", "cat file"), "precious");

    // A purge goes by the labels when the records know nothing.
    rig.ok(&["down"]);
    std::fs::remove_file(rig.home().join("snapshots.db")).unwrap();
    rig.refused(&["down", "--purge", "--yes"], 1, "of fox is kept");
    rig.ok(&["up"]);
    assert_eq!(snapshot_names(&rig), ["good; $(rm)"]);
}

#[test]
fn a_keep_ends_after_its_day_or_with_delete_kept() {
    let rig = Rig::up();
    rig.acquire("fox");
    let [ended, today, hidden] = ["ended", "today", "hidden"].map(|name| rig.take("fox", name));
    edit_label(&rig, &ended, |label| label["keptUntil"] = day(-1).into());
    edit_label(&rig, &today, |label| label["keptUntil"] = day(1).into());

    let swept = rig.ok(&["sweep"]);

    assert!(swept.contains("\"ended\" goes, as its keep ended"), "{swept}");
    assert_eq!(snapshot_names(&rig), ["today", "hidden"]);

    edit_label(&rig, &hidden, |label| label["keptUntil"] = day(9).into());
    rig.refused(&["release", "fox"], 75, "nothing was deleted");
    assert_eq!((rig.state_of("fox").as_str(), snapshot_names(&rig).len()), ("ready", 2));

    rig.ok(&["sweep"]);
    rig.ok(&["release", "fox", "--delete-kept"]);
    assert_eq!(snapshot_names(&rig), [""; 0]);
    assert_eq!(std::fs::read_dir(rig.pool().join("snapshots")).unwrap().count(), 0);
}
