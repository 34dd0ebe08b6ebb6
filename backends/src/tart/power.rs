//! Brings VMs up and down without losing their memory.
//!
//! Tart's own commands are no help in that: `stop` cuts the power or deletes saved memory, `suspend`
//! only sends a signal, and `run` deletes the memory that it resumes before it knows whether it may.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use bb_box_protocol::model::{BoxId, Failure, ForkSafety};
use bb_box_protocol::wire::link::Power;
use tokio::time::{sleep, timeout};

use super::note::{Memory, Note, Reading, Wanted};
use super::store::{Store, Turn};
use super::vm::{Os, STATE, Vm};
use super::{Mac, files};
use crate::blocking;
use crate::inside::{Exec, Inside};

/// Apple's licence and Virtualization both allow no more.
const MACOS_LIMIT: usize = 2;

const READY_DEADLINE: Duration = Duration::from_mins(5);
const SUSPEND_DEADLINE: Duration = Duration::from_mins(10);
const SHUTDOWN_DEADLINE: Duration = Duration::from_secs(90);
const RETRY_PAUSE: Duration = Duration::from_secs(3);

/// A box's VM, with the right to change it.
pub struct Held<'a> {
    pub mac: &'a Mac,
    pub turn: Turn,
    pub vm: Vm,
    pub os: Os,
    pub note: Note,
}

/// The saved memory cannot be resumed, and the VM was not booted without it.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct NotResumed(String);

#[derive(Clone, Copy, PartialEq)]
pub enum Arrival {
    Booted,
    Resumed,
    /// Its saved memory was given up.
    BootedInstead,
}

impl Mac {
    pub(super) async fn turn(&self, id: &BoxId) -> Result<Turn> {
        let id = id.clone();
        self.with_store(move |store| store.turn(&id)).await
    }

    pub(super) async fn hold(&self, id: &BoxId) -> Result<Held<'_>> {
        self.store.get(id)?;
        self.hold_with(self.turn(id).await?)
    }

    pub(super) fn hold_with(&self, turn: Turn) -> Result<Held<'_>> {
        let (vm, note) = self.store.get(&turn.id)?;
        Ok(Held { mac: self, turn, os: note.os(), vm, note })
    }

    pub(super) fn inside<'a>(&'a self, os: Os, exec: &'a dyn Exec) -> Inside<'a> {
        Inside::new(if os == Os::Darwin { &self.macos_program } else { &self.linux_program }, exec)
    }

    /// Tells the controller when the box's VM ends while it is meant to run.
    pub(super) fn watch(self: &Arc<Self>, id: &BoxId) {
        let vm = self.store.vm(id);
        if !vm.is_up().unwrap_or(false) || !self.watched.lock().insert(id.clone()) {
            return;
        }
        let (mac, store, id) = (Arc::downgrade(self), self.store.clone(), id.clone());
        tokio::spawn(async move {
            vm.until_down().await.ok();
            let Some(mac) = mac.upgrade() else { return };
            mac.watched.lock().remove(&id);
            // An action of ours that has taken it down may bring it up again.
            let Ok(Some(_)) = store.find(&id) else { return };
            let Ok(turn) = mac.turn(&id).await else { return };
            match store.find(&id) {
                Ok(Some(_)) if vm.is_up().unwrap_or(false) => mac.watch(&id),
                Ok(Some((_, note))) if note.wanted == Wanted::Running => mac.stopped.notify_one(),
                Ok(None) if !store.unfinished_vm(&id).folder.exists() => drop(store.forget(turn)),
                _ => {}
            }
        });
    }
}

/// The macOS VMs besides this one that run, or are about to again.
pub fn other_macos_guests(store: &Store, own: &Vm) -> Result<Vec<(Vm, Option<Note>)>> {
    let mut others = Vec::new();
    for vm in store.all_vms()? {
        if vm != *own && vm.config().is_ok_and(|config| config.os == Os::Darwin) {
            let note = vm.note().ok().flatten();
            let is_due = |note: &Note| {
                note.wanted == Wanted::Paused
                    || vm.power(note).is_ok_and(|power| power != Power::Off)
            };
            if vm.is_up()? || note.as_ref().is_some_and(is_due) {
                others.push((vm, note));
            }
        }
    }
    Ok(others)
}

