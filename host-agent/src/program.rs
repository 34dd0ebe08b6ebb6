//! The `bb-box-agent` program.

use std::collections::BTreeMap;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, Result};
use bb_box_backends::Backend;
use bb_box_backends::local::{self, Local};
pub use bb_box_backends::local::{SettingsChange, check};
use bb_box_protocol::host::daemon::{self, Daemon};
use bb_box_protocol::host::home::Home;
use bb_box_protocol::host::service::require_manager;
use bb_box_protocol::host::token::{Purpose, Token};
use bb_box_protocol::model::{Failure, Printable};
use clap::{CommandFactory, Parser, Subcommand};

use crate::service::{Control, WITHOUT_SERVICE};
pub use crate::setup::{StartOrder, require_not_joined};
use crate::state::{Setup, State};
use crate::{Agent, GUEST_PROGRAM, Journal, setup};

/// Does BB Box's work on this host. Beside the controller, `bb-box up` starts it.
#[derive(Parser)]
#[command(name = "bb-box-agent", version)]
struct Arguments {
    /// The state folder, in place of BB_BOX_HOME, which sudo does not pass on.
    #[arg(long, global = true)]
    home: Option<std::path::PathBuf>,
    #[command(subcommand)]
    action: Action,
}

#[derive(Subcommand)]
enum Action {
    /// Make this host's key, get its certificate from the controller, and exit.
    Join {
        /// From `bb-box host add`, or - to read it from stdin.
        token: String,
        /// Then do as `install` does.
        #[arg(long)]
        install: bool,
        #[command(flatten)]
        settings: SettingsChange,
    },
    /// Set this Proxmox node up for a backend: a pool, a token, a bridge and a template.
    ///
    /// It can be run again, and then makes only what is missing.
    Prepare(bb_box_backends::proxmox::Prepare),
    /// Run in the foreground, with the set-up that the home already has.
    Run,
    /// Run as a service, now and at each boot: a systemd unit, or on a Mac a launchd job.
    ///
    /// Repeat it after an upgrade, or to change a setting. No box stops.
    Install {
        #[command(flatten)]
        settings: SettingsChange,
    },
    /// Stop the agent and remove its service. Boxes keep running, and all data stays.
    Uninstall {
        /// Also remove every box, snapshot and file of the agent.
        #[arg(long)]
        purge: bool,
        /// Really purge.
        #[arg(long, requires = "purge")]
        yes: bool,
        /// Purge kept snapshots too.
        #[arg(long, requires = "purge")]
        delete_kept: bool,
    },
    /// Take a set-up on stdin, and run in the background.
    #[command(hide = true)]
    Start,
    /// Stop the agent. Boxes keep running.
    Stop,
    /// Shut the boxes down with the machine. They are started again when the agent is back.
    #[command(hide = true)]
    Halt,
}

/// For completions and man pages.
pub fn command() -> clap::Command {
    Arguments::command()
}

pub fn main() -> ExitCode {
    let Arguments { home, action } = Arguments::parse();
    let act = || {
        require_right_user()?;
        action.perform(&home.map_or_else(Home::from_environment, |path| Home::at(&path))?)
    };
    daemon::exit_with(act())
}

/// On a Mac the VMs are a user's, and root cannot start a recent macOS guest.
fn require_right_user() -> Result<(), Failure> {
    match (cfg!(target_os = "macos"), rustix::process::geteuid().is_root()) {
        (false, false) => {
            Err(Failure::refused("the agent needs root", "Start it with `bb-box up`, or use sudo."))
        }
        (true, true) => Err(Failure::refused(
            "on a Mac the agent does not run as root",
            "Run it without sudo, as the user who owns Tart's VMs.",
        )),
        _ => Ok(()),
    }
}

