//! Paid snapshots and counted starts.

use std::fs;

use bb_box_tests::{Background, Call, cases, wait_until};
use serde_json::{Value, json};

use crate::Cloud;
use crate::stand_in::error;

#[test]
fn nothing_is_bought_unseen() {
    let cloud = Cloud::up();
    cloud.new_box("fox");
    cloud.run("fox", "echo saved >file");
    cases!(cloud;
        the_ceiling_counts_the_whole_account_past_its_included_snapshots,
        a_lower_ceiling_warns_and_deletes_nothing,
        figures_that_cannot_be_read_refuse_a_take,
        only_the_person_takes_at_an_unknown_price,
        starts_are_priced_and_checked_before_anything_stops,
        a_start_that_a_fork_is_about_to_use_is_not_offered_again,
        the_spend_includes_deleted_snapshots,
        forgetting_leaves_the_snapshots_to_be_found_again,
    );
}

fn costs(cloud: &Cloud) -> Value {
    cloud.json(&["snapshot", "costs"])[0].take()
}

fn the_ceiling_counts_the_whole_account_past_its_included_snapshots(cloud: &Cloud) {
    cloud.ok(&["option", "set", "general.snapshots.ceilings.boat=0"]);
    cloud.boat.world().account.others_saved = 9;
    cloud.take("fox", "free");
    cloud.refused(
        &["snapshot", "take", "fox"],
        1,
        "about $1.68 a month, past your ceiling of $0.00",
    );

    cloud.ok(&["option", "unset", "general.snapshots.ceilings.boat"]);
    cloud.boat.world().account.others_saved = 10;
    cloud.take("fox", "paid");
    let words = "snapshots held on boat to about $5.04 a month, past your ceiling of $5.00";
    cloud.refused(&["snapshot", "take", "fox"], 1, words);
    cloud.refused(&["snapshot", "restore", "fox", "free", "--replace"], 1, words);
    assert_eq!((cloud.holds(), cloud.boat.count("POST /sandboxes/*/stop")), ((1, 2), 0));
    assert_eq!(
        cloud.ok(&["snapshot", "costs"]),
        "The account of boat holds 12 saved snapshots, 2 of them billed: $3.36 a month, within your ceiling of $5.00. About $0.00 was spent this month."
    );
}

fn a_lower_ceiling_warns_and_deletes_nothing(cloud: &Cloud) {
    cloud.ok(&["option", "set", "general.snapshots.ceilings.boat=1"]);
    cloud.ok(&["sweep"]);
    cloud.assert_doctor_says("cost about $3.36 a month, past your ceiling of $1.00");
    assert_eq!(cloud.holds(), (1, 2));
    cloud.ok(&["option", "set", "general.snapshots.ceilings.boat=100"]);
}

fn figures_that_cannot_be_read_refuse_a_take(cloud: &Cloud) {
    cloud.boat.world().account.hides_allowance = true;
    cloud.refused(&["snapshot", "take", "fox"], 75, "did not say how many snapshots");
    let estimate = costs(cloud);
    assert_eq!(
        (&estimate["isEstimate"], &estimate["monthlyRateMicros"]),
        (&json!(true), &json!(3_360_000))
    );
    cloud.boat.world().account.hides_allowance = false;

    cloud.boat.world().broken =
        vec![("GET /saved-snapshots", error(403, "api_key_action_forbidden"))];
    cloud.refused(&["snapshot", "take", "fox"], 75, "did not say how many snapshots");
    cloud.boat.world().broken = vec![("GET /limits", error(403, "api_key_action_forbidden"))];
    cloud.refused(&["snapshot", "fork", "fox", "free"], 75, "did not say how many starts");
    cloud.boat.world().broken.clear();
    assert_eq!(cloud.holds(), (1, 2));
}

fn only_the_person_takes_at_an_unknown_price(cloud: &Cloud) {
    cloud.ok(&["acquire", "--name", "owl", "--thread", "work"]);
    cloud.boat.world().account.hides_price = true;
    cloud.ok(&["sweep"]);
    cloud.ok(&["sweep"]);
    assert_eq!(costs(cloud)["monthlyRateMicros"], json!(null));
    let by_agent =
        Call::of(cloud.command(&["snapshot", "take", "owl"]).env("BB_THREAD_ID", "work"));
    assert!(by_agent.status == 1 && by_agent.stderr.contains("is not known"), "{by_agent:#?}");
    cloud.ok(&["snapshot", "take", "owl", "--thread", "work"]);
    cloud.ok(&["release", "owl", "--thread", "work"]);
    cloud.boat.world().account.hides_price = false;
    cloud.ok(&["sweep"]);
    cloud.ok(&["sweep"]);
}

