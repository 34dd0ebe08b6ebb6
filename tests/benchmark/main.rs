//! Times whole CLI calls of BB Box: beside LXD, or as its argument says. docs/performance.md describes
//! the method.

mod bb_box;
mod contender;
mod daemons;
mod engine;
mod figures;
mod floor;
mod growth;
mod jobs;
mod lxd;
mod machine;
mod many_boxes;
mod many_hosts;
mod report;
mod soak;
mod still_backend;
mod streams;

use std::num::NonZeroUsize;

use bb_box_tests::{DockerDaemon, Rig, enter_own_network, panic_at_next_call_if_interrupted};

use self::contender::Contender;
use self::engine::{Calls, Engine};
use self::floor::Floor;
use self::jobs::{Job, Lane};
use self::lxd::Lxd;

const ALL_JOBS: [Job; 7] =
    [Job::Acquire, Job::Run, Job::Take, Job::Restore, Job::Fork, Job::Release, Job::Delete];

fn main() {
    let rounds = std::env::var("BB_BOX_BENCH_ROUNDS").map_or(7, |text| {
        text.parse::<NonZeroUsize>().expect("BB_BOX_BENCH_ROUNDS must be 1 or more").get()
    });
    panic_at_next_call_if_interrupted();
    println!("{}.", machine::describe());
    println!("Times are in milliseconds: the median, with the fastest and the slowest.\n");

    let name = format!("bench-{:08x}", rand::random::<u32>());
    match std::env::args().nth(1).as_deref() {
        Some("lxd") => beside_lxd(&name, rounds),
        Some("docker") => beside_the_engine(rounds),
        Some("streams") => streams::compare(&name, rounds.min(3)),
        Some("growth") => growth::compare(&name, rounds),
        Some("boxes") => many_boxes::measure(rounds),
        Some("hosts") => many_hosts::measure(rounds),
        Some("soak") => soak::measure(),
        _ => panic!("run it through tests/benchmark/run.sh"),
    }
}

/// Each job runs in every lane in turn, and the lane that goes first changes every round.
fn race(lanes: &mut [Lane], rounds: usize, jobs: &[Job], mut after_round: impl FnMut(&[Lane])) {
    for round in 0..=rounds {
        eprintln!("Round {round} of {rounds}");
        for job in jobs {
            for turn in 0..lanes.len() {
                lanes[(round + turn) % lanes.len()].perform(*job);
            }
        }
        after_round(lanes);
        // It unpacked the images and warmed the caches.
        if round == 0 {
            lanes.iter_mut().for_each(|lane| lane.times.clear());
        }
    }
}

fn beside_the_engine(rounds: usize) {
    eprintln!("Starting Docker and BB Box");
    enter_own_network();
    let daemon = DockerDaemon::on_disk();
    daemon.import_standard_image();
    let rig = daemon.rig(&[&format!("linux-image={}", DockerDaemon::STANDARD)]);
    let (needed, least) = (Engine::new(&daemon, Calls::Needed), Engine::new(&daemon, Calls::Least));
    let contenders: [&dyn Contender; 3] = [&rig, &needed, &least];
    let mut lanes = contenders.map(|contender| Lane::on_docker(contender, "bench".to_owned()));
    race(&mut lanes, rounds, &ALL_JOBS, |lanes| lanes.iter().for_each(Lane::release_box));

    println!("Docker {}.\n", daemon.ok(&["version", "--format={{.Server.Version}}"]));
    report::print_overhead(&lanes[0].times, &lanes[1].times, &lanes[2].times);
}

fn beside_lxd(name: &str, rounds: usize) {
    eprintln!("Starting BB Box and LXD");
    let (rig, lxd, mut floor) = (Rig::up(), Lxd::start(name), Floor::new(name));
    floor.round();
    floor.times.clear();
    let mut lanes = [Lane::new(&rig, name.to_owned()), Lane::new(&lxd, name.to_owned())];
    race(&mut lanes, rounds, &ALL_JOBS, |lanes| {
        lanes.iter().for_each(Lane::release_box);
        floor.round();
    });

    println!("LXD {}.\n", lxd.version());
    report::print_times(&lanes[0].times, &lanes[1].times, &floor.times);
    println!();
    for (daemon, limit_mb) in [("agent", 15.0), ("controller", 30.0)] {
        report::print_memory(daemon, daemons::megabytes(&rig, daemon, "VmRSS"), limit_mb);
    }
}
