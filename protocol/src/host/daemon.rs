//! Starting, finding and stopping the controller and the agent. Each holds a lock on a file in its
//! home while it runs, so a stale file never passes for a running program.

use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::process::{Command, ExitCode, Stdio};
use std::sync::mpsc;
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::fs::{FlockOperation, fcntl_lock};
use rustix::process::{self, Flock, FlockType, Pid, Signal};
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use super::home::{self, Home, if_present};
use crate::model::Failure;

/// Tells a daemon that [`Daemon::spawn`] waits for one line on its stdout.
const SPAWNED: &str = "BB_BOX_SPAWNED";

/// A longer log is set aside at the next start.
const LONGEST_LOG: u64 = 16 << 20;

/// macOS reports no limit on open files, yet refuses to set one above this.
const MACOS_OPEN_MAX: u64 = 10_240;

const STOP_GRACE: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Daemon {
    Controller,
    Agent,
}

impl Daemon {
    pub fn lock_file(self, home: &Home) -> PathBuf {
        home.path().join(format!("{self}.lock"))
    }

    pub fn log_file(self, home: &Home) -> PathBuf {
        home.path().join(format!("{self}.log"))
    }

    fn older_log_file(self, home: &Home) -> PathBuf {
        home.path().join(format!("{self}.log.1"))
    }

    /// Removes its logs and its lock.
    pub fn remove_files(self, home: &Home) -> Result<()> {
        for file in [self.log_file(home), self.older_log_file(home), self.lock_file(home)] {
            if_present(std::fs::remove_file(file))?;
        }
        Ok(())
    }

    /// The daemon's program, which is installed beside the running one.
    pub fn program(self) -> Result<PathBuf> {
        let program = std::env::current_exe()?.with_file_name(format!("bb-box-{self}"));
        if !program.exists() {
            let message = format!("{} is missing", program.display());
            return Err(Failure::failed(message, "Install all of the bb-box package.").into());
        }
        Ok(program)
    }

    /// Claims the home for this process until the returned file is closed.
    pub fn claim(self, home: &Home) -> Result<File> {
        home::create_private_folder(home.path())?;
        let file = self.open_shared(self.lock_file(home), home)?;
        fcntl_lock(&file, FlockOperation::NonBlockingLockExclusive).map_err(|_| {
            let message = format!("a {self} already runs in {}", home.path().display());
            Failure::refused(message, "Stop it first with `bb-box down`.")
        })?;
        Ok(file)
    }

    /// Opens a file that the home's owner can read, even when the agent makes it as root.
    fn open_shared(self, path: PathBuf, home: &Home) -> Result<File> {
        let no_follow = rustix::fs::OFlags::NOFOLLOW.bits().cast_signed();
        let file = File::options()
            .append(true)
            .create(true)
            .mode(0o600)
            .custom_flags(no_follow)
            .open(&path);
        let file = file.with_context(|| format!("cannot open {}", path.display()))?;
        let owner = rustix::fs::stat(home.path())?.st_uid;
        std::os::unix::fs::fchown(&file, Some(owner), None)?;
        Ok(file)
    }

    /// The process that holds the home. The daemon itself must not ask: closing any handle on the
    /// file would drop its lock.
    pub fn pid(self, home: &Home) -> Result<Option<Pid>> {
        let path = self.lock_file(home);
        let opened = if_present(File::open(&path));
        let Some(file) = opened.with_context(|| format!("cannot open {}", path.display()))? else {
            return Ok(None);
        };
        let holder = process::fcntl_getlk(&file, &Flock::from(FlockType::WriteLock))?;
        Ok(holder.and_then(|lock| lock.pid))
    }

    /// Starts the daemon in the background, and returns when it is ready or has said why not.
    pub fn spawn(self, home: &Home) -> Result<()> {
        let log = self.log_file(home);
        if log.metadata().is_ok_and(|file| file.len() > LONGEST_LOG) {
            std::fs::rename(&log, self.older_log_file(home))?;
        }
        let mut child = Command::new(self.program()?)
            .arg("run")
            .env(home::VARIABLE, home.path())
            .env(SPAWNED, "1")
            .current_dir("/")
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(self.open_shared(self.log_file(home), home)?)
            .spawn()?;
        let mut line = String::new();
        BufReader::new(child.stdout.take().context("no pipe")?).read_line(&mut line)?;
        let started: Result<(), Failure> = serde_json::from_str(&line).unwrap_or_else(|_| {
            Err(Failure::failed("it ended", format!("Read {}.", self.log_file(home).display())))
        });
        started.with_context(|| format!("the {self} did not start"))
    }

    /// Ends the daemon and waits until it is gone. Its work is recorded, so any moment will do.
    pub fn stop(self, home: &Home) -> Result<()> {
        let Some(pid) = self.pid(home)? else { return Ok(()) };
        let lock = File::open(self.lock_file(home))?;
        process::kill_process(pid, Signal::TERM)
            .with_context(|| format!("cannot stop the {self}"))?;
        let (_until_gone, gone) = mpsc::channel::<()>();
        std::thread::spawn(move || {
            if gone.recv_timeout(STOP_GRACE) == Err(mpsc::RecvTimeoutError::Timeout) {
                process::kill_process(pid, Signal::KILL).ok();
            }
        });
        Ok(fcntl_lock(lock, FlockOperation::LockShared)?)
    }
}

/// Sets up a daemon's log, and detaches it from the terminal if it was spawned.
pub fn enter() {
    if std::env::var_os(SPAWNED).is_some() {
        process::setsid().ok();
    }
    // Each running box and open session holds file descriptors.
    let files = process::getrlimit(process::Resource::Nofile);
    process::setrlimit(
        process::Resource::Nofile,
        process::Rlimit { current: files.maximum.or(Some(MACOS_OPEN_MAX)), ..files },
    )
    .ok();
    tracing_subscriber::fmt()
        .with_writer(std::io::stderr)
        .with_target(false)
        .log_internal_errors(false)
        .finish()
        // The MCP library tells of every call.
        .with(Targets::new().with_default(Level::INFO).with_target("rmcp", Level::WARN))
        .init();
}

/// Listens from now on, and resolves when the daemon is asked to end.
pub fn stop_request() -> Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};

    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

/// Runs a program's work, and then leaves at once. What its threads still do is recorded.
pub fn block_on<T>(threads: usize, work: impl Future<Output = Result<T>>) -> Result<T> {
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(threads).enable_all().build()?;
    let result = runtime.block_on(work);
    runtime.shutdown_background();
    result
}

/// Tells whoever spawned this daemon how its start went.
pub fn announce(started: &Result<(), Failure>) {
    if std::env::var_os(SPAWNED).is_some()
        && let Ok(line) = serde_json::to_string(started)
    {
        writeln!(std::io::stdout(), "{line}").ok();
    }
}

/// Prints a program's failure with its next step, and gives the exit status.
pub fn exit_with(result: Result<()>) -> ExitCode {
    let Err(error) = result else { return ExitCode::SUCCESS };
    let failure = Failure::from(error);
    writeln!(std::io::stderr(), "{}", failure.report()).ok();
    let status = failure.exit_status();
    announce(&Err(failure));
    ExitCode::from(status)
}
