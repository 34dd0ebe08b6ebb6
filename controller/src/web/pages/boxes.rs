//! The Machines and Threads tabs, and the heading that they share with the Snapshots tab.

use std::collections::BTreeMap;

use anyhow::Result;
use bb_box_protocol::api::BoxState;
use bb_box_protocol::model::{BoxId, Owner};
use maud::{Markup, html};

use super::Page;
use crate::records::{BoxRecord, Mirror};
use crate::web::layout::{self, Control};
use crate::web::query::Query;
use crate::web::{Visit, words};

fn live(mirror: &Mirror) -> impl Iterator<Item = &BoxRecord> {
    mirror.boxes.values().map(AsRef::as_ref).filter(|record| record.state != BoxState::Released)
}

fn new_box() -> Markup {
    Control { label: "New box", post: Query::of("dialog", "new"), off: None }.button("primary")
}

pub fn tabbed(title: &str, mirror: &Mirror, body: &Markup) -> Page {
    let tabs = [
        ("Machines", live(mirror).filter(|record| record.label.owner == Owner::Person).count()),
        ("Threads", live(mirror).filter(|record| record.label.owner.thread().is_some()).count()),
        ("Snapshots", mirror.snapshots.len()),
    ];
    let body = html! {
        div.heading { h1 { "Boxes" } (new_box()) }
        nav.tabs aria-label="Boxes" {
            @for (name, count) in tabs {
                a href=(Query::of("view", name.to_lowercase()).link()) aria-current=[(name == title).then_some("page")] { (name) span.count { (count) } }
            }
        }
        (body)
    };
    Page { title: title.to_owned(), section: "Boxes", is_live: true, body }
}

fn snapshot_counts(mirror: &Mirror) -> BTreeMap<&BoxId, usize> {
    let mut counts = BTreeMap::new();
    for snapshot in mirror.snapshots.values().filter(|snapshot| snapshot.counts()) {
        *counts.entry(&snapshot.label.source.id).or_default() += 1;
    }
    counts
}

fn list(visit: &Visit, mut boxes: Vec<&BoxRecord>, counts: &BTreeMap<&BoxId, usize>) -> Markup {
    boxes.sort_by_key(|record| &record.label.name);
    html! {
        ul.rows {
            @for record in boxes {
                @let label = &record.label;
                li.box id=(label.id) {
                    div.about {
                        p.title { a href=(Query::of("box", &label.id).link()) { (label.name) } }
                        p.facts {
                            span { (label.kind) } span { (label.size) } span { "on " (record.host) }
                            @if let Some(origin) = &label.forked_from { span { "forked from " (origin.box_name) } }
                        }
                    }
                    @if let Some(count) = counts.get(&label.id) { span.quiet.wide { (words::count(*count, "snapshot")) } }
                    (visit.state_of(record))
                }
            }
        }
    }
}

pub fn machines(visit: &Visit) -> Result<Page> {
    let mirror = visit.controller.database.mirror()?;
    let own: Vec<_> = live(&mirror).filter(|record| record.label.owner == Owner::Person).collect();
    let body = if own.is_empty() {
        let rest = html! {
            p { "A box is a machine that you can snapshot, restore and fork. Make one with New box, or in a terminal:" }
            (layout::copyable("bb-box acquire"))
        };
        layout::empty("No machines yet", &rest)
    } else {
        html! { div.card { (list(visit, own, &snapshot_counts(&mirror))) } }
    };
    Ok(tabbed("Machines", &mirror, &body))
}

pub fn threads(visit: &Visit) -> Result<Page> {
    let mirror = visit.controller.database.mirror()?;
    let mut threads = BTreeMap::<_, Vec<_>>::new();
    for (thread, record) in
        live(&mirror).filter_map(|record| Some((record.label.owner.thread()?, record)))
    {
        threads.entry(thread).or_default().push(record);
    }
    let counts = snapshot_counts(&mirror);
    let body = html! {
        @if threads.is_empty() {
            (layout::empty("No thread has a box", &html! {
                p { "A coding agent gets boxes of its own through MCP. For Claude Code:" }
                (layout::copyable("claude mcp add bb-box -- bb-box mcp"))
            }))
        }
        @for (thread, boxes) in threads {
            section.card id=(format!("thread-{thread}")) {
                header { h2 { (thread) } p.facts { (words::count(boxes.len(), "box")) } }
                (list(visit, boxes, &counts))
            }
        }
    };
    Ok(tabbed("Threads", &mirror, &body))
}
