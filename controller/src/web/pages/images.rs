//! Each image, with its builds and what the last of them printed.

use anyhow::Result;
use bb_box_protocol::api::{BuildState, BuildView, CheckStatus, ImageView, ListBuilds, ListImages};
use bb_box_protocol::model::{ImageName, Script};
use maud::{Markup, html};

use super::Page;
use crate::Caller;
use crate::web::layout::{self, Control};
use crate::web::query::Query;
use crate::web::{Visit, words};

const REQUEST: &str = "Make a box image for this project: draft it with box_image_draft, \
    try it with box_image_try until its checks pass, then register it with box_image_set.";

/// In BB's panel the button opens a new thread with the request. Elsewhere it copies it.
pub fn ask_for_image() -> Markup {
    html! { button.small type="button" data-ask=(REQUEST) { "Ask an agent to make one" } }
}

impl Visit {
    pub(in crate::web) fn images(&self, builds: &[BuildView]) -> Result<Vec<ImageView>> {
        let call = ListImages { project: self.project.clone() };
        self.controller.images_for(&Caller::Person, call, builds)
    }
}

fn build_row(visit: &Visit, build: &BuildView) -> Markup {
    let tone = match build.state {
        BuildState::Ready => "good",
        BuildState::Base | BuildState::AtStart => "idle",
        BuildState::Building => "busy",
        BuildState::Stale => "warn",
        BuildState::Failed => "bad",
    };
    let BuildView { image, kind, host, backend, .. } = build;
    let post = Query::of("dialog", "build").with("image", image).with("kind", kind);
    let post = post.with("host", host).with("on", backend);
    let troubles = [CheckStatus::Warn, CheckStatus::Fail];
    html! {
        li.build id=(format!("build-{image}-{kind}-{host}-{backend}")) {
            div.about {
                p.title { (kind) }
                p.facts {
                    span { "on " (host) @if backend.as_str() != host.as_str() { ", " (backend) } }
                    @if let Some(record) = &build.record {
                        span { "built " (words::when(record.built, &visit.now)) }
                        span { (format!("{:.1} GiB", record.size_gib)) }
                        span { bdi { (record.os) } }
                    }
                }
                @if let Some(why) = &build.not_baked { p.quiet { (words::sentence(why)) } }
                @for finding in build.findings.iter().filter(|finding| troubles.contains(&finding.status)) {
                    p.amber { (words::with_code(&finding.detail)) }
                }
            }
            span.state.(tone) { (build.state) }
            @if build.not_baked.is_none() && build.state != BuildState::Building {
                (Control { label: "Build…", post, off: None }.button("small"))
            }
            @if let Some(last) = &build.last {
                details {
                    summary { "The last build " @if last.passed { "passed" } @else { "failed" } ", " (words::when(last.at, &visit.now)) }
                    @if let Some(problem) = &last.problem { p.red { (words::sentence(problem)) } }
                    pre tabindex="0" { (last.details()) }
                }
            }
        }
    }
}

fn script(title: &str, path: Option<&String>, script: &Script) -> Markup {
    html! {
        details {
            summary { (title) @if let Some(path) = path { ", from " code { (path) } } }
            pre tabindex="0" { (script.as_str()) }
        }
    }
}

fn card(visit: &Visit, view: &ImageView) -> Markup {
    let ImageView { name, image, .. } = view;
    html! {
        section.card.image id=(format!("image-{name}")) {
            header { div {
                h2 { (name) }
                p.facts {
                    @if view.is_projects { span { "this project’s" } }
                    span { "bake: " (image.bake) }
                    span { "set " (words::when(image.updated, &visit.now)) }
                    @for project in &image.projects { span { "for " bdi { (project.as_str()) } } }
                }
            } }
            ul.rows { @for build in &view.builds { (build_row(visit, build)) } }
            (script("Its script", image.script_path.as_ref(), &image.script))
            @if let Some(check) = &image.check { (script("Its check", image.check_path.as_ref(), check)) }
        }
    }
}

pub async fn page(visit: &Visit) -> Result<Page> {
    let builds = visit.controller.list_builds(ListBuilds {}).await?;
    let images = visit.images(&builds)?;
    let standard = builds.iter().filter(|build| build.image == ImageName::standard());
    let body = html! {
        div.heading { h1 { "Images" } @if !images.is_empty() { (ask_for_image()) } }
        @for view in &images { (card(visit, view)) }
        @if images.is_empty() {
            (layout::empty("No project has an image", &html! {
                p { "An image is a script that sets a box up for one project. An agent writes it from the project’s files." }
                (ask_for_image())
            }))
        }
        section.card.image #image-standard {
            header { div { h2 { "Standard" } p.facts { "What each image is built on" } } }
            ul.rows { @for build in standard { (build_row(visit, build)) } }
        }
    };
    Ok(Page { title: "Images".to_owned(), section: "Images", is_live: true, body })
}
