use std::fs;
use std::process::Command;

use bb_box_tests::{Call, Rig};
use serde_json::{Value, json};

use crate::{edit_label, findings, snapshot_names};

/// All that the records say of boxes and snapshots, in an order that does not depend on theirs.
fn everything(rig: &Rig) -> Vec<Value> {
    let listed = [rig.json(&["list", "--all"]), rig.json(&["snapshot", "list", "--all"])];
    let mut rows: Vec<_> =
        listed.iter().flat_map(|rows| rows.as_array().unwrap().clone()).collect();
    rows.sort_by_key(|row| row["id"].to_string());
    rows
}

#[test]
fn the_records_are_rebuilt_from_labels_when_deleted_or_damaged() {
    let rig = Rig::up();
    rig.json(&["acquire", "--name", "fox", "--cores", "1"]);
    rig.run("fox", "echo precious > file");
    let by_agent = rig.json(&["snapshot", "take", "fox", "--name", "good", "--note", "a note"]);
    edit_label(&rig, &by_agent, |label| label["taker"] = json!({ "agent": "work" }));
    rig.restore("fox", "good");
    rig.json(&["snapshot", "fork", "fox", "good", "--name", "idle"]);
    rig.ok(&["stop", "idle"]);
    rig.json(&["snapshot", "fork", "fox", "good", "--name", "gone"]);
    rig.take("gone", "kept");
    rig.ok(&["snapshot", "keep", "gone", "kept"]);
    rig.ok(&["release", "gone"]);
    rig.ok(&["sweep"]);
    let before = everything(&rig);
    assert_eq!(before.len(), 5);

    let database = rig.home().join("snapshots.db");
    rig.kill("controller");
    fs::remove_file(&database).unwrap();
    rig.ok(&["up"]);
    assert_eq!(everything(&rig), before);
    assert_eq!(findings(&rig, "records"), [""; 0]);

    rig.ok(&["down"]);
    let mut damaged = fs::read(&database).unwrap();
    damaged[4096..].fill(0x5a);
    fs::write(&database, &damaged).unwrap();
    rig.ok(&["up"]);
    assert_eq!(everything(&rig), before);
    let in_home = fs::read_dir(rig.home()).unwrap().map(|entry| entry.unwrap().path());
    assert!(in_home.filter(|path| path.is_file()).any(|path| fs::read(path).unwrap() == damaged));
    assert!(findings(&rig, "records")[0].contains("set aside"));

    rig.json(&["snapshot", "fork", "gone", "kept", "--name", "heir"]);
    assert_eq!(rig.run("heir", "cat file"), "precious");
}

#[test]
fn a_backup_from_earlier_loses_nothing_that_came_after() {
    let rig = Rig::up();
    rig.acquire("fox");
    rig.take("fox", "old");
    rig.acquire("owl");
    let backup = rig.scratch("backup.tar");
    rig.ok(&["backup", backup.to_str().unwrap()]);
    rig.refused(&["backup", backup.to_str().unwrap()], 1, "exists");
    assert_eq!(std::os::unix::fs::MetadataExt::mode(&backup.metadata().unwrap()) & 0o777, 0o600);
    rig.take("fox", "new");
    rig.ok(&["release", "owl"]);
    rig.acquire("owl");

    rig.ok(&["down"]);
    fs::remove_dir_all(rig.home().join("controller")).unwrap();
    assert!(
        Command::new("tar")
            .arg("-xf")
            .arg(&backup)
            .arg("-C")
            .arg(rig.home())
            .status()
            .unwrap()
            .success()
    );
    rig.ok(&["up"]);

    assert_eq!(rig.column(&["list"], "name"), ["fox", "owl"]);
    assert_eq!(rig.state_of("owl"), "ready");
    assert_eq!(snapshot_names(&rig), ["old", "new"]);
    let events = rig.column(&["log", "fox"], "event");
    assert_eq!(events[..3], ["acquired", "snapshot-taken", "snapshot-found"]);
}

#[test]
fn the_doctor_names_a_silent_agent_and_a_box_that_reset() {
    let rig = Rig::up();
    rig.acquire("fox");
    rig.take("fox", "good");
    rig.ok(&["doctor"]);

    rig.run("fox", "sudo rm /etc/bb-box/identity; echo precious > file");
    rig.ok(&["stop", "fox"]);
    assert!(rig.call(&["start", "fox"]).stderr.contains("took itself for a copy"));
    assert_eq!(rig.run("fox", "cat file"), "precious");
    assert!(findings(&rig, "identity-resets")[0].starts_with("warn: fox took itself"));
    assert_eq!(rig.take("fox", "after")["notForkSafe"], json!(null));

    rustix::process::kill_process(rig.pid_of("agent").unwrap(), rustix::process::Signal::TERM)
        .unwrap();
    bb_box_tests::wait_until("the host is away", || {
        rig.column(&["snapshot", "list"], "state") == ["unavailable"; 2]
    });
    assert!(findings(&rig, "agent")[0].starts_with("fail"));
    assert_eq!(rig.call(&["doctor"]).status, 1);
    rig.ok(&["up"]);
    assert_eq!(rig.column(&["snapshot", "list"], "state"), ["ready"; 2]);
}

#[test]
fn one_unreadable_label_is_reported_and_stops_only_its_own_boxs_release() {
    let rig = Rig::up();
    rig.acquire("fox");
    rig.acquire("owl");
    edit_label(&rig, &rig.take("fox", "spoilt"), |label| label["takenAt"] = "never".into());

    rig.refused(&["sweep"], 1, "cannot be read");
    assert!(findings(&rig, "sweep")[0].starts_with("fail"));
    rig.refused(&["release", "fox"], 1, "nothing was deleted");
    rig.ok(&["release", "owl"]);

    rig.ok(&["snapshot", "delete", "fox", "spoilt"]);
    rig.ok(&["sweep"]);
    assert_eq!(findings(&rig, "sweep"), [""; 0]);
}

#[test]
fn a_copy_of_a_home_neither_starts_nor_takes_the_first_one_down() {
    let (rig, copy) = (Rig::up(), Rig::unstarted());
    rig.acquire("fox");
    let backup = rig.scratch("backup.tar");
    rig.ok(&["backup", backup.to_str().unwrap()]);
    fs::create_dir(copy.home()).unwrap();
    Call::ok(Command::new("tar").arg("-xf").arg(&backup).arg("-C").arg(copy.home()));

    copy.refused(&["up"], 1, "a copy of an install that is in use");
    copy.ok(&["down", "--purge", "--yes", "--delete-kept"]);

    // Groups nested past the longest path must not stop this rig's own purge either.
    rig.run("fox", "sudo bash -ec 'cd /sys/fs/cgroup/pids || cd /sys/fs/cgroup; n=$(printf %0200d 0); for _ in {1..25}; do mkdir $n; cd $n; done'");
    rig.take("fox", "still-here");
}

#[test]
fn a_home_with_folders_of_the_persons_is_refused_and_spared() {
    bb_box_tests::enter_own_network();
    for folder in ["controller", "agent"] {
        let rig = Rig::unstarted();
        let file = rig.home().join(folder).join("main.py");
        fs::create_dir_all(file.parent().unwrap()).and_then(|()| fs::write(&file, "mine")).unwrap();
        rig.refused(&["up"], 1, "holds files");
        rig.ok(&["down", "--purge", "--yes", "--delete-kept"]);
        assert_eq!(fs::read_to_string(file).unwrap(), "mine");
    }
}
