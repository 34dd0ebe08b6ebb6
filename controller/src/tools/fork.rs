//! An agent's fork, from a snapshot or from the box as it is now.

use anyhow::{Context as _, Result};
use bb_box_protocol::api::{Change, ForkRequest, Report, TakeRequest, ToolStep};
use bb_box_protocol::model::{BoxName, Failure};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::wording::{box_line, with_notes};
use super::{Context, Effect, Tool, answer, box_named, change_of, in_background};

/// Make a new box of this thread from a snapshot of one of its boxes, or from the box as it is now. The
/// fork has the same disk and a new identity. Use it to try two things from one state.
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
}

impl Tool for Fork {
    const NAME: &str = "box_fork";
    const EFFECT: Effect = Effect::Changes;

    async fn call(self, cx: &Context) -> Result<ToolStep> {
        let mut request = ForkRequest { name: self.name, ..Default::default() };
        let report = match self.snapshot {
            Some(snapshot) => {
                request.snapshot = snapshot;
                cx.operate(change_of(&self.r#box, Change::Fork(request))).await?
            }
            None => in_background(fork_now(cx.clone(), self.r#box, request)).await?,
        };
        let snapshot = report.snapshot.as_ref().context("the report names no snapshot")?;
        let text = format!(
            "Forked \"{}\" of {} as {}.",
            snapshot.name,
            snapshot.r#box,
            box_line(&report.r#box)
        );
        let next = "Nothing of the source runs in it. Use it with box_run, and box_release it when you are done.";
        answer(
            with_notes(text, &report),
            json!({ "box": report.r#box, "snapshot": snapshot, "notes": report.notes }),
            next,
        )
    }
}

/// The check comes first, as the take may delete an older snapshot.
async fn fork_now(cx: Context, name: String, request: ForkRequest) -> Result<Report> {
    let Context { controller, caller, .. } = &cx;
    let source = controller.check_fork_of_now(caller, box_named(&name), request.clone()).await?;
    let operate = |change| {
        controller.operate(caller, controller.new_call(change_of(source.as_str(), change)))
    };

    let taken = operate(Change::Take(TakeRequest {
        name: Some("for a fork".parse()?),
        ..Default::default()
    }))
    .await?;
    let snapshot = taken.snapshot.context("the report names no snapshot")?;
    let failure =
        match operate(Change::Fork(ForkRequest { snapshot: snapshot.id.to_string(), ..request }))
            .await
        {
            Ok(forked) => {
                return Ok(Report { notes: [taken.notes, forked.notes].concat(), ..forked });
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
