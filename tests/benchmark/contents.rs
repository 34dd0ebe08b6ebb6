//! Times a diff beside `diff -rq`, and an export and a move beside `btrfs send` through `zstd`.
//! `BB_BOX_BENCH_FILES` and `BB_BOX_BENCH_ROUNDS` make it smaller.

mod machine;

use std::fs;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Instant;

use bb_box_tests::{Host, Rig, test_image};
use serde_json::Value;

const CHANGED: usize = 100;
const FILES_PER_FOLDER: usize = 1000;

fn setting(name: &str, default: usize) -> usize {
    std::env::var(name).map_or(default, |text| text.parse().expect(name))
}

fn milliseconds(work: impl FnOnce()) -> f64 {
    let began = Instant::now();
    work();
    began.elapsed().as_secs_f64() * 1e3
}

/// The median of each column. A first round warms the caches.
fn medians<const N: usize>(mut round: impl FnMut() -> [f64; N]) -> [f64; N] {
    let rounds: Vec<_> = (0..=setting("BB_BOX_BENCH_ROUNDS", 5)).map(|_| round()).collect();
    std::array::from_fn(|column| {
        let mut times: Vec<_> = rounds[1..].iter().map(|round| round[column]).collect();
        times.sort_by(f64::total_cmp);
        times[times.len() / 2]
    })
}

fn shell(script: &str, paths: &[&PathBuf], status: i32) {
    let mut bash = Command::new("bash");
    bash.args(["-o", "pipefail", "-ec", script, "bash"]).args(paths).stdout(Stdio::null());
    assert_eq!(bash.status().unwrap().code(), Some(status), "{script}");
}

fn verdict(is_met: bool) -> &'static str {
    if is_met { "met" } else { "**missed**" }
}

fn disk_of(rig: &Rig, snapshot: &Value) -> PathBuf {
    rig.pool().join("snapshots").join(snapshot["id"].as_str().unwrap()).join("root")
}

fn main() {
    let files = setting("BB_BOX_BENCH_FILES", 500_000);
    let rig = Rig::up();
    rig.acquire("fox");
    rig.succeeds("fox", "systemctl is-system-running --wait");
    eprintln!("Writing {files} files");
    let folders = files.div_ceil(FILES_PER_FOLDER);
    rig.run("fox", &format!(
        "mkdir w && cd w && for d in $(seq {folders}); do mkdir $d; seq $((d*1000000)) $((d*1000000+{FILES_PER_FOLDER}*100-1)) | split -l 100 -a 3 -d - $d/; done"
    ));
    let before = rig.take("fox", "before");
    rig.run("fox", &format!("for n in $(seq {CHANGED}); do printf x | dd of=w/$((n*7%{folders}+1))/$(printf %03d $n) conv=notrunc status=none; done"));
    let after = rig.take("fox", "after");

    println!(
        "Milliseconds, as medians, in a box with {files} more files than the standard image.\n{}.\n",
        machine::describe()
    );
    println!("| Job | BB Box | Beside | Its time | Ratio | Target |\n|---|--:|---|--:|--:|---|");
    diffs(&rig, &[disk_of(&rig, &before), disk_of(&rig, &after)]);
    exports_and_moves(&rig, &disk_of(&rig, &after));
}

fn diffs(rig: &Rig, [before, after]: &[PathBuf; 2]) {
    let diff = |sides: &[&str]| {
        let paths = rig.column(&[&["snapshot", "diff", "fox"], sides].concat(), "path");
        assert_eq!(paths.iter().filter(|path| path.starts_with("/home/box/w/")).count(), CHANGED);
    };
    let [between, now, peer] = medians(|| {
        [
            milliseconds(|| diff(&["before", "after"])),
            milliseconds(|| diff(&["before"])),
            milliseconds(|| {
                shell(r#"diff -rq --no-dereference "$1/home" "$2/home""#, &[before, after], 1)
            }),
        ]
    });
    for (job, ours) in [("diff of two snapshots", between), ("diff against the box now", now)] {
        let (ratio, is_met) = (peer / ours, ours < 300.0 && peer >= 10.0 * ours);
        println!(
            "| {job} | {ours:.0} | `diff -rq` | {peer:.0} | {ratio:.0}x faster | 300 ms and 10x, {} |",
            verdict(is_met)
        );
    }
}

fn exports_and_moves(rig: &Rig, disk: &PathBuf) {
    let far = Host::joined(rig, "far", &["--image-archive", &test_image()]);
    let received = far.pool().join("scratch");
    let (file, peak) = (rig.scratch("export"), rig.scratch("peak"));
    let timed = ["/usr/bin/time", "--format=%M", "--output", peak.to_str().unwrap()];

    let [export, send, moved, send_and_receive] = medians(|| {
        let mut command =
            rig.command_through(&timed, &["snapshot", "export", "fox", "after", "--to", "export"]);
        let export = milliseconds(|| drop(bb_box_tests::Call::ok(&mut command)));
        fs::remove_file(&file).unwrap();
        let send = milliseconds(|| {
            shell(r#"btrfs -q send "$1" | zstd -q >"$2"; sync "$2""#, &[disk, &file], 0)
        });
        fs::remove_file(&file).unwrap();

        rig.take("fox", "moving");
        let moved = milliseconds(|| {
            drop(rig.ok(&["snapshot", "move", "fox", "moving", "--host", "far", "--name", "moved"]))
        });
        rig.ok(&["snapshot", "delete", "moved", "moving"]);
        shell(r#"btrfs -q subvolume sync "$1""#, &[&received], 0);
        let script =
            r#"btrfs -q send "$1" | zstd -q | zstd -dq | btrfs -q receive "$2"; sync -f "$2""#;
        let send_and_receive = milliseconds(|| shell(script, &[disk, &received], 0));
        shell(
            r#"btrfs -q subvolume delete "$1/root"; btrfs -q subvolume sync "$1""#,
            &[&received],
            0,
        );
        [export, send, moved, send_and_receive]
    });
    for (job, ours, beside, peer) in [
        ("export", export, r"`btrfs send \| zstd`", send),
        ("move", moved, r"the same, into `zstd -d \| btrfs receive`", send_and_receive),
    ] {
        println!(
            "| {job} | {ours:.0} | {beside} | {peer:.0} | {:.2}x as long | 1.5x, {} |",
            ours / peer,
            verdict(ours <= 1.5 * peer)
        );
    }

    println!();
    let of_process = |pid: String| machine::field(&format!("/proc/{pid}/status"), "VmHWM");
    let of_daemon = |name| of_process(rig.pid_of(name).unwrap().as_raw_pid().to_string());
    for (program, kibibytes) in [
        ("CLI", fs::read_to_string(peak).unwrap()),
        ("controller", of_daemon("controller")),
        ("sending agent", of_daemon("agent")),
        ("receiving agent", of_process(far.pid().to_string())),
    ] {
        let megabytes = kibibytes.trim().trim_end_matches(" kB").parse::<f64>().unwrap() * 1.024e-3;
        println!(
            "- The {program} held at most {megabytes:.0} MB (target: under 100 MB, {}).",
            verdict(megabytes < 100.0)
        );
    }
}
