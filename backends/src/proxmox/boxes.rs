//! The life of a box. `onboot` is on only while a box has been admitted and not stopped, so a node's
//! restart starts neither a stopped box nor a fork that was never checked.

use anyhow::{Context, Result};
use async_trait::async_trait;
use bb_box_protocol::model::{BoxId, BoxLabel, Failure, ForkSafety, Owner};
use bb_box_protocol::wire::command::{Admission, Boot, Source, StopManner};
use bb_box_protocol::wire::frame::Duplex;
use bb_box_protocol::wire::link::Usage;
use bb_box_protocol::wire::session::Session;

use super::api::{Parameters, Task, parameter};
use super::clones::Origin;
use super::config::Guest;
use super::labels::{self, Role};
use super::memo::Memo;
use super::reach::BOOT_DEADLINE;
use super::settings::Flavor;
use super::template::Template;
use super::{Proxmox, Site};
use crate::inside::{Inside, Start, Started};
use crate::{Guests, Progress, not_running};

impl Site {
    async fn clone_for(
        &self,
        label: &BoxLabel,
        source: &Source,
        progress: &Progress,
    ) -> Result<Guest> {
        let build = match source {
            Source::StandardImage => None,
            Source::Snapshot(id) => Some(id),
        };
        let template = self.template().ok();
        let from = match build {
            None => template.as_ref().map(|template| template.guest.vmid),
            Some(id) => self.origin_of(id).ok().map(|origin| origin.guest.vmid),
        };
        // An earlier agent's clone may be this very box, and a VM's has no description at first.
        self.tasks.until_inherited_end(|task: &Task| task.is_clone() && task.vmid == from).await?;
        if let Some(guest) = self.box_if_any(&label.id)? {
            return Ok(guest);
        }
        let marks = |vmid| labels::of_box(label, vmid);
        if let Some(template) =
            template.filter(|it| build.is_none() || it.making.build.as_ref() == build)
        {
            // BB Box chose the size of a build's box, and a larger one does as well.
            if label.owner != Owner::Build {
                self.require_no_shrink(&template.guest, label.size.disk_gib)?;
            }
            if let Some(guest) = self.claim_warm(&template, marks).await? {
                return Ok(guest);
            }
        }
        let (origin, _place) = match build {
            Some(id) => (self.origin_of(id)?, None),
            None => {
                let (Template { guest, .. }, place) = self.template_to_clone().await?;
                (Origin { guest, snapshot: None }, Some(place))
            }
        };
        progress.send_replace(format!("Cloning the {}", origin.guest));
        self.clone_guest(&origin, None, marks).await
    }

    /// The values that give the guest this label, at the size that it has.
    pub(super) fn labelling(&self, guest: &Guest, label: &BoxLabel) -> Result<Parameters> {
        let label = BoxLabel { size: guest.size(), ..label.clone() };
        Ok(self.marking(guest, labels::of_box(&label, guest.vmid)?))
    }

    /// `None` if the guest is stopped. One that gives a good reading runs, so Proxmox is not asked.
    pub(super) async fn read_if_running(
        &self,
        id: &BoxId,
        guest: &Guest,
    ) -> Result<Option<ForkSafety>> {
        if !self.is_worth_trying(id, guest).await? {
            return Ok(None);
        }
        let safety = Inside::new(&self.program, &self.exec(guest)?).fork_safety_in_time().await?;
        let runs =
            matches!(safety, ForkSafety::Safe { .. }) || self.running(guest).await?.is_some();
        Ok(runs.then_some(safety))
    }

    /// A box that was admitted most likely runs, and asking Proxmox first would slow each command.
    async fn is_worth_trying(&self, id: &BoxId, guest: &Guest) -> Result<bool> {
        Ok(matches!(self.memo(id), Some(Memo::Admitted(_))) || self.running(guest).await?.is_some())
    }

    /// `None` in place of a failure that is only the guest's being stopped.
    async fn unless_stopped<T>(&self, guest: &Guest, result: Result<T>) -> Result<Option<T>> {
        match result {
            Err(_) if self.running(guest).await?.is_none() => Ok(None),
            result => result.map(Some),
        }
    }

