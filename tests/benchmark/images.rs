//! Times a box from a baked image beside a standard one, and one that runs the script at start.

use std::time::Instant;

use bb_box_tests::Rig;

const ROUNDS: usize = 31;
const MOST_RATIO: f64 = 1.1;

/// As much as a small toolchain: 5,000 files and 200 MB.
const SCRIPT: &str =
    "mkdir /opt/tools && cd /opt/tools && head -c 200M /dev/urandom | split --bytes=40K -a 4";

fn main() {
    let rig = Rig::up();
    std::fs::write(rig.scratch("setup.sh"), SCRIPT).unwrap();
    for (image, bake) in [("baked", "auto"), ("at-start", "never")] {
        rig.ok(&["image", "set", image, "--script-file", "setup.sh", "--bake", bake]);
    }
    rig.ok(&["images", "build", "baked"]);

    let median_of = |mut times: Vec<f64>| {
        times.sort_by(f64::total_cmp);
        times[times.len() / 2]
    };
    let time = |image: &str| {
        let began = Instant::now();
        rig.ok(&["acquire", "--name", "timed", "--image", image]);
        rig.ok(&["run", "timed", "--", "true"]);
        let took = began.elapsed().as_secs_f64() * 1e3;
        rig.succeeds("timed", "systemctl is-system-running --wait");
        rig.ok(&["release", "timed"]);
        took
    };
    let (standard, baked) = (0..ROUNDS).map(|_| (time("standard"), time("baked"))).unzip();
    let [standard, baked] = [standard, baked].map(median_of);
    let at_start = median_of((0..3).map(|_| time("at-start")).collect());
    let ratio = baked / standard;
    let verdict = if ratio <= MOST_RATIO { "met" } else { "**missed**" };
    println!(
        "Acquire and a first command, the median of {ROUNDS}: {standard:.0} ms for a standard box, and {baked:.0} ms from a baked image.\n\
         That is {ratio:.2}x (target: {MOST_RATIO}x at most, {verdict}). With its script at start it takes {at_start:.0} ms."
    );
}
