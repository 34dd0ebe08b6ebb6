//! Drives the guest program in a guest that a provider runs, given only a way to run a command there.
//!
//! Each call is one command. Only if that fails, as when the program is missing or is an older one
//! from a snapshot, is the program installed and the call made again.

mod exec;
mod stock;

use std::net::IpAddr;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use bb_box_guest::provided::{FOLDER, PROGRAM};
use bb_box_protocol::model::{BoxLabel, Digest, ForkSafety};
use bb_box_protocol::wire::command::Admission;
use bb_box_protocol::wire::frame::{self, Duplex};
pub use bb_box_protocol::wire::guest::Started;
use bb_box_protocol::wire::guest::{self, Installation, Reply, Request, Setup};
use bb_box_protocol::wire::handshake;
use bb_box_protocol::wire::session::Session;

pub use self::exec::{ByCommand, Exec, OUTPUT_LIMIT};
pub use self::stock::boot_of;
use crate::guest_client::{self, within};

/// For the reading before a stop. A guest that hangs must still be stopped.
pub const LAST_READ_DEADLINE: Duration = Duration::from_secs(10);
const CALL_DEADLINE: Duration = Duration::from_secs(60);
const INSTALL_DEADLINE: Duration = Duration::from_secs(180);

/// No provider has a way to put a file in a guest that the others share, but each guest has a shell.
const UPLOAD: &str = r#"set -e; umask 022; mkdir -p "$1"; new=$(mktemp -d "$1/new.XXXXXX")
trap 'rm -rf "$new"' EXIT; cat >"$new/bb-box-guest"; chmod 755 "$new/bb-box-guest"
"$new/bb-box-guest" install "$2""#;

/// The guest program, with how it is to behave on one backend.
pub struct GuestProgram {
    bytes: &'static [u8],
    installation: String,
    stamp: Digest,
    is_mounted: bool,
}

impl GuestProgram {
    pub fn new(bytes: &'static [u8], setup: Setup) -> Result<Self> {
        let installation = Installation { program: Digest::of(bytes), setup };
        let installation = serde_json::to_string(&installation)?;
        Ok(Self { bytes, stamp: Digest::of(&installation), installation, is_mounted: false })
    }

    /// For a backend that mounts [`Self::files`] in its guests, so that there is nothing to install.
    pub fn mounted(self) -> Self {
        Self { is_mounted: true, ..self }
    }

    /// Each file's path in a guest, and its content.
    pub fn files(&self) -> [(&str, &[u8]); 2] {
        [
            (PROGRAM, self.bytes),
            (bb_box_guest::provided::INSTALLATION, self.installation.as_bytes()),
        ]
    }
}

pub struct Start<'a> {
    pub label: &'a BoxLabel,
    pub admission: Option<Admission>,
    /// How long the guest has to decide its identity.
    pub within: Duration,
    /// Wait until the guest holds this address.
    pub address: Option<IpAddr>,
    /// Start Docker at its first use, in a guest that has no systemd to do so.
    pub docker: bool,
}

/// One running guest.
pub struct Inside<'a> {
    program: &'a GuestProgram,
    exec: &'a dyn Exec,
}

impl<'a> Inside<'a> {
    pub fn new(program: &'a GuestProgram, exec: &'a dyn Exec) -> Self {
        Self { program, exec }
    }

    /// Installs or replaces the program, with its boot units if its setup has them.
    pub async fn install(&self) -> Result<()> {
        let argv = ["/bin/sh", "-c", UPLOAD, "sh", FOLDER, &self.program.installation];
        within(INSTALL_DEADLINE, self.exec.output(&argv, self.program.bytes)).await??;
        Ok(())
    }

    /// Sets the clock if the admission says so, waits for the verdict, reads the identity, and admits.
    pub async fn start(&self, start: Start<'_>) -> Result<Started> {
        let Start { label, admission, within, address, docker } = start;
        let request = || {
            let clock = admission.filter(|admission| admission.set_clock);
            let clock = clock.map(|_| jiff::Timestamp::now());
            let label = label.clone();
            Request::Start(Box::new(guest::Start {
                clock,
                within,
                address,
                label,
                admission,
                docker,
            }))
        };
        match self.call(request, within + CALL_DEADLINE).await? {
            Reply::Started(started) => Ok(*started),
            _ => bail!("the guest did not say how it started"),
        }
    }

