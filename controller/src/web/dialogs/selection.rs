//! Keep and Delete for several snapshots. Each is checked as it would be alone.

use anyhow::Result;
use bb_box_protocol::api::{Begin, Change, Plan};
use bb_box_protocol::model::Failure;
use futures_util::future::join_all;
use maud::html;

use super::snapshots::{date_field, keep_edit, loss};
use super::{Dialog, change_of, quoted};
use crate::Caller;
use crate::config::KEEP_DAYS;
use crate::records::SnapshotRecord;
use crate::web::actions::Outcome;
use crate::web::{Visit, words};

const MOST: usize = 200;

/// `describe` says what the change costs or frees.
async fn fill(
    visit: &Visit,
    verb: &str,
    change: impl Fn(String) -> Change,
    describe: impl Fn(&SnapshotRecord, Plan) -> Vec<String>,
) -> Result<Dialog> {
    let ids: Vec<_> = visit.query.all("snapshot").collect();
    if !(1..=MOST).contains(&ids.len()) {
        return Err(
            Failure::usage(format!("a selection has 1 to {MOST} snapshots"), "Tick some.").into()
        );
    }
    let check = async |id: &str| {
        let Ok((snapshot, source)) = visit.snapshot_with_id(id) else {
            return ("A snapshot".to_owned(), Err("It has gone.".to_owned()));
        };
        let planned = visit.plan(change_of(&source, change(id.to_owned()))).await;
        let planned = planned.map(|(call, plan)| (call, describe(&snapshot, plan).join(" ")));
        (
            format!("{} of {}", quoted(&snapshot), source.label.name),
            planned.map_err(|failure| words::sentence(&failure.message)),
        )
    };
    let checked = join_all(ids.iter().map(|id| check(id))).await;
    let work: Vec<_> =
        checked.iter().filter_map(|(_, planned)| Some(planned.as_ref().ok()?.0.clone())).collect();
    let plan = html! {
        ul.listed { @for (name, planned) in &checked { @if let Ok((_, text)) = planned { li { bdi { (name) } small { (text) } } } } }
        @if work.len() < checked.len() {
            div.notice.warn {
                strong { "Skipped" }
                ul.listed { @for (name, planned) in &checked { @if let Err(why) = planned { li { bdi { (name) } small { (why) } } } } }
            }
        }
    };
    let title = format!("{verb} {}", words::count(work.len(), "snapshot"));
    Ok(Dialog { submit: title.clone(), title, plan, work, ..Dialog::default() })
}

pub async fn keep(visit: &Visit) -> Result<Dialog> {
    let edit = keep_edit(visit)?;
    let remarks = |_: &SnapshotRecord, plan| {
        if let Plan::Edit(plan) = plan { plan.remarks } else { Vec::new() }
    };
    let dialog =
        fill(visit, "Keep", |snapshot| Change::Edit { snapshot, edit: edit.clone() }, remarks)
            .await?;
    let days = visit.controller.config.current().number(&KEEP_DAYS);
    let fields = date_field(
        &format!("Until (UTC). Without a date, each is kept {days} days more"),
        visit.query.get("until"),
    );
    Ok(Dialog { fields, done: "Kept.".to_owned(), ..dialog })
}

pub async fn delete(visit: &Visit) -> Result<Dialog> {
    let dialog = fill(
        visit,
        "Delete",
        |snapshot| Change::Delete { snapshot },
        |snapshot, _| loss(visit, snapshot),
    )
    .await?;
    Ok(Dialog { is_dangerous: true, done: "Deleted.".to_owned(), ..dialog })
}

pub async fn run(visit: &Visit, work: &[Begin], done: &str) -> Outcome {
    let results =
        join_all(work.iter().map(|call| visit.controller.operate(&Caller::Person, call.clone())))
            .await;
    let failures: Vec<_> = results
        .into_iter()
        .filter_map(Result::err)
        .map(|error| words::failure(&error.into()))
        .collect();
    if failures.is_empty() {
        return Outcome::Done(done.to_owned());
    }
    Outcome::Problem(format!(
        "{} of {} were skipped. {}",
        failures.len(),
        work.len(),
        failures.join(" ")
    ))
}
