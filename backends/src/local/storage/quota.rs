//! btrfs quota groups, which enforce disk limits and measure subvolumes.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use bb_box_protocol::model::Bytes;

use super::btrfs;
use crate::program;

/// One above the deepest tree, so that no deletion is ever too big to count.
const COUNT_EVERY_DELETION: &str = "8";

/// The filesystem's `qgroups` folder in sysfs.
pub struct Quotas(PathBuf);

impl Quotas {
    pub fn find(filesystem: &Path) -> Result<Option<Self>> {
        let folder =
            PathBuf::from(format!("/sys/fs/btrfs/{}/qgroups", btrfs::filesystem_uuid(filesystem)?));
        Ok(folder.exists().then_some(Self(folder)))
    }

    /// Only for a filesystem that is the agent's own.
    pub fn turn_on(filesystem: &Path) -> Result<Self> {
        let is_new = Self::find(filesystem)?.is_none();
        if is_new {
            program::run("btrfs", &[&"quota", &"enable", &filesystem])?;
        }
        let quotas =
            Self::find(filesystem)?.context("the pool's quotas do not show in /sys/fs/btrfs")?;
        // Newer kernels stop counting, and so stop enforcing limits, after a large deletion. Kernels
        // without this file never do.
        fs::write(quotas.0.join("drop_subtree_threshold"), COUNT_EVERY_DELETION).ok();
        if is_new || quotas.have_lost_count() {
            Self::recount(filesystem)?;
        }
        Ok(quotas)
    }

    /// The kernel may give up as it frees a deleted subvolume, and then counts no further write.
    pub fn have_lost_count(&self) -> bool {
        fs::read_to_string(self.0.join("inconsistent")).is_ok_and(|flag| flag.trim() == "1")
    }

    pub fn recount(filesystem: &Path) -> Result<()> {
        program::run("btrfs", &[&"quota", &"rescan", &"-w", &filesystem]).map(drop)
    }

    /// As of the last commit.
    pub fn referenced(&self, subvolume: &Path) -> Result<Bytes> {
        let path = self.0.join(format!("0_{}/referenced", btrfs::subvolume_id(subvolume)?));
        Ok(Bytes(fs::read_to_string(path)?.trim().parse()?))
    }
}
