//! The first process of a container. Nothing of the box's own runs until the identity is decided and
//! the agent admits the box; then this process becomes systemd.

mod lean_boot;
mod systemd;

use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Result, ensure};
use bb_box_protocol::model::Verdict;
use bb_box_protocol::wire::guest::{Reply, Request};
use bb_box_protocol::wire::session::Session;

pub(crate) use self::systemd::DOCKER_SOCKET;
use crate::identity::{self, Evidence};
use crate::root::Style;
use crate::server::{read_request, send_reply};
use crate::{POWERED_OFF, PROGRAM, Root, admit, session};

pub fn run() -> Result<()> {
    ensure!(std::process::id() == 1, "init must be a box's first process");
    rustix::process::umask(rustix::fs::Mode::from_raw_mode(0o022));
    let root = Root::open(Path::new("/"))?;
    let listener = UnixListener::from(io::stdin().as_fd().try_clone_to_owned()?);
    root.remove([POWERED_OFF]).ok();

    let (mut connection, mut warnings) = wait_for_admission(&root, &listener)?;
    Command::new(PROGRAM)
        .arg("serve")
        .stdin(std::os::fd::OwnedFd::from(listener))
        .stdout(Stdio::null())
        .spawn()?;
    // After a reset that failed, the box gets only the server, so that a person can mend it.
    let systemd = identity::last_verdict(&root).lets_box_run().then(|| systemd::prepare(&root));
    if let Some(Err(error)) = &systemd {
        warnings.push(format!("systemd cannot start, so the box only takes commands: {error:#}"));
    }
    send_reply(&mut connection, Ok(Reply::Admitted { warnings })).ok();
    drop(connection);

    if let Some(Ok(mut systemd)) = systemd {
        eprintln!("systemd did not start: {}", systemd.exec());
    }
    // This process must outlive the server, or the kernel ends the whole box.
    loop {
        if rustix::process::wait(rustix::process::WaitOptions::empty()).is_err() {
            std::thread::sleep(std::time::Duration::from_secs(1));
        }
    }
}

/// Answers the agent, across its restarts, until an admission works. Returns its warnings, unsent.
fn wait_for_admission(root: &Root, listener: &UnixListener) -> Result<(UnixStream, Vec<String>)> {
    let mut decided = None;
    loop {
        let (mut connection, _) = listener.accept()?;
        let reply = match read_request(&mut connection) {
            Ok(Request::Decide) => Ok(decided.get_or_insert_with(|| decide(root)).clone()),
            Ok(Request::Admit { label, admission, network }) if decided.is_some() => {
                match admit::admit(root, &label, admission, admit::Runner::Local(&network)) {
                    Ok(warnings) => return Ok((connection, warnings)),
                    Err(error) => Err(error),
                }
            }
            Ok(Request::Open(wipe @ Session::Wipe(_))) if decided.is_some() => {
                if send_reply(&mut connection, Ok(Reply::Done)).is_ok() {
                    session::serve(root, wipe, connection).ok();
                }
                continue;
            }
            Ok(_) => Ok(Reply::Failed("the box has not finished starting".to_owned())),
            Err(_) => continue,
        };
        send_reply(&mut connection, reply).ok();
    }
}

fn decide(root: &Root) -> Reply {
    // Without evidence the verdict is "unknown", which removes nothing.
    let (verdict, why) = identity::decide(root, &Evidence::gather(root, None).unwrap_or_default());
    if matches!(verdict, Verdict::Off | Verdict::Unarmed)
        && let Err(error) = identity::make_missing(root)
    {
        eprintln!("{error:#}");
    }
    Reply::Decided { verdict, why }
}

pub fn note_power_off() -> Result<()> {
    Root::open(Path::new("/"))?.write(POWERED_OFF, "", Style::DURABLE)
}
