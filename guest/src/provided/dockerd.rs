//! Docker for a guest without systemd. As with systemd, the daemon starts when it is first used.

use std::fs::{self, File};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use command_fds::{CommandFdExt, FdMapping};
use rustix::event::{PollFd, PollFlags, poll};

use super::PROGRAM;
use crate::Root;
use crate::init::DOCKER_SOCKET;

const LOG: &str = "/var/log/dockerd.log";
const CGROUPS: &str = "/sys/fs/cgroup";

/// Listens on Docker's socket, unless that is done already.
pub(super) fn offer(root: &Root) -> Result<()> {
    let log = File::options().create(true).append(true).open(LOG).context(LOG)?;
    // The daemon inherits the lock with its log.
    if log.try_lock().is_err() {
        return Ok(());
    }
    log.set_len(0)?;
    // Where /run is on the disk, these are an earlier boot's.
    root.remove([DOCKER_SOCKET.path, "/run/docker.pid"])?;
    Command::new(PROGRAM)
        .arg("docker")
        .stdin(DOCKER_SOCKET.bind(root).context("cannot make Docker's socket")?)
        .stdout(log.try_clone()?)
        .stderr(log)
        .process_group(0)
        .spawn()?;
    Ok(())
}

/// Stdin is the listening socket. At its first client, this process becomes the daemon.
pub fn run() -> Result<()> {
    let listener = io::stdin().as_fd().try_clone_to_owned()?;
    rustix::io::retry_on_intr(|| poll(&mut [PollFd::new(&listener, PollFlags::IN)], None))?;
    if let Err(error) = unlock_cgroups().and_then(|()| delegate_cgroups()) {
        eprintln!("cannot prepare the cgroups for containers: {error}");
    }
    let error = Command::new("dockerd")
        .arg("--host=fd://")
        .env("PATH", "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin")
        .env("LISTEN_PID", std::process::id().to_string())
        .env("LISTEN_FDS", "1")
        .stdin(Stdio::null())
        .fd_mappings(vec![FdMapping { parent_fd: listener, child_fd: 3 }])?
        .exec();
    Err(error).context("cannot run dockerd")
}

/// A container's own cgroups are mounted read-only.
#[cfg(target_os = "linux")]
fn unlock_cgroups() -> io::Result<()> {
    use rustix::mount::MountFlags;

    for line in fs::read_to_string("/proc/self/mounts")?.lines() {
        if let [_, place, "cgroup" | "cgroup2", options, ..] =
            line.split(' ').collect::<Vec<_>>()[..]
            && options.starts_with("ro,")
        {
            let flags =
                MountFlags::BIND | MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOEXEC;
            rustix::mount::mount_remount(place, flags, "")?;
        }
    }
    Ok(())
}

#[cfg(not(target_os = "linux"))]
fn unlock_cgroups() -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}

/// With cgroup v2, a container's cgroup can pass its controllers down only once it holds no process.
fn delegate_cgroups() -> io::Result<()> {
    let top = Path::new(CGROUPS);
    if !top.join("cgroup.type").exists() {
        return Ok(());
    }
    fs::create_dir_all(top.join("init"))?;
    for pid in fs::read_to_string(top.join("cgroup.procs"))?.lines() {
        // It may have ended since.
        fs::write(top.join("init/cgroup.procs"), pid).ok();
    }
    let controllers = fs::read_to_string(top.join("cgroup.controllers"))?;
    controllers
        .split_whitespace()
        .try_for_each(|name| fs::write(top.join("cgroup.subtree_control"), format!("+{name}")))
}
