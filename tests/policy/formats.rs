//! What a release stored, every later one must open. Each folder in `tests/fixtures` is the state of
//! a real install that was killed in the middle of a restore. Never edit one: when a format changes,
//! record another with `RECORD_FIXTURE=<name> tests/run.sh --test policy -- --ignored`.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use bb_box_tests::{Background, Call, Rig, enter_own_network, test_image, wait_until};
use rusqlite::Connection;
use serde_json::{Map, Value, json};

use crate::{read_label, snapshot_names, write_label};

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures");

/// Stands for the install's ID, as a fixture holds no keys and so is opened by another install.
const INSTALL: &str = "<install>";

/// The fixture's name for each file of the home.
const DATABASES: [(&str, &str); 2] =
    [("snapshots.sql", "snapshots.db"), ("journal.sql", "agent/journal.db")];
const CONFIG: (&str, &str) = ("config.json", "controller/config.json");

/// What a fixture keeps of each disk. The rest comes from today's image.
const DISK_FILES: [&str; 5] = [
    "etc/bb-box/identity",
    "etc/machine-id",
    "home/box/file",
    "var/lib/bb-box/identity-armed",
    "var/lib/bb-box/identity-resets",
];

/// A long way off, so that the fixture's keep never expires.
const KEPT_UNTIL: &str = "9999-12-30";

fn folders_in(folder: &Path) -> Vec<PathBuf> {
    let mut folders: Vec<_> =
        fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect();
    folders.sort();
    folders
}

#[test]
fn every_recorded_state_opens_and_its_restore_finishes() {
    let fixtures = folders_in(Path::new(FIXTURES));
    assert!(!fixtures.is_empty());
    for fixture in fixtures {
        let rig = Rig::up();
        lay_out(&rig, &fixture);
        rig.ok(&["up"]);

        assert_eq!(rig.column(&["list"], "state"), ["ready", "stopped"]);
        assert_eq!(rig.run("fox", "cat file"), "good");
        assert!(rig.run("fox", "bb-box-identity status").contains("boot=kept\nmarker=matches"));
        assert_eq!(rig.column(&["log", "fox"], "event").last().unwrap(), "restored");
        assert_eq!(rig.ok(&["option", "get", "general.snapshots.perBox"]), "7");
        assert_eq!(rig.json(&["status", "owl"])["forkedFrom"]["snapshotName"], "good");
        let snapshots = rig.json(&["snapshot", "list", "fox"]);
        let (good, undo) = (&snapshots[0], &snapshots[1]);
        assert_eq!(
            [&good["note"], &good["keptUntil"], &undo["undo"]],
            [&json!("a note"), &json!(KEPT_UNTIL), &json!(true)]
        );

        // The labels alone must do as well.
        let names = snapshot_names(&rig);
        rig.kill("controller");
        fs::remove_file(rig.home().join("snapshots.db")).unwrap();
        rig.ok(&["up"]);
        assert_eq!(snapshot_names(&rig), names);
        rig.restore("fox", undo["id"].as_str().unwrap());
        assert_eq!(rig.run("fox", "cat file"), "later");
        rig.ok(&["snapshot", "fork", "fox", "good", "--name", "heir"]);
        assert_eq!(rig.run("heir", "cat file"), "good");
    }
}

#[test]
fn a_snapshot_that_holds_an_older_guest_program_restores_and_forks() {
    let rig = Rig::up();
    rig.acquire("fox");
    rig.run(
        "fox",
        "for old in /usr/local/{sbin,bin}/bb-box-identity; do
            sudo rm $old; printf '#!/bin/sh\necho 7\n' | sudo tee $old; sudo chmod +x $old
        done",
    );
    assert_eq!(rig.run("fox", "bb-box-identity version"), "7");
    rig.take("fox", "old");

    rig.restore("fox", "old");
    rig.ok(&["snapshot", "fork", "fox", "old", "--name", "heir"]);

    for (name, verdict) in [("fox", "kept"), ("heir", "reset")] {
        assert!(
            rig.run(name, "sudo bb-box-identity status")
                .starts_with(&format!("version=10\nenabled=yes\nboot={verdict}\n"))
        );
    }
}

/// Replaces the stopped rig's records and pool with the fixture's.
fn lay_out(rig: &Rig, fixture: &Path) {
    rig.acquire("for-the-image");
    rig.ok(&["release", "for-the-image"]);
    rig.ok(&["down"]);
    let read = |name: &str| {
        fs::read_to_string(fixture.join(name)).unwrap().replace(INSTALL, &rig.install_id())
    };
    for (name, place) in DATABASES {
        for suffix in ["", "-wal", "-shm"] {
            fs::remove_file(rig.home().join(format!("{place}{suffix}"))).ok();
        }
        Connection::open(rig.home().join(place)).unwrap().execute_batch(&read(name)).unwrap();
    }
    fs::write(rig.home().join(CONFIG.1), read(CONFIG.0)).unwrap();

    let image = folders_in(&rig.pool().join("images")).remove(0).join("root");
    for (place, disk) in serde_json::from_str::<Map<String, Value>>(&read("pool.json")).unwrap() {
        let (folder, root) = (rig.pool().join(&place), rig.pool().join(&place).join("root"));
        fs::create_dir_all(&folder).unwrap();
        write_label(&folder, &disk["label"].to_string());
        Call::ok(Command::new("btrfs").args(["subvolume", "snapshot"]).args([&image, &root]));
        for (path, text) in disk["files"].as_object().unwrap() {
            fs::create_dir_all(root.join(path).parent().unwrap()).unwrap();
            fs::write(root.join(path), text.as_str().unwrap()).unwrap();
        }
    }
}

