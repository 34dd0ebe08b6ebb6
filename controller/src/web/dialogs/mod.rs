//! A dialog is made anew from its fields at each request. It runs only if what it would say now is what
//! the person saw.

mod boxes;
mod carry;
mod images;
mod restore;
mod secrets;
mod selection;
mod snapshots;

use std::time::Duration;

use anyhow::{Context, Result};
use bb_box_protocol::api::{
    Begin, Change, Check, CheckedPlan, ForkMany, MoveSnapshot, OperationRequest, Plan,
    RemoveSecret, Standing,
};
use bb_box_protocol::model::{Digest, Failure};
use maud::{Markup, html};

pub use self::carry::upload;
use super::actions::Outcome;
use super::pages::secrets::told;
use super::query::Query;
use super::{Visit, layout};
use crate::records::{BoxRecord, SnapshotRecord};
use crate::{Caller, operations};

const BUSY_PATIENCE: Duration = Duration::from_secs(10);

#[derive(Default)]
struct Dialog {
    title: String,
    fields: Markup,
    /// What it would do. It must not depend on a field for free text.
    plan: Markup,
    submit: String,
    is_dangerous: bool,
    refusal: Option<Failure>,
    /// With the fingerprints of the plans above.
    work: Vec<Begin>,
    /// It runs in place of `work`.
    task: Option<Task>,
    ending: Ending,
    /// Said when the work is done.
    done: String,
}

/// Work that is not one operation.
#[derive(Clone)]
enum Task {
    Fork(ForkMany),
    Move(MoveSnapshot),
    RemoveSecret(RemoveSecret),
    /// With a file, the dialog is sent as an upload instead.
    AwaitFile,
}

impl Task {
    /// Returns what to tell the person.
    async fn run(self, visit: &Visit) -> Result<String> {
        let (controller, person) = (visit.controller.clone(), Caller::Person);
        Ok(match self {
            Self::Fork(call) => {
                format!("Made {} forks.", controller.fork_many(person, call).await?.len())
            }
            Self::Move(call) => {
                carry::arrived("Moved", &controller.move_snapshot(person, call).await?)
            }
            Self::RemoveSecret(call) => {
                told("Removed", &controller.remove_secret(&person, call).await?)
            }
            Self::AwaitFile => {
                return Err(Failure::usage("no file is chosen", "Choose one.").into());
            }
        })
    }
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Ending {
    #[default]
    Stay,
    /// It runs with no dialog, unless it is refused.
    AtOnce,
    InBackground,
    OpenNewBox,
    LeaveBox,
    FollowRestore,
}

impl Dialog {
    /// Adds the request to the work and gives its plan, or else notes why it is refused.
    async fn plan(
        &mut self,
        visit: &Visit,
        request: Result<OperationRequest, Failure>,
    ) -> Option<Plan> {
        let planned = async { visit.plan(request?).await }.await;
        let (call, plan) = planned.map_err(|failure| self.refusal = Some(failure)).ok()?;
        self.work.push(call);
        Some(plan)
    }

    fn digest(&self) -> String {
        // A restore's own fingerprint covers more than its dialog says.
        let restores = self.work.iter().filter(|_| self.ending == Ending::FollowRestore);
        let fingerprints: String =
            restores.filter_map(|call| call.fingerprint.as_deref()).collect();
        Digest::of([self.plan.0.as_str(), &self.submit, &fingerprints].concat()).as_str().to_owned()
    }

    fn show(&self, visit: &Visit, remark: Option<&Failure>) -> Outcome {
        let kept = visit
            .query
            .pairs()
            .filter(|(key, _)| ["dialog", "box", "snapshot", "unflushed"].contains(key));
        let is_off = self.refusal.is_some() || self.work.is_empty() && self.task.is_none();
        let markup = html! {
            form novalidate data-dangerous[self.is_dangerous] {
                h2 #dialog-title { (self.title) }
                div hidden {
                    @for (key, value) in kept { input type="hidden" name=(key) value=(value); }
                    input type="hidden" name="shown" value=(self.digest());
                }
                div.fields { (self.fields) }
                div.plan aria-live="polite" { (self.plan) }
                div role="alert" {
                    @if let Some(failure) = self.refusal.as_ref().or(remark) { p.notice.bad { (layout::problem(failure)) } }
                }
                footer {
                    button type="button" data-close { "Cancel" }
                    button class=(if self.is_dangerous { "destructive" } else { "primary" }) aria-disabled=[is_off.then_some("true")] { (self.submit) }
                }
            }
        };
        Outcome::Dialog(markup.into_string())
    }

