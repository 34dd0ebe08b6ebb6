//! Times what can be timed without a node, and prints it as Markdown: the mount of a live snapshot
//! with and without the multi-mount step, and each operation's time beyond its tasks.

#[allow(dead_code, reason = "the tests use the rest")]
mod site;
#[allow(dead_code, unused_imports, reason = "the tests use the rest")]
mod stand_in;

use std::fs::{self, File};
use std::time::{Duration, Instant};

use bb_box_backends::proxmox::multi_mount::clear_mark;
use bb_box_tests::tool;

use self::site::{LXC, Site};

const ROUNDS: usize = 9;

fn timed(work: impl FnOnce()) -> Duration {
    let began = Instant::now();
    work();
    began.elapsed()
}

fn main() {
    mounts();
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

/// What is left of a whole CLI call also holds the stand-in's answers and the guest's boot.
fn operations() {
    let site = Site::with(LXC, &[]);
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
    let in_tasks = || site.node.state().tasks.iter().map(|task| task.took).sum::<Duration>();
    let mut times = vec![Vec::new(); jobs.len()];
    for _ in 0..ROUNDS {
        for ((_, line), times) in jobs.iter().zip(&mut times) {
            let before = in_tasks();
            let whole = timed(|| drop(site.ok(&line.split(' ').collect::<Vec<_>>())));
            times.push(whole.saturating_sub(in_tasks() - before));
        }
        site.ok(&["release", "cub"]);
    }
    println!("| Operation | Beyond its tasks, median of {ROUNDS} |\n|---|---|");
    for ((name, _), mut times) in jobs.into_iter().zip(times) {
        times.sort();
        println!("| {name} | {:.0?} |", times[ROUNDS / 2]);
    }
}
