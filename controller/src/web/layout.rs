//! What is around each page, the assets, and the small parts that pages share.

use std::sync::LazyLock;

use axum::http::{StatusCode, header};
use axum::response::{Html, IntoResponse, Response};
use bb_box_protocol::model::{Digest, Failure};
use maud::{DOCTYPE, Markup, html};

use super::pages::Page;
use super::query::Query;
use super::sign_in::Session;
use super::words;

const ASSETS: [(&str, &str, &str); 3] = [
    ("page.css", "text/css; charset=utf-8", include_str!("assets/page.css")),
    ("page.js", "text/javascript; charset=utf-8", include_str!("assets/page.js")),
    ("icon.svg", "image/svg+xml", include_str!("assets/icon.svg")),
];

const SECTIONS: [(&str, &str); 4] =
    [("Boxes", "machines"), ("Images", "images"), ("Hosts", "hosts"), ("Settings", "settings")];

pub fn asset(wanted: &str) -> Response {
    let Some((_, kind, text)) = ASSETS.iter().find(|(name, ..)| *name == wanted) else {
        return StatusCode::NOT_FOUND.into_response();
    };
    ([(header::CONTENT_TYPE, *kind), (header::CACHE_CONTROL, "max-age=31536000, immutable")], *text)
        .into_response()
}

pub fn asset_link(name: &str) -> String {
    static VERSION: LazyLock<Digest> =
        LazyLock::new(|| Digest::of(ASSETS.map(|(.., text)| text).concat()));
    Query::of("asset", name).with("v", VERSION.as_str().chars().take(12).collect::<String>()).link()
}

pub fn html(markup: Markup) -> Html<String> {
    Html(markup.into_string())
}

pub fn document(title: &str, body: &Markup) -> Markup {
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (title) " · BB Box" }
                link rel="icon" href=(asset_link("icon.svg"));
                link rel="stylesheet" href=(asset_link("page.css"));
            }
            body { (body) }
        }
    }
}

pub fn frame(page: &Page, session: &Session) -> Markup {
    let body = html! {
        header.top {
            a.brand href="?" { img src=(asset_link("icon.svg")) alt="" width="22" height="22"; span { "BB Box" } }
            nav aria-label="Sections" {
                @for (name, view) in SECTIONS {
                    a href=(Query::of("view", view).link()) aria-current=[(name == page.section).then_some("page")] { (name) }
                }
            }
            button.plain data-post=(Query::of("action", "sign-out").link()) { "Sign out" }
        }
        p.offline #offline role="status" hidden { "BB Box does not answer, so this page may be out of date." }
        main data-proof=(session.proof) data-live[page.is_live] { (page.body) }
        dialog #dialog aria-labelledby="dialog-title" {}
        div.toasts #toasts role="status" {}
        script type="module" src=(asset_link("page.js")) {}
    };
    document(&page.title, &body)
}

/// A button that opens a dialog, or acts at once. One that is off stays in reach, to say why.
pub struct Control<'a> {
    pub label: &'a str,
    pub post: Query,
    pub off: Option<&'a Failure>,
}

impl Control<'_> {
    pub fn button(&self, class: &str) -> Markup {
        let why = self.off.map(|failure| words::sentence(&failure.message));
        html! {
            button type="button" class=(class) data-post=(self.post.link()) aria-disabled=[self.off.map(|_| "true")]
                aria-description=[&why] data-why=[&why] { (self.label) }
        }
    }

    pub fn item(&self, class: &str) -> Markup {
        html! {
            button type="button" role="menuitem" class=(class) data-post=(self.post.link()) aria-disabled=[self.off.map(|_| "true")] {
                (self.label)
                @if let Some(failure) = self.off { small { (words::sentence(&failure.message)) } }
            }
        }
    }
}

pub fn menu(id: &str, label: &str, items: &Markup) -> Markup {
    let menu = format!("menu-{id}");
    html! {
        button.more type="button" id=(format!("more-{id}")) popovertarget=(menu) aria-haspopup="menu" aria-label=(label) { "⋯" }
        div.menu id=(menu) popover role="menu" aria-label=(label) { (items) }
    }
}

pub fn copy_item(label: &str, text: &str) -> Markup {
    html! { button type="button" role="menuitem" data-copy=(text) { (label) } }
}

/// Text to take to a terminal or an agent.
pub fn copyable(text: &str) -> Markup {
    html! { div.copyable { code { (text) } button.small type="button" data-copy=(text) { "Copy" } } }
}

pub fn problem(failure: &Failure) -> Markup {
    html! { (words::with_code(&words::sentence(&failure.message))) " " span.next { (words::with_code(&failure.next)) } }
}

pub fn empty(title: &str, rest: &Markup) -> Markup {
    html! { div.card.empty { h2 { (title) } (rest) } }
}
