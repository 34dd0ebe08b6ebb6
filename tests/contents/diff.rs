use std::collections::BTreeSet;

use bb_box_tests::{Rig, tool};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use crate::{disk_of, id_of, names_in, survey};

/// As "change path".
fn diff(rig: &Rig, arguments: &[&str]) -> Vec<String> {
    let changes = rig.json(&[&["snapshot", "diff", "fox"], arguments].concat());
    let line = |one: &serde_json::Value| {
        format!("{} {}", one["change"].as_str().unwrap(), one["path"].as_str().unwrap())
    };
    changes.as_array().unwrap().iter().map(line).collect()
}

pub fn a_diff_finds_each_kind_of_change(rig: &Rig) {
    rig.run(
        "fox",
        "mkdir -p w/dir far && cd w && for f in gone sly mode touched same dir/in ../far/first; do echo old >$f; done
         ln ../far/first second && truncate -s 1T holes",
    );
    rig.take("fox", "kinds");
    assert_eq!(diff(rig, &["kinds", "--path", "w"]), [""; 0]);
    rig.run(
        "fox",
        "cd w && rm gone && echo new >new && chmod 600 mode && touch touched && echo old >same && mv dir moved
         touch -r sly /tmp/time && echo new | dd of=sly conv=notrunc status=none && touch -r /tmp/time sly
         echo more >>../far/first && printf x | dd of=holes bs=1 seek=900G conv=notrunc status=none",
    );
    let expected = [
        "removed dir",
        "removed dir/in",
        "removed gone",
        "changed holes",
        "changed mode",
        "added moved",
        "added moved/in",
        "added new",
        "changed second",
        "changed sly",
    ]
    .map(|line| line.replace(' ', " /home/box/w/"));
    assert_eq!(diff(rig, &["kinds", "--path", "w"]), expected);
    assert_eq!(
        diff(rig, &["kinds", "--path", "/home/box/w/moved/in"]),
        ["added /home/box/w/moved/in"]
    );
    let all = diff(rig, &["kinds"]);
    assert!(
        expected.iter().all(|line| all.contains(line))
            && all.contains(&"changed /home/box/far/first".to_owned())
    );

    rig.take("fox", "later");
    assert_eq!(diff(rig, &["kinds", "later", "--path", "w"]), expected);
    assert_eq!(diff(rig, &["later", "kinds", "--path", "w/new"]), ["removed /home/box/w/new"]);
    assert_eq!(diff(rig, &["later", "later"]), [""; 0]);
    rig.refused(
        &["snapshot", "diff", "fox", "kinds", "--path", "wrong"],
        1,
        "/home/box/wrong is on neither side",
    );
    rig.refused(&["snapshot", "diff", "fox", "kinds", "none"], 1, "has no snapshot");
    assert!(names_in(&rig.pool().join("scratch")).is_empty());
    rig.run("fox", "rm -r w far");
}

/// Seeded edits, with a restore among them, so that some pairs do not descend from each other.
pub fn a_diff_agrees_with_a_full_comparison(rig: &Rig) {
    let mut rng = StdRng::seed_from_u64(11);
    let mut edit = || {
        let [one, other] = [(); 2].map(|()| {
            let parts: Vec<_> = (0..rng.random_range(1..4))
                .map(|_| *["a", "b", "c"].choose(&mut rng).unwrap())
                .collect();
            parts.join("/")
        });
        match rng.random_range(0..12) {
            0..3 => format!("mkdir -p {one}"),
            3..6 => format!("echo {} >{one}", rng.random_range(0..3)),
            6 | 7 => format!("mv -T {one} {other}"),
            8 => format!(
                "mv -T {one} swap && {{ mv -T {other} {one}; mv -T swap {other} || rm -r swap; }}"
            ),
            9 => format!("ln -fT {one} {other}"),
            10 => format!("chmod {} {one}", [700, 755].choose(&mut rng).unwrap()),
            _ => format!("rm -r {one}; ln -sT {other} {other}"),
        }
    };
    let mut snapshots = Vec::new();
    for round in 0..5 {
        if round == 3 {
            rig.restore("fox", id_of(&snapshots[0]));
        }
        let script: Vec<_> = (0..40).map(|_| edit()).collect();
        rig.run(
            "fox",
            &format!("mkdir -p r && cd r; {{ {}; }} 2>/dev/null; true", script.join("; ")),
        );
        snapshots.push(rig.take("fox", "random"));
    }
    let mut seen = BTreeSet::new();
    for (before, after) in
        snapshots.iter().flat_map(|one| snapshots.iter().map(move |other| (one, other)))
    {
        let [old, new] =
            [before, after].map(|side| survey(&disk_of(&rig.pool(), side), "/home/box/r"));
        let judge = |path: &std::path::PathBuf| {
            let change = match (old.get(path), new.get(path)) {
                (None, _) => "added",
                (_, None) => "removed",
                (old, new) => (old != new).then_some("changed")?,
            };
            seen.insert(change);
            Some(format!("{change} {}", path.display()))
        };
        let paths: BTreeSet<_> = old.keys().chain(new.keys()).collect();
        let expected: Vec<_> = paths.into_iter().filter_map(judge).collect();
        assert_eq!(diff(rig, &[id_of(before), id_of(after), "--path", "r"]), expected);
    }
    assert_eq!(seen.len(), 3);
}

pub fn a_text_diff_applies(rig: &Rig) {
    rig.run(
        "fox",
        r"printf 'one\r\nt\rwo\nthree' >text; printf 'a\0' >binary; head -c 5M /dev/zero >large",
    );
    rig.take("fox", "text");
    rig.run("fox", r"printf 'one\r\n2\nthree!' >text; printf 'b\0' >binary; echo hello >fresh");
    let text = |path| ["snapshot", "diff", "fox", "text", "--path", path, "--text"];

    let (old, patch) = (rig.scratch("old"), rig.scratch("patch"));
    rig.ok(&["snapshot", "get", "fox", "text", "text", "--to", old.to_str().unwrap()]);
    std::fs::write(&patch, rig.call(&text("text")).stdout).unwrap();
    tool(&format!("patch --binary {} {}", old.display(), patch.display()));
    assert_eq!(std::fs::read_to_string(old).unwrap(), "one\r\n2\nthree!");

    assert_eq!(
        rig.ok(&text("fresh")),
        "--- /dev/null\n+++ b/home/box/fresh\n@@ -0,0 +1 @@\n+hello"
    );
    assert_eq!(rig.json(&text("binary"))["binary"], true);
    rig.refused(&text("large"), 1, "larger than 4 MiB");
    rig.refused(&text("/etc"), 1, "is not a file");
}
