//! The life of a box on the `tart` backend.

use std::net::{IpAddr, Ipv4Addr};
use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;
use bb_box_guest::provided::PROGRAM;
use bb_box_protocol::model::{BoxId, BoxLabel, Failure};
use bb_box_protocol::wire::command::{Admission, Boot, Source, StopManner};
use bb_box_protocol::wire::frame::Duplex;
use bb_box_protocol::wire::link::Usage;
use bb_box_protocol::wire::session::Session;

use super::held::Held;
use super::note::{Memory, Wanted};
use super::start::{Arrival, NotResumed};
use super::store::Turn;
use super::vm::Os;
use super::{Mac, Tart};
use crate::inside::{Exec, Start};
use crate::{Guests, Progress};

const VERDICT_DEADLINE: Duration = Duration::from_mins(3);
const LEASE_DEADLINE: Duration = Duration::from_mins(1);

/// The first identity check makes host keys where there are none. In an image that has the guest
/// program, which is `$2`, that check has run by now.
const FIRST_BOOT: &str = r#"set -e; [ -e "$2" ] || rm -f /etc/ssh/ssh_host_*
mkdir -p /etc/bb-box; printf '%s\n' "$1" >/etc/bb-box/user"#;

impl Held<'_> {
    /// After a failure, the next start may boot from the disk, unless it follows a restore.
    pub(super) async fn resume_or_boot(&mut self, must_resume: bool) -> Result<Arrival> {
        self.finish_leaving().await?;
        if must_resume && self.note.memory == Memory::None && !self.vm.is_up()? {
            self.note.memory = Memory::Saved;
        }
        let may_boot = !must_resume && self.note.memory == Memory::DidNotResume;
        let mut error = match self.bring_up(may_boot).await {
            Ok(arrival) => return Ok(arrival),
            Err(error) => error,
        };
        if error.is::<NotResumed>() {
            self.note.memory = Memory::DidNotResume;
            error = Failure::failed(
                format!(
                    "its saved memory did not resume, and it was not booted from its disk: {error}"
                ),
                "Start it again with `bb-box start` to boot it from its disk, without that memory.",
            )
            .into();
        }
        if !self.vm.is_up()? {
            self.note.wanted = Wanted::Off;
        }
        self.commit().await.and(Err(error))
    }

    /// The Mac's DHCP server has the lease some moments after the guest's network is up.
    async fn leased_address(&self) -> Result<IpAddr> {
        let began = tokio::time::Instant::now();
        loop {
            match self.mac.tools.run("tart", &["ip", &self.vm.name]).await {
                Ok(address) => return Ok(address.parse()?),
                Err(error) if began.elapsed() > LEASE_DEADLINE || !self.vm.is_up()? => {
                    return Err(error);
                }
                Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
            }
        }
    }

    pub(super) async fn start(&mut self, admission: Option<Admission>) -> Result<Boot> {
        let must_resume =
            self.os == Os::Darwin && admission.is_some_and(|admission| admission.set_clock);
        let arrival = self.resume_or_boot(must_resume).await?;
        let (mac, vm) = (self.mac, self.vm.clone());
        let exec = mac.tools.exec(&vm);
        if self.note.is_new {
            exec.output(&["/bin/sh", "-c", FIRST_BOOT, "sh", &mac.vm_user, PROGRAM], b"").await?;
            self.note.is_new = false;
            self.save().await?;
        }
        let mut warnings = Vec::new();
        if arrival == Arrival::BootedInstead {
            warnings.push(
                "Its saved memory could not be resumed, so it booted from its disk.".to_owned(),
            );
        }
        let (resumed, inside) = (arrival == Arrival::Resumed, mac.inside(self.os, &exec));
        let start = |address| {
            inside.start(Start {
                label: &self.note.label,
                admission: admission
                    .map(|given| Admission { set_clock: resumed || given.set_clock, ..given }),
                within: VERDICT_DEADLINE,
                address,
                docker: false,
            })
        };
        let reach = async {
            // A guest that resumes has its network up already.
            if resumed {
                return tokio::join!(self.leased_address(), start(None));
            }
            let leased = self.leased_address().await;
            let started = start(leased.as_ref().ok().copied()).await;
            (leased, started)
        };
        // Only the note as it is now must survive a power cut, which would end this run.
        let ((leased, started), committed) = tokio::join!(reach, self.commit());
        committed?;
        let started = started?;
        // A guest whose reset failed has no network, and must still be reached to be mended.
        let address =
            leased.map_err(|error| warnings.push(format!("It has no address: {error:#}."))).ok();
        self.note.admitted |= admission.is_some();
        self.note.address = address;
        self.save().await?;
        Ok(Boot {
            identity: started.identity,
            address: address.unwrap_or(Ipv4Addr::UNSPECIFIED.into()),
            size: self.note.label.size,
            warnings: [started.warnings, warnings].concat(),
        })
    }

    /// A VM has a new size only from its next boot, and saved memory would not survive the change.
    async fn resize(&mut self, label: &BoxLabel) -> Result<()> {
        let (old, new) = (self.note.label.size, label.size);
        if new.disk_gib < old.disk_gib {
            let message = format!("Tart cannot shrink a disk, and this one is {}", old.disk());
            return Err(Failure::refused(message, "Leave out --disk-gib, or give more.").into());
        }
        if new != old || self.note.is_resizing {
            self.vm.config()?.require_enough(new)?;
            self.finish_leaving().await?;
            anyhow::ensure!(!(self.note.admitted && self.vm.is_up()?), "the box is still running");
            // Its programs get to end, and to write what they held.
            if self.os == Os::Darwin && self.vm.has_memory() {
                self.resume_or_boot(false).await?;
            }
            self.note.is_resizing = true;
            self.stop_for_good().await?;
            let is_read = self.vm.reading(&self.note).is_some();
            self.note.label.size = self.mac.set_size(&self.turn, &self.vm, new, &[]).await?;
            self.note.reading.take_if(|_| !is_read);
            self.note_left();
            self.note.is_resizing = false;
        }
        self.note.label = BoxLabel { size: self.note.label.size, ..label.clone() };
        self.commit().await
    }
}

