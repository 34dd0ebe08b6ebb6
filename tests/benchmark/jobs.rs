//! The timed jobs. Each prepares its box, times the calls, and then checks that they did their work.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use crate::contender::Contender;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Job {
    Acquire,
    Run,
    Take,
    Restore,
    Fork,
    Release,
    Delete,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Until {
    /// The calls have returned, and a box that they started has run its first command.
    Done,
    BootOver,
}

pub type Times = BTreeMap<(Job, Until), Vec<Duration>>;

const SNAPSHOT: &str = "clean";

/// 200 files, 5 MB in all, which are still in the page cache when the job begins.
pub const WRITE_WORK: &str =
    "rm -rf work; mkdir work; head -c 5000000 /dev/urandom | split -b 25000 -a 3 - work/";

/// A digest of the work's bytes, and of the name and size of what lies near the top of the home.
const DIGEST: &str = "{ cat work/*; find * -maxdepth 1 -printf '%p %s\\n' | sort; } | sha256sum";

/// systemctl fails at once until the bus is up, and only then can it wait.
pub const AWAIT_BOOT: &str = "for _ in {1..6000}; do
    if [[ -S /run/dbus/system_bus_socket ]]; then
        state=$(systemctl is-system-running --wait) || true
        [[ $state != running && $state != degraded ]] || exit 0
    fi
    sleep 0.01
done
exit 1";

/// One contender's box, and the times of the jobs done on it.
pub struct Lane<'a> {
    contender: &'a dyn Contender,
    name: String,
    /// The digest of what the snapshot should hold.
    saved: String,
    /// Whether its boxes boot systemd, in a user namespace and with a disk limit.
    is_system: bool,
    pub times: Times,
}

impl<'a> Lane<'a> {
    pub fn new(contender: &'a dyn Contender, name: String) -> Self {
        Self { contender, name, saved: String::new(), is_system: true, times: Times::new() }
    }

    pub fn on_docker(contender: &'a dyn Contender, name: String) -> Self {
        Self { is_system: false, ..Self::new(contender, name) }
    }

    pub fn perform(&mut self, job: Job) {
        // No job pays for the writes of the one before it.
        rustix::fs::sync();
        match job {
            Job::Acquire => self.acquire(),
            Job::Run => self.run(),
            Job::Take => self.take(),
            Job::Restore => self.restore(),
            Job::Fork => self.fork(),
            Job::Release => self.release(),
            Job::Delete => self.delete(),
        }
    }

    pub fn release_box(&self) {
        self.contender.release(&self.name);
    }

    fn record(&mut self, job: Job, until: Until, began: Instant) {
        let took = began.elapsed();
        self.times.entry((job, until)).or_default().push(took);
    }

    /// Stops the clock at a started box's first command, and again at the end of its boot.
    fn record_start(&mut self, job: Job, name: &str, began: Instant) {
        self.contender.run(name, &["true"]);
        self.record(job, Until::Done, began);
        if self.is_system {
            self.contender.shell(name, AWAIT_BOOT);
            self.record(job, Until::BootOver, began);
            self.check_confinement(name);
        }
        assert_eq!(self.contender.run(name, &["uname", "--nodename"]), name);
    }

    fn check_confinement(&self, name: &str) {
        let ids = self.contender.run(name, &["cat", "/proc/self/uid_map"]);
        assert_ne!(ids.split_whitespace().nth(1), Some("0"), "{name} is privileged");
        assert!(self.contender.has_disk_limit(name), "{name} has no disk limit");
    }

    fn digest(&self, name: &str) -> String {
        self.contender.shell(name, DIGEST)
    }

    /// Returns the digest of the box with its new files.
    fn write_work(&self) -> String {
        self.contender.shell(&self.name, &format!("{WRITE_WORK}; {DIGEST}"))
    }

    fn fork_name(&self) -> String {
        format!("{}-fork", self.name)
    }

    fn has_snapshot(&self) -> bool {
        self.contender.snapshots(&self.name).iter().any(|name| name == SNAPSHOT)
    }

    fn acquire(&mut self) {
        let began = Instant::now();
        self.contender.acquire(&self.name);
        self.record_start(Job::Acquire, &self.name.clone(), began);
    }

    fn run(&mut self) {
        let began = Instant::now();
        self.contender.run(&self.name, &["true"]);
        self.record(Job::Run, Until::Done, began);
        assert_eq!(self.contender.run(&self.name, &["whoami"]), "box");
    }

    /// The restore and the fork check the snapshot's bytes.
    fn take(&mut self) {
        self.saved = self.write_work();
        let began = Instant::now();
        self.contender.take(&self.name, SNAPSHOT);
        self.record(Job::Take, Until::Done, began);
        assert!(self.has_snapshot(), "the snapshot is not listed");
    }

    fn restore(&mut self) {
        let replaced = self.write_work();
        assert_ne!(replaced, self.saved);
        let began = Instant::now();
        let undo = self.contender.restore(&self.name, SNAPSHOT);
        self.record_start(Job::Restore, &self.name.clone(), began);
        assert_eq!(self.digest(&self.name), self.saved, "the box was not restored");

        let witness = format!("{}-undo", self.name);
        self.contender.fork(&self.name, &undo, &witness);
        assert_eq!(self.digest(&witness), replaced, "the undo does not hold what was replaced");
        self.contender.release(&witness);
    }

    fn fork(&mut self) {
        let fork = self.fork_name();
        let began = Instant::now();
        self.contender.fork(&self.name, SNAPSHOT, &fork);
        self.record_start(Job::Fork, &fork, began);
        assert_eq!(self.digest(&fork), self.saved, "the fork does not hold the snapshot");
    }

    fn release(&mut self) {
        let fork = self.fork_name();
        let began = Instant::now();
        self.contender.release(&fork);
        self.record(Job::Release, Until::Done, began);
        assert_eq!(self.contender.boxes(), [self.name.as_str()]);
    }

    fn delete(&mut self) {
        let began = Instant::now();
        self.contender.delete(&self.name, SNAPSHOT);
        self.record(Job::Delete, Until::Done, began);
        assert!(!self.has_snapshot(), "the snapshot is still listed");
    }
}
