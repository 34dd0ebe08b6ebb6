//! One container. runc starts it; after that the agent deals with its first process directly, as
//! runc's own kill and delete poll.

use std::fs;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bb_box_guest::PROGRAM;
use bb_box_protocol::host::home::if_present;
use bb_box_protocol::model::Failure;
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};
use tokio::io::unix::AsyncFd;
use tokio::net::UnixStream;
use tokio::time::{Instant, timeout};

use super::cgroup::Cgroup;
use super::watches;
use crate::{blocking, program};

const SOCKET: &str = "guest.sock";
const RUNC_NAME: &str = "box";

const RUNC_DEADLINE: Duration = Duration::from_secs(20);
const SHUTDOWN_DEADLINE: Duration = Duration::from_secs(30);
const KILL_DEADLINE: Duration = Duration::from_secs(120);
/// How long a signal gets to work before it is sent again.
const NUDGE: Duration = Duration::from_millis(200);

/// How far a boot has come. Each is a file in the container's folder, for the next agent to read.
#[derive(Clone, Copy)]
pub enum Stage {
    Decided,
    Admitted,
}

impl Stage {
    fn file_name(self) -> &'static str {
        match self {
            Self::Decided => "decided",
            Self::Admitted => "admitted",
        }
    }
}

pub struct Container {
    pub folder: PathBuf,
    pub cgroup: Cgroup,
    pub pid: u32,
    pidfd: AsyncFd<OwnedFd>,
    told_to_stop: AtomicBool,
    reviving: tokio::sync::Mutex<()>,
}

impl Container {
    /// The folder must hold a `config.json`.
    pub fn run(folder: PathBuf, cgroup: Cgroup) -> Result<Self> {
        runc_with_listener(&folder, &["run", "--detach", "--pid-file=pid", RUNC_NAME])?;
        Self::attach(folder, cgroup)
    }

    pub fn attach(folder: PathBuf, cgroup: Cgroup) -> Result<Self> {
        let pid: u32 = fs::read_to_string(folder.join("pid"))?.trim().parse()?;
        let pidfd =
            pidfd_open(Pid::from_raw(pid.try_into()?).context("no process")?, PidfdFlags::NONBLOCK);
        let pidfd = crate::pollable(pidfd.context("the container has ended")?)?;
        let container = Self {
            folder,
            cgroup,
            pid,
            pidfd,
            told_to_stop: false.into(),
            reviving: Default::default(),
        };
        // The number may have gone to another process since it was written down.
        ensure!(container.cgroup.holds(pid) && container.is_alive(), "the container has ended");
        Ok(container)
    }

    pub fn pidfd(&self) -> BorrowedFd<'_> {
        self.pidfd.as_fd()
    }

    pub fn is_alive(&self) -> bool {
        !ends_within(&self.pidfd, Duration::ZERO)
    }

    /// The kernel ends every other process of a container before its first.
    pub async fn ended(&self) {
        self.pidfd.readable().await.ok();
    }

    pub fn was_told_to_stop(&self) -> bool {
        self.told_to_stop.load(Ordering::Relaxed)
    }

    pub fn reach(&self, stage: Stage) -> Result<()> {
        Ok(fs::write(self.folder.join(stage.file_name()), "")?)
    }

    pub fn has_reached(&self, stage: Stage) -> bool {
        self.folder.join(stage.file_name()).exists()
    }

    /// Connects to the guest program, and starts its server again if something in the box ended it.
    pub async fn connect(&self) -> Result<UnixStream> {
        let socket = self.folder.join(SOCKET);
        let _one_at_a_time = self.reviving.lock().await;
        match UnixStream::connect(&socket).await {
            Err(error) if error.kind() != std::io::ErrorKind::WouldBlock && self.is_alive() => {
                let folder = self.folder.clone();
                blocking(move || {
                    runc_with_listener(&folder, &["exec", "--detach", RUNC_NAME, PROGRAM, "serve"])
                })
                .await?;
                UnixStream::connect(&socket).await
            }
            connected => connected,
        }
        .context("cannot reach the box's guest program")
    }

    pub async fn kill(&self) -> Result<()> {
        self.told_to_stop.store(true, Ordering::Relaxed);
        let watches = if self.is_alive() { watches::hold(self.pid) } else { Vec::new() };
        pidfd_send_signal(self.pidfd(), Signal::KILL).ok();
        let deadline = Instant::now() + KILL_DEADLINE;
        while timeout(NUDGE, self.ended()).await.is_err() {
            ensure!(
                Instant::now() < deadline,
                "the box's processes did not end within {} s",
                KILL_DEADLINE.as_secs()
            );
            self.cgroup.thaw();
        }
        tokio::task::spawn_blocking(|| drop(watches));
        Ok(())
    }

    /// Asks systemd to end, and kills the container if it does not.
    pub async fn shut_down(&self, ending: Ending) -> Result<()> {
        self.told_to_stop.store(true, Ordering::Relaxed);
        let deadline = Instant::now() + SHUTDOWN_DEADLINE;
        let runs_systemd = || {
            fs::read_to_string(format!("/proc/{}/comm", self.pid))
                .is_ok_and(|name| name.trim() != "bb-box-guest")
        };
        // systemd misses a signal that comes in its first moments.
        while Instant::now() < deadline {
            pidfd_send_signal(self.pidfd(), ending.signal()).ok();
            if timeout(NUDGE, self.ended()).await.is_ok() || !runs_systemd() {
                break;
            }
        }
        self.kill().await
    }
}

