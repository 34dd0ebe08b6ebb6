//! The tools that take, list and delete snapshots.

use anyhow::Result;
use bb_box_protocol::api::{Change, ListSnapshots, TakeRequest, ToolStep};
use bb_box_protocol::model::{Note, SnapshotName};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::wording::{snapshot_line, with_notes};
use super::{Context, Effect, Tool, answer, change_of};

/// Save a box's disk as it is now, to restore or fork later. Take one before a change that you cannot
/// undo. At the box's limit, the oldest one that this thread took is deleted once the new one is ready.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Take {
    /// The box's name or ID.
    r#box: String,
    /// Up to 60 characters, such as "before the migration". The time by default.
    name: Option<SnapshotName>,
    /// Up to 1,024 bytes.
    note: Option<Note>,
    /// Save its memory too, where its backend can.
    #[serde(default)]
    memory: bool,
}

impl Tool for Take {
    const NAME: &str = "box_snapshot";
    const EFFECT: Effect = Effect::Changes;

    async fn call(self, cx: &Context) -> Result<ToolStep> {
        let Self { r#box, name, note, memory } = self;
        let report = cx
            .operate(change_of(
                &r#box,
                Change::Take(TakeRequest { name, note, memory, checkpoint: false }),
            ))
            .await?;
        let snapshot = report.snapshot()?;
        let text = format!("Took \"{}\" ({}) of {}.", snapshot.name, snapshot.id, snapshot.r#box);
        let next = match report.r#box.threads_on_it.is_empty() {
            true => "Go on with your change. If it goes wrong, go back with box_restore.",
            false => "Go on with your change. If it goes wrong, tell the person of this snapshot.",
        };
        answer(
            with_notes(text, &report),
            json!({ "snapshot": snapshot, "notes": report.notes }),
            next,
        )
    }
}

/// List the snapshots that this thread may see.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct List {
    /// One box's name or ID. By default, all of this thread's boxes and the one that it runs on.
    r#box: Option<String>,
}

impl Tool for List {
    const NAME: &str = "box_snapshots";
    const EFFECT: Effect = Effect::Reads;

    async fn call(self, cx: &Context) -> Result<ToolStep> {
        let call = ListSnapshots { r#box: self.r#box, ..Default::default() };
        let snapshots = cx.controller.list_snapshots(&cx.caller, call).await?;
        let (text, next) = match snapshots.is_empty() {
            true => ("There are no snapshots.".to_owned(), "Take one with box_snapshot."),
            false => (
                snapshots.iter().map(snapshot_line).collect::<Vec<_>>().join("\n"),
                "Use box_restore or box_fork, or box_snapshot_delete for one of yours that is no longer needed.",
            ),
        };
        answer(text, json!({ "snapshots": snapshots }), next)
    }
}

/// Delete a snapshot that an agent of this thread took and nobody kept.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Delete {
    /// The box's name or ID.
    r#box: String,
    /// The snapshot's name or ID.
    snapshot: String,
}

impl Tool for Delete {
    const NAME: &str = "box_snapshot_delete";
    const EFFECT: Effect = Effect::Destroys;

    async fn call(self, cx: &Context) -> Result<ToolStep> {
        let report =
            cx.operate(change_of(&self.r#box, Change::Delete { snapshot: self.snapshot })).await?;
        let snapshot = report.snapshot()?;
        let text = format!("Deleted \"{}\" of {}.", snapshot.name, snapshot.r#box);
        answer(text, json!({ "snapshot": snapshot }), "Nothing more is needed.")
    }
}
