//! Runs a command on pipes or on a terminal.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use bb_box_protocol::wire::session::{CHUNK, Output, Program, Signal, Terminal, Window};
use nix::sys::signal::SigHandler;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{self, Pid, WaitId, WaitIdOptions};

use super::channel::{Channel, Control, Sender};
use crate::account::Account;
use crate::{Root, admit, os, secrets};

/// How long a command has to end after its client went away.
const HANGUP_GRACE: Duration = Duration::from_secs(3);
const AT_ONCE: Duration = Duration::ZERO;

/// More than a pipe or a terminal can hold, so a command's last output is all within this.
const BUFFERED_CHUNKS: usize = 64;

/// Something that the command writes to, and the frame that carries it.
struct Stream {
    file: File,
    is_stderr: bool,
}

pub fn run(
    root: &Root,
    account: &Account,
    program: Program,
    directory: PathBuf,
    terminal: Option<Terminal>,
    channel: &mut Channel,
) -> Result<u8> {
    let mut command = command_for(program, account, root.is_macos())?;
    command.envs(admit::read_environment(root));
    // An image's script runs as root, and must not come to depend on them.
    if account.uid != 0 {
        command.envs(secrets::variables(root));
    }
    // The pipes and the terminal must be the user's, or the command could not open /dev/stdout.
    account.assume_for_files()?;
    // A box without its home folder must still take commands.
    if let Err(error) = std::env::set_current_dir(&directory)
        && directory != account.home
    {
        bail!("{directory:?} is not a folder that the box user can enter: {error}");
    }
    let master = match &terminal {
        Some(terminal) => Some(attach_terminal(&mut command, terminal, account)?),
        None => {
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
            None
        }
    };
    as_session_leader(&mut command, account.clone(), master.is_some());
    let mut child = match command.spawn() {
        Ok(child) => child,
        Err(error) => {
            let text = format!("bb-box: cannot run {:?}: {error}\n", command.get_program());
            channel.sender().send(&Output::Stderr(text.into_bytes().into()))?;
            return Ok(if error.kind() == io::ErrorKind::NotFound { 127 } else { 126 });
        }
    };
    // The command holds this process's copies of the terminal.
    drop(command);

    let (mut stdin, streams) = ends_of(&mut child, master.as_ref())?;
    let pid = Pid::from_child(&child);
    let ended = Arc::new(watch_for_end(pid)?);
    let watched = Arc::clone(&ended);
    let mut input =
        channel.listen(move |control| steer(control, pid, &watched, master.as_ref()))?;
    std::thread::Builder::new().spawn(move || {
        io::copy(&mut io::BufReader::with_capacity(CHUNK, &mut input), &mut stdin)?;
        // A terminal cannot be half closed. The first Ctrl-D may only end an unfinished line.
        stdin.write_all(if terminal.is_some() { b"\x04\x04" } else { b"" })
    })?;

    // What the command left running keeps its output open, and must not die of a closed pipe.
    for mut stream in relay(streams, &ended, &channel.sender())? {
        channel.in_background(move || drop(io::copy(&mut stream.file, &mut io::sink())))?;
    }
    let status = child.wait()?;
    Ok(u8::try_from(status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(255))?)
}

fn command_for(program: Program, account: &Account, is_macos: bool) -> Result<Command> {
    let argv = match program {
        Program::Script(script) => vec!["/bin/bash".into(), "-lc".into(), "--".into(), script],
        Program::Argv(argv) => argv,
        Program::LoginShell => vec![account.shell.to_string_lossy().into(), "-l".into()],
    };
    let (program, arguments) = argv.split_first().context("there is no command to run")?;
    let mut command = Command::new(program);
    let path = format!(
        "{}/.local/bin:{}/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin",
        account.home.display(),
        if is_macos { "/opt/homebrew/bin:" } else { "" }
    );
    command.args(arguments).env_clear().env("HOME", &account.home).env("SHELL", &account.shell);
    command.envs([("USER", &account.name), ("LOGNAME", &account.name), ("PATH", &path)]);
    command.env("LANG", if is_macos { "en_US.UTF-8" } else { "C.UTF-8" });
    Ok(command)
}

/// Returns the terminal's master side.
fn attach_terminal(command: &mut Command, terminal: &Terminal, account: &Account) -> Result<File> {
    let (master, device) = os::open_terminal(account.uid.into())?;
    resize(&master, terminal.window);
    command
        .env("TERM", &terminal.name)
        .stdin(device.try_clone()?)
        .stdout(device.try_clone()?)
        .stderr(device);
    Ok(master)
}

fn resize(master: &File, window: Window) {
    let size = rustix::termios::Winsize {
        ws_row: window.rows,
        ws_col: window.columns,
        ws_xpixel: 0,
        ws_ypixel: 0,
    };
    rustix::termios::tcsetwinsize(master, size).ok();
}

