//! A provider's way to run a command as root in one guest.

use std::os::fd::OwnedFd;
use std::pin::Pin;
use std::process::Stdio;
use std::task::{Context as Task, Poll};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use async_trait::async_trait;
use bb_box_protocol::wire::frame::Duplex;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt, ReadBuf};
use tokio::net::UnixStream;
use tokio::process::Command;
use tokio::sync::oneshot;

use crate::guest_client::clip;

/// More than any answer of the guest program's. What a guest prints beyond it need not be kept.
pub const OUTPUT_LIMIT: usize = 16 << 10;

/// How long a command has to end once its stream is dropped.
const LINGER: Duration = Duration::from_secs(10);

#[async_trait]
pub trait Exec: Send + Sync {
    /// Runs the command to its end and returns its stdout. Any status but 0 is an error.
    async fn output(&self, argv: &[&str], input: &[u8]) -> Result<Vec<u8>>;

    /// The command's stdin and stdout. Shutting the stream down, or dropping it, ends the stdin.
    async fn stream(&self, argv: &[&str]) -> Result<Box<dyn Duplex>>;
}

/// Runs commands through one of the host's programs, such as `ssh`, which the function sets up.
pub struct ByCommand<F: Fn(&[&str]) -> Command>(pub F);

#[async_trait]
impl<F: Fn(&[&str]) -> Command + Send + Sync> Exec for ByCommand<F> {
    async fn output(&self, argv: &[&str], input: &[u8]) -> Result<Vec<u8>> {
        let mut command = self.0(argv);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = spawn(command)?;
        let mut stdin = child.stdin.take().context("no pipe")?;
        // If the command ends early, its stderr says more than the broken pipe would.
        let feed = async move { stdin.write_all(input).await.ok() };
        let (_, stdout, stderr) =
            tokio::join!(feed, start_of(child.stdout.take()), start_of(child.stderr.take()));
        let status = child.wait().await?;
        let complaint = clip(String::from_utf8_lossy(&stderr?).trim());
        ensure!(
            status.success(),
            "{} ended with {status}: {complaint}",
            argv.first().unwrap_or(&"")
        );
        stdout
    }

    async fn stream(&self, argv: &[&str]) -> Result<Box<dyn Duplex>> {
        // Unlike a pipe, a socket can be shut down while it is still held.
        let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
        let mut command = self.0(argv);
        command.stdin(OwnedFd::from(theirs.try_clone()?)).stdout(OwnedFd::from(theirs));
        command.stderr(Stdio::null());
        let mut child = spawn(command)?;
        let (held, dropped) = oneshot::channel::<()>();
        tokio::spawn(async move {
            dropped.await.ok();
            tokio::time::timeout(LINGER, child.wait()).await.ok();
        });
        ours.set_nonblocking(true)?;
        let (reader, writer) = UnixStream::from_std(ours)?.into_split();
        Ok(Box::new(tokio::io::join(Holding { reader, _held: held }, writer)))
    }
}

/// Takes the command, so that its copies of the child's streams close.
fn spawn(mut command: Command) -> Result<tokio::process::Child> {
    let program = command.as_std().get_program().display().to_string();
    command.kill_on_drop(true).spawn().with_context(|| format!("cannot run {program}"))
}

/// Reads to the end, and keeps just enough to show that the limit was passed.
async fn start_of(pipe: Option<impl AsyncRead + Unpin>) -> Result<Vec<u8>> {
    let (mut pipe, mut bytes) = (pipe.context("no pipe")?, Vec::new());
    (&mut pipe).take(OUTPUT_LIMIT as u64 + 1).read_to_end(&mut bytes).await?;
    tokio::io::copy(&mut pipe, &mut tokio::io::sink()).await?;
    Ok(bytes)
}

/// A reader whose drop can be waited for.
struct Holding<R> {
    reader: R,
    _held: oneshot::Sender<()>,
}

impl<R: AsyncRead + Unpin> AsyncRead for Holding<R> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        task: &mut Task<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<std::io::Result<()>> {
        Pin::new(&mut self.reader).poll_read(task, buffer)
    }
}
