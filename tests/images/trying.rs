//! `image try`, and what `image set` refuses.

use std::fs;

use bb_box_tests::Rig;

use crate::project::{Project, until_pool_holds};

pub fn a_script_runs_as_root_then_the_checks_as_the_box_user(rig: &Rig) {
    let project = Project::new(rig, "saved-on-windows");
    let script = "\u{feff}#!/bin/bash\r\n\
        echo \"$(id -un) $PWD $BB_BOX_IMAGE $BB_BOX_KIND $BB_BOX_BACKEND $BB_BOX_ARCH\" 'it'\\''s $(text)'\r\n\
        cat\r\n\
        echo 'export TOOL=there' >/etc/profile.d/tool.sh\r\n";
    project.write(".bb/box-setup.sh", script);
    let check = "\u{feff}echo \"$(id -un) $TOOL\"\r\n".encode_utf16().flat_map(u16::to_le_bytes);
    fs::write(project.folder.join(".bb/box-check.sh"), check.collect::<Vec<_>>()).unwrap();
    let tried = project.json(&["image", "try"]);

    let arch = std::env::consts::ARCH.replace("aarch64", "arm64");
    assert_eq!(tried["output"], format!("root /root draft linux local {arch} it's $(text)"));
    assert_eq!(tried["checks"][0]["passed"], true, "{tried:#}");
    assert_eq!(tried["checks"][1]["output"], "box there");
    assert!(tried["seconds"].as_f64().unwrap() > 0.0 && tried["box"].is_null());
    assert_eq!(rig.column(&["list", "--all"], "name"), [""; 0]);
}

pub fn a_failure_gives_the_last_lines_and_can_keep_the_box(rig: &Rig) {
    let project = Project::new(rig, "failing");
    project.write(".bb/box-setup.sh", "touch /opt/half; seq 1000; echo oh >&2; exit 3");
    let (status, tried) = project.call(&["image", "try", "--keep"]);

    let lines: Vec<_> = tried["output"].as_str().unwrap().lines().collect();
    assert_eq!((status, lines.len(), lines[0], lines[199]), (1, 200, "802", "oh"));
    assert_eq!(tried["problem"], "draft's script ended with status 3");
    let kept = tried["box"]["name"].as_str().unwrap();
    assert!(rig.succeeds(kept, "test -e /opt/half"));
    assert!(rig.take(kept, "mine")["notForkSafe"].is_null());
    rig.ok(&["release", kept]);

    project.set("failing", "seq 100; exit 3", &["--no-project"]);
    let refused = rig.refused(&["acquire", "--image", "failing"], 1, "ended with status 3");
    assert!(refused.stderr.contains("| 81\n") && !refused.stderr.contains("| 80\n"), "{refused:?}");
    rig.ok(&["image", "remove", "failing"]);
    until_pool_holds(rig, 0);
    assert_eq!(rig.column(&["list", "--all"], "name"), [""; 0]);
}

pub fn a_script_may_not_break_the_contract_or_outlast_its_limit(rig: &Rig) {
    let project = Project::new(rig, "breaking");
    project.write(".bb/box-setup.sh", "rm /usr/bin/git /usr/sbin/dockerd");
    project.write(".bb/box-check.sh", "false");
    let (status, tried) = project.call(&["image", "try"]);
    assert_eq!(tried["problem"], "the contract's check failed; draft's check failed");
    let said = tried["checks"][0]["output"].as_str().unwrap();
    assert!(status == 1 && said.contains("lost git") && said.contains("Docker does not"), "{said}");

    project.write(".bb/box-setup.sh", "sleep 1000");
    let (_, tried) = project.call(&["image", "try", "--timeout-seconds", "1"]);
    assert_eq!(tried["problem"], "draft's script was ended at its time limit of 1 s");
    until_pool_holds(rig, 0);
}

pub fn bad_scripts_and_settings_are_refused(rig: &Rig) {
    for (name, bytes) in [("good", &b"true"[..]), ("empty", b"\r\n"), ("latin-1", b"echo \xe9")] {
        fs::write(rig.scratch(name), bytes).unwrap();
    }
    for (name, flags, status, words) in [
        ("a", "--script-file /dev/zero", 2, "at most 256 KiB"),
        ("a", "--script-file empty", 2, "cannot be empty"),
        ("a", "--script-file latin-1", 2, "not UTF-8"),
        ("a", "--script-file missing", 1, "cannot read"),
        ("a", "--bake never", 2, "needs a script"),
        ("a", "--script-file good --kinds linux,plan9", 1, "kind \"plan9\""),
        ("a", "--script-file good --spares 11", 2, "at most 10 spares"),
        ("a", "--script-file good --timeout-seconds 0", 2, "time limit"),
        ("a", "--script-file good --project /nowhere", 2, "git repository"),
        ("standard", "--script-file good", 1, "BB Box's own"),
        ("../a", "--script-file good", 2, "must start with"),
    ] {
        let words_of = ["image", "set", name].into_iter().chain(flags.split(' '));
        rig.refused(&words_of.collect::<Vec<_>>(), status, words);
    }
    assert_eq!(rig.column(&["image", "list"], "name"), [""; 0]);
    rig.refused(&["acquire", "--image", "a"], 1, "no image \"a\"");
    rig.refused(&["images", "build", "local/a"], 1, "no image \"a\"");
}
