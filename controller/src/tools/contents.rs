//! The tools that look inside snapshots.

use std::sync::Arc;

use anyhow::Result;
use bb_box_protocol::api::{
    Change, DiffFile, DiffSnapshot, Errand, FileEntry, FrontEnd, GetFiles, ListFiles,
    PutBackRequest, ToolAnswer, ToolStep,
};
use bb_box_protocol::archive;
use bb_box_protocol::model::{DiskPath, Failure, Printable};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::copy::{self, ARCHIVE_LIMIT};
use super::{Context, Effect, Tool, answer, box_named, change_of, restore};
use crate::rules;

/// How much of a long answer a model is given.
const MOST_LINES: usize = 200;
const MOST_PATCH: usize = 32 << 10;

fn listing<T: Serialize>(
    key: &str,
    all: &[T],
    line: impl Fn(&T) -> String,
    next: &str,
) -> Result<ToolStep> {
    let shown = &all[..all.len().min(MOST_LINES)];
    let mut lines: Vec<_> = shown.iter().map(line).collect();
    if shown.len() < all.len() {
        lines.push(format!(
            "These are the first {} of {}. Give a narrower path.",
            shown.len(),
            all.len()
        ));
    } else if all.is_empty() {
        lines.push(format!("There are no {key}."));
    }
    answer(lines.join("\n"), json!({ key: shown, "total": all.len() }), next)
}

/// List the paths that were added, removed or changed in a box since a snapshot, or between two
/// snapshots. With `text`, show how one file's lines changed.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Diff {
    /// The box's name or ID.
    r#box: String,
    /// The snapshot's name or ID.
    snapshot: String,
    /// Another of the box's snapshots. The box as it is now by default.
    against: Option<String>,
    /// Only this path and what is beneath it. A relative one starts from the user's home.
    path: Option<DiskPath>,
    /// Give a unified diff of the file at `path`.
    #[serde(default)]
    text: bool,
}

impl Tool for Diff {
    const NAME: &str = "box_diff";
    const EFFECT: Effect = Effect::Reads;

    async fn call(self, cx: &Context) -> Result<ToolStep> {
        let Self { r#box, snapshot, against, path, text } = self;
        let call = DiffSnapshot {
            r#box: box_named(&r#box),
            snapshot,
            against,
            path: path.unwrap_or_default(),
        };
        let (controller, caller) = (Arc::clone(&cx.controller), cx.caller.clone());
        if !text {
            let changes = controller.diff_snapshot(caller, call).await?;
            let next = "For one file's lines, give its path and text: true.";
            return listing(
                "changes",
                &changes,
                |one| format!("{} {}", one.change, one.path),
                next,
            );
        }
        let mut diff = controller.diff_file(caller, DiffFile(call)).await?;
        let is_cut = diff.patch.len() > MOST_PATCH;
        diff.patch.truncate(diff.patch.floor_char_boundary(MOST_PATCH));
        let text = match diff.patch.as_str() {
            "" if diff.binary => format!("{} differs, and is not text.", diff.path),
            "" => format!("The lines of {} are the same.", diff.path),
            patch => Printable::lines(patch) + if is_cut { "\nThe rest is left out." } else { "" },
        };
        let fields = json!({ "path": diff.path, "binary": diff.binary, "patch": diff.patch, "truncated": is_cut });
        answer(text, fields, "To take the old file back, call box_get with in_place: true.")
    }
}

/// List a folder of a snapshot, or describe one file. Nothing is started.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Files {
    /// The box's name or ID.
    r#box: String,
    /// The snapshot's name or ID.
    snapshot: String,
    /// The top of the disk by default. A relative path starts from the user's home.
    path: Option<DiskPath>,
}

impl Tool for Files {
    const NAME: &str = "box_files";
    const EFFECT: Effect = Effect::Reads;

