//! Proxmox refuses a second change to a guest, so ours take turns. A lock that is not ours either has
//! a task, which will end, or was left behind, and only root can clear it.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, Weak};

use anyhow::{Context, Result};
use bb_box_protocol::model::Failure;
use parking_lot::Mutex;
use tokio::sync::OwnedMutexGuard;

use super::api::Task;
use super::config::Guest;
use super::storage::{Kind, Storages};
use super::{Site, lvm};

type Queue = tokio::sync::Mutex<()>;

/// For the whole process, as a change of fields opens a second backend while the first still works.
static QUEUES: Mutex<BTreeMap<(PathBuf, String), Weak<Queue>>> = Mutex::new(BTreeMap::new());

pub type Place = OwnedMutexGuard<()>;

/// The right to change a guest, which Proxmox has not locked.
pub struct Turn {
    pub guest: Guest,
    _place: Place,
}

impl Site {
    pub(super) fn queue(&self, name: impl ToString) -> Arc<Queue> {
        let mut queues = QUEUES.lock();
        queues.retain(|_, queue| queue.strong_count() > 0);
        let entry = queues.entry((self.settings.root.clone(), name.to_string())).or_default();
        let queue = entry.upgrade().unwrap_or_default();
        *entry = Arc::downgrade(&queue);
        queue
    }

    pub(super) async fn turn(&self, guest: &Guest) -> Result<Turn> {
        self.turn_if_any(guest).await?.with_context(|| format!("the {guest} is gone"))
    }

    pub(super) async fn turn_if_any(&self, guest: &Guest) -> Result<Option<Turn>> {
        let place = self.queue(guest.vmid).lock_owned().await;
        self.tasks.until_inherited_end(|task| may_hold(task, guest)).await?;
        let Some(guest) = self.again_if_any(guest)? else { return Ok(None) };
        if guest.lock().is_none() {
            return Ok(Some(Turn { guest, _place: place }));
        }
        self.lock_in_the_way(&guest).await?.map_or(Ok(()), Err)?;
        Ok(self.again_if_any(&guest)?.map(|guest| Turn { guest, _place: place }))
    }

    /// As `lock_in_the_way`, for a caller without the turn. A clone locks its source before its task
    /// shows, so while another action has the turn, the lock is taken for that one's.
    pub(super) async fn foreign_lock(&self, guest: &Guest) -> Result<Option<Failure>> {
        if guest.lock().is_none() {
            return Ok(None);
        }
        let Ok(_place) = self.queue(guest.vmid).try_lock_owned() else { return Ok(None) };
        self.lock_in_the_way(guest).await
    }

    /// `None` if there is no lock, or it is that of our own work.
    pub(super) async fn lock_in_the_way(&self, guest: &Guest) -> Result<Option<Failure>> {
        let Some(lock) = guest.lock() else { return Ok(None) };
        let mut tasks = self.tasks.running().await?;
        tasks.retain(|task| may_hold(task, guest));
        if tasks.iter().any(|task| self.tasks.is_own(task)) {
            return Ok(None);
        }
        if let Some(task) = tasks.first() {
            let work = if lock == "backup" {
                "a backup".to_owned()
            } else {
                format!("a {} task", task.kind)
            };
            let message = format!("{work} by {} holds the {guest}", task.user);
            return Ok(Some(Failure::later(message, "Try again when it has ended.")));
        }
        // Its task may have ended between the two looks.
        if self.again_if_any(guest)?.is_none_or(|now| now.lock() != Some(lock)) {
            return Ok(None);
        }
        Ok(Some(self.left_behind(guest, lock).await?))
    }

    async fn left_behind(&self, guest: &Guest, lock: &str) -> Result<Failure> {
        let mut message =
            format!("Proxmox has left the {guest} locked ({lock}), with no task running");
        let mut commands = Vec::new();
        if lock == "rollback" {
            commands = self.volumes_to_make_again(guest).await?;
        }
        if !commands.is_empty() {
            message += "; a rollback died after it had removed the disk";
        }
        commands.push(format!("{} unlock {}", self.flavor.tool(), guest.vmid));
        if ["create", "clone"].contains(&lock) {
            commands.push(format!("{} destroy {}", self.flavor.tool(), guest.vmid));
        }
        let then =
            if lock == "snapshot-delete" { "delete the snapshot again" } else { "try again" };
        let (node, commands) = (&self.node.name, commands.join(" && "));
        Ok(Failure::refused(message, format!("As root on {node}, run `{commands}`. Then {then}.")))
    }

    /// On LVM-thin a rollback removes the volume and makes it anew. Without one, the next fails too.
    async fn volumes_to_make_again(&self, guest: &Guest) -> Result<Vec<String>> {
        let storages = Storages::read(&self.api).await?;
        let complete = guest.snapshots.iter().filter(|(_, snapshot)| snapshot.is_complete());
        let newest = complete
            .max_by_key(|(_, snapshot)| snapshot.get("snaptime"))
            .map(|(name, _)| name.as_str());
        // The snapshot that the guest last came from is a restore's undo, if it took one.
        let Some(snapshot) = guest.now.get("parent").or(newest) else { return Ok(Vec::new()) };
        let mut commands = Vec::new();
        for volume in guest.now.volumes() {
            let Kind::LvmThin { group, .. } = storages.get(&volume.storage)?.kind.clone() else {
                continue;
            };
            let (node, name) = (self.node.clone(), volume.name);
            let command = format!("lvcreate -kn -n {name} -s {group}/snap_{name}_{snapshot}");
            if !crate::blocking(move || lvm::has_volume(&node, &group, &name)).await? {
                commands.push(command);
            }
        }
        Ok(commands)
    }
}

/// A backup of several guests names none of them, and a clone names only its source. An open
/// console is a task too, and holds no lock.
fn may_hold(task: &Task, guest: &Guest) -> bool {
    (task.vmid == Some(guest.vmid) && task.kind != "vncproxy")
        || match guest.lock() {
            Some("backup") => task.kind == "vzdump",
            Some("create" | "clone") => task.is_clone(),
            _ => false,
        }
}
