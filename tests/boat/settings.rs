//! Adding and changing backends, and keeping their secrets.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use bb_box_protocol::model::Fields;
use bb_box_tests::{Call, Host, Rig, cases, wait_until};
use serde_json::{Value, json};

use crate::Cloud;
use crate::stand_in::{Boat, KEY, error};

const WRONG_KEY: &str = "boat_aKeyThatWasRevoked";

#[test]
fn backends_are_set_up_without_a_restart() {
    cases!(Cloud::without_backend();
        a_type_lists_its_fields_and_bad_ones_are_refused,
        a_backend_that_cannot_open_says_why_until_it_is_mended,
        a_second_one_fails_alone,
        a_shown_document_applies_and_keeps_the_secret,
        the_key_is_only_in_the_two_private_files,
        a_host_can_have_a_backend_of_its_own,
        a_backend_goes_only_to_its_hosts,
        removing_it_forgets_the_key,
    );
}

fn backend(cloud: &Cloud, id: &str) -> Value {
    let all = cloud.json(&["backend", "list"]);
    all.as_array().unwrap().iter().find(|one| one["id"] == id).cloned().unwrap_or_default()
}

/// Paths within the folder.
fn files_with(text: &str, folder: &std::path::Path) -> Vec<String> {
    let mut search = std::process::Command::new("grep");
    let found = Call::of(search.args(["-rlF", "--devices=skip", text, "."]).current_dir(folder));
    let mut paths: Vec<_> = found.stdout.lines().map(str::to_owned).collect();
    paths.sort();
    paths
}

fn a_type_lists_its_fields_and_bad_ones_are_refused(cloud: &Cloud) {
    assert!(cloud.column(&["backend", "types"], "name").contains(&"boat".to_owned()));
    assert!(cloud.ok(&["backend", "fields", "boat"]).contains("(required)"));
    cloud.refused(&["acquire"], 1, "no host has an open backend");
    cloud.refused(&["backend", "add", "raft"], 1, "no host has offered");
    cloud.refused(&["backend", "add", "boat", "--id", "docker:x"], 2, "begins with its type");
    cloud.refused(&["backend", "add", "boat", "--field", "colour=red"], 1, "no option");
    cloud.refused(&["backend", "add", "boat", "--field", "auto-stop-minutes=soon"], 1, "from 0 to");
    for (flag, status, words) in [("--field", 1, "is a secret"), ("--secret", 2, "is not set")] {
        let call = cloud.refused(
            &["backend", "add", "boat", flag, &format!("api-key={KEY}")],
            status,
            words,
        );
        assert!(!call.stderr.contains(KEY));
    }
    assert_eq!(cloud.add(&["--check"]).status, 0);
    assert_eq!(cloud.json(&["backend", "list"]), json!([]));
}

fn a_backend_that_cannot_open_says_why_until_it_is_mended(cloud: &Cloud) {
    let agent = cloud.pid_of("agent");
    let added = cloud.add(&[]);
    assert!(added.status == 2 && added.stderr.contains("--secret api-key="), "{added:#?}");

    let file = cloud.scratch("secrets");
    fs::write(&file, format!("# mine\r\napi-key = \"{WRONG_KEY}\"\r\n")).unwrap();
    let set = Call::of(
        cloud
            .command(&["backend", "set", "boat", "--secrets-stdin"])
            .stdin(fs::File::open(&file).unwrap()),
    );
    assert!(set.status == 2 && set.stderr.contains("Bearer (the key) is not valid"), "{set:#?}");
    assert!(
        backend(cloud, "boat")["problems"]["local"]["message"]
            .as_str()
            .unwrap()
            .contains("unauthorized")
    );
    cloud.refused(&["acquire", "--on", "boat"], 1, "cannot be opened");
    cloud.assert_doctor_says("unauthorized");

    fs::write(&file, format!("\u{feff}{KEY}\r\n")).unwrap();
    let said = cloud.ok(&[
        "backend",
        "set",
        "boat",
        "--secret-file",
        &format!("api-key={}", file.display()),
    ]);
    assert_eq!(said, "backends.boat.fields.api-key went from (secret) to (secret).");
    assert_eq!(backend(cloud, "boat")["hosts"], json!(["local"]));
    assert_eq!(cloud.call(&["doctor"]).status, 0);
    assert_eq!(cloud.pid_of("agent"), agent);
}

fn a_second_one_fails_alone(cloud: &Cloud) {
    assert_eq!(cloud.add(&["--id", "boat:other", "--no-doctor"]).status, 0);
    let lines = [
        "backend",
        "set",
        "boat:other",
        "--no-doctor",
        "--unset=ca-certificate",
        "--add-line=ca-certificate=a",
        "--add-line=ca-certificate=b",
    ];
    cloud.ok(&lines);
    cloud.ok(&["backend", "set", "boat:other", "--no-doctor", "--remove-line=ca-certificate=a"]);
    assert_eq!(cloud.ok(&["option", "get", "backends.boat:other.fields.ca-certificate"]), "b");

    assert_eq!(cloud.acquire("fox")["backend"], "boat");
    cloud.refused(&["backend", "host", "remove", "boat", "local"], 1, "holds the boxes fox");
    cloud.ok(&["release", "fox"]);
    cloud.ok(&["backend", "remove", "boat:other", "--yes"]);
}

