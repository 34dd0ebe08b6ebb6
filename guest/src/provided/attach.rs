//! Joins stdin and stdout to one connection of the guest program.

use std::fs::File;
use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use anyhow::{Result, ensure};
use bb_box_protocol::model::Digest;
use bb_box_protocol::wire::session::CHUNK;

use super::{INSTALLATION, PROGRAM};

/// `stamp` is the digest of the installation that the agent expects.
pub fn attach(stamp: &str) -> Result<()> {
    ensure!(Digest::of(std::fs::read(INSTALLATION)?).as_str() == stamp, "the program is stale");
    rustix::process::umask(rustix::fs::Mode::from_raw_mode(0o022));
    let (ours, theirs) = UnixStream::pair()?;
    // A process apart, as it stays for what a command left running, and the provider waits for this one.
    Command::new(PROGRAM)
        .arg("answer")
        .stdin(OwnedFd::from(theirs))
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .process_group(0)
        .spawn()?;

    let (stdin, upward) =
        (File::from(io::stdin().as_fd().try_clone_to_owned()?), ours.try_clone()?);
    std::thread::Builder::new().spawn(move || {
        pass_on(stdin, &upward).ok();
        upward.shutdown(Shutdown::Write).ok();
    })?;
    Ok(pass_on(&ours, File::from(io::stdout().as_fd().try_clone_to_owned()?))?)
}

/// Not `io::copy`: its splice would hold the pipe's lock while it waits for the socket.
fn pass_on(mut from: impl Read, mut to: impl Write) -> io::Result<()> {
    let mut buffer = vec![0; 2 * CHUNK];
    loop {
        match from.read(&mut buffer)? {
            0 => return Ok(()),
            count => to.write_all(&buffer[..count])?,
        }
    }
}
