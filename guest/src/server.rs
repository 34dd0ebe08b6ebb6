//! Serves the agent once the box is up. Each connection gets a process of its own, so a session can
//! change its user, and outlives the server.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use bb_box_protocol::wire::guest::{Reply, Request};
use bb_box_protocol::wire::{frame, handshake};

use crate::admit::{self, Runner};
use crate::{PROGRAM, Root, identity, os, provided, session};

pub fn serve() -> Result<()> {
    let listener = UnixListener::from(io::stdin().as_fd().try_clone_to_owned()?);
    rustix::process::umask(rustix::fs::Mode::from_raw_mode(0o022));
    for connection in listener.incoming() {
        // At the box's limit of processes this fails. The agent then sees its connection close.
        if let Ok(mut child) =
            Command::new(PROGRAM).arg("answer").stdin(OwnedFd::from(connection?)).spawn()
        {
            std::thread::Builder::new().spawn(move || child.wait()).ok();
        }
    }
    Ok(())
}

pub fn answer() -> Result<()> {
    let mut connection = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let root = Root::open(Path::new("/"))?;
    let request = read_request(&mut connection)?;
    if root.is_macos() && matches!(request, Request::Start(_) | Request::ForkSafety) {
        crate::macos::begin_reading();
    }
    let reply = match request {
        Request::Decide => {
            Ok(Reply::Decided { verdict: identity::last_verdict(&root), why: String::new() })
        }
        Request::Admit { label, admission, network } => {
            admit::admit(&root, &label, admission, Runner::Local(&network))
                .map(|warnings| Reply::Admitted { warnings })
        }
        Request::Start(start) => {
            provided::start(&root, &start).map(|started| Reply::Started(Box::new(started)))
        }
        Request::ForkSafety => provided::fork_safety(&root).map(Reply::ForkSafety),
        Request::Flush => flush(&root).map(|()| Reply::Done),
        Request::Open(_) if may_be_a_copy(&root) => {
            Ok(Reply::Failed("the box has not finished starting".to_owned()))
        }
        Request::Open(request) => {
            send_reply(&mut connection, Ok(Reply::Done))?;
            return session::serve(&root, request, connection);
        }
    };
    Ok(send_reply(&mut connection, reply)?)
}

/// A provider's guest takes commands before it knows whether it is a copy, and must give no access.
fn may_be_a_copy(root: &Root) -> bool {
    !identity::last_verdict(root).is_decided()
        && provided::setup(root).is_ok_and(|setup| setup.is_some())
}

/// In a container, a plain `sync` would flush all of the host's filesystems.
fn flush(root: &Root) -> Result<()> {
    if provided::setup(root)?.is_some_and(|setup| setup.own_kernel) {
        rustix::fs::sync();
    }
    os::flush_filesystem(Path::new(if root.is_macos() { "/private" } else { "/" }))
        .context("the filesystem reported an error")
}

pub(crate) fn read_request(connection: &mut UnixStream) -> io::Result<Request> {
    handshake::exchange_blocking(connection)?;
    frame::read_blocking(connection)
}

pub(crate) fn send_reply(connection: &mut UnixStream, reply: Result<Reply>) -> io::Result<()> {
    frame::write_blocking(
        connection,
        &reply.unwrap_or_else(|error| Reply::Failed(format!("{error:#}"))),
    )
}
