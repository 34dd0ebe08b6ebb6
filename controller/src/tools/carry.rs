//! The tools that carry a snapshot elsewhere.

use anyhow::Result;
use bb_box_protocol::api::{Destination, Errand, FrontEnd, MoveSnapshot, ToolAnswer, ToolStep};
use bb_box_protocol::model::{BoxName, Failure, HostName, Printable};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::{Context, Effect, Tool, answer, box_named, contents, in_background};

const USE_IT: &str = "Use the box with box_run, and box_release it when you are done.";

/// An export holds a whole system, so it is far larger than what the other front ends carry.
fn require_stdio(cx: &Context, verb: &str) -> Result<(), Failure> {
    let why = match cx.front_end {
        FrontEnd::Stdio => return Ok(()),
        FrontEnd::Http => "over HTTP there is no workspace for an export",
        FrontEnd::Bb { .. } => "an export is larger than the 20 MiB that BB carries",
    };
    Err(Failure::refused(
        why,
        format!("Run `bb-box snapshot {verb}` in a shell, or ask the person to."),
    ))
}

/// Write a snapshot to a new file in your workspace, which can be imported elsewhere. The box's
/// identity, credentials and sign-in files are left out. It is refused over HTTP and under BB.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Export {
    /// The box's name or ID.
    r#box: String,
    /// The snapshot's name or ID.
    snapshot: String,
    /// The file to make, such as box.tar.zst.
    to: String,
}

impl Tool for Export {
    const NAME: &str = "box_export";
    const EFFECT: Effect = Effect::Changes;

    async fn call(self, cx: &Context) -> Result<ToolStep> {
        require_stdio(cx, "export")?;
        contents::fetch(cx, &self.r#box, &self.snapshot, None, self.to).await
    }
}

/// Make a new box of this thread from an export in your workspace. It has a new identity, and a snapshot
/// of its first state. It is refused over HTTP and under BB.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Import {
    /// The file that box_export wrote.
    from: String,
    /// The new box's name.
    name: BoxName,
    /// The host that takes it. By default the first that can.
    host: Option<HostName>,
}

impl Tool for Import {
    const NAME: &str = "box_import";
    const EFFECT: Effect = Effect::Changes;

    async fn call(self, cx: &Context) -> Result<ToolStep> {
        require_stdio(cx, "import")?;
        let Self { from, name, host } = self;
        let text = format!("Imported {} as the box {name}.", Printable(&from));
        let answer = ToolAnswer::new(text, json!({ "from": from, "name": name }), USE_IT);
        let to = Destination { host, backend: None, name: Some(name) };
        Ok(ToolStep::Errand { errand: Errand::Import { local: from, to }, answer })
    }
}

/// Move a snapshot that this thread took to another host. A new box of this thread is made of it there,
/// as by box_fork, and has the snapshot from then on. The first box stays, without that snapshot.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Move {
    /// The box's name or ID.
    r#box: String,
    /// The snapshot's name or ID.
    snapshot: String,
    /// The host that takes it.
    host: HostName,
    /// The new box's name. One is made up by default.
    name: Option<BoxName>,
}

impl Tool for Move {
    const NAME: &str = "box_move";
    const EFFECT: Effect = Effect::Destroys;

    async fn call(self, cx: &Context) -> Result<ToolStep> {
        let Self { r#box, snapshot, host, name } = self;
        let to = Destination { host: Some(host.clone()), backend: None, name };
        let call = MoveSnapshot { r#box: box_named(&r#box), snapshot, to };
        let Context { controller, caller, .. } = cx.clone();
        let moved = in_background(controller.move_snapshot(caller, call)).await?;
        let text = format!(
            "Moved \"{}\" to {host}, as a snapshot of the new box {}.",
            moved.name, moved.r#box
        );
        answer(text, json!({ "snapshot": moved }), USE_IT)
    }
}
