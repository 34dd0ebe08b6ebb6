//! `bb-box copy`.

use std::fs;
use std::process::Command;

use bb_box_tests::{Call, Rig, cases};

const MAKE_TREE: &str = "set -e; umask 022; mkdir -p tree/empty 'tree/a b'; cd tree
    seq 300000 >'a b/é'; echo x >script; chmod 755 script; echo y >setuid; chmod 6755 setuid
    echo z >read-only; chmod 400 read-only; ln -s script near; ln -s /etc/passwd far; mkfifo fifo";

const DESCRIBE_TREE: &str = "cd copied && find . -mindepth 1 -printf '%P %y %m %l\\n' | LC_ALL=C sort && seq 300000 | cmp - 'a b/é'";

const COPIED_TREE: &str = "a b d 755 \na b/é f 644 \nempty d 755 \nfar l 777 /etc/passwd\n\
    near l 777 script\nread-only f 400 \nscript f 755 \nsetuid f 755 ";

#[test]
fn copy_moves_files_and_nothing_that_could_harm() {
    let rig = Rig::up();
    rig.acquire("one");
    cases!(rig;
        a_tree_goes_in_without_setuid_bits_or_fifos,
        a_tree_comes_out_without_setuid_bits_or_fifos,
        a_file_gets_a_new_name_or_goes_into_a_folder,
        a_link_from_an_earlier_copy_leads_no_later_one_outside,
        a_source_or_target_that_cannot_be_used_is_named,
    );
}

fn on_host(rig: &Rig, script: &str) -> String {
    Call::ok(Command::new("bash").args(["-c", script]).current_dir(rig.scratch("")))
}

#[track_caller]
fn copy_leaving_out_a_fifo(rig: &Rig, from: &str, to: &str) {
    let call = rig.call(&["copy", from, to]);
    assert!(
        call.status == 0 && call.stderr.contains("Left out") && call.stderr.contains("fifo"),
        "{call:#?}"
    );
}

fn a_tree_goes_in_without_setuid_bits_or_fifos(rig: &Rig) {
    on_host(rig, MAKE_TREE);
    copy_leaving_out_a_fifo(rig, "tree", "one:copied");
    assert_eq!(rig.run("one", DESCRIBE_TREE), COPIED_TREE);
    assert_eq!(rig.run("one", "find copied -printf '%u:%g\\n' | sort -u"), "box:box");
}

fn a_tree_comes_out_without_setuid_bits_or_fifos(rig: &Rig) {
    rig.run("one", MAKE_TREE);
    copy_leaving_out_a_fifo(rig, "one:tree", "copied");
    assert_eq!(on_host(rig, DESCRIBE_TREE), COPIED_TREE);
}

fn a_file_gets_a_new_name_or_goes_into_a_folder(rig: &Rig) {
    fs::write(rig.scratch("note"), "text").unwrap();
    for to in ["one:", "one:renamed", "one:/tmp", "one:renamed"] {
        rig.ok(&["copy", "note", to]);
    }
    assert_eq!(rig.run("one", "cat note renamed /tmp/note"), "texttexttext");
    rig.ok(&["copy", "one:~/renamed", "."]);
    assert_eq!(fs::read_to_string(rig.scratch("renamed")).unwrap(), "text");
}

fn a_link_from_an_earlier_copy_leads_no_later_one_outside(rig: &Rig) {
    on_host(rig, "mkdir outside target; echo mine >outside/file");
    let outside = rig.scratch("outside").display().to_string();
    for (name, later) in
        [("folder", "mkdir folder; echo box >folder/file"), ("file", "echo box >file")]
    {
        let to = if name == "file" { format!("{outside}/file") } else { outside.clone() };
        rig.run("one", &format!("rm -rf out; mkdir out; ln -s {to} out/{name}"));
        rig.ok(&["copy", "one:out", "target"]);
        assert!(rig.scratch("target/out").join(name).is_symlink());
        rig.run("one", &format!("cd out; rm {name}; {later}"));
        // Replacing the link and refusing the copy are both safe.
        rig.call(&["copy", "one:out", "target"]);
        rig.call(&["copy", &format!("one:out/{name}"), "target/out"]);
        assert_eq!(on_host(rig, "ls outside; cat outside/file"), "file\nmine", "{name}");
    }
}

fn a_source_or_target_that_cannot_be_used_is_named(rig: &Rig) {
    rig.refused(&["copy", "one:absent", "made"], 1, "absent");
    rig.refused(&["copy", "absent", "one:made"], 1, "absent");
    rig.refused(&["copy", "one:/etc/shadow", "made"], 1, "shadow");
    assert!(!rig.scratch("made").exists() && !rig.succeeds("one", "test -e made"));
    rig.refused(&["copy", "note", "one:/etc/note"], 1, "Permission denied");
    rig.refused(&["copy", "note", "nobody:"], 1, "nobody");
    rig.refused(&["copy", "note", "other"], 2, "exactly one side");
}