    /// Leaves a suspended VM shut down cleanly.
    async fn end_suspension(&self, guest: &Guest) -> Result<Guest> {
        self.switch(guest, "start").await?;
        self.switch(guest, "shutdown").await?;
        self.again(guest)
    }
}

fn sizing(guest: &Guest, label: &BoxLabel) -> Parameters {
    let (has, wants) = (guest.size(), label.size);
    let mut values = Vec::new();
    if has.cores != wants.cores {
        values.push(parameter("cores", wants.cores));
        values.extend(guest.now.get("sockets").map(|_| parameter("sockets", 1)));
    }
    values.extend(
        (has.memory_mib != wants.memory_mib).then(|| parameter("memory", wants.memory_mib)),
    );
    values
}

#[async_trait]
impl Guests for Proxmox {
    async fn create(&self, label: &BoxLabel, source: &Source, progress: &Progress) -> Result<()> {
        let site = &self.site;
        let turn = site.turn(&site.clone_for(label, source, progress).await?).await?;
        let guest = &turn.guest;
        if !guest.has_tag(&labels::box_tag(&label.id)) {
            let mut disarming = site.disarming(guest, labels::of_box(label, guest.vmid)?)?;
            // The template has no identity to keep off the network, and this saves its start a call.
            if *source == Source::StandardImage {
                disarming.retain(|(key, _)| key != "net0");
                disarming.push(site.own_card(guest, false)?);
            }
            site.set(guest, [disarming, sizing(guest, label)].concat()).await?;
        }
        site.grow_disk(guest, label.size.disk_gib).await
    }

    async fn start(
        &self,
        label: &BoxLabel,
        admission: Option<Admission>,
        _: &Progress,
    ) -> Result<Boot> {
        let site = &self.site;
        let turn = site.turn(&site.box_guest(&label.id)?).await?;
        let (guest, resumes) = (&turn.guest, turn.guest.is_suspended());
        let card = if resumes { Vec::new() } else { vec![site.own_card(guest, false)?] };
        let (guest, ran) = tokio::try_join!(site.set(guest, card), site.running(guest))?;
        if ran.is_none() {
            site.forget(&label.id)?;
            site.switch(&guest, "start").await?;
        }

        let address = site.address(&guest)?.addr().into();
        let start = Start {
            label,
            admission: admission
                .map(|given| Admission { set_clock: given.set_clock || resumes, ..given }),
            within: BOOT_DEADLINE,
            address: Some(address),
            docker: false,
        };
        let exec = site.exec(&guest)?;
        let pid = async {
            let running = if ran.is_some() { ran } else { site.running(&guest).await? };
            Ok(running.context("it stopped again at once")?.pid)
        };
        let inside = async {
            site.connect(&guest).await?;
            Inside::new(&site.program, &exec).start(start).await
        };
        let (pid, started): (Result<_>, _) = tokio::join!(pid, inside);
        let (pid, Started { identity, mut warnings }) = (pid?, started?);
        if guest.size().disk_gib > label.size.disk_gib && label.image.is_some() {
            let has = guest.size().disk();
            warnings.push(format!("Its disk has {has}, as its image's has: Proxmox shrinks none."));
        }
        let guest = site.again(&guest)?;
        if admission.is_some() {
            let onboot = parameter("onboot", u8::from(identity.status.boot.lets_box_run()));
            site.set(&guest, [site.labelling(&guest, label)?, vec![onboot]].concat()).await?;
            site.note(&label.id, &Memo::Admitted(pid))?;
        }
        Ok(Boot { identity, address, size: guest.size(), warnings })
    }

