//! What Proxmox would refuse for a box now, and what its copies would need.

use anyhow::Result;
use bb_box_protocol::model::{BoxId, Bytes, Failure};
use bb_box_protocol::wire::link::{MemoryStore, Obstacles};

use super::Site;
use super::config::Guest;
use super::settings::Flavor;
use super::storage::{Storage, Storages};

/// Beside twice the memory, for the state of the VM's devices.
const DEVICE_STATE: Bytes = Bytes::mib(500);

/// Proxmox keeps a suspended VM locked.
pub fn while_suspended(guest: &Guest) -> Option<Failure> {
    guest.is_suspended().then(|| {
        Failure::refused(
            "the box is suspended to disk, and Proxmox then takes, changes and copies none of its snapshots",
            "Start it first with `bb-box start`.",
        )
    })
}

impl Site {
    pub(super) async fn obstacles(&self, id: &BoxId) -> Result<Obstacles> {
        let Some(guest) = self.box_if_any(id)? else { return Ok(Obstacles::default()) };
        let storages = self.storages_for(&guest.now).await?;
        let under = storages.under(&guest.now.volumes());
        let refusal = |can: fn(&Storage, Flavor) -> Result<(), String>, next: &str| match &under {
            Ok(all) => all
                .iter()
                .find_map(|storage| can(storage, self.flavor).err())
                .map(|why| Failure::refused(why, next)),
            Err(unseen) => Some(unseen.clone()),
        };
        let mut obstacles = Obstacles {
            take: refusal(
                Storage::takes_snapshots,
                "Move its disks to LVM-thin, ZFS, Ceph RBD or BTRFS.",
            ),
            restore: refusal(Storage::restores, "Fork the snapshot into a new box instead."),
            locked: self.foreign_lock(&guest).await?,
            suspended: while_suspended(&guest),
            free_places: Some(self.free_vmids()?.len().try_into()?),
            ..Obstacles::default()
        };
        match self.flavor {
            Flavor::Qemu => {
                let store = self.memory_store(&guest, &storages).await;
                obstacles.memory_store = Some(store.map_err(|error| format!("{error:#}")));
            }
            Flavor::Lxc if self.storage.is_thin() => {}
            Flavor::Lxc => {
                obstacles.copy_size =
                    self.running(&guest).await?.and_then(|running| running.disk_used)
            }
        }
        Ok(obstacles)
    }

    async fn memory_store(&self, guest: &Guest, storages: &Storages) -> Result<MemoryStore> {
        let storage = storages.for_memory(guest)?;
        let room = match storage.name == self.storage.name {
            true => None,
            false => Some(storage.room(&self.api, &self.node).await?),
        };
        Ok(MemoryStore { needs: Bytes(2 * guest.size().memory().0 + DEVICE_STATE.0), room })
    }
}
