use anyhow::Result;

use super::{acquire, inspect, lifecycle};
use crate::client::Client;
use crate::ui::Ui;

#[derive(clap::Args)]
pub struct Machines {
    #[command(subcommand)]
    action: Option<Action>,
}

#[derive(clap::Subcommand)]
#[command(defer = true)]
enum Action {
    /// The same as `acquire`.
    Add(acquire::Acquire),
    /// The same as `resize`.
    Resize(lifecycle::Resize),
    /// The same as `release`.
    Remove(lifecycle::Release),
}

impl Machines {
    pub async fn run(self, ui: &Ui, client: &Client) -> Result<u8> {
        match self.action {
            None => inspect::List::default().run(ui, client).await,
            Some(Action::Add(command)) => command.run(ui, client).await,
            Some(Action::Resize(command)) => command.run(ui, client).await,
            Some(Action::Remove(command)) => command.run(ui, client).await,
        }
    }
}
