//! A box's cores, memory and disk.

use std::fs;
use std::os::unix::fs::MetadataExt;

use bb_box_tests::{Rig, cases, tool, wait_until};

use crate::inspect::cgroup_file;

/// More than is left of 1 GiB beside the system, and less than is left of 2.
const TOO_MUCH: &str = "fallocate --length 900M big; status=$?; rm -f big; exit $status";

#[test]
fn a_box_keeps_to_its_size() {
    let rig = Rig::up();
    rig.ok(&["acquire", "--name=one", "--cores=1", "--memory-gib=0.25", "--disk-gib=1"]);
    rig.take("one", "small");
    cases!(rig;
        it_gets_no_more_time_than_its_cores,
        a_process_past_the_memory_limit_is_ended_and_the_box_lives,
        it_cannot_raise_its_own_limits,
        a_resize_applies_without_a_restart_and_a_restore_takes_it_back,
        the_disk_limit_holds_in_a_fork,
        the_disk_limit_holds_once_replaced_disks_are_freed,
        a_full_box_can_be_saved_restarted_and_emptied,
        room_that_came_back_is_not_given_again_when_its_snapshot_goes,
        the_pool_grows_ahead_of_its_boxes_with_no_holes,
        the_pool_grows_for_metadata_when_its_free_space_is_all_gaps,
    );
}

fn can_hold_in_memory(rig: &Rig, name: &str, mib: u32) -> bool {
    let call = rig.call(&["run", name, &format!("dd if=/dev/zero of=/dev/null bs={mib}M count=1")]);
    assert!(matches!(call.status, 0 | 137), "{call:#?}");
    call.status == 0
}

fn allowed_cores(rig: &Rig) -> u64 {
    let quota =
        fs::read_to_string(cgroup_file(rig, "one", ["cpu.cfs_quota_us", "cpu.max"])).unwrap();
    quota.split_whitespace().next().unwrap().parse::<u64>().unwrap() / 100_000
}

/// Frees what was deleted, and waits out the recount that may follow, during which no limit holds.
fn settle_quotas(rig: &Rig) {
    let pool = rig.pool().display().to_string();
    for what in ["filesystem", "subvolume", "filesystem"] {
        tool(&format!("btrfs {what} sync {pool}"));
    }
    let uuid = tool(&format!("findmnt --noheadings --output UUID {pool}"));
    let lost_count = format!("/sys/fs/btrfs/{uuid}/qgroups/inconsistent");
    wait_until("the quotas count", || {
        !fs::read_to_string(&lost_count).is_ok_and(|flag| flag == "1\n")
    });
}

#[track_caller]
fn assert_disk_is_limited(rig: &Rig, name: &str) {
    settle_quotas(rig);
    let call = rig.call(&["run", name, TOO_MUCH]);
    assert!(call.stderr.contains("Disk quota exceeded"), "{call:#?}");
    rig.run(name, "fallocate --length 50M fits && rm fits");
}

fn it_gets_no_more_time_than_its_cores(rig: &Rig) {
    assert_eq!(allowed_cores(rig), 1);
    let spin = "TIMEFORMAT='%R %U %S'; { time (for _ in 1 2 3 4; do timeout 2 sh -c 'while :; do :; done' & done; wait); } 2>&1";
    let times: Vec<f64> =
        rig.run("one", spin).split(' ').map(|time| time.parse().unwrap()).collect();
    assert!(times[1] + times[2] < times[0] + 0.3, "elapsed, user and system time: {times:?}");
}

fn a_process_past_the_memory_limit_is_ended_and_the_box_lives(rig: &Rig) {
    rig.run("one", "touch /dev/shm/this-boot");
    assert!(can_hold_in_memory(rig, "one", 100));
    assert!(!can_hold_in_memory(rig, "one", 300));
    rig.run("one", "test -e /dev/shm/this-boot");
}

fn it_cannot_raise_its_own_limits(rig: &Rig) {
    let raise = "cd /sys/fs/cgroup
        for file in {,cpu/}cpu.{max,cfs_quota_us} {,memory/}memory.{max,limit_in_bytes} {,pids/}pids.max; do
            [ ! -e $file ] || { echo 4000000 | sudo tee $file 2>&1 >/dev/null | grep -o 'Permission denied' || echo $file; }
        done";
    assert_eq!(rig.run("one", raise), ["Permission denied"; 3].join("\n"));
    let lift_quota = r#"open F, "<", "/"; $a = pack "Q6", 0, 1, 1 << 40; print ioctl(F, 0x8030942b, $a) ? "done" : $!"#;
    assert_eq!(
        rig.ok(&["run", "one", "--", "sudo", "perl", "-e", lift_quota]),
        "Operation not permitted"
    );
    assert_disk_is_limited(rig, "one");
}

fn a_resize_applies_without_a_restart_and_a_restore_takes_it_back(rig: &Rig) {
    let small = rig.json(&["status", "one"])["size"].take();
    let cores = rustix::thread::sched_getaffinity(None).unwrap().count().min(2);
    rig.refused(&["resize", "one", "--cores=100000"], 1, "cores");
    rig.ok(&["resize", "one", &format!("--cores={cores}"), "--memory-gib=0.5", "--disk-gib=2"]);
    rig.run("one", "test -e /dev/shm/this-boot");
    assert_eq!(allowed_cores(rig), u64::from(cores));
    assert!(can_hold_in_memory(rig, "one", 300));
    rig.run("one", "fallocate --length 900M big");
    rig.refused(&["resize", "one", "--disk-gib=1"], 1, "does not fit");
    rig.run("one", "rm big");

    let report = rig.restore("one", "small");
    assert_eq!([&report["box"]["size"], &rig.json(&["status", "one"])["size"]], [&small; 2]);
    assert_eq!(allowed_cores(rig), 1);
    assert!(!can_hold_in_memory(rig, "one", 300));
    assert_disk_is_limited(rig, "one");

    let undone = rig.restore("one", report["undo"]["id"].as_str().unwrap());
    assert_eq!(undone["box"]["size"]["diskGib"], 2);
    rig.run("one", TOO_MUCH);
}