    async fn run(&self, visit: &Visit) -> Result<Outcome> {
        if let Some(task) = self.task.clone() {
            return Box::pin(task.run(visit)).await.map(Outcome::Done);
        }
        let (controller, person) = (&visit.controller, &Caller::Person);
        let first = self.work.first().cloned().context("there is nothing to do")?;
        match self.ending {
            Ending::OpenNewBox => {
                return Ok(Outcome::Go(
                    Query::of("box", controller.set_going(person, first).await?).link(),
                ));
            }
            Ending::InBackground => {
                controller.set_going(person, first).await?;
                return Ok(Outcome::Done(self.done.clone()));
            }
            Ending::FollowRestore => return restore::run(visit, first).await,
            _ if self.work.len() > 1 => {
                return Ok(selection::run(visit, &self.work, &self.done).await);
            }
            _ => {}
        }
        Ok(match controller.begin(person, first).await? {
            Standing::Failed(failure) => return Err(failure.into()),
            _ if self.ending == Ending::LeaveBox => Outcome::Go("?".to_owned()),
            Standing::Running { progress } => Outcome::Done(format!("{progress}…")),
            Standing::Done(report) => {
                Outcome::Done([&[self.done.clone()][..], &report.notes].concat().join(" "))
            }
        })
    }
}

impl Visit {
    async fn plan(&self, request: OperationRequest) -> Result<(Begin, Plan), Failure> {
        let checking = self.controller.check(&Caller::Person, Check { request: request.clone() });
        let busy =
            |_| Failure::later("the box is busy with other work", "Try again when that has ended.");
        let CheckedPlan { plan, fingerprint } =
            tokio::time::timeout(BUSY_PATIENCE, checking).await.map_err(busy)??;
        Ok((Begin { fingerprint: Some(fingerprint), ..self.controller.new_call(request) }, plan))
    }

    /// Whether the fields come from the dialog, and are not yet to be filled in.
    fn is_filled(&self) -> bool {
        self.query.has("shown")
    }

    fn snapshot_with_id(&self, id: &str) -> Result<(SnapshotRecord, BoxRecord)> {
        self.controller.database.read(|records| {
            let gone = || Failure::not_found("that snapshot has gone", "Choose another.");
            let snapshot = records.snapshot_if_any(&id.parse()?)?.ok_or_else(gone)?;
            let source = records.get_box(&snapshot.label.source.id)?;
            Ok((snapshot, source))
        })
    }

    fn snapshot(&self) -> Result<(SnapshotRecord, BoxRecord)> {
        self.snapshot_with_id(self.query.get("snapshot").unwrap_or_default())
    }
}

fn change_of(record: &BoxRecord, change: Change) -> OperationRequest {
    crate::sweep::change(record.id(), change)
}

fn quoted(snapshot: &SnapshotRecord) -> String {
    format!("“{}”", snapshot.label.name)
}

fn text_field(label: &str, name: &str, value: Option<&str>, hint: &str) -> Markup {
    html! { label.field { span { (label) } input name=(name) value=[value] placeholder=(hint) autocomplete="off" spellcheck="false"; } }
}

fn tick(label: &str, name: &str, is_ticked: bool) -> Markup {
    html! { label.tick { input type="checkbox" name=(name) checked[is_ticked]; (label) } }
}

async fn make(visit: &Visit) -> Result<Dialog> {
    match visit.query.get("dialog").unwrap_or_default() {
        "new" => boxes::new(visit).await,
        "build" => images::build(visit).await,
        "start" => boxes::start(visit).await,
        "stop" => boxes::stop(visit).await,
        "resize" => boxes::resize(visit).await,
        "release" => boxes::release(visit).await,
        "take" => snapshots::take(visit).await,
        "fork" => snapshots::fork(visit).await,
        "keep" => snapshots::keep(visit).await,
        "unkeep" => snapshots::unkeep(visit).await,
        "rename" => snapshots::rename(visit).await,
        "note" => snapshots::note(visit).await,
        "delete" => snapshots::delete(visit).await,
        "move" => carry::r#move(visit).await,
        "import" => carry::import(visit).await,
        "remove-secret" => secrets::remove(visit),
        "restore" => restore::dialog(visit).await,
        "keep-selected" => selection::keep(visit).await,
        "delete-selected" => selection::delete(visit).await,
        _ => Err(Failure::usage("there is no such dialog", "Load the page again.").into()),
    }
}

pub async fn show_or_run(visit: &Visit) -> Result<Outcome> {
    let dialog = Box::pin(make(visit)).await?;
    let is_at_once = dialog.ending == Ending::AtOnce;
    if dialog.refusal.is_some() || !(visit.query.has("run") || is_at_once) {
        return Ok(dialog.show(visit, None));
    }
    let changed = Failure::refused(
        "this has changed since you saw it, so nothing was done",
        "Read it again.",
    );
    if !is_at_once && visit.query.get("shown") != Some(&dialog.digest()) {
        return Ok(dialog.show(visit, Some(&changed)));
    }
    let failure = match dialog.run(visit).await {
        Ok(outcome) => return Ok(outcome),
        Err(error) => Failure::from(error),
    };
    let (query, failure) = match restore::ask_past_flush(&failure) {
        Some(question) => (visit.query.with("unflushed", "on"), question),
        None if failure == operations::plan_changed() => (visit.query.clone(), changed),
        None => (visit.query.clone(), failure),
    };
    let visit = Visit::new(visit.controller.clone(), query, visit.project.clone());
    Ok(Box::pin(make(&visit)).await?.show(&visit, Some(&failure)))
}