    async fn stop(&self, id: &BoxId, manner: StopManner) -> Result<()> {
        let site = &self.site;
        let Some(guest) = site.box_if_any(id)? else { return Ok(()) };
        let turn = site.turn(&guest).await?;
        let stays_off = || vec![parameter("onboot", 0)];
        if turn.guest.is_suspended() {
            return match manner {
                StopManner::AtOnce => site.drop_saved_memory(&turn.guest).await.map(drop),
                StopManner::Shutdown => Ok(()),
            };
        }
        // First, as a suspended VM takes no change.
        let (guest, safety) =
            tokio::try_join!(site.set(&turn.guest, stays_off()), site.read_if_running(id, &guest))?;
        let Some(safety) = safety else { return Ok(()) };
        let is_build = labels::read_box(&guest).is_ok_and(|label| label.owner == Owner::Build);
        let verb = match manner {
            StopManner::AtOnce => "stop",
            // An image is a snapshot of its stopped build box, and a suspended VM takes none.
            StopManner::Shutdown if is_build => "shutdown",
            StopManner::Shutdown => site.flavor.pick("shutdown", "suspend"),
        };
        let mut unflushed = None;
        if verb == "suspend" {
            // So that the disk is whole without the memory, which a restore drops.
            unflushed = Inside::new(&site.program, &site.exec(&guest)?).last_flush().await;
        }
        site.switch(&guest, verb).await?;
        let memo = match unflushed {
            Some(why) => Memo::Unflushed(safety, why),
            None => Memo::Stopped(safety),
        };
        site.note(id, &memo)
    }

    async fn resize(&self, label: &BoxLabel) -> Result<()> {
        let site = &self.site;
        let turn = site.turn(&site.box_guest(&label.id)?).await?;
        let mut guest = turn.guest.clone();
        // A resize that failed may have grown the volume. The rest of it must still be put back.
        let no_shrink = site.require_no_shrink(&guest, label.size.disk_gib);
        if guest.is_suspended() {
            no_shrink.clone()?;
            if labels::read_box(&guest).is_ok_and(|own| own == *label) {
                return Ok(());
            }
            guest = site.end_suspension(&guest).await?;
        }
        let (mut values, runs) = (sizing(&guest, label), site.running(&guest).await?.is_some());
        if runs && site.flavor == Flavor::Qemu && guest.size() != label.size {
            let message = "a VM can be resized only while it is stopped";
            return Err(Failure::refused(message, "Stop it first with `bb-box stop`.").into());
        }
        values.extend(site.marking(&guest, labels::of_box(label, guest.vmid)?));
        values.extend((!runs).then(|| parameter("onboot", 0)));
        // The disk comes last, as all else can be put back.
        site.grow_disk(&site.set(&guest, values).await?, label.size.disk_gib).await?;
        Ok(no_shrink?)
    }

    async fn destroy(&self, id: &BoxId) -> Result<()> {
        let site = &self.site;
        site.tasks.until_inherited_end(Task::is_clone).await?;
        for (role, guest) in site.own_guests()? {
            let is_unfinished_copy =
                matches!(&role, Role::HeldCopy(own, _) if own == id) && !guest.is_template();
            if is_unfinished_copy || role == Role::Box(id.clone()) {
                site.remove(&guest).await?;
                site.forget_host_key(&guest)?;
            }
        }
        site.forget(id)
    }

    async fn flush(&self, id: &BoxId) -> Result<()> {
        let site = &self.site;
        let Some(guest) = site.box_if_any(id)? else { return Ok(()) };
        if guest.is_suspended()
            && let Some(Memo::Unflushed(_, why)) = site.memo(id)
        {
            anyhow::bail!(why);
        }
        if !site.is_worth_trying(id, &guest).await? {
            return Ok(());
        }
        let flushed = Inside::new(&site.program, &site.exec(&guest)?).flush().await;
        site.unless_stopped(&guest, flushed).await.map(drop)
    }

    async fn usage(&self, id: &BoxId) -> Result<Usage> {
        let running = self.site.running(&self.site.box_guest(id)?).await?;
        // Proxmox's figure for memory includes caches, which a smaller limit would only drop.
        Ok(Usage { disk: running.and_then(|running| running.disk_used), memory: None })
    }

    async fn open(&self, id: &BoxId, session: Session) -> Result<Box<dyn Duplex>> {
        let (site, guest) = (&self.site, self.site.box_guest(id)?);
        anyhow::ensure!(site.is_worth_trying(id, &guest).await?, not_running());
        let opened = Inside::new(&site.program, &site.exec(&guest)?).open(session).await;
        Ok(site.unless_stopped(&guest, opened).await?.ok_or_else(not_running)?)
    }
}
