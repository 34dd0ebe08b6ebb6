//! Finds this install's guests, and makes the small changes that every action is built from.

use anyhow::{Context, Result, ensure};
use bb_box_protocol::model::{BoxId, Bytes, Failure};
use reqwest::Method;
use serde_json::Value;

use super::Site;
use super::api::{Ended, Parameters, Work, number, parameter};
use super::config::{Guest, Section};
use super::labels::{self, Marks, Role};
use super::settings::Flavor;
use super::storage::Storages;

/// The task still ends well.
const NOT_GROWN: &str = "Failed to update the container's filesystem: ";

/// A guest that runs.
#[derive(Clone, Copy)]
pub struct Running {
    /// Another at each start.
    pub pid: u64,
    /// Proxmox knows it only of a container.
    pub disk_used: Option<Bytes>,
}

impl Running {
    pub fn read(status: &Value) -> Option<Self> {
        (status["status"] == "running").then(|| Self {
            pid: number(&status["pid"]).unwrap_or_default(),
            disk_used: number(&status["disk"]).filter(|used| *used > 0).map(Bytes),
        })
    }
}

impl Site {
    pub(super) fn own_guests(&self) -> Result<Vec<(Role, Guest)>> {
        let with_role = |guest| Some((labels::role(&guest, &self.install)?, guest));
        Ok(self.node.guests(self.flavor)?.into_iter().filter_map(with_role).collect())
    }

    pub(super) fn guests_that(&self, is_wanted: impl Fn(&Role) -> bool) -> Result<Vec<Guest>> {
        let wanted = self.own_guests()?.into_iter().filter(|(role, _)| is_wanted(role));
        Ok(wanted.map(|(_, guest)| guest).collect())
    }

    pub(super) fn box_if_any(&self, id: &BoxId) -> Result<Option<Guest>> {
        Ok(self.guests_that(|role| matches!(role, Role::Box(own) if own == id))?.pop())
    }

    pub(super) fn box_guest(&self, id: &BoxId) -> Result<Guest> {
        let missing = || {
            Failure::not_found(
                format!("the node {} has no guest of the box {id}", self.node.name),
                "Run `bb-box sweep`, then look at `bb-box list`.",
            )
        };
        Ok(self.box_if_any(id)?.ok_or_else(missing)?)
    }

    /// The guest as it is now, unless it is gone or its VMID is another's.
    pub(super) fn again_if_any(&self, guest: &Guest) -> Result<Option<Guest>> {
        let role = labels::role(guest, &self.install);
        let now = self.node.guest(self.flavor, guest.vmid)?;
        Ok(now.filter(|now| labels::role(now, &self.install) == role))
    }

    pub(super) fn again(&self, guest: &Guest) -> Result<Guest> {
        self.again_if_any(guest)?.with_context(|| format!("the {guest} is gone"))
    }

    pub(super) fn path(&self, guest: &Guest, rest: &str) -> String {
        self.api.on_node(format!("{}/{}{rest}", self.flavor.in_api(), guest.vmid))
    }

    /// A POST to the path under the guest's own, which begins a task named after `verb`.
    pub(super) fn work(
        &self,
        guest: &Guest,
        rest: &str,
        verb: &str,
        parameters: Parameters,
    ) -> Work {
        let (path, kind) = (self.path(guest, rest), self.flavor.task(verb));
        Work { method: Method::POST, path, parameters, kind, vmid: guest.vmid }
    }

    /// Proxmox is asked only if the section names another storage than the backend's own.
    pub(super) async fn storages_for(&self, section: &Section) -> Result<Storages> {
        let (volumes, own) = (section.volumes(), &self.storage);
        let mut names =
            volumes.iter().map(|volume| &*volume.storage).chain(section.get("vmstatestorage"));
        match names.all(|name| name == own.name) {
            true => Ok(Storages::only(own.clone())),
            false => Storages::read(&self.api).await,
        }
    }

    pub(super) async fn running(&self, guest: &Guest) -> Result<Option<Running>> {
        Ok(Running::read(&self.api.get(&self.path(guest, "/status/current"), &[]).await?))
    }

    /// Writes those of the values that differ, and returns the guest as it then is.
    pub(super) async fn set(&self, guest: &Guest, mut values: Parameters) -> Result<Guest> {
        values.retain(|(key, value)| match key.as_str() {
            "description" => guest.now.description.trim_end() != value.trim_end(),
            "onboot" | "protection" => guest.now.get(key).unwrap_or("0") != value,
            key => guest.now.get(key) != Some(value),
        });
        if values.is_empty() {
            return Ok(guest.clone());
        }
        self.api.put(&self.path(guest, "/config"), &values).await?;
        self.node.guest(self.flavor, guest.vmid)?.with_context(|| format!("the {guest} is gone"))
    }

