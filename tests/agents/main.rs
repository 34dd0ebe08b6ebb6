//! Agents' tools on real boxes, driven by the official MCP client and by the plugin under a stand-in
//! for BB. The tests themselves are in JavaScript, beside this file.

use std::process::Command;

use bb_box_tests::{Rig, program};

fn run(file: &str) {
    let rig = Rig::up();
    let status = Command::new("node")
        .args(["--import", "tsx", "--test-reporter", "spec", file])
        .current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/agents"))
        .env("BB_BOX_HOME", rig.home())
        .env("BB_BOX_PROGRAM", program("bb-box"))
        .env("BB_BOX_POOL", rig.pool())
        .env("TMPDIR", rig.scratch(""))
        .env_remove("BB_THREAD_ID")
        .status();
    assert!(status.expect("node is missing: run the tests through tests/run.sh").success());
}

#[test]
fn mcp() {
    run("mcp.test.js");
}

#[test]
fn rights() {
    run("rights.test.js");
}

#[test]
fn plugin() {
    run("plugin.test.js");
}
