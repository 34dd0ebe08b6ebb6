//! What each type of storage can do, and how full it is.

use std::path::PathBuf;

use anyhow::{Context, Result};
use bb_box_protocol::model::{Bytes, Failure, Room};
use serde_json::Value;

use super::api::{Api, number};
use super::config::{Guest, Volume};
use super::node::Node;
use super::settings::Flavor;

#[derive(Clone, Debug, PartialEq)]
pub enum Kind {
    LvmThin {
        group: String,
        pool: String,
    },
    Zfs,
    Rbd,
    Btrfs {
        folder: PathBuf,
    },
    /// A directory, NFS or the like.
    Files,
    Other(String),
}

#[derive(Clone, Debug)]
pub struct Storage {
    pub name: String,
    pub kind: Kind,
    pub shared: bool,
}

/// Those that the token may see.
pub struct Storages(Vec<Storage>);

impl Storages {
    pub async fn read(api: &Api) -> Result<Self> {
        let rows = api.get("/storage", &[]).await?;
        Ok(Self(rows.as_array().into_iter().flatten().map(Storage::listed).collect()))
    }

    pub fn only(storage: Storage) -> Self {
        Self(vec![storage])
    }

    pub fn get(&self, name: &str) -> Result<&Storage, Failure> {
        self.0.iter().find(|storage| storage.name == name).ok_or_else(|| {
            Failure::refused(
                format!("Proxmox has no storage \"{name}\" that BB Box's token may use"),
                "Name one from `pvesm status` to `bb-box-agent prepare --field storage=NAME`.",
            )
        })
    }

    pub fn under(&self, volumes: &[Volume]) -> Result<Vec<&Storage>, Failure> {
        volumes.iter().map(|volume| self.get(&volume.storage)).collect()
    }

    /// Where Proxmox would save the VM's memory.
    pub fn for_memory(&self, guest: &Guest) -> Result<&Storage, Failure> {
        if let Some(name) = guest.now.get("vmstatestorage") {
            return self.get(name);
        }
        let mut used = self.under(&guest.now.volumes())?;
        used.sort_by_key(|storage| (storage.shared, storage.holds_files(), &storage.name));
        used.dedup_by_key(|storage| &storage.name);
        let rank = |storage: &Storage| (storage.shared, storage.holds_files());
        match used[..] {
            [] => self.get("local"),
            [.., second, first] if rank(second) == rank(first) => Err(Failure::refused(
                format!("Proxmox could use {} or {}", first.name, second.name),
                format!("Choose one with `qm set {} --vmstatestorage NAME`.", guest.vmid),
            )),
            [.., first] => Ok(first),
        }
    }
}

impl Storage {
    fn listed(row: &Value) -> Self {
        let text = |key: &str| row[key].as_str().unwrap_or_default().to_owned();
        let kind = match text("type").as_str() {
            "lvmthin" => Kind::LvmThin { group: text("vgname"), pool: text("thinpool") },
            "zfspool" => Kind::Zfs,
            "rbd" => Kind::Rbd,
            "btrfs" => Kind::Btrfs { folder: text("path").into() },
            "dir" | "nfs" | "cifs" => Kind::Files,
            other => Kind::Other(other.to_owned()),
        };
        let is_remote = ["rbd", "nfs", "cifs"].contains(&text("type").as_str());
        Self { name: text("storage"), kind, shared: is_remote || number(&row["shared"]) == Some(1) }
    }

    fn holds_files(&self) -> bool {
        matches!(self.kind, Kind::Files | Kind::Btrfs { .. })
    }

    /// Only here is a linked clone as independent of its source as a full copy.
    pub fn is_thin(&self) -> bool {
        matches!(self.kind, Kind::LvmThin { .. })
    }

    pub fn takes_snapshots(&self, flavor: Flavor) -> Result<(), String> {
        let what = match &self.kind {
            Kind::Files if flavor == Flavor::Lxc => "a directory",
            Kind::Other(kind) => kind,
            _ => return Ok(()),
        };
        Err(format!("the storage {} is {what}, which takes no snapshots of such guests", self.name))
    }

    pub fn restores(&self, flavor: Flavor) -> Result<(), String> {
        if self.kind == Kind::Zfs {
            return Err(format!(
                "the storage {} is ZFS, which rolls back only to its newest snapshot, and the undo would always be newer",
                self.name
            ));
        }
        self.takes_snapshots(flavor)
    }

    pub fn copies_snapshots(&self, flavor: Flavor) -> Result<(), String> {
        if self.kind == Kind::Zfs && flavor == Flavor::Qemu {
            return Err(format!(
                "Proxmox cannot copy a VM's snapshot on the ZFS storage {}",
                self.name
            ));
        }
        self.takes_snapshots(flavor)
    }

    /// The device or file of a container's ext4 volume, where no other node can have it mounted.
    pub fn private_image(&self, node: &Node, volume: &Volume) -> Option<PathBuf> {
        let path = match &self.kind {
            _ if self.shared => return None,
            Kind::LvmThin { group, .. } => PathBuf::from("/dev").join(group).join(&volume.name),
            Kind::Btrfs { folder } => {
                folder.join("images").join(volume.name.strip_suffix(".raw")?).join("disk.raw")
            }
            _ => return None,
        };
        Some(node.path(path))
    }

    pub async fn room(&self, api: &Api, node: &Node) -> Result<Room> {
        if let Kind::LvmThin { group, pool } = self.kind.clone() {
            let node = node.clone();
            return crate::blocking(move || super::lvm::room(&node, &group, &pool)).await;
        }
        let status = api.get(&api.on_node(format!("storage/{}/status", self.name)), &[]).await?;
        let read = |key| number(&status[key]).filter(|_| number(&status["active"]) != Some(0));
        let (total, free) = read("total")
            .zip(read("avail"))
            .with_context(|| format!("the storage {} is not active", self.name))?;
        // What a filesystem reserves is neither used nor free, and counts as used.
        let used = Bytes(total.saturating_sub(free));
        Ok(Room::of(used, Bytes(total)))
    }
}
