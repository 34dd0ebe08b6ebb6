//! What the agent's own machine has to give.

use std::path::Path;

use anyhow::Result;
use bb_box_protocol::model::{Bytes, Room, Size};

pub fn largest_box() -> Result<Size> {
    let mut host = sysinfo::System::new()?;
    host.refresh_memory();
    Ok(Size {
        cores: std::thread::available_parallelism()?.get().try_into()?,
        memory_mib: u32::try_from(host.total_memory() / Bytes::mib(1).0)?,
        disk_gib: 256,
    })
}

/// Of the filesystem that holds this folder.
pub fn room_of(folder: &Path) -> Result<Room> {
    let disk = rustix::fs::statvfs(folder)?;
    let used = (disk.f_blocks - disk.f_bfree) * disk.f_frsize;
    Ok(Room::of(Bytes(used), Bytes(used + disk.f_bavail * disk.f_frsize)))
}
