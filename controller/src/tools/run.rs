//! The tools that run a command, and follow one that has become a job.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use bb_box_protocol::api::{
    HoldCheckpoint, OpenSession, OperationRequest, SnapshotView, ToolAnswer, ToolStep,
};
use bb_box_protocol::model::{BoxId, Failure};
use bb_box_protocol::wire::session::{Program, Session};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::jobs::{self, End};
use super::wording::with_notes;
use super::{Context, Effect, LONGEST_WAIT_SECONDS, Tool, box_named, in_background};
use crate::checkpoints::Hold;

const DEFAULT_TIMEOUT_SECONDS: u32 = 600;
const LONGEST_TIMEOUT_SECONDS: u32 = 3600;
/// Linux's limit on one argument.
const LONGEST_COMMAND_BYTES: usize = (128 << 10) - 1;

fn seconds(
    name: &str,
    given: Option<u32>,
    default: u32,
    range: std::ops::RangeInclusive<u32>,
) -> Result<Duration, Failure> {
    match given.unwrap_or(default) {
        count if range.contains(&count) => Ok(Duration::from_secs(count.into())),
        count => Err(Failure::usage(
            format!("{name} must be from {} to {}, not {count}", range.start(), range.end()),
            "Give a number in that range.",
        )),
    }
}

fn wait_of(given: Option<u32>) -> Result<Duration, Failure> {
    seconds("wait_seconds", given, LONGEST_WAIT_SECONDS, 0..=LONGEST_WAIT_SECONDS)
}

impl Context {
    pub(super) fn own_box(&self, name: &str) -> Result<BoxId> {
        let find = |records: &crate::records::Records| {
            self.caller.find_box(&box_named(name), None, records)
        };
        let record = self.controller.database.read(find)?;
        crate::rules::agent::require_owner(&self.caller, &record)?;
        Ok(record.label.id)
    }
}

/// Run a bash command in a box, as the user `box`, who has sudo. It gives the exit status, and the first
/// and last 16 KiB of stdout and of stderr. A command that outlasts the wait goes on as a job.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Run {
    /// The box's name or ID.
    r#box: String,
    /// The bash command.
    command: String,
    /// The folder to run in. The user's home by default.
    cwd: Option<String>,
    /// End the command after this long: 600 by default, 3,600 at most.
    timeout_seconds: Option<u32>,
    /// Text for its stdin.
    stdin: Option<String>,
    /// Answer with a job after this long: 270 by default and at most.
    wait_seconds: Option<u32>,
    /// Take a checkpoint first: a snapshot of which this thread keeps its newest three.
    #[serde(default)]
    snapshot: bool,
    /// Take a checkpoint, and restore it if the command fails or times out. That restarts the box.
    #[serde(default)]
    rollback_on_failure: bool,
}

impl Tool for Run {
    const NAME: &str = "box_run";
    const EFFECT: Effect = Effect::Destroys;

