//! Take, delete and restore.

use bb_box_tests::{Rig, cases};

use crate::inspect::{SERVER, cgroup_file, identity_of, text};

#[test]
fn snapshots_save_a_box_and_a_restore_loses_nothing() {
    cases!(Rig::up();
        any_text_in_a_name_or_note_stays_text,
        a_repeated_name_is_numbered_and_a_long_one_refused,
        unknown_boxes_and_snapshots_are_named,
        the_limit_refuses_a_take_and_counts_no_undo,
        a_restore_brings_back_the_disk_and_keeps_the_identity,
        the_two_newest_undos_are_kept,
        a_restore_needs_replace_and_may_take_no_undo,
        a_stopped_box_is_saved_and_restored,
        a_wrecked_box_restores_and_so_does_its_undo,
        a_box_that_does_not_answer_is_saved_whole_and_restored,
        a_box_that_hangs_as_it_starts_fails_and_can_be_restored,
    );
}

fn names(rig: &Rig, name: &str) -> Vec<String> {
    rig.column(&["snapshot", "list", name], "name")
}

/// Restores, and returns the ID of the undo.
fn undo_of(rig: &Rig, name: &str, snapshot: &str) -> String {
    text(&rig.restore(name, snapshot)["undo"]["id"])
}

fn any_text_in_a_name_or_note_stays_text(rig: &Rig) {
    rig.acquire("texts");
    let odd = ["$(touch x) `y` '\"; --", "../../a/b\\ %s {}", "\u{1b}[2J\nü😀\u{202e}", "--json"];
    for name in odd {
        let taken = rig.json(&[
            "snapshot",
            "take",
            "texts",
            &format!("--name={name}"),
            &format!("--note={name}"),
        ]);
        assert_eq!([&taken["name"], &taken["note"]], [name; 2]);
    }
    assert_eq!(names(rig, "texts"), odd);
    let shown = rig.ok(&["snapshot", "list", "texts"]);
    assert!(shown.contains(odd[0]) && !shown.contains(['\u{1b}', '\u{202e}']), "{shown:?}");

    assert_eq!(rig.restore("texts", odd[1])["snapshot"]["name"], odd[1]);
    assert_eq!(rig.fork("texts", odd[2], "texts-fork")["forkedFrom"]["snapshotName"], odd[2]);
    for shown in [rig.ok(&["status", "texts-fork"]), rig.ok(&["log", "texts"])] {
        assert!(shown.contains("ü😀") && !shown.contains(['\u{1b}', '\u{202e}']), "{shown:?}");
    }
    for name in odd {
        rig.ok(&["snapshot", "delete", "texts", "--", name]);
    }
    assert_eq!(names(rig, "texts").len(), 1);
    rig.ok(&["release", "texts-fork"]);
    rig.ok(&["release", "texts"]);
    assert_eq!(rig.pool().join("snapshots").read_dir().unwrap().count(), 0);
}

fn a_repeated_name_is_numbered_and_a_long_one_refused(rig: &Rig) {
    rig.acquire("named");
    assert_eq!([(); 2].map(|()| text(&rig.take("named", "same")["name"])), ["same", "same (2)"]);
    rig.take("named", &"é".repeat(60));
    rig.refused(&["snapshot", "take", "named", "--name", &"é".repeat(61)], 2, "at most 60");
    rig.refused(&["acquire", "--name", "named"], 1, "named");
    rig.refused(&["snapshot", "fork", "named", "same", "--name", "named"], 1, "named");
    rig.refused(&["acquire", "--name", &"a".repeat(33)], 2, "at most 32");
    assert_eq!(names(rig, "named").len(), 3);
}

fn unknown_boxes_and_snapshots_are_named(rig: &Rig) {
    for command in
        [&["status"][..], &["release"], &["stop"], &["snapshot", "take"], &["snapshot", "list"]]
    {
        rig.refused(&[command, &["nobody"]].concat(), 1, "nobody");
    }
    for command in [&["delete"][..], &["fork"], &["restore", "--replace"]] {
        rig.refused(
            &[&["snapshot"], command, &["named", "nothing"]].concat(),
            1,
            "no snapshot \"nothing\"",
        );
    }
}

fn the_limit_refuses_a_take_and_counts_no_undo(rig: &Rig) {
    rig.restore("named", "same");
    rig.take("named", "fourth");
    rig.take("named", "fifth");
    rig.refused(&["snapshot", "take", "named"], 1, "may hold 5");
    rig.ok(&["snapshot", "delete", "named", "fourth"]);
    rig.take("named", "sixth");
    rig.ok(&["release", "named"]);
}

