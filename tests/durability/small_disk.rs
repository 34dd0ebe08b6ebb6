//! An install whose home is on a small ext4 filesystem of the test's own.

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::path::PathBuf;
use std::process::Command;

use bb_box_tests::{Rig, enter_own_network, test_image, tool};
use rustix::fs::FallocateFlags;

pub struct SmallInstall {
    // Dropped first, so the install is purged before its disk goes.
    pub rig: Rig,
    pub disk: SmallDisk,
}

impl SmallInstall {
    pub fn up(disk_mib: u64) -> Self {
        enter_own_network();
        let install = Self { rig: Rig::unstarted(), disk: SmallDisk::mount(disk_mib << 20) };
        let home = install.disk.path().join("home");
        fs::create_dir(&home).unwrap();
        std::os::unix::fs::symlink(home, install.rig.home()).unwrap();
        install.rig.ok(&["up", "--image-archive", &test_image()]);
        install
    }
}

pub struct SmallDisk {
    folder: tempfile::TempDir,
}

impl SmallDisk {
    fn mount(bytes: u64) -> Self {
        let folder =
            tempfile::Builder::new().prefix("bb-box-disk-").tempdir_in("/var/tmp").unwrap();
        let image = folder.path().join("image");
        File::create(&image).unwrap().set_len(bytes).unwrap();
        // With no blocks kept for root, it is as full for the agent as for anyone.
        tool(&format!("mkfs.ext4 -q -m0 -N1024 {}", image.display()));
        let disk = Self { folder };
        fs::create_dir(disk.path()).unwrap();
        tool(&format!("mount -oloop {} {}", image.display(), disk.path().display()));
        disk
    }

    fn path(&self) -> PathBuf {
        self.folder.path().join("mounted")
    }

    /// Takes every free block, as another program on the host might.
    pub fn fill(&self) {
        let path = self.path().join("filler");
        let mut filler = File::options().append(true).create(true).open(path).unwrap();
        // Blocks that were just freed can be taken only after this.
        rustix::fs::syncfs(&filler).unwrap();
        for step in [64 << 20, 1 << 20] {
            let end = || filler.metadata().unwrap().len();
            while rustix::fs::fallocate(&filler, FallocateFlags::empty(), end(), step).is_ok() {}
        }
        let refusal = std::iter::repeat_with(|| filler.write_all(&[1; 4096])).find_map(Result::err);
        assert_eq!(refusal.unwrap().kind(), ErrorKind::StorageFull);
        filler.sync_all().unwrap();
        assert_eq!(rustix::fs::statvfs(self.path()).unwrap().f_bavail, 0);
    }

    pub fn empty(&self) {
        fs::remove_file(self.path().join("filler")).unwrap();
    }
}

impl Drop for SmallDisk {
    fn drop(&mut self) {
        // Lazily, as a box that another test is starting may hold a copy of the mount.
        let unmounted = Command::new("umount").arg("--lazy").arg(self.path()).status().unwrap();
        assert!(unmounted.success() || std::thread::panicking());
    }
}
