//! The ID-mapped mount. Disks hold IDs as a box sees them; through this mount they belong to the
//! box's range on the host, so no file is ever re-owned. Debian's runc cannot make one itself.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::fd::AsRawFd;
use std::path::Path;
use std::process::Stdio;

use anyhow::{Context, Result};
use nix::libc;
use rustix::fs::CWD;
use rustix::mount::{MoveMountFlags, OpenTreeFlags, move_mount, open_tree};

use crate::local::site::IDS_PER_BOX;
use crate::program;

#[expect(unsafe_code, reason = "no safe wrapper of mount_setattr exists")]
pub fn mount(source: &Path, target: &Path, root_id: u32) -> Result<()> {
    let namespace = user_namespace(root_id)?;
    let tree =
        open_tree(CWD, source, OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC)?;
    let attributes = libc::mount_attr {
        attr_set: libc::MOUNT_ATTR_IDMAP | libc::MOUNT_ATTR_NODEV,
        // A box needs sudo and its own programs, however the person mounted the filesystem.
        attr_clr: libc::MOUNT_ATTR_NOSUID | libc::MOUNT_ATTR_NOEXEC,
        propagation: libc::MS_PRIVATE,
        userns_fd: u64::try_from(namespace.as_raw_fd())?,
    };
    // SAFETY: the path is a C string, and the size is that of the struct, which the kernel only reads.
    let result = unsafe {
        libc::syscall(
            libc::SYS_mount_setattr,
            tree.as_raw_fd(),
            c"".as_ptr(),
            libc::AT_EMPTY_PATH,
            &raw const attributes,
            size_of_val(&attributes),
        )
    };
    nix::errno::Errno::result(result)?;
    Ok(move_mount(&tree, "", CWD, target, MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)?)
}

/// A user namespace with a box's mapping. Only a process can make one, and it need not last.
fn user_namespace(root_id: u32) -> Result<File> {
    let mut holder = program::command("unshare")
        .args(["--user", "cat"])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()?;
    // Once `cat` echoes, the namespace exists.
    holder.stdin.as_mut().context("no pipe")?.write_all(b".")?;
    holder
        .stdout
        .as_mut()
        .context("no pipe")?
        .read_exact(&mut [0])
        .context("cannot make a user namespace")?;
    for map in ["uid_map", "gid_map"] {
        fs::write(format!("/proc/{}/{map}", holder.id()), format!("0 {root_id} {IDS_PER_BOX}"))?;
    }
    let namespace = File::open(format!("/proc/{}/ns/user", holder.id()))?;
    holder.wait()?;
    Ok(namespace)
}
