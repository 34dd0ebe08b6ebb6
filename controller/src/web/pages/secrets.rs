//! The card of secrets, and what its buttons do.

use anyhow::Result;
use bb_box_protocol::api::{
    BoxRef, ListSecrets, SecretChange, SecretScope, SecretTarget, SecretView, SetSecret,
};
use bb_box_protocol::model::{Failure, SecretName};
use maud::{Markup, html};

use crate::Caller;
use crate::web::layout::Control;
use crate::web::query::Query;
use crate::web::{Visit, words};

fn row(visit: &Visit, view: &SecretView) -> Markup {
    let (scope, owner) = match &view.scope {
        SecretScope::Project(project) => ("project", project.as_str()),
        SecretScope::Thread(thread) => ("thread", thread.as_str()),
        SecretScope::Box { id, .. } => ("box", id.as_str()),
    };
    let post = Query::of("dialog", "remove-secret").with("name", &view.name);
    html! {
        // With no ID the focused button would stay, and stand for the next secret.
        li id=(format!("secret-{}-{scope}-{owner}", view.name)) {
            div.about {
                p.title { code { (view.name) } }
                p.facts { span { "for " (view.scope) } span { (words::when(view.set_at, &visit.now)) " by " (words::taker(&view.set_by)) } }
            }
            (Control { label: "Remove…", post: post.with("scope", scope).with("owner", owner), off: None }.button("small"))
        }
    }
}

pub async fn card(visit: &Visit) -> Result<Markup> {
    let views = visit.controller.list_secrets(&Caller::Person, ListSecrets {}).await?;
    Ok(html! {
        form.card #secrets data-post=(Query::of("action", "set-secret").link()) data-clear autocomplete="off" {
            header { h2 { "Secrets" } p.facts { span { "Variables that boxes hold in memory only" } span { "For a project, use " code { "bb-box secret set --project" } } } }
            ul.rows { @for view in &views { (row(visit, view)) } }
            footer.inline-fields {
                label.field { span { "Variable" } input name="name" required spellcheck="false"; }
                label.field { span { "Value" } input name="value" type="password" required autocomplete="new-password"; }
                label.field { span { "For the" } select name="scope" { option { "thread" } option { "box" } } }
                label.field { span { "Called" } input name="owner" required spellcheck="false"; }
                button { "Set" }
            }
        }
    })
}

/// The secret that a visit's fields name.
pub fn chosen(visit: &Visit) -> Result<(SecretName, SecretTarget)> {
    let field = |name| visit.query.get(name).unwrap_or_default().trim();
    let owner = field("owner");
    let target = match field("scope") {
        "project" => SecretTarget::Project(owner.parse()?),
        "thread" => SecretTarget::Thread(owner.parse()?),
        "box" => SecretTarget::Box(BoxRef { name: owner.to_owned(), thread: None }),
        _ => return Err(Failure::usage("there is no such scope", "Load the page again.").into()),
    };
    Ok((field("name").parse()?, target))
}

pub fn told(verb: &str, change: &SecretChange) -> String {
    format!("{verb} {}. {}", change.secret.name, change.notes.join(" "))
}

pub async fn set(visit: &Visit) -> Result<String> {
    let (name, target) = chosen(visit)?;
    let value = visit.query.get("value").unwrap_or_default().to_owned().into();
    let call = SetSecret { name, value, target };
    Ok(told("Set", &visit.controller.set_secret(&Caller::Person, call).await?))
}