    async fn call(self, cx: &Context) -> Result<ToolStep> {
        let timeout = seconds(
            "timeout_seconds",
            self.timeout_seconds,
            DEFAULT_TIMEOUT_SECONDS,
            1..=LONGEST_TIMEOUT_SECONDS,
        )?;
        let wait = wait_of(self.wait_seconds)?;
        if self.command.len() > LONGEST_COMMAND_BYTES {
            let next = "Give the script as `stdin`, with the command `bash`.";
            return Err(Failure::usage("a command must be under 128 KiB", next).into());
        }
        let id = cx.own_box(&self.r#box)?;
        let session = Session::Run {
            program: Program::Script(self.command),
            directory: self.cwd,
            terminal: None,
        };
        let call = OpenSession { r#box: box_named(id.as_str()), session };

        let rolls_back = self.rollback_on_failure;
        let taken = match self.snapshot || rolls_back {
            true => Some(take_checkpoint(cx.clone(), &id, rolls_back).await?),
            false => None,
        };
        let job = cx.controller.jobs.add(&cx.thread, id)?;
        job.notes
            .lock()
            .extend(taken.iter().map(|(it, _)| format!("Its checkpoint is {}.", it.id)));
        let (running, owned) = (Arc::clone(&job), cx.clone());
        tokio::spawn(async move {
            let opening = async { Ok(owned.controller.open_session(&owned.caller, call).await?.0) };
            let end =
                running.run(opening, self.stdin.unwrap_or_default().as_bytes(), timeout).await;
            let has_failed = matches!(end, End::Exit(1..) | End::TimedOut(_));
            if let Some((checkpoint, _hold)) = taken.filter(|_| rolls_back && has_failed) {
                let note = roll_back(&owned, &checkpoint).await;
                running.notes.lock().push(note);
            }
            running.end.send_replace(Some(end));
        });
        // Nobody could reach the job of a call that was given up.
        let unless_answered = job.cancel.clone().drop_guard();
        let end = wait_for(&job, wait).await;
        unless_answered.disarm();
        if end.is_some() {
            cx.controller.jobs.forget(&job);
        }
        report(&job, end)
    }
}

async fn take_checkpoint(
    cx: Context,
    id: &BoxId,
    for_rollback: bool,
) -> Result<(SnapshotView, Hold)> {
    let call = HoldCheckpoint { r#box: box_named(id.as_str()), for_rollback };
    let (report, hold) =
        in_background(async move { cx.controller.hold_checkpoint(&cx.caller, call).await }).await?;
    Ok((report.snapshot()?.clone(), hold))
}

/// Says what became of the box.
async fn roll_back(cx: &Context, checkpoint: &SnapshotView) -> String {
    let told = async {
        let report = cx.operate(OperationRequest::rollback_to(checkpoint)).await?;
        let left = format!("What the command left is in the undo {}.", report.undo()?.id);
        anyhow::Ok(with_notes(format!("The box was rolled back and restarted. {left}"), &report))
    };
    told.await.unwrap_or_else(|error| {
        format!("The box was NOT rolled back to {}: {error:#}.", checkpoint.id)
    })
}

/// Wait for a job that box_run started, and give its output so far. It can also end the job.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Job {
    /// The box's name or ID.
    r#box: String,
    /// The job's ID, from box_run.
    job: String,
    /// How long to wait for its end: 270 by default and at most.
    wait_seconds: Option<u32>,
    /// End the command now.
    #[serde(default)]
    cancel: bool,
}

impl Tool for Job {
    const NAME: &str = "box_job";
    const EFFECT: Effect = Effect::Changes;

    async fn call(self, cx: &Context) -> Result<ToolStep> {
        let wait = wait_of(self.wait_seconds.filter(|_| !self.cancel))?;
        let job = cx.controller.jobs.find(&self.job, &cx.thread, &cx.own_box(&self.r#box)?).ok_or_else(|| {
            Failure::not_found(
                "the box has no such job. Jobs end when BB Box restarts, and are forgotten two hours after their start",
                "See what it did with box_run.",
            )
        })?;
        if self.cancel {
            job.cancel.cancel();
        }
        report(&job, wait_for(&job, wait).await)
    }
}

async fn wait_for(job: &jobs::Job, wait: Duration) -> Option<End> {
    tokio::time::timeout(wait, job.end.subscribe().wait_for(Option::is_some)).await.ok();
    job.end.borrow().clone()
}

fn report(job: &jobs::Job, end: Option<End>) -> Result<ToolStep> {
    let (stdout, stderr) = (job.stdout.lock().text(), job.stderr.lock().text());
    let wait_on = format!("Wait for it with box_job, giving the job {}.", job.id);
    let (state, summary, next) = match &end {
        Some(End::Exit(0)) => ("exited", "Exit status 0.".to_owned(), "Go on."),
        Some(End::Exit(status)) => (
            "exited",
            format!("Exit status {status}."),
            "Read the output. If the box is broken, go back with box_restore.",
        ),
        Some(End::TimedOut(after)) => (
            "timedOut",
            format!("Error: the command was ended after {} s.", after.as_secs()),
            "Give a longer timeout_seconds, or run it in the background with nohup.",
        ),
        Some(End::Cancelled) => ("cancelled", "The command was ended.".to_owned(), "Go on."),
        Some(End::Failed(failure)) if stdout.is_empty() && stderr.is_empty() => {
            return Err(failure.clone().into());
        }
        Some(End::Failed(failure)) => {
            ("failed", format!("Error: {failure}."), "See how the box stands with box_status.")
        }
        None => (
            "running",
            format!("Still running after {} s.", job.began.elapsed().as_secs()),
            wait_on.as_str(),
        ),
    };
    let streams =
        [("stdout", &stdout), ("stderr", &stderr)].into_iter().filter(|(_, text)| !text.is_empty());
    let shown: String =
        streams.map(|(name, text)| format!("\n{name}:\n{}", text.trim_end_matches('\n'))).collect();
    let notes = job.notes.lock().clone();
    let summary = [&[summary][..], &notes].concat().join(" ");
    let exit_status = if let Some(End::Exit(status)) = end { Some(status) } else { None };
    let fields = json!({
        "state": state,
        "exitStatus": exit_status,
        "job": end.is_none().then_some(&job.id),
        "stdout": stdout,
        "stderr": stderr,
        "notes": notes,
    });
    let is_error = matches!(end, Some(End::TimedOut(_) | End::Failed(_)));
    Ok(ToolStep::Answer(ToolAnswer { is_error, ..ToolAnswer::new(summary + &shown, fields, next) }))
}
