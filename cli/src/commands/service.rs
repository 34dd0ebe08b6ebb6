use anyhow::Result;
use bb_box_protocol::host::daemon::Daemon;
use bb_box_protocol::host::home::Home;
use bb_box_protocol::host::service::{self, require_manager};
use bb_box_protocol::model::Failure;
use serde_json::json;

use super::up::{Up, as_root, lock};
use crate::client::Client;
use crate::ui::Ui;

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub enum Service {
    /// Have systemd run this home's controller and agent, now and at each boot. No box stops.
    ///
    /// The controller gets a user of its own, and its files move to /var/lib. Repeat it after an
    /// upgrade, to restart both as the new version.
    Install(Up),
    /// Remove the services, and move the controller's files back. Boxes keep running.
    Uninstall,
}

impl Service {
    pub async fn run(self, ui: &Ui, client: &Client) -> Result<u8> {
        let home = Home::from_environment()?;
        client.require_own()?;
        if cfg!(target_os = "macos") {
            let next = "Use `bb-box up`. `bb-box-agent install` makes the agent a launchd job.";
            return Err(
                Failure::refused("the controller is a service only under systemd", next).into()
            );
        }
        match self {
            Self::Install(up) => {
                require_manager("bb-box up")?;
                if let Err(status) = up.start(client).await? {
                    return Ok(status);
                }
                if let status @ 1.. = for_both(&home, "install")? {
                    return Ok(status);
                }
                let client = &Client::new()?;
                if let Err(status) = Up::default().start(client).await? {
                    return Ok(status);
                }
                let units: Vec<_> = (client.service().iter())
                    .flat_map(|token| {
                        DAEMONS.map(|one| service::Service::of(one, &token.install).name)
                    })
                    .collect();
                ui.result(&json!({ "services": units }), || {
                    format!("BB Box is up, and starts at each boot, as {}.", units.join(" and "))
                })
            }
            Self::Uninstall if client.service().is_none() => ui
                .result(&json!({ "uninstalled": false }), || {
                    "This home has no services.".to_owned()
                }),
            Self::Uninstall => match for_both(&home, "uninstall")? {
                0 => ui.result(&json!({ "uninstalled": true }), || {
                    "The services are gone. All data stays, and `bb-box up` starts it again."
                        .to_owned()
                }),
                status => Ok(status),
            },
        }
    }
}

/// The controller is last, as its move is what makes the home one of services, or ends that.
const DAEMONS: [Daemon; 2] = [Daemon::Agent, Daemon::Controller];

/// Returns the exit status of the first that fails.
pub fn for_both(home: &Home, action: &str) -> Result<u8> {
    let _one_at_a_time = lock(home)?;
    let mut statuses = DAEMONS.iter().map(|daemon| as_root(*daemon, home, &[action], &[]));
    statuses.find(|status| !matches!(status, Ok(0))).unwrap_or(Ok(0))
}
