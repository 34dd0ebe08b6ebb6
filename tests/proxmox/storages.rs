//! Storage that cannot do everything says so before anything changes.

use crate::site::{LXC, QEMU, Site, assert_has};

#[test]
fn what_a_storage_cannot_do_is_refused_with_why() {
    let site = Site::with(LXC, &["storage=local"]);
    site.new_box(LXC, "fox");
    site.refused(&["snapshot", "take", "fox"], 1, "the storage local is a directory");

    site.prepare(QEMU, &["storage=local-zfs"]);
    site.new_box(QEMU, "ox");
    site.take("ox", "clean");
    site.node.state().changes.clear();
    site.refused(
        &["snapshot", "restore", "ox", "clean", "--replace"],
        1,
        "ZFS, which rolls back only",
    );
    site.refused(&["snapshot", "fork", "ox", "clean"], 1, "cannot copy a VM's snapshot");
    site.refused(&["snapshot", "keep", "ox", "clean"], 1, "cannot be kept");
    assert!(site.node.state().changes.is_empty());
    site.ok(&["snapshot", "delete", "ox", "clean"]);

    let checks = site.doctor("proxmox-snapshots");
    ["\"warn\" \"", "is a directory", "is ZFS"].iter().for_each(|words| assert_has(&checks, words));
}
