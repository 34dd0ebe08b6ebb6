//! Inside a snapshot: its files, what has changed since, and downloads.

use std::sync::Arc;

use anyhow::Result;
use axum::body::Body;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use bb_box_protocol::api::{
    BoxRef, DiffFile, DiffSnapshot, Difference, ExportSnapshot, FileEntry, FileKind, GetFiles,
    ListFiles,
};
use bb_box_protocol::model::{DiskPath, Failure, Printable, SnapshotId, SnapshotLabel};
use maud::{Markup, html};

use super::Page;
use crate::Caller;
use crate::contents::http::body_of;
use crate::web::query::Query;
use crate::web::{Visit, layout, words};

/// A page shows this many paths, and this many lines of a diff.
const MOST: usize = 2_000;

/// The snapshot and the path that a visit is about.
struct Spot {
    label: SnapshotLabel,
    path: DiskPath,
}

pub fn link(view: &str, snapshot: &SnapshotId, path: &DiskPath) -> String {
    Query::of("view", view).with("snapshot", snapshot).with("path", path).link()
}

impl Spot {
    fn of(visit: &Visit) -> Result<Self> {
        let id: Option<SnapshotId> = visit.query.checked("snapshot")?;
        let record = visit
            .controller
            .database
            .read(|records| id.map_or(Ok(None), |id| records.snapshot_if_any(&id)))?;
        let gone = || Failure::not_found("there is no such snapshot", "It may have been deleted.");
        Ok(Self {
            label: record.ok_or_else(gone)?.label,
            path: visit.query.get("path").unwrap_or("/").parse()?,
        })
    }

