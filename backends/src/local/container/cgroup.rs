//! A box's cgroup, on version 1 or 2. The box's systemd may make groups below it, but the files that
//! hold its limits stay the host's.

use std::collections::HashSet;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use bb_box_protocol::host::home::if_present;
use bb_box_protocol::model::{Bytes, Size};
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};

const MOUNT: &str = "/sys/fs/cgroup";
const CPU_PERIOD_MICROSECONDS: u64 = 100_000;
const PROCESS_LIMIT: u32 = 16_384;

/// What a manager of sub-groups must be able to write.
const DELEGATED: [&str; 5] =
    ["", "cgroup.procs", "cgroup.subtree_control", "cgroup.threads", "tasks"];

#[derive(Clone)]
pub struct Cgroup {
    /// Below each hierarchy's top, with no leading slash.
    pub path: String,
    hierarchies: Arc<[PathBuf]>,
    is_unified: bool,
}

impl Cgroup {
    pub fn top(name: &str) -> Result<Self> {
        let is_hierarchy =
            |path: &PathBuf| !path.is_symlink() && path.join("cgroup.procs").exists();
        let is_unified = is_hierarchy(&MOUNT.into());
        let hierarchies = match is_unified {
            true => [MOUNT.into()].into(),
            false => fs::read_dir(MOUNT)?
                .flatten()
                .map(|entry| entry.path())
                .filter(is_hierarchy)
                .collect(),
        };
        Ok(Self { path: name.to_owned(), hierarchies, is_unified })
    }

    pub fn child(&self, name: &str) -> Self {
        Self { path: format!("{}/{name}", self.path), ..self.clone() }
    }

    fn folders(&self) -> impl Iterator<Item = PathBuf> {
        self.hierarchies.iter().map(|hierarchy| hierarchy.join(&self.path))
    }

    /// A file such as `memory.max`, in the hierarchy that its name belongs to.
    fn file(&self, name: &str) -> PathBuf {
        let controller =
            if self.is_unified { "" } else { name.split('.').next().unwrap_or_default() };
        Path::new(MOUNT).join(controller).join(&self.path).join(name)
    }

    fn set(&self, name: &str, value: impl ToString) -> Result<()> {
        fs::write(self.file(name), value.to_string()).with_context(|| format!("cannot set {name}"))
    }

    /// For files that only some kernels have.
    fn set_if_present(&self, name: &str, value: impl ToString) -> Result<()> {
        if self.file(name).exists() { self.set(name, value) } else { Ok(()) }
    }

    pub fn create_as_parent(&self) -> Result<()> {
        for folder in self.folders() {
            fs::create_dir_all(&folder)?;
            if self.is_unified {
                for parent in [Path::new(MOUNT), &folder] {
                    fs::write(parent.join("cgroup.subtree_control"), "+cpu +memory +pids")?;
                }
            }
        }
        Ok(())
    }

    pub fn create_for(&self, owner: u32) -> Result<()> {
        for folder in self.folders() {
            fs::create_dir_all(&folder)?;
            for name in DELEGATED {
                if_present(std::os::unix::fs::chown(folder.join(name), Some(owner), Some(owner)))?;
            }
        }
        self.set("pids.max", PROCESS_LIMIT)
    }

    /// Swap counts as memory, so a box cannot pass its limit by being slow.
    pub fn limit(&self, size: Size) -> Result<()> {
        let (quota, memory) = (u64::from(size.cores) * CPU_PERIOD_MICROSECONDS, size.memory().0);
        if self.is_unified {
            self.set("cpu.max", format!("{quota} {CPU_PERIOD_MICROSECONDS}"))?;
            self.set("memory.max", memory)?;
            return self.set_if_present("memory.swap.max", 0);
        }
        self.set("cpu.cfs_quota_us", quota)?;
        // The limit with swap may never be below the one without.
        self.set_if_present("memory.memsw.limit_in_bytes", -1)?;
        self.set("memory.limit_in_bytes", memory)?;
        self.set_if_present("memory.memsw.limit_in_bytes", memory)
    }

