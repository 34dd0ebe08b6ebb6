//! Times whole CLI calls of BB Box beside LXD, or with the argument `docker` beside the Engine API.
//! docs/performance.md describes the method.

mod bb_box;
mod contender;
mod engine;
mod jobs;
mod lxd;
mod machine;
mod report;

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use bb_box_tests::{DockerDaemon, Rig, enter_own_network};
use signal_hook::consts::{SIGINT, SIGTERM};

use self::contender::Contender;
use self::engine::{Calls, Engine};
use self::jobs::{Job, Lane};
use self::lxd::Lxd;

const JOBS_ON_A_BOX: [Job; 6] =
    [Job::Run, Job::Take, Job::Restore, Job::Fork, Job::Release, Job::Delete];

fn main() {
    let rounds = std::env::var("BB_BOX_BENCH_ROUNDS").map_or(7, |text| {
        text.parse::<NonZeroUsize>().expect("BB_BOX_BENCH_ROUNDS must be 1 or more").get()
    });
    // A signal becomes a panic, so that both installs are removed.
    let interrupted = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGTERM] {
        signal_hook::flag::register(signal, Arc::clone(&interrupted)).unwrap();
    }
    let perform = |lane: &mut Lane, job| {
        assert!(!interrupted.load(Ordering::Relaxed), "interrupted");
        lane.perform(job);
    };

    if std::env::args().any(|argument| argument == "docker") {
        beside_the_engine(rounds, &perform);
    } else {
        beside_lxd(rounds, &perform);
    }
}

type Perform<'a> = &'a dyn Fn(&mut Lane, Job);

/// Each job runs in every lane in turn, and the lane that goes first changes every round.
fn race(lanes: &mut [Lane], rounds: usize, perform: Perform) {
    for round in 0..=rounds {
        eprintln!("Round {round} of {rounds}");
        for job in [Job::Acquire].into_iter().chain(JOBS_ON_A_BOX) {
            for turn in 0..lanes.len() {
                perform(&mut lanes[(round + turn) % lanes.len()], job);
            }
        }
        lanes.iter().for_each(Lane::release_box);
        // It unpacked the images and warmed the caches.
        if round == 0 {
            lanes.iter_mut().for_each(|lane| lane.times.clear());
        }
    }
}

fn beside_the_engine(rounds: usize, perform: Perform) {
    eprintln!("Starting Docker and BB Box");
    enter_own_network();
    let daemon = DockerDaemon::on_disk();
    daemon.import_standard_image();
    let rig = daemon.rig(&[&format!("linux-image={}", DockerDaemon::STANDARD)]);
    let (needed, least) = (Engine::new(&daemon, Calls::Needed), Engine::new(&daemon, Calls::Least));
    let contenders: [&dyn Contender; 3] = [&rig, &needed, &least];
    let mut lanes = contenders.map(|contender| Lane::on_docker(contender, "bench".to_owned()));
    race(&mut lanes, rounds, perform);

    println!(
        "Milliseconds: the median of {rounds}, with the fastest and the slowest. Docker {}.\n{}.\n",
        daemon.ok(&["version", "--format={{.Server.Version}}"]),
        machine::describe()
    );
    report::print_overhead(&lanes[0].times, &lanes[1].times, &lanes[2].times);
}

fn beside_lxd(rounds: usize, perform: Perform) {
    eprintln!("Starting BB Box and LXD");
    let name = format!("bench-{:08x}", rand::random::<u32>());
    let rig = Rig::up();
    let lxd = Lxd::start(&name);

    let mut lanes = [Lane::new(&rig, name.clone()), Lane::new(&lxd, name.clone())];
    race(&mut lanes, rounds, perform);

    eprintln!("Filling the large box");
    let mut large = Lane::new(&rig, name);
    large.acquire_large();
    for round in 1..=rounds {
        eprintln!("Large box, round {round} of {rounds}");
        JOBS_ON_A_BOX.into_iter().for_each(|job| perform(&mut large, job));
    }

    println!(
        "Milliseconds: the median of {rounds}, with the fastest and the slowest. LXD {}.\n{}.\n",
        lxd.version(),
        machine::describe()
    );
    report::print_times(&lanes[0].times, &lanes[1].times, &large.times);
    println!();
    for (daemon, limit_mb) in [("agent", 15.0), ("controller", 30.0)] {
        report::print_memory(daemon, bb_box::resident_memory(&rig, daemon), limit_mb);
    }
}