    fn files(&self) -> ListFiles {
        let r#box = BoxRef { name: self.label.source.id.to_string(), thread: None };
        ListFiles { r#box, snapshot: self.label.id.to_string(), path: self.path.clone() }
    }

    fn diff(&self) -> DiffSnapshot {
        let ListFiles { r#box, snapshot, path } = self.files();
        DiffSnapshot { r#box, snapshot, against: None, path }
    }

    fn link(&self, view: &str, path: &DiskPath) -> String {
        link(view, &self.label.id, path)
    }

    fn page(&self, view: &str, content: Result<Markup>) -> Page {
        let (label, name) = (&self.label, self.label.name.as_str());
        let mut trail: Vec<_> = self.path.as_path().ancestors().map(DiskPath::new).collect();
        trail.reverse();
        let body = html! {
            a.back href=(Query::of("box", &label.source.id).link()) { (label.source.name) }
            div.heading { h1 { bdi { (name) } } }
            nav.tabs aria-label="Inside the snapshot" {
                @for (title, other) in [("Files", "files"), ("Changes", "changes")] {
                    a href=(self.link(other, &DiskPath::default())) aria-current=[(other == view).then_some("page")] { (title) }
                }
            }
            p.trail {
                @for (place, folder) in trail.iter().enumerate() {
                    @if place > 1 { "/" }
                    a href=(self.link(if view == "files" { "files" } else { "changes" }, folder)) { @if place == 0 { "/" } @else { (name_of(folder)) } }
                }
            }
            (content.unwrap_or_else(|error| html! { p.notice { (layout::problem(&error.into())) } }))
        };
        Page { title: name.to_owned(), section: "Boxes", is_live: false, body }
    }
}

fn name_of(path: &DiskPath) -> String {
    DiskPath::show(path.name().as_ref())
}

fn rows<T>(all: &[T], none: &str, row: impl Fn(&T) -> Markup) -> Markup {
    html! {
        @if all.is_empty() { (layout::empty(none, &html! {})) } @else {
            ul.card.rows.paths { @for item in all.iter().take(MOST) { li { (row(item)) } } }
        }
        @if all.len() > MOST { p.quiet { "These are the first " (MOST) " of " (all.len()) ". " code { "bb-box snapshot" } " lists them all." } }
    }
}

pub async fn files(visit: &Visit) -> Result<Page> {
    let spot = Spot::of(visit)?;
    let row = |entry: &FileEntry| {
        html! {
            span.path {
                @match entry.kind {
                    FileKind::Folder => a href=(spot.link("files", &entry.path)) { (name_of(&entry.path)) "/" },
                    _ => (name_of(&entry.path)),
                }
                @if let Some(target) = &entry.target { span.quiet { " → " (Printable(target)) } }
            }
            @if let Some(size) = entry.size_bytes { small { (size) } }
            @if let Some(time) = entry.modified_at { small { (words::when(time, &visit.now)) } }
            @if matches!(entry.kind, FileKind::File | FileKind::Folder) {
                a.button.small href=(spot.link("download", &entry.path)) { "Download" }
            }
        }
    };
    let entries = Arc::clone(&visit.controller).list_files(Caller::Person, spot.files()).await;
    Ok(spot.page("files", entries.map(|entries| rows(&entries, "This folder is empty", row))))
}

pub async fn changes(visit: &Visit) -> Result<Page> {
    let spot = Spot::of(visit)?;
    let changes = Arc::clone(&visit.controller).diff_snapshot(Caller::Person, spot.diff()).await;
    let content = changes.map(|changes| {
        rows(&changes, "Nothing has changed since", |one| {
            let tone = match one.change {
                Difference::Added => "accent",
                Difference::Removed => "red",
                Difference::Changed => "amber",
            };
            // What is beneath a folder comes right after it.
            let next = changes.get(changes.partition_point(|other| other.path <= one.path));
            let is_folder =
                next.is_some_and(|next| next.path.as_path().starts_with(one.path.as_path()));
            let link = spot.link(if is_folder { "changes" } else { "lines" }, &one.path);
            html! { span.badge.(tone) { (one.change) } a.path href=(link) { (one.path) } }
        })
    });
    Ok(spot.page("changes", content))
}

/// One file's text diff.
pub async fn lines(visit: &Visit) -> Result<Page> {
    let spot = Spot::of(visit)?;
    let diff = Arc::clone(&visit.controller).diff_file(Caller::Person, DiffFile(spot.diff())).await;
    let content = diff.map(|diff| {
        let patch = Printable::lines(&diff.patch);
        let tone = |line: &str| match line.as_bytes() {
            [b'+', ..] => "added",
            [b'-', ..] => "removed",
            [b'@' | b'\\', ..] => "quiet",
            _ => "same",
        };
        html! {
            @if patch.is_empty() {
                (layout::empty(if diff.binary { "It differs, and is not text" } else { "Its lines are the same" }, &html! {}))
            } @else {
                pre.card.patch { @for line in patch.lines().skip(2).take(MOST) { span.(tone(line)) { (line) "\n" } } }
                @if patch.lines().count() > MOST + 2 { p.quiet { "These are the first " (MOST) " lines." } }
            }
            @if !diff.patch.starts_with("--- /dev/null") {
                p { a.button href=(spot.link("download", &spot.path)) { "Download the snapshot's file" } }
            }
        }
    });
    Ok(spot.page("changes", content))
}

/// A file as it is, or a folder as a tar archive. It is never shown, as it could be a page of a box's.
pub async fn download(visit: &Visit) -> Result<Response> {
    let spot = Spot::of(visit)?;
    let mut answer = visit.controller.get_files(&Caller::Person, GetFiles(spot.files())).await?;
    let first = answer.next_data().await?.unwrap_or_default();
    let file = bb_box_protocol::archive::span_of_file(&first)?;
    let name = if spot.path.name().is_empty() { "disk".to_owned() } else { name_of(&spot.path) };
    let name = if file.is_some() { name } else { name + ".tar" };
    Ok(attachment(
        &name,
        body_of(first, answer, file.unwrap_or(0..u64::MAX), std::future::pending()),
    ))
}

pub async fn export(visit: &Visit) -> Result<Response> {
    let spot = Spot::of(visit)?;
    let ListFiles { r#box, snapshot, .. } = spot.files();
    let mut answer = visit
        .controller
        .export_snapshot(&Caller::Person, ExportSnapshot { r#box, snapshot })
        .await?;
    let first = answer.next_data().await?.unwrap_or_default();
    let name = format!("{}-{}.tar.zst", spot.label.source.name, spot.label.id);
    Ok(attachment(&name, body_of(first, answer, 0..u64::MAX, std::future::pending())))
}

fn attachment(name: &str, body: Body) -> Response {
    let name: String = url::form_urlencoded::byte_serialize(name.as_bytes()).collect();
    let headers = [
        (header::CONTENT_TYPE, "application/octet-stream".to_owned()),
        (
            header::CONTENT_DISPOSITION,
            format!("attachment; filename*=UTF-8''{}", name.replace('+', "%20")),
        ),
    ];
    (headers, body).into_response()
}
