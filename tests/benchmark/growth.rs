//! How take, restore and fork change with a box's size, its snapshots, and a busy neighbour.

use std::process::Command;

use bb_box_tests::{Background, Call, Rig, enter_own_network};

use crate::contender::Contender;
use crate::figures::{Spread, timed, verdict};
use crate::jobs::{Job, Lane, Until, WRITE_WORK};
use crate::report;

const MOST_RATIO: f64 = 1.5;
const MOST_SNAPSHOTS: usize = 50;

const WRITE_BULK: &str = "head -c 10000000 /dev/urandom >/tmp/bytes
for n in {1..1000}; do mkdir -p bulk/$n; split -b 20000 -a 3 /tmp/bytes bulk/$n/; done";

const WRITE_HEAVILY: &str = "echo begun; while :; do head -c 2G /dev/zero >heavy; done";

pub fn compare(name: &str, rounds: usize) {
    enter_own_network();
    // A pool each, or the fresh box would share the others' troubles.
    let rigs = [(); 3].map(|()| Rig::up_here(&[]));
    let [fresh, large, many] = &rigs;
    rigs.iter().for_each(|rig| Contender::acquire(rig, name));

    eprintln!("Filling the large box");
    large.shell(name, WRITE_BULK);
    many.ok(&["option", "set", &format!("general.snapshots.perBox={MOST_SNAPSHOTS}")]);
    for number in 1..MOST_SNAPSHOTS {
        many.shell(name, WRITE_WORK);
        many.take(name, &format!("earlier-{number}"));
    }

    let mut lanes = rigs.each_ref().map(|rig| Lane::new(rig, name.to_owned()));
    // A take is so short that fewer rounds leave its ratio to chance.
    crate::race(&mut lanes, 3 * rounds, &crate::ALL_JOBS[1..], |_| {});
    assert_eq!(large.shell(name, "find bulk -type f | wc -l"), "500000");

    println!(
        "| Job | Fresh box | 10 GB in 500,000 files | Ratio | 50 snapshots | Ratio | Within {MOST_RATIO}x |"
    );
    println!("|---|--:|--:|--:|--:|--:|---|");
    for job in [Job::Take, Job::Restore, Job::Fork] {
        let [fresh, large, many] =
            lanes.each_ref().map(|lane| Spread::of(&lane.times[&(job, Until::Done)]));
        let (by_size, by_count) = (large.median / fresh.median, many.median / fresh.median);
        println!(
            "| {} | {fresh} | {large} | {by_size:.2}x | {many} | {by_count:.2}x | {} |",
            report::title(job, Until::Done),
            verdict(by_size.max(by_count) <= MOST_RATIO)
        );
    }
    beside_a_writer(fresh, name, rounds);
}

/// Ours, and btrfs's own snapshot of the same disk.
fn takes(rig: &Rig, name: &str, rounds: usize) -> [Spread; 2] {
    let id = rig.json(&["status", name])["id"].take();
    let disks = rig.pool().join("boxes").join(id.as_str().unwrap());
    let disk = disks.read_dir().unwrap().next().unwrap().unwrap().path().join("root");
    let (mut ours, mut raw, copy) = (Vec::new(), Vec::new(), rig.pool().join("raw"));
    for _ in 0..3 * rounds {
        rig.shell(name, WRITE_WORK);
        ours.push(timed(|| rig.take(name, "timed")));
        rig.delete(name, "timed");
        rig.shell(name, WRITE_WORK);
        raw.push(timed(|| {
            Call::ok(
                Command::new("btrfs").args(["subvolume", "snapshot", "-r"]).args([&disk, &copy]),
            )
        }));
        Call::ok(Command::new("btrfs").args(["subvolume", "delete", "--commit-after"]).arg(&copy));
    }
    [Spread::of(&ours), Spread::of(&raw)]
}

fn beside_a_writer(rig: &Rig, name: &str, rounds: usize) {
    eprintln!("Beside a box that writes");
    let [quiet, quiet_raw] = takes(rig, name, rounds);
    rig.acquire("writer");
    let writer = Background::start(&mut rig.command(&["run", "writer", WRITE_HEAVILY]));
    writer.wait_for("begun");
    let [busy, busy_raw] = takes(rig, name, rounds);
    println!("\n| A take | Alone | Beside a box that writes as fast as it can |\n|---|--:|--:|");
    println!("| BB Box | {quiet} | {busy} |\n| btrfs itself | {quiet_raw} | {busy_raw} |");
}
