//! Compares all that an install has on the host with what it lists.

use std::fs;
use std::path::Path;
use std::time::{Duration, Instant};

use bb_box_tests::{Rig, tool};

use crate::text;

const DEADLINE: Duration = Duration::from_secs(60);

/// The host must come to hold the listed boxes, all running, the ready snapshots, and nothing else.
/// A stopped container is cleared away in the background, so this waits for that.
#[track_caller]
pub fn assert_none(rig: &Rig) {
    let mut boxes = rig.column(&["list"], "id");
    let listed = rig.json(&["snapshot", "list", "--all"]);
    let ready = listed.as_array().unwrap().iter().filter(|row| row["state"] == "ready");
    let mut snapshots: Vec<_> = ready.map(|row| text(&row["id"])).collect();
    boxes.sort();
    snapshots.sort();

    let began = Instant::now();
    loop {
        let found = differences(rig, &boxes, &snapshots);
        if found.is_empty() {
            return;
        }
        assert!(began.elapsed() < DEADLINE, "the host and the lists differ: {found:#?}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

fn differences(rig: &Rig, boxes: &[String], snapshots: &[String]) -> Vec<String> {
    let mut found = Vec::new();
    let mut expect_owners = |folder: &Path, owners: &[String]| {
        let names = folders_in(folder);
        // A container and its cgroup are named `<box>-<boot>`.
        if !names.iter().map(|name| name.split('-').next().unwrap()).eq(owners) {
            found.push(format!("{} holds {names:?}, for {owners:?}", folder.display()));
        }
    };
    let pool = rig.pool();
    expect_owners(&pool.join("boxes"), boxes);
    expect_owners(&pool.join("snapshots"), snapshots);
    expect_owners(&pool.with_file_name("containers"), boxes);
    for hierarchy in hierarchies() {
        expect_owners(&Path::new(&hierarchy).join(format!("bb-box-{}", rig.install_id())), boxes);
    }

    let mut expect_count = |what: &str, lines: Vec<String>, count: usize| {
        if lines.len() != count {
            found.push(format!("there should be {count} {what}: {lines:?}"));
        }
    };
    for id in boxes {
        expect_count(&format!("disk of {id}"), folders_in(&pool.join("boxes").join(id)), 1);
    }
    let subvolumes = lines(&tool(&format!("btrfs subvolume list {}", pool.display())));
    expect_count("subvolumes, with the image", subvolumes, boxes.len() + snapshots.len() + 1);
    // The network namespace is this test's own.
    let links = lines(&tool("ip -brief link show type veth"));
    expect_count("links", links, boxes.len());
    found
}

fn hierarchies() -> Vec<String> {
    lines(&tool("findmnt --raw --noheadings --output=TARGET --types=cgroup,cgroup2"))
}

fn lines(text: &str) -> Vec<String> {
    text.lines().map(str::to_owned).collect()
}

fn folders_in(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let folders = entries.filter(|entry| entry.path().is_dir());
    let mut names: Vec<_> = folders.map(|entry| entry.file_name().into_string().unwrap()).collect();
    names.sort();
    names
}
