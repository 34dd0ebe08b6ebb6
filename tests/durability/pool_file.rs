//! A hole in the pool file would be a promise of space that the host may not have.

use std::os::unix::fs::MetadataExt;
use std::process::Command;

use bb_box_tests::{Rig, wait_until};

const GIB: u64 = 1 << 30;

/// Returns the file's length.
#[track_caller]
pub fn assert_no_holes(rig: &Rig) -> u64 {
    let file = rig.home().join("agent/pool.btrfs").metadata().unwrap();
    let allocated = file.blocks() * 512;
    assert!(allocated >= file.len(), "only {allocated} of {} bytes are allocated", file.len());
    file.len()
}

fn free_in_pool(rig: &Rig) -> u64 {
    let status = rustix::fs::statvfs(rig.pool()).unwrap();
    status.f_bavail * status.f_frsize
}

#[test]
fn it_grows_ahead_of_a_box_that_writes_and_never_has_holes() {
    let rig = Rig::up();
    rig.acquire("writer");
    let first_length = assert_no_holes(&rig);

    // In the end the box holds more than the whole pool did. Most of each GiB is only reserved,
    // which takes the same room in the pool, and far less time.
    for n in 0..=first_length / GIB {
        let write = format!("fallocate -l 960M {n}.reserved && head -c 64M /dev/zero >{n}.written");
        rig.run("writer", &format!("{write} && sync {n}.written"));
        wait_until("the pool is ahead again", || free_in_pool(&rig) >= 3 * GIB);
    }
    let grown_length = assert_no_holes(&rig);
    assert!(grown_length >= first_length + 3 * GIB, "{first_length} became {grown_length}");

    // Hosts run fstrim every week. It may be refused, but it must not give space back.
    rig.run("writer", "rm *.reserved *.written && sync --file-system .");
    Command::new("fstrim").arg(rig.pool()).output().unwrap();
    assert!(assert_no_holes(&rig) >= grown_length);
}
