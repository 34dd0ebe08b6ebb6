//! The first process of a container that has no init: it reaps orphans and passes a shutdown on.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use nix::sys::signal::{SigSet, Signal, kill};
use nix::unistd::Pid;
use rustix::process::{WaitOptions, wait};

/// How long the box's programs get to end by themselves.
const GRACE: Duration = Duration::from_secs(10);
const EVERYONE_ELSE: Pid = Pid::from_raw(-1);

pub fn run() -> Result<()> {
    ensure!(std::process::id() == 1, "idle must be a box's first process");
    let signals = SigSet::from_iter([Signal::SIGCHLD, Signal::SIGTERM]);
    signals.thread_block()?;
    while signals.wait()? == Signal::SIGCHLD {
        reap();
    }
    // Commands that the provider started are not its children, so no signal tells of their end.
    let (deadline, mut signal) = (Instant::now() + GRACE, Some(Signal::SIGTERM));
    while kill(EVERYONE_ELSE, signal.take()).is_ok() && Instant::now() < deadline {
        std::thread::sleep(Duration::from_millis(5));
        reap();
    }
    Ok(())
}

fn reap() {
    while matches!(wait(WaitOptions::NOHANG), Ok(Some(_))) {}
}
