//! Each way in which Tart or a Mac would lose a box's memory or disk if it were simply asked.

use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::time::{Duration, Instant};

use bb_box_tests::{Background, Call, cases, wait_until};

use crate::mac::Desk;

#[test]
fn tarts_traps() {
    cases!(Desk::up();
        a_clone_never_replaces_a_vm,
        no_stop_cuts_the_power_or_deletes_memory,
        a_suspend_that_failed_is_no_snapshot,
        a_resume_leaves_the_snapshot_its_memory,
        a_resume_that_is_refused_late_keeps_the_memory,
        a_linux_vm_with_a_state_file_starts,
        a_twin_with_the_same_mac_address_is_not_run_beside,
        nothing_is_kept_in_tarts_tmp,
        a_guest_that_hangs_is_stopped_and_its_snapshots_say_so,
        an_asif_disk_is_larger_than_tart_says,
    );
}

#[test]
fn refusals() {
    cases!(Desk::up();
        a_third_macos_guest_is_refused,
        a_snapshot_that_lacks_a_file_is_incomplete_and_holds_no_place,
        memory_of_another_build_is_not_restored,
        after_an_upgrade_of_tart_a_running_box_is_not_suspended,
        a_failed_resume_is_no_cold_boot_until_asked,
        another_volume_or_too_little_room_suspends_nothing,
        a_vm_that_was_started_outside_is_not_suspended,
    );
}

fn a_clone_never_replaces_a_vm(desk: &Desk) {
    let (rig, mac) = (&desk.rig, &desk.mac);
    // Someone makes a VM with the box's name while the box's own is being cloned.
    let hold = mac.with("hold-cloned", "");
    let mut acquire = Background::start(&mut rig.command(&["acquire", "linux-arm64"]));
    wait_until("it is cloned", || mac.path("switches/at-cloned").exists());
    let vms = mac.names_in(&mac.home().join("vms"));
    let theirs = desk.vm_folder(vms[0].strip_suffix("-new").unwrap());
    fs::create_dir(&theirs).and_then(|()| fs::write(theirs.join("disk.img"), "theirs")).unwrap();
    drop(hold);
    assert_eq!(acquire.status(), Some(1));
    assert_eq!(fs::read_to_string(theirs.join("disk.img")).unwrap(), "theirs");
    fs::remove_dir_all(theirs).unwrap();
    desk.clear();
}

fn no_stop_cuts_the_power_or_deletes_memory(desk: &Desk) {
    let (rig, before) = (&desk.rig, desk.calls("tart stop"));
    for (kind, name, kept) in [("macos", "fox", "word word"), ("linux-arm64", "owl", "word")] {
        desk.acquire(kind, name);
        desk.write(name, "word");
        for command in ["stop", "stop", "start"] {
            rig.ok(&[command, name]);
        }
        assert_eq!(desk.read(name), kept);
    }
    assert_eq!(desk.calls("tart stop"), before);
    desk.clear();
}

fn a_suspend_that_failed_is_no_snapshot(desk: &Desk) {
    let rig = &desk.rig;
    desk.acquire("macos", "fox");
    desk.write("fox", "word");
    let failing = desk.mac.with("fail-suspend", "");
    rig.refused(
        &["snapshot", "take", "fox"],
        1,
        "Failed to suspend the VM: the save was cut short",
    );
    drop(failing);
    assert_eq!(rig.column(&["snapshot", "list", "fox"], "state"), ["failed"]);
    wait_until("it boots from its disk", || {
        rig.call(&["run", "fox", "cat word"]).stdout == "word\n"
    });
    desk.clear();
}

fn a_resume_leaves_the_snapshot_its_memory(desk: &Desk) {
    let rig = &desk.rig;
    desk.acquire("macos", "fox");
    desk.write("fox", "saved");
    rig.take("fox", "saved");
    for _ in 0..2 {
        desk.write("fox", "later");
        rig.ok(&["snapshot", "restore", "fox", "saved", "--replace", "--no-undo"]);
        assert_eq!(desk.read("fox"), "saved saved");
    }
    desk.clear();
}

