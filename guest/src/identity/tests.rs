use std::fs;

use bb_box_protocol::model::{ForkSafety, MarkerState, Verdict};

use super::*;
use crate::Root;

const BOX: &str = "bxaaaaaaaaaaaa";
const SECRETS: [&str; 7] = [
    "/home/box/.bb-machines/server/auth.json",
    "/home/box/.bb-machines/server/host-id",
    "/root/.bb-machines/.set-aside/old/config.json",
    "/srv/odd-home/.config/bb-box/env",
    "/home/box/.config/bb-box/env",
    "/home/box/.config/systemd/user/bb-host-daemon-x.service",
    "/var/lib/tailscale/profile/state",
];
const WORK: [&str; 4] = [
    "/home/box/project/main.rs",
    "/home/box/.bb-machines/server/host-artifact.sha256",
    "/home/box/.bb-machines/server/worktrees/one/file",
    "/etc/ssh/sshd_config",
];

struct Disk(tempfile::TempDir);

fn cards(macs: &[&str]) -> Evidence {
    Evidence { cards: macs.iter().map(|mac| mac.to_string()).collect(), value: None }
}

impl Disk {
    /// An enrolled box, armed on card "a".
    fn new() -> Self {
        let disk = Self(tempfile::tempdir().unwrap());
        SECRETS.iter().chain(&WORK).for_each(|path| disk.put(path, "host_one\n"));
        disk.put("/etc/passwd", "odd:x:5:5::/srv/odd-home:/bin/sh\n");
        make_missing(&disk.root()).unwrap();
        arm(&disk.root(), BOX, Source::Eth, &cards(&["a"])).unwrap();
        disk
    }

    fn root(&self) -> Root {
        Root::open(self.0.path()).unwrap()
    }

    fn path(&self, path: &str) -> std::path::PathBuf {
        self.0.path().join(&path[1..])
    }

    fn put(&self, path: &str, text: &str) {
        fs::create_dir_all(self.path(path).parent().unwrap()).unwrap();
        fs::write(self.path(path), text).unwrap();
    }

    fn text(&self, path: &str) -> String {
        fs::read_to_string(self.path(path)).unwrap()
    }

    fn boot(&self, macs: &[&str]) -> Verdict {
        decide(&self.root(), &cards(macs)).0
    }

    fn secrets_left(&self) -> usize {
        SECRETS.iter().filter(|path| self.path(path).exists()).count()
    }
}

#[test]
fn the_marker_has_its_documented_format() {
    assert_eq!(
        Disk::new().text(MARKER),
        "bb-box identity 1\nbox bxaaaaaaaaaaaa\nsource eth\nmac a\n"
    );
}

#[test]
fn a_box_keeps_its_identity_while_its_cards_change_one_at_a_time() {
    let disk = Disk::new();
    for macs in [&["a"][..], &["a", "b"], &["b"]] {
        assert_eq!(disk.boot(macs), Verdict::Kept, "{macs:?}");
    }
    assert_eq!(disk.secrets_left(), SECRETS.len());
}

#[test]
fn a_copy_gives_up_its_source_and_keeps_the_work() {
    let disk = Disk::new();
    let before = fingerprints(&disk.root()).unwrap();

    assert_eq!(disk.boot(&["b"]), Verdict::Reset);

    assert_eq!(disk.secrets_left(), 0);
    assert!(WORK.iter().all(|path| disk.path(path).exists()));
    let reading = read(&disk.root(), &cards(&["b"]), Verdict::Reset, Ok(Vec::new()));
    let after = reading.fingerprints.unwrap();
    assert!(after.machine_id.is_some() && after.machine_id != before.machine_id);
    assert_eq!(after.host_keys.iter().filter(|key| !before.host_keys.contains(key)).count(), 2);
    assert!(reading.marker_is_own && !reading.status.pending);
    assert_eq!(reading.status.marker, MarkerState::Incomplete);
    assert!(disk.text(LOG).ends_with(
        "Z none of its network cards is in the marker; BB machines removed: host_one\n"
    ));
}

#[test]
fn a_copy_that_restarts_before_its_hand_over_resets_only_once() {
    let disk = Disk::new();
    disk.boot(&["b"]);
    let machine_id = disk.text("/etc/machine-id");
    assert_eq!(disk.boot(&["b"]), Verdict::Reset);
    assert_eq!(disk.text("/etc/machine-id"), machine_id);
    assert_eq!(disk.text(LOG).lines().count(), 1);
}

