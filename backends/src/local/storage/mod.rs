//! Disks, snapshots and images, as subvolumes of one btrfs pool.
//!
//! ```text
//! images/<name>/root
//! boxes/<box>/<n>/root        the highest n is the box's disk; a restore adds the next
//! snapshots/<snapshot>/root
//! scratch/<random>/root       a disk that is being compared or unpacked
//! trash/<random>/root         one that is about to be deleted
//! incoming/<snapshot>         the bytes of a move, until it ends
//! ```
//!
//! The folder around each `root` carries its label as an extended attribute. That is metadata, so
//! the one filesystem commit that makes a subvolume makes its label durable too.

mod activity;
mod btrfs;
mod contents;
mod disks;
mod id_map;
mod image;
mod pool_file;
mod quota;
mod sizes;
mod snapshots;
mod space;
mod tree_search;
mod watch;

use std::collections::HashMap;
use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Context, Result};
use bb_box_protocol::host::home::{create_private_folder, if_present};
use bb_box_protocol::host::stored;
use bb_box_protocol::model::{BoxId, Bytes, InstallId, Room};
use bb_box_protocol::wire::link::Unreadable;
use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;

use self::activity::Activity;
pub use self::btrfs::is_on_btrfs;
pub use self::disks::Disk;
pub use self::image::DEBIAN_KEYRING;
use self::image::Images;
use self::pool_file::PoolFile;
use self::quota::Quotas;
use self::sizes::Sizes;
use self::space::Space;
pub use self::watch::Occasion;
use super::Settings;
use super::site::{self, Site};

const LABEL_ATTRIBUTE: &str = "user.bb-box.label";

/// The name of the subvolume inside a labelled folder.
const ROOT: &str = "root";

pub struct Storage {
    pool: PathBuf,
    mapped_disks: PathBuf,
    /// `None` on a filesystem of the person's.
    file: Option<PoolFile>,
    /// `None` where the person's filesystem has them off.
    quotas: Option<Quotas>,
    sizes: Sizes,
    activity: Mutex<Activity>,
    pub images: Images,
    seats: Mutex<HashMap<BoxId, u16>>,
}

impl Storage {
    pub fn open(site: &Site, state: &Path, settings: &Settings) -> Result<Self> {
        let pool = site.pool();
        let file = match &settings.pool {
            None => Some(PoolFile::open(state, &pool)?),
            Some(parent) => bind_own_folder(&parent.join(site::own_name(&site.install)), &pool)
                .map(|()| None)?,
        };
        for folder in ["images", "boxes", "snapshots", "scratch", "trash", "incoming"] {
            make_folder(&pool.join(folder))?;
        }
        passing_disks(&pool)?.iter().try_for_each(|folder| remove_labelled(folder))?;
        if !site::is_mount(&site.mapped_disks())? {
            id_map::mount(&pool.join("boxes"), &site.mapped_disks(), site.slot.root_id())
                .context("cannot make the ID-mapped mount that boxes run on")?;
        }
        let quotas =
            if file.is_some() { Some(Quotas::turn_on(&pool)?) } else { Quotas::find(&pool)? };
        let images = Images::new(pool.join("images"), settings.clone());
        let storage = Self {
            pool,
            mapped_disks: site.mapped_disks(),
            file,
            quotas,
            sizes: Sizes::default(),
            activity: Mutex::new(Activity::new(Instant::now())),
            images,
            seats: Mutex::default(),
        };
        let seats =
            storage.disks()?.0.into_iter().map(|disk| (disk.facts.label.id, disk.facts.seat));
        storage.seats.lock().extend(seats);
        storage.find_unmeasured()?;
        // What an agent that died had made is about to be reported as there.
        storage.commit()?;
        Ok(storage)
    }

    pub fn disk_limit(&self) -> Result<(), String> {
        let why = "quotas are off on the pool's filesystem, and BB Box leaves that choice to you";
        self.quotas.as_ref().map(|_| ()).ok_or_else(|| why.to_owned())
    }

    pub fn room(&self) -> Result<Room> {
        let Space { size, free } = Space::in_pool(&self.pool)?;
        let growth = self.file.as_ref().map_or(Ok(0), PoolFile::possible_growth)?;
        Ok(Room::of(Bytes(size.saturating_sub(free)), Bytes(size + growth)))
    }

    /// Only one caller may do this, and often.
    pub fn watch_pool(&self) -> Result<()> {
        let before = *self.activity.lock();
        let now = before.again(&self.pool)?;
        *self.activity.lock() = now;
        match &self.file {
            Some(file) if file.is_short() || now.moved_at != before.moved_at => file.grow_ahead(),
            _ => Ok(()),
        }
    }