/// Tart has deleted the state file by the time that Virtualization refuses to start the VM.
fn a_resume_that_is_refused_late_keeps_the_memory(desk: &Desk) {
    let (rig, mac) = (&desk.rig, &desk.mac);
    let vm = desk.acquire("macos", "fox");
    desk.write("fox", "word");
    rig.ok(&["stop", "fox"]);
    let others = mac.with("guests-of-other-apps", "2");
    rig.refused(&["start", "fox"], 75, "2 macOS guests");
    drop(others);
    assert_eq!(mac.describe(&vm)["State"], "suspended");

    let _once = mac.with("fail-start-once", "");
    rig.ok(&["start", "fox"]);
    assert_eq!(desk.read("fox"), "word word");
    desk.clear();
}

fn a_linux_vm_with_a_state_file_starts(desk: &Desk) {
    let rig = &desk.rig;
    let vm = desk.acquire("linux-arm64", "owl");
    rig.ok(&["stop", "owl"]);
    fs::write(desk.vm_folder(&vm).join("state.vzvmsave"), "left by a suspend").unwrap();
    assert_eq!(Call::of(&mut desk.mac.tart(&["run", &vm])).status, 64);
    assert!(!desk.snapshot_folder(&rig.take("owl", "disk")).join("state.vzvmsave").exists());
    rig.ok(&["start", "owl"]);
    desk.clear();
}

fn a_twin_with_the_same_mac_address_is_not_run_beside(desk: &Desk) {
    let rig = &desk.rig;
    let vm = desk.acquire("macos", "fox");
    desk.write("fox", "word");
    rig.ok(&["stop", "fox"]);
    Call::ok(&mut desk.mac.tart(&["clone", &vm, "twin"]));
    let twin = desk.run_outside("twin");
    rig.refused(&["start", "fox"], 75, "twin has the same MAC address");
    drop(twin);
    fs::remove_dir_all(desk.vm_folder("twin")).unwrap();
    rig.ok(&["start", "fox"]);
    assert_eq!(desk.read("fox"), "word word");
    desk.clear();
}

fn nothing_is_kept_in_tarts_tmp(desk: &Desk) {
    let (rig, mac) = (&desk.rig, &desk.mac);
    let vm = desk.acquire("macos", "fox");
    desk.write("fox", "saved");
    rig.take("fox", "saved");
    desk.write("fox", "later");
    // The restore has made its copy, and waits for Tart's lock, when a command of Tart's wipes tmp.
    let lock = desk.lock_tart();
    let mut restore = Background::start(&mut rig.command(&[
        "snapshot",
        "restore",
        "fox",
        "saved",
        "--replace",
        "--no-undo",
    ]));
    desk.until_the_agent_waits_for(&lock);
    fs::write(mac.home().join("tmp/staged"), "").unwrap();
    mac.describe(&vm);
    assert!(!mac.home().join("tmp/staged").exists());
    drop(lock);
    assert_eq!(restore.status(), Some(0));
    assert_eq!(desk.read("fox"), "saved saved");
    desk.clear();
}

fn a_guest_that_hangs_is_stopped_and_its_snapshots_say_so(desk: &Desk) {
    let rig = &desk.rig;
    desk.acquire("macos", "fox");
    let (hung, began) = (desk.mac.with("hold-exec", ""), Instant::now());
    rig.ok(&["stop", "fox"]);
    assert!(began.elapsed() < Duration::from_secs(45), "it waited for a whole call's deadline");
    drop(hung);
    let why = rig.take("fox", "doubtful")["unflushed"].take();
    assert_eq!(why, "at its stop, the box did not answer within 10 s");
    rig.ok(&["start", "fox"]);
    rig.ok(&["stop", "fox"]);
    assert!(rig.take("fox", "flushed")["unflushed"].is_null());
    desk.clear();
}

fn a_snapshot_that_lacks_a_file_is_incomplete_and_holds_no_place(desk: &Desk) {
    let rig = &desk.rig;
    desk.acquire("macos", "fox");
    desk.acquire("macos", "elk");
    fs::remove_file(desk.snapshot_folder(&rig.take("fox", "torn")).join("nvram.bin")).unwrap();
    let restore = ["snapshot", "restore", "fox", "torn", "--replace", "--no-undo"];
    rig.refused(&restore, 1, "the rollback failed");
    desk.acquire("macos", "owl");
    rig.ok(&["sweep"]);
    assert_eq!(rig.column(&["snapshot", "list", "fox"], "state"), ["incomplete"]);
    desk.clear();
}

