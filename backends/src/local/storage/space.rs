//! How much a filesystem can still take.

use std::fs;
use std::path::Path;

use anyhow::Result;
use bb_box_protocol::host::home::if_present;

use super::btrfs;

/// In bytes.
pub struct Space {
    pub size: u64,
    pub free: u64,
}

/// The sum of some of btrfs's figures. A filesystem that mixes data and metadata has none of these.
fn allocation(pool: &Path, figures: &[&str]) -> Result<u64> {
    let folder = btrfs::sysfs_folder(pool)?.join("allocation");
    let read = |figure| {
        let text = if_present(fs::read_to_string(folder.join(figure)))?;
        Ok(text.map_or(Ok(0), |text| text.trim().parse::<u64>())?)
    };
    figures.iter().map(read).sum()
}

impl Space {
    pub fn of(path: &Path) -> Result<Self> {
        let status = rustix::fs::statvfs(path)?;
        Ok(Self {
            size: status.f_blocks * status.f_frsize,
            free: status.f_bavail * status.f_frsize,
        })
    }

    /// btrfs counts data as free until its next commit, which may be 30 s of writing away.
    pub fn in_pool(pool: &Path) -> Result<Self> {
        let pending = allocation(pool, &["data/bytes_may_use", "data/bytes_reserved"])?;
        Self::of(pool).map(|space| Self { free: space.free.saturating_sub(pending), ..space })
    }

    /// What btrfs has not set aside for data or for metadata. Neither can use the other's gaps.
    pub fn unassigned(&self, pool: &Path) -> Result<u64> {
        let assigned = allocation(pool, &["data/disk_total", "metadata/disk_total"])?;
        Ok(self.size.saturating_sub(assigned))
    }
}
