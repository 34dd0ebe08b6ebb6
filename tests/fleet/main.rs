//! Hosts that join, fail and leave, with real agents.

mod joining;
mod packages;
mod three_hosts;
mod versions;

use std::path::Path;

use bb_box_tests::{Rig, enter_own_network};
use serde_json::Value;

/// An install whose own host has no backend, in a network of this thread's own.
fn controller_alone() -> Rig {
    enter_own_network();
    let rig = Rig::unstarted();
    rig.ok(&["up", "--no-local"]);
    rig
}

fn read_stored(file: &Path) -> Value {
    serde_json::from_slice::<Value>(&std::fs::read(file).unwrap()).unwrap()["value"].take()
}

/// Stands in for the passing of months.
fn edit_stored(file: &Path, edit: impl FnOnce(&mut Value)) {
    let mut value = read_stored(file);
    edit(&mut value);
    std::fs::write(file, serde_json::json!({ "version": 1, "value": value }).to_string()).unwrap();
}

/// The doctor's exit status and findings, of which each problem must have a fix.
fn doctor(rig: &Rig, flags: &[&str]) -> (i32, Vec<Value>) {
    let call = rig.call(&[&["doctor", "--json"], flags].concat());
    let findings: Vec<Value> = serde_json::from_str(&call.stdout).unwrap();
    for finding in findings.iter().filter(|it| it["status"] == "warn" || it["status"] == "fail") {
        assert!(finding["fix"].as_str().is_some_and(|fix| !fix.is_empty()), "{finding}");
    }
    (call.status, findings)
}

#[track_caller]
fn finding(rig: &Rig, host: &str, id: &str) -> Value {
    doctor(rig, &["--host", host]).1.into_iter().find(|finding| finding["id"] == id).unwrap()
}