fn a_third_macos_guest_is_refused(desk: &Desk) {
    let (rig, mac) = (&desk.rig, &desk.mac);
    desk.acquire("macos", "fox");
    desk.write("fox", "word");
    rig.ok(&["stop", "fox"]);
    rig.take("fox", "saved");
    desk.acquire("macos", "elk");
    Call::ok(&mut mac.tart(&["clone", "macos-base", "theirs"]));
    let theirs = desk.run_outside("theirs");
    let runs = desk.calls("tart run");
    rig.refused(&["start", "fox"], 75, "has as many: elk and theirs");
    rig.refused(&["snapshot", "restore", "fox", "saved", "--replace"], 75, "has as many");
    rig.refused(&["acquire", "macos"], 75, "has as many");
    assert_eq!(desk.calls("tart run"), runs);

    // A box that is suspended for a take keeps its place.
    let lock = desk.lock_tart();
    let mut take = Background::start(&mut rig.command(&["snapshot", "take", "elk"]));
    desk.until_the_agent_waits_for(&lock);
    rig.refused(&["start", "fox"], 75, "has as many");
    drop(lock);
    assert_eq!(take.status(), Some(0));

    desk.acquire("linux-arm64", "owl");
    drop(theirs);
    fs::remove_dir_all(desk.vm_folder("theirs")).unwrap();
    rig.ok(&["start", "fox"]);
    assert_eq!(desk.read("fox"), "word word");
    desk.clear();
}

fn memory_of_another_build_is_not_restored(desk: &Desk) {
    let (rig, mac) = (&desk.rig, &desk.mac);
    desk.acquire("macos", "fox");
    desk.write("fox", "word");
    let label = desk.snapshot_folder(&rig.take("fox", "old")).join("label.json");
    let (restore, suspends) =
        (["snapshot", "restore", "fox", "old", "--replace"], desk.calls("tart suspend"));
    for (switch, value) in [("macos-build", "26B12"), ("tart-version", "2.40.1")] {
        let _upgraded = mac.with(switch, value);
        mac.install("tart");
        let refusal = rig.refused(&restore, 1, "fork it instead");
        assert!(refusal.stderr.contains(value), "{refusal:?}");
    }
    mac.install("tart");
    rig.ok(&[&restore[..], &["--check"]].concat());

    let mut stored: serde_json::Value = serde_json::from_slice(&fs::read(&label).unwrap()).unwrap();
    stored["value"]["platform"].take();
    fs::write(label, stored.to_string()).unwrap();
    rig.refused(&restore, 1, "has no note");
    assert_eq!(desk.calls("tart suspend"), suspends);
    rig.fork("fox", "old", "cub");
    assert_eq!(desk.read("cub"), "word");
    desk.clear();
}

fn after_an_upgrade_of_tart_a_running_box_is_not_suspended(desk: &Desk) {
    let (rig, mac) = (&desk.rig, &desk.mac);
    desk.acquire("macos", "fox");
    desk.write("fox", "word");
    let upgraded = mac.with("tart-version", "2.40.1");
    mac.install("tart");
    rig.refused(&["snapshot", "take", "fox"], 1, "would not resume under");
    assert_eq!(desk.read("fox"), "word word");
    rig.ok(&["stop", "fox"]);
    rig.ok(&["start", "fox"]);
    assert_eq!(desk.read("fox"), "word");
    rig.take("fox", "new");
    desk.clear();
    drop(upgraded);
    mac.install("tart");
}

fn an_asif_disk_is_larger_than_tart_says(desk: &Desk) {
    let config = desk.vm_folder("linux-base").join("config.json");
    let raw = fs::read_to_string(&config).unwrap();
    fs::write(&config, raw.replace("raw", "asif")).unwrap();
    desk.acquire("linux-arm64", "owl");
    assert_eq!(desk.rig.json(&["status", "owl"])["size"]["diskGib"], 46);
    fs::write(config, raw).unwrap();
    desk.clear();
}