fn ends_within(pidfd: impl AsFd, time: Duration) -> bool {
    let time = Timespec::try_from(time).ok();
    let poll = || rustix::event::poll(&mut [PollFd::new(&pidfd, PollFlags::IN)], time.as_ref());
    rustix::io::retry_on_intr(poll) == Ok(1)
}

/// Each is the number of systemd's real-time signal for it.
#[derive(Clone, Copy)]
pub enum Ending {
    PowerOff = 4,
    /// The box ends just the same, and is found as one that is meant to run.
    Reboot = 5,
}

impl Ending {
    #[expect(unsafe_code, reason = "rustix has no safe name for a real-time signal")]
    fn signal(self) -> Signal {
        // SAFETY: the C library reserves only numbers below SIGRTMIN, and this goes to another process.
        unsafe { Signal::from_raw_unchecked(nix::libc::SIGRTMIN() + self as i32) }
    }
}

/// The guest gets a listening socket as its stdin, so it can be reached from its first moment and
/// the box sees no path of the host's.
fn runc_with_listener(folder: &Path, arguments: &[&str]) -> Result<()> {
    const NEXT: &str = "If the box's own files are the cause, restore an earlier snapshot.";
    if_present(fs::remove_file(folder.join(SOCKET)))?;
    let listener = OwnedFd::from(UnixListener::bind(folder.join(SOCKET))?);
    let log = folder.join("runc.log");
    let mut runc = program::command("runc");
    runc.current_dir(folder)
        .arg("--root")
        .arg(folder.join("runc"))
        .arg("--log")
        .arg(&log)
        .arg("--log-format=json");
    runc.args(arguments).stdin(listener).stdout(Stdio::null()).stderr(Stdio::null());
    let mut runc = runc.spawn().context("cannot run runc")?;
    let in_time = pidfd_open(Pid::from_child(&runc), PidfdFlags::empty())
        .is_ok_and(|pidfd| ends_within(pidfd, RUNC_DEADLINE));
    if !in_time {
        runc.kill().and_then(|()| runc.wait())?;
        let message = format!(
            "runc did not finish within {} s, as when the box's /etc/passwd or /etc/group is a FIFO",
            RUNC_DEADLINE.as_secs()
        );
        return Err(Failure::failed(message, NEXT).into());
    }
    if runc.wait()?.success() {
        return Ok(());
    }
    let log = fs::read_to_string(log).unwrap_or_default();
    let last: serde_json::Value =
        log.lines().last().and_then(|line| serde_json::from_str(line).ok()).unwrap_or_default();
    Err(Failure::failed(last["msg"].as_str().unwrap_or("runc failed without a message"), NEXT)
        .into())
}
