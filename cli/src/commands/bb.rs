//! The commands for BB and its plugin.

use std::any::TypeId;
use std::io::Read;
use std::path::PathBuf;

use anyhow::{Context, Result};
use bb_box_protocol::api;
use bb_box_protocol::archive::name_of;
use bb_box_protocol::model::Failure;
use clap::{ArgMatches, CommandFactory};
use serde::Serialize;

use super::copy::in_box;
use crate::arguments::Target;
use crate::client::Client;
use crate::ui::Ui;

/// The commands that only call the controller, and end by themselves.
const RELAYED: [&str; 25] = [
    "acquire",
    "backend",
    "backup",
    "config",
    "copy",
    "credential",
    "doctor",
    "enrol",
    "events",
    "help",
    "host",
    "kind",
    "kinds",
    "list",
    "log",
    "machines",
    "option",
    "release",
    "resize",
    "run",
    "snapshot",
    "start",
    "status",
    "stop",
    "sweep",
];

#[derive(clap::Args)]
pub struct Enrol {
    #[command(flatten)]
    target: Target,
}

impl Enrol {
    pub async fn run(self, ui: &Ui, client: &Client) -> Result<u8> {
        let view = client.call(&api::Enrol { r#box: self.target.reference() }).await?;
        ui.result(&view, || format!("{} is a BB machine.", view.name))
    }
}

#[derive(clap::Subcommand)]
pub enum Plugin {
    /// Print the tools and the commands that the plugin registers.
    Describe,
    /// Make one call of the API, with its JSON on stdin. Print its reply or its failure.
    Call { path: String },
    /// Print which of a command line's words name the caller's files.
    Plan {
        #[arg(last = true)]
        words: Vec<String>,
    },
}

/// A path on the caller's machine, which ends one of the words.
#[derive(Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
struct CallersFile {
    word: usize,
    path: String,
    is_written: bool,
    /// What it is called if `path` is a folder.
    name: String,
}

impl Plugin {
    pub async fn run(self, client: &Client) -> Result<u8> {
        let reply = match self {
            Self::Describe => Ok(describe()),
            Self::Plan { words } => {
                callers_files(&words).and_then(|files| Ok(serde_json::to_value(files)?))
            }
            Self::Call { path } => {
                let mut body = Vec::new();
                std::io::stdin().read_to_end(&mut body)?;
                client.call_path(&path, &serde_json::from_slice::<serde_json::Value>(&body)?).await
            }
        };
        let reply: Result<serde_json::Value, Failure> = reply.map_err(Failure::from);
        Ui { json: true }.result(&reply, String::new)
    }
}

fn describe() -> serde_json::Value {
    let root = crate::Cli::command();
    let relayed = root.get_subcommands().filter(|command| is_relayed(command.get_name()));
    let commands: Vec<_> = relayed
        .map(|command| {
            let (name, about) = (command.get_name(), command.get_about().map(ToString::to_string));
            serde_json::json!({ "name": name, "summary": about, "usage": format!("bb box {name} --help") })
        })
        .collect();
    serde_json::json!({ "tools": bb_box_controller::tools::definitions(), "commands": commands })
}

fn is_relayed(name: &str) -> bool {
    RELAYED.contains(&name)
}

fn callers_files(words: &[String]) -> Result<Vec<CallersFile>> {
    let root = crate::Cli::command();
    let line = std::iter::once("bb-box").chain(words.iter().map(String::as_str));
    // The real run then prints the help or the mistake, and does nothing else.
    let Ok(matches) = root.clone().try_get_matches_from(line) else { return Ok(Vec::new()) };
    let (name, given) = matches.subcommand().context("there is no command")?;
    if !is_relayed(name) || (name == "events" && given.get_flag("follow")) {
        return Err(Failure::refused(
            format!(
                "BB cannot carry `{name}` so: it passes one answer, and no stream, terminal or port"
            ),
            format!("Use `bb-box {name}` in a terminal."),
        )
        .into());
    }
    let text = |id: &str| given.get_one::<String>(id).cloned().unwrap_or_default();
    let paths: Vec<_> = if name == "copy" {
        let (from, to) = (text("from"), text("to"));
        let called = name_of(in_box(&from).map_or(&from, |(_, path)| path)).to_owned();
        let local =
            [(from, false), (to, true)].into_iter().filter(|(path, _)| in_box(path).is_none());
        local.map(|(path, is_written)| (path, is_written, called.clone())).collect()
    } else {
        let paths = paths_in(&root, &matches).into_iter();
        paths.map(|path| (path.clone(), name == "backup", name_of(&path).to_owned())).collect()
    };
    let mut files: Vec<CallersFile> = Vec::new();
    for (path, is_written, name) in paths {
        let names_it = |word: &String| *word == path || word.ends_with(&format!("={path}"));
        let is_free = |place: &usize| files.iter().all(|file| file.word != *place);
        let word = (0..words.len()).rev().filter(is_free).find(|place| names_it(&words[*place]));
        files.push(CallersFile {
            word: word.context("a path is in no word")?,
            path,
            is_written,
            name,
        });
    }
    Ok(files)
}

/// Each value that was parsed as a path, or is shown as `KEY=FILE`.
fn paths_in(command: &clap::Command, given: &ArgMatches) -> Vec<String> {
    let mut paths = Vec::new();
    for argument in command.get_arguments() {
        let is_path = argument.get_value_parser().type_id() == TypeId::of::<PathBuf>();
        let is_pair =
            argument.get_value_names().into_iter().flatten().any(|name| name == "KEY=FILE");
        let values =
            given.try_get_raw(argument.get_id().as_str()).ok().flatten().into_iter().flatten();
        let values = values.map(|value| value.to_string_lossy().into_owned());
        if is_path {
            paths.extend(values.filter(|path| path != "-"));
        } else if is_pair {
            paths.extend(values.filter_map(|pair| Some(pair.split_once('=')?.1.to_owned())));
        }
    }
    let inner =
        given.subcommand().and_then(|(name, given)| Some((command.find_subcommand(name)?, given)));
    paths.extend(inner.into_iter().flat_map(|(command, given)| paths_in(command, given)));
    paths
}
