//! The doctor's checks of a Mac. Those of the volume and its room are among the refusals.

use bb_box_tests::tool;
use serde_json::Value;

use crate::mac::Desk;

impl Desk {
    pub fn finding(&self, id: &str) -> Value {
        let all: Vec<Value> =
            serde_json::from_str(&self.rig.call(&["doctor", "--json"]).stdout).unwrap();
        let found = all.iter().find(|finding| finding["id"].as_str().unwrap().contains(id));
        found.unwrap_or_else(|| panic!("no {id} in {all:#?}")).clone()
    }
}

#[test]
fn the_doctor_names_what_a_mac_lacks() {
    let desk = Desk::up();
    let (rig, mac) = (&desk.rig, &desk.mac);
    let status = |id| desk.finding(id)["status"].take();
    assert_eq!(status("tart-local-network"), "skipped");
    desk.acquire("macos", "fox");
    rig.take("fox", "saved");
    for id in [
        "tart-version",
        "tart-volume",
        "tart-room",
        "tart-images",
        "tart-keychain",
        "tart-local-network",
        "tart-macos-forks",
    ] {
        assert_eq!(status(id), "ok", "{id}");
    }

    let locked = mac.with("keychain-locked", "");
    assert!(desk.finding("tart-keychain")["fix"].as_str().unwrap().contains("unlock-keychain"));
    drop(locked);
    tool("ip address delete 192.0.2.1/24 dev lo");
    tool("ip route add unreachable 192.0.2.0/24");
    assert_eq!(status("tart-local-network"), "warn");
    let old = mac.with("tart-version", "2.9.0");
    mac.install("tart");
    assert_eq!(status("tart-version"), "fail");
    drop(old);
    mac.install("tart");

    // Without `image attach`, a box takes and restores, and neither forks nor keeps.
    let _older_macos = mac.with("no-attach", "");
    assert_eq!(rig.call(&["backend", "set", "tart", "--field", "linux-image=absent"]).status, 2);
    assert_eq!(status("tart-images"), "fail");
    let forks = desk.finding("tart-macos-forks");
    assert!(
        forks["status"] == "warn" && forks["name"].as_str().unwrap().contains("macOS forks on "),
        "{forks}"
    );
    rig.refused(&["snapshot", "fork", "fox", "saved", "--check"], 1, "no `image attach`");
    rig.refused(&["snapshot", "keep", "fox", "saved"], 1, "cannot be kept");
    rig.restore("fox", "saved");

    rig.ok(&["down", "--purge", "--yes"]);
    assert_eq!(mac.names_in(&mac.home()), ["tmp", "vms"]);
    assert_eq!(mac.names_in(&mac.home().join("vms")), ["linux-base", "macos-base"]);
}
