//! Builds across kills of either program, and the loss of the database.

use std::fs;
use std::path::PathBuf;

use bb_box_tests::{Background, Rig, wait_until};

use crate::project::{Project, build_of, build_once, until_pool_holds};

/// It waits until the test lets it go on.
const SCRIPT: &str = "echo run >>/opt/runs; until [ -e /opt/go ]; do sleep 0.05; done";

/// The folder `/opt` of the box that is running the script.
fn when_script_runs(rig: &Rig) -> PathBuf {
    let find = || {
        let boxes = fs::read_dir(rig.pool().join("boxes")).unwrap().flatten();
        boxes.map(|entry| entry.path().join("0/root/opt")).find(|opt| opt.join("runs").exists())
    };
    wait_until("the script runs", || find().is_some());
    find().unwrap()
}

pub fn a_crash_keeps_the_old_build_and_leaves_no_box(rig: &Rig) {
    let project = Project::new(rig, "crashing");
    project.write(".bb/box-check.sh", "test \"$(cat /opt/runs)\" = run");
    project.set("slow", SCRIPT, &["--bake", "always", "--check-file", ".bb/box-check.sh"]);

    // The agent runs on without the controller, which takes the build up again.
    let opt = when_script_runs(rig);
    assert!(rig.ok(&["list", "--all"]).contains("building image slow"));
    rig.refused(&["backend", "remove", "local", "--yes"], 75, "is building an image");
    rig.kill("controller");
    rig.ok(&["up"]);
    fs::write(opt.join("go"), "").unwrap();
    let first = build_once(rig, "slow", "ready");
    until_pool_holds(rig, 1);

    // Without the agent the script is cut short, and does not run a second time on its own traces.
    let mut rebuild = Background::start(&mut project.command(&["images", "build", "slow"]));
    when_script_runs(rig);
    rig.kill("agent");
    rig.ok(&["up"]);
    assert_eq!(rebuild.status(), Some(1));
    let after = build_once(rig, "slow", "failed");
    assert_eq!(after["last"]["problem"], "slow's script was interrupted");
    assert_eq!(after["record"], first["record"]);
    until_pool_holds(rig, 1);

    // Without its records a build is nobody's, and nor is a build box.
    let rebuild = Background::start(&mut project.command(&["images", "build", "slow"]));
    when_script_runs(rig);
    project.json(&["image", "set", "slow", "--bake", "auto"]);
    drop(rebuild);
    rig.ok(&["down"]);
    for ending in ["", "-wal", "-shm"] {
        fs::remove_file(rig.home().join(format!("snapshots.db{ending}"))).ok();
    }
    rig.ok(&["up"]);
    until_pool_holds(rig, 0);
    assert_eq!(build_of(rig, "slow")["state"], "at start");
    rig.ok(&["image", "remove", "slow"]);
}