impl Mac {
    /// Deletes the VM, and whatever a take, a restore or a fork that was cut short left of the box.
    pub(super) async fn destroy(&self, turn: Turn) -> Result<()> {
        self.discard_unfinished(&turn).await?;
        let found = self.store.find(&turn.id)?;
        if let Some((vm, _)) = &found {
            self.cut_power(&turn, vm).await?;
        }
        self.with_store(move |store| {
            store.clear_work(&turn.id)?;
            found.iter().try_for_each(|(vm, _)| store.delete(&vm.folder))?;
            store.empty_trash()?;
            store.forget(turn)
        })
        .await
    }
}

#[async_trait]
impl Guests for Tart {
    async fn create(&self, label: &BoxLabel, source: &Source, progress: &Progress) -> Result<()> {
        let turn = self.mac.turn(&label.id).await?;
        self.mac.create(&turn, label, source, progress).await
    }

    async fn start(
        &self,
        label: &BoxLabel,
        admission: Option<Admission>,
        progress: &Progress,
    ) -> Result<Boot> {
        let mut held = self.mac.hold(&label.id).await?;
        let id = label.id.clone();
        self.mac.with_store(move |store| store.clear_work(&id)).await?;
        progress.send_replace(format!(
            "{} the VM",
            if held.vm.has_memory() { "Resuming" } else { "Booting" }
        ));
        // The size stays the VM's own, which a rollback may have changed.
        held.note.label = BoxLabel { size: held.note.label.size, ..label.clone() };
        let boot = held.start(admission).await;
        self.mac.watch(&label.id);
        // Only now, as the VM's start would have to share the drive with it.
        self.mac.empty_trash_later();
        boot
    }

    /// Neither manner cuts the power: a macOS VM is suspended, and a Linux VM is shut down.
    async fn stop(&self, id: &BoxId, manner: StopManner) -> Result<()> {
        if self.mac.store.find(id)?.is_none() {
            return Ok(());
        }
        let wanted = if manner == StopManner::AtOnce { Wanted::Paused } else { Wanted::Off };
        self.mac.hold(id).await?.stop(wanted).await
    }

    async fn resize(&self, label: &BoxLabel) -> Result<()> {
        self.mac.hold(&label.id).await?.resize(label).await
    }

    async fn destroy(&self, id: &BoxId) -> Result<()> {
        self.mac.destroy(self.mac.turn(id).await?).await
    }

    async fn flush(&self, id: &BoxId) -> Result<()> {
        let (vm, note) = self.mac.store.get(id)?;
        if !vm.is_up()? {
            return Ok(());
        }
        self.mac.inside(note.os(), &self.mac.tools.exec(&vm)).flush().await
    }

    async fn usage(&self, _: &BoxId) -> Result<Usage> {
        Ok(Usage::default())
    }

    async fn open(&self, id: &BoxId, session: Session) -> Result<Box<dyn Duplex>> {
        // A take suspends the VM for some seconds, and a command waits that out.
        let (vm, os) = self.mac.hold(id).await.map(|held| (held.vm, held.os))?;
        anyhow::ensure!(vm.is_up()?, crate::not_running());
        self.mac.inside(os, &self.mac.tools.exec(&vm)).open(session).await
    }
}
