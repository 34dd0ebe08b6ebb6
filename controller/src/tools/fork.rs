//! An agent's fork, from a snapshot or from the box as it is now.

use anyhow::{Context as _, Result};
use bb_box_protocol::api::{Change, ForkMany, ForkRequest, Report, TakeRequest, ToolStep};
use bb_box_protocol::model::{BoxName, Failure, OperationId};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::wording::{box_line, with_notes};
use super::{Context, Effect, Tool, answer, box_named, change_of, in_background};

/// Make a new box of this thread from a snapshot of one of its boxes, or from the box as it is now. The
/// fork has the same disk, but for agent CLIs' sign-ins, and a new identity. Use it to try several things from one state.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Fork {
    /// The box's name or ID.
    r#box: String,
    /// The snapshot's name or ID. Without it, one named "for a fork" is taken first, which at the box's limit
    /// deletes the oldest that this thread took.
    snapshot: Option<String>,
    /// The new box's name. One is made up by default.
    name: Option<BoxName>,
    /// Make this many side by side, up to 64. They get made-up names.
    count: Option<u32>,
}

impl Tool for Fork {
    const NAME: &str = "box_fork";
    const EFFECT: Effect = Effect::Changes;

    async fn call(self, cx: &Context) -> Result<ToolStep> {
        let (count, snapshot) =
            (self.count.unwrap_or(1), self.snapshot.clone().unwrap_or_default());
        let request = ForkRequest { snapshot, name: self.name, ..Default::default() };
        let reports = match self.snapshot {
            Some(_) => in_background(fork(cx.clone(), self.r#box, request, count)).await?,
            None => in_background(fork_now(cx.clone(), self.r#box, request, count)).await?,
        };
        let first = reports.first().context("no fork was made")?;
        let snapshot = first.snapshot()?;
        let boxes: Vec<_> = reports.iter().map(|report| &report.r#box).collect();
        let lines: Vec<_> = boxes.iter().map(|view| box_line(view)).collect();
        let text = format!(
            "Forked \"{}\" of {} as {}.",
            snapshot.name,
            snapshot.r#box,
            lines.join(", and as ")
        );
        let next = "Nothing of the source runs in a fork. Use it with box_run, and box_release it when you are done.";
        answer(
            with_notes(text, first),
            json!({ "box": first.r#box, "boxes": boxes, "snapshot": snapshot, "notes": first.notes }),
            next,
        )
    }
}

async fn fork(
    cx: Context,
    source: String,
    request: ForkRequest,
    count: u32,
) -> Result<Vec<Report>> {
    let id = OperationId::random(&mut *cx.controller.rng.lock());
    let call = ForkMany { id, r#box: box_named(&source), fork: request, count };
    cx.controller.fork_many(cx.caller, call).await
}

/// The check comes first, as the take may delete an older snapshot.
async fn fork_now(
    cx: Context,
    name: String,
    request: ForkRequest,
    count: u32,
) -> Result<Vec<Report>> {
    let Context { controller, caller, .. } = &cx;
    let source =
        controller.check_fork_of_now(caller, box_named(&name), request.among(count)?).await?;
    let operate = |change| {
        controller.operate(caller, controller.new_call(change_of(source.as_str(), change)))
    };

    let taken = operate(Change::Take(TakeRequest {
        name: Some("for a fork".parse()?),
        ..Default::default()
    }))
    .await?;
    let snapshot = taken.snapshot()?;
    let request = ForkRequest { snapshot: snapshot.id.to_string(), ..request };
    let failure = match fork(cx.clone(), source.to_string(), request, count).await {
        Ok(mut forked) => {
            forked
                .iter_mut()
                .for_each(|report| drop(report.notes.splice(..0, taken.notes.clone())));
            return Ok(forked);
        }
        Err(error) => Failure::from(error),
    };
    let fate = match operate(Change::Delete { snapshot: snapshot.id.to_string() }).await {
        Ok(_) => "was deleted".to_owned(),
        Err(error) => format!("could not be deleted: {error:#}"),
    };
    let message =
        format!("{failure}. The snapshot \"{}\" {fate}. {}", snapshot.name, taken.notes.join(" "));
    Err(Failure { message: message.trim_end().to_owned(), ..failure }.into())
}