#[expect(unsafe_code, reason = "std cannot set a child's session, terminal or groups")]
fn as_session_leader(command: &mut Command, account: Account, has_terminal: bool) {
    let prepare = move || -> io::Result<()> {
        // A signal that whoever started the agent ignored would otherwise stay ignored.
        for signal in nix::sys::signal::Signal::iterator() {
            // SAFETY: the default action installs no handler.
            unsafe { nix::sys::signal::signal(signal, SigHandler::SigDfl) }.ok();
        }
        process::setsid()?;
        if has_terminal {
            process::ioctl_tiocsctty(rustix::stdio::stdin())?;
        }
        Ok(account.assume()?)
    };
    // SAFETY: the closure only makes system calls; it takes no lock and allocates nothing.
    unsafe { command.pre_exec(prepare) };
}

fn ends_of(child: &mut Child, master: Option<&File>) -> Result<(File, Vec<Stream>)> {
    if let Some(master) = master {
        return Ok((
            master.try_clone()?,
            vec![Stream { file: master.try_clone()?, is_stderr: false }],
        ));
    }
    let file = |pipe: Option<OwnedFd>| pipe.map(File::from).context("a pipe is missing");
    let streams = vec![
        Stream { file: file(child.stdout.take().map(Into::into))?, is_stderr: false },
        Stream { file: file(child.stderr.take().map(Into::into))?, is_stderr: true },
    ];
    Ok((file(child.stdin.take().map(Into::into))?, streams))
}

/// Returns a descriptor that becomes readable when the child has ended. It is left to be reaped.
fn watch_for_end(child: Pid) -> Result<OwnedFd> {
    let (ended, alive) = io::pipe()?;
    std::thread::Builder::new().spawn(move || {
        let options = WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
        rustix::io::retry_on_intr(|| process::waitid(WaitId::Pid(child), options)).ok();
        drop(alive);
    })?;
    Ok(ended.into())
}

fn is_readable(fd: impl AsFd, within: Duration) -> bool {
    let within = Timespec::try_from(within).ok();
    poll(&mut [PollFd::new(&fd, PollFlags::IN)], within.as_ref()).is_ok_and(|ready| ready > 0)
}

fn steer(control: Control, group: Pid, ended: &OwnedFd, master: Option<&File>) {
    // Once the command has ended, what it left in the background is on its own.
    if is_readable(ended, AT_ONCE) {
        return;
    }
    let signal = match control {
        Control::Resize(window) => {
            return master.into_iter().for_each(|master| resize(master, window));
        }
        Control::Disconnected if master.is_none() => return end_session(group),
        Control::Signal(Signal::Hangup) | Control::Disconnected => process::Signal::HUP,
        Control::Signal(Signal::Interrupt) => process::Signal::INT,
        Control::Signal(Signal::Quit) => process::Signal::QUIT,
        Control::Signal(Signal::Terminate) => process::Signal::TERM,
        Control::Signal(Signal::User1) => process::Signal::USR1,
        Control::Signal(Signal::User2) => process::Signal::USR2,
    };
    process::kill_process_group(group, signal).ok();
    if matches!(control, Control::Disconnected) && !is_readable(ended, HANGUP_GRACE) {
        process::kill_process_group(group, process::Signal::KILL).ok();
    }
}

/// Ends all of an abandoned command, with the parts that made process groups of their own.
fn end_session(leader: Pid) {
    let members = || {
        os::all_processes().into_iter().filter(move |pid| process::getsid(Some(*pid)) == Ok(leader))
    };
    let signal_all = |signal| {
        for pid in members() {
            process::kill_process(pid, signal).ok();
        }
    };
    signal_all(process::Signal::HUP);
    std::thread::sleep(HANGUP_GRACE);
    signal_all(process::Signal::KILL);
}

/// Sends output until the command has ended and all that it wrote is sent. Returns the streams that
/// are still open.
fn relay(mut streams: Vec<Stream>, ended: &OwnedFd, sender: &Sender) -> Result<Vec<Stream>> {
    let mut buffer = vec![0; CHUNK];
    let mut pass_on = |streams: &mut Vec<Stream>| {
        let mut sent_any = false;
        streams.retain_mut(|stream| {
            if !is_readable(&stream.file, AT_ONCE) {
                return true;
            }
            // A terminal reports its end as an error.
            let Ok(count @ 1..) = stream.file.read(&mut buffer) else { return false };
            let frame = if stream.is_stderr { Output::Stderr } else { Output::Stdout };
            sender.send(&frame(buffer[..count].to_vec().into())).ok();
            sent_any = true;
            true
        });
        sent_any
    };
    while !is_readable(ended, AT_ONCE) {
        let files = streams.iter().map(|stream| stream.file.as_fd()).chain([ended.as_fd()]);
        let mut waits: Vec<_> =
            files.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)).collect();
        rustix::io::retry_on_intr(|| poll(&mut waits, None))?;
        pass_on(&mut streams);
    }
    (0..BUFFERED_CHUNKS).take_while(|_| pass_on(&mut streams)).for_each(drop);
    Ok(streams)
}
