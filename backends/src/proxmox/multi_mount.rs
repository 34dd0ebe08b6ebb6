//! ext4's multi-mount protection, which Proxmox turns on for containers' volumes.
//!
//! A snapshot of a running container holds the mark "in use", and the next mount waits 44 s to see
//! whether that user is still alive. It cannot be: a rollback has only just made the volume. So the
//! mark is cleared, once it is sure that nothing on this node has the volume, and no other node can.

use std::fs::{self, File};
use std::os::unix::fs::{FileExt, FileTypeExt, OpenOptionsExt};
use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::config::{Guest, Volume};
use super::lvm;
use super::node::Node;
use super::settings::Flavor;
use super::storage::{Kind, Storage, Storages};
use crate::program;

const SUPERBLOCK: u64 = 1024;
const MAGIC_AT: usize = 0x38;
const MAGIC: [u8; 2] = [0x53, 0xef];
/// `INCOMPAT_MMP` is the lowest bit of this byte.
const FEATURE_AT: usize = 0x61;

/// Clears the mark on a container that was just rolled back, and that Proxmox shows as stopped.
pub fn clear_after_rollback(node: &Node, storages: &Storages, vmid: u32) -> Result<()> {
    // Proxmox holds this through a start, so none can begin meanwhile.
    let lock = File::options()
        .create(true)
        .append(true)
        .open(node.path(format!("/run/lock/lxc/pve-config-{vmid}.lock")))?;
    lock.try_lock().context("Proxmox is working on the container")?;
    let guest = node.guest(Flavor::Lxc, vmid)?.context("the container is gone")?;
    ensure!(guest.lock().is_none(), "the container is locked");
    // tune2fs reads the volume as root, and a privileged container could have written any bytes.
    ensure!(guest.now.get("unprivileged") == Some("1"), "the container is privileged");
    for volume in guest.now.volumes() {
        if let Some(image) = open_image(node, storages.get(&volume.storage)?, &volume)? {
            clear_mark(&image)?;
        }
    }
    Ok(())
}

/// A thin clone is mounted inside its task, before any mark can be cleared. So on a thin pool, which
/// no other node can mount, the template has no protection, and its clones inherit that.
pub fn drop_from_template(node: &Node, storage: &Storage, template: &Guest) -> Result<()> {
    for volume in template.now.volumes().iter().filter(|_| storage.is_thin()) {
        if let Some(image) = open_image(node, storage, volume)? {
            tune_if_protected(&image, ["-O", "^mmp"])?;
        }
    }
    Ok(())
}

fn open_image(
    node: &Node,
    storage: &Storage,
    volume: &Volume,
) -> Result<Option<std::path::PathBuf>> {
    let Some(image) = storage.private_image(node, volume) else { return Ok(None) };
    if let Kind::LvmThin { group, .. } = &storage.kind
        && !image.exists()
    {
        lvm::activate(node, group, &volume.name)?;
    }
    Ok(Some(image))
}

/// Refuses an image that is in use on this machine.
pub fn clear_mark(image: &Path) -> Result<()> {
    tune_if_protected(image, ["-E", "clear_mmp"])
}

fn tune_if_protected(image: &Path, [flag, value]: [&str; 2]) -> Result<()> {
    let mut superblock = [0; 128];
    open_unused(image)
        .and_then(|file| Ok(file.read_exact_at(&mut superblock, SUPERBLOCK)?))
        .with_context(|| format!("cannot have {} alone", image.display()))?;
    if superblock[MAGIC_AT..][..2] == MAGIC && superblock[FEATURE_AT] & 1 == 1 {
        program::run("tune2fs", &[&"-f", &flag, &value, &image])?;
    }
    Ok(())
}

fn open_unused(image: &Path) -> Result<File> {
    if fs::metadata(image)?.file_type().is_block_device() {
        return Ok(File::options().read(true).custom_flags(nix::libc::O_EXCL).open(image)?);
    }
    // A file is mounted through a loop device.
    let image = fs::canonicalize(image)?;
    for device in fs::read_dir("/sys/block")? {
        let backing = fs::read_to_string(device?.path().join("loop/backing_file"));
        ensure!(
            !backing.is_ok_and(|path| Path::new(path.trim_end()) == image),
            "a loop device has it"
        );
    }
    Ok(File::open(image)?)
}
