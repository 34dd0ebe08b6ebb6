//! A box's page: notices, activity, snapshots and facts.

use std::cmp::Ordering;
use std::time::Duration;

use anyhow::Result;
use bb_box_protocol::api::{
    BoxDetails, BoxRef, BoxState, Change, Check, LogEntry, ShowBox, TakeRequest,
};
use bb_box_protocol::model::{Bytes, Failure, Owner};
use jiff::SignedDuration;
use maud::{Markup, html};
use tokio::time::timeout;

use super::Page;
use crate::Caller;
use crate::config::PER_BOX;
use crate::records::{BoxRecord, Operation, Records, SnapshotRecord};
use crate::sagas::{AnySaga, Saga};
use crate::web::layout::{self, Control};
use crate::web::query::Query;
use crate::web::rows::{self, Outlook, Place};
use crate::web::{Visit, words};

/// A slow host delays the page no longer. The dialogs ask it in full.
const HOST_PATIENCE: Duration = Duration::from_millis(250);
const RESTORE_NOTICE: SignedDuration = SignedDuration::from_hours(24);
const RECENT_ENTRIES: u32 = 5;
const MOST_ENTRIES: u32 = 500;

/// What the host says now: the box's use, and why it would refuse a take.
async fn ask_host(visit: &Visit, record: &BoxRecord) -> (Option<BoxDetails>, Option<Failure>) {
    let (controller, person) = (&visit.controller, &Caller::Person);
    let r#box = BoxRef { name: record.id().to_string(), thread: None };
    let request = crate::sweep::change(record.id(), Change::Take(TakeRequest::default()));
    let (details, take) = tokio::join!(
        timeout(HOST_PATIENCE, controller.show_box(person, ShowBox { r#box })),
        timeout(HOST_PATIENCE, controller.check(person, Check { request })),
    );
    (details.ok().and_then(Result::ok), take.ok().and_then(Result::err).map(Failure::from))
}

pub async fn page(visit: &Visit) -> Result<Page> {
    let database = &visit.controller.database;
    let is_busy = |record: &BoxRecord| {
        let operations = database.read(|records| records.unfinished_operations())?;
        anyhow::Ok(operations.iter().any(|operation| operation.saga.subject() == record.id()))
    };
    let record = visit.chosen_box()?;
    let (details, no_take) =
        if is_busy(&record)? { (None, None) } else { ask_host(visit, &record).await };
    let family = super::tree::card(visit, &record).await?;
    let body = database.read(|records| {
        let (record, operations) =
            (records.get_box(record.id())?, records.unfinished_operations()?);
        let outlook = Outlook::of(visit, &record, &operations, records);
        let underway = operations.iter().find(|operation| operation.saga.subject() == record.id());
        let no_take = no_take.or_else(|| outlook.refusal(&Change::Take(TakeRequest::default())));
        let take = Control {
            label: "Take snapshot",
            post: Query::of("dialog", "take").with("box", record.id()),
            off: no_take.as_ref(),
        };
        let limit = if visit.query.has("all") { MOST_ENTRIES } else { RECENT_ENTRIES };
        Ok(html! {
            (heading(visit, &outlook, &take))
            div #notices role="status" { (notices(visit, &record, underway, records)?) }
            (activity(visit, &records.latest_of(record.id(), limit + 1)?, limit))
            (snapshots(visit, &outlook, &take, underway.is_some(), records)?)
            (family)
            (facts(visit, &record, details.as_ref()))
        })
    })?;
    Ok(Page { title: record.label.name.to_string(), section: "Boxes", is_live: true, body })
}

fn heading(visit: &Visit, outlook: &Outlook, take: &Control) -> Markup {
    let record = outlook.record;
    let control = |label, dialog: &str, off| Control {
        label,
        post: Query::of("dialog", dialog).with("box", record.id()),
        off,
    };
    let (no_start, no_stop) =
        (outlook.refusal(&Change::Start), outlook.refusal(&Change::Stop { force: false }));
    let is_releasing = record.state == BoxState::Releasing;
    let items = html! {
        (Control { label: "Take snapshot…", post: take.post.clone(), off: take.off }.item(""))
        (control("Resize…", "resize", no_start.as_ref()).item(""))
        (layout::copy_item("Copy ID", record.id().as_str()))
        (control(if is_releasing { "Release again…" } else { "Release…" }, "release", None).item("danger"))
    };
    let (back, view) = if record.label.owner == Owner::Person {
        ("Machines", "machines")
    } else {
        ("Threads", "threads")
    };
    html! {
        a.back href=(Query::of("view", view).link()) { (back) }
        div.heading {
            h1 { (record.label.name) }
            (visit.state_of(record))
            @if record.state != BoxState::Released {
                div.actions {
                    @match record.state {
                        BoxState::Stopped | BoxState::Failed => (control("Start", "start", no_start.as_ref()).button("")),
                        _ => (control("Stop", "stop", no_stop.as_ref()).button("")),
                    }
                    (layout::menu("box", &format!("More for {}", record.label.name), &items))
                }
            }
        }
    }
}

fn notices(
    visit: &Visit,
    record: &BoxRecord,
    underway: Option<&Operation>,
    records: &Records,
) -> Result<Markup> {
    let button = |label, post| Control { label, post, off: None }.button("small");
    if let Some(operation) = underway {
        return Ok(html! {
            @match (&operation.pending.stuck, &operation.saga) {
                (Some(failure), saga) => div.notice.bad.with-action {
                    p { (layout::problem(failure)) }
                    @if matches!(saga, AnySaga::Release(_)) {
                        (button("Release again", Query::of("dialog", "release").with("box", record.id())))
                    } @else {
                        (button("Check now", Query::of("action", "sweep")))
                    }
                },
                (None, AnySaga::Restore(restore)) if !restore.parts().is_empty() => div.notice.with-action {
                    p { "Restoring to “" bdi { (restore.target().as_str()) } "”" }
                    ol.parts {
                        @for (name, standing) in restore.parts() {
                            li.over[standing == Ordering::Less] aria-current=[(standing == Ordering::Equal).then_some("step")] { (name) }
                        }
                    }
                },
                // A quick operation would only make the page jump.
                _ => @if record.state == BoxState::Acquiring { p.notice { (operation.pending.progress) "…" } },
            }
        });
    }
    let last = record.last_restore.as_ref().filter(|last| {
        visit.now.timestamp().duration_since(last.at) < RESTORE_NOTICE
            && record.state != BoxState::Released
    });
    let undo = last
        .and_then(|last| last.undo.as_ref())
        .map(|id| records.snapshot_if_any(id))
        .transpose()?
        .flatten();
    Ok(html! {
        @if let Some(problem) = &record.problem { p.notice.bad { (words::with_code(&words::sentence(problem))) } }
        @if let Some(last) = last {
            div.notice.with-action {
                p { "Restored to “" bdi { (last.to.as_str()) } "” " (words::when(last.at, &visit.now)) " by " (words::taker(&last.by)) "." }
                @if let Some(undo) = undo { (button("Undo…", Query::of("dialog", "restore").with("snapshot", undo.id()))) }
            }
        }
    })
}

fn activity(visit: &Visit, entries: &[LogEntry], limit: u32) -> Markup {
    html! {
        section.card #activity {
            header {
                h2 { "Activity" }
                @if limit == RECENT_ENTRIES && entries.len() > limit as usize { a.end href=(visit.query.with("all", 1).link()) { "Show all" } }
            }
            ol.log {
                @for entry in entries.iter().take(limit as usize) {
                    li { time datetime=(entry.at) { (words::when(entry.at, &visit.now)) } span.red[entry.event.ends_with("failed")] { (entry.text) } }
                }
            }
        }
    }
}

fn snapshots(
    visit: &Visit,
    outlook: &Outlook,
    take: &Control,
    is_busy: bool,
    records: &Records,
) -> Result<Markup> {
    let (record, all) = (outlook.record, records.snapshots_of(outlook.record.id())?);
    let count =
        |is_meant: fn(&SnapshotRecord) -> bool| all.iter().filter(|it| is_meant(it)).count();
    let is_live = record.state != BoxState::Released;
    Ok(html! {
        section.card #snapshots {
            header {
                div {
                    h2 { "Snapshots" }
                    p.facts {
                        span { (count(SnapshotRecord::counts)) " of " (visit.controller.config.current().number(&PER_BOX)) }
                        span { (words::count(count(SnapshotRecord::is_undo), "undo")) }
                        span { @if all.iter().any(|snapshot| snapshot.label.memory) { "disk and memory" } @else { "disk" } ", on " (record.host) }
                    }
                }
                @if is_live { (take.button("primary end")) }
            }
            div { @if let Some(failure) = take.off.filter(|_| is_live && !is_busy) { p.notice.warn { (layout::problem(failure)) } } }
            ul.rows { @for snapshot in all.iter().rev() { (rows::row(visit, outlook, snapshot, Place::BoxPage, records)?) } }
            @if all.is_empty() { p.nothing { "None yet. Take one before a change that you might want to undo." } }
        }
    })
}

fn facts(visit: &Visit, record: &BoxRecord, details: Option<&BoxDetails>) -> Markup {
    let (label, usage) = (&record.label, details.map(|details| details.usage).unwrap_or_default());
    let share = |used: Option<Bytes>, all: Bytes| html! { @if let Some(used) = used { (used) " of " } (all) };
    html! {
        section.card #facts {
            header { h2 { "Facts" } }
            dl {
                div { dt { "Owner" } dd { (words::owner(&label.owner)) } }
                div { dt { "Kind" } dd { (label.kind) } }
                div { dt { "Image" } dd { (label.image.clone().unwrap_or_default()) } }
                div { dt { "Host" } dd { (record.host) @if record.backend.as_str() != record.host.as_str() { ", " (record.backend) } } }
                div { dt { "Cores" } dd { (label.size.cores) } }
                div { dt { "Memory" } dd { (share(usage.memory, label.size.memory())) } }
                div { dt { "Disk" } dd { (share(usage.disk, label.size.disk())) } }
                div { dt { "Made" } dd { (words::when(label.created_at, &visit.now)) } }
                div { dt { "ID" } dd { code { (label.id) } } }
                @if let Some(address) = record.address { div { dt { "Address" } dd { code { (address) } } } }
                @if let Some(machine) = &record.in_bb.machine { div { dt { "BB machine" } dd { code { (machine) } } } }
                @for on in &record.in_bb.threads { div { dt { "Thread on it" } dd { (on.thread) } } }
                @if let Some(origin) = &label.forked_from {
                    div.whole { dt { "Origin" } dd {
                        "Forked from " a href=(Query::of("box", &origin.box_id).link()) { (origin.box_name) }
                        ", “" bdi { (origin.snapshot_name.as_str()) } "” (" (words::when(origin.taken_at, &visit.now)) ")"
                    } }
                }
                @if record.state != BoxState::Released {
                    div.whole { dt { "Enter it" } dd { (layout::copyable(&format!("bb-box shell {}", record.argument()))) } }
                }
            }
        }
    }
}
