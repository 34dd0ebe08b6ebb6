//! Building an image, and choosing one for a new box.

use anyhow::Result;
use bb_box_protocol::api::{BuildRequest, ImageView, OperationRequest, Plan};
use bb_box_protocol::model::ImageName;
use maud::{Markup, html};

use super::boxes::choice;
use super::{Dialog, Ending};
use crate::web::Visit;
use crate::web::pages::ask_for_image;

/// The field, and the image that it holds: the project's first, then the standard one, then the rest.
pub fn image_field(visit: &Visit, kind: &str) -> Result<(Markup, String)> {
    let mut images = visit.images(&[])?;
    images.retain(|view| view.image.kinds.iter().any(|other| other == kind));
    let (own, others): (Vec<_>, Vec<_>) = images.iter().partition(|view| view.is_projects);
    let option = |view: &&ImageView| {
        let mark = if view.is_projects { " (this project’s)" } else { "" };
        (view.name.to_string(), format!("{}{mark}", view.name))
    };
    let standard = (ImageName::standard().to_string(), "Standard".to_owned());
    let options: Vec<_> =
        own.iter().map(option).chain([standard]).chain(others.iter().map(option)).collect();
    let mut names = options.iter().map(|(name, _)| name);
    let chosen = names.clone().find(|name| Some(name.as_str()) == visit.query.get("image"));
    let chosen = chosen.or(names.next()).cloned().unwrap_or_default();
    let field = html! {
        div { @if !images.is_empty() { (choice("Image", "image", &options, &chosen)) } }
        div { @if own.is_empty() { p.offer { span.quiet { "A project can have an image of its own." } (ask_for_image()) } } }
    };
    Ok((field, chosen))
}

pub async fn build(visit: &Visit) -> Result<Dialog> {
    let query = &visit.query;
    let request = BuildRequest {
        image: query.checked("image")?.unwrap_or_default(),
        kind: query.get("kind").map(str::to_owned),
        backend: query.checked("on")?,
        host: query.checked("host")?,
        ..BuildRequest::default()
    };
    let mut dialog = Dialog {
        title: format!("Build {}?", request.image),
        fields: html! {
            @for name in ["image", "kind", "on", "host"] { input type="hidden" name=(name) value=[query.get(name)]; }
        },
        submit: "Build".to_owned(),
        done: "The build has begun.".to_owned(),
        ending: Ending::InBackground,
        ..Dialog::default()
    };
    if let Some(Plan::Build(plan)) = dialog.plan(visit, Ok(OperationRequest::Build(request))).await
    {
        dialog.plan = html! {
            p { "Its script runs in a new " (plan.r#box.kind) " box on " (plan.r#box.host) ". New boxes start from the result only if its checks pass." }
        };
    }
    Ok(dialog)
}
