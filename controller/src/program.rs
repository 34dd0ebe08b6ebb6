//! The `bb-box-controller` program.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use bb_box_protocol::host::daemon::{self, Daemon};
use bb_box_protocol::host::home::Home;
use clap::Parser;

use crate::install::Install;
use crate::{Controller, Surroundings, api, hosts};

/// Holds BB Box's records and policy. `bb-box up` starts it.
#[derive(Parser)]
#[command(name = "bb-box-controller", version)]
enum Action {
    /// Run in the foreground, in BB_BOX_HOME.
    Run,
}

pub fn main() -> ExitCode {
    let Action::Run = Action::parse();
    // More threads than the work needs, so that one waiting on the disk holds up no session.
    daemon::exit_with(daemon::block_on(4, run()))
}

async fn run() -> Result<()> {
    daemon::enter();
    let stop_request = daemon::stop_request()?;
    let home = Home::from_environment()?;
    let _claim = Daemon::Controller.claim(&home)?;
    let (install, sockets) = Install::open(&home)?;
    let surroundings =
        Surroundings { clock: Box::new(jiff::ZonedDateTime::now), rng: rand::make_rng() };
    let controller = Controller::open(home.path(), install.id.clone(), surroundings)?;
    let endpoint = hosts::quic::endpoint(&install, sockets.link)?;
    daemon::announce(&Ok(()));

    tokio::select! {
        served = api::serve(&controller, sockets.api, install.credential) => served?,
        () = hosts::quic::accept_agents(&controller, &endpoint) => {}
        () = stop_request => {}
    }
    endpoint.close(0u8.into(), b"the controller stopped");
    tokio::time::timeout(Duration::from_millis(100), endpoint.wait_idle()).await.ok();
    controller.database.checkpoint()
}
