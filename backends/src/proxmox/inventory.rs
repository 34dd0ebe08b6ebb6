//! All that the node holds of this install, from the guests' own files.

use std::collections::BTreeMap;

use anyhow::Result;
use bb_box_protocol::model::BoxId;
use bb_box_protocol::wire::command::HeldSnapshot;
use bb_box_protocol::wire::link::{HeldGuest, Inventory, OutsideRollback, Power, Unreadable};

use super::Site;
use super::api::{Task, number};
use super::config::Guest;
use super::guests::Running;
use super::labels::{self, Role, Saved};
use super::memo::Memo;

impl Site {
    pub(super) async fn inventory(&self) -> Result<Inventory> {
        // An earlier agent's take or stop is settled by this answer. A clone may take many minutes.
        self.tasks.until_inherited_end(|task| !task.is_clone()).await?;
        // The tasks come first, so that one which has ended has left its mark on the files.
        let rollbacks = self.outside_rollbacks().await?;
        let listed = self.api.get(&self.api.on_node(self.flavor.in_api()), &[]).await?;
        let running: BTreeMap<_, _> = (listed.as_array().into_iter().flatten())
            .filter_map(|status| Some((number(&status["vmid"])?, Running::read(status)?)))
            .collect();

        let (mut inventory, guests) = (Inventory::default(), self.own_guests()?);
        inventory.base_image = self.base_image();
        for (role, guest) in &guests {
            let Role::Box(id) = role else { continue };
            match self.describe(id, guest, running.get(&guest.vmid.into())) {
                Ok(held) => inventory.guests.push(held),
                Err(error) => inventory.unreadable.push(Unreadable::of(id, &error)),
            }
            for (name, section) in &guest.snapshots {
                let Some(id) = labels::snapshot_id(name) else { continue };
                add(
                    &mut inventory,
                    id,
                    Saved::of_snapshot(section).map(|saved| saved.held(section.is_complete())),
                );
            }
            let of_guest = rollbacks.iter().rev().filter(|task| task.vmid == Some(guest.vmid));
            inventory.outside_rollbacks.extend(of_guest.cloned().map(|task| OutsideRollback {
                box_id: id.clone(),
                task: task.upid,
                by: task.user,
                outcome: task.outcome,
            }));
        }
        for (role, guest) in &guests {
            // While the snapshot is on its box, that is the one to trust.
            if let Role::HeldCopy(_, id) = role
                && !guests
                    .iter()
                    .any(|(_, holder)| holder.snapshots.contains_key(&labels::snapshot_name(id)))
            {
                add(
                    &mut inventory,
                    id,
                    Saved::of_copy(guest).map(|saved| saved.held(guest.is_template())),
                );
            }
        }
        Ok(inventory)
    }

    fn describe(&self, id: &BoxId, guest: &Guest, running: Option<&Running>) -> Result<HeldGuest> {
        Ok(HeldGuest {
            label: labels::read_box(guest)?,
            // Proxmox itself starts a guest again after its reboot or the node's.
            power: if running.is_some() { Power::Running } else { Power::Off },
            admitted: running
                .is_some_and(|running| self.memo(id) == Some(Memo::Admitted(running.pid))),
            address: self.address(guest).ok().map(|address| address.addr().into()),
        })
    }

    /// Newest first, without those of an earlier guest that had the same VMID.
    async fn outside_rollbacks(&self) -> Result<Vec<Task>> {
        let mut rollbacks = self.tasks.of_kind(&self.flavor.task("rollback")).await?;
        rollbacks.retain(|task| !self.tasks.is_own(task));
        if !rollbacks.is_empty() {
            let ends = self.tasks.of_kind(&self.flavor.task("destroy")).await?;
            let has_ended = |end: &Task, task: &Task| {
                end.vmid == task.vmid && end.began > task.began && end.outcome == Some(Ok(()))
            };
            rollbacks.retain(|task| !ends.iter().any(|end| has_ended(end, task)));
        }
        Ok(rollbacks)
    }
}

fn add(inventory: &mut Inventory, id: impl ToString, read: Result<HeldSnapshot>) {
    match read {
        Ok(held) => inventory.snapshots.push(held),
        Err(error) => inventory.unreadable.push(Unreadable::of(id, &error)),
    }
}
