//! The commands for BB and its plugin.

use std::any::TypeId;
use std::io::Read;
use std::path::PathBuf;

use anyhow::{Context, Result};
use bb_box_protocol::api;
use bb_box_protocol::archive::name_of;
use bb_box_protocol::model::{DiskPath, Failure};
use clap::{ArgMatches, CommandFactory};
use serde::Serialize;

use super::copy::in_box;
use crate::arguments::Target;
use crate::client::Client;
use crate::ui::Ui;

/// The commands that only call the controller, end by themselves and hand out no credential.
const RELAYED: &[&str] = &[
    "acquire", "backend", "backup", "config", "copy", "doctor", "enrol", "events", "forget",
    "help", "image", "images", "kind", "kinds", "list", "log", "machines", "option", "release",
    "resize", "run", "snapshot", "start", "status", "stop", "sweep",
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

    pub async fn forget(self, ui: &Ui, client: &Client) -> Result<u8> {
        let view = client.call(&api::ForgetMachine { r#box: self.target.reference() }).await?;
        ui.result(&view, || format!("Forgot what BB said of {}.", view.name))
    }
}

#[derive(clap::Subcommand)]
#[command(defer = true)]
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
                if std::env::var_os("BB_PROJECT_ID").is_some() {
                    // If this fails, so does the call, which says why.
                    client.enter_project(".".as_ref()).await.ok();
                }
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

/// Finds each path's word by putting a mark in its place, as the same text may end another word too.
fn callers_files(words: &[String]) -> Result<Vec<CallersFile>> {
    const MARK: &str = "/\0";
    let locate = |(number, (path, is_written, name)): (usize, LocalPath)| {
        let holds_it = |place: &usize| {
            let Some(start) = words[*place].strip_suffix(&path) else { return false };
            let mut marked = words.to_vec();
            marked[*place] = format!("{start}{MARK}");
            local_paths(&marked)
                .is_ok_and(|paths| paths.get(number).is_some_and(|found| found.0 == MARK))
        };
        let no_word = || {
            Failure::usage(
                "under BB, each path must be given",
                "Give it, or use `bb-box` in a terminal.",
            )
        };
        Ok(CallersFile {
            word: (0..words.len()).find(holds_it).ok_or_else(no_word)?,
            path,
            is_written,
            name,
        })
    };
    local_paths(words)?.into_iter().enumerate().map(locate).collect()
}

/// The path, whether it is written, and its name in a folder.
type LocalPath = (String, bool, String);

fn local_paths(words: &[String]) -> Result<Vec<LocalPath>> {
    let mut root = crate::Cli::command();
    root.build();
    let line = std::iter::once("bb-box").chain(words.iter().map(String::as_str));
    // The real run then prints the help or the mistake, and does nothing else.
    let Ok(matches) = root.clone().try_get_matches_from(line) else { return Ok(Vec::new()) };
    let (name, given) = matches.subcommand().context("there is no command")?;
    // It would read a folder of BB's server, not of the caller.
    if name == "image" && given.subcommand_name() == Some("draft") {
        let next = "Use the tool box_image_draft, or `bb-box image draft` in a terminal.";
        return Err(Failure::refused("BB cannot carry a project's folder", next).into());
    }
    if let ("snapshot", Some(verb @ ("export" | "import"))) = (name, given.subcommand_name()) {
        let next = format!("Use `bb-box snapshot {verb}` in a terminal.");
        return Err(
            Failure::refused("an export is larger than the 20 MiB that BB carries", next).into()
        );
    }
    if !is_relayed(name) || (name == "events" && given.get_flag("follow")) {
        return Err(Failure::refused(
            format!(
                "BB does not carry `{name}` so: it passes no stream, terminal, port or credential"
            ),
            format!("Use `bb-box {name}` in a terminal."),
        )
        .into());
    }
    let text = |id: &str| given.get_one::<String>(id).cloned().unwrap_or_default();
    Ok(if name == "copy" {
        let (from, to) = (text("from"), text("to"));
        let called = name_of(in_box(&from).map_or(&from, |(_, path)| path)).to_owned();
        let local =
            [(from, false), (to, true)].into_iter().filter(|(path, _)| in_box(path).is_none());
        local.map(|(path, is_written)| (path, is_written, called.clone())).collect()
    } else {
        let paths = paths_in(&root, &matches).into_iter();
        let (is_written, called) = match given.subcommand().filter(|_| name == "snapshot") {
            Some(("get", get)) => (true, get.get_one::<DiskPath>("path").map(DiskPath::name)),
            _ => (name == "backup", None),
        };
        let called = |path: &str| {
            called.map_or(name_of(path).into(), |name| name.to_string_lossy()).into_owned()
        };
        paths.map(|path| (path.clone(), is_written, called(&path))).collect()
    })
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
