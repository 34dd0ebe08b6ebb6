use std::fs::{self, File};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};

use nix::unistd::{Gid, Uid};
use rustix::fs::{Mode, OFlags, ResolveFlags};
use rustix::io::Errno;
use rustix::process::Pid;
use rustix::pty::{self, OpenptFlags};

use super::Last;

const OPEN_ATTEMPTS: usize = 10_000;

/// A file that has been found and not opened, so a FIFO or device is not disturbed.
pub struct Handle(File);

impl Handle {
    pub fn of_folder(path: &Path) -> io::Result<Self> {
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
        Ok(Self(rustix::fs::open(path, flags, Mode::empty())?.into()))
    }

    /// Looks the path up as if this folder were `/`.
    pub fn find(&self, path: &Path, last: Last) -> io::Result<Self> {
        let flags = if last == Last::Folder { OFlags::DIRECTORY } else { OFlags::NOFOLLOW };
        let flags = flags | OFlags::PATH | OFlags::CLOEXEC;
        let resolve = ResolveFlags::IN_ROOT | ResolveFlags::NO_MAGICLINKS;
        let open = || rustix::fs::openat2(&self.0, path, flags, Mode::empty(), resolve);
        // Any rename or mount on the whole machine makes the kernel give up on a path with `..` in it.
        let mut attempts = std::iter::repeat_with(open).take(OPEN_ATTEMPTS);
        let found = attempts.find(|opened| !matches!(opened, Err(Errno::AGAIN)));
        Ok(Self(found.unwrap_or(Err(Errno::AGAIN))?.into()))
    }

    /// A path that leads to exactly this file, whatever is renamed meanwhile.
    pub fn path(&self) -> PathBuf {
        format!("/proc/self/fd/{}", self.0.as_raw_fd()).into()
    }

    pub fn metadata(&self) -> io::Result<fs::Metadata> {
        self.0.metadata()
    }
}

pub fn set_groups(groups: &[Gid]) -> nix::Result<()> {
    nix::unistd::setgroups(groups)
}

/// From now on this thread opens and makes files as this user.
pub fn act_on_files_as(user: Uid, group: Gid) {
    nix::unistd::setfsgid(group);
    nix::unistd::setfsuid(user);
}

/// Returns the master side and the device, which is the user's that this thread makes files as.
pub fn open_terminal(_owner: Uid) -> io::Result<(File, OwnedFd)> {
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let master = File::from(pty::openpt(flags)?);
    pty::unlockpt(&master)?;
    let device = pty::ioctl_tiocgptpeer(&master, flags)?;
    Ok((master, device))
}

pub fn all_processes() -> Vec<Pid> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)).collect()
}

/// Waits until the writes to this folder's filesystem are on its disk.
pub fn is_in_memory(file: &File) -> bool {
    rustix::fs::fstatfs(file).is_ok_and(|status| u32::try_from(status.f_type) == Ok(TMPFS_MAGIC))
}

const TMPFS_MAGIC: u32 = 0x0102_1994;

pub fn flush_filesystem(folder: &Path) -> io::Result<()> {
    Ok(rustix::fs::syncfs(File::open(folder)?)?)
}
