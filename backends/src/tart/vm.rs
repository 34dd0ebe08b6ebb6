//! One VM's folder. Its state is read from its files and locks, never by asking Tart.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use bb_box_protocol::host::home::if_present;
use bb_box_protocol::host::stored;
use bb_box_protocol::model::{Bytes, Failure, Size};
use bb_box_protocol::wire::link::Power;
use rustix::fs::FlockOperation;
use rustix::process::FlockType;
use serde::Deserialize;

use super::files;
use super::note::{Mark, Note, Reading, Wanted};
use crate::blocking;

pub const CONFIG: &str = "config.json";
pub const DISK: &str = "disk.img";
pub const NVRAM: &str = "nvram.bin";
pub const STATE: &str = "state.vzvmsave";
const CONTROL_SOCKET: &str = "control.sock";

const NOTE: &str = "bb-box.json";
/// What our `tart run` prints. It holds a lock on this file for as long as it lives.
const LOG: &str = "bb-box.log";
/// A clone of the state file, as a resume deletes that before it knows whether the VM will start.
const SPARE_STATE: &str = "bb-box.vzvmsave";

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Os {
    Darwin,
    Linux,
}

impl Os {
    pub fn kind(self) -> &'static str {
        match self {
            Self::Darwin => "macos",
            Self::Linux => "linux-arm64",
        }
    }
}

/// The part of Tart's `config.json` that we read.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Config {
    pub os: Os,
    pub mac_address: String,
    /// Older versions of Tart write none, and know only `raw`.
    pub disk_format: Option<String>,
    cpu_count_min: u32,
    memory_size_min: u64,
}

impl Config {
    /// `tart set` would refuse it, but only after the VM has given up its saved memory.
    pub fn require_enough(&self, size: Size) -> Result<(), Failure> {
        let (cores, memory) = (self.cpu_count_min, Bytes(self.memory_size_min));
        if self.os == Os::Darwin && (size.cores < cores || size.memory() < memory) {
            let message = format!("its macOS needs at least {cores} cores and {memory} of memory");
            return Err(Failure::refused(message, "Ask for that much or more."));
        }
        Ok(())
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Vm {
    pub name: String,
    pub folder: PathBuf,
}

impl Vm {
    pub fn at(parent: &Path, name: &str) -> Self {
        Self { name: name.to_owned(), folder: parent.join(name) }
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.folder.join(name)
    }

    pub fn config(&self) -> Result<Config> {
        let read = || anyhow::Ok(serde_json::from_slice(&fs::read(self.file(CONFIG))?)?);
        read().with_context(|| format!("cannot read {}", self.file(CONFIG).display()))
    }

    pub fn note(&self) -> Result<Option<Note>> {
        stored::load(&self.file(NOTE))
    }

    pub fn write_note(&self, note: &Note) -> Result<()> {
        files::save(&self.file(NOTE), note)
    }

    /// For what must survive a power cut, use [`Self::commit`].
    pub async fn save(&self, note: &Note) -> Result<()> {
        let (vm, note) = (self.clone(), note.clone());
        blocking(move || vm.write_note(&note)).await
    }

    pub async fn commit(&self, note: &Note) -> Result<()> {
        let (vm, note) = (self.clone(), note.clone());
        blocking(move || vm.write_note(&note).and_then(|()| files::settle(&vm.folder))).await
    }

    /// Clones Tart's files one by one into a new folder, which has yet to be flushed.
    pub fn clone_into(&self, copy: &Self, with_memory: bool) -> Result<()> {
        fs::create_dir_all(&copy.folder)?;
        // The configuration comes last: without it, Tart does not take the folder for a VM.
        let names = with_memory.then_some(STATE).into_iter().chain([DISK, NVRAM, CONFIG]);
        names.into_iter().try_for_each(|name| files::clone(&self.file(name), &copy.file(name)))
    }

    pub fn require_plain_disk(&self) -> Result<()> {
        ensure!(
            self.file(DISK).is_file(),
            "it has no {DISK} of its own, so it could not be cloned whole"
        );
        Ok(())
    }

    fn is_locked_by_tart(&self) -> Result<bool> {
        let Some(config) = if_present(File::open(self.file(CONFIG)))? else { return Ok(false) };
        Ok(rustix::process::fcntl_getlk(&config, &FlockType::ReadLock.into())?.is_some())
    }

    /// Whether a `tart run` that BB Box began still lives. It takes Tart's lock only some way in.
    pub fn is_our_run(&self) -> Result<bool> {
        let log = if_present(File::open(self.file(LOG)))?;
        Ok(log.is_some_and(|log| log.try_lock_shared().is_err()))
    }

    pub fn is_up(&self) -> Result<bool> {
        Ok(self.is_locked_by_tart()? || self.is_our_run()?)
    }

    pub fn has_control_socket(&self) -> bool {
        self.file(CONTROL_SOCKET).exists()
    }

    /// Removes what the last run left, with memory that it failed to save. The VM must be down.
    pub fn forget_last_run(&self) -> Result<()> {
        let cut_off = (!self.has_memory()).then_some(STATE);
        cut_off
            .into_iter()
            .chain([CONTROL_SOCKET, LOG])
            .try_for_each(|name| files::remove_file(&self.file(name)))
    }

    /// A new, locked file for a `tart run` to print to.
    pub fn begin_log(&self) -> Result<File> {
        self.forget_last_run()?;
        let log = File::options().append(true).create_new(true).open(self.file(LOG))?;
        log.lock()?;
        Ok(log)
    }

    pub fn log(&self) -> Log {
        Log(String::from_utf8_lossy(&fs::read(self.file(LOG)).unwrap_or_default()).into_owned())
    }

    /// Waits on the locks, on a thread of its own as that may be for weeks.
    pub async fn until_down(&self) -> Result<()> {
        let (vm, (ended, end)) = (self.clone(), tokio::sync::oneshot::channel());
        let wait = move || -> Result<()> {
            if vm.is_our_run()? {
                File::open(vm.file(LOG))?.lock_shared()?;
            } else if vm.is_locked_by_tart()? {
                rustix::fs::fcntl_lock(File::open(vm.file(CONFIG))?, FlockOperation::LockShared)?;
            }
            Ok(())
        };
        std::thread::Builder::new().spawn(move || ended.send(wait()))?;
        end.await?
    }

    pub fn power(&self, note: &Note) -> Result<Power> {
        Ok(match note.wanted {
            _ if self.is_up()? => Power::Running,
            Wanted::Running if !self.log().was_powered_off() => Power::Halted,
            _ => Power::Off,
        })
    }

    /// Tart takes any state file for saved memory, even one that a failed suspend cut off.
    pub fn has_memory(&self) -> bool {
        let log = self.log();
        self.file(STATE).exists() && (log.ended_suspend() || !log.began_suspend())
    }

    /// Any run changes it, whoever started that.
    pub fn mark(&self) -> Mark {
        let describe = |name| match self.file(name).metadata() {
            Ok(file) => {
                format!("{}:{}:{}.{}", file.ino(), file.len(), file.mtime(), file.mtime_nsec())
            }
            Err(_) => "none".to_owned(),
        };
        Mark([DISK, NVRAM].map(describe).join(" "))
    }

    /// The reading from our own stop, if the VM has not run since.
    pub fn reading<'a>(&self, note: &'a Note) -> Option<&'a Reading> {
        note.reading.as_ref().filter(|reading| match &reading.mark {
            Some(mark) => *mark == self.mark(),
            None => self.is_as_our_run_left_it(),
        })
    }

