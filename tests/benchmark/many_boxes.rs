//! One host as it fills with running boxes.

use bb_box_tests::Rig;

use crate::contender::Contender;
use crate::daemons::{self, DAEMONS, megabytes};
use crate::figures::{Spread, timed};
use crate::jobs::{AWAIT_BOOT, WRITE_WORK};
use crate::machine;

const STEP: usize = 10;
const SHOWN: [usize; 3] = [10, 50, 100];

pub fn measure(rounds: usize) {
    let rig = Rig::up();
    let acquire = |name: &str| {
        let took = timed(|| {
            rig.ok(&["acquire", "--name", name, "--cores=1", "--memory-gib=0.125"]);
            rig.ok(&["run", name, "--", "true"]);
        });
        rig.shell(name, AWAIT_BOOT);
        took
    };
    let available = || machine::megabytes("/proc/meminfo", "MemAvailable");
    acquire("first");
    rig.release("first");

    println!(
        "| Boxes | acquire | run `true` | take | restore | fork | release | Host memory a box, MB | Controller, MB | Agent, MB |"
    );
    println!("|--:|--:|--:|--:|--:|--:|--:|--:|--:|--:|");
    let before = available();
    for count in (STEP..=SHOWN[2]).step_by(STEP) {
        let acquires: Vec<_> =
            (count - STEP..count).map(|n| acquire(&format!("box-{n}"))).collect();
        if SHOWN.contains(&count) {
            let each = (before - available()) / count as f64;
            let [run, take, restore, fork, release] = time_jobs(&rig, "box-0", rounds);
            let [controller, agent] = DAEMONS.map(|daemon| megabytes(&rig, daemon, "VmRSS"));
            println!(
                "| {count} | {} | {run} | {take} | {restore} | {fork} | {release} | {each:.1} | {controller:.1} | {agent:.1} |",
                Spread::of(&acquires)
            );
        }
    }
    assert_eq!(rig.column(&["list"], "state"), ["ready"; SHOWN[2]]);
    println!();
    let small = Rig::up_here(&[]);
    small.acquire("only");
    daemons::print_idle(&[(&small, "with one box"), (&rig, "with 100 boxes")]);
}

fn time_jobs(rig: &Rig, name: &str, rounds: usize) -> [Spread; 5] {
    let first_command = |name| rig.ok(&["run", name, "--", "true"]);
    let mut times = [const { Vec::new() }; 5];
    for _ in 0..rounds {
        times[0].push(timed(|| first_command(name)));
        rig.shell(name, WRITE_WORK);
        times[1].push(timed(|| rig.take(name, "timed")));
        times[2].push(timed(|| (rig.restore(name, "timed"), first_command(name))));
        rig.shell(name, AWAIT_BOOT);
        times[3].push(timed(|| (rig.fork(name, "timed", "fork"), first_command("fork"))));
        rig.shell("fork", AWAIT_BOOT);
        times[4].push(timed(|| rig.release("fork")));
        rig.delete(name, "timed");
    }
    times.map(|times| Spread::of(&times))
}
