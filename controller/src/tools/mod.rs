//! Agents' tools, each defined once. A tool is its arguments' type, whose doc comments are what a
//! model reads. It calls the controller as the agent, so it holds no rule of its own.

mod bb;
mod boxes;
mod carry;
mod catalogue;
mod contents;
mod copy;
mod draft;
mod fork;
mod images;
mod jobs;
pub mod mcp;
mod restore;
mod run;
mod secrets;
mod snapshots;
mod tree;
mod wording;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use bb_box_protocol::api::{
    Begin, BoxRef, CallTool, Change, FrontEnd, OperationRequest, Report, ToolAnswer, ToolStep,
};
use bb_box_protocol::model::{Failure, ThreadName};
use serde_json::Value;

pub use self::catalogue::{Definition, Effect, definitions};
pub(crate) use self::jobs::Jobs;
pub(crate) use self::restore::Forms;
use crate::{Caller, Controller};

/// BB ends a tool call at about five minutes.
const LONGEST_WAIT_SECONDS: u32 = 270;

trait Tool: serde::de::DeserializeOwned + schemars::JsonSchema {
    const NAME: &str;
    const EFFECT: Effect;
    const NEEDS_BB: bool = false;

    fn call(self, cx: &Context) -> impl Future<Output = Result<ToolStep>> + Send;
}

#[derive(Clone)]
struct Context {
    controller: Arc<Controller>,
    caller: Caller,
    thread: ThreadName,
    front_end: FrontEnd,
    can_ask: bool,
}

fn box_named(name: &str) -> BoxRef {
    BoxRef { name: name.to_owned(), thread: None }
}

fn change_of(name: &str, change: Change) -> OperationRequest {
    OperationRequest::Change { r#box: box_named(name), change }
}

fn answer(text: impl std::fmt::Display, fields: Value, next: &str) -> Result<ToolStep> {
    Ok(ToolStep::Answer(ToolAnswer::new(text, fields, next)))
}

/// The work goes on to its end if the call is given up, or outlasts what a client waits for.
async fn in_background<T: Send + 'static>(
    work: impl Future<Output = Result<T>> + Send + 'static,
) -> Result<T> {
    let wait = Duration::from_secs(LONGEST_WAIT_SECONDS.into());
    let unfinished = || {
        Failure::failed(
            format!(
                "the work goes on after {LONGEST_WAIT_SECONDS} s, so its outcome is not known yet"
            ),
            "Do not repeat the call. See how it stands with box_list and box_snapshots.",
        )
    };
    tokio::time::timeout(wait, tokio::spawn(work)).await.map_err(|_| unfinished())??
}

impl Context {
    fn new(controller: &Arc<Controller>, caller: &Caller) -> Result<Self, Failure> {
        let no_thread = || {
            Failure::usage(
                "tools are for a thread's agent, and the credential is the person's",
                "Use one from `bb-box credential issue <thread>`.",
            )
        };
        Ok(Self {
            controller: Arc::clone(controller),
            caller: caller.clone(),
            thread: caller.thread().cloned().ok_or_else(no_thread)?,
            front_end: FrontEnd::Http,
            can_ask: false,
        })
    }

    async fn operate(&self, request: OperationRequest) -> Result<Report> {
        self.see_through(self.controller.new_call(request)).await
    }

    async fn see_through(&self, call: Begin) -> Result<Report> {
        let Self { controller, caller, .. } = self.clone();
        in_background(async move { controller.operate(&caller, call).await }).await
    }
}

/// A refusal is a tool's answer, which the model must see.
fn as_step(result: Result<ToolStep>) -> ToolStep {
    result.unwrap_or_else(|error| ToolStep::Answer(wording::refusal(error.into())))
}

impl Controller {
    pub async fn call_tool(self: &Arc<Self>, caller: &Caller, call: CallTool) -> Result<ToolStep> {
        let CallTool { name, arguments, front_end, can_ask } = call;
        let can_ask = can_ask && !matches!(caller, Caller::InBox(_));
        let cx = Context { front_end, can_ask, ..Context::new(self, caller)? };
        Ok(as_step(catalogue::call(&name, arguments.into(), &cx).await))
    }
}
