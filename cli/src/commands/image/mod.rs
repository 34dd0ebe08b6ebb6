//! A project's image.

mod draft;
mod stored;
mod trial;

use anyhow::Result;

use crate::client::Client;
use crate::ui::Ui;

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub enum Image {
    /// Draft an image's script from a project's files, or from what a box has beyond its image.
    ///
    /// The script goes to stdout, and what could not be translated to stderr. It runs nothing of the
    /// project's, reads nothing outside it, and needs no controller for a folder.
    Draft(draft::Draft),
    /// Run a script as a build would, in a clean box, and check the result. It exits with 1 on a failure.
    Try(trial::Try),
    #[command(flatten)]
    Stored(stored::Stored),
}

impl Image {
    pub async fn run(self, ui: &Ui, client: &Client) -> Result<u8> {
        match self {
            Self::Draft(command) => command.run(ui, client).await,
            Self::Try(command) => command.run(ui, client).await,
            Self::Stored(command) => command.run(ui, client).await,
        }
    }
}
