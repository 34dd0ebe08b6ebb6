//! Gives a home its set-up, from `bb-box up` or from a token, and takes it away again.

use anyhow::Result;
use bb_box_backends::local::{self, Local, SettingsChange};
use bb_box_protocol::host::daemon::Daemon;
use bb_box_protocol::host::enrol::Enrolment;
use bb_box_protocol::host::home::{Home, if_present};
use bb_box_protocol::host::token::Token;
use bb_box_protocol::model::{Failure, InstallId};
use bb_box_protocol::wire::link::Inventory;
use serde::{Deserialize, Serialize};

use crate::service::Control;
use crate::state::{Setup, State};
use crate::{GUEST_PROGRAM, backends, enrol};

/// What `bb-box up` gives `bb-box-agent start`, on stdin as it holds a key.
#[derive(Serialize, Deserialize)]
pub struct StartOrder {
    /// `None` from a home whose controller is a service. The agent then keeps the one that it has.
    pub enrolment: Option<Enrolment>,
    pub change: SettingsChange,
}

fn of_another_install(home: &Home, next: &str) -> anyhow::Error {
    let message = format!("the agent in {} belongs to another install", home.path().display());
    Failure::refused(message, next).into()
}

/// So that `bb-box up`, run by a slip on a host that has joined, makes no second controller there.
pub fn require_not_joined(home: &Home) -> Result<(), Failure> {
    match State::of(home).load_setup() {
        Ok(Some(Setup { enrolment: Enrolment { controller, renewal: Some(own), .. }, .. })) => {
            Err(Failure::refused(
                format!("this home is that of the host {}, which joined {controller}", own.host),
                "Start its agent with `bb-box-agent install`. To use that controller from here, run `bb-box login`.",
            ))
        }
        _ => Ok(()),
    }
}

/// Leaves a running agent alone unless its set-up changes.
pub fn start(home: &Home, order: StartOrder) -> Result<()> {
    let state = State::of(home);
    let before = state.load_setup()?;
    let enrolment =
        order.enrolment.map_or_else(|| state.require_setup().map(|setup| setup.enrolment), Ok)?;
    if before.as_ref().is_some_and(|before| before.enrolment.install != enrolment.install) {
        let next = "Put back the home's controller folder from a backup, or start afresh with `bb-box down --purge --yes`.";
        return Err(of_another_install(home, next));
    }
    let setup = Setup {
        enrolment,
        local: order.change.apply(before.clone().map(|before| before.local))?,
        site: before.as_ref().and_then(|before| before.site.clone()),
    };
    local::check(&setup.local)?;
    let control = Control::of(home, &setup);
    if before.as_ref() != Some(&setup) {
        control.stop()?;
        state.save_setup(&setup)?;
    }
    control.start()
}

/// The token is spent only once all else is known to be in order. An agent that has joined before
/// keeps its boxes, and is started again if it runs.
pub async fn join(home: &Home, token: Token, change: SettingsChange) -> Result<()> {
    let state = State::of(home);
    let before = state.load_setup()?;
    if before.as_ref().is_some_and(|before| before.enrolment.install != token.install) {
        let next = "Give this host a folder of its own, with --home or BB_BOX_HOME.";
        return Err(of_another_install(home, next));
    }
    let earlier = before.as_ref().map(|before| before.enrolment.renewal.as_ref());
    if matches!(earlier, Some(None)) || (earlier.is_none() && home.controller().exists()) {
        return Err(Failure::refused(
            format!(
                "{} is a controller's home, which has an agent of its own",
                home.path().display()
            ),
            "Join on another machine, or in another folder with --home or BB_BOX_HOME.",
        )
        .into());
    }
    let local = change.resolved()?.apply(before.clone().map(|before| before.local))?;
    local::check(&local).map_err(|failure| Failure {
        next: format!("{} A host for other backends only can give --no-local.", failure.next),
        ..failure
    })?;
    state.claim_folder()?;

    let earlier = earlier.flatten().map(|renewal| renewal.host.clone());
    let site = before.and_then(|before| before.site);
    let setup = Setup {
        enrolment: enrol::join(token, earlier).await?,
        local,
        site: site.or_else(|| Some(InstallId::random(&mut rand::rng()))),
    };
    let (control, was_running) = (Control::of(home, &setup), Daemon::Agent.pid(home)?.is_some());
    control.stop()?;
    state.save_setup(&setup)?;
    if was_running { control.start() } else { Ok(()) }
}

/// Removes every box, snapshot, service and file of the agent.
pub async fn purge(home: &Home, delete_kept: bool) -> Result<()> {
    let state = State::of(home);
    // Without a set-up, the folder is not known to be ours, and nothing was made on the host.
    let Some(setup) = state.load_setup()? else { return Daemon::Agent.stop(home) };
    let (Setup { enrolment, local, .. }, control) = (&setup, Control::of(home, &setup));
    control.stop()?;
    let _claim = Daemon::Agent.claim(home)?;
    // The records may be lost or out of date. The labels know what is kept.
    let holdings = backends::holdings(&enrolment.install, &state.0).await?;
    if !delete_kept {
        holdings.iter().try_for_each(|held| require_no_keeps(Ok(held.inventory.clone())))?;
    }
    if !delete_kept && !local.no_local {
        let inventory = async {
            local::open(setup.site(), &state.0, local, GUEST_PROGRAM).await?.inventory().await
        };
        require_no_keeps(inventory.await)?;
    }
    for holding in holdings {
        holding.purge().await?;
    }
    if !local.no_local {
        Local::purge(setup.site(), &state.0, local).await?;
    }
    control.remove_services()?;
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
        "Give --delete-kept to purge all the same, or start the agent again, as with `bb-box up`.",
    ))
}
