use std::io::{BufRead, BufReader};
use std::process::Stdio;

use bb_box_tests::{Rig, wait_until};
use serde_json::json;

use crate::snapshot_names;

#[test]
fn options_change_the_rules_and_a_bad_one_changes_nothing() {
    let rig = Rig::up();
    let before = rig.json(&["config", "show"]);
    rig.refused(
        &["option", "set", "general.snapshots.perBox=1", "general.snapshots.roomPercent=99"],
        1,
        "from 50 to 90",
    );
    rig.refused(&["option", "set", "general.snapshots.perBox=1", "--revision", "7"], 1, "not 7");
    assert!(
        rig.ok(&["option", "set", "general.snapshots.perBox=1", "--check"])
            .contains("would go from 5 to 1")
    );
    assert_eq!(rig.json(&["config", "show"]), before);

    let file = rig.scratch("config.json");
    let text = "\u{feff}{\r\n\"general\": { \"identityResetBackends\": [], \"snapshots\": { \"perBox\": 2 } }\r\n}\r\n";
    std::fs::write(&file, text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>())
        .unwrap();
    rig.ok(&["config", "apply", file.to_str().unwrap()]);
    rig.ok(&["kind", "set", "linux", "--cores", "1", "--memory-gib", "0.5"]);
    rig.ok(&["down"]);
    rig.ok(&["up"]);

    assert_eq!(
        rig.json(&["machines", "add", "--name", "fox"])["size"],
        json!({ "cores": 1, "memoryMib": 512, "diskGib": 32 })
    );
    rig.take("fox", "unmarked");
    rig.refused(&["snapshot", "fork", "fox", "unmarked"], 1, "not fork-safe");
    rig.refused(&["snapshot", "keep", "fox", "unmarked"], 1, "cannot be kept");
    rig.ok(&["option", "unset", "general.identityResetBackends"]);
    rig.ok(&["start", "fox"]);
    assert_eq!(rig.take("fox", "marked")["resetVersion"], 10);
    rig.refused(&["snapshot", "take", "fox"], 1, "may hold 2 snapshots");

    rig.refused(&["backend", "remove", "local", "--yes"], 1, "holds the boxes fox");
    rig.ok(&["snapshot", "keep", "fox", "marked"]);
    rig.ok(&["machines", "remove", "fox"]);
    rig.refused(&["backend", "remove", "local", "--yes"], 1, "snapshot forget");
    rig.refused(&["snapshot", "forget", "local"], 1, "--yes");
    rig.ok(&["snapshot", "forget", "local", "--yes"]);
    rig.ok(&["backend", "remove", "local", "--yes"]);
    rig.refused(&["acquire"], 1, "was removed");
    rig.ok(&["sweep"]);
    assert_eq!(snapshot_names(&rig), [""; 0]);
    rig.ok(&["backend", "add", "local"]);
    rig.ok(&["sweep"]);
    assert_eq!(snapshot_names(&rig), ["marked"]);
}

#[test]
fn an_acquire_claims_a_spare_and_another_takes_its_place() {
    let rig = Rig::up();
    let spares = || -> Vec<_> {
        let boxes = rig.json(&["list", "--all"]).as_array().unwrap().clone();
        boxes
            .into_iter()
            .filter(|row| row["spare"] == true && row["state"] == "ready")
            .map(|row| row["id"].as_str().unwrap().to_owned())
            .collect()
    };
    rig.ok(&["kind", "set", "linux", "--spares", "1"]);
    wait_until("there is a spare", || spares().len() == 1);
    let spare = spares().remove(0);
    assert_eq!(rig.column(&["list"], "name"), [""; 0]);
    rig.refused(&["run", &spare, "true"], 125, "is a spare");

    assert_eq!(rig.json(&["acquire", "--name", "fox", "--thread", "work"])["id"], *spare);

    assert_eq!(rig.run(&spare, "hostname; echo $BB_BOX_NAME $BB_THREAD_ID"), "fox\nfox work");
    wait_until("there is a new spare", || spares().len() == 1);
    rig.ok(&["kind", "set", "linux", "--reset"]);
    wait_until("only the claimed box is left", || {
        rig.column(&["list", "--all"], "name") == ["fox"]
    });
}

#[test]
fn a_repeated_request_is_done_once_and_events_show_it() {
    let rig = Rig::up();
    let mut follower =
        rig.command(&["events", "--follow", "--json"]).stdout(Stdio::piped()).spawn().unwrap();
    let acquire = || rig.json(&["acquire", "--name", "fox", "--request", "one"]);
    assert_eq!(acquire(), acquire());
    let take = || rig.json(&["snapshot", "take", "fox", "--request", "two"]);
    let first = take();

    let lines = BufReader::new(follower.stdout.take().unwrap()).lines().take(2);
    let events: Vec<_> = lines
        .map(|line| {
            serde_json::from_str::<serde_json::Value>(&line.unwrap()).unwrap()["event"].clone()
        })
        .collect();
    follower.kill().and_then(|()| follower.wait()).unwrap();
    assert_eq!(events, ["acquired", "snapshot-taken"]);

    rig.kill("controller");
    rig.ok(&["up"]);
    assert_eq!(take(), first);
    assert_eq!(snapshot_names(&rig).len(), 1);
    rig.refused(&["release", "fox", "--request", "two"], 1, "another request");
}
