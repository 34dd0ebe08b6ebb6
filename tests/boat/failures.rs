//! Errors, lost answers and crashes. None may leave something that costs and is not shown.

use std::time::Duration;

use bb_box_tests::{Background, cases, wait_until};
use serde_json::json;

use crate::Cloud;
use crate::stand_in::{Fault, error};

const CREATE: &str = "POST /sandboxes";
const SAVE: &str = "POST /saved-snapshots";
const STOP: &str = "POST /sandboxes/*/stop";
const RESUME: &str = "POST /sandboxes/*/resume";

#[test]
fn failures_leave_nothing_behind() {
    cases!(Cloud::up();
        each_refusal_of_a_create_is_told_with_a_next_step,
        a_create_that_finds_no_machine_fails,
        a_create_waits_as_it_is_told_and_makes_one_sandbox,
        each_failure_of_a_save_leaves_no_snapshot,
        a_save_whose_answer_is_lost_is_not_sent_again,
        a_restore_goes_through_lost_answers,
        a_restore_that_cannot_start_puts_the_old_sandbox_back,
        a_stop_that_cannot_save_is_never_forced,
        a_crash_anywhere_in_a_restore_leaves_one_sandbox,
        a_release_stops_at_a_snapshot_that_cannot_be_deleted,
        what_has_lost_its_note_is_shown,
    );
}

fn fail(cloud: &Cloud, route: &str, status: u16, code: &str) {
    // Too long a wait to sit out, for the errors that are otherwise tried again.
    cloud.boat.inject(route, Fault::Answer(error(status, code), Some(3600)));
}

fn each_refusal_of_a_create_is_told_with_a_next_step(cloud: &Cloud) {
    for (status, code, exit, next) in [
        (401, "unauthorized", 1, "Make a key"),
        (402, "billing_required", 1, "Pay or add credit"),
        (403, "api_key_action_forbidden", 1, "full access"),
        (403, "trial_machine_class_not_allowed", 1, "smaller size"),
        (403, "machine_class_plan_required", 1, "smaller size"),
        (409, "idempotency_key_reused", 75, "Try again"),
        (409, "sandbox_not_ready", 75, "Try again"),
        (429, "rate_limited", 75, "in 3600 s"),
        (429, "limit_reached", 75, "Stop or release"),
        (429, "member_limit_reached", 75, "Stop or release"),
        (429, "trial_compute_limit_reached", 1, "paid plan"),
        (429, "IP_RATE_LIMIT_EXCEEDED", 75, "in 3600 s"),
        (503, "out_of_capacity", 75, "Try again"),
        (503, "no_ready_machine", 75, "Try again"),
    ] {
        fail(cloud, CREATE, status, code);
        let call = cloud.refused(&["acquire"], exit, &format!("({code})"));
        assert!(call.stderr.contains(next), "{call:#?}");
    }
    let (status, mut body) = error(429, "rate_limited");
    body["error"]["details"] = json!({ "window": "hour", "limit": 25, "retryAfterSeconds": 1200 });
    cloud.boat.inject(CREATE, Fault::Answer((status, body), None));
    cloud.refused(&["acquire"], 75, "in 1200 s");
    assert_eq!((cloud.holds(), cloud.json(&["list"])), ((0, 0), json!([])));
}

fn a_create_that_finds_no_machine_fails(cloud: &Cloud) {
    cloud.boat.world().account.has_no_machine = true;
    cloud.refused(&["acquire"], 75, "no machine was found");
    cloud.boat.world().account.has_no_machine = false;
    assert_eq!(cloud.holds(), (0, 0));
}

fn a_create_waits_as_it_is_told_and_makes_one_sandbox(cloud: &Cloud) {
    cloud.boat.world().requests.clear();
    for fault in [
        Fault::Answer(error(429, "rate_limited"), Some(1)),
        Fault::LoseReply,
        Fault::Answer(error(409, "idempotency_in_progress"), None),
        Fault::Answer((502, json!("<html>Bad gateway</html>")), None),
    ] {
        cloud.boat.inject(CREATE, fault);
    }
    cloud.boat.inject("POST /sandboxes/*/sshkey", Fault::Answer(error(409, "boat_starting"), None));
    cloud
        .boat
        .inject("POST /sandboxes/*/sshkey", Fault::Answer(error(502, "boat_direct_failed"), None));
    cloud.new_box("fox");
    cloud.boat.assert_every_fault_struck();
    assert_eq!(cloud.holds(), (1, 0));
    let world = cloud.boat.world();
    let creates: Vec<_> = world.requests.iter().filter(|request| request.route == CREATE).collect();
    assert!(creates[1].at - creates[0].at >= Duration::from_secs(1));
    assert!(creates.iter().all(|request| request.body["visibility"] == "private"));
}

fn each_failure_of_a_save_leaves_no_snapshot(cloud: &Cloud) {
    for (status, code, exit) in [
        (402, "credit_required", 1),
        (403, "trial_saved_snapshots_not_allowed", 1),
        (404, "not_found", 1),
        (409, "save_in_progress", 75),
    ] {
        fail(cloud, SAVE, status, code);
        cloud.refused(&["snapshot", "take", "fox"], exit, code);
    }
    cloud.boat.world().account.fails_saves = true;
    cloud.refused(&["snapshot", "take", "fox"], 1, "the capture failed");
    cloud.boat.world().account.fails_saves = false;
    assert_eq!(cloud.holds(), (1, 0));
}

