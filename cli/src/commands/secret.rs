use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use bb_box_protocol::api::{
    BoxRef, ListSecrets, RemoveSecret, SecretChange, SecretTarget, SecretView, SetSecret,
};
use bb_box_protocol::model::{Printable, Project, Taker, ThreadName};

use super::config::read_text;
use crate::client::Client;
use crate::ui::{self, Ui};

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub enum Secret {
    /// Set a secret. Its value comes from stdin, a prompt or a file, and is never an argument.
    ///
    /// Each command in its boxes gets it as a variable, and as a file in /run/bb-box-secrets. It is in
    /// memory only, so no disk snapshot holds it.
    Set {
        #[command(flatten)]
        which: Which,
        /// Read the value from this file. A last line end is left out.
        #[arg(long, value_name = "FILE")]
        from_file: Option<PathBuf>,
    },
    /// List the secrets, without their values.
    List,
    /// Remove a secret, from running boxes too. Programs that have read it still know it.
    Remove(Which),
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("scope").required(true).multiple(true))]
pub struct Which {
    /// The variable's name.
    // Checked later, as a usage error would repeat NAME=value.
    name: String,
    /// For this box alone. Its forks do not get it.
    #[arg(long, group = "scope")]
    r#box: Option<String>,
    /// For this thread's boxes. With --box, the thread that holds that box.
    #[arg(long, group = "scope")]
    thread: Option<ThreadName>,
    /// For the boxes of this project: a folder of its repository, or a BB project's ID.
    #[arg(long, group = "scope", conflicts_with_all = ["box", "thread"], value_parser = crate::project::parse)]
    project: Option<Project>,
}

impl Which {
    fn target(self) -> Result<SecretTarget> {
        let thread = self.thread.clone();
        let of_box = self.r#box.map(|name| SecretTarget::Box(BoxRef { name, thread }));
        let wider =
            self.thread.map(SecretTarget::Thread).or(self.project.map(SecretTarget::Project));
        of_box.or(wider).context("no scope is named")
    }
}

fn read_value(file: Option<&Path>) -> Result<String> {
    if file.is_none() && io::stdin().is_terminal() {
        return Ok(rpassword::prompt_password("Value: ")?);
    }
    let text = read_text(file.unwrap_or("-".as_ref()))?.replace("\r\n", "\n");
    Ok(text.strip_suffix('\n').unwrap_or(&text).to_owned())
}

fn report(change: &SecretChange, verb: &str, ui: &Ui) -> Result<u8> {
    change.notes.iter().for_each(|note| ui.note(Printable(note)));
    ui.result(change, || format!("{verb} {} for {}.", change.secret.name, change.secret.scope))
}

fn row(view: &SecretView) -> Vec<String> {
    let by = if view.set_by == Taker::Person { "you" } else { "an agent" };
    vec![view.name.to_string(), view.scope.to_string(), ui::when(view.set_at), by.to_owned()]
}

impl Secret {
    pub async fn run(self, ui: &Ui, client: &Client) -> Result<u8> {
        match self {
            Self::Set { which, from_file } => {
                let (name, target) = (which.name.parse()?, which.target()?);
                let value = read_value(from_file.as_deref())?.into();
                report(&client.call(&SetSecret { name, value, target }).await?, "Set", ui)
            }
            Self::List => {
                let views = client.call(&ListSecrets {}).await?;
                ui.result(&views, || {
                    ui::table(&["NAME", "FOR", "SET", "BY"], views.iter().map(row))
                })
            }
            Self::Remove(which) => {
                let call = RemoveSecret { name: which.name.parse()?, target: which.target()? };
                report(&client.call(&call).await?, "Removed", ui)
            }
        }
    }
}
