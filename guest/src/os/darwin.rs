use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;

use nix::errno::Errno;
use nix::unistd::{Gid, Uid};
use rustix::fs::{Mode, OFlags};
use rustix::process::Pid;
use rustix::pty::{self, OpenptFlags};

pub use super::walk::Handle;

/// The kernel's `NGROUPS_MAX`.
const GROUP_LIMIT: usize = 16;

#[expect(unsafe_code, reason = "no crate wraps setgroups on macOS")]
pub fn set_groups(groups: &[Gid]) -> nix::Result<()> {
    let mut raw = [0; GROUP_LIMIT];
    let mut count = 0;
    for (place, group) in raw.iter_mut().zip(groups) {
        (*place, count) = (group.as_raw(), count + 1);
    }
    // SAFETY: the call only reads `count` entries of `raw`, which has at least that many.
    Errno::result(unsafe { nix::libc::setgroups(count, raw.as_ptr()) }).map(drop)
}

/// macOS has no such thing, and needs none: there, anyone may open `/dev/stdout` on a pipe of root's.
pub fn act_on_files_as(_: Uid, _: Gid) {}

/// Returns the master side and the device.
pub fn open_terminal(owner: Uid) -> io::Result<(File, OwnedFd)> {
    let master = File::from(pty::openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY)?);
    rustix::io::fcntl_setfd(&master, rustix::io::FdFlags::CLOEXEC)?;
    pty::grantpt(&master)?;
    pty::unlockpt(&master)?;
    let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
    let device = rustix::fs::open(pty::ptsname(&master, Vec::new())?, flags, Mode::empty())?;
    std::os::unix::fs::fchown(&device, Some(owner.as_raw()), None)?;
    Ok((master, device))
}

pub fn all_processes() -> Vec<Pid> {
    let listed = crate::macos::tool("ps", &["-axo", "pid="]).unwrap_or_default();
    listed.split_whitespace().filter_map(|pid| Pid::from_raw(pid.parse().ok()?)).collect()
}

/// `sync` only begins the writes. `sync_all` is `F_FULLFSYNC`, which waits for the volume's.
pub fn flush_filesystem(folder: &Path) -> io::Result<()> {
    rustix::fs::sync();
    File::open(folder)?.sync_all()
}

/// macOS mounts no filesystem in memory.
pub fn is_in_memory(_: &File) -> bool {
    false
}
