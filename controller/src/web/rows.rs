//! A snapshot's row, the same on a box's page and on the Snapshots tab.

use anyhow::Result;
use bb_box_protocol::api::{
    BoxState, Change, Edit, ForkRequest, RestoreRequest, SnapshotState, SnapshotView,
};
use bb_box_protocol::model::{DiskPath, Failure};
use jiff::civil::Date;
use maud::{Markup, html};

use super::layout::{self, Control};
use super::pages::contents;
use super::query::Query;
use super::{Visit, words};
use crate::config::KEEP_DAYS;
use crate::operations::holds;
use crate::records::{BoxRecord, Operation, Records, SnapshotRecord};
use crate::rules::{self, Facts};

/// From this many days before its end, a keep is pointed out.
const NOTICE_DAYS: i32 = 3;

/// What the rules say of a box's actions, with no host asked.
pub struct Outlook<'a> {
    pub record: &'a BoxRecord,
    facts: Result<Facts, Failure>,
    operations: &'a [Operation],
}

impl<'a> Outlook<'a> {
    pub fn of(
        visit: &Visit,
        record: &'a BoxRecord,
        operations: &'a [Operation],
        records: &Records,
    ) -> Self {
        let facts = visit.controller.facts_at_hand(record.clone(), records).map_err(Failure::from);
        Self { record, facts, operations }
    }

    pub fn refusal(&self, change: &Change) -> Option<Failure> {
        let plan = holds::access(self.operations, self.record, change)
            .and_then(|_| rules::plan_change(self.facts.as_ref().map_err(Failure::clone)?, change));
        plan.and_then(|plan| holds::allow_plan(self.operations, &plan)).err()
    }

    fn makes_held_copies(&self) -> bool {
        self.facts.as_ref().is_ok_and(|facts| facts.offer.abilities.held_copies)
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Place {
    BoxPage,
    Tab,
    Selection,
}

pub fn days_left(last: Date, visit: &Visit) -> i32 {
    (last - rules::utc_day(visit.now.timestamp())).get_days()
}

fn life(view: &SnapshotView, outlook: &Outlook, visit: &Visit) -> Markup {
    html! {
        @if view.box_released && outlook.makes_held_copies() { span { "held copy on " (outlook.record.host) } }
        @match view.kept_until.map(|last| (last, days_left(last, visit))) {
            Some((_, ..=0)) => span.amber { "goes after today" },
            Some((_, days @ ..=NOTICE_DAYS)) => span.amber { "goes in " (words::count(days.unsigned_abs() as usize, "day")) },
            Some((last, _)) => span { "kept until " (words::day(last, &visit.now)) },
            None if view.found => span.amber { "found on " (outlook.record.host) },
            None if view.box_released => span { "stays until it is deleted" },
            None => span { "goes with the box" },
        }
    }
}

pub fn row(
    visit: &Visit,
    outlook: &Outlook,
    record: &SnapshotRecord,
    place: Place,
    records: &Records,
) -> Result<Markup> {
    let view = visit.controller.snapshot_view(record, outlook.record);
    let after = view.after.as_ref().map(|id| records.snapshot_if_any(id)).transpose()?.flatten();
    let name = view.name.as_str();
    Ok(html! {
        li.snapshot id=(view.id) {
            @if place == Place::Selection {
                input type="checkbox" name="snapshot" value=(view.id) form="selection" aria-label=(format!("Select {name} of {}", view.r#box));
            }
            @if records.has_picture(&view.id)? {
                img.picture src=(Query::of("picture", &view.id).link()) alt="Its screen" loading="lazy" width="80" height="50";
            }
            div.about {
                p.title {
                    bdi { (name) }
                    @if view.memory { span.badge { "Memory" } }
                    @if view.kept_until.is_some() { span.badge.accent { "Kept" } }
                    @if view.undo { span.badge { "Undo" } } @else if view.checkpoint { span.badge { "Checkpoint" } }
                    @if view.state != SnapshotState::Ready { span.badge.amber { (view.state) } }
                }
                p.facts {
                    span { (words::when(view.taken_at, &visit.now)) " by " (words::taker(&view.taken_by)) }
                    @if let Some(size) = view.size_bytes { span { (size) } }
                    @if place != Place::BoxPage { span { @if view.memory { "disk and memory" } @else { "disk" } } }
                    @if place != Place::BoxPage || view.kept_until.is_some() { (life(&view, outlook, visit)) }
                    @if let Some(before) = after { span { "after “" bdi { (before.label.name.as_str()) } "”" } }
                    @if view.unflushed.is_some() { span.amber { "may miss the last writes" } }
                    @if view.not_fork_safe.is_some() { span.amber { "not fork-safe" } }
                }
                @if let Some(note) = &view.note { p.note { (note.as_str()) } }
            }
            @if place != Place::Selection { div.actions { (actions(visit, outlook, &view)) } }
        }
    })
}

fn actions(visit: &Visit, outlook: &Outlook, view: &SnapshotView) -> Markup {
    let snapshot = || view.id.to_string();
    let edit = |edit| outlook.refusal(&Change::Edit { snapshot: snapshot(), edit });
    // What the dialog can get past does not turn the button off.
    let restore =
        RestoreRequest { snapshot: snapshot(), no_undo: true, force: true, ..Default::default() };
    let no_restore =
        outlook.refusal(&Change::Restore(restore)).map(|failure| match outlook.record.state {
            BoxState::Released => Failure {
                message: "its box was released: fork it into a new box instead".to_owned(),
                ..failure
            },
            _ => failure,
        });
    let no_fork = outlook.refusal(&Change::Fork(ForkRequest {
        room_for_more: 0,
        snapshot: snapshot(),
        name: None,
        as_machine: true,
    }));
    let (no_edit, no_keep, no_unkeep) =
        (edit(Edit::Note(None)), edit(Edit::KeepFor(None)), edit(Edit::Unkeep));
    let no_delete = outlook.refusal(&Change::Delete { snapshot: snapshot() });

    let control = |label, dialog: &str, off| Control {
        label,
        post: Query::of("dialog", dialog).with("snapshot", &view.id),
        off,
    };
    let renew = format!("Keep {} more days…", visit.controller.config.current().number(&KEEP_DAYS));
    let items = html! {
        (control("Fork…", "fork", no_fork.as_ref()).item("narrow"))
        @for (label, page) in [("Files", "files"), ("Changes", "changes"), ("Export", "export")] {
            a role="menuitem" href=(contents::link(page, &view.id, &DiskPath::default())) { (label) }
        }
        (control("Move…", "move", no_delete.as_ref()).item(""))
        (control("Rename…", "rename", no_edit.as_ref()).item(""))
        (control("Note…", "note", no_edit.as_ref()).item(""))
        (control(if view.kept_until.is_some() { &renew } else { "Keep…" }, "keep", no_keep.as_ref()).item(""))
        @if view.kept_until.is_some() { (control("Stop keeping", "unkeep", no_unkeep.as_ref()).item("")) }
        (layout::copy_item("Copy ID", view.id.as_str()))
        (control("Delete…", "delete", no_delete.as_ref()).item("danger"))
    };
    html! {
        (control("Restore", "restore", no_restore.as_ref()).button("small"))
        (control("Fork", "fork", no_fork.as_ref()).button("small wide"))
        (layout::menu(view.id.as_str(), &format!("More for {}", view.name.as_str()), &items))
    }
}
