//! A box's life at boat.dev when all goes well.

use std::fs;

use bb_box_tests::{Background, cases, wait_until};
use serde_json::json;

use crate::Cloud;

#[test]
fn boxes_live_in_sandboxes() {
    let cloud = Cloud::up();
    cloud.boat.world().account.add_stranger("bb-box-somebody-else");
    cases!(cloud;
        a_box_gets_a_fixed_size_no_end_and_none_of_the_accounts_secrets,
        a_restore_is_a_new_sandbox_with_the_same_identity_and_files,
        a_fork_resets_even_where_labels_do_not_stick,
        no_session_opens_before_the_identity_check_has_decided,
        keeps_and_boxes_outlive_the_database,
        a_long_stopped_box_is_resumed_before_its_disk_is_erased,
        the_trial_takes_no_snapshots_and_has_its_lifetime_renewed,
        a_purge_leaves_only_what_is_not_ours,
    );
}

fn fox(cloud: &Cloud) -> String {
    cloud.json(&["status", "fox"])["id"].as_str().unwrap().to_owned()
}

fn a_box_gets_a_fixed_size_no_end_and_none_of_the_accounts_secrets(cloud: &Cloud) {
    cloud.refused(&["acquire", "--cores", "16"], 1, "1 to 8 cores");
    cloud.boat.world().account.is_slow = true;
    let made = cloud.json(&["acquire", "--name", "fox", "--cores", "3"]);
    cloud.boat.world().account.is_slow = false;
    assert_eq!(made["size"], json!({ "cores": 4, "memoryMib": 8192, "diskGib": 47 }));
    let id = fox(cloud);
    assert_eq!(
        ["type", "ttlSeconds", "hydrated"].map(|field| cloud.shown(&id, field)),
        [json!("default"), json!(null), json!(true)]
    );
    let inside = cloud.run("fox", "id -nG; sudo cat /run/ascii-secrets/env.sh");
    assert_eq!(inside, format!("box docker\nexport BBBOX_IDENTITY=\"{id}\""));

    cloud.run("fox", "echo mine >.netrc; echo saved >file");
    cloud.take("fox", "clean");
    cloud.refused(&["resize", "fox", "--size", "small"], 1, "stop");
    cloud.ok(&["stop", "fox"]);
    cloud.ok(&["resize", "fox", "--size", "small"]);
    assert_eq!(cloud.json(&["start", "fox"])["size"]["cores"], 2);
    assert_eq!(cloud.shown(&id, "type"), "small");
}

fn a_restore_is_a_new_sandbox_with_the_same_identity_and_files(cloud: &Cloud) {
    let id = fox(cloud);
    cloud.run("fox", "echo later >file");
    let (old, starts) = (cloud.shown(&id, "id"), cloud.boat.world().account.starts_used);

    let undo = cloud.restore("fox", "clean")["undo"].take();

    assert_ne!(cloud.shown(&id, "id"), old);
    assert_eq!(cloud.shown(&id, "ttlSeconds"), json!(null));
    assert_eq!(cloud.boat.world().account.starts_used, starts + 1);
    assert_eq!(
        cloud.run("fox", "cat .netrc file; sudo bb-box-identity status | grep ^boot"),
        "mine\nsaved\nboot=kept"
    );
    cloud.ok(&["sweep"]);
    assert_eq!(cloud.json(&["status", "fox"])["size"]["cores"], 4);
    assert_eq!(undo["notForkSafe"], json!(null));
    cloud.restore("fox", undo["id"].as_str().unwrap());
    assert_eq!(cloud.run("fox", "cat file"), "later");
}

fn a_fork_resets_even_where_labels_do_not_stick(cloud: &Cloud) {
    cloud.boat.world().account.ignores_labels = true;
    let id = cloud.fork("fox", "clean", "cub")["id"].as_str().unwrap().to_owned();
    cloud.boat.world().account.ignores_labels = false;
    assert_eq!(
        cloud.run("cub", "cat file; sudo bb-box-identity status | grep ^bo"),
        format!("saved\nboot=reset\nbox={id}")
    );
    cloud.ok(&["sweep"]);
    assert_eq!(
        (cloud.shown(&id, "labels"), cloud.state_of("cub")),
        (json!(null), "ready".to_owned())
    );
}

