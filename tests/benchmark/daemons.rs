//! What a rig's controller and agent use of the machine.

use std::fs;
use std::time::Duration;

use bb_box_tests::Rig;

use crate::figures::verdict;
use crate::machine;

pub const DAEMONS: [&str; 2] = ["controller", "agent"];

/// Long enough for each box to have been measured once, after its last write.
const SETTLING: Duration = Duration::from_secs(150);
/// Takes in one sweep.
const IDLE_TIME: Duration = Duration::from_secs(180);
const TICK: Duration = Duration::from_millis(10);
const MOST_IDLE_PERCENT: f64 = 0.1;

fn folder(rig: &Rig, daemon: &str) -> String {
    format!("/proc/{}", rig.pid_of(daemon).unwrap().as_raw_nonzero())
}

/// `key` is VmRSS for the resident memory now, or VmHWM for the most so far.
pub fn megabytes(rig: &Rig, daemon: &str, key: &str) -> f64 {
    machine::megabytes(&format!("{}/status", folder(rig, daemon)), key)
}

pub fn open_files(rig: &Rig, daemon: &str) -> usize {
    fs::read_dir(folder(rig, daemon) + "/fd").unwrap().count()
}

/// With that of the programs that it has run.
fn processor_time(rig: &Rig, daemon: &str) -> Duration {
    let status = fs::read_to_string(folder(rig, daemon) + "/stat").unwrap();
    let user_and_system = status.split(' ').skip(13).take(4);
    TICK * user_and_system.map(|ticks| ticks.parse::<u32>().unwrap()).sum()
}

/// Each install with its circumstances, all over the same minutes.
pub fn print_idle(rigs: &[(&Rig, &str)]) {
    std::thread::sleep(SETTLING);
    let all = rigs.iter().flat_map(|rig| DAEMONS.map(|daemon| (rig, daemon)));
    let before: Vec<_> =
        all.clone().map(|((rig, _), daemon)| processor_time(rig, daemon)).collect();
    std::thread::sleep(IDLE_TIME);
    for (((rig, circumstances), daemon), before) in all.zip(before) {
        let percent = (processor_time(rig, daemon) - before).div_duration_f64(IDLE_TIME) * 100.0;
        println!(
            "- Idle {circumstances}, the {daemon} holds {:.1} MB and uses {percent:.2}% of a core (target: under {MOST_IDLE_PERCENT}%, {}).",
            megabytes(rig, daemon, "VmRSS"),
            verdict(percent < MOST_IDLE_PERCENT)
        );
    }
}
