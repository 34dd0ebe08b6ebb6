use std::fs;
use std::os::unix::fs::MetadataExt;

use bb_box_tests::{Background, Call, Rig, wait_until};

use crate::{disk_of, id_of, names_in, survey};

fn get<'a>(snapshot: &'a str, path: &'a str, rest: &[&'a str]) -> Vec<&'a str> {
    [&["snapshot", "get", "fox", snapshot, path], rest].concat()
}

pub fn odd_names_stay_text(rig: &Rig) {
    rig.run("fox", "mkdir odd");
    rig.take("fox", "plain");
    rig.run("fox", r"echo inside >odd/$'\e[2J\n\xff' && ln -s $'\e]0;title\a' odd/link");
    rig.take("fox", "odd");

    let changes = rig.ok(&["snapshot", "diff", "fox", "plain", "odd", "--path", "odd"]);
    assert_eq!(changes, "added    /home/box/odd/\\x1b[2J\\x0a\\xff\nadded    /home/box/odd/link");
    let listing = rig.ok(&["snapshot", "files", "fox", "odd", "odd"]);
    assert!(
        listing.contains(r"link -> \x1b]0;title\x07") && !listing.contains('\x1b'),
        "{listing}"
    );
    let in_json = &rig.column(&["snapshot", "files", "fox", "odd", "odd"], "path")[0];
    for name in [r"odd/\x1b[2J\x0a\xff", in_json] {
        rig.ok(&get("odd", name, &["--to", "odd-copy"]));
        assert_eq!(fs::read_to_string(rig.scratch("odd-copy")).unwrap(), "inside\n");
        fs::remove_file(rig.scratch("odd-copy")).unwrap();
    }
}

pub fn links_lead_nowhere_outside(rig: &Rig) {
    let outside = rig.scratch("outside");
    fs::create_dir(&outside).unwrap();
    fs::write(outside.join("file"), "the host's").unwrap();
    let (far, up) = (outside.to_str().unwrap(), "../".repeat(20));
    rig.run("fox", &format!("mkdir -p l/real && echo box >l/real/file && ln -s {far} l/far && ln -s {up}{far} l/up && ln -s /home/box/l/real l/own && mkfifo l/fifo"));
    rig.take("fox", "links");

    for path in ["l/far/file", "l/up/file", &format!("{up}{far}/file")] {
        rig.refused(&get("links", path, &["--to", "leak"]), 1, "is not in the snapshot");
        rig.refused(&["snapshot", "files", "fox", "links", path], 1, "is not in the snapshot");
        rig.refused(
            &["snapshot", "diff", "fox", "links", "--text", "--path", path],
            1,
            "on neither side",
        );
    }
    rig.refused(&get("links", "l/fifo", &["--to", "leak"]), 1, "FIFO");
    assert!(!rig.scratch("leak").exists());
    assert_eq!(
        rig.column(&["snapshot", "files", "fox", "links", "l/own"], "path"),
        ["/home/box/l/real/file"]
    );
    rig.ok(&get("links", "l", &["--to", "links"]));
    assert_eq!(fs::read_link(rig.scratch("links/far")).unwrap(), outside);

    rig.run("fox", &format!("rm -r l/real && ln -s {far} l/real"));
    rig.refused(
        &get("links", "l/real/file", &["--in-place"]),
        1,
        "/home/box/l/real is no longer a folder",
    );
    rig.ok(&get("links", "l", &["--in-place"]));
    assert_eq!(rig.run("fox", "test ! -L l/real && cat l/real/file"), "box");
    assert_eq!(names_in(&outside), ["file"]);
    assert_eq!(fs::read_to_string(outside.join("file")).unwrap(), "the host's");
}

pub fn files_are_read_with_nothing_booted(rig: &Rig) {
    rig.run(
        "fox",
        "mkdir -p out/deep && seq 200000 >out/deep/long && sudo install -m 4750 /dev/null out/suid",
    );
    rig.take("fox", "out");
    rig.ok(&["stop", "fox"]);
    let listed = rig.json(&["snapshot", "files", "fox", "out", "out"]);
    assert_eq!((&listed[0]["kind"], &listed[0]["uid"]), (&"folder".into(), &1000.into()));
    assert_eq!((&listed[1]["mode"], &listed[1]["uid"]), (&"4750".into(), &0.into()));
    assert!(rig.column(&["snapshot", "files", "fox", "out"], "path").contains(&"/etc".to_owned()));

    rig.ok(&get("out", "~/out", &["--to", "."]));
    assert_eq!(fs::read_to_string(rig.scratch("out/deep/long")).unwrap().lines().count(), 200_000);
    assert_eq!(rig.scratch("out/suid").metadata().unwrap().mode() & 0o7777, 0o750);
    rig.refused(&get("out", "out", &[]), 2, "--in-place");
    assert_eq!(rig.state_of("fox"), "stopped");
    rig.ok(&["start", "fox"]);
}

