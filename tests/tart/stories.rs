//! What a person does with Tart boxes, through the CLI, the controller and the agent.

use std::fs;

use bb_box_tests::{Call, cases, wait_until};

use crate::mac::{Desk, vm_of};

#[test]
fn stories() {
    cases!(Desk::up();
        a_macos_box_is_taken_restored_kept_and_forked,
        a_linux_box_is_taken_only_while_stopped,
        a_suspended_box_is_shut_down_for_its_resize,
        a_box_that_goes_down_is_noticed,
        a_linux_image_is_baked,
        warm_guests_are_claimed_and_retired,
        a_standard_build_follows_a_linux_box,
    );
}

fn a_macos_box_is_taken_restored_kept_and_forked(desk: &Desk) {
    let rig = &desk.rig;
    let vm = desk.acquire("macos", "fox");
    assert_eq!(
        rig.run("fox", "echo $USER $(id -u) $HOME $(uname -n)"),
        "admin 501 /Users/admin fox"
    );
    assert!(!rig.succeeds("fox", "grep -q image /etc/ssh/ssh_host_ed25519_key.pub || test ! -s /etc/ssh/ssh_host_ed25519_key.pub"));
    assert!(rig.succeeds("fox", "test -x /usr/local/sbin/bb-box-identity -a -f /Library/LaunchDaemons/dev.bb-box.identity.plist"));
    desk.write("fox", "first");
    let first = rig.take("fox", "first");
    assert_eq!(first["memory"], true);
    let files = desk.mac.names_in(&desk.snapshot_folder(&first));
    assert_eq!(files, ["config.json", "disk.img", "label.json", "nvram.bin", "state.vzvmsave"]);
    assert_eq!(desk.read("fox"), "first first");

    desk.write("fox", "second");
    let undo = rig.restore("fox", "first")["undo"].take();
    assert_eq!(desk.read("fox"), "first first");
    rig.restore("fox", undo["id"].as_str().unwrap());
    assert_eq!(desk.read("fox"), "second second");

    // The VM outlives the agent, and its labels the records.
    rig.ok(&["snapshot", "keep", "fox", "first"]);
    rig.ok(&["down"]);
    assert_eq!(desk.mac.describe(&vm)["State"], "running");
    desk.lose_the_records();
    assert_eq!(desk.read("fox"), "second second");
    assert_eq!(rig.column(&["snapshot", "list", "fox"], "name").len(), 3);
    assert_eq!(rig.column(&["snapshot", "list", "fox", "--kept"], "name"), ["first"]);

    rig.ok(&["release", "fox"]);
    assert!(!desk.vm_folder(&vm).exists() && !desk.snapshot_folder(&undo).exists());
    assert_eq!(desk.mac.names_in(&desk.snapshot_folder(&first)), files);
    rig.fork("fox", "first", "cub");
    assert_eq!(desk.read("cub"), "first");
    rig.ok(&["snapshot", "delete", "fox", "first"]);
    desk.clear();
}

fn a_linux_box_is_taken_only_while_stopped(desk: &Desk) {
    let rig = &desk.rig;
    let vm = desk.acquire("linux-arm64", "owl");
    desk.write("owl", "first");
    rig.refused(&["snapshot", "take", "owl"], 1, "only while it is stopped");
    rig.ok(&["stop", "owl"]);
    let first = rig.take("owl", "first");
    assert!(first["memory"] == false && first["notForkSafe"].is_null(), "{first}");

    rig.ok(&["start", "owl"]);
    desk.write("owl", "second");
    let undo = rig.restore("owl", "first")["undo"].take();
    assert_eq!(desk.read("owl"), "first");
    assert!(undo["notForkSafe"].is_null(), "{undo}");
    rig.restore("owl", undo["id"].as_str().unwrap());
    assert_eq!(desk.read("owl"), "second");

    // The reading from our stop does not hold for files that a run outside BB Box has changed.
    rig.ok(&["stop", "owl"]);
    drop(desk.run_outside(&vm));
    rig.take("owl", "stale");
    rig.refused(&["snapshot", "fork", "owl", "stale"], 1, "stop it with BB Box");
    rig.refused(&["snapshot", "keep", "owl", "stale"], 1, "cannot be kept");
    desk.clear();
}

