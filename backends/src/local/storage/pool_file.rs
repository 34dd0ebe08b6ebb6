//! The pool as a file on a loop device. Its space is really allocated and never given back: with
//! holes in it, a full host disk would lose writes that a box was told are safe.

use std::fs::{self, File};
use std::ops::Range;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use bb_box_protocol::host::home::if_present;
use bb_box_protocol::model::{Bytes, Failure};
use rustix::fs::{FallocateFlags, IFlags};
use rustix::mount::MountFlags;

use super::space::Space;
use crate::local::site;
use crate::program;

const NAME: &str = "pool.btrfs";
const UNFINISHED_NAME: &str = "pool.btrfs.new";

/// Holds the standard image and a little work.
const SMALLEST: Bytes = Bytes::gib(2);
/// The free space that the pool keeps ahead of its boxes: several seconds of the fastest writing.
const HEADROOM: Bytes = Bytes::gib(4);
/// Metadata, which is stored twice, can grow only into this.
const LEAST_UNASSIGNED: Bytes = Bytes::gib(2);
const GROWTH_STEP: Bytes = Bytes::gib(2);
const SMALLEST_STEP: Bytes = Bytes::mib(64);

pub struct PoolFile {
    path: PathBuf,
    mount: PathBuf,
    /// It wanted to grow at the last look, and could not.
    is_short: AtomicBool,
}

impl PoolFile {
    pub fn open(state: &Path, mount: &Path) -> Result<Self> {
        let pool = Self { path: state.join(NAME), mount: mount.to_owned(), is_short: false.into() };
        if !site::is_mount(mount)? {
            if !pool.path.try_exists()? {
                create(state)?;
            }
            pool.attach()
                .with_context(|| format!("cannot mount the pool {}", pool.path.display()))?;
        }
        // Finishes a growth that was cut short.
        pool.use_whole_file()?;
        Ok(pool)
    }

    fn attach(&self) -> Result<()> {
        // Fills any holes, as a backup tool may have left. XFS would want room even if there are none.
        let file = self.path.metadata()?;
        if file.blocks() * 512 < file.len() {
            allocate(&self.path, 0..file.len())?;
        }
        let device = program::run("losetup", &[&"--find", &"--show", &"--nooverlap", &self.path])?;
        // Spares a second copy in the page cache, on filesystems that allow it.
        program::run("losetup", &[&"--direct-io=on", &device]).ok();
        // Or fstrim would punch holes in the file.
        fs::write(queue_setting(&device, "discard_max_bytes"), "0")
            .context("cannot turn discard off")?;
        let mounted = rustix::mount::mount(
            &device,
            &self.mount,
            "btrfs",
            MountFlags::NODEV | MountFlags::NOATIME,
            c"nodiscard",
        );
        // A device that is in use is only marked, and goes with its last mount.
        program::run("losetup", &[&"--detach", &device])?;
        Ok(mounted?)
    }

    pub fn possible_growth(&self) -> Result<u64> {
        spare_on_host(&self.path)
    }

    pub fn is_short(&self) -> bool {
        self.is_short.load(Ordering::Relaxed)
    }

    pub fn grow_ahead(&self) -> Result<()> {
        let space = Space::in_pool(&self.mount)?;
        let for_metadata = LEAST_UNASSIGNED.0.saturating_sub(space.unassigned(&self.mount)?);
        let lacking = HEADROOM.0.saturating_sub(space.free).max(for_metadata);
        self.is_short.store(lacking > 0, Ordering::Relaxed);
        if lacking == 0 {
            return Ok(());
        }
        // A file that is longer than its filesystem is from a growth that failed half way.
        let length = self.path.metadata()?.len();
        if length < space.size + SMALLEST_STEP.0 {
            let step = (lacking + GROWTH_STEP.0).min(self.possible_growth()?);
            if step < SMALLEST_STEP.0 {
                return Ok(());
            }
            allocate(&self.path, length..length + step)?;
        }
        self.use_whole_file()
    }

