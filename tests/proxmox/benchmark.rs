//! Times what can be timed without a node, and prints it as Markdown: the mount of a live snapshot
//! with and without the multi-mount step, and each operation's time beyond the node's. The argument
//! `operations` leaves the first out.

#[expect(dead_code, reason = "other benchmarks use the rest")]
#[path = "../benchmark/figures.rs"]
mod figures;
#[allow(dead_code, reason = "the tests use the rest")]
mod site;
#[allow(dead_code, unused_imports, reason = "the tests use the rest")]
mod stand_in;

use std::fs::{self, File};
use std::process::Command;
use std::time::{Duration, Instant};

use bb_box_backends::proxmox::multi_mount::clear_mark;
use bb_box_tests::{Call, tool};

use self::figures::{timed, verdict};
use self::site::{LXC, Site};
use self::stand_in::Busy;

const ROUNDS: usize = 9;
const TARGET: Duration = Duration::from_millis(100);

fn main() {
    if std::env::args().all(|word| word != "operations") {
        mounts();
    }
    operations();
}

fn mounts() {
    let scratch = tempfile::tempdir_in("/var/tmp").unwrap();
    let [live, marked, cleared, folder] =
        ["live", "marked", "cleared", "folder"].map(|name| scratch.path().join(name));
    let mount = |image: &std::path::Path| {
        drop(tool(&format!("mount -o loop {} {}", image.display(), folder.display())))
    };
    let unmount = || drop(tool(&format!("umount {}", folder.display())));
    fs::create_dir(&folder).unwrap();
    tool(&format!("mkfs.ext4 -q -O mmp {} 256M", live.display()));
    mount(&live);
    fs::write(folder.join("file"), vec![1; 5 << 20]).unwrap();
    rustix::fs::syncfs(File::open(&folder).unwrap()).unwrap();
    for copy in [&marked, &cleared] {
        tool(&format!("cp --sparse=always {} {}", live.display(), copy.display()));
        File::open(copy).unwrap().sync_all().unwrap();
    }
    unmount();

    let without = timed(|| mount(&marked));
    unmount();
    let with = timed(|| {
        clear_mark(&cleared).unwrap();
        mount(&cleared);
    });
    unmount();
    println!("| Mounting a live snapshot | Time |\n|---|---|");
    println!(
        "| As Proxmox does | {without:.1?} |\n| With the step, which is counted | {with:.0?} |"
    );
    println!("| Ratio | {:.0} |\n", without.div_duration_f64(with));
}

fn median<T: Ord>(all: impl IntoIterator<Item = T>) -> T {
    let mut all = Vec::from_iter(all);
    all.sort();
    all.swap_remove(all.len() / 2)
}

/// How long a bare run of one of the stand-in's tools takes, before and after it asks what to do.
fn cost_of(site: &Site, path: &str, arguments: &[&str]) -> (Duration, Duration) {
    median((0..ROUNDS).map(|_| {
        let began = Instant::now();
        Call::ok(Command::new(site.node.path(path)).args(arguments));
        let (ended, last) = (Instant::now(), site.node.state().busy.pop());
        let Some(Busy::Tool(_, asked)) = last else { panic!("the node is not idle") };
        (asked - began, ended - asked)
    }))
}

/// The part of the time from `began` to `ended` that any of the spans covers.
fn covered(mut spans: Vec<(Instant, Instant)>, began: Instant, ended: Instant) -> Duration {
    spans.sort();
    let (mut sum, mut reached) = (Duration::ZERO, began);
    for (from, to) in spans {
        sum += to.min(ended).saturating_duration_since(from.max(reached));
        reached = reached.max(to);
    }
    sum
}

/// Ours is all of a whole CLI call but the node's tasks.
fn operations() {
    let site = Site::with(LXC, &[]);
    let name = {
        site.new_box(LXC, "bare");
        format!("--name={}", site.guest("bare").vmid)
    };
    let attach = cost_of(&site, "usr/bin/lxc-attach", &["--clear-env", &name, "--", "true"]);
    let lvs = cost_of(&site, "usr/sbin/lvs", &["pve/data"]);
    site.ok(&["release", "bare"]);
    let span = |busy: &Busy| match *busy {
        Busy::Task(from, to) | Busy::Answer(from, to) => (from, to),
        Busy::Tool(ref name, asked) => {
            let (before, after) = if name == "lvs" { lvs } else { attach };
            (asked - before, asked + after)
        }
    };
    let acquire = format!("acquire --on {LXC} --name fox --cores 1 --memory-gib 0.5 --disk-gib 8");
    let jobs = [
        ("acquire", acquire.as_str()),
        ("run `true`", "run fox true"),
        ("take", "snapshot take fox --name one"),
        ("restore with undo", "snapshot restore fox one --replace"),
        ("fork", "snapshot fork fox one --name cub"),
        ("delete a snapshot", "snapshot delete fox one"),
        ("stop", "stop fox"),
        ("start", "start fox"),
        ("release", "release fox"),
    ];
    let mut rows = vec![Vec::new(); jobs.len()];
    for _ in 0..ROUNDS {
        for ((_, line), rows) in jobs.iter().zip(&mut rows) {
            site.node.state().busy.clear();
            let began = Instant::now();
            site.ok(&line.split(' ').collect::<Vec<_>>());
            let (ended, busy) = (Instant::now(), site.node.state().busy.clone());
            let nodes = covered(busy.iter().map(span).collect(), began, ended);
            let calls = busy.iter().filter(|busy| matches!(busy, Busy::Answer(..))).count();
            let tools = busy.iter().filter(|busy| matches!(busy, Busy::Tool(..))).count();
            let tasks = busy.iter().filter(|busy| matches!(busy, Busy::Task(..)));
            let tasks = covered(tasks.map(span).collect(), began, ended);
            rows.push((ended - began - tasks, nodes - tasks, calls, tools));
        }
        site.ok(&["release", "cub"]);
    }
    println!("The median of {ROUNDS}. The target for our own time is under {TARGET:?}.\n");
    println!(
        "| Operation | Beyond the node's tasks | Of that, the stand-in's answers and tools | API calls | Tools run |\n|---|--:|--:|--:|--:|"
    );
    for ((name, _), rows) in jobs.into_iter().zip(rows) {
        let (ours, nodes, calls, tools) = median(rows);
        let verdict = verdict(ours < TARGET);
        println!("| {name} | {ours:.0?}, {verdict} | {nodes:.0?} | {calls} | {tools} |");
    }
}
