//! The readings, thin clones and rollbacks, on a real LVM thin pool.

use bb_box_tests::{tool, wait_until};

use crate::multi_mount::thin_story;
use crate::site::{Site, assert_has};
use crate::stand_in::{Disks, Fault, is_marked_in_use};

#[test]
#[ignore = "needs device-mapper and an empty thin pool pve/data: run tests/proxmox/vm/run.sh"]
fn boxes_live_on_a_real_thin_pool() {
    assert_eq!(
        tool("lvs --noheadings -o lv_name pve").trim(),
        "data",
        "the pool must be this test's own"
    );
    let site = Site::unprepared(Disks::LvmThin);
    thin_story(&site);

    let metadata: f64 =
        tool("lvs --noheadings -o metadata_percent pve/data").trim().parse().unwrap();
    assert_has(
        &site.doctor("proxmox-room"),
        &format!("of 512 MiB free, and its thin metadata is {}% full", metadata.ceil()),
    );

    // A volume that was moved has the protection again.
    site.ok(&["stop", "cub"]);
    let guest = site.guest("cub");
    let device = site.node.device(&guest, None);
    tool(&format!("tune2fs -O mmp {}", device.display()));
    site.ok(&["start", "cub"]);
    site.take("cub", "marked");
    site.restore("cub", "marked");
    assert!(is_marked_in_use(&device).is_some() && site.node.state().multi_mount_waits.is_empty());

    site.node.inject("vzrollback", Fault::Dies);
    site.refused(&["snapshot", "restore", "cub", "marked", "--replace"], 1, "removed the disk");
    // On a starved machine the agent may first be too slow to answer.
    let mut advice = String::new();
    wait_until("it says how to mend that", || {
        advice = site.call(&["start", "cub"]).stderr;
        advice.contains("run `lvcreate ")
    });
    tool(advice.split('`').nth(1).unwrap().split(" && ").next().unwrap());
    std::os::unix::fs::symlink(format!("/dev/pve/vm-{}-disk-0", guest.vmid), &device).unwrap();
    site.node.state().unlock(guest.vmid);
    site.ok(&["start", "cub"]);
    assert_eq!(site.run("cub", "cat file"), "one");

    tool("lvcreate -V 512M -n filler --thinpool pve/data");
    let used: f64 = tool("lvs --noheadings -o data_percent pve/data").trim().parse().unwrap();
    tool(&format!(
        "dd if=/dev/zero of=/dev/pve/filler bs=1M oflag=direct count={:.0}",
        (88.0 - used) * 5.12
    ));
    site.refused(&["snapshot", "take", "cub"], 75, "full, past the limit of 85%");
}
