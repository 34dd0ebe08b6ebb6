//! Keeps, the sweep and the configuration, on real boxes through the CLI.

mod configuration;
mod keeps;
mod recovery;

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

/// Edits a snapshot's label in the pool, as time passing or another release would have left it.
fn edit_label(rig: &Rig, snapshot: &serde_json::Value, edit: impl FnOnce(&mut serde_json::Value)) {
    const ATTRIBUTE: &str = "user.bb-box.label";
    let folder = rig.pool().join("snapshots").join(snapshot["id"].as_str().unwrap());
    let mut bytes = Vec::with_capacity(16 << 10);
    rustix::fs::getxattr(&folder, ATTRIBUTE, rustix::buffer::spare_capacity(&mut bytes)).unwrap();
    let mut stored: serde_json::Value = serde_json::from_slice(&bytes).unwrap();
    edit(&mut stored["value"]["label"]);
    rustix::fs::setxattr(
        &folder,
        ATTRIBUTE,
        stored.to_string().as_bytes(),
        rustix::fs::XattrFlags::empty(),
    )
    .unwrap();
}
