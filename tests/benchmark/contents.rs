//! Times eight forks beside one, an export and a move beside `btrfs send` through `zstd`, and a diff beside
//! `diff -rq`. Each is repeated on a box that keeps the run short; the large one is carried once.
//! `BB_BOX_BENCH_FILES` and `BB_BOX_BENCH_ROUNDS` make it smaller.

#[expect(dead_code, reason = "other benchmarks use the rest")]
mod figures;
mod machine;

use std::collections::HashSet;
use std::fs;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use bb_box_tests::{Call, Host, Rig, test_image};
use serde_json::Value;

use self::figures::{timed, verdict};

const FORKS: usize = 8;
const CHANGED: usize = 100;
const FILES_PER_FOLDER: usize = 1000;
const SEND: &str = r"`btrfs send \| zstd`";

fn setting(name: &str, default: usize) -> usize {
    std::env::var(name).map_or(default, |text| text.parse().expect(name))
}

fn milliseconds(work: impl FnOnce()) -> f64 {
    timed(work).as_secs_f64() * 1e3
}

/// The median of each column. A first round warms the caches.
fn medians<const N: usize>(mut round: impl FnMut() -> [f64; N]) -> [f64; N] {
    let rounds: Vec<_> = (0..=setting("BB_BOX_BENCH_ROUNDS", 3)).map(|_| round()).collect();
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

fn disk_of(rig: &Rig, snapshot: &Value) -> PathBuf {
    rig.pool().join("snapshots").join(snapshot["id"].as_str().unwrap()).join("root")
}

fn row(job: &str, ours: f64, beside: &str, peer: f64, most: f64) {
    let (ratio, is_met) = (ours / peer, verdict(ours <= most * peer));
    println!(
        "| {job} | {ours:.0} | {beside} | {peer:.0} | {ratio:.2}x as long | {most}x, {is_met} |"
    );
}

fn main() {
    let files = setting("BB_BOX_BENCH_FILES", 500_000);
    let rig = Rig::up();
    // First, or it could be placed on the other host.
    rig.acquire("fox");
    let far = Host::joined(&rig, "far", &["--image-archive", &test_image()]);
    rig.succeeds("fox", "systemctl is-system-running --wait");
    println!(
        "Milliseconds, as medians unless marked. The large box has {files} more files than the standard image.\n{}.\n",
        machine::describe()
    );
    println!("| Job | BB Box | Beside | Its time | Ratio | Target |\n|---|--:|---|--:|--:|---|");
    forks(&rig);
    let carrier = Carrier { rig: &rig, far: &far };
    let [export, send, send_and_receive, moved] = medians(|| {
        let disk = disk_of(&rig, &rig.take("fox", "carried"));
        let times = [
            carrier.export(),
            carrier.send(&disk),
            carrier.send_and_receive(&disk),
            carrier.r#move(),
        ];
        rig.ok(&["snapshot", "delete", "moved", "carried"]);
        [rig.pool(), far.pool()].iter().for_each(settle);
        times
    });
    row("export of the standard image", export, SEND, send, 1.5);
    row("move of it", moved, r"the same, into `zstd -d \| btrfs receive`", send_and_receive, 1.5);

    eprintln!("Writing {files} files");
    let folders = files.div_ceil(FILES_PER_FOLDER);
    rig.run("fox", &format!(
        "mkdir w && cd w && for d in $(seq {folders}); do mkdir $d; seq $((d*1000000)) $((d*1000000+{FILES_PER_FOLDER}*100-1)) | split -l 100 -a 3 -d - $d/; done"
    ));
    let before = rig.take("fox", "before");
    rig.run("fox", &format!("for n in $(seq {CHANGED}); do printf x | dd of=w/$((n*7%{folders}+1))/$(printf %03d $n) conv=notrunc status=none; done"));
    let after = disk_of(&rig, &rig.take("fox", "carried"));
    diffs(&rig, &[disk_of(&rig, &before), after.clone()]);
    row("export of the large box, once", carrier.export(), SEND, carrier.send(&after), 1.5);
    // For its memory. Receiving this many files with btrfs would take minutes more.
    println!("| move of it, once | {:.0} | | | | |\n", carrier.r#move());
    carrier.print_memory();
}

/// Waits until the kernel has freed what was deleted, so that it slows no later job.
fn settle(pool: &PathBuf) {
    shell(r#"btrfs -q filesystem sync "$1"; btrfs -q subvolume sync "$1""#, &[pool], 0);
}

fn forks(rig: &Rig) {
    rig.take("fox", "forked");
    let fork = |count: usize| {
        let (number, mut forks) = (count.to_string(), Vec::new());
        let took = milliseconds(|| {
            forks = rig.column(&["snapshot", "fork", "fox", "forked", "--count", &number], "id")
        });
        let mut machines = HashSet::new();
        for fork in &forks {
            machines.insert(rig.run(fork, "cat /etc/machine-id"));
            rig.ok(&["release", fork]);
        }
        assert_eq!(machines.len(), count);
        settle(&rig.pool());
        took
    };
    let [one, many] = medians(|| [fork(1), fork(FORKS)]);
    row(&format!("{FORKS} forks"), many, "one fork", one, 5.0);
}

fn diffs(rig: &Rig, [before, after]: &[PathBuf; 2]) {
    let diff = |sides: &[&str]| {
        let paths = rig.column(&[&["snapshot", "diff", "fox"], sides].concat(), "path");
        assert_eq!(paths.iter().filter(|path| path.starts_with("/home/box/w/")).count(), CHANGED);
    };
    let [between, now, peer] = medians(|| {
        [
            milliseconds(|| diff(&["before", "carried"])),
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

/// Carries fox's snapshot "carried". Each job ends once its result is durable, and gives its time.
struct Carrier<'a> {
    rig: &'a Rig,
    far: &'a Host,
}

impl Carrier<'_> {
    /// A call of the CLI, whose peak memory is added to a file.
    fn timed(&self, arguments: &[&str]) -> f64 {
        let measured = ["/usr/bin/time", "--format=%M", "--append", "--output=peaks"];
        milliseconds(|| drop(Call::ok(&mut self.rig.command_through(&measured, arguments))))
    }

    fn export(&self) -> f64 {
        let took = self.timed(&["snapshot", "export", "fox", "carried", "--to", "export"]);
        fs::remove_file(self.rig.scratch("export")).unwrap();
        took
    }

    fn r#move(&self) -> f64 {
        self.timed(&["snapshot", "move", "fox", "carried", "--host", "far", "--name", "moved"])
    }

    fn send(&self, disk: &PathBuf) -> f64 {
        let (script, file) =
            (r#"btrfs -q send "$1" | zstd -q >"$2"; sync "$2""#, self.rig.scratch("sent"));
        let took = milliseconds(|| shell(script, &[disk, &file], 0));
        fs::remove_file(file).unwrap();
        took
    }

    fn send_and_receive(&self, disk: &PathBuf) -> f64 {
        let script =
            r#"btrfs -q send "$1" | zstd -q | zstd -dq | btrfs -q receive "$2"; sync -f "$2""#;
        let folder = self.far.pool().join("scratch");
        let took = milliseconds(|| shell(script, &[disk, &folder], 0));
        shell(r#"btrfs -q subvolume delete "$1/root""#, &[&folder], 0);
        settle(&folder);
        took
    }

    fn print_memory(&self) {
        let kibibytes = |text: &str| text.trim().trim_end_matches(" kB").parse::<u32>().unwrap();
        let of_process =
            |pid: String| kibibytes(&machine::field(&format!("/proc/{pid}/status"), "VmHWM"));
        let of_daemon = |name| of_process(self.rig.pid_of(name).unwrap().as_raw_pid().to_string());
        let of_cli = fs::read_to_string(self.rig.scratch("peaks")).unwrap();
        for (program, peak) in [
            ("CLI", of_cli.lines().map(kibibytes).max().unwrap()),
            ("controller", of_daemon("controller")),
            ("sending agent", of_daemon("agent")),
            ("receiving agent", of_process(self.far.pid().to_string())),
        ] {
            let megabytes = f64::from(peak) * 1.024e-3;
            println!(
                "- The {program} held at most {megabytes:.0} MB (target: under 100 MB, {}).",
                verdict(megabytes < 100.0)
            );
        }
    }
}
