//! ext4's multi-mount mark, on real filesystems.

use std::fs::{self, File};
use std::path::Path;

use bb_box_backends::proxmox::multi_mount::clear_mark;
use bb_box_tests::tool;

use crate::site::{LXC, Site, assert_has};
use crate::stand_in::{Disks, is_marked_in_use};

/// Unmounted when dropped.
struct Mounted<'a>(&'a Path);

impl<'a> Mounted<'a> {
    fn new(image: &Path, folder: &'a Path) -> Self {
        tool(&format!("mount -o loop {} {}", image.display(), folder.display()));
        Self(folder)
    }
}

impl Drop for Mounted<'_> {
    fn drop(&mut self) {
        tool(&format!("umount {}", self.0.display()));
    }
}

#[test]
fn the_mark_is_cleared_on_a_copy_and_never_on_what_is_mounted() {
    let scratch = tempfile::tempdir_in("/var/tmp").unwrap();
    let [live, copy, folder] = ["live", "copy", "folder"].map(|name| scratch.path().join(name));
    fs::create_dir(&folder).unwrap();
    tool(&format!("mkfs.ext4 -q -O mmp {} 16M", live.display()));
    {
        let _mounted = Mounted::new(&live, &folder);
        fs::write(folder.join("file"), "precious").unwrap();
        rustix::fs::syncfs(File::open(&folder).unwrap()).unwrap();
        fs::copy(&live, &copy).unwrap();

        let device = tool(&format!("findmnt --noheadings --output SOURCE {}", folder.display()));
        assert_has(&format!("{:#}", clear_mark(&live).unwrap_err()), "a loop device has it");
        assert_has(&format!("{:#}", clear_mark(Path::new(&device)).unwrap_err()), "busy");
        assert_eq!(is_marked_in_use(&live), Some(true));
    }
    assert_eq!(is_marked_in_use(&copy), Some(true));
    clear_mark(&copy).unwrap();
    assert_eq!(is_marked_in_use(&copy), Some(false));
    let _mounted = Mounted::new(&copy, &folder);
    assert_eq!(fs::read_to_string(folder.join("file")).unwrap(), "precious");
}

#[test]
fn a_restore_waits_only_where_clearing_is_not_safe() {
    let site = Site::unprepared(Disks::Ext4);
    site.prepare(LXC, &["storage=local-btrfs"]);
    site.new_box(LXC, "fox");
    site.run("fox", "echo one >file");
    site.take("fox", "live");
    let waits = || {
        site.run("fox", "echo two >file");
        site.ok(&["snapshot", "restore", "fox", "live", "--replace", "--no-undo"]);
        assert_eq!(site.run("fox", "cat file"), "one");
        std::mem::take(&mut site.node.state().multi_mount_waits).len()
    };
    assert_eq!(waits(), 0);

    let starting = File::create(site.node.path("run/lock/lxc/pve-config-9900.lock")).unwrap();
    starting.lock().unwrap();
    assert_eq!(waits(), 1, "while Proxmox holds the guest's file lock");
    starting.unlock().unwrap();

    let set_privileged = |flag: &str| {
        let change = |snapshot: &mut std::collections::BTreeMap<_, _>| {
            drop(snapshot.insert("unprivileged".to_owned(), flag.to_owned()))
        };
        site.node.state().edit(9900, |guest| guest.snapshots.values_mut().for_each(change));
    };
    set_privileged("0");
    assert_eq!(waits(), 1, "in a privileged container");
    set_privileged("1");

    site.node.state().storages[3]["shared"] = 1.into();
    assert_eq!(waits(), 1, "on shared storage");
}

#[test]
fn a_thin_fork_has_no_mark_to_wait_for() {
    thin_story(&Site::unprepared(Disks::Ext4));
}

pub fn thin_story(site: &Site) {
    site.prepare(LXC, &[]);
    site.ok(&["backend", "set", LXC, "--field", "reserve-disk-gib=0"]);
    site.until_open(LXC);
    site.new_box(LXC, "fox");
    site.run("fox", "echo one >file");
    site.take("fox", "live");
    site.run("fox", "echo two >file");
    site.fork("fox", "live", "cub");
    site.restore("fox", "live");
    assert_eq!(site.run("fox", "cat file"), "one");
    assert_eq!(is_marked_in_use(&site.node.device(&site.guest("cub"), None)), None);
    assert_eq!(site.node.state().multi_mount_waits, [0u32; 0]);

    // The fork needs nothing of its source.
    site.ok(&["release", "fox"]);
    site.ok(&["stop", "cub"]);
    site.ok(&["start", "cub"]);
    assert_eq!(site.run("cub", "cat file"), "one");
}
