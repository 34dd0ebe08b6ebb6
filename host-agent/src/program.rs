//! The `bb-box-agent` program.

use std::collections::BTreeMap;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use bb_box_backends::Backend;
use bb_box_backends::local::{self, Local};
pub use bb_box_backends::local::{SettingsChange, check};
use bb_box_protocol::host::daemon::{self, Daemon};
use bb_box_protocol::host::home::{Home, if_present};
use bb_box_protocol::host::tls::Enrolment;
use bb_box_protocol::model::Failure;
use bb_box_protocol::wire::link::Inventory;
use clap::{Parser, Subcommand};
use serde::{Deserialize, Serialize};

use crate::state::{Setup, State};
use crate::{Agent, GUEST_PROGRAM, Journal, backends, link};

/// Does BB Box's work on this host. `bb-box up` starts it.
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
    /// Run in the foreground, with the set-up that the home already has.
    Run,
    /// Take a set-up on stdin, and run in the background.
    #[command(hide = true)]
    Start,
    /// Stop the agent. Boxes keep running.
    Stop,
    /// Remove every box, snapshot and file of the agent.
    #[command(hide = true)]
    Purge {
        #[arg(long)]
        delete_kept: bool,
    },
}

/// What `bb-box up` gives `bb-box-agent start`, on stdin as it holds a key.
#[derive(Serialize, Deserialize)]
pub struct StartOrder {
    pub enrolment: Enrolment,
    pub change: SettingsChange,
}

pub fn main() -> ExitCode {
    let Arguments { home, action } = Arguments::parse();
    let act = || {
        if !rustix::process::geteuid().is_root() {
            return Err(Failure::refused(
                "the agent needs root",
                "Start it with `bb-box up`, or use sudo.",
            )
            .into());
        }
        let home = home.map_or_else(Home::from_environment, |path| Home::at(&path))?;
        match action {
            Action::Run => daemon::block_on(2, run(&home)),
            Action::Start => start(
                &home,
                serde_json::from_reader(std::io::stdin()).context("cannot read the set-up")?,
            ),
            Action::Stop => Daemon::Agent.stop(&home),
            Action::Purge { delete_kept } => daemon::block_on(1, purge(&home, delete_kept)),
        }
    };
    daemon::exit_with(act())
}

async fn run(home: &Home) -> Result<()> {
    daemon::enter();
    let stop_request = daemon::stop_request()?;
    let _claim = Daemon::Agent.claim(home)?;
    let state = State::of(home);
    let no_setup = || {
        Failure::refused(
            format!("{} has no agent set up", home.path().display()),
            "Run `bb-box up` first.",
        )
    };
    let Setup { enrolment, local } = state.load_setup()?.ok_or_else(no_setup)?;
    local::check(&local)?;

    let journal = Journal::open(&state.journal())?;
    let mut built_in = BTreeMap::<_, Arc<dyn Backend>>::new();
    if !local.no_local {
        let backend = Local::open(&enrolment.install, &state.0, &local, GUEST_PROGRAM).await?;
        built_in.insert(local::BACKEND_ID.parse()?, Arc::new(backend));
    }
    let agent = Agent::new(journal, built_in)?.with_providers(&enrolment.install, &state.0).await?;
    let agent = Arc::new(agent);
    let endpoint = link::endpoint(&enrolment)?;
    daemon::announce(&Ok(()));
    tokio::select! {
        () = link::stay_connected(&agent, &endpoint, &enrolment) => {}
        () = stop_request => {}
    }
    endpoint.close(0u8.into(), b"the agent stopped");
    tokio::time::timeout(Duration::from_millis(100), endpoint.wait_idle()).await.ok();
    Ok(())
}

/// Leaves a running agent alone unless its set-up changes.
fn start(home: &Home, order: StartOrder) -> Result<()> {
    let state = State::of(home);
    let before = state.load_setup()?;
    if before.as_ref().is_some_and(|before| before.enrolment.install != order.enrolment.install) {
        let message = format!("the agent in {} belongs to another install", home.path().display());
        let next = "Put back the home's controller folder from a backup, or start afresh with `bb-box down --purge --yes`.";
        return Err(Failure::refused(message, next).into());
    }
    let setup = Setup {
        enrolment: order.enrolment,
        local: order.change.apply(before.clone().map(|before| before.local))?,
    };
    local::check(&setup.local)?;
    if before.as_ref() != Some(&setup) {
        Daemon::Agent.stop(home)?;
        state.save_setup(&setup)?;
    }
    if Daemon::Agent.pid(home)?.is_none() {
        Daemon::Agent.spawn(home)?;
    }
    Ok(())
}

async fn purge(home: &Home, delete_kept: bool) -> Result<()> {
    Daemon::Agent.stop(home)?;
    let state = State::of(home);
    // Without a set-up, the folder is not known to be ours, and nothing was made on the host.
    let Some(Setup { enrolment, local }) = state.load_setup()? else { return Ok(()) };
    let _claim = Daemon::Agent.claim(home)?;
    // The records may be lost or out of date. The labels know what is kept.
    let holdings = backends::holdings(&enrolment.install, &state.0).await?;
    if !delete_kept {
        holdings.iter().try_for_each(|held| require_no_keeps(Ok(held.inventory.clone())))?;
    }
    if !delete_kept && !local.no_local {
        let inventory = async {
            Local::open(&enrolment.install, &state.0, &local, GUEST_PROGRAM)
                .await?
                .inventory()
                .await
        };
        require_no_keeps(inventory.await)?;
    }
    for holding in holdings {
        holding.purge().await?;
    }
    if !local.no_local {
        Local::purge(&enrolment.install, &state.0, &local).await?;
    }
    if_present(std::fs::remove_dir_all(&state.0))?;
    Ok(())
}

fn require_no_keeps(inventory: Result<Inventory>) -> Result<(), Failure> {
    let why = match inventory {
        Err(error) => format!("the pool cannot be searched for kept snapshots: {error:#}"),
        Ok(Inventory { snapshots, unreadable, .. }) => {
            match snapshots.iter().find(|held| held.label.kept_until.is_some()) {
                Some(kept) => format!(
                    "the snapshot \"{}\" of {} is kept",
                    kept.label.name, kept.label.source.name
                ),
                None if unreadable.is_empty() => return Ok(()),
                None => "a label cannot be read, and may be a kept snapshot's".to_owned(),
            }
        }
    };
    Err(Failure::refused(
        format!("nothing was removed: {why}"),
        "Give --delete-kept to purge all the same, or go on with `bb-box up`.",
    ))
}
