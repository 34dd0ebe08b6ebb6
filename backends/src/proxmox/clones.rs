//! Every guest is a clone, of the template or of a snapshot. A clone keeps its source's `onboot`,
//! address and tags, so the first request after it disarms it.

use std::collections::BTreeSet;

use anyhow::Result;
use bb_box_protocol::model::{Failure, SnapshotId};

use super::Site;
use super::api::{Parameters, parameter};
use super::config::Guest;
use super::guests::not_done;
use super::labels::{self, Marks, Role};

/// How often a VMID may turn out to be someone else's.
const ATTEMPTS: usize = 8;

#[derive(Clone)]
pub struct Origin {
    pub guest: Guest,
    /// `None` for a template.
    pub snapshot: Option<String>,
}

impl Site {
    /// The box that holds the snapshot.
    pub(super) fn holder_of(&self, id: &SnapshotId) -> Result<Option<Guest>> {
        let boxes = self.guests_that(|role| matches!(role, Role::Box(_)))?;
        let name = labels::snapshot_name(id);
        Ok(boxes.into_iter().find(|guest| guest.snapshots.contains_key(&name)))
    }

    pub(super) fn copies_of(&self, id: &SnapshotId) -> Result<Vec<Guest>> {
        self.guests_that(|role| matches!(role, Role::HeldCopy(_, own) if own == id))
    }

    /// The snapshot on its box, or else its held copy.
    pub(super) fn origin_of(&self, id: &SnapshotId) -> Result<Origin> {
        if let Some(guest) = self.holder_of(id)? {
            return Ok(Origin { guest, snapshot: Some(labels::snapshot_name(id)) });
        }
        let copy = self.copies_of(id)?.into_iter().find(Guest::is_template);
        Ok(Origin { guest: copy.ok_or_else(|| self.no_snapshot(id))?, snapshot: None })
    }

    pub(super) fn no_snapshot(&self, id: &SnapshotId) -> Failure {
        Failure::not_found(
            format!("the node {} has no complete snapshot {id}", self.node.name),
            "Run `bb-box sweep`, then look at `bb-box snapshot list`.",
        )
    }

    pub(super) fn free_vmids(&self) -> Result<Vec<u32>> {
        let mut taken = self.node.taken_vmids()?;
        taken.extend(self.vmid_being_refreshed());
        Ok(self.settings.vmids.clone().filter(|vmid| !taken.contains(vmid)).collect())
    }

    /// The clone has its name and description from its first moment, so it is always found again.
    /// It gets the wanted VMID, unless someone else has taken that.
    pub(super) async fn clone_guest(
        &self,
        origin: &Origin,
        wanted: Option<u32>,
        marks: impl Fn(u32) -> Result<Marks>,
    ) -> Result<Guest> {
        let turn = self.turn(&origin.guest).await?;
        super::obstacles::while_suspended(&turn.guest).map_or(Ok(()), Err)?;
        let section = origin.snapshot.as_ref().and_then(|name| turn.guest.snapshots.get(name));
        let section = section.unwrap_or(&turn.guest.now);
        anyhow::ensure!(section.is_complete(), "the snapshot is incomplete");
        let storages = self.storages_for(section).await?;
        let is_thin = storages.under(&section.volumes())?.iter().all(|storage| storage.is_thin());

        let mut tried = BTreeSet::new();
        loop {
            // Proxmox reserves no VMID, so ours is held until the clone has it.
            let claim =
                |vmid| Some((vmid, self.queue(format!("new {vmid}")).try_lock_owned().ok()?));
            let candidates = wanted.into_iter().chain(self.free_vmids()?);
            let mut untried = candidates.filter(|vmid| !tried.contains(vmid));
            let (vmid, _claim) = untried.find_map(claim).ok_or_else(|| self.no_vmid())?;
            tried.insert(vmid);

            let Marks { name, description, .. } = marks(vmid)?;
            let mut parameters = vec![
                parameter("newid", vmid),
                parameter("full", u8::from(!is_thin)),
                parameter("pool", &self.settings.pool),
                parameter(self.flavor.name_key(), name),
                parameter("description", &description),
            ];
            parameters.extend(origin.snapshot.iter().map(|name| parameter("snapname", name)));
            let ended =
                self.tasks.run(&self.work(&turn.guest, "/clone", "clone", parameters)).await;
            let found = self.node.guest(self.flavor, vmid)?;
            let made =
                found.filter(|guest| guest.now.description.trim_end() == description.trim_end());
            match (ended, made) {
                (Ok(_), Some(guest)) if guest.lock().is_none() => return Ok(guest),
                (Ok(_), _) => return Err(not_done(&format!("clone the {}", turn.guest))),
                (Err(error), _)
                    if error.to_string().contains("already exists") && tried.len() < ATTEMPTS => {}
                (Err(error), _) => return Err(error),
            }
        }
    }

    /// Disarms a new clone, and makes it one that cannot start.
    pub(super) async fn make_template(&self, clone: &Guest, marks: Marks) -> Result<Guest> {
        let turn = self.turn(clone).await?;
        self.set(&turn.guest, self.disarming(&turn.guest, marks)?).await?;
        let _checked_below =
            self.tasks.run(&self.work(clone, "/template", "template", Vec::new())).await?;
        let made = self.again(clone)?;
        anyhow::ensure!(made.is_template(), not_done(&format!("make the {made} a template")));
        Ok(made)
    }

    pub(super) fn no_vmid(&self) -> Failure {
        let (first, last) = self.settings.vmids.clone().into_inner();
        Failure::later(
            format!("no VMID from {first} to {last} is free"),
            "Release a box or delete a held copy, or raise the backend's vmid-last.",
        )
    }

    /// The values that keep a clone from starting by itself, and from reaching anything if it does.
    /// Proxmox has given it new MAC addresses, and a VM a new SMBIOS UUID.
    pub(super) fn disarming(&self, guest: &Guest, marks: Marks) -> Result<Parameters> {
        let mut values = self.marking(guest, marks);
        values.extend([
            parameter("onboot", 0),
            parameter("protection", 0),
            self.own_card(guest, true)?,
        ]);
        // Cards that a person added stay down, as they hold the source's addresses.
        let others = guest.now.numbered("net").filter(|card| *card != "net0");
        values.extend(
            others.map(|card| parameter(card, guest.now.properties(card).with("link_down", 1))),
        );
        Ok(values)
    }
}