    pub fn memory_used(&self) -> Result<Bytes> {
        let counted =
            if self.is_unified { ["anon", "shmem"] } else { ["total_rss", "total_shmem"] };
        let statistics = fs::read_to_string(self.file("memory.stat"))?;
        let values = statistics
            .lines()
            .filter_map(|line| line.split_once(' '))
            .filter(|(key, _)| counted.contains(key));
        Ok(Bytes(values.filter_map(|(_, value)| value.parse::<u64>().ok()).sum()))
    }

    pub fn holds(&self, pid: u32) -> bool {
        let groups = fs::read_to_string(format!("/proc/{pid}/cgroup")).unwrap_or_default();
        groups
            .lines()
            .filter_map(|line| line.splitn(3, ':').nth(2))
            .any(|path| Path::new(path).starts_with(format!("/{}", self.path)))
    }

    /// Visits this group and all below it in every hierarchy, the deepest first.
    fn visit(&self, mut act: impl FnMut(&Path)) {
        for folder in self.folders() {
            // A group that goes away meanwhile cuts the walk short. Callers try again.
            visit_below(&folder, &mut act).ok();
            act(&folder);
        }
    }

    /// On version 1 a frozen process, as `docker pause` leaves, does not die until it is thawed.
    pub fn thaw(&self) {
        self.visit(thaw_group);
    }

    pub fn kill_and_remove(&self) -> Result<()> {
        let deadline = Instant::now() + Duration::from_secs(60);
        loop {
            self.visit(|group| {
                if if_present(fs::remove_dir(group)).is_err() {
                    kill_members(group);
                    thaw_group(group);
                }
            });
            if !self.folders().any(|folder| folder.exists()) {
                return Ok(());
            }
            ensure!(Instant::now() < deadline, "processes in the cgroup {} do not end", self.path);
            std::thread::sleep(Duration::from_millis(10));
        }
    }
}

/// A box can nest groups deeper than any path can name, so this moves one handle down and up.
fn visit_below(top: &Path, act: &mut impl FnMut(&Path)) -> io::Result<()> {
    let within = |folder: &File| PathBuf::from(format!("/proc/self/fd/{}", folder.as_raw_fd()));
    let groups_in = |folder: &File| -> io::Result<Vec<OsString>> {
        let entries = fs::read_dir(within(folder))?.flatten();
        Ok(entries
            .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()))
            .map(|entry| entry.file_name())
            .collect())
    };
    let mut here = File::open(top)?;
    let mut unvisited = groups_in(&here)?;
    let mut way_back = Vec::new();
    loop {
        if let Some(name) = unvisited.pop() {
            here = File::open(within(&here).join(&name))?;
            way_back.push((name, std::mem::replace(&mut unvisited, groups_in(&here)?)));
        } else if let Some((name, siblings)) = way_back.pop() {
            (here, unvisited) = (File::open(within(&here).join(".."))?, siblings);
            act(&within(&here).join(name));
        } else {
            return Ok(());
        }
    }
}

fn thaw_group(group: &Path) {
    File::options()
        .write(true)
        .open(group.join("freezer.state"))
        .and_then(|mut state| state.write_all(b"THAWED"))
        .ok();
}

fn kill_members(group: &Path) {
    let members = || -> Vec<Pid> {
        let listed = fs::read_to_string(group.join("cgroup.procs")).unwrap_or_default();
        listed.lines().filter_map(|pid| Pid::from_raw(pid.parse().ok()?)).collect()
    };
    let opened: Vec<_> = members()
        .into_iter()
        .filter_map(|pid| Some((pid, pidfd_open(pid, PidfdFlags::empty()).ok()?)))
        .collect();
    // A number that is still listed had not gone to another process when it was opened.
    let still: HashSet<_> = members().into_iter().collect();
    for (_, pidfd) in opened.iter().filter(|(pid, _)| still.contains(pid)) {
        pidfd_send_signal(pidfd, Signal::KILL).ok();
    }
}