fn a_save_whose_answer_is_lost_is_not_sent_again(cloud: &Cloud) {
    cloud.run("fox", "echo saved >file");
    let before = cloud.boat.count(SAVE);
    cloud.boat.inject(SAVE, Fault::Answer(error(502, "bad_gateway"), None));
    cloud.boat.inject(SAVE, Fault::LoseReply);
    cloud.take("fox", "clean");
    assert_eq!((cloud.boat.count(SAVE), cloud.holds()), (before + 2, (1, 1)));
}

fn a_restore_goes_through_lost_answers(cloud: &Cloud) {
    cloud.run("fox", "echo later >file");
    for route in [STOP, SAVE, CREATE, "PATCH /sandboxes/*", "DELETE /sandboxes/*"] {
        cloud.boat.inject(route, Fault::LoseReply);
    }
    cloud.restore("fox", "clean");
    cloud.boat.assert_every_fault_struck();
    assert_eq!((cloud.run("fox", "cat file"), cloud.holds()), ("saved".to_owned(), (1, 2)));
    assert_eq!(cloud.boat.world().account.overwrites, 0);
}

fn a_restore_that_cannot_start_puts_the_old_sandbox_back(cloud: &Cloud) {
    cloud.run("fox", "echo later >file");
    let sandbox = || cloud.boat.world().account.sandboxes[0].shown["id"].clone();
    let (old, resumes) = (sandbox(), cloud.boat.count(RESUME));
    for (route, status, code, exit) in
        [(CREATE, 404, "snapshot_not_found", 1), ("PATCH /sandboxes/*", 402, "billing_required", 1)]
    {
        fail(cloud, route, status, code);
        cloud.boat.inject(RESUME, Fault::LoseReply);
        cloud.refused(
            &["snapshot", "restore", "fox", "clean", "--replace"],
            exit,
            "nothing was restored",
        );
        assert_eq!((sandbox(), cloud.holds()), (old.clone(), (1, 2)));
        assert_eq!(cloud.run("fox", "cat file"), "later");
    }
    assert_eq!(cloud.boat.count(RESUME), resumes + 2);
}

fn a_stop_that_cannot_save_is_never_forced(cloud: &Cloud) {
    cloud.boat.world().account.fails_stops = true;
    cloud.refused(&["snapshot", "restore", "fox", "clean", "--replace"], 75, "the upload failed");
    cloud.boat.world().account.fails_stops = false;
    assert_eq!(cloud.boat.world().account.sandboxes[0].shown["stop"]["status"], "superseded");
    assert_eq!(cloud.run("fox", "cat file"), "later");
}

fn a_crash_anywhere_in_a_restore_leaves_one_sandbox(cloud: &Cloud) {
    for route in [SAVE, CREATE, "PATCH /sandboxes/*", "DELETE /sandboxes/*"] {
        cloud.run("fox", "echo later >file");
        cloud.boat.inject(route, Fault::Kill(cloud.pid_of("agent").unwrap()));
        let restore = ["snapshot", "restore", "fox", "clean", "--replace", "--request", route];
        let _first = Background::start(&mut cloud.command(&restore));
        wait_until("the agent has died", || cloud.pid_of("agent").is_none());
        cloud.ok(&["up"]);
        wait_until("the restore has ended", || cloud.call(&restore).status == 0);
        assert_eq!(
            (cloud.run("fox", "cat file"), cloud.holds()),
            ("saved".to_owned(), (1, 3)),
            "{route}"
        );
    }
    assert_eq!(cloud.boat.world().account.overwrites, 0);
}

fn a_release_stops_at_a_snapshot_that_cannot_be_deleted(cloud: &Cloud) {
    cloud.ok(&["snapshot", "keep", "fox", "clean"]);
    // A 404 that is not boat.dev's own says nothing of the snapshot.
    cloud.boat.world().broken = vec![("DELETE /saved-snapshots/*", (404, json!("no such page")))];
    cloud.refused(&["release", "fox"], 1, "the release did not finish");
    assert_eq!(cloud.holds(), (1, 3));
    cloud.assert_doctor_says("fox is held");

    cloud.boat.world().broken.clear();
    cloud.ok(&["sweep"]);
    wait_until("the release has ended", || cloud.holds() == (0, 1));
}

fn what_has_lost_its_note_is_shown(cloud: &Cloud) {
    let name = cloud.boat.world().account.saved.keys().next().unwrap().clone();
    let (prefix, id) = name.rsplit_once('-').unwrap();
    std::fs::remove_file(cloud.home().join(format!("agent/backends/boat/snapshots/{id}.json")))
        .unwrap();
    cloud.boat.world().account.add_stranger(&format!("{prefix}-bxaaaaaaaaaaaa-0"));
    cloud.call(&["sweep"]);
    cloud.assert_doctor_says(&format!("At boat.dev it is {name}"));
    cloud.assert_doctor_says("bxaaaaaaaaaaaa is half made");

    cloud.ok(&["down", "--purge", "--yes", "--delete-kept"]);
    assert_eq!(cloud.holds(), (0, 0));
}