fn a_restore_brings_back_the_disk_and_keeps_the_identity(rig: &Rig) {
    rig.acquire("one");
    let describe =
        "sudo find work -printf '%p %y %m %U %n %s %T@ %l\\n' | sort; sudo cat work/* 2>&1 | cksum";
    // Nothing here is synced: the take must flush it.
    let saved = rig.run(
        "one",
        &format!(
            "mkdir work; (cd work; head -c 5M /dev/urandom >data; ln data hard; ln -s data soft
            sudo install -m 4750 -o 12345 data setuid); {describe}"
        ),
    );
    assert!(rig.take("one", "clean")["unflushed"].is_null());
    let identity = identity_of(rig, "one");
    rig.run("one", "sudo rm -r work; touch later /dev/shm/this-boot");

    rig.restore("one", "clean");
    assert_eq!(rig.run("one", describe), saved);
    rig.run("one", "test ! -e later -a ! -e /dev/shm/this-boot");
    assert_eq!(identity_of(rig, "one"), identity);
    assert!(rig.run("one", "bb-box-identity status").contains("boot=kept"));
}

fn the_two_newest_undos_are_kept(rig: &Rig) {
    let undos = ["first", "second", "third"].map(|state| {
        rig.run("one", &format!("echo {state} >state"));
        undo_of(rig, "one", "clean")
    });
    assert_eq!(rig.column(&["snapshot", "list", "one"], "id")[1..], undos[1..]);
    let newest = undo_of(rig, "one", &undos[1]);
    assert_eq!(rig.run("one", "cat state"), "second");
    assert_eq!(rig.column(&["snapshot", "list", "one"], "id")[1..], [undos[1].clone(), newest]);
    assert_eq!(rig.pool().join("snapshots").read_dir().unwrap().count(), 3);
}

fn a_restore_needs_replace_and_may_take_no_undo(rig: &Rig) {
    let (restore, before) = (["snapshot", "restore", "one", "clean"], names(rig, "one"));
    rig.run("one", "touch unsaved");
    rig.refused(&restore, 1, "--replace");
    rig.ok(&[&restore[..], &["--check"]].concat());
    rig.run("one", "test -e unsaved");
    assert!(rig.json(&[&restore[..], &["--replace", "--no-undo"]].concat())["undo"].is_null());
    rig.run("one", "test ! -e unsaved");
    assert_eq!(names(rig, "one"), before);
}

fn a_stopped_box_is_saved_and_restored(rig: &Rig) {
    rig.call(&["run", "one", "echo off >state; sudo poweroff"]);
    bb_box_tests::wait_until("it is off", || rig.state_of("one") == "stopped");
    assert!(rig.take("one", "off")["notForkSafe"].is_null());
    assert_eq!(rig.state_of("one"), "stopped");
    rig.fork("one", "off", "from-off");
    rig.restore("one", "off");
    assert_eq!([rig.run("one", "cat state"), rig.run("from-off", "cat state")], ["off"; 2]);
    rig.ok(&["release", "from-off"]);
}

fn a_wrecked_box_restores_and_so_does_its_undo(rig: &Rig) {
    let identity = identity_of(rig, "one");
    for folders in ["/etc", "/usr", "/var /home/box/.config", "/*"] {
        rig.call(&["run", "one", &format!("echo '{folders}' >rescue; sudo rm -rf --one-file-system $(ls -d {folders} | grep -vE '^/(proc|sys|dev|home)$') 2>/dev/null")]);
        let undo = undo_of(rig, "one", "clean");
        assert_eq!(identity_of(rig, "one"), identity, "{folders}");

        rig.restore("one", &undo);
        rig.ok(&["copy", "one:rescue", "rescued"]);
        assert_eq!(std::fs::read_to_string(rig.scratch("rescued")).unwrap().trim(), folders);
        rig.ok(&["stop", "one"]);
        rig.restore("one", "clean");
        assert_eq!(identity_of(rig, "one"), identity, "{folders}");
    }
}

fn a_box_that_does_not_answer_is_saved_whole_and_restored(rig: &Rig) {
    let stop_server = || drop(rig.run("one", &format!("sudo kill -STOP {SERVER}")));
    let freeze = || {
        let state = cgroup_file(rig, "one", ["freezer.state", "cgroup.freeze"]);
        std::fs::write(&state, if state.ends_with("freezer.state") { "FROZEN" } else { "1" })
            .unwrap();
    };
    for (name, silence) in [("stopped", &stop_server as &dyn Fn()), ("frozen", &freeze)] {
        rig.run("one", &format!("echo {name} >state"));
        silence();
        assert!(rig.take("one", name)["unflushed"].is_null());
        rig.restore("one", name);
        assert_eq!(rig.run("one", "cat state"), name);
    }
}

fn a_box_that_hangs_as_it_starts_fails_and_can_be_restored(rig: &Rig) {
    // The container runtime reads this file.
    rig.run("one", "sudo sh -c 'rm /etc/group; mkfifo /etc/group'");
    rig.ok(&["stop", "one"]);
    rig.refused(&["start", "one"], 1, "/etc/group");
    rig.restore("one", "clean");
    rig.run("one", "test -f /etc/group");
}