pub fn files_go_back_in_place(rig: &Rig) {
    rig.run(
        "fox",
        "mkdir -p p/lost/deep p/was-folder && cd p && for f in edited same was-file lost/deep/file; do echo old >$f; done
         ln -s edited link && mkfifo lost/fifo && sudo install -o 7 -g 8 -m 6711 edited owned",
    );
    let good = rig.take("fox", "good");
    let boot = "cat /proc/1/stat | cut -d' ' -f22; stat -c %i p/same";
    let before = rig.run("fox", boot);
    rig.run(
        "fox",
        "cd p && echo new >edited && rm -rf lost was-* link owned && mkdir -p was-file/in && echo new >was-folder && echo new >added",
    );

    rig.ok(&get("good", "p/lost/deep/file", &["--in-place"]));
    assert_eq!(rig.run("fox", "cat p/lost/deep/file p/edited; stat -c %U p/lost"), "old\nnew\nbox");
    let report = rig.json(&get("good", "p", &["--in-place"]));
    assert_eq!(
        rig.run("fox", boot),
        before,
        "the box runs on, and an unchanged file is left alone"
    );
    assert_eq!(
        rig.run("fox", "cat p/added && rm p/added && stat -c '%u %g %a' p/owned"),
        "new\n7 8 6711"
    );
    let [then, now] = [good, rig.take("fox", "mended")]
        .map(|side| survey(&disk_of(&rig.pool(), &side), "/home/box/p"));
    assert_eq!(now, then);

    rig.ok(&get(id_of(&report["undo"]), "p/edited", &["--in-place"]));
    assert_eq!(rig.run("fox", "cat p/edited"), "new");
    assert!(rig.ok(&["log", "fox"]).contains("Put /home/box/p back from \"good\""));
    rig.refused(&get("good", "/", &["--in-place"]), 1, "snapshot restore");
}

pub fn putting_back_pushes_out_only_checkpoints(rig: &Rig) {
    let ids = |checkpoint: bool| -> Vec<String> {
        let all = rig.json(&["snapshot", "list", "fox"]);
        let wanted = all.as_array().unwrap().iter().filter(|one| one["checkpoint"] == checkpoint);
        wanted.map(|one| id_of(one).to_owned()).collect()
    };
    rig.ok(&["option", "set", "general.snapshots.perBox=1"]);
    let (others, checkpoints) = (ids(false), ids(true));
    assert_eq!(checkpoints.len(), 3);

    rig.refused(&get("good", "missing", &["--in-place"]), 1, "nothing was put back");
    assert_eq!(ids(true), checkpoints);
    rig.ok(&get(&checkpoints[0], "p/edited", &["--in-place"]));
    let after = ids(true);
    assert_eq!(
        (&after[..2], after.len()),
        (&[checkpoints[0].clone(), checkpoints[2].clone()][..], 3)
    );
    assert_eq!(ids(false), others);
    rig.ok(&["option", "set", "general.snapshots.perBox=20"]);
}

/// Puts `path` back from a new snapshot after `spoil`. `meanwhile` runs after the checkpoint,
/// and the writing waits until it drops what it is given.
fn put_back_around(
    rig: &Rig,
    path: &str,
    spoil: impl FnOnce(),
    meanwhile: impl FnOnce(fs::File),
) -> Call {
    let from = rig.take("fox", path);
    spoil();
    // The host waits for this lock before it reads the snapshot.
    let gate = fs::File::open(disk_of(&rig.pool(), &from).parent().unwrap()).unwrap();
    gate.lock().unwrap();
    let begun =
        || fs::read_to_string(rig.home().join("agent.log")).unwrap().matches(": PutBack").count();
    let before = begun();
    std::thread::scope(|scope| {
        let call = scope.spawn(|| rig.call(&get(id_of(&from), path, &["--in-place"])));
        wait_until("the host is to write", || begun() > before);
        meanwhile(gate);
        call.join().unwrap()
    })
}

pub fn putting_back_loses_no_later_write(rig: &Rig) {
    rig.run(
        "fox",
        "mkdir late && cd late && for f in edited made open quiet was-file; do echo old >$f; done",
    );
    let mut writer = None;
    let spoil = || {
        rig.run("fox", "cd late && rm made was-file && mkdir was-file && echo bad | tee edited quiet was-file/saved");
        let script =
            "exec 3>late/open; echo opened; until [ -e go ]; do sleep 0.02; done; echo last >&3";
        writer
            .insert(Background::start(&mut rig.command(&["run", "fox", script])))
            .wait_for("opened");
    };
    let write = "cd late && echo new | tee edited made was-file/added && touch -r quiet edited";
    let call = put_back_around(rig, "late", spoil, |_gate| drop(rig.run("fox", write)));
    assert!(
        call.status == 0 && call.stderr.contains("aside: /home/box/late/edited.bb-box-"),
        "{call:#?}"
    );

    rig.run("fox", "touch go");
    assert_eq!(writer.unwrap().status(), Some(0));
    let all = rig
        .run("fox", r"cd late && grep -r . | sed -E 's/bb-box-\w+/aside/' | LC_ALL=C sort | xargs");
    assert_eq!(
        all,
        "edited.aside:new edited:old made.aside:new made:old open.aside:last open:old quiet:old \
         was-file.aside/added:new was-file:old"
    );
}

pub fn a_put_back_is_not_begun_again_after_a_crash(rig: &Rig) {
    for (daemon, status, left) in [("controller", 0, "old"), ("agent", 75, "bad")] {
        let write = |text| drop(rig.run("fox", &format!("echo {text} >{daemon}")));
        write("old");
        let crash = |gate| {
            rig.kill(daemon);
            drop(gate);
            rig.ok(&["up"]);
        };
        let call = put_back_around(rig, daemon, || write("bad"), crash);
        assert_eq!(call.status, status, "{call:#?}");
        assert_eq!(rig.run("fox", &format!("cat {daemon}*")), left);
        let checkpoint = rig.column(&["snapshot", "list", "fox"], "id").pop().unwrap();
        assert!(call.stderr.contains(&checkpoint), "{call:#?}");
        rig.ok(&get(&checkpoint, daemon, &["--to", "saved"]));
        assert_eq!(fs::read_to_string(rig.scratch("saved")).unwrap(), "bad\n");
    }
}