#[test]
#[ignore = "it writes a new fixture, which is wanted only when a format changes"]
fn record_a_fixture() {
    let fixture = Path::new(FIXTURES).join(std::env::var("RECORD_FIXTURE").unwrap());
    fs::create_dir(&fixture).unwrap();
    enter_own_network();
    let rig = Rig::unstarted();

    // A runc that hangs on request holds the restore between its rollback and its start.
    let (runc, hold, held) = (rig.scratch("runc"), rig.scratch("hold"), rig.scratch("held"));
    let path = std::env::var("PATH").unwrap();
    let script = format!(
        "#!/bin/sh\n[ -e {hold:?} ] || PATH={path:?}:/usr/sbin exec runc \"$@\"\n: >{held:?}\nwhile [ -e {hold:?} ]; do sleep 0.1; done\n"
    );
    fs::write(&runc, script)
        .and_then(|()| fs::set_permissions(&runc, fs::Permissions::from_mode(0o755)))
        .unwrap();
    Call::ok(
        rig.command(&["up", "--image-archive", &test_image()])
            .env("PATH", format!("{}:{path}", rig.scratch("").display())),
    );

    rig.ok(&["option", "set", "general.snapshots.perBox=7"]);
    rig.acquire("fox");
    rig.run("fox", "echo good > file");
    let good = rig.json(&["snapshot", "take", "fox", "--name", "good", "--note", "a note"]);
    crate::edit_label(&rig, &good, |label| label["keptUntil"] = KEPT_UNTIL.into());
    rig.ok(&["sweep"]);
    rig.ok(&["snapshot", "fork", "fox", "good", "--name", "owl"]);
    rig.ok(&["stop", "owl"]);
    rig.run("fox", "echo later > file");
    fs::write(&hold, "").unwrap();
    let _restoring =
        Background::start(&mut rig.command(&["snapshot", "restore", "fox", "good", "--replace"]));
    wait_until("the restore is held", || held.exists());
    rig.kill("controller");
    rig.kill("agent");
    fs::remove_file(&hold).unwrap();

    let write = |name: &str, text: String| {
        fs::write(fixture.join(name), text.replace(&rig.install_id(), INSTALL) + "\n").unwrap()
    };
    for (name, place) in DATABASES {
        write(name, dump(&Connection::open(rig.home().join(place)).unwrap()));
    }
    write(CONFIG.0, fs::read_to_string(rig.home().join(CONFIG.1)).unwrap());
    let disks = folders_in(&rig.pool().join("boxes"))
        .iter()
        .flat_map(|folder| folders_in(folder))
        .collect();
    let describe = |folder: &PathBuf| {
        let files = DISK_FILES.iter().filter_map(|path| {
            Some((
                path.to_string(),
                fs::read_to_string(folder.join("root").join(path)).ok()?.into(),
            ))
        });
        let disk = json!({ "label": serde_json::from_str::<Value>(&read_label(folder)).unwrap(), "files": files.collect::<Map<_, _>>() });
        (folder.strip_prefix(rig.pool()).unwrap().display().to_string(), disk)
    };
    let pool: Map<_, _> =
        [disks, folders_in(&rig.pool().join("snapshots"))].concat().iter().map(describe).collect();
    write("pool.json", serde_json::to_string_pretty(&pool).unwrap());
}

/// The SQL that makes the same database.
fn dump(database: &Connection) -> String {
    let texts = |sql: &str| -> Vec<String> {
        database
            .prepare(sql)
            .unwrap()
            .query_map([], |row| row.get(0))
            .unwrap()
            .map(Result::unwrap)
            .collect()
    };
    let mut statements =
        texts("SELECT 'PRAGMA user_version = ' || user_version FROM pragma_user_version");
    statements.extend(texts("SELECT sql FROM sqlite_schema WHERE name NOT LIKE 'sqlite_%'"));
    for table in
        texts("SELECT name FROM sqlite_schema WHERE type = 'table' AND name NOT LIKE 'sqlite_%'")
    {
        let values =
            texts(&format!("SELECT 'quote(' || name || ')' FROM pragma_table_info('{table}')"))
                .join(" || ', ' || ");
        statements.extend(texts(&format!(
            "SELECT 'INSERT INTO {table} VALUES (' || {values} || ')' FROM {table}"
        )));
    }
    statements.join(";\n") + ";"
}
