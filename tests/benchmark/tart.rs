//! Whole CLI calls on a macOS box, less a bare suspend and resume of the same VM by the same `tart`.
//! The bare resume ends with one `tart exec`. Each further one counts as ours, so its time is shown too.

#[expect(dead_code, reason = "other benchmarks use the rest")]
mod figures;
#[expect(dead_code, reason = "the tests use the rest")]
#[path = "../tart/mac.rs"]
mod mac;

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::time::Duration;

use bb_box_tests::{Background, Call};

use self::figures::{Spread, timed, verdict};
use self::mac::Desk;

const TARGET_MS: f64 = 100.0;

fn run_true(desk: &Desk, vm: &str) {
    Call::ok(&mut desk.mac.tart(&["exec", "-i", vm, "sudo", "-n", "true"]));
}

/// Returns once the guest takes a command.
fn resume(desk: &Desk, vm: &str) -> Background {
    let socket = desk.vm_folder(vm).join("control.sock");
    std::fs::remove_file(&socket).ok();
    let run = Background::start(&mut desk.mac.tart(&["run", vm]));
    while !socket.exists() {
        std::thread::sleep(Duration::from_millis(1));
    }
    run_true(desk, vm);
    run
}

fn suspend(desk: &Desk, vm: &str, mut run: Background) {
    Call::ok(&mut desk.mac.tart(&["suspend", vm]));
    assert!(run.child.wait().unwrap().success());
}

/// Writes data behind the stand-in's archive, where its guest does not read.
fn fill(desk: &Desk, vm: &str, gib: u64) {
    let disk = File::options().write(true).open(desk.vm_folder(vm).join("disk.img")).unwrap();
    let chunk = vec![0x5a; 4 << 20];
    (0..gib * 256).for_each(|place| disk.write_all_at(&chunk, (1 << 30) + (place << 23)).unwrap());
    disk.sync_all().unwrap();
}

fn main() {
    let number = |name, default| std::env::var(name).map_or(default, |text| text.parse().unwrap());
    let (rounds, large): (u64, u64) =
        (number("BB_BOX_BENCH_ROUNDS", 15), number("BB_BOX_BENCH_GIB", 4));
    let desk = Desk::up();
    let rig = &desk.rig;
    println!(
        "Milliseconds: the median of {rounds}. The target for our own time is under {TARGET_MS}.\n"
    );
    println!(
        "| Data on the disk | Tart alone | One `tart exec` | Take | Ours | Restore with undo | Ours |"
    );
    println!("|---|--:|--:|--:|--:|--:|--:|");
    for gib in [0, large] {
        let vm = desk.acquire("macos", "fox");
        fill(&desk, &vm, gib);
        let (mut bare, mut takes, mut restores) = (Vec::new(), Vec::new(), Vec::new());
        let mut execs = Vec::new();
        for _ in 0..rounds {
            takes.push(timed(|| rig.take("fox", "saved")));
            restores.push(timed(|| rig.restore("fox", "saved")));
            rig.ok(&["snapshot", "delete", "fox", "saved"]);

            rig.ok(&["stop", "fox"]);
            Call::ok(&mut desk.mac.tart(&["clone", &vm, "bare"]));
            let (run, mut resumed) = (resume(&desk, "bare"), None);
            bare.push(timed(|| {
                suspend(&desk, "bare", run);
                resumed = Some(resume(&desk, "bare"));
            }));
            execs.push(timed(|| run_true(&desk, "bare")));
            suspend(&desk, "bare", resumed.unwrap());
            rig.ok(&["start", "fox"]);
        }
        let [bare, exec, take, restore] =
            [bare, execs, takes, restores].map(|times| Spread::of(&times).median);
        let ours =
            |whole: f64| format!("{:.0}, {}", whole - bare, verdict(whole - bare < TARGET_MS));
        println!(
            "| {gib} GiB | {bare:.0} | {exec:.0} | {take:.0} | {} | {restore:.0} | {} |",
            ours(take),
            ours(restore)
        );
        rig.ok(&["release", "fox"]);
    }
}