    fn trash_folder(&self) -> PathBuf {
        self.pool.join("trash").join(format!("{:016x}", rand::random::<u64>()))
    }

    /// Writes out every box's data.
    pub fn flush(&self) -> Result<()> {
        rustix::fs::syncfs(File::open(&self.pool)?).context("cannot flush the pool")
    }

    /// Makes labels and removals durable, without waiting for any box's data.
    pub fn commit(&self) -> Result<()> {
        btrfs::commit(&self.pool).map(drop)
    }
}

/// Those that only a running agent has a use for.
fn passing_disks(pool: &Path) -> Result<Vec<PathBuf>> {
    Ok([list(&pool.join("scratch"))?, list(&pool.join("trash"))?].concat())
}

fn bind_own_folder(folder: &Path, pool: &Path) -> Result<()> {
    if !site::is_mount(pool)? {
        create_private_folder(folder)?;
        rustix::mount::mount_bind(folder, pool)
            .with_context(|| format!("cannot mount {}", folder.display()))?;
    }
    Ok(())
}

/// Deletes the pool, which must not be mounted any more.
pub fn remove_all(install: &InstallId, state: &Path, settings: &Settings) -> Result<()> {
    let Some(parent) = &settings.pool else { return pool_file::remove(state) };
    let pool = parent.join(site::own_name(install));
    let mut labelled = [list(&pool.join("images"))?, list(&pool.join("snapshots"))?].concat();
    labelled.extend(passing_disks(&pool)?);
    for folder in list(&pool.join("boxes"))? {
        labelled.extend(list(&folder)?);
    }
    labelled.iter().try_for_each(|folder| remove_labelled(folder))?;
    if_present(fs::remove_dir_all(pool))?;
    Ok(())
}

/// Root in a box must be able to pass through it, whatever the agent's umask.
fn make_folder(path: &Path) -> Result<()> {
    let made = fs::create_dir_all(path)
        .and_then(|()| fs::set_permissions(path, fs::Permissions::from_mode(0o755)));
    made.context("cannot make a folder in the pool")
}

fn list(folder: &Path) -> Result<Vec<PathBuf>> {
    let entries = if_present(fs::read_dir(folder))?.into_iter().flatten();
    entries.map(|entry| Ok(entry?.path())).collect()
}

/// Reads each entry of a folder, and lists apart those that cannot be read.
fn read_each<T>(
    folder: &Path,
    read: impl Fn(&Path) -> Result<Option<T>>,
) -> Result<(Vec<T>, Vec<Unreadable>)> {
    let (mut found, mut unreadable) = (Vec::new(), Vec::new());
    for entry in list(folder)? {
        match read(&entry) {
            Ok(item) => found.extend(item),
            Err(error) => unreadable
                .push(Unreadable::of(entry.file_name().unwrap_or_default().display(), &error)),
        }
    }
    Ok((found, unreadable))
}

fn write_label(folder: &Path, label: &impl Serialize) -> Result<()> {
    write_attribute(folder, LABEL_ATTRIBUTE, label)
}

fn read_label<T: DeserializeOwned>(folder: &Path) -> Result<Option<T>> {
    read_attribute(folder, LABEL_ATTRIBUTE)
}

fn write_attribute(folder: &Path, name: &str, value: &impl Serialize) -> Result<()> {
    let written = rustix::fs::setxattr(
        folder,
        name,
        stored::encode(value)?.as_bytes(),
        rustix::fs::XattrFlags::empty(),
    );
    written.map_err(std::io::Error::from).context("cannot write a label in the pool")
}

fn read_attribute<T: DeserializeOwned>(folder: &Path, name: &str) -> Result<Option<T>> {
    let mut bytes = Vec::with_capacity(16 << 10);
    match rustix::fs::getxattr(folder, name, rustix::buffer::spare_capacity(&mut bytes)) {
        Err(rustix::io::Errno::NODATA | rustix::io::Errno::NOENT) => Ok(None),
        read => read
            .map_err(Into::into)
            .and_then(|_| stored::decode(bytes))
            .with_context(|| format!("cannot read the label of {}", folder.display())),
    }
}

fn is_complete(folder: &Path) -> Result<bool> {
    Ok(folder.join(ROOT).try_exists()?)
}

/// Removes a folder and its subvolume. It is durable after the next commit.
fn remove_labelled(folder: &Path) -> Result<()> {
    if is_complete(folder)? {
        btrfs::delete(folder, ROOT)?;
    }
    if_present(fs::remove_dir(folder))?;
    Ok(())
}