    async fn call(self, cx: &Context) -> Result<ToolStep> {
        let Self { r#box, snapshot, path } = self;
        let call = ListFiles { r#box: box_named(&r#box), snapshot, path: path.unwrap_or_default() };
        let entries = Arc::clone(&cx.controller).list_files(cx.caller.clone(), call).await?;
        let line = |entry: &FileEntry| {
            let size = entry.size_bytes.map(|size| format!(", {size}"));
            let target = entry.target.as_ref().map(|target| format!(" to {}", Printable(target)));
            format!("{} ({}{})", entry.path, entry.kind, size.or(target).unwrap_or_default())
        };
        listing("files", &entries, line, "Read one, or take it back, with box_get.")
    }
}

/// Get a file or folder from a snapshot, without a restore. With `in_place` it goes back in the box, which
/// keeps running and is saved first as a checkpoint; the person may be asked for a yes. With `to` it is
/// copied to your workspace. With neither, a file of up to 1 MiB is given back.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Get {
    /// The box's name or ID.
    r#box: String,
    /// The snapshot's name or ID.
    snapshot: String,
    /// A relative path starts from the user's home.
    path: DiskPath,
    /// Put it back where it was, with its owner and mode. Files that were added since stay.
    #[serde(default)]
    in_place: bool,
    /// A path in your workspace. Over HTTP there is none.
    to: Option<String>,
}

impl Tool for Get {
    const NAME: &str = "box_get";
    const EFFECT: Effect = Effect::Destroys;

    async fn call(self, cx: &Context) -> Result<ToolStep> {
        let Self { r#box, snapshot, path, in_place, to } = self;
        match (in_place, to) {
            (true, None) => {
                let change = Change::PutBack(PutBackRequest { snapshot, path });
                restore::with_any_yes(cx, cx.controller.new_call(change_of(&r#box, change))).await
            }
            (false, None) => read(cx, ListFiles { r#box: box_named(&r#box), snapshot, path }).await,
            (false, Some(to)) => fetch(cx, &r#box, &snapshot, Some(path), to).await,
            (true, Some(_)) => {
                Err(Failure::usage("it cannot go to two places", "Give `to` or `in_place`.").into())
            }
        }
    }
}

async fn read(cx: &Context, from: ListFiles) -> Result<ToolStep> {
    let path = from.path.to_string();
    let (mut answer, mut packed) =
        (cx.controller.get_files(&cx.caller, GetFiles(from)).await?, Vec::new());
    while packed.len() <= ARCHIVE_LIMIT
        && let Some(more) = answer.next_data().await?
    {
        packed.extend(more);
    }
    let content =
        (packed.len() <= ARCHIVE_LIMIT).then(|| archive::unpack_content(&packed)).transpose()?;
    copy::give_back(&path, content.flatten(), "Give `to` or `in_place`, or list it with box_files.")
}

/// Copies `path` out of a snapshot, or without one exports it.
pub(super) async fn fetch(
    cx: &Context,
    name: &str,
    snapshot: &str,
    path: Option<DiskPath>,
    local: String,
) -> Result<ToolStep> {
    let (_, facts) =
        cx.controller.facts_for_reading(&cx.caller, &box_named(name), snapshot).await?;
    let snapshot = rules::contents::readable(&facts, snapshot)?.id().clone();
    match &cx.front_end {
        FrontEnd::Http => {
            let message = "over HTTP there is no workspace to write to";
            return Err(Failure::refused(
                message,
                "Read single files with box_get, leaving out `to`.",
            )
            .into());
        }
        FrontEnd::Bb { workspace } => {
            copy::allow_in_bb(workspace.as_deref(), &local, cx.controller.home.path())?
        }
        FrontEnd::Stdio => {}
    }
    let answer = ToolAnswer::new(
        format!("Wrote it to {}.", Printable(&local)),
        json!({ "to": local }),
        "Go on.",
    );
    Ok(ToolStep::Errand {
        errand: Errand::Fetch { r#box: facts.subject.label.id, snapshot, path, local },
        answer,
    })
}