pub fn require_place(others: &[(Vm, Option<Note>)]) -> Result<(), Failure> {
    if others.len() < MACOS_LIMIT {
        return Ok(());
    }
    let name = |(vm, note): &(Vm, Option<Note>)| {
        note.as_ref().map_or(vm.name.clone(), |note| note.label.name.to_string())
    };
    Err(at_limit(&format!(": {}", others.iter().map(name).collect::<Vec<_>>().join(" and "))))
}

fn at_limit(names: &str) -> Failure {
    Failure::later(
        format!("Apple lets a Mac run {MACOS_LIMIT} macOS guests, and this one has as many{names}"),
        "Stop one of them, then try again.",
    )
}

/// Without `--suspendable`, a suspend ends the VM.
pub fn require_suspendable(vm: &Vm) -> Result<()> {
    if vm.is_up()? && !vm.is_our_run()? {
        return Err(Failure::refused(
            "the VM was started outside BB Box, so a suspend might end it",
            "Stop the box with `bb-box stop`, which shuts it down, and start it again.",
        )
        .into());
    }
    Ok(())
}

impl Held<'_> {
    pub async fn save(&self) -> Result<()> {
        self.vm.save(&self.note).await
    }

    pub async fn commit(&self) -> Result<()> {
        self.vm.commit(&self.note).await
    }

    async fn with_vm(&self, work: fn(&Vm, &Note) -> Result<()>) -> Result<()> {
        let (vm, note) = (self.vm.clone(), self.note.clone());
        blocking(move || work(&vm, &note)).await
    }

    /// Sees out a suspend or a shutdown that an earlier agent began.
    pub async fn finish_leaving(&mut self) -> Result<()> {
        if !self.vm.is_our_run()? {
            return Ok(());
        }
        if self.vm.log().began_suspend() {
            self.until_suspended().await
        } else if self.os == Os::Linux && self.note.wanted != Wanted::Running {
            self.shut_down().await
        } else {
            Ok(())
        }
    }

    /// Returns once the guest takes commands. Without `may_boot`, saved memory resumes or this fails.
    pub async fn bring_up(&mut self, may_boot: bool) -> Result<Arrival> {
        let arrival = if self.vm.is_up()? {
            let (answered, platform) =
                tokio::join!(self.until_it_answers(), self.mac.tools.platform());
            answered?;
            self.note.platform.get_or_insert(platform?);
            if self.note.memory == Memory::None { Arrival::Booted } else { Arrival::Resumed }
        } else {
            self.reserve().await?;
            self.run(may_boot).await?
        };
        self.with_vm(|vm, _| vm.drop_spare_state()).await?;
        (self.note.wanted, self.note.memory, self.note.reading) =
            (Wanted::Running, Memory::None, None);
        Ok(arrival)
    }

    /// Checks what would cost the VM its memory or its identity, and notes that it is to run.
    async fn reserve(&mut self) -> Result<()> {
        let address = self.vm.config()?.mac_address;
        for other in self.mac.store.all_vms()? {
            let is_twin =
                other.config().is_ok_and(|its| its.mac_address.eq_ignore_ascii_case(&address));
            if other != self.vm && is_twin && other.is_up()? {
                return Err(Failure::later(
                    format!("the running VM {} has the same MAC address, so Tart would give this one another and delete its memory", other.name),
                    format!("Stop {} first, and give it another with `tart set {0} --random-mac`.", other.name),
                )
                .into());
            }
        }
        loop {
            let counting = self.mac.with_store(Store::lock_count).await?;
            let others = if self.os == Os::Darwin {
                other_macos_guests(&self.mac.store, &self.vm)?
            } else {
                Vec::new()
            };
            let Err(full) = require_place(&others) else {
                (self.note.wanted, self.note.admitted) = (Wanted::Running, false);
                self.note.reading = self.vm.reading(&self.note).cloned();
                self.note_left();
                self.vm.forget_last_run()?;
                return self.save().await;
            };
            drop(counting);
            // A VM that is being warmed gives its place up within minutes.
            let mut notes = others.into_iter().filter_map(|(_, note)| note);
            let warming = notes.find(|note| {
                note.warm.is_some()
                    && note.backend == self.note.backend
                    && note.label.install == self.note.label.install
            });
            let warming = warming.filter(|_| self.note.warm.is_none()).ok_or(full)?;
            self.mac
                .discard_if_spare(&warming.label.id, |warmth| warmth.ready_at.is_none())
                .await?;
        }
    }

    async fn run(&mut self, may_boot: bool) -> Result<Arrival> {
        self.with_vm(Vm::recover_state).await?;
        let had_memory = self.os == Os::Darwin && self.note.memory != Memory::None;
        let why_not = if self.os == Os::Darwin && self.vm.has_memory() {
            match self.launch(true).await {
                Ok(()) => return Ok(Arrival::Resumed),
                Err(_) if self.vm.log().refused_state() => Some(self.vm.log().last_words()),
                Err(error) => return Err(error),
            }
        } else {
            had_memory
                .then(|| "it is gone, as after `tart stop` or a run outside BB Box".to_owned())
        };
        if let Some(why) = why_not.as_ref().filter(|_| !may_boot) {
            return Err(NotResumed(why.clone()).into());
        }
        // With a state file in its folder, a Linux VM does not start at all.
        self.with_vm(|vm, _| files::remove_file(&vm.file(STATE))).await?;
        self.note.memory = Memory::None;
        self.launch(false).await?;
        Ok(if why_not.is_some() { Arrival::BootedInstead } else { Arrival::Booted })
    }

    /// If Tart ends before the guest has run, the saved memory is put back.
    async fn launch(&mut self, resumes: bool) -> Result<()> {
        let mut retries = 0..1;
        loop {
            if resumes {
                self.note_what_resumes().await?;
                self.with_vm(|vm, _| vm.keep_spare_state()).await?;
                self.vm.read_state_ahead();
            }
            let tools = &self.mac.tools;
            tools.launch(&self.vm, if self.os == Os::Darwin { &["--suspendable"] } else { &[] })?;
            let (answered, platform) = tokio::join!(self.until_it_answers(), tools.platform());
            let Err(error) = answered else {
                self.note.platform = Some(platform?);
                return Ok(());
            };
            if self.vm.is_up()? {
                return Err(error);
            }
            self.with_vm(Vm::recover_state).await?;
            let log = self.vm.log();
            if log.met_limit() {
                return Err(at_limit(", some of them outside Tart").into());
            } else if !log.had_internal_error() || (resumes && !self.vm.has_memory()) {
                return Err(error);
            } else if retries.next().is_none() {
                let next =
                    "Log in at the Mac, or run `security unlock-keychain login.keychain` there.";
                return Err(Failure::later(
                    format!("{error:#}. The login keychain may be locked"),
                    next,
                )
                .into());
            }
            sleep(RETRY_PAUSE).await;
        }
    }

    /// The mark shows afterwards whether the disk is still the one that goes with the memory.
    async fn note_what_resumes(&mut self) -> Result<()> {
        let mark = Some(self.vm.mark());
        if self.note.resumes_from == mark && self.note.memory != Memory::None {
            return Ok(());
        }
        self.note.resumes_from = mark;
        if self.note.memory == Memory::None {
            self.note.memory = Memory::Saved;
        }
        self.save().await
    }

    /// Nothing tells when Tart's guest agent is up, so it is asked until it answers.
    async fn until_it_answers(&self) -> Result<()> {
        let (exec, mut last) = (self.mac.tools.exec(&self.vm), anyhow!("no attempt has ended"));
        let asking = async {
            loop {
                // Tart makes the socket once the VM has started, and a look at it costs no process.
                if self.vm.has_control_socket() {
                    match timeout(RETRY_PAUSE * 10, exec.output(&["true"], b"")).await {
                        Ok(Ok(_)) => return,
                        Ok(Err(error)) => last = error,
                        Err(_) => {}
                    }
                }
                sleep(Duration::from_millis(10)).await;
            }
        };
        tokio::select! {
            answered = timeout(READY_DEADLINE, asking) => if answered.is_ok() { return Ok(()) },
            _ = self.vm.until_down() => bail!("Tart ended: {}", self.vm.log().last_words()),
        }
        Err(Failure::failed(
            format!("the VM took no command within 5 minutes: {last:#}"),
            "Its image needs tart-guest-agent, run by a user with sudo and no password.",
        )
        .into())
    }

    /// Reads the identity, which a stopped VM cannot tell, then suspends the VM or shuts it down.
    pub async fn stop(&mut self, wanted: Wanted) -> Result<()> {
        self.finish_leaving().await?;
        if self.vm.is_up()? {
            let suspends = self.os == Os::Darwin && self.vm.is_our_run()?;
            self.leave(wanted, suspends).await?;
        } else if wanted == Wanted::Off || self.note.wanted == Wanted::Running {
            self.note.wanted = wanted;
        }
        self.commit().await
    }

    /// Leaves the VM shut down, whatever its system.
    pub async fn stop_for_good(&mut self) -> Result<()> {
        if self.vm.is_up()? {
            self.leave(Wanted::Off, false).await?;
        }
        (self.note.wanted, self.note.memory) = (Wanted::Off, Memory::None);
        self.commit().await
    }

    async fn leave(&mut self, wanted: Wanted, suspends: bool) -> Result<()> {
        let fork_safety =
            self.mac.inside(self.os, &self.mac.tools.exec(&self.vm)).fork_safety().await?;
        self.note.wanted = wanted;
        if suspends {
            return self.suspend(fork_safety).await;
        }
        self.note_leaving(fork_safety).await?;
        self.shut_down().await
    }

    async fn note_leaving(&mut self, fork_safety: ForkSafety) -> Result<()> {
        (self.note.admitted, self.note.reading) =
            (false, Some(Reading { fork_safety, mark: None }));
        self.save().await
    }

    pub fn note_left(&mut self) {
        if let Some(reading) = &mut self.note.reading {
            reading.mark = Some(self.vm.mark());
        }
    }

    pub async fn suspend(&mut self, fork_safety: ForkSafety) -> Result<()> {
        require_suspendable(&self.vm)?;
        self.note.memory = Memory::Saved;
        self.note_leaving(fork_safety).await?;
        self.mac.tools.change(&self.turn, &["suspend", &self.vm.name]).await?;
        self.until_suspended().await
    }

    /// A second signal would end the VM in the middle of its save, so this only waits.
    async fn until_suspended(&mut self) -> Result<()> {
        timeout(SUSPEND_DEADLINE, self.vm.until_down())
            .await
            .context("the VM was not suspended within 10 minutes")??;
        let log = self.vm.log();
        if log.ended_suspend() && self.vm.has_memory() {
            self.note_left();
            self.note.resumes_from = Some(self.vm.mark());
            return Ok(());
        }
        (self.note.memory, self.note.reading) = (Memory::None, None);
        self.with_vm(|vm, _| files::remove_file(&vm.file(STATE))).await?;
        self.commit().await?;
        Err(Failure::failed(
            format!("Tart could not save the VM's memory, and ended the VM: {}", log.last_words()),
            "Check the Mac's free space. The box starts again from its disk.",
        )
        .into())
    }

    /// Cuts the power only if the guest does not go down by itself.
    pub async fn shut_down(&mut self) -> Result<()> {
        let exec = self.mac.tools.exec(&self.vm);
        // The command may end with the guest, so its status says nothing.
        let asked = async {
            exec.output(&["shutdown", "-h", "now"], b"").await.ok();
            std::future::pending().await
        };
        let is_down = tokio::select! {
            () = asked => false,
            down = timeout(SHUTDOWN_DEADLINE, self.vm.until_down()) => down.is_ok(),
        };
        drop(exec);
        if !is_down {
            self.note.reading = None;
            self.mac.cut_power(&self.turn, &self.vm).await?;
        }
        self.note_left();
        Ok(())
    }
}

impl Mac {
    /// `tart stop` is never run on a VM that is down, as it would delete its memory.
    pub(super) async fn cut_power(&self, turn: &Turn, vm: &Vm) -> Result<()> {
        for _ in 0..100 {
            if !vm.is_up()? {
                return Ok(());
            }
            // It fails for a run that has ended, or has not yet taken Tart's lock.
            if self.tools.change(turn, &["stop", &vm.name, "--timeout", "5"]).await.is_err() {
                sleep(Duration::from_millis(100)).await;
                continue;
            }
            timeout(SHUTDOWN_DEADLINE, vm.until_down())
                .await
                .context("Tart did not stop the VM")??;
        }
        bail!("Tart did not stop the VM")
    }
}
