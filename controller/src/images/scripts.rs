//! The commands that run `packaging/image`'s scripts in a box. Each goes to bash on stdin, after its
//! variables, so that no text of a user's is ever part of a command.

use anyhow::Result;
use bb_box_protocol::model::{BoxId, Digest, Failure, ImageRecord, Layer, Script};
use bb_box_protocol::wire::command::Command;
use bb_box_protocol::wire::session::{Program, Session};
use serde_json::json;

use crate::config::{CHROME_URL, Config, GITHUB_URL, NODE_URL, NPM_URL};
use crate::records::BoxRecord;

const LAYER: &str = include_str!("../../../packaging/image/layer.sh");
const FINALIZE: &str = include_str!("../../../packaging/image/finalize.sh");
const RECORD: &str = include_str!("../../../packaging/image/record.sh");
const CONTRACT: &str = include_str!("../../../packaging/image/contract.sh");
pub const PINS: &str = include_str!("../../../packaging/image/pins.tsv");
const TOOLS: &str = include_str!("../../../packaging/image/tools.sh");
const BROWSER: &str = include_str!("../../../packaging/image/browser.sh");
const NODE: &str = include_str!("../../../packaging/image/node.sh");
const REFRESH: &str = include_str!("../../../packaging/image/refresh.sh");
const FEATURE_PROGRAM: &str = include_str!("../../../packaging/image/bb-box-feature");

/// What `layer.sh` answers if its script was begun before.
pub const INTERRUPTED: &str = "interrupted";

/// For BB Box's own scripts, and for a check.
const SECONDS: u32 = 10 * 60;

enum User {
    Root,
    Box,
}

fn assignments(variables: &[(&str, &str)]) -> String {
    let assign =
        |(name, value): &(&str, &str)| format!("{name}='{}'\n", value.replace('\'', r"'\''"));
    variables.iter().map(assign).collect()
}

fn bash(user: User) -> Session {
    let read_and_run = r#"eval "$(cat)""#.to_owned();
    match user {
        User::Root => {
            Session::RunAsRoot { argv: vec!["/bin/bash".into(), "-c".into(), read_and_run] }
        }
        User::Box => {
            Session::Run { program: Program::Script(read_and_run), directory: None, terminal: None }
        }
    }
}

fn run(id: BoxId, user: User, variables: &[(&str, &str)], text: &str, seconds: u32) -> Command {
    Command::Run { id, session: bash(user), input: assignments(variables) + text, seconds }
}

fn users_script(
    record: &BoxRecord,
    user: User,
    once: &str,
    script: &Script,
    seconds: u32,
) -> Command {
    let image = record.label.image.clone().unwrap_or_default().name;
    let variables = [
        ("BB_BOX_IMAGE", image.as_str()),
        ("BB_BOX_KIND", &record.label.kind),
        ("BB_BOX_BACKEND", record.backend.as_str()),
        ("ONCE", once),
        ("SCRIPT", script.as_str()),
    ];
    run(record.id().clone(), user, &variables, LAYER, seconds)
}

pub fn layer(record: &BoxRecord, layer: &Layer) -> Command {
    let once = format!("{}-{}-{}", record.id(), layer.of, layer.script.sha256());
    users_script(record, User::Root, &once, &layer.script, layer.seconds)
}

pub fn check(record: &BoxRecord, check: &Script) -> Command {
    users_script(record, User::Box, "", check, SECONDS)
}

/// Its stdout is the whole record.
pub fn finalize(id: BoxId, record: &ImageRecord) -> Result<Command> {
    let ImageRecord { contract, image, kind, build, built, base, pins, layer, .. } = record;
    let known = serde_json::to_string(&json!({
        "contract": contract, "image": image, "kind": kind, "build": build, "built": built,
        "base": base, "pins": pins, "layer": layer,
    }))?;
    // A box that a power cut stops now is captured all the same.
    let text = [FINALIZE, RECORD, "sync --file-system /\n"].concat();
    Ok(run(id, User::Root, &[("KNOWN", &known)], &text, SECONDS))
}

/// Its stdout is what the box has of the contract.
pub fn survey(id: BoxId) -> Command {
    run(id, User::Box, &[], CONTRACT, SECONDS)
}

pub fn contract(id: BoxId, had: &str, record: &ImageRecord) -> Command {
    let bb_app = record.bb_app.as_deref().unwrap_or_default();
    let variables = [("HAD", had), ("BUILD", &record.build), ("BB_APP", bb_app)];
    run(id, User::Box, &variables, CONTRACT, SECONDS)
}

fn with_tools(config: &Config, variables: &[(&str, &str)], text: &str) -> String {
    let [node, github, npm, chrome] =
        [NODE_URL, GITHUB_URL, NPM_URL, CHROME_URL].map(|it| config.get::<String>(&it, ""));
    let sources = [
        ("PINS", PINS),
        ("NODE_URL", &node),
        ("GITHUB_URL", &github),
        ("NPM_URL", &npm),
        ("CHROME_URL", &chrome),
    ];
    assignments(&[&sources, variables].concat()) + TOOLS + text
}

/// The script that makes a standard build of a backend's own image.
pub fn refresh(config: &Config, pinned: bool) -> Result<Script, Failure> {
    let variables = [
        ("PINNED", if pinned { "yes" } else { "" }),
        ("BB_URL", config.bb_app.as_ref().map_or("", |app| app.url.trim_end_matches('/'))),
        ("FEATURE_PROGRAM", FEATURE_PROGRAM),
    ];
    with_tools(config, &variables, REFRESH).try_into()
}

pub fn browser(config: &Config) -> Result<Script, Failure> {
    with_tools(config, &[], BROWSER).try_into()
}

/// A session, and its input, that give a box Node unless it has it.
pub fn node(config: &Config) -> (Session, String) {
    (bash(User::Root), with_tools(config, &[], NODE))
}

/// Of what a release of BB Box can change in a standard build. `layer` is a layered kind's script.
pub fn pins(layer: Option<&str>) -> String {
    let own = layer.map_or([REFRESH, PINS, FEATURE_PROGRAM], |layer| [layer, BROWSER, ""]);
    Digest::of([TOOLS, &own.concat()].concat()).as_str().to_owned()
}