    /// For a stop that the agent did not live to see the end of.
    fn is_as_our_run_left_it(&self) -> bool {
        let written = |name| self.file(name).metadata().and_then(|file| file.modified()).ok();
        let log = self.log();
        let last = match log.ended_suspend() {
            true => written(STATE),
            false => written(DISK).filter(|_| log.guest_shut_down()),
        };
        last.zip(written(LOG)).is_some_and(|(last, logged)| last <= logged)
    }

    pub fn keep_spare_state(&self) -> Result<()> {
        self.drop_spare_state()?;
        files::clone(&self.file(STATE), &self.file(SPARE_STATE))
    }

    /// Puts back memory that a resume consumed, unless the disk has moved on from it.
    pub fn recover_state(&self, note: &Note) -> Result<()> {
        let is_consumed = self.file(SPARE_STATE).exists() && !self.file(STATE).exists();
        if is_consumed && note.resumes_from == Some(self.mark()) {
            fs::rename(self.file(SPARE_STATE), self.file(STATE))?;
        }
        self.drop_spare_state()
    }

    /// A clone shares no cache with its source, and Virtualization reads an uncached file slowly.
    pub fn read_state_ahead(&self) {
        if let Ok(state) = File::open(self.file(STATE)) {
            let read = move || {
                io::copy(&mut io::BufReader::with_capacity(8 << 20, state), &mut io::sink())
            };
            std::thread::Builder::new().spawn(read).ok();
        }
    }

    pub fn drop_spare_state(&self) -> Result<()> {
        files::remove_file(&self.file(SPARE_STATE))
    }
}

/// What the last `tart run` of ours printed. Unlike its exit status, this outlives the agent.
pub struct Log(String);

impl Log {
    fn has_line(&self, start: &str) -> bool {
        self.0.lines().any(|line| line.starts_with(start))
    }

    pub fn began_suspend(&self) -> bool {
        self.has_line("pausing VM")
    }

    pub fn ended_suspend(&self) -> bool {
        self.has_line("snapshot created successfully")
    }

    /// Virtualization refused the state file itself, so trying again is of no use.
    pub fn refused_state(&self) -> bool {
        self.has_line("restoring VM state")
            && !self.has_line("resuming VM")
            && self.0.contains("VZErrorDomain Code=12 ")
    }

    /// It may pass within seconds, or mean that the login keychain is locked.
    pub fn had_internal_error(&self) -> bool {
        self.0.contains("VZErrorDomain Code=1 ")
    }

    pub fn met_limit(&self) -> bool {
        self.0.contains("exceeds the system limit")
    }

    fn guest_shut_down(&self) -> bool {
        self.0.lines().any(|line| line == "guest has stopped the virtual machine")
    }

    /// On purpose: from inside, or with `tart stop`.
    fn was_powered_off(&self) -> bool {
        self.guest_shut_down() || (self.has_line("Stopping VM") && !self.began_suspend())
    }

    pub fn last_words(&self) -> String {
        let last = self.0.lines().rfind(|line| !line.trim().is_empty());
        last.unwrap_or("Tart did not say why").chars().take(400).collect()
    }
}