    /// For a guest that was admitted before it was suspended.
    pub async fn set_clock(&self, label: &BoxLabel) -> Result<()> {
        let request = || {
            Request::Start(Box::new(guest::Start {
                clock: Some(jiff::Timestamp::now()),
                within: Duration::ZERO,
                address: None,
                label: label.clone(),
                admission: None,
                docker: false,
            }))
        };
        self.call(request, CALL_DEADLINE).await.map(drop)
    }

    /// A guest that cannot be read can still be saved, so that is an answer and not an error.
    pub async fn fork_safety(&self) -> Result<ForkSafety> {
        let why = match self.call(|| Request::ForkSafety, CALL_DEADLINE).await {
            Ok(Reply::ForkSafety(safety)) => return Ok(safety),
            Ok(_) => "the guest gave another answer".to_owned(),
            Err(error) => guest_client::clip(&format!("{error:#}")),
        };
        Ok(ForkSafety::Unsafe { why: format!("its identity could not be read: {why}") })
    }

    /// A guest that hangs holds this up for [`LAST_READ_DEADLINE`] at most.
    pub async fn fork_safety_in_time(&self) -> Result<ForkSafety> {
        let why = "it did not answer when its identity was to be read".to_owned();
        let read = tokio::time::timeout(LAST_READ_DEADLINE, self.fork_safety()).await;
        read.unwrap_or(Ok(ForkSafety::Unsafe { why }))
    }

    /// For a guest that is about to be suspended. Returns why its writes were not flushed.
    pub async fn last_flush(&self) -> Option<String> {
        let flushed = within(LAST_READ_DEADLINE, self.flush()).await.flatten();
        flushed.err().map(|error| guest_client::clip(&format!("at its stop, {error:#}")))
    }

    pub async fn flush(&self) -> Result<()> {
        self.call(|| Request::Flush, CALL_DEADLINE).await.map(drop)
    }

    pub async fn open(&self, session: Session) -> Result<Box<dyn Duplex>> {
        let attach = || async {
            let mut stream = self.exec.stream(&self.attach()).await?;
            handshake::exchange(&mut stream).await?;
            Ok(stream)
        };
        let opened = async {
            let mut stream = self.installing_if_need_be(CALL_DEADLINE, attach).await?;
            let request = Request::Open(session);
            within(CALL_DEADLINE, guest_client::ask(&mut stream, &request)).await??;
            anyhow::Ok(stream)
        };
        opened.await.context("cannot reach into the box")
    }

    fn attach(&self) -> [&str; 3] {
        [PROGRAM, "attach", self.program.stamp.as_str()]
    }

    /// The request is made anew for each attempt, as it may hold the time.
    async fn call(
        &self,
        request: impl Fn() -> Request + Sync,
        deadline: Duration,
    ) -> Result<Reply> {
        let attempt = || async {
            let mut input = handshake::SPOKEN.to_bytes().to_vec();
            frame::write_blocking(&mut input, &request())?;
            let output = self.exec.output(&self.attach(), &input).await?;
            ensure!(output.len() <= OUTPUT_LIMIT, "the guest's answer is too long");
            let (greeting, mut reply) = output.split_first_chunk().context("no answer came")?;
            handshake::SPOKEN.agree(*greeting)?;
            Ok(frame::read_blocking(&mut reply)?)
        };
        guest_client::vetted(self.installing_if_need_be(deadline, attempt).await?)
    }

    async fn installing_if_need_be<T, Attempt: Future<Output = Result<T>>>(
        &self,
        deadline: Duration,
        attempt: impl Fn() -> Attempt,
    ) -> Result<T> {
        let first = match within(deadline, attempt()).await? {
            Ok(done) => return Ok(done),
            Err(error) => error,
        };
        if !self.program.is_mounted {
            self.install().await.with_context(|| {
                format!("the guest program did not answer ({first:#}), and cannot be installed")
            })?;
        }
        within(deadline, attempt()).await?.context("the box's guest program did not answer")
    }
}
