//! The tools that only BB has.

use anyhow::{Context as _, Result};
use bb_box_protocol::api::{self, BoxView, Errand, ToolAnswer, ToolStep};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::{Context, Effect, Tool, answer, box_named};

/// Returns the box, and its ID as a machine.
async fn enrol(cx: &Context, name: &str) -> Result<(BoxView, String)> {
    let view = cx.controller.enrol(&cx.caller, api::Enrol { r#box: box_named(name) }).await?;
    let machine = view.bb_machine.clone().context("the box has no machine")?;
    Ok((view, machine))
}

/// Make a box a BB machine, so that threads can run on it, and wait until it is one.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Enrol {
    /// The box's name or ID.
    r#box: String,
}

impl Tool for Enrol {
    const NAME: &str = "box_enrol";
    const EFFECT: Effect = Effect::Changes;
    const NEEDS_BB: bool = true;

    async fn call(self, cx: &Context) -> Result<ToolStep> {
        let (view, machine) = enrol(cx, &self.r#box).await?;
        let text = format!("{} is the BB machine {machine}.", view.name);
        answer(
            text,
            json!({ "box": view }),
            "Start a thread on it with box_thread, if you need one.",
        )
    }
}

/// Start a new BB thread that runs on one of this thread's boxes. While it is there, the box cannot be
/// restored, forked or released.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Thread {
    /// The box's name or ID.
    r#box: String,
    /// The new thread's first message.
    prompt: String,
    /// The new thread's title.
    title: Option<String>,
}

impl Tool for Thread {
    const NAME: &str = "box_thread";
    const EFFECT: Effect = Effect::Changes;
    const NEEDS_BB: bool = true;

    async fn call(self, cx: &Context) -> Result<ToolStep> {
        let (view, machine) = enrol(cx, &self.r#box).await?;
        let text = format!("Started it on {}.", view.name);
        Ok(ToolStep::Errand {
            errand: Errand::StartThread { machine, prompt: self.prompt, title: self.title },
            answer: ToolAnswer::new(
                text,
                json!({ "box": view }),
                "Follow it with `bb thread`, and archive it when it is done.",
            ),
        })
    }
}