    fn use_whole_file(&self) -> Result<()> {
        for device in devices_of(&self.path)? {
            program::run("losetup", &[&"--set-capacity", &device])?;
        }
        if Space::of(&self.mount)?.size < self.path.metadata()?.len() {
            program::run("btrfs", &[&"filesystem", &"resize", &"max", &self.mount])?;
        }
        Ok(())
    }
}

/// The host's free space, less what it keeps for itself: 5% of the disk, from 256 MiB to 4 GiB.
fn spare_on_host(path: &Path) -> Result<u64> {
    let Space { size, free } = Space::of(path)?;
    let reserve = (size / 20).clamp(Bytes::mib(256).0, Bytes::gib(4).0);
    Ok(free.saturating_sub(reserve) / Bytes::mib(1).0 * Bytes::mib(1).0)
}

fn create(state: &Path) -> Result<()> {
    let unfinished = state.join(UNFINISHED_NAME);
    if_present(fs::remove_file(&unfinished))?;
    let size = Bytes(spare_on_host(state)?.min(HEADROOM.0 + GROWTH_STEP.0));
    if size < SMALLEST {
        let message = format!(
            "the disk of {} can spare {size}, and a pool needs {SMALLEST}",
            state.display()
        );
        return Err(Failure::refused(
            message,
            "Free some space, or set BB_BOX_HOME to a folder on a larger disk.",
        )
        .into());
    }
    let file = File::options().write(true).create_new(true).mode(0o600).open(&unfinished)?;
    // On a copy-on-write host, each overwrite would otherwise need new space. Others refuse the flag.
    rustix::fs::ioctl_setflags(&file, IFlags::NOCOW).ok();
    allocate(&unfinished, 0..size.0)?;
    program::run("mkfs.btrfs", &[&"--quiet", &"--nodiscard", &unfinished])?;
    file.sync_all()?;
    fs::rename(&unfinished, state.join(NAME))?;
    Ok(File::open(state)?.sync_all()?)
}

fn allocate(path: &Path, Range { start, end }: Range<u64>) -> Result<()> {
    let length = end - start;
    let file = File::options().write(true).open(path)?;
    let allocated = rustix::fs::fallocate(&file, FallocateFlags::empty(), start, length)
        .map_err(std::io::Error::from);
    allocated
        .and_then(|()| file.sync_all())
        .with_context(|| format!("cannot allocate {} for {}", Bytes(length), path.display()))
}

fn devices_of(path: &Path) -> Result<Vec<String>> {
    let listed =
        program::run("losetup", &[&"--noheadings", &"--output=NAME", &"--associated", &path])?;
    Ok(listed.split_whitespace().map(str::to_owned).collect())
}

fn queue_setting(device: &str, name: &str) -> String {
    format!("/sys/block/{}/queue/{name}", device.trim_start_matches("/dev/"))
}

/// Deletes the file once no loop device holds it.
pub fn remove(state: &Path) -> Result<()> {
    let path = state.join(NAME);
    if path.try_exists()? {
        for device in devices_of(&path)? {
            // The setting would outlast the file, and reach the device's next user.
            fs::read(queue_setting(&device, "discard_max_hw_bytes"))
                .and_then(|most| fs::write(queue_setting(&device, "discard_max_bytes"), most))
                .ok();
            if program::run("losetup", &[&"--noheadings", &"--output=AUTOCLEAR", &device])
                .is_ok_and(|flag| flag == "0")
            {
                program::run("losetup", &[&"--detach", &device])?;
            }
        }
        // The kernel lets go of a device shortly after its last mount, and tells nobody.
        let deadline = Instant::now() + Duration::from_secs(60);
        while !devices_of(&path)?.is_empty() {
            ensure!(Instant::now() < deadline, "a process still has files of the pool open");
            std::thread::sleep(Duration::from_millis(20));
        }
    }
    [NAME, UNFINISHED_NAME]
        .iter()
        .try_for_each(|name| if_present(fs::remove_file(state.join(name))).map(drop))?;
    Ok(())
}
