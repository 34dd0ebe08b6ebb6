//! btrfs quota groups: what the kernel charges each subvolume.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::{btrfs, list, tree_search};
use crate::program;

/// One above the deepest tree, so that no deletion is ever too big to count.
const COUNT_EVERY_DELETION: &str = "8";

/// From Linux 6.7.
const HAS_SIMPLE_QUOTAS: &str = "/sys/fs/btrfs/features/simple_quota";

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    /// A subvolume is charged all that it holds. Freeing a snapshot then walks all of it, and the
    /// whole filesystem waits: over 15 s for 500,000 files.
    Full,
    /// A subvolume is charged what was written in it, for as long as any holds that.
    Simple,
}

pub struct Quotas {
    /// The filesystem's `qgroups` folder in sysfs.
    folder: PathBuf,
    pub mode: Mode,
}

impl Quotas {
    pub fn find(filesystem: &Path) -> Result<Option<Self>> {
        let folder = btrfs::sysfs_folder(filesystem)?.join("qgroups");
        let is_simple =
            fs::read_to_string(folder.join("mode")).is_ok_and(|mode| mode.trim() == "squota");
        let mode = if is_simple { Mode::Simple } else { Mode::Full };
        Ok(folder.exists().then_some(Self { folder, mode }))
    }

    /// Only for a filesystem that is the agent's own.
    pub fn turn_on(filesystem: &Path) -> Result<Self> {
        let is_new = Self::find(filesystem)?.is_none();
        if is_new {
            btrfs::enable_quotas(filesystem, Path::new(HAS_SIMPLE_QUOTAS).exists())?;
        }
        let quotas =
            Self::find(filesystem)?.context("the pool's quotas do not show in /sys/fs/btrfs")?;
        if quotas.mode == Mode::Full {
            // The kernel would stop counting, and so stop enforcing limits, after a large deletion.
            fs::write(quotas.folder.join("drop_subtree_threshold"), COUNT_EVERY_DELETION).ok();
            if is_new || quotas.have_lost_count() {
                Self::recount(filesystem)?;
            }
        }
        Ok(quotas)
    }

    /// The kernel may give up as it frees a deleted subvolume, and then counts no further write.
    pub fn have_lost_count(&self) -> bool {
        fs::read_to_string(self.folder.join("inconsistent")).is_ok_and(|flag| flag.trim() == "1")
    }

    pub fn recount(filesystem: &Path) -> Result<()> {
        program::run("btrfs", &[&"quota", &"rescan", &"-w", &filesystem]).map(drop)
    }

    fn read(&self, group: u64, figure: &str) -> Result<u64> {
        Ok(fs::read_to_string(self.folder.join(format!("0_{group}/{figure}")))?.trim().parse()?)
    }

    /// As of the last commit.
    pub fn charged(&self, subvolume: &Path) -> Result<u64> {
        self.read(btrfs::subvolume_id(subvolume)?, "referenced")
    }

    /// What has been written and is not charged yet.
    pub fn reserved(&self, subvolume: &Path) -> Result<u64> {
        self.read(btrfs::subvolume_id(subvolume)?, "rsv_data")
    }

    /// The kernel leaves a deleted subvolume's group behind. Only for the agent's own filesystem.
    pub fn drop_unused_groups(&self, filesystem: &Path) -> Result<()> {
        let number = |path: &PathBuf| path.file_name()?.to_str()?.strip_prefix("0_")?.parse().ok();
        let mut empty: Vec<_> = list(&self.folder)?.iter().filter_map(number).collect();
        empty.retain(|group| self.read(*group, "referenced").is_ok_and(|bytes| bytes == 0));
        if !empty.is_empty() {
            // A new subvolume gets its group first, and exists by the end of that transaction.
            btrfs::commit(filesystem)?;
        }
        for group in empty {
            if !tree_search::subvolume_exists(filesystem, group)? {
                btrfs::drop_quota_group(filesystem, group)?;
            }
        }
        Ok(())
    }
}
