//! Suspends a VM or shuts it down. Tart's own commands are no help in that: `stop` cuts the power or
//! deletes saved memory, and `suspend` only sends a signal.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use bb_box_protocol::model::{BoxId, Bytes, Capture, Failure, ForkSafety};
use bb_box_protocol::wire::link::Power;
use tokio::time::{Instant, sleep, timeout};

use super::held::Held;
use super::note::{Memory, Note, Platform, Reading, Wanted};
use super::store::{Store, Turn};
use super::vm::{Os, STATE, Vm};
use super::{Mac, files};
use crate::inside::Exec;

const SUSPEND_DEADLINE: Duration = Duration::from_mins(10);
const SHUTDOWN_DEADLINE: Duration = Duration::from_secs(90);
/// Room for what is saved beside the memory.
const DEVICE_STATE: Bytes = Bytes::gib(1);
/// A reading that is no older does for a stop.
const FRESH: Duration = Duration::from_millis(500);

/// A box's identity, read beside its last flush.
pub struct ReadAhead(BoxId, Instant, ForkSafety);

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

/// The `tart run` that saves the memory is the old one, and the one that would resume it the new.
pub fn require_same_platform(note: &Note, now: &Platform) -> Result<(), Failure> {
    match &note.platform {
        Some(then) if then != now => Err(Failure::refused(
            format!("the VM began under {then}, and its memory would not resume under {now}"),
            "Stop the box with `bb-box stop`, which shuts it down, and start it again.",
        )),
        _ => Ok(()),
    }
}

/// A save that runs out of room ends the VM.
pub fn require_room_for_memory(store: &Store, note: &Note) -> Result<(), Failure> {
    let (memory, free) = (note.label.size.memory(), store.free()?);
    if free.0 < memory.0 + DEVICE_STATE.0 {
        return Err(Failure::later(
            format!("a suspend saves the VM's {memory} of memory, and its volume has {free} free"),
            "Free space on the Mac, or shut the box down from inside with `sudo shutdown -h now`.",
        ));
    }
    Ok(())
}

impl Held<'_> {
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

    /// Reads the identity, which a stopped VM cannot tell, then suspends the VM or shuts it down.
    pub async fn stop(&mut self, wanted: Wanted) -> Result<()> {
        self.finish_leaving().await?;
        if self.vm.is_up()? {
            let suspends = self.os == Os::Darwin
                && self.vm.is_our_run()?
                && require_same_platform(&self.note, &self.mac.tools.platform().await?).is_ok();
            self.leave(wanted, suspends).await?;
        } else if wanted == Wanted::Off || self.vm.power(&self.note)? != Power::Off {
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
        let (mac, vm) = (self.mac, self.vm.clone());
        let exec = mac.tools.exec(&vm);
        let inside = mac.inside(self.os, &exec);
        // The disk may have to boot without this memory. A restore has flushed for its undo.
        let flushes = suspends && wanted == Wanted::Off;
        let flush = async { if flushes { inside.last_flush().await } else { None } };
        let is_own = |ReadAhead(id, at, _): &mut _| *id == self.turn.id && at.elapsed() < FRESH;
        let ahead = mac.read_ahead.lock().take_if(is_own);
        let read = async {
            match ahead {
                Some(ReadAhead(_, _, safety)) => Ok(safety),
                None => inside.fork_safety_in_time().await,
            }
        };
        let (unflushed, fork_safety) = tokio::join!(flush, read);
        let capture = Capture::new(unflushed, fork_safety?);
        self.note.wanted = wanted;
        if suspends {
            return self.suspend(&capture).await;
        }
        self.note_leaving(&capture).await?;
        self.shut_down().await
    }

    async fn note_leaving(&mut self, capture: &Capture) -> Result<()> {
        (self.note.admitted, self.note.reading) = (false, Some(Reading::of(capture, None)));
        self.save().await
    }

    pub fn note_left(&mut self) {
        if let Some(reading) = &mut self.note.reading {
            reading.mark = Some(self.vm.mark());
        }
    }

    pub async fn suspend(&mut self, capture: &Capture) -> Result<()> {
        require_suspendable(&self.vm)?;
        require_same_platform(&self.note, &self.mac.tools.platform().await?)?;
        require_room_for_memory(&self.mac.store, &self.note)?;
        self.note.memory = Memory::Saved;
        self.note_leaving(capture).await?;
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
    /// Each command in a guest is slow, so this saves the stop one. If it fails, the stop reads.
    pub(super) async fn read_ahead(&self, id: &BoxId) -> Result<()> {
        let (began, (vm, note)) = (Instant::now(), self.store.get(id)?);
        if vm.is_up()? {
            let exec = self.tools.exec(&vm);
            let safety = timeout(FRESH, self.inside(note.os(), &exec).fork_safety()).await??;
            *self.read_ahead.lock() = Some(ReadAhead(id.clone(), began, safety));
        }
        Ok(())
    }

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
