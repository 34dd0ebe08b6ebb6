//! The card of secrets, and what its buttons do.

use anyhow::Result;
use bb_box_protocol::api::{
    BoxRef, ListSecrets, RemoveSecret, SecretScope, SecretTarget, SecretView, SetSecret,
};
use bb_box_protocol::model::Failure;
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
    let post = Query::of("action", "remove-secret").with("name", &view.name);
    html! {
        // With no ID the focused button would stay, and stand for the next secret.
        li id=(format!("secret-{}-{scope}-{owner}", view.name)) {
            div.about {
                p.title { code { (view.name) } }
                p.facts { span { "for " (view.scope) } span { (words::when(view.set_at, &visit.now)) " by " (words::taker(&view.set_by)) } }
            }
            (Control { label: "Remove", post: post.with("scope", scope).with("owner", owner), off: None }.button("small"))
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

/// Returns what to tell the person.
pub async fn change(visit: &Visit, is_removal: bool) -> Result<String> {
    let (controller, person) = (&visit.controller, &Caller::Person);
    let field = |name| visit.query.get(name).unwrap_or_default();
    let (name, owner) = (field("name").trim().parse()?, field("owner").trim());
    let target = match field("scope") {
        "project" if is_removal => SecretTarget::Project(owner.parse()?),
        "thread" => SecretTarget::Thread(owner.parse()?),
        "box" => SecretTarget::Box(BoxRef { name: owner.to_owned(), thread: None }),
        _ => return Err(Failure::usage("there is no such scope", "Load the page again.").into()),
    };
    let (verb, change) = if is_removal {
        ("Removed", controller.remove_secret(person, RemoveSecret { name, target }).await?)
    } else {
        let value = field("value").to_owned().into();
        ("Set", controller.set_secret(person, SetSecret { name, value, target }).await?)
    };
    Ok(format!("{verb} {}. {}", change.secret.name, change.notes.join(" ")))
}