fn no_session_opens_before_the_identity_check_has_decided(cloud: &Cloud) {
    let id = fox(cloud);
    cloud.ok(&["stop", "fox"]);
    cloud.ok(&["backend", "set", "boat", "--field", "identity-seconds=1"]);
    cloud.boat.world().account.withholds_environment = true;
    cloud.refused(&["start", "fox"], 1, "cannot tell whether it is a copy");
    cloud.boat.world().account.withholds_environment = false;
    cloud.refused(&["run", "fox", "true"], 125, "has not passed its identity check");

    cloud.ok(&["backend", "set", "boat", "--unset", "identity-seconds"]);
    let mut start = Background::start(&mut cloud.command(&["start", "fox"]));
    wait_until("it is starting", || cloud.state_of("fox") == "starting");
    let write =
        format!("mkdir /run/ascii-secrets; echo BBBOX_IDENTITY={id} >/run/ascii-secrets/env.sh");
    let mut late = cloud.boat.world().account.of(&id)[0]
        .machine
        .as_ref()
        .unwrap()
        .guest
        .command(&["sh", "-c", &write]);
    assert!(late.status().unwrap().success());
    assert_eq!(start.status(), Some(0));
    assert_eq!(cloud.run("fox", "cat file"), "later");
}

fn keeps_and_boxes_outlive_the_database(cloud: &Cloud) {
    let cost = cloud.ok(&["snapshot", "keep", "fox", "clean", "--check"]);
    assert!(cost.contains("$0.056 a day"), "{cost}");
    let until = cloud.json(&["snapshot", "keep", "fox", "clean"])["keptUntil"].take();
    cloud.ok(&["release", "fox"]);
    assert_eq!(cloud.holds(), (2, 1));

    cloud.ok(&["down"]);
    fs::remove_file(cloud.home().join("snapshots.db")).unwrap();
    cloud.ok(&["up"]);
    cloud.ok(&["sweep"]);
    assert_eq!(cloud.json(&["snapshot", "list", "--all"])[0]["keptUntil"], until);
    assert_eq!(cloud.run("cub", "cat file"), "saved");
    let id = cloud.fork("fox", "clean", "fox")["id"].as_str().unwrap().to_owned();

    // Its labels alone find a sandbox that was renamed, and whose note is lost.
    fs::remove_file(cloud.home().join(format!("agent/backends/boat/guests/{id}-0.json"))).unwrap();
    cloud.boat.world().account.of(&id)[0].shown["name"] = format!("my {id}").into();
    cloud.ok(&["sweep"]);
    wait_until("it is admitted again", || cloud.call(&["run", "fox", "true"]).status == 0);
}

fn a_long_stopped_box_is_resumed_before_its_disk_is_erased(cloud: &Cloud) {
    let id = fox(cloud);
    cloud.ok(&["stop", "fox"]);
    cloud.ok(&["sweep"]);
    assert_eq!(cloud.shown(&id, "state"), "archived");
    let long_ago = jiff::Timestamp::now() - jiff::SignedDuration::from_hours(9 * 24);
    cloud.boat.world().account.of(&id)[0].shown["stoppedAt"] = json!(long_ago);

    cloud.ok(&["sweep"]);
    cloud.ok(&["sweep"]);

    assert_eq!(
        (cloud.shown(&id, "ttlSeconds"), cloud.state_of("fox")),
        (json!(60), "stopped".to_owned())
    );
    cloud.ok(&["start", "fox"]);
    assert_eq!(cloud.shown(&id, "ttlSeconds"), json!(null));
    cloud.ok(&["sweep"]);
    assert_eq!(cloud.state_of("fox"), "ready");
}

fn the_trial_takes_no_snapshots_and_has_its_lifetime_renewed(cloud: &Cloud) {
    cloud.boat.world().account.is_trial = true;
    let id = cloud.new_box("trier");
    assert_eq!(cloud.shown(&id, "ttlSeconds"), 7200);
    let saves = cloud.boat.count("POST /saved-snapshots");
    cloud.refused(&["snapshot", "take", "trier"], 1, "free trial has no saved snapshots");
    assert_eq!(cloud.boat.count("POST /saved-snapshots"), saves);
    cloud.boat.world().account.of(&id)[0].shown["ttlSeconds"] = 5.into();
    cloud.ok(&["sweep"]);
    assert_eq!(cloud.shown(&id, "ttlSeconds"), 7200);
    cloud.assert_doctor_says("free trial");
}

fn a_purge_leaves_only_what_is_not_ours(cloud: &Cloud) {
    assert_eq!(cloud.holds(), (4, 1));
    cloud.refused(&["down", "--purge", "--yes"], 1, "--delete-kept");
    cloud.ok(&["down", "--purge", "--yes", "--delete-kept"]);
    assert_eq!(cloud.holds(), (1, 0));
    assert_eq!(cloud.boat.world().account.of("somebody-else").len(), 1);
}
