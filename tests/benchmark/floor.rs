//! The raw primitives under each job: btrfs with no quotas, and runc with no network, user namespace or
//! systemd.

use std::fs;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use bb_box_tests::{Call, test_image, tool};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};
use serde_json::{Value, json};

use crate::figures::timed;
use crate::jobs::{Job, Times, Until, WRITE_WORK};

pub struct Floor {
    folder: tempfile::TempDir,
    /// Its containers' names, and so their cgroups', start with this.
    prefix: String,
    pub times: Times,
}

impl Floor {
    pub fn new(prefix: &str) -> Self {
        let folder = tempfile::TempDir::with_prefix_in("bb-box-floor-", "/var/tmp").unwrap();
        let floor = Self { folder, prefix: prefix.to_owned(), times: Times::new() };
        let (file, pool) = (floor.path("pool.btrfs"), floor.path("pool"));
        fs::create_dir(&pool).unwrap();
        tool(&format!("fallocate --length 3G {file}"));
        tool(&format!("mkfs.btrfs --quiet --nodiscard {file}"));
        let device = tool(&format!("losetup --find --show --direct-io=on {file}"));
        tool(&format!("mount --options noatime,nodiscard {device} {pool}"));
        tool(&format!("losetup --detach {device}"));
        tool(&format!("btrfs subvolume create {pool}/image"));
        tool(&format!("tar --extract --file {} --directory {pool}/image", test_image()));
        floor
    }

    fn path(&self, name: &str) -> String {
        self.folder.path().join(name).display().to_string()
    }

    fn copy(&self, from: &str, to: &str) {
        tool(&format!("btrfs subvolume snapshot {0}/{from} {0}/{to}", self.path("pool")));
    }

    fn delete(&self, name: &str) {
        tool(&format!("btrfs subvolume delete --commit-after {}/{name}", self.path("pool")));
    }

    fn bundle(&self, disk: &str) -> PathBuf {
        self.folder.path().join(disk)
    }

    fn runc(&self, disk: &str, arguments: &[&str]) -> Command {
        let mut runc = Command::new("runc");
        runc.args(["--root", &self.path("runc")]).args(arguments);
        runc.arg(format!("{}-{disk}", self.prefix)).current_dir(self.bundle(disk));
        runc.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
        runc
    }

    fn prepare(&self, disk: &str) {
        let path = self.bundle(disk).join("config.json");
        fs::create_dir(self.bundle(disk)).unwrap();
        Call::ok(Command::new("runc").arg("spec").current_dir(self.bundle(disk)));
        let mut config: Value = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
        config["root"] = json!({ "path": self.path(&format!("pool/{disk}")) });
        config["process"]["terminal"] = false.into();
        config["process"]["args"] = json!(["sleep", "infinity"]);
        fs::write(path, config.to_string()).unwrap();
    }

    fn start(&self, from: &str, disk: &str) {
        self.copy(from, disk);
        assert!(
            self.runc(disk, &["run", "--detach", "--pid-file=pid"]).status().unwrap().success()
        );
    }

    fn kill(&self, disk: &str) {
        let pid = fs::read_to_string(self.bundle(disk).join("pid")).unwrap().parse().unwrap();
        let pidfd = pidfd_open(Pid::from_raw(pid).unwrap(), PidfdFlags::empty()).unwrap();
        pidfd_send_signal(&pidfd, Signal::KILL).unwrap();
        poll(&mut [PollFd::new(&pidfd, PollFlags::IN)], None).unwrap();
    }

    fn forget(&self, disk: &str) {
        if self.bundle(disk).exists() {
            self.runc(disk, &["delete", "--force"]).status().unwrap();
            fs::remove_dir_all(self.bundle(disk)).unwrap();
        }
    }

    fn time(&mut self, job: Job, work: impl FnOnce(&Self)) {
        rustix::fs::sync();
        if matches!(job, Job::Take | Job::Restore) {
            let home = self.path("pool/box/home/box");
            Call::ok(Command::new("bash").args(["-c", WRITE_WORK]).current_dir(home));
        }
        let took = timed(|| work(self));
        self.times.entry((job, Until::Done)).or_default().push(took);
    }

    pub fn round(&mut self) {
        CONTAINERS.iter().for_each(|disk| self.prepare(disk));
        self.time(Job::Acquire, |floor| floor.start("image", "box"));
        self.time(Job::Take, |floor| floor.copy("box", "clean"));
        self.time(Job::Restore, |floor| {
            floor.kill("box");
            floor.copy("box", "undo");
            floor.start("clean", "restored");
        });
        self.time(Job::Fork, |floor| floor.start("clean", "fork"));
        self.time(Job::Release, |floor| {
            floor.kill("fork");
            floor.delete("fork");
        });
        self.time(Job::Delete, |floor| floor.delete("clean"));
        CONTAINERS.iter().for_each(|disk| self.forget(disk));
        ["box", "undo", "restored"].iter().for_each(|disk| self.delete(disk));
    }
}

const CONTAINERS: [&str; 3] = ["box", "restored", "fork"];

impl Drop for Floor {
    fn drop(&mut self) {
        CONTAINERS.iter().for_each(|disk| self.forget(disk));
        Call::of(Command::new("umount").arg(self.path("pool")));
    }
}
