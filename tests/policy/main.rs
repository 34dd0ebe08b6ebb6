//! Keeps, the sweep, the configuration and stored formats, on real boxes through the CLI.

mod configuration;
mod formats;
mod keeps;
mod recovery;

use std::path::Path;
use std::process::Command;

use bb_box_tests::Rig;

/// A UTC day, relative to today.
fn day(offset: i32) -> String {
    let date = Command::new("date")
        .args(["--utc", "+%F", "--date", &format!("{offset} days")])
        .output()
        .unwrap();
    String::from_utf8(date.stdout).unwrap().trim().to_owned()
}

fn snapshot_names(rig: &Rig) -> Vec<String> {
    rig.column(&["snapshot", "list", "--all"], "name")
}

/// The doctor's findings of one check that are not fine, as "status: detail".
fn findings(rig: &Rig, id: &str) -> Vec<String> {
    let all: Vec<serde_json::Value> =
        serde_json::from_str(&rig.call(&["doctor", "--json"]).stdout).unwrap();
    assert!(all.iter().any(|finding| finding["id"] == id), "no check {id}: {all:#?}");
    let problems = all.iter().filter(|finding| finding["id"] == id && finding["status"] != "ok");
    problems
        .inspect(|finding| assert!(finding["fix"].is_string(), "{finding}"))
        .map(|finding| {
            format!(
                "{}: {}",
                finding["status"].as_str().unwrap(),
                finding["detail"].as_str().unwrap()
            )
        })
        .collect()
}

const LABEL_ATTRIBUTE: &str = "user.bb-box.label";

fn read_label(folder: &Path) -> String {
    let mut bytes = Vec::with_capacity(16 << 10);
    rustix::fs::getxattr(folder, LABEL_ATTRIBUTE, rustix::buffer::spare_capacity(&mut bytes))
        .unwrap();
    String::from_utf8(bytes).unwrap()
}

fn write_label(folder: &Path, text: &str) {
    rustix::fs::setxattr(folder, LABEL_ATTRIBUTE, text.as_bytes(), rustix::fs::XattrFlags::empty())
        .unwrap();
}

/// Edits a snapshot's label in the pool, for what only time or an agent's tool would put there.
fn edit_label(rig: &Rig, snapshot: &serde_json::Value, edit: impl FnOnce(&mut serde_json::Value)) {
    let folder = rig.pool().join("snapshots").join(snapshot["id"].as_str().unwrap());
    let mut stored: serde_json::Value = serde_json::from_str(&read_label(&folder)).unwrap();
    edit(&mut stored["value"]["label"]);
    write_label(&folder, &stored.to_string());
}
