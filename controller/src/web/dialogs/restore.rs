//! The Restore dialog.

use anyhow::Result;
use bb_box_protocol::api::{Begin, Change, Follow, Plan, RestorePlan, RestoreRequest, Standing};
use bb_box_protocol::model::Failure;
use maud::{Markup, html};

use super::{Dialog, Ending, change_of, quoted};
use crate::Caller;
use crate::sagas::{AnySaga, NOT_FLUSHED};
use crate::web::actions::Outcome;
use crate::web::query::Query;
use crate::web::{Visit, words};

pub async fn dialog(visit: &Visit) -> Result<Dialog> {
    let (snapshot, source) = visit.snapshot()?;
    let (name, unflushed) = (&source.label.name, visit.query.has("unflushed"));
    // The dialog names what it would end, and its fingerprint covers no more than that.
    let request = |no_undo| {
        let request = RestoreRequest {
            snapshot: snapshot.id().to_string(),
            no_undo,
            force: true,
            unflushed,
            rollback: false,
        };
        change_of(&source, Change::Restore(request))
    };
    let no_undo_because = visit.plan(request(false)).await.err();
    let undo = no_undo_because.is_none() && (visit.query.has("undo") || !visit.is_filled());

    let mut dialog = Dialog {
        title: format!("Restore {name} to {}?", quoted(&snapshot)),
        submit: format!("Restore {name}"),
        ending: Ending::FollowRestore,
        ..Dialog::default()
    };
    let Some(Plan::Restore(plan)) = dialog.plan(visit, Ok(request(!undo))).await else {
        return Ok(dialog);
    };
    dialog.plan = html! {
        (describe(visit, &plan, snapshot.label.memory))
        label.tick {
            input type="checkbox" name="undo" checked[undo] disabled[no_undo_because.is_some()];
            "Save what it holds now as an undo"
        }
        @if let Some(failure) = &no_undo_because { p.notice.warn { (words::sentence(&failure.message)) } }
        @for old in &plan.replaces_undos { p.quiet { "The older undo “" bdi { (old.name.as_str()) } "” is deleted." } }
        @if !undo { p.red { "What it holds now is lost for good." } }
    };
    dialog.is_dangerous = !undo;
    if !undo {
        "Restore without undo".clone_into(&mut dialog.submit);
    } else if unflushed || !plan.ends.is_empty() {
        dialog.submit += " anyway";
    }
    Ok(dialog)
}

fn describe(visit: &Visit, plan: &RestorePlan, has_memory: bool) -> Markup {
    html! {
        ul {
            li { "Its disk goes back to " strong { (words::when(plan.snapshot.taken_at, &visit.now)) } ". Files, apps and settings since then go." }
            li { @if has_memory { "It comes back running as it was then." } @else { "It restarts, so every process in it ends." } }
            @if plan.size.from != plan.size.to { li { "Its size goes back to " (plan.size.to) "." } }
            li { "What it did outside, such as a push, stays done." }
            @if let Some(cost) = &plan.cost { li { (words::sentence(cost)) } }
        }
        @if !plan.ends.is_empty() {
            div.notice.warn { strong { "Also goes" } ul { @for what in &plan.ends { li { (what) } } } }
        }
    }
}

/// Returns once the box is about to change. The page's notice follows it from there.
pub async fn run(visit: &Visit, call: Begin) -> Result<Outcome> {
    let (controller, id) = (&visit.controller, call.id.clone());
    let subject = controller.set_going(&Caller::Person, call).await?;
    loop {
        let changed = controller.underway.next_change();
        match controller
            .database
            .read(|records| records.unfinished_operation(&id))?
            .map(|operation| operation.saga)
        {
            Some(AnySaga::Restore(restore)) if restore.is_flushing() => changed.await,
            Some(_) => break,
            None => match controller.follow(&Caller::Person, Follow { id, seen: None }).await? {
                Standing::Failed(failure) => return Err(failure.into()),
                _ => break,
            },
        }
    }
    Ok(Outcome::Go(Query::of("box", subject).link()))
}

pub fn ask_past_flush(failure: &Failure) -> Option<Failure> {
    let next = "Restore anyway, with an undo that may miss the last seconds' writes?".to_owned();
    failure.message.contains(NOT_FLUSHED).then(|| Failure { next, ..failure.clone() })
}
