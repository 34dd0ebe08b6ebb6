//! A process's last close of an inotify instance waits for the kernel, some milliseconds each, and
//! systemd has six. While the agent holds copies, a killed box ends without those waits.

use std::fs;
use std::os::fd::OwnedFd;

use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};

const MOST_PROCESSES: usize = 16;
const MOST_FILES: usize = 256;
/// Each copy is one of the agent's own open files, and a box can duplicate its watches at will.
const MOST_WATCHES: usize = 32;

/// Those of a container's first process and its children.
pub fn hold(first: u32) -> Vec<OwnedFd> {
    let children =
        fs::read_to_string(format!("/proc/{first}/task/{first}/children")).unwrap_or_default();
    let first = first.to_string();
    let processes = [first.as_str()].into_iter().chain(children.split_whitespace());
    processes.take(MOST_PROCESSES).filter_map(hold_those_of).flatten().take(MOST_WATCHES).collect()
}

fn hold_those_of(pid: &str) -> Option<Vec<OwnedFd>> {
    let process = pidfd_open(Pid::from_raw(pid.parse().ok()?)?, PidfdFlags::empty()).ok()?;
    let copy = |file: fs::DirEntry| {
        file.path().read_link().ok().filter(|target| target == "anon_inode:inotify")?;
        let number = file.file_name().to_str()?.parse().ok()?;
        pidfd_getfd(&process, number, PidfdGetfdFlags::empty()).ok()
    };
    let files = fs::read_dir(format!("/proc/{pid}/fd")).ok()?.flatten();
    Some(files.take(MOST_FILES).filter_map(copy).take(MOST_WATCHES).collect())
}
