//! An image from its first box to its removal.

use std::fs;

use bb_box_tests::{Call, Rig, tool, wait_until};
use serde_json::Value;

use crate::project::{Project, build_of, build_once, complaints, release_all, until_pool_holds};

/// It leaves much that belongs to one machine, and marks each of its runs.
fn script(version: u32) -> String {
    format!(
        "set -e; echo {version} >>/opt/versions; hostname >/opt/made-on; cat /etc/machine-id >/opt/its-id
         echo secret | tee /tmp/left /var/log/left /root/.bash_history
         mkdir -p /var/lib/tailscale /var/lib/docker; touch /var/lib/{{tailscale,docker}}/state"
    )
}

fn ready_spare(rig: &Rig, build: &Value) -> String {
    let find = || {
        let boxes = rig.json(&["list", "--all"]);
        let spares: Vec<_> = boxes.as_array()?.iter().filter(|it| it["spare"] == true).collect();
        let [spare] = spares[..] else { return None };
        (spare["state"] == "ready" && spare["image"]["built"] == build["record"]["built"])
            .then(|| spare["id"].as_str().unwrap().to_owned())
    };
    wait_until("the build has its one spare", || find().is_some());
    find().unwrap()
}

fn the_build_holds_nothing_of_its_machine(rig: &Rig, build: &Value, image: &Value) {
    let root = rig.pool().join("snapshots").join(image["build"].as_str().unwrap()).join("root");
    let read = |path: &str| fs::read_to_string(root.join(path)).unwrap_or_default();
    for path in [
        "etc/machine-id",
        "etc/hostname",
        "etc/ssh/ssh_host_ed25519_key",
        "etc/bb-box/identity",
        "home/box/.config/bb-box/env",
        "tmp/left",
        "var/log/left",
        "root/.bash_history",
    ] {
        assert_eq!(read(path), "", "{path}");
    }
    for folder in ["var/lib/tailscale", "var/lib/docker", "var/log/journal"] {
        assert_eq!(fs::read_dir(root.join(folder)).unwrap().count(), 0, "{folder}");
    }
    assert!(!read("etc/hosts").contains(read("opt/made-on").trim()));

    let inside: Value = serde_json::from_str(&read("usr/share/bb-box/image.json")).unwrap();
    for key in ["contract", "image", "kind", "arch", "build", "built", "base", "os", "layer"] {
        assert!(inside[key] == build["record"][key] && !inside[key].is_null(), "{key}: {inside}");
    }
    assert_eq!(inside["base"], build_of(rig, "standard")["record"]["build"]);
}

pub fn an_image_runs_at_start_then_is_baked_and_replaced_safely(rig: &Rig) {
    let project = Project::new(rig, "baked");
    let set = project.set("tools", &script(1), &[]);
    assert_eq!((&set["scriptPath"], &set["bake"]), (&".bb/box-setup.sh".into(), &"auto".into()));
    project.write(".bb/box-setup.sh", "exit 9 # Not registered, so it counts for nothing.");

    // Only this project's boxes get it, from any of its worktrees, unless they ask for another.
    assert_eq!(rig.acquire("outside")["image"]["name"], "standard");
    assert_eq!(project.json(&["acquire", "--image", "standard"])["image"]["name"], "standard");
    assert_eq!(project.acquire("first")["atStart"], true);
    assert_eq!(rig.run("first", "cat /opt/made-on"), "first");
    rig.ok(&["sweep"]);
    assert_eq!(build_of(rig, "tools")["state"], "at start");
    let git =
        format!("git -C {} -c user.name=a -c user.email=a@example.com", project.folder.display());
    tool(&format!("{git} commit --quiet --allow-empty --message=first"));
    tool(&format!("{git} worktree add --quiet ../linked"));
    assert_eq!(Project { rig, folder: rig.scratch("linked") }.acquire("second")["name"], "tools");

    // Two boxes have it baked.
    let build = build_once(rig, "tools", "ready");
    let image = project.acquire("third");
    assert_eq!((&image["atStart"], &image["built"]), (&false.into(), &build["record"]["built"]));
    assert!(rig.ok(&["status", "third"]).contains("tools, built "));
    the_build_holds_nothing_of_its_machine(rig, &build, &image);
    project.json(&["image", "set", "tools", "--spares", "1"]);
    let spare = ready_spare(rig, &build);
    assert_eq!(project.json(&["acquire", "--name", "fourth"])["id"], spare);
    let identity = |name| rig.run(name, "cat /etc/machine-id /etc/ssh/*.pub; hostname");
    let seen =
        [identity("third"), identity("fourth"), rig.run("third", "cat /opt/its-id")].join("\n");
    assert_eq!(seen.lines().collect::<std::collections::BTreeSet<_>>().len(), 7, "{seen}");
    rig.take("third", "old");
    rig.take("fourth", "kept");
    rig.ok(&["snapshot", "keep", "fourth", "kept"]);
    rig.ok(&["release", "fourth"]);
    assert_eq!(rig.column(&["snapshot", "list", "--all"], "name"), ["old", "kept"]);

    // A changed script counts at once, and its build replaces the old one and its spare.
    project.set("tools", &script(2), &[]);
    project.acquire("fifth");
    assert_eq!(rig.run("fifth", "cat /opt/versions"), "2");
    let rebuilt = build_once(rig, "tools", "ready");
    ready_spare(rig, &rebuilt);
    until_pool_holds(rig, 3);
    assert!(!rig.pool().join("snapshots").join(image["build"].as_str().unwrap()).exists());
    rig.restore("third", "old");
    assert_eq!(rig.fork("fourth", "kept", "fork")["image"], image);
    assert_eq!(["third", "fork"].map(|name| rig.run(name, "cat /opt/versions")), ["1", "1"]);

    // A build that fails its check keeps the last, and is not tried again unasked.
    project.write(".bb/box-check.sh", "echo no tool; false");
    project.json(&["image", "set", "tools", "--check-file", ".bb/box-check.sh", "--spares", "0"]);
    assert_eq!(project.call(&["images", "build", "local/tools"]).0, 1);
    assert_eq!(build_once(rig, "tools", "failed")["record"], rebuilt["record"]);
    assert_eq!(complaints(rig), "tools (linux) on local failed to build: tools's check failed.");
    assert!(rig.ok(&["images", "list", "--output"]).contains("tools's check: failed\n| no tool"));
    assert_eq!(project.json(&["images", "refresh"]), Value::Array(Vec::new()));
    assert_eq!(project.acquire("sixth")["built"], rebuilt["record"]["built"]);

    project.json(&["image", "set", "tools", "--bake", "never"]);
    assert_eq!(project.acquire("seventh")["atStart"], true);
    until_pool_holds(rig, 3);
    let refused = Call::of(&mut project.command(&["images", "build", "tools"]));
    assert!(refused.stderr.contains("--bake never"), "{refused:?}");
    project.json(&["image", "remove", "tools"]);
    assert_eq!(rig.run("sixth", "cat /opt/versions"), "2");
    assert_eq!(complaints(rig), "");
    release_all(rig);
}
