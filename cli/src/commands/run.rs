use std::io::{self, IsTerminal};
use std::time::{Duration, Instant};

use anyhow::Result;
use bb_box_protocol::api::OpenSession;
use bb_box_protocol::model::Failure;
use bb_box_protocol::wire::pump::{is_cut_off, pump};
use bb_box_protocol::wire::session::{Input, Program, Session, Signal, Terminal, Window};
use rustix::termios::{self, OptionalActions, Termios};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;

use super::checkpoint::Checkpoint;
use crate::arguments::Target;
use crate::client::Client;
use crate::ui::Ui;

const TIMED_OUT: u8 = 124;
const INTERRUPTED: u8 = 130;
const BROKEN_PIPE: u8 = 141;

#[derive(clap::Args)]
pub struct Run {
    #[command(flatten)]
    target: Target,
    /// A bash command, quoted as one argument.
    #[arg(value_name = "SHELL COMMAND")]
    script: Vec<String>,
    /// After --, a program and its arguments, run with no shell.
    #[arg(last = true)]
    argv: Vec<String>,
    /// The folder to run in. The default is the user's home.
    #[arg(long, value_name = "FOLDER")]
    cwd: Option<String>,
    /// Give the command a terminal.
    #[arg(long, short)]
    tty: bool,
    /// End the command after this long, and exit with 124.
    #[arg(long, value_name = "SECONDS", value_parser = clap::value_parser!(u32).range(1..))]
    timeout_seconds: Option<u32>,
    #[command(flatten)]
    checkpoint: Checkpoint,
}

impl Run {
    pub async fn run(mut self, ui: &Ui, client: &Client) -> Result<u8> {
        let program = match (self.script.pop(), self.argv.is_empty()) {
            (Some(script), true) if self.script.is_empty() => Program::Script(script),
            (None, false) => Program::Argv(self.argv),
            _ => {
                let next = "Quote it, as in `bb-box run amber-fox 'ls | wc'`, or put a program and its arguments after --.";
                return Err(Failure::usage("run takes exactly one shell command", next).into());
            }
        };
        let running = async {
            let running = attach(client, &self.target, program, self.cwd, self.tty);
            let Some(seconds) = self.timeout_seconds else { return running.await };
            // Closing the session is what ends the command.
            tokio::time::timeout(Duration::from_secs(seconds.into()), running).await.unwrap_or_else(
                |_| {
                    ui.note(format!("bb-box: the command was ended after {seconds} s."));
                    Ok(TIMED_OUT)
                },
            )
        };
        self.checkpoint.around(running, &self.target, ui, client).await
    }
}

#[derive(clap::Args)]
pub struct Shell {
    #[command(flatten)]
    target: Target,
}

impl Shell {
    pub async fn run(self, client: &Client) -> Result<u8> {
        attach(client, &self.target, Program::LoginShell, None, io::stdin().is_terminal()).await
    }
}

async fn attach(
    client: &Client,
    target: &Target,
    program: Program,
    directory: Option<String>,
    wants_terminal: bool,
) -> Result<u8> {
    let terminal = wants_terminal.then(|| Terminal {
        name: std::env::var("TERM").unwrap_or_else(|_| "xterm".to_owned()),
        window: window(),
    });
    let stream = client
        .open(&OpenSession {
            r#box: target.reference(),
            session: Session::Run { program, directory, terminal },
        })
        .await?;
    let _raw = wants_terminal.then(RawMode::enter);
    let (controls, queue) = mpsc::unbounded_channel();
    let given_up = pass_on_signals(controls)?;
    tokio::select! {
        status = pump(stream, tokio::io::stdin(), tokio::io::stdout(), tokio::io::stderr(), queue) => match status {
            Err(error) if is_cut_off(&error) => Ok(BROKEN_PIPE),
            status => status,
        },
        () = given_up => Ok(INTERRUPTED),
    }
}

/// Resolves when the person has asked three times within two seconds for an end.
fn pass_on_signals(controls: mpsc::UnboundedSender<Input>) -> Result<impl Future<Output = ()>> {
    let (received, mut signals) = mpsc::unbounded_channel();
    for (kind, meaning) in [
        (SignalKind::hangup(), Some(Signal::Hangup)),
        (SignalKind::interrupt(), Some(Signal::Interrupt)),
        (SignalKind::quit(), Some(Signal::Quit)),
        (SignalKind::terminate(), Some(Signal::Terminate)),
        (SignalKind::user_defined1(), Some(Signal::User1)),
        (SignalKind::user_defined2(), Some(Signal::User2)),
        (SignalKind::window_change(), None),
    ] {
        let (mut listener, received) = (signal(kind)?, received.clone());
        tokio::spawn(async move {
            while listener.recv().await.is_some() && received.send(meaning).is_ok() {}
        });
    }
    Ok(async move {
        let mut asked: Vec<Instant> = Vec::new();
        while asked.len() < 3
            && let Some(meaning) = signals.recv().await
        {
            controls.send(meaning.map_or_else(|| Input::Resize(window()), Input::Signal)).ok();
            asked.retain(|time| time.elapsed() < Duration::from_secs(2));
            asked.extend(
                matches!(meaning, Some(Signal::Interrupt | Signal::Terminate)).then(Instant::now),
            );
        }
    })
}

fn window() -> Window {
    termios::tcgetwinsize(io::stdin()).map_or(Window { rows: 24, columns: 80 }, |size| Window {
        rows: size.ws_row,
        columns: size.ws_col,
    })
}

/// Lets keys such as Ctrl-C through to the box's terminal. Holds the settings to put back.
struct RawMode(Termios);

impl RawMode {
    fn enter() -> Option<Self> {
        let before = termios::tcgetattr(io::stdin()).ok()?;
        let mut raw = before.clone();
        raw.make_raw();
        termios::tcsetattr(io::stdin(), OptionalActions::Now, &raw).ok().map(|()| Self(before))
    }
}

impl Drop for RawMode {
    fn drop(&mut self) {
        termios::tcsetattr(io::stdin(), OptionalActions::Drain, &self.0).ok();
    }
}
