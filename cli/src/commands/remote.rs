//! Using a controller from another machine.

use anyhow::Result;
use bb_box_protocol::api::{
    AddRemote, GetStatus, ListRemotes, Listen, RemoteView, RemoveRemote, Rights,
};
use bb_box_protocol::host::home::{Home, create_private_folder};
use bb_box_protocol::host::stored;
use bb_box_protocol::host::token::{self, Purpose, Token};
use bb_box_protocol::model::{Failure, HostName, Printable, ThreadName};
use serde_json::json;

use super::host::LOOPBACK_ONLY;
use crate::client::Client;
use crate::ui::{self, Ui};

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub enum Remote {
    /// Print a token for `bb-box login`. By default it has all of your rights, until you remove it.
    Add {
        /// Your name for the other machine.
        name: HostName,
        /// Give it the right to read /metrics, and no other. Use --json for Prometheus's settings.
        #[arg(long)]
        metrics_only: bool,
        /// Give it only the rights of this thread's agent.
        #[arg(long, conflicts_with = "metrics_only")]
        thread: Option<ThreadName>,
    },
    /// List the remotes.
    List,
    /// Revoke a remote at once, and end what it has open.
    Remove { name: HostName },
}

impl Remote {
    pub async fn run(self, ui: &Ui, client: &Client) -> Result<u8> {
        match self {
            Self::Add { name, metrics_only, thread } => {
                let others = if metrics_only { Rights::Metrics } else { Rights::All };
                let rights = thread.map_or(others, Rights::Thread);
                let remote = client.call(&AddRemote { name, rights }).await?;
                if metrics_only {
                    return ui.result(&remote, || remote.credential.clone());
                }
                let printed = ui.result(&remote, || remote.token.clone());
                ui.hint("On the other machine, run `bb-box login`, and paste it.");
                if client.call(&Listen::Show).await?.is_none() {
                    ui.note(LOOPBACK_ONLY);
                }
                printed
            }
            Self::List => {
                let remotes = client.call(&ListRemotes {}).await?;
                let row = |remote: &RemoteView| {
                    let rights = match &remote.rights {
                        Rights::All => "all".to_owned(),
                        Rights::Thread(thread) => format!("an agent's, in {thread}"),
                        Rights::Metrics => "metrics".to_owned(),
                    };
                    vec![remote.name.to_string(), rights, ui::when(remote.added_at)]
                };
                ui.result(&remotes, || {
                    ui::table(&["NAME", "RIGHTS", "ADDED"], remotes.iter().map(row))
                })
            }
            Self::Remove { name } => {
                let remote = client.call(&RemoveRemote { name }).await?;
                ui.result(&remote, || format!("Revoked {}.", remote.name))
            }
        }
    }
}

#[derive(clap::Args)]
pub struct Login {
    /// From `bb-box remote add`. By default it is read from stdin, which keeps it out of the history.
    #[arg(default_value = "-")]
    token: String,
}

impl Login {
    pub async fn run(self, ui: &Ui, client: &Client) -> Result<u8> {
        let home = Home::from_environment()?;
        if home.controller().exists() || client.service().is_some() {
            return Err(Failure::refused(
                format!("{} has a controller of its own", home.path().display()),
                "Set BB_BOX_HOME to another folder, and log in there.",
            )
            .into());
        }
        let token = Token::from_argument(&self.token, Purpose::Login)?;
        let login = token::Login { token, is_own_service: false };
        Client::through(home.clone(), Some(login.clone()))?.call(&GetStatus::default()).await?;
        create_private_folder(home.path())?;
        stored::save(&home.login_file(), &login)?;
        let Token { controller, name, .. } = login.token;
        ui.result(&json!({ "address": controller, "name": name }), || {
            format!("Logged in to {} as {name}.", Printable(&controller))
        })
    }
}

pub fn logout(ui: &Ui, client: &Client) -> Result<u8> {
    let Some(token) = client.elsewhere() else {
        return ui.result(&json!({ "loggedOut": false }), || "You are not logged in.".to_owned());
    };
    std::fs::remove_file(Home::from_environment()?.login_file())?;
    let printed = ui.result(&json!({ "loggedOut": true }), || "Logged out.".to_owned());
    ui.hint(format!("The token works until `bb-box remote remove {}` revokes it.", token.name));
    printed
}
