//! The client's end of a session.

use std::io;

use super::frame::{self, Duplex};
use super::session::{CHUNK, Input, Output, WINDOW};
use crate::model::Failure;
use anyhow::Result;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::{Semaphore, mpsc};

/// Signals and window sizes, which overtake data that waits for credit.
pub type Controls = mpsc::UnboundedReceiver<Input>;

pub fn no_controls() -> Controls {
    mpsc::unbounded_channel().1
}

/// Joins a session to local streams until it ends, and returns its exit status.
pub async fn pump(
    stream: impl Duplex,
    input: impl AsyncRead + Unpin,
    output: impl AsyncWrite + Unpin,
    errors: impl AsyncWrite + Unpin,
    controls: Controls,
) -> Result<u8> {
    let (from_box, to_box) = tokio::io::split(stream);
    let credit = Semaphore::new(WINDOW);
    tokio::select! {
        status = receive(tokio::io::BufReader::new(from_box), output, errors, &credit) => status,
        // If sending fails, what was received says why.
        never = async { send(to_box, input, controls, &credit).await.ok(); std::future::pending().await } => never,
    }
}

async fn send(
    mut to_box: impl AsyncWrite + Unpin,
    mut input: impl AsyncRead + Unpin,
    mut controls: Controls,
    credit: &Semaphore,
) -> io::Result<()> {
    let mut buffer = vec![0; CHUNK];
    let mut has_ended = false;
    loop {
        let read = async {
            let permit = credit.acquire().await;
            // Input that cannot be read, such as a closed stdin, has ended.
            let count = input.read(&mut buffer).await.unwrap_or(0);
            permit.map(|permit| permit.forget()).ok();
            count
        };
        let message = tokio::select! {
            Some(control) = controls.recv() => control,
            count = read, if !has_ended => {
                has_ended = count == 0;
                if has_ended { Input::End } else { Input::Data(buffer[..count].to_vec().into()) }
            }
            else => return Ok(()),
        };
        frame::write(&mut to_box, &message).await?;
    }
}

async fn receive(
    mut from_box: impl AsyncRead + Unpin,
    mut output: impl AsyncWrite + Unpin,
    mut errors: impl AsyncWrite + Unpin,
    credit: &Semaphore,
) -> Result<u8> {
    let lost = |_| {
        Failure::failed(
            "the connection to the box ended: it or BB Box stopped or restarted",
            "See how it stands with `bb-box status`.",
        )
    };
    loop {
        match frame::read(&mut from_box).await.map_err(lost)? {
            Output::Stdout(bytes) => write_now(&mut output, &bytes).await?,
            Output::StdoutEnd => output.shutdown().await?,
            Output::Stderr(bytes) => drop(write_now(&mut errors, &bytes).await),
            Output::Credit if credit.available_permits() < WINDOW => credit.add_permits(1),
            Output::Credit => {}
            Output::Exit(status) => return Ok(status),
            Output::Failed(why) => {
                return Err(Failure::failed(
                    why,
                    "Check the path or port, and that the box user may use it.",
                )
                .into());
            }
        }
    }
}

async fn write_now(output: &mut (impl AsyncWrite + Unpin), bytes: &[u8]) -> io::Result<()> {
    output.write_all(bytes).await?;
    output.flush().await
}

/// Whether an error only says that whoever read the output has gone.
pub fn is_cut_off(error: &anyhow::Error) -> bool {
    error
        .root_cause()
        .downcast_ref::<io::Error>()
        .is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}