fn a_shown_document_applies_and_keeps_the_secret(cloud: &Cloud) {
    let (shown, file) = (cloud.json(&["config", "show"]), cloud.scratch("config.json"));
    assert_eq!(shown["backends"][0]["fields"]["api-key"], json!({ "set": true }));
    fs::write(&file, shown.to_string()).unwrap();
    assert_eq!(
        cloud.ok(&["config", "apply", file.to_str().unwrap(), "--replace"]),
        "Nothing changes."
    );
    cloud.ok(&["down"]);
    cloud.ok(&["up"]);
    wait_until("it is open again", || backend(cloud, "boat")["hosts"] == json!(["local"]));
}

fn the_key_is_only_in_the_two_private_files(cloud: &Cloud) {
    let stores = ["./agent/backends/assigned.json", "./controller/backend-secrets.json"];
    assert_eq!(files_with(KEY, cloud.home()), stores);
    for store in stores {
        assert_eq!(
            cloud.home().join(store).metadata().unwrap().permissions().mode() & 0o777,
            0o600
        );
    }
    assert_eq!(files_with(WRONG_KEY, cloud.home()), [""; 0]);
    for words in
        [&["config", "show"][..], &["option", "list"], &["backend", "fields", "boat"], &["doctor"]]
    {
        assert!(!cloud.json(words).to_string().contains(KEY), "{words:?}");
    }
}

fn a_host_can_have_a_backend_of_its_own(cloud: &Cloud) {
    let certificate = fs::read_to_string(&cloud.boat.certificate).unwrap();
    let fields = Fields::from_iter([
        ("api-key", KEY),
        ("url", &cloud.boat.url),
        ("ca-certificate", &certificate),
    ]);
    let agent = cloud.home().join("agent");
    bb_box_backends::own::store(&agent, &"boat:own".parse().unwrap(), fields).unwrap();
    wait_until("it is offered", || backend(cloud, "boat:own")["hosts"] == json!(["local"]));

    let overridden = cloud.call(&["backend", "set", "boat:own", "--field", "url=http://127.0.0.1"]);
    assert!(
        overridden.status == 2 && overridden.stderr.contains("must be HTTPS"),
        "{overridden:#?}"
    );
    cloud.ok(&["backend", "set", "boat:own", "--unset", "url"]);
    cloud.ok(&["backend", "remove", "boat:own", "--yes"]);
}

fn a_backend_goes_only_to_its_hosts(cloud: &Cloud) {
    let far = Host::joined(cloud, "far", &["--no-local"]);
    assert_eq!(files_with(KEY, &far.home()), [""; 0]);

    cloud.ok(&["backend", "host", "add", "boat", "far", "--off"]);
    assert_eq!(backend(cloud, "boat")["hosts"], json!(["far", "local"]));
    cloud.refused(&["acquire", "--on", "boat", "--host", "far"], 1, "is off");
    let broken =
        cloud.call(&["backend", "host", "set", "boat", "far", "--field", "url=http://127.0.0.1"]);
    assert_eq!((broken.status, backend(cloud, "boat")["hosts"].take()), (2, json!(["local"])));

    cloud.ok(&["backend", "host", "remove", "boat", "far"]);
    assert_eq!(files_with(KEY, &far.home()), [""; 0]);
}

fn removing_it_forgets_the_key(cloud: &Cloud) {
    cloud.ok(&["backend", "remove", "boat", "--yes"]);
    assert_eq!(files_with(KEY, cloud.home()), ["./agent/backends/own.json"]);
}

#[test]
fn a_free_backend_comes_first_and_goes_on_while_the_cloud_fails() {
    let rig = Rig::up();
    let cloud = Cloud { rig, boat: Boat::start() };
    assert_eq!(cloud.add(&["--secret", "api-key=BOAT_KEY"]).status, 0);
    cloud.boat.world().broken = vec![("GET /sandboxes", error(403, "api_key_action_forbidden"))];
    cloud.ok(&["down"]);
    cloud.ok(&["up"]);
    cloud.call(&["sweep"]);
    let asked = cloud.boat.count("GET /limits");

    assert_eq!(cloud.acquire("fox")["backend"], "local");
    cloud.take("fox", "clean");
    cloud.restore("fox", "clean");

    assert_eq!(cloud.boat.count("GET /limits"), asked);
    cloud.assert_doctor_says("the sweep of boat on local failed");
    cloud.refused(&["down", "--purge", "--yes", "--delete-kept"], 75, "nothing was removed");
    cloud.boat.world().broken.clear();
}
