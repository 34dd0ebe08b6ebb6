//! The commands that run `packaging/image`'s scripts in a box. Each goes to bash on stdin, after its
//! variables, so that no text of a user's is ever part of a command.

use anyhow::Result;
use bb_box_protocol::model::{BoxId, Digest, Failure, ImageRecord, Layer, Script};
use bb_box_protocol::wire::command::Command;
use bb_box_protocol::wire::session::{Program, Session};
use serde_json::json;

use crate::config::{Config, GITHUB_URL, NODE_URL, NPM_URL};
use crate::records::BoxRecord;

const LAYER: &str = include_str!("../../../packaging/image/layer.sh");
const FINALIZE: &str = include_str!("../../../packaging/image/finalize.sh");
const RECORD: &str = include_str!("../../../packaging/image/record.sh");
const CONTRACT: &str = include_str!("../../../packaging/image/contract.sh");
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

fn run(id: BoxId, user: User, variables: &[(&str, &str)], text: &str, seconds: u32) -> Command {
    let read_and_run = r#"eval "$(cat)""#.to_owned();
    let session = match user {
        User::Root => {
            Session::RunAsRoot { argv: vec!["/bin/bash".into(), "-c".into(), read_and_run] }
        }
        User::Box => {
            Session::Run { program: Program::Script(read_and_run), directory: None, terminal: None }
        }
    };
    Command::Run { id, session, input: assignments(variables) + text, seconds }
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
    Ok(run(id, User::Root, &[("KNOWN", &known)], &[FINALIZE, RECORD].concat(), SECONDS))
}

/// Its stdout is what the box has of the contract.
pub fn survey(id: BoxId) -> Command {
    run(id, User::Box, &[], CONTRACT, SECONDS)
}

pub fn contract(id: BoxId, had: &str, record: &ImageRecord) -> Command {
    run(id, User::Box, &[("HAD", had), ("BUILD", &record.build)], CONTRACT, SECONDS)
}

/// The script that makes a standard build of a backend's own image.
pub fn refresh(config: &Config, pinned: bool) -> Result<Script, Failure> {
    let [node, github, npm] =
        [NODE_URL, GITHUB_URL, NPM_URL].map(|it| config.get::<String>(&it, ""));
    let variables = [
        ("PINNED", if pinned { "yes" } else { "" }),
        ("NODE_URL", &node),
        ("GITHUB_URL", &github),
        ("NPM_URL", &npm),
        ("FEATURE_PROGRAM", FEATURE_PROGRAM),
    ];
    (assignments(&variables) + REFRESH).try_into()
}

/// Of a layered kind's script, or else of the refresh, which holds the pinned versions.
pub fn pins(layer: Option<&str>) -> String {
    let text = layer.map_or_else(|| [REFRESH, FEATURE_PROGRAM].concat(), str::to_owned);
    Digest::of(text).as_str().to_owned()
}
