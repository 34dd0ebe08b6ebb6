//! The Snapshots tab.

use std::collections::BTreeMap;

use anyhow::Result;
use bb_box_protocol::api::{BoxState, SnapshotState};
use bb_box_protocol::model::{Bytes, Taker};
use maud::{Markup, html};

use super::search::{self, Entry, Found, SORTS};
use super::{Page, boxes};
use crate::records::BoxRecord;
use crate::rules;
use crate::web::layout::{self, Control};
use crate::web::query::Query;
use crate::web::rows::{self, Outlook, Place};
use crate::web::{Visit, words};

const ROWS_A_PAGE: usize = 50;

pub fn page(visit: &Visit) -> Result<Page> {
    let (mirror, prices) = (visit.controller.database.mirror()?, search::prices(visit));
    let all = search::entries(visit, &mirror, &prices);
    if all.is_empty() {
        let rest = html! { p { "Take one on a box's page, or in a terminal:" } (layout::copyable("bb-box snapshot take <box>")) p { (import()) } };
        return Ok(boxes::tabbed("Snapshots", &mirror, &layout::empty("No snapshots yet", &rest)));
    }
    let found = search::search(visit, &all);
    let pages = found.entries.len().div_ceil(ROWS_A_PAGE).max(1);
    let number = visit.query.value::<usize>("page", "the page")?.unwrap_or(1).clamp(1, pages);
    let shown: Vec<_> =
        found.entries.iter().copied().skip((number - 1) * ROWS_A_PAGE).take(ROWS_A_PAGE).collect();
    let body = html! {
        (summary(&all))
        (controls(visit, &found))
        div #found {
            (cards(visit, &shown)?)
            @if shown.is_empty() {
                (layout::empty("No snapshot matches", &html! { a href=(Query::of("view", "snapshots").link()) { "Clear the search and filters" } }))
            }
        }
        @if pages > 1 {
            nav.pager aria-label="Pages" {
                @if number > 1 { a href=(visit.query.with("page", number - 1).link()) { "Previous" } }
                span.quiet { "Page " (number) " of " (pages) }
                @if number < pages { a href=(visit.query.with("page", number + 1).link()) { "Next" } }
            }
        }
    };
    Ok(boxes::tabbed("Snapshots", &mirror, &body))
}

fn import() -> Markup {
    Control { label: "Import…", post: Query::of("dialog", "import"), off: None }.button("")
}

fn summary(all: &[Entry]) -> Markup {
    let count = |counts: &dyn Fn(&Entry) -> bool| all.iter().filter(|entry| counts(entry)).count();
    let (mut space, mut paid) = (BTreeMap::new(), BTreeMap::new());
    for entry in all.iter().filter(|entry| entry.snapshot.exists()) {
        if let Some(size) = entry.snapshot.size {
            *space.entry(&entry.source.host).or_insert(0) += size.0;
        }
        if let Some(price) = entry.price {
            paid.entry(&entry.source.backend).or_insert((price, 0)).1 +=
                price.daily_micros.unwrap_or(0) * rules::DAYS_A_MONTH;
        }
    }
    let in_state = |state| count(&|entry| entry.state == state);
    let needs = [
        (count(&|entry| entry.ends_soon), "ending within 7 days"),
        (in_state(SnapshotState::Failed), "failed"),
        (in_state(SnapshotState::Incomplete), "incomplete"),
        (in_state(SnapshotState::Unavailable), "unavailable"),
        (in_state(SnapshotState::Lost), "lost"),
        (count(&|entry| entry.is_found()), "found"),
    ];
    let undos = count(&|entry| entry.snapshot.label.undo);
    html! {
        p.facts.summary {
            span { (words::count(all.len() - undos, "snapshot")) " and " (words::count(undos, "undo")) }
            span { (count(&|entry| entry.snapshot.label.taker != Taker::Person && !entry.snapshot.label.undo)) " taken by agents" }
            @for (host, bytes) in space { span { "up to " (Bytes(bytes)) " on " (host) } }
            @for (backend, (price, micros)) in paid {
                span { @if price.daily_micros.is_some() { "up to " (rules::money(price, micros)) " a month" } @else { "an unknown price" } " on " (backend) }
            }
            @for (number, what) in needs { @if number > 0 { span.amber { (number) " " (what) } } }
        }
    }
}

fn controls(visit: &Visit, found: &Found) -> Markup {
    let (query, is_selecting) = (visit.query.without("page"), visit.query.has("select"));
    let act = |label, dialog: &str, class| {
        Control { label, post: Query::of("dialog", dialog), off: None }.button(class)
    };
    html! {
        div.toolbar {
            form #search role="search" {
                input type="search" name="q" value=[query.get("q")] placeholder="Search names, notes, boxes and threads" aria-label="Search";
                select name="sort" aria-label="Sort by" {
                    @for (value, name) in SORTS { option value=(value) selected[query.get("sort") == Some(value)] { (name) } }
                }
            }
            (import())
            a.button #select data-stay href=((if is_selecting { visit.query.without("select") } else { visit.query.with("select", 1) }).link()) {
                @if is_selecting { "Done" } @else { "Select" }
            }
        }
        nav.filters aria-label="Filters" {
            @for ((key, value, name), is_on, count) in &found.filters {
                @if *is_on || *count > 0 {
                    a id=(format!("filter-{key}-{value}")) data-stay aria-current=[is_on.then_some("true")]
                        href=((if *is_on { query.without(key) } else { query.with(key, value) }).link()) {
                        @if *key == "host" { "On " } (name) span.count { (count) }
                    }
                }
            }
        }
        @if is_selecting {
            form.selection #selection {
                label.tick { input type="checkbox" data-all; "All on this page" }
                (act("Keep…", "keep-selected", "small end"))
                (act("Delete…", "delete-selected", "small danger"))
            }
        }
    }
}

/// A card for each box, in the order of its first row.
fn cards(visit: &Visit, shown: &[&Entry]) -> Result<Markup> {
    let place = if visit.query.has("select") { Place::Selection } else { Place::Tab };
    let mut sources: Vec<&BoxRecord> = Vec::new();
    for entry in shown {
        if sources.iter().all(|source| source.id() != entry.source.id()) {
            sources.push(entry.source);
        }
    }
    visit.controller.database.read(|records| {
        let operations = records.unfinished_operations()?;
        Ok(html! {
            @for source in sources {
                @let (outlook, label) = (Outlook::of(visit, source, &operations, records), &source.label);
                section.card id=(label.id) {
                    header {
                        h2 { @if source.state == BoxState::Released { (label.name) } @else { a href=(Query::of("box", &label.id).link()) { (label.name) } } }
                        p.facts {
                            span { (label.kind) } span { "on " (source.host) } span { (words::owner(&label.owner)) }
                            @if source.state == BoxState::Released { span { "released " (words::when(source.since, &visit.now)) } }
                        }
                    }
                    ul.rows {
                        @for entry in shown.iter().filter(|entry| entry.source.id() == source.id()) {
                            (rows::row(visit, &outlook, entry.snapshot, place, records)?)
                        }
                    }
                }
            }
        })
    })
}