    /// The values that give the guest these marks, and keep a person's own tags and notes.
    pub(super) fn marking(&self, guest: &Guest, marks: Marks) -> Parameters {
        let theirs = guest.now.tags().filter(|tag| !labels::is_own_tag(tag));
        let mut tags: Vec<_> = theirs.chain(marks.tags.iter().map(String::as_str)).collect();
        tags.sort_unstable();
        tags.dedup();
        vec![
            parameter("tags", tags.join(";")),
            parameter(self.flavor.name_key(), marks.name),
            parameter("description", marks.description + labels::notes(&guest.now.description)),
        ]
    }

    /// `verb` is `start`, `stop`, `shutdown` or `suspend`.
    pub(super) async fn switch(&self, guest: &Guest, verb: &str) -> Result<()> {
        let parameters = match verb {
            "shutdown" => vec![parameter("forceStop", 1), parameter("timeout", 60)],
            "suspend" => vec![parameter("todisk", 1)],
            _ => Vec::new(),
        };
        let work = self.work(guest, &format!("/status/{verb}"), verb, parameters);
        let ended = self.tasks.run(&work).await;
        // It may have got there by itself, or by another's hand.
        if !matches!(ended, Ok(Ended::Well))
            && self.running(guest).await?.is_some() != (verb == "start")
        {
            return Err(ended.err().unwrap_or_else(|| not_done(&format!("{verb} the {guest}"))));
        }
        Ok(())
    }

    /// Afterwards a suspended VM is simply stopped, with the disk that it had.
    pub(super) async fn drop_saved_memory(&self, guest: &Guest) -> Result<Guest> {
        let delete = guest.is_suspended().then(|| parameter("delete", "vmstate"));
        self.set(guest, delete.into_iter().collect()).await
    }

    /// Proxmox cannot shrink a disk.
    pub(super) fn require_no_shrink(&self, guest: &Guest, disk_gib: u32) -> Result<(), Failure> {
        let has = guest.size().disk_gib;
        let refusal = || {
            Failure::refused(
                format!("its disk has {has} GiB, and Proxmox cannot make a disk smaller"),
                format!("Ask for {has} GiB or more."),
            )
        };
        (disk_gib >= has).then_some(()).ok_or_else(refusal)
    }

    /// Proxmox grows a container's filesystem too. A VM grows its own as it boots.
    pub(super) async fn grow_disk(&self, guest: &Guest, disk_gib: u32) -> Result<()> {
        if guest.size().disk_gib >= disk_gib {
            return Ok(());
        }
        let size = vec![
            parameter("disk", self.flavor.root_disk()),
            parameter("size", format!("{disk_gib}G")),
        ];
        let work = Work { method: Method::PUT, ..self.work(guest, "/resize", "resize", size) };
        let printed = self.tasks.run_and_read(&work).await?;
        ensure!(self.again(guest)?.size().disk_gib == disk_gib, not_done("grow the disk"));
        let Some(why) = printed.lines().find_map(|line| line.strip_prefix(NOT_GROWN)) else {
            return Ok(());
        };
        Err(Failure::failed(
            format!("Proxmox grew the volume to {disk_gib} GiB, but not its filesystem: {why}"),
            format!("Proxmox's task log says more. Asking for over {disk_gib} GiB tries it again."),
        )
        .into())
    }

    /// Deletes the guest with its snapshots, running or not. Returns whether it ran.
    pub(super) async fn remove(&self, guest: &Guest) -> Result<bool> {
        let Some(turn) = self.turn_if_any(guest).await? else { return Ok(false) };
        let ran = self.running(&turn.guest).await?.is_some();
        if ran {
            self.switch(&turn.guest, "stop").await?;
        }
        let destroy = self.work(guest, "", "destroy", vec![parameter("purge", 1)]);
        let _checked_below = self.tasks.run(&Work { method: Method::DELETE, ..destroy }).await?;
        ensure!(self.again_if_any(guest)?.is_none(), not_done(&format!("delete the {guest}")));
        Ok(ran)
    }

    /// The first card with the guest's own address. The MAC address stays the one that it has.
    pub(super) fn own_card(&self, guest: &Guest, link_down: bool) -> Result<(String, String)> {
        let mut card = guest.now.properties("net0").with("bridge", &self.settings.bridge);
        if self.flavor == Flavor::Lxc {
            card = card.with("ip", self.address(guest)?).with("gw", self.settings.gateway());
        }
        card = if link_down { card.with("link_down", 1) } else { card.without("link_down") };
        let as_it_is = guest.now.get("net0").filter(|_| card == guest.now.properties("net0"));
        Ok(parameter("net0", as_it_is.map_or(card.to_string(), str::to_owned)))
    }

    pub(super) fn address(&self, guest: &Guest) -> Result<ipnet::Ipv4Net, Failure> {
        self.settings.address(guest.vmid).ok_or_else(|| {
            Failure::refused(
                format!("the {guest} is outside the backend's VMIDs, so it has no address"),
                "Set vmid-first and vmid-last back to a range that holds it.",
            )
        })
    }
}

/// Proxmox has no record of the task, and the guest does not show its effect.
pub fn not_done(what: &str) -> anyhow::Error {
    Failure::later(format!("Proxmox did not {what}, and has no task that says why"), "Try again.")
        .into()
}
