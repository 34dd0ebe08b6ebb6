//! A fork never comes up as its source.

use std::fs;

use bb_box_tests::{Call, cases};

use crate::mac::{Desk, vm_of};

const ENROL: &str = "mkdir -p .bb-machines/server Library/LaunchAgents; cd .bb-machines/server; \
    echo secret >auth.json; echo host_1 >host-id; echo kept >daemon.log; \
    touch ~/Library/LaunchAgents/{app.getbb.host-daemon.server,other}.plist";

#[test]
fn forks() {
    cases!(Desk::up();
        a_macos_forks_disk_is_cleaned_before_its_first_boot,
        a_fork_whose_disk_cannot_be_cleaned_is_not_made,
        a_login_that_races_the_reset_refuses_the_fork,
        a_linux_fork_may_get_its_stopped_sources_address,
    );
}

/// What a disk that is not running holds.
fn read_disk(desk: &Desk, vm: &str, arguments: &[&str]) -> String {
    Call::ok(
        std::process::Command::new("tar")
            .arg("-f")
            .arg(desk.vm_folder(vm).join("disk.img"))
            .args(arguments),
    )
}

fn a_macos_forks_disk_is_cleaned_before_its_first_boot(desk: &Desk) {
    let (rig, mac) = (&desk.rig, &desk.mac);
    let source = desk.acquire("macos", "fox");
    rig.run("fox", ENROL);
    // A link of the guest's that names a folder of the Mac's own leads nowhere.
    let own = mac.path("own/server");
    fs::create_dir_all(&own).and_then(|()| fs::write(own.join("auth.json"), "the Mac's")).unwrap();
    rig.run("fox", &format!("ln -s {} .bb-machines/linked", own.display()));
    desk.write("fox", "word");
    rig.take("fox", "enrolled");

    let (hold, busy) = (mac.with("hold-start", ""), mac.with("disk-in-use", ""));
    let mut fork =
        desk.begin_until("start", &["snapshot", "fork", "fox", "enrolled", "--name", "cub"]);
    let vm = vm_of(&rig.json(&["status", "cub"]));
    let files = read_disk(desk, &vm, &["--list"]);
    for gone in
        ["auth.json", "host-id", "app.getbb", "bb-box/env", "ssh_host_", "bb-box-identity/boot"]
    {
        assert!(!files.contains(gone), "{gone} is in {files}");
    }
    assert!(
        ["daemon.log", "other.plist", "etc/bb-box/identity"]
            .iter()
            .all(|kept| files.contains(kept))
    );
    let preferences =
        read_disk(desk, &vm, &["--extract", "--to-stdout", "--wildcards", "*/preferences.plist"]);
    assert!(preferences.contains("VirtualMac") && !preferences.contains("fox"), "{preferences}");
    assert_eq!(mac.names_in(&mac.path("attached")), [""; 0]);
    drop((hold, busy));
    assert_eq!(fork.status(), Some(0));

    for key in ["macAddress", "ecid"] {
        assert_ne!(desk.config_of(&vm)[key], desk.config_of(&source)[key]);
    }
    let identity = |name| rig.run(name, "uname -n; cat /etc/ssh/*.pub");
    assert!(
        identity("cub").starts_with("cub\nssh-ed25519 ")
            && identity("cub")[3..] != identity("fox")[3..]
    );
    assert!(rig.run("cub", "bb-box-identity status").contains("boot=reset\nmarker=matches"));
    assert_eq!((desk.read("cub"), desk.read("fox")), ("word".to_owned(), "word word".to_owned()));
    assert!(
        rig.succeeds("fox", "test -f .bb-machines/server/auth.json")
            && own.join("auth.json").exists()
    );
    desk.clear();
}

fn a_fork_whose_disk_cannot_be_cleaned_is_not_made(desk: &Desk) {
    let (rig, mac) = (&desk.rig, &desk.mac);
    desk.acquire("macos", "fox");
    rig.take("fox", "saved");
    let runs = desk.calls("tart run");
    for (switch, words) in [
        ("confuse-containers", "the Mac's own container"),
        ("filevault", "locked by FileVault"),
        ("fail-mount", "failed to mount"),
    ] {
        let _on = mac.with(switch, "");
        rig.refused(&["snapshot", "fork", "fox", "saved"], 1, words);
        assert_eq!(mac.names_in(&mac.path("attached")), [""; 0]);
    }
    assert_eq!(desk.calls("tart run"), runs);
    desk.clear();
}

/// As if the Mac had missed them, the credentials are put back on the disk before the first boot.
fn a_login_that_races_the_reset_refuses_the_fork(desk: &Desk) {
    let (rig, mac) = (&desk.rig, &desk.mac);
    desk.acquire("macos", "fox");
    rig.run("fox", ENROL);
    let saved = desk.snapshot_folder(&rig.take("fox", "enrolled")).join("disk.img");
    let fork_uncleaned = || {
        let hold = mac.with("hold-start", "");
        let mut fork =
            desk.begin_until("start", &["snapshot", "fork", "fox", "enrolled", "--name", "cub"]);
        let disk = desk.vm_folder(&vm_of(&rig.json(&["status", "cub"]))).join("disk.img");
        Call::ok(std::process::Command::new("cp").arg("--reflink").arg(&saved).arg(disk));
        drop(hold);
        fork.status()
    };
    assert_eq!(fork_uncleaned(), Some(1));
    assert!(rig.ok(&["log", "fox"]).contains("someone was logged in at its console"));

    let _nobody = mac.with("nobody-logs-in", "");
    assert_eq!(fork_uncleaned(), Some(0));
    assert!(
        !rig.succeeds("cub", "ls .bb-machines/server/auth.json || ls Library/LaunchAgents/app.*")
    );
    assert!(
        rig.run("cub", "cat /var/lib/bb-box/identity-resets")
            .ends_with("BB machines removed: host_1")
    );
    desk.clear();
}

fn a_linux_fork_may_get_its_stopped_sources_address(desk: &Desk) {
    let (rig, mac) = (&desk.rig, &desk.mac);
    desk.acquire("linux-arm64", "owl");
    let address = rig.address_of("owl");
    rig.ok(&["stop", "owl"]);
    rig.take("owl", "saved");

    let card = desk.config_of(&vm_of(&rig.json(&["status", "owl"])))["macAddress"].take();
    let as_source =
        mac.with("client-id", &format!("01{}", card.as_str().unwrap().replace(':', "")));
    rig.refused(&["snapshot", "fork", "owl", "saved"], 1, "its source's DHCP client ID");
    drop(as_source);
    fs::remove_file(mac.path("leases").join(address.rsplit('.').next().unwrap())).unwrap();

    // The source's start waits for the check, and so does not get the address first.
    let hold = mac.with("hold-start", "");
    let mut fork =
        desk.begin_until("start", &["snapshot", "fork", "owl", "saved", "--name", "chick"]);
    let mut start = bb_box_tests::Background::start(&mut rig.command(&["start", "owl"]));
    (0..10).for_each(|_| assert_eq!(rig.state_of("owl"), "stopped"));
    drop(hold);
    assert_eq!((fork.status(), start.status()), (Some(0), Some(0)));
    assert_eq!(rig.address_of("chick"), address);
    assert_ne!(rig.address_of("owl"), address);
    desk.clear();
}
