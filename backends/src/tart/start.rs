//! Boots or resumes a VM without losing its memory. `tart run` deletes the memory that it resumes
//! before it knows whether the VM may start, and at once if another VM has the same MAC address.

use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use bb_box_protocol::model::Failure;
use tokio::time::{sleep, timeout};

use super::files;
use super::held::Held;
use super::limit::{at_limit, other_macos_guests, require_place};
use super::note::{Memory, Wanted};
use super::store::Store;
use super::vm::{Os, STATE, Vm};
use crate::inside::Exec;

const READY_DEADLINE: Duration = Duration::from_mins(5);
const RETRY_PAUSE: Duration = Duration::from_secs(3);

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

impl Held<'_> {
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
                note.warm.as_ref().is_some_and(|warmth| warmth.ready_at.is_none())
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
        // Now, as the agent may not live until the guest answers.
        (self.note.memory, self.note.platform) =
            (Memory::None, Some(self.mac.tools.platform().await?));
        self.save().await?;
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
                if !self.vm.has_control_socket() {
                    sleep(Duration::from_millis(1)).await;
                    continue;
                }
                match timeout(RETRY_PAUSE * 10, exec.output(&["true"], b"")).await {
                    Ok(Ok(_)) => return,
                    Ok(Err(error)) => last = error,
                    Err(_) => {}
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
}
