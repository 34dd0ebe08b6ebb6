//! Agents' tools. The controller runs them; a front end shows forms and reaches the agent's files.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::Destination;
use crate::model::{BoxId, DiskPath, Failure, SnapshotId};

/// Calls a tool as a thread's agent.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CallTool {
    pub name: String,
    #[serde(default)]
    pub arguments: Map<String, Value>,
    #[serde(default)]
    pub front_end: FrontEnd,
    /// Whether the front end can show a form.
    #[serde(default)]
    pub can_ask: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum FrontEnd {
    /// It has no way to the agent's files.
    #[default]
    Http,
    /// It runs in the agent's workspace.
    Stdio,
    /// With the thread's working folder, on the thread's machine.
    Bb { workspace: Option<String> },
}

/// Gives a form's answer. A form is answered once, within ten minutes, and ends with a restart.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct AnswerForm {
    pub form: String,
    pub yes: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "step", rename_all = "camelCase")]
pub enum ToolStep {
    Answer(ToolAnswer),
    /// Show it, then call `AnswerForm`.
    Form(Form),
    /// Do it, then give this answer.
    Errand {
        errand: Errand,
        answer: ToolAnswer,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ToolAnswer {
    /// Its last line is the next step.
    pub text: String,
    pub structured: Map<String, Value>,
    pub is_error: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Form {
    pub id: String,
    pub title: String,
    pub lines: Vec<String>,
    pub timeout_seconds: u32,
}

/// What only a front end can do.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Errand {
    /// `local` must not lead out of the workspace.
    Copy {
        r#box: BoxId,
        direction: Direction,
        in_box: String,
        local: String,
    },
    /// Copies `path` out of a snapshot, or without one exports it. `local` is bound as above.
    Fetch {
        r#box: BoxId,
        snapshot: SnapshotId,
        path: Option<DiskPath>,
        local: String,
    },
    /// Imports the export at `local`, which is bound as above.
    Import {
        local: String,
        to: Destination,
    },
    /// Call the tool again with this `folder`, and with what is `Found` at each path added to `files`.
    /// `folder` must not lead out of the workspace, nor a path out of `folder`. A folder's path ends in a slash.
    Read {
        folder: String,
        paths: BTreeSet<String>,
        most_bytes: usize,
    },
    StartThread {
        machine: String,
        prompt: String,
        title: Option<String>,
    },
}

/// What is at a path. Where there is nothing, it is null.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(untagged, expecting = "a file must be given as its text")]
pub enum Found {
    Text(String),
    Bytes { base64: String },
    Folder { names: BTreeSet<String> },
    Refused { refused: String },
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Direction {
    ToBox,
    FromBox,
}

impl ToolAnswer {
    /// `fields` is a JSON object. The next step joins it, as some clients show a model only that.
    pub fn new(text: impl std::fmt::Display, fields: Value, next: &str) -> Self {
        let mut structured = if let Value::Object(fields) = fields { fields } else { Map::new() };
        structured.insert("next".to_owned(), next.into());
        Self { text: format!("{text}\nNext: {next}"), structured, is_error: false }
    }

    pub fn of_failure(Failure { kind, message, next }: Failure) -> Self {
        let fields = serde_json::json!({ "error": kind, "message": message });
        Self { is_error: true, ..Self::new(format!("Error: {message}"), fields, &next) }
    }
}
