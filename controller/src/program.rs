//! The `bb-box-controller` program.

use std::process::ExitCode;
use std::sync::Arc;

use anyhow::Result;
use bb_box_protocol::host::daemon::{self, Daemon};
use bb_box_protocol::host::home::Home;
use clap::{CommandFactory, Parser, Subcommand};
use tokio_util::sync::CancellationToken;

use crate::install::Install;
use crate::listeners::Listeners;
use crate::{Controller, Surroundings, api, service};

/// Holds BB Box's records and policy. `bb-box up` or `bb-box service install` starts it.
#[derive(Parser)]
#[command(name = "bb-box-controller", version)]
struct Arguments {
    /// The state folder, in place of BB_BOX_HOME.
    #[arg(long, global = true)]
    home: Option<std::path::PathBuf>,
    #[command(subcommand)]
    action: Action,
}

/// The hidden ones are what `bb-box` runs as root, for a controller that is a service.
#[derive(Subcommand)]
enum Action {
    /// Run in the foreground.
    Run {
        /// Fail if the last run's port for agents is taken, and do not move to another.
        #[arg(long)]
        keep_ports: bool,
    },
    #[command(hide = true)]
    Install,
    #[command(hide = true)]
    Uninstall,
    #[command(hide = true)]
    Start,
    #[command(hide = true)]
    Stop,
}

/// For man pages.
pub fn command() -> clap::Command {
    Arguments::command()
}

pub fn main() -> ExitCode {
    let Arguments { home, action } = Arguments::parse();
    let act = || {
        let home = home.map_or_else(Home::from_environment, |path| Home::at(&path))?;
        match action {
            // More threads than the work needs, so that one waiting on the disk holds up no session.
            Action::Run { keep_ports } => daemon::block_on(4, run(&home, keep_ports)),
            Action::Install => service::install(&home),
            Action::Uninstall => service::uninstall(&home),
            Action::Start => service::of(&home)?.start(),
            Action::Stop => service::of(&home)?.stop(),
        }
    };
    daemon::exit_with(act())
}

async fn run(home: &Home, keep_ports: bool) -> Result<()> {
    daemon::enter();
    let stop_request = daemon::stop_request()?;
    let _claim = Daemon::Controller.claim(home)?;
    let (install, sockets) = Install::open(home, keep_ports)?;
    let surroundings =
        Surroundings { clock: Box::new(jiff::ZonedDateTime::now), rng: rand::make_rng() };
    let controller = Controller::open(home.path(), install.id.clone(), surroundings)?;
    let api = api::router(&controller, install.credential.clone());
    let listeners =
        Arc::new(Listeners { controller: Arc::clone(&controller), install, api: api.clone() });
    daemon::announce(&Ok(()));
    tokio::spawn(Arc::clone(&controller).refresh_each_night());

    let stopping = CancellationToken::new();
    let on_loopback = async {
        let served = listeners.serve(sockets.link, stop_request).await;
        stopping.cancel();
        served
    };
    tokio::select! {
        served = api::serve(api, sockets.api) => served?,
        served = futures_util::future::try_join(on_loopback, listeners.keep_outside(&stopping)) => drop(served?),
    }
    controller.database.checkpoint()
}
