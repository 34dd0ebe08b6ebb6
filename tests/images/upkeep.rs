//! Images in the configuration's document, the nightly timer, and the removal of a backend.

use std::fs;

use bb_box_tests::Rig;

use crate::project::{Project, release_all, until_pool_holds};

pub fn images_are_shown_and_applied_with_the_configuration(rig: &Rig) {
    let project = Project::new(rig, "configured");
    let set = project.set("shown", "echo \"it's\" >/opt/shown", &["--bake", "never"]);
    fs::write(rig.scratch("config.json"), rig.ok(&["config", "show"])).unwrap();
    rig.ok(&["image", "remove", "shown"]);
    rig.refused(&["config", "apply", "config.json"], 1, "is at revision");
    let applied = rig.ok(&["config", "apply", "config.json", "--replace"]);
    assert_eq!(applied, "images.shown went from false to true.");
    assert_eq!(rig.json(&["image", "show", "shown"])["updated"], set["updated"]);
    project.acquire("configured");
    assert_eq!(rig.run("configured", "cat /opt/shown"), "it's");
    rig.ok(&["release", "configured"]);
    rig.ok(&["image", "remove", "shown"]);
}

/// A box is the machine with systemd, and its `bb-box` notes how it was called.
pub fn the_timer_runs_a_refresh_each_night(rig: &Rig) {
    rig.acquire("timed");
    for unit in ["service", "timer"] {
        let top = env!("CARGO_MANIFEST_DIR");
        let path = format!("{top}/../packaging/services/bb-box-images.{unit}");
        rig.ok(&["copy", &path, "timed:"]);
    }
    let said = rig.run(
        "timed",
        r#"set -e; systemctl is-system-running --wait >/dev/null || true
        printf '#!/bin/sh\necho "$@" >/tmp/called' | sudo install -D /dev/stdin /root/.cargo/bin/bb-box
        sudo systemctl --quiet link ~/bb-box-images.service
        sudo systemctl --quiet enable --now ~/bb-box-images.timer
        sudo systemctl start "$(systemctl show --value --property Unit bb-box-images.timer)"
        cat /tmp/called
        date +%H --date "$(systemctl show --value --property NextElapseUSecRealtime bb-box-images.timer)""#,
    );
    assert_eq!(said, "images refresh\n02");
    rig.ok(&["release", "timed"]);
}

pub fn a_removed_backend_keeps_no_build(rig: &Rig) {
    release_all(rig);
    rig.ok(&["backend", "remove", "local", "--yes", "--check"]);
    until_pool_holds(rig, 1);
    rig.ok(&["backend", "remove", "local", "--yes"]);
    assert_eq!(fs::read_dir(rig.pool().join("snapshots")).unwrap().count(), 0);
    rig.ok(&["backend", "add", "local"]);
}