fn a_suspended_box_is_shut_down_for_its_resize(desk: &Desk) {
    let rig = &desk.rig;
    let vm = desk.acquire("macos", "elk");
    desk.write("elk", "first");
    rig.take("elk", "small");
    rig.refused(&["resize", "elk", "--memory-gib", "2"], 1, "only while it is stopped");
    rig.ok(&["stop", "elk"]);
    rig.refused(&["resize", "elk", "--disk-gib", "20"], 1, "cannot shrink");
    rig.refused(&["resize", "elk", "--memory-gib", "0.25"], 1, "needs at least");
    assert_eq!(desk.mac.describe(&vm)["State"], "suspended");
    rig.ok(&["resize", "elk", "--memory-gib", "2", "--disk-gib", "40"]);
    rig.ok(&["start", "elk"]);
    let read = desk.mac.describe(&vm);
    assert_eq!((read["Memory"].as_u64(), read["Disk"].as_u64()), (Some(2048), Some(43)));
    assert_eq!(desk.read("elk"), "first");

    assert_eq!(rig.restore("elk", "small")["box"]["size"]["memoryMib"], 1024);
    assert_eq!(desk.read("elk"), "first first");
    desk.clear();
}

fn a_box_that_goes_down_is_noticed(desk: &Desk) {
    let rig = &desk.rig;
    let vm = desk.acquire("macos", "emu");
    desk.write("emu", "first");
    rig.call(&["run", "emu", "shutdown -h now"]);
    desk.until_state("emu", "stopped");
    let cold = rig.take("emu", "cold");
    assert!(cold["memory"] == false && cold["notForkSafe"].is_string(), "{cold}");

    rig.ok(&["start", "emu"]);
    desk.write("emu", "lost");
    let scratch = desk.mac.path("running").join(&vm);
    bb_box_tests::StandInGuest::new(&scratch, &scratch).stop();
    wait_until("it is started again", || rig.call(&["run", "emu", "cat word"]).stdout == "first\n");
    assert!(rig.ok(&["log", "emu"]).contains("It went down"));
    desk.clear();
}

fn warm_guests_are_claimed_and_retired(desk: &Desk) {
    let (rig, mac) = (&desk.rig, &desk.mac);
    let warm = || {
        let is_ready = |vm: &String| {
            let note = fs::read_to_string(desk.vm_folder(vm).join("bb-box.json"));
            note.is_ok_and(|note| note.contains("\"readyAt\":\""))
        };
        mac.names_in(&mac.home().join("vms")).into_iter().filter(is_ready).collect::<Vec<_>>()
    };
    let card_of = |vm: &str| desk.config_of(vm)["macAddress"].take();
    rig.ok(&["backend", "set", "tart", "--field", "warm-macos=1"]);
    wait_until("one is warm", || warm().len() == 1);
    let first = warm().remove(0);
    let card = card_of(&first);
    assert_eq!(mac.describe(&first)["State"], "suspended");
    rig.ok(&["sweep"]);
    assert_eq!(rig.column(&["list", "--all"], "name").iter().find(|name| *name == "warm"), None);

    let claimed = vm_of(&rig.json(&["acquire", "macos", "--name", "yak"]));
    assert_eq!(card_of(&claimed), card);
    assert_eq!(rig.run("yak", "uname -n"), "yak");
    assert!(rig.take("yak", "fresh")["notForkSafe"].is_null());

    // One from an older build of the image is not handed out, and is made anew.
    wait_until("another is warm", || warm().len() == 1);
    let stale = warm().remove(0);
    let card = card_of(&stale);
    rig.ok(&["release", "yak"]);
    Call::ok(
        std::process::Command::new("touch").arg(desk.vm_folder("macos-base").join("disk.img")),
    );
    assert_ne!(card_of(&vm_of(&rig.json(&["acquire", "macos"]))), card);
    wait_until("it is replaced", || matches!(&warm()[..], [one] if *one != stale));

    rig.ok(&["backend", "set", "tart", "--field", "warm-macos=0"]);
    wait_until("none is warm", || warm().is_empty());
    desk.clear();
}

fn a_linux_image_is_baked(desk: &Desk) {
    desk.rig.bake_an_image("tart", "linux-arm64");
}

fn a_standard_build_follows_a_linux_box(desk: &Desk) {
    let rig = &desk.rig;
    rig.cut_off_upstreams();
    rig.ok(&["option", "set", "general.firstStandardBuild=true"]);
    wait_until("it is built", || rig.json(&["images", "list"])[0]["last"]["passed"] == true);
    desk.acquire("linux-arm64", "fox");
    rig.run("fox", "test -x /usr/local/bin/bb-box-feature -a -s /usr/share/bb-box/image.json");
}