fn starts_are_priced_and_checked_before_anything_stops(cloud: &Cloud) {
    let check = |what: &str| cloud.ok(&["snapshot", what, "fox", "free", "--check"]);
    assert!(check("restore").ends_with("one of the starts of boat: free within the plan."));
    cloud.boat.world().account.starts_used = 1003;
    assert!(check("restore").ends_with("$0.002 from the wallet."));

    cloud.boat.world().account.starts_used = 1004;
    cloud.refused(
        &["snapshot", "restore", "fox", "free", "--replace"],
        75,
        "needs 2 of the starts of boat, and 1 can",
    );
    assert!(check("fork").ends_with("$0.002 from the wallet."));
    cloud.boat.world().account.starts_used = 1005;
    cloud.refused(
        &["snapshot", "fork", "fox", "free"],
        75,
        "needs 1 of the starts of boat, and 0 can",
    );
    assert_eq!((cloud.holds(), cloud.boat.count("POST /sandboxes/*/stop")), ((1, 2), 0));
    cloud.boat.world().account.starts_used = 0;
}

fn a_start_that_a_fork_is_about_to_use_is_not_offered_again(cloud: &Cloud) {
    let (create, fork) = ("POST /sandboxes", ["snapshot", "fork", "fox", "free"]);
    let before = cloud.boat.count(create);
    cloud.boat.world().account.starts_used = 1004;
    cloud.boat.world().broken = vec![(create, error(500, "internal_error"))];
    let mut first = Background::start(cloud.command(&fork).arg("--name=first"));
    wait_until("it asks for a machine", || cloud.boat.count(create) > before);
    cloud.refused(&fork, 75, "needs 1 of the starts of boat, and 0 can");
    cloud.boat.world().broken.clear();
    assert_eq!(first.status(), Some(0));
    cloud.ok(&["release", "first"]);
    cloud.boat.world().account.starts_used = 0;
}

fn the_spend_includes_deleted_snapshots(cloud: &Cloud) {
    // As if the present rate had been held since before this month.
    costs(cloud);
    let file = cloud.home().join("controller/spending.json");
    let mut stored: Value = serde_json::from_slice(&fs::read(&file).unwrap()).unwrap();
    stored["value"]["boat"]["since"] = "2020-01-01T00:00:00Z".into();
    fs::write(&file, stored.to_string()).unwrap();
    let now = jiff::Timestamp::now().to_zoned_datetime(jiff::tz::TimeZone::UTC);
    let seconds =
        now.duration_since(&now.first_of_month().unwrap().start_of_day().unwrap()).as_secs();

    cloud.boat.world().account.others_saved = 0;
    cloud.ok(&["snapshot", "delete", "fox", "paid"]);

    let after = costs(cloud);
    assert_eq!(after["monthlyRateMicros"], 0);
    let (spent, least) =
        (after["spentThisMonthMicros"].as_i64().unwrap(), 2 * 56_000 * seconds / 86_400);
    assert!((least..least + 1000).contains(&spent), "{spent} for {least}");
    assert_eq!(costs(cloud)["spentThisMonthMicros"], spent);
}

fn forgetting_leaves_the_snapshots_to_be_found_again(cloud: &Cloud) {
    cloud.ok(&["snapshot", "keep", "fox", "free"]);
    cloud.ok(&["release", "fox"]);
    cloud.refused(&["backend", "remove", "boat", "--yes"], 1, "snapshot forget boat");
    cloud.ok(&["snapshot", "forget", "boat", "--yes"]);
    cloud.ok(&["backend", "remove", "boat", "--yes"]);
    assert_eq!((cloud.holds(), cloud.json(&["snapshot", "list", "--all"])), ((0, 1), json!([])));

    assert_eq!(cloud.add(&["--secret", "api-key=BOAT_KEY"]).status, 0);
    cloud.fork("fox", "free", "cub");
    assert_eq!(cloud.run("cub", "cat file"), "saved");
}
