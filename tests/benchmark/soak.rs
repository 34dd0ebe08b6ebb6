//! What 5,000 operations leave behind.

use std::fs;
use std::path::Path;

use bb_box_tests::{Rig, tool, wait_until};

use crate::contender::Contender;
use crate::daemons::{DAEMONS, megabytes, open_files};

const OPERATIONS: usize = 5_000;
const OPERATIONS_A_CYCLE: usize = 20;
/// Until then, caches and SQLite's logs are still filling.
const WARM_CYCLES: usize = 25;

fn cycle(rig: &Rig) {
    rig.acquire("one");
    for name in ["a", "b", "c", "d"] {
        rig.run("one", "head -c 100K /dev/urandom >>work");
        rig.take("one", name);
    }
    rig.json(&["snapshot", "diff", "one", "a", "d"]);
    rig.ok(&["snapshot", "rename", "one", "d", "e"]);
    rig.json(&["snapshot", "files", "one", "e"]);
    rig.restore("one", "a");
    rig.fork("one", "b", "two");
    rig.run("two", "test -s work");
    ["b", "c", "e"].iter().for_each(|name| rig.delete("one", name));
    ["one", "two"].iter().for_each(|name| rig.release(name));
}

fn entries(folder: impl AsRef<Path>) -> f64 {
    fs::read_dir(folder).unwrap().count() as f64
}

fn holdings(rig: &Rig) -> Vec<(String, f64)> {
    let (pool, install) = (rig.pool().display().to_string(), rig.install_id());
    wait_until("the boxes' links have gone", || !tool("ip link").contains("bbx"));
    for what in ["filesystem", "subvolume", "filesystem"] {
        tool(&format!("btrfs {what} sync {pool}"));
    }
    rig.ok(&["sweep"]);

    let space = rustix::fs::statvfs(rig.pool()).unwrap();
    let uuid = tool(&format!("findmnt --noheadings --output UUID {pool}"));
    let file = |name: &str| rig.home().join(name).metadata().unwrap().len() as f64 / 1e6;
    let journal = rusqlite::Connection::open(rig.home().join("agent/journal.db")).unwrap();
    let commands = journal.query_row("SELECT count(*) FROM commands", [], |row| row.get(0));
    let own = |listing: &str| listing.lines().filter(|line| line.contains(&install)).count() as f64;
    let mut figures = Vec::new();
    for daemon in DAEMONS {
        figures.push((format!("The {daemon}'s memory, MB"), megabytes(rig, daemon, "VmRSS")));
        figures.push((format!("The {daemon}'s open files"), open_files(rig, daemon) as f64));
    }
    let others = [
        ("Mounts", own(&fs::read_to_string("/proc/self/mountinfo").unwrap())),
        ("Cgroups", own(&tool("find /sys/fs/cgroup -maxdepth 3 -type d"))),
        ("Quota groups", entries(format!("/sys/fs/btrfs/{uuid}/qgroups"))),
        ("Pool in use, MB", ((space.f_blocks - space.f_bfree) * space.f_frsize) as f64 / 1e6),
        ("Commands in the journal", commands.unwrap()),
        ("The journal, MB", file("agent/journal.db") + file("agent/journal.db-wal")),
        ("`snapshots.db`, MB", file("snapshots.db") + file("snapshots.db-wal")),
        ("Both logs, MB", file("agent.log") + file("controller.log")),
    ];
    figures.extend(others.map(|(name, figure)| (name.to_owned(), figure)));
    figures
}

pub fn measure() {
    let rig = Rig::up();
    (0..WARM_CYCLES).for_each(|_| cycle(&rig));
    let before = holdings(&rig);
    (0..OPERATIONS / OPERATIONS_A_CYCLE).for_each(|_| cycle(&rig));
    println!(
        "| | After {} operations | After {OPERATIONS} more |\n|---|--:|--:|",
        WARM_CYCLES * OPERATIONS_A_CYCLE
    );
    for ((name, before), (_, after)) in before.iter().zip(holdings(&rig)) {
        let rounded = |figure: f64| (figure * 10.0).round() / 10.0;
        println!("| {name} | {} | {} |", rounded(*before), rounded(after));
    }
}
