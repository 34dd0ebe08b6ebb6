use std::io::{Seek, Write};

use bb_box_tests::{Call, Host, Rig, wait_until};
use serde_json::{Value, json};

use crate::names_in;

/// One call of the API, as an agent of the thread `work`. A failure is given as its message.
fn api(rig: &Rig, path: &str, body: Value) -> Value {
    let mut input = tempfile::tempfile().unwrap();
    write!(input, "{body}").and_then(|()| input.rewind()).unwrap();
    let reply =
        Call::ok(rig.command(&["plugin", "call", path]).env("BB_THREAD_ID", "work").stdin(input));
    let mut reply: Value = serde_json::from_str(&reply).unwrap();
    reply.get_mut("Ok").map(Value::take).unwrap_or_else(|| reply["Err"]["message"].take())
}

pub fn an_agent_looks_only_within_its_limits(rig: &Rig) {
    let as_agent =
        |arguments: &[&str]| Call::of(rig.command(arguments).env("BB_THREAD_ID", "work"));
    let step = |name: &str, mut arguments: Value, can_ask: bool| {
        (arguments["box"], arguments["snapshot"]) = ("owl".into(), "first".into());
        api(
            rig,
            "/v1/tools/call",
            json!({ "name": name, "arguments": arguments, "canAsk": can_ask }),
        )
    };
    let tool = |name, arguments| step(name, arguments, false)["structured"].take();
    let run = |script| rig.ok(&["run", "owl", "--thread", "work", script]);
    rig.ok(&["acquire", "--name", "owl", "--thread", "work"]);
    run("mkdir w && echo old >w/note && head -c 2M /dev/zero >large");
    assert_eq!(as_agent(&["snapshot", "take", "owl", "--name", "first"]).status, 0);
    run("echo new >w/note && touch w/z{1..300}");

    let changes = tool("box_diff", json!({ "path": "w" }));
    assert_eq!(changes["changes"][0], json!({ "path": "/home/box/w/note", "change": "changed" }));
    assert_eq!(
        (changes["changes"].as_array().unwrap().len(), &changes["total"]),
        (200, &301.into())
    );
    assert!(
        tool("box_diff", json!({ "path": "w/note", "text": true }))["patch"]
            .as_str()
            .unwrap()
            .ends_with("-old\n+new\n")
    );
    assert_eq!(tool("box_files", json!({ "path": "w" }))["files"][0]["sizeBytes"], 4);
    assert_eq!(tool("box_get", json!({ "path": "w/note" }))["content"], "old\n");
    assert_eq!(tool("box_get", json!({ "path": "large" }))["error"], "refused");
    assert_eq!(tool("box_export", json!({ "to": "owl.tar.zst" }))["error"], "refused");

    rig.ok(&["option", "set", "general.snapshots.agentsRestore=false"]);
    let put_back = json!({ "path": "w/note", "in_place": true });
    assert!(
        tool("box_get", put_back.clone())["next"]
            .as_str()
            .unwrap()
            .ends_with("'/home/box/w/note' --in-place")
    );
    assert!(
        as_agent(&["snapshot", "get", "owl", "first", "w/note", "--in-place"])
            .stderr
            .contains("needs the person's yes")
    );
    let form = step("box_get", put_back, true);
    assert_eq!(
        (run("cat w/note").as_str(), &form["title"]),
        ("new", &"Put files of \"first\" back in owl?".into())
    );
    api(rig, "/v1/tools/answer", json!({ "form": form["id"], "yes": true }));
    assert_eq!(run("cat w/note"), "old");
    assert!(rig.ok(&["log", "owl", "--thread", "work"]).contains("on a yes given in work"));

    let reads = |name, snapshot| {
        [
            &["diff"][..],
            &["files"],
            &["get", "/etc/passwd", "--to", "no"],
            &["get", "/etc/passwd", "--in-place"],
            &["export", "--to", "no"],
        ]
        .map(|words| as_agent(&[&["snapshot", words[0], name, snapshot], &words[1..]].concat()))
    };
    let refused =
        |call: &Call, words| assert!(call.status == 1 && call.stderr.contains(words), "{call:#?}");
    reads("fox", "good").iter().for_each(|call| refused(call, "has no box"));
    rig.ok(&["snapshot", "keep", "owl", "first", "--thread", "work"]);
    reads("owl", "first").iter().for_each(|call| refused(call, "is kept"));
    refused(&as_agent(&["snapshot", "move", "owl", "first", "--host", "far"]), "is kept");
    assert!(!rig.scratch("no").exists());
}

pub fn an_agent_brings_a_snapshot_only_as_a_box_of_its_own(rig: &Rig, far: &Host) {
    let import = |name| {
        let mut command = rig.command(&["snapshot", "import", "fox.tar.zst", "--name", name]);
        Call::of(command.env("BB_THREAD_ID", "work"))
    };
    let r#move = |snapshot| {
        let arguments =
            json!({ "box": "elk", "snapshot": snapshot, "host": far.name, "name": "doe" });
        api(rig, "/v1/tools/call", json!({ "name": "box_move", "arguments": arguments }))["structured"].take()
    };
    let on_hosts = || [rig.pool(), far.pool()].map(|pool| names_in(&pool.join("snapshots")).len());
    let [here, there] = on_hosts();
    rig.ok(&["option", "set", "general.boxesPerThread=1"]);
    assert_eq!(import("elk").status, 0);
    assert!(import("second").stderr.contains("its limit is 1"));
    assert!(r#move("work")["message"].as_str().unwrap().contains("its limit is 1"));
    assert_eq!(on_hosts(), [here + 1, there]);

    rig.ok(&["option", "unset", "general.boxesPerThread"]);
    rig.ok(&["snapshot", "take", "elk", "--thread", "work", "--name", "the person's"]);
    assert!(r#move("the person's")["message"].as_str().unwrap().contains("taken by the person"));
    let moved = r#move("work")["snapshot"].take();
    let told = ["box", "host", "name", "takenBy"].map(|key| moved[key].clone());
    assert_eq!(json!(told), json!(["doe", "far", "work", { "agent": "work" }]));
    assert_eq!(rig.ok(&["run", "doe", "--thread", "work", "cat w/hard"]), "text");
    assert_eq!(
        rig.column(&["snapshot", "list", "elk", "--thread", "work"], "name"),
        ["the person's"]
    );

    rig.ok(&["sweep", "--ended", "work"]);
    wait_until("nothing of the thread is left", || on_hosts() == [here, there]);
}
