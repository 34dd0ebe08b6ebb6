//! The tools, called as the BB plugin calls them, and the CLI as an agent calls it.

use bb_box_tests::{Call, Rig};
use serde_json::{Value, json};

use crate::project::{Project, as_plugin, release_all};

fn call_tool(rig: &Rig, (thread, project): (&str, &str), name: &str, arguments: Value) -> Value {
    let body = json!({ "name": name, "arguments": arguments });
    let variables = [("BB_THREAD_ID", thread), ("BB_PROJECT_ID", project)];
    as_plugin(rig, "/v1/tools/call", body, &variables)["structured"].take()
}

pub fn an_agent_changes_only_its_own_projects_images(rig: &Rig) {
    let (own, other, stranger) = (("one", "proj_a"), ("two", "proj_a"), ("three", "proj_b"));
    let script = "echo \"made ${BB_BOX_CREDENTIAL:+with a credential}\" | tee /opt/made";
    let check = "grep made /opt/made";
    let arguments = json!({ "script": script, "check": check, "keep": true });
    let tried = call_tool(rig, own, "box_image_try", arguments);
    assert_eq!((&tried["passed"], &tried["output"]), (&true.into(), &"made ".into()), "{tried:#}");
    assert_eq!((&tried["box"]["thread"], &tried["box"]["state"]), (&"one".into(), &"ready".into()));

    let image = json!({ "name": "ours", "kinds": ["linux"], "script": script, "bake": "never" });
    assert_eq!(call_tool(rig, own, "box_image_set", image.clone())["image"]["name"], "ours");
    assert_eq!(rig.json(&["image", "show", "ours"])["projects"], json!(["proj_a"]));
    let acquired = |who| call_tool(rig, who, "box_acquire", json!({}))["box"]["image"].take();
    assert_eq!(acquired(other)["name"], "ours");
    assert_eq!(acquired(stranger)["name"], "standard");
    let listed = |who| call_tool(rig, who, "box_list", json!({}))["images"][0].take();
    assert_eq!(listed(own), json!({ "name": "ours", "kinds": ["linux"], "isProjects": true }));
    assert_eq!(listed(stranger)["isProjects"], false);
    assert_eq!(call_tool(rig, stranger, "box_image_set", image)["error"], "refused");

    // Without BB the project is the repository.
    let project = Project::new(rig, "repository");
    project.write("setup.sh", "true");
    let as_agent = |line: &str| {
        let words: Vec<_> = line.split(' ').collect();
        Call::of(project.command(&words).env("BB_THREAD_ID", "four"))
    };
    assert_eq!(as_agent("image set theirs --script-file setup.sh").status, 0);
    assert_eq!(rig.json(&["image", "show", "theirs"])["projects"], json!([project.folder]));
    for (line, words) in [
        ("image set ours --script-file setup.sh", "this project alone"),
        ("image remove ours", "this project alone"),
        ("image set theirs --project proj_a", "only the person"),
        ("image set theirs --spares 10", "only the person"),
        ("image project four proj_a", "only the person"),
        ("images refresh", "only the person"),
    ] {
        let call = as_agent(line);
        assert!(call.status == 1 && call.stderr.contains(words), "{line}: {call:?}");
    }
    let outside = Call::of(rig.command(&["image", "remove", "theirs"]).env("BB_THREAD_ID", "five"));
    assert!(outside.stderr.contains("in no project"), "{outside:?}");
    assert_eq!(as_agent("image remove theirs").status, 0);
    rig.ok(&["image", "remove", "ours"]);
    release_all(rig);
}
