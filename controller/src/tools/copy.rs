//! `box_copy`. The controller never opens a path for an agent: a front end in the workspace does, or
//! else the content travels in the call.

use std::path::{Component, Path};

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use bb_box_protocol::api::{Direction, Errand, FrontEnd, OpenSession, ToolAnswer, ToolStep};
use bb_box_protocol::archive;
use bb_box_protocol::model::{BoxId, Failure, Printable};
use bb_box_protocol::wire::pump::{no_controls, pump};
use bb_box_protocol::wire::session::Session;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;
use tokio::io::{AsyncWrite, sink};

use super::{Context, Effect, Tool, answer, box_named};

/// For a file that is given back in the answer: 1 MiB, and what an archive adds to it.
pub(super) const ARCHIVE_LIMIT: usize = (1 << 20) + 1536;

/// Copy a file or folder between your workspace and a box, as `cp -r` would. Paths on your side must stay
/// inside the workspace. Over HTTP there is no workspace: give `content` to write a file, and leave out
/// `to` to read one of up to 1 MiB.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Copy {
    /// The box's name or ID.
    r#box: String,
    /// Which way to copy.
    direction: Direction,
    /// The path to copy. In a box it starts from the user's home, on your side from the workspace.
    from: Option<String>,
    /// Where it goes. By default the box user's home, or the workspace.
    to: Option<String>,
    /// For to_box, in place of `from`: the file's content. `to` names the file.
    content: Option<String>,
    /// Whether `content` is base64.
    #[serde(default)]
    base64: bool,
}

impl Tool for Copy {
    const NAME: &str = "box_copy";
    const EFFECT: Effect = Effect::Destroys;

    async fn call(self, cx: &Context) -> Result<ToolStep> {
        let id = cx.own_box(&self.r#box)?;
        let has_workspace = cx.front_end != FrontEnd::Http;
        let (from, to) = match (self.direction, self.from, self.to, self.content) {
            (Direction::ToBox, None, Some(to), Some(content)) => {
                let content = if self.base64 { decode(&content)? } else { content.into_bytes() };
                return write(cx, &id, to, &content).await;
            }
            (Direction::FromBox, Some(from), None, None) if !has_workspace => {
                return read(cx, &id, from).await;
            }
            (_, Some(from), to, None) if has_workspace => {
                (from, to.unwrap_or_else(|| ".".to_owned()))
            }
            (_, Some(_), _, None) => {
                let next = "Give `content` and `to` to write a file, or only `from` to read one.";
                return Err(Failure::refused(
                    "over HTTP, a copy takes no path outside the box",
                    next,
                )
                .into());
            }
            _ => {
                let next = "Give `from`, or for to_box give `content` and `to`.";
                return Err(
                    Failure::usage("the arguments do not name one thing to copy", next).into()
                );
            }
        };
        let text = format!("Copied {} to {}.", Printable(&from), Printable(&to));
        let answer = ToolAnswer::new(text, json!({ "from": from, "to": to }), "Go on.");
        let (local, in_box) =
            if self.direction == Direction::ToBox { (from, to) } else { (to, from) };
        if let FrontEnd::Bb { workspace } = &cx.front_end {
            allow_in_bb(workspace.as_deref(), &local, cx.controller.home.path())?;
        }
        Ok(ToolStep::Errand {
            errand: Errand::Copy { r#box: id, direction: self.direction, in_box, local },
            answer,
        })
    }
}

/// BB resolves links, and keeps them beneath the workspace. It cannot keep them out of a folder there.
pub(super) fn allow_in_bb(
    workspace: Option<&str>,
    local: &str,
    home: &Path,
) -> Result<(), Failure> {
    let refuse =
        |why: &str| Err(Failure::refused(why, "Use a path in the workspace, or give `content`."));
    let Some(workspace) = workspace.map(Path::new) else {
        return refuse("the thread has no workspace");
    };
    let real = |path: &Path| path.canonicalize().unwrap_or_else(|_| path.to_owned());
    if real(home).starts_with(real(workspace)) || real(workspace).starts_with(real(home)) {
        return refuse("the workspace overlaps BB Box's own folder");
    }
    let path = workspace.join(local);
    if !path.starts_with(workspace) || path.components().any(|part| part == Component::ParentDir) {
        return refuse("the path is outside the workspace, or has .. in it");
    }
    Ok(())
}

fn decode(content: &str) -> Result<Vec<u8>, Failure> {
    BASE64_STANDARD.decode(content.split_whitespace().collect::<String>()).map_err(|error| {
        Failure::usage(
            format!("`content` is not base64: {error}"),
            "Encode it again, or leave out `base64`.",
        )
    })
}

async fn exchange(
    cx: &Context,
    id: &BoxId,
    session: Session,
    input: &[u8],
    output: impl AsyncWrite + Unpin,
) -> Result<()> {
    let call = OpenSession { r#box: box_named(id.as_str()), session };
    let (stream, _) = cx.controller.open_session(&cx.caller, call).await?;
    pump(stream, input, output, sink(), no_controls()).await.map(drop)
}

async fn write(cx: &Context, id: &BoxId, path: String, content: &[u8]) -> Result<ToolStep> {
    let archive = archive::pack_content(content, cx.controller.now().timestamp())?;
    exchange(cx, id, Session::Unpack { path: path.clone(), name: String::new() }, &archive, sink())
        .await?;
    let text = format!("Wrote {} bytes to {}.", content.len(), Printable(&path));
    answer(text, json!({ "to": path, "sizeBytes": content.len() }), "Go on.")
}

async fn read(cx: &Context, id: &BoxId, path: String) -> Result<ToolStep> {
    let mut archive = vec![0; ARCHIVE_LIMIT];
    let output = std::io::Cursor::new(archive.as_mut_slice());
    let is_full = |error: &anyhow::Error| {
        error
            .downcast_ref::<std::io::Error>()
            .is_some_and(|error| error.kind() == std::io::ErrorKind::WriteZero)
    };
    let content = match exchange(cx, id, Session::Pack { path: path.clone() }, &[], output).await {
        Err(error) if is_full(&error) => None,
        sent => sent.and_then(|()| archive::unpack_content(&archive))?,
    };
    give_back(&path, content, "Pack it, or split it, with box_run, and copy each part.")
}

/// `content` is `None` for what cannot be given back, and `otherwise` is then the next step.
pub(super) fn give_back(path: &str, content: Option<Vec<u8>>, otherwise: &str) -> Result<ToolStep> {
    let content = content.ok_or_else(|| {
        Failure::refused(
            format!("{} is a folder, or larger than 1 MiB", Printable(path)),
            otherwise,
        )
    })?;
    let size = content.len();
    let (content, is_base64) = match String::from_utf8(content) {
        Ok(text) => (text, false),
        Err(binary) => (BASE64_STANDARD.encode(binary.as_bytes()), true),
    };
    let text = format!(
        "{} has {size} bytes{}:\n{content}",
        Printable(path),
        if is_base64 { ", here in base64" } else { "" }
    );
    answer(text, json!({ "from": path, "content": content, "base64": is_base64 }), "Go on.")
}
