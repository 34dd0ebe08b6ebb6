//! The doctor's checks of one node. The controller judges the room by its own settings.

use anyhow::Result;
use bb_box_protocol::api::Finding;
use bb_box_protocol::model::{Bytes, Failure, FailureKind};

use super::Site;
use super::api::parameter;
use super::labels::Role;
use super::prepare::{grants, major_version};
use super::template::Template;

/// What is well, or what is not.
type Look = Result<String>;

fn finding(
    id: &str,
    name: &str,
    look: Look,
    if_bad: fn(&str, &str, String, String) -> Finding,
) -> Finding {
    let id = format!("proxmox-{id}");
    match look.map_err(Failure::from) {
        Ok(detail) => Finding::ok(&id, name, detail),
        Err(Failure { message, next, .. }) => if_bad(&id, name, message, next),
    }
}

impl Site {
    pub(super) async fn checks(&self) -> Vec<Finding> {
        let fail = |id: &str, name: &str, detail, fix| Finding::fail(id, name, detail, fix);
        let warn = |id: &str, name: &str, detail, fix| Finding::warn(id, name, detail, fix);
        vec![
            finding("rights", "Proxmox rights", self.check_rights().await, fail),
            finding("snapshots", "Proxmox snapshots", self.check_storage(), warn),
            finding("room", "Proxmox storage", self.check_room().await, fail),
            finding("bridge", "Proxmox bridge", self.check_bridge(), fail),
            finding("templates", "Proxmox templates", self.check_templates(), fail),
            finding("vmids", "Proxmox VMIDs", self.check_vmids(), warn),
            finding("locks", "Proxmox locks", self.check_locks().await, fail),
        ]
    }

    fn prepare_again(&self, message: String) -> anyhow::Error {
        let next = format!(
            "Run `bb-box-agent prepare {}` on {}.",
            self.flavor.backend_type(),
            self.node.name
        );
        Failure::refused(message, next).into()
    }

    async fn check_rights(&self) -> Look {
        let (version, mut missing) = (self.api.get("/version", &[]).await?, Vec::new());
        for grant in grants(&self.settings, &self.node, major_version(&version)?) {
            let held =
                self.api.get("/access/permissions", &[parameter("path", &grant.path)]).await?;
            let lacks =
                grant.privileges.iter().filter(|name| held[&grant.path].get(**name).is_none());
            missing.extend(lacks.map(|name| format!("{name} on {}", grant.path)));
        }
        match missing.is_empty() {
            true => Ok(format!("{} has all that it needs", self.api.token)),
            false => {
                Err(self.prepare_again(format!("{} lacks {}", self.api.token, missing.join(", "))))
            }
        }
    }

    fn check_storage(&self) -> Look {
        let storage = &self.storage;
        let next = "For all that BB Box can do, prepare the node with LVM-thin, Ceph RBD or BTRFS storage.";
        (storage.restores(self.flavor).and(storage.copies_snapshots(self.flavor)))
            .map_err(|why| Failure::refused(why, next))?;
        let forks = if storage.is_thin() { "thin clones" } else { "full copies" };
        Ok(format!("{} takes and restores them, and forks are {forks}", storage.name))
    }

    async fn check_room(&self) -> Look {
        let room = self.storage.room(&self.api, &self.node).await?;
        let free = Bytes(room.capacity.0.saturating_sub(room.used.0));
        let metadata = room
            .metadata_percent
            .map(|percent| format!(", and its thin metadata is {percent}% full"));
        Ok(format!(
            "{} has {free} of {} free{}",
            self.storage.name,
            room.capacity,
            metadata.unwrap_or_default()
        ))
    }

    fn check_bridge(&self) -> Look {
        let bridge = &self.settings.bridge;
        match self.node.path("/sys/class/net").join(bridge).exists() {
            true => Ok(format!("{bridge} is there, for {}", self.settings.subnet)),
            false => Err(self.prepare_again(format!("the node has no bridge {bridge}"))),
        }
    }

    fn check_templates(&self) -> Look {
        for (role, guest) in self.own_guests()? {
            if let Role::HeldCopy(_, id) = role
                && !guest.is_template()
                && self.queue(&id).try_lock().is_ok()
            {
                let message = format!("the {guest} is a held copy of {id} that was not finished");
                return Err(Failure::refused(
                    message,
                    "Release its box again, or delete that snapshot.",
                )
                .into());
            }
        }
        if let Some(vmid) = self.vmid_being_refreshed() {
            let message = format!("the refresh of the template {vmid} has not ended");
            let next = "Each sweep tries it again, and the agent's log says why it fails. To keep the old template, protect it.";
            return Err(Failure::later(message, next).into());
        }
        let Template { making, guest: template } = self.template()?;
        let built = making.record.map_or(making.prepared, |record| record.built.to_string());
        Ok(format!("boxes are cloned from the {template}, built {built}"))
    }

    fn check_vmids(&self) -> Look {
        match self.free_vmids()?.len() {
            0 => Err(self.no_vmid().into()),
            free => Ok(format!("{free} are free")),
        }
    }

    async fn check_locks(&self) -> Look {
        let mut left: Option<Failure> = None;
        for (_, guest) in self.own_guests()? {
            let lock = self.foreign_lock(&guest).await?;
            if let Some(lock) = lock.filter(|lock| lock.kind != FailureKind::Later) {
                left = Some(match left {
                    Some(all) => Failure::refused(
                        format!("{all}; {lock}"),
                        format!("{} {}", all.next, lock.next),
                    ),
                    None => lock,
                });
            }
        }
        left.map_or(Ok("no guest is left locked".to_owned()), |left| Err(left.into()))
    }
}
