//! The pages.

mod boxes;
pub mod contents;
mod hosts;
mod images;
mod one_box;
mod search;
pub mod secrets;
mod settings;
mod snapshots;
mod tree;

use anyhow::Result;
use bb_box_protocol::api::BoxState;
use bb_box_protocol::model::Failure;
use maud::{Markup, html};

pub use self::images::ask_for_image;
use super::{Visit, layout};
use crate::records::BoxRecord;

pub struct Page {
    pub title: String,
    pub section: &'static str,
    /// Whether it is drawn again at each change.
    pub is_live: bool,
    pub body: Markup,
}

pub async fn render(visit: &Visit) -> Result<Page> {
    if visit.query.has("box") {
        return one_box::page(visit).await;
    }
    match visit.query.get("view").unwrap_or("machines") {
        "machines" => boxes::machines(visit),
        "threads" => boxes::threads(visit),
        "snapshots" => snapshots::page(visit),
        "images" => images::page(visit).await,
        "files" => contents::files(visit).await,
        "changes" => contents::changes(visit).await,
        "lines" => contents::lines(visit).await,
        "hosts" => hosts::page(visit).await,
        "settings" => settings::page(visit).await,
        _ => Err(Failure::not_found("there is no such page", "Choose one above.").into()),
    }
}

pub fn of_failure(failure: &Failure) -> Page {
    let body = html! { div.card.empty { h1 { "Nothing to show" } p { (layout::problem(failure)) } a href="?" { "Back to the boxes" } } };
    Page { title: "Nothing to show".to_owned(), section: "", is_live: false, body }
}

impl Visit {
    pub(super) fn chosen_box(&self) -> Result<BoxRecord> {
        let id = self.query.get("box").unwrap_or_default();
        let record = self.controller.database.read(|records| records.box_if_any(id))?;
        Ok(record.ok_or_else(|| {
            Failure::not_found("there is no such box", "It may have been released.")
        })?)
    }

    fn state_of(&self, record: &BoxRecord) -> Markup {
        let is_silent = record.state != BoxState::Released
            && self.controller.hosts.if_online(&record.host).is_none();
        let tone = match record.state {
            _ if is_silent => "warn",
            BoxState::Ready => "good",
            BoxState::Stopped | BoxState::Released => "idle",
            BoxState::Failed | BoxState::Gone => "bad",
            _ => "busy",
        };
        html! { span.state.(tone) { @if is_silent { "host offline" } @else { (record.state) } } }
    }
}