fn the_disk_limit_holds_in_a_fork(rig: &Rig) {
    assert_eq!(rig.fork("one", "small", "two")["size"]["diskGib"], 1);
    assert_disk_is_limited(rig, "two");
    assert!(!can_hold_in_memory(rig, "two", 300));
}

fn the_disk_limit_holds_once_replaced_disks_are_freed(rig: &Rig) {
    // Some kernels lose count as they free a disk that was replaced just after a take.
    for _ in 0..3 {
        rig.take("two", "fresh");
        rig.ok(&["snapshot", "restore", "two", "fresh", "--replace", "--no-undo"]);
        settle_quotas(rig);
        rig.ok(&["snapshot", "delete", "two", "fresh"]);
    }
    settle_quotas(rig);
    // Each fits alone, so only a count that follows writes refuses the second.
    rig.run("two", "fallocate --length 300M first && sync -f .");
    assert!(!rig.succeeds("two", "fallocate --length 300M second"));
    rig.run("two", "rm -f first second; sync -f .");
}

fn a_full_box_can_be_saved_restarted_and_emptied(rig: &Rig) {
    let fill = "mkdir fill; n=0; for size in 64M 4M 256K; do while fallocate --length $size fill/$((n++)); do :; done; done
        sync -f .; while head -c 20000 /dev/zero >fill/$n; do ((n++)); done; sync -f .";
    assert!(rig.call(&["run", "two", fill]).stderr.contains("Disk quota exceeded"));
    assert!(!rig.succeeds("two", "head -c 5M /dev/zero >more"));
    rig.take("two", "full");
    rig.ok(&["stop", "two"]);
    rig.ok(&["start", "two"]);
    rig.fork("two", "full", "three");
    for name in ["two", "three"] {
        assert!(!rig.succeeds(name, "head -c 5M /dev/zero >more"));
    }
    // A snapshot holds these files too, so their room comes back with the next command, or in a moment.
    rig.run("two", "rm -r fill");
    rig.run("two", "head -c 50M /dev/zero >more");
    let soon = "rm -r fill; for _ in {1..600}; do ! head -c 50M /dev/zero >more || exit 0; sleep 0.1; done; false";
    rig.run("three", soon);
}

fn room_that_came_back_is_not_given_again_when_its_snapshot_goes(rig: &Rig) {
    let used = || rig.json(&["status", "two"])["usage"]["disk"].as_u64().unwrap() >> 20;
    rig.run("two", "rm more; fallocate --length 300M held; cp --reflink held twice; sync -f .");
    rig.take("two", "holding");
    let with_it = used();
    rig.run("two", "rm held twice; sync -f .");
    rig.run("two", "fallocate --length 300M again; sync -f .");
    assert!(used().abs_diff(with_it) < 30, "{} MiB, and {with_it} MiB before", used());

    rig.ok(&["snapshot", "delete", "two", "holding"]);
    settle_quotas(rig);
    assert!(!rig.succeeds("two", "fallocate --length 300M beyond"));
}

fn pool_size(rig: &Rig) -> u64 {
    rustix::fs::statvfs(rig.pool()).map(|pool| pool.f_blocks * pool.f_frsize).unwrap()
}

fn the_pool_grows_ahead_of_its_boxes_with_no_holes(rig: &Rig) {
    let size = || pool_size(rig);
    let before = size();
    // It must not wait for a commit, by when a box could have written many gigabytes.
    tool(&format!("mount -o remount,commit=300 {}", rig.pool().display()));
    rig.acquire("large");
    rig.run("large", "fallocate --length 3G large");
    wait_until("the pool has grown", || size() > before);
    let file = rig.home().join("agent/pool.btrfs").metadata().unwrap();
    assert!(file.blocks() * 512 >= file.len() && file.len() >= size(), "{file:?}");
}

fn the_pool_grows_for_metadata_when_its_free_space_is_all_gaps(rig: &Rig) {
    // With the agent away, data takes all of the pool and leaves a little in each part of it.
    rig.ok(&["down"]);
    let (before, gaps) = (pool_size(rig), rig.pool().join("gaps"));
    fs::create_dir(&gaps).unwrap();
    let fill = |size: u64, name: String| {
        let file = fs::File::create(gaps.join(name)).unwrap();
        rustix::fs::fallocate(file, rustix::fs::FallocateFlags::empty(), 0, size).is_ok()
    };
    let count = (0..).take_while(|n| fill(64 << 20, format!("{n}"))).count();
    for number in (0..count).filter(|number| number % 8 != 0) {
        fs::remove_file(gaps.join(number.to_string())).unwrap();
    }
    settle_quotas(rig);
    let free = rustix::fs::statvfs(rig.pool()).map(|it| it.f_bavail * it.f_frsize).unwrap();
    assert!(free > 4 << 30, "data alone would make it grow: {free}");
    rig.ok(&["up"]);
    wait_until("the pool has grown", || pool_size(rig) > before);
}