fn a_failed_resume_is_no_cold_boot_until_asked(desk: &Desk) {
    let (rig, mac) = (&desk.rig, &desk.mac);
    let vm = desk.acquire("macos", "fox");
    desk.write("fox", "saved");
    rig.take("fox", "saved");
    desk.write("fox", "later");
    let failing = mac.with("fail-load", "");
    rig.refused(
        &["snapshot", "restore", "fox", "saved", "--replace"],
        1,
        "was not booted from its disk",
    );
    rig.ok(&["sweep"]);
    assert_eq!(
        (rig.state_of("fox"), mac.describe(&vm)["State"].take()),
        ("failed".to_owned(), "suspended".into())
    );
    assert!(rig.call(&["start", "fox"]).stderr.contains("booted from its disk"));
    assert_eq!(desk.read("fox"), "saved");

    // Nor does the start that follows a take's failed resume boot it. The snapshot stands.
    desk.write("fox", "third");
    assert_eq!(rig.take("fox", "third")["state"], "ready");
    desk.until_state("fox", "failed");
    drop(failing);
    rig.ok(&["start", "fox"]);
    assert_eq!(desk.read("fox"), "third third");

    rig.ok(&["stop", "fox"]);
    Call::ok(&mut mac.tart(&["stop", &vm]));
    rig.refused(&["start", "fox"], 1, "it is gone");
    rig.ok(&["start", "fox"]);
    assert_eq!(desk.read("fox"), "third");
    desk.clear();
}

fn another_volume_or_too_little_room_suspends_nothing(desk: &Desk) {
    let (rig, mac) = (&desk.rig, &desk.mac);
    desk.acquire("macos", "fox");
    let (take, suspends) = (["snapshot", "take", "fox"], desk.calls("tart suspend"));
    let (snapshots, aside) = (mac.home().join("bb-box-snapshots"), mac.home().join("aside"));
    fs::rename(&snapshots, &aside).unwrap();
    fs::create_dir(mac.path("elsewhere"))
        .and_then(|()| symlink(mac.path("elsewhere"), &snapshots))
        .unwrap();
    rig.refused(&take, 1, "makes no full copies");
    assert_eq!(desk.finding("tart-volume")["status"], "fail");
    fs::remove_file(&snapshots).and_then(|()| fs::rename(aside, snapshots)).unwrap();

    rig.ok(&["backend", "set", "tart", "--field", "reserve-disk-gib=600", "--no-doctor"]);
    rig.refused(&take, 75, "less than its reserve of 600 GiB");
    rig.ok(&["backend", "set", "tart", "--field", "reserve-disk-gib=0"]);
    // However small the reserve, and however empty the volume.
    let volume = mac.path("volume").display().to_string();
    bb_box_tests::tool(&format!("btrfs filesystem resize 19G {volume}"));
    rig.refused(&take, 75, "keeps at least 20 GiB free");
    assert_eq!(desk.finding("tart-room")["status"], "fail");
    bb_box_tests::tool(&format!("fallocate --length 17500M {volume}/filler"));
    bb_box_tests::tool(&format!("btrfs filesystem sync {volume}"));
    rig.refused(&["stop", "fox"], 75, "a suspend saves the VM's 1 GiB of memory");
    assert_eq!(rig.state_of("fox"), "ready");
    fs::remove_file(mac.path("volume/filler")).unwrap();
    bb_box_tests::tool(&format!("btrfs filesystem resize max {volume}"));
    assert_eq!(desk.calls("tart suspend"), suspends);
    desk.clear();
}

fn a_vm_that_was_started_outside_is_not_suspended(desk: &Desk) {
    let rig = &desk.rig;
    let vm = desk.acquire("macos", "fox");
    rig.call(&["run", "fox", "shutdown -h now"]);
    desk.until_state("fox", "stopped");
    let _theirs = desk.run_outside(&vm);
    rig.ok(&["start", "fox"]);
    desk.write("fox", "word");
    rig.refused(&["snapshot", "take", "fox"], 1, "started outside BB Box");
    rig.ok(&["stop", "fox"]);
    rig.ok(&["start", "fox"]);
    assert_eq!(desk.read("fox"), "word");
    desk.clear();
}

impl Desk {
    /// Holds the lock that Tart takes on its folder.
    pub fn lock_tart(&self) -> File {
        let home = File::open(self.mac.home()).unwrap();
        home.lock().unwrap();
        home
    }

    pub fn until_the_agent_waits_for(&self, lock: &File) {
        let inode = std::os::unix::fs::MetadataExt::ino(&lock.metadata().unwrap());
        let (agent, file) = (
            format!(" {} ", self.rig.pid_of("agent").unwrap().as_raw_nonzero()),
            format!(":{inode} "),
        );
        wait_until("the agent waits for the lock", || {
            let locks = fs::read_to_string("/proc/locks").unwrap();
            locks.lines().any(|line| {
                line.contains("-> FLOCK") && line.contains(&agent) && line.contains(&file)
            })
        });
    }
}