#[test]
fn with_no_card_it_cannot_tell_and_removes_nothing() {
    let disk = Disk::new();
    assert_eq!(disk.boot(&[]), Verdict::Unknown);
    fs::remove_file(disk.path(MARKER)).unwrap();
    assert_eq!(disk.boot(&[]), Verdict::Unknown);
    assert_eq!(disk.secrets_left(), SECRETS.len());
}

#[test]
fn an_armed_box_without_a_good_marker_is_a_copy() {
    for marker in [None, Some(""), Some("bb-box identity 1\nsource eth\n"), Some("nonsense")] {
        let disk = Disk::new();
        fs::remove_file(disk.path(MARKER)).unwrap();
        marker.iter().for_each(|text| disk.put(MARKER, text));
        assert_eq!(disk.boot(&["a"]), Verdict::Reset, "{marker:?}");
    }
}

#[test]
fn a_marker_that_an_editor_saved_reads_the_same() {
    let disk = Disk::new();
    disk.put(
        MARKER,
        &format!(
            "\u{feff}{}\r\n",
            disk.text(MARKER).replace("mac a", "mac\tA ").replace('\n', "\r\n")
        ),
    );
    assert_eq!(disk.boot(&["a"]), Verdict::Kept);
}

#[test]
fn an_unarmed_or_switched_off_box_never_resets_and_is_not_fork_safe() {
    let (unarmed, off) = (Disk::new(), Disk::new());
    decide::unarm(&unarmed.root()).unwrap();
    fs::remove_file(off.path(SWITCH)).unwrap();
    for (disk, verdict) in [(unarmed, Verdict::Unarmed), (off, Verdict::Off)] {
        assert_eq!(disk.boot(&["b"]), verdict);
        assert_eq!(disk.secrets_left(), SECRETS.len());
        let root = disk.root();
        let safety =
            ForkSafety::judge(&status(&root, &cards(&["a"]), verdict), fingerprints(&root));
        assert!(matches!(safety, ForkSafety::Unsafe { .. }));
    }
}

#[test]
fn the_next_boot_finishes_a_reset_that_failed() {
    let disk = Disk::new();
    // The new marker cannot be written while its folder is a file.
    fs::remove_dir_all(disk.path("/etc/bb-box")).unwrap();
    disk.put("/etc/bb-box", "");
    assert_eq!(disk.boot(&["b"]), Verdict::Failed);
    assert!(disk.text(PENDING).contains("remove /home/box/.config/bb-box/env\n"));

    fs::remove_file(disk.path("/etc/bb-box")).unwrap();
    assert_eq!(disk.boot(&["b"]), Verdict::Reset);
    assert!(!disk.path(PENDING).exists());
    assert!(disk.text(LOG).ends_with("its marker is missing; BB machines removed: host_one\n"));
}

#[test]
fn a_value_decides_where_cards_cannot() {
    let disk = Disk::new();
    let boot = |value: Option<&str>| {
        decide(&disk.root(), &Evidence { value: value.map(Into::into), ..cards(&["z"]) }).0
    };
    arm(
        &disk.root(),
        BOX,
        Source::Value,
        &Evidence { cards: Vec::new(), value: Some("one".into()) },
    )
    .unwrap();
    assert_eq!(boot(Some("one")), Verdict::Kept);
    assert_eq!(boot(None), Verdict::Unknown);
    assert_eq!(boot(Some("two")), Verdict::Reset);
}

#[test]
fn only_interfaces_that_a_backend_gives_are_cards() {
    let disk = Disk::new();
    for (name, extra) in [
        ("eth0", "uevent"),
        ("ens3", "device"),
        ("docker0", "uevent"),
        ("eth1", "master"),
        ("eth2", "tun_flags"),
        ("ethernet", "uevent"),
    ] {
        disk.put(&format!("/sys/class/net/{name}/address"), name);
        disk.put(&format!("/sys/class/net/{name}/{extra}"), "");
    }
    disk.put("/sys/class/net/eth3/address", "eth3");
    disk.put("/sys/class/net/eth3/uevent", "DEVTYPE=bridge\n");
    assert_eq!(Evidence::gather(&disk.root(), None).unwrap().cards, ["ens3", "eth0"]);
}