impl Action {
    fn perform(self, home: &Home) -> Result<()> {
        let state = State::of(home);
        match self {
            Self::Join { token, install: installs, settings } => {
                let token = Token::from_argument(&token, Purpose::Host)?;
                if installs {
                    require_manager(WITHOUT_SERVICE)?;
                }
                let joined = format!("Joined {} as {}.", Printable(&token.controller), token.name);
                daemon::block_on(1, setup::join(home, token, settings))?;
                eprintln!("{joined}");
                if installs {
                    return install(home, SettingsChange::default());
                }
                if Daemon::Agent.pid(home)?.is_none() {
                    eprintln!("Hint: Start the agent with `bb-box-agent install`, or `run`.");
                }
                Ok(())
            }
            Self::Prepare(prepare) => {
                let install = state.require_setup()?.enrolment.install;
                daemon::block_on(1, prepare.run(&install, &state.0, |step| eprintln!("{step}")))
            }
            Self::Run => daemon::block_on(2, run(home)),
            Self::Install { settings } => install(home, settings),
            Self::Uninstall { purge: false, .. } => {
                Control::of(home, &state.require_setup()?).uninstall()
            }
            Self::Uninstall { yes: false, .. } => Err(unconfirmed_purge(home).into()),
            Self::Uninstall { delete_kept, .. } => {
                daemon::block_on(1, setup::purge(home, delete_kept))?;
                Daemon::Agent.remove_files(home)?;
                std::fs::remove_dir(home.path()).ok();
                Ok(())
            }
            Self::Start => setup::start(
                home,
                serde_json::from_reader(std::io::stdin()).context("cannot read the set-up")?,
            ),
            Self::Stop => match state.load_setup() {
                Ok(Some(setup)) => Control::of(home, &setup).stop(),
                _ => Daemon::Agent.stop(home),
            },
            Self::Halt => {
                let setup = state.require_setup()?;
                // Or it would start them again.
                Daemon::Agent.stop(home)?;
                daemon::block_on(1, Local::halt(setup.site()))
            }
        }
    }
}

fn unconfirmed_purge(home: &Home) -> Failure {
    let what = format!("every box and snapshot of the agent in {}", home.path().display());
    let message = format!("nothing was removed: a purge deletes {what}");
    Failure::refused(message, "To do that for good, give --yes too.")
}

fn install(home: &Home, change: SettingsChange) -> Result<()> {
    require_manager(WITHOUT_SERVICE)?;
    let state = State::of(home);
    let mut setup = state.require_setup()?;
    if !change.is_empty() {
        setup.local = change.resolved()?.apply(Some(setup.local))?;
    }
    local::check(&setup.local)?;
    let control = Control::of(home, &setup);
    control.define_agent()?;
    control.stop()?;
    // A running agent may have renewed its certificate meanwhile.
    state.save_setup(&Setup { local: setup.local, ..state.require_setup()? })?;
    control.start()?;
    eprintln!("The agent runs as the service {}.", control.agent.name);
    Ok(())
}

async fn run(home: &Home) -> Result<()> {
    daemon::enter();
    let stop_request = daemon::stop_request()?;
    let _claim = Daemon::Agent.claim(home)?;
    let state = State::of(home);
    let setup = state.require_setup()?;
    let Setup { enrolment, local, .. } = &setup;
    local::check(local)?;

    let journal = Journal::open(&state.journal())?;
    let mut built_in = BTreeMap::<_, Arc<dyn Backend>>::new();
    if !local.no_local {
        let backend = local::open(setup.site(), &state.0, local, GUEST_PROGRAM).await?;
        built_in.insert(local::BACKEND_ID.parse()?, backend);
        if let Err(error) = Control::of(home, &setup).watch_for_shutdown() {
            tracing::warn!("boxes will not be shut down with this machine: {error:#}");
        }
    }
    let agent = Agent::new(journal, built_in)?.with_providers(&enrolment.install, &state.0).await?;
    daemon::announce(&Ok(()));
    agent.serve(home, stop_request).await
}
