//! The dialogs that bring a snapshot to a host: from a file, or from another host.

use anyhow::Result;
use axum::body::Body;
use bb_box_protocol::api::{
    BoxRef, Destination, HostState, LOCAL_HOST, ListHosts, MoveSnapshot, SnapshotView,
};
use bb_box_protocol::model::{Failure, HostName};
use maud::{Markup, html};

use super::boxes::choice;
use super::{Dialog, Task, quoted, text_field};
use crate::contents::http::import_from;
use crate::web::Visit;
use crate::web::actions::Outcome;
use crate::{Caller, rules};

/// The fields, and what they hold. `source` is not offered.
async fn destination(
    visit: &Visit,
    source: Option<&HostName>,
) -> Result<(Markup, Result<Destination, Failure>)> {
    let mut hosts = visit.controller.list_hosts(ListHosts {}).await?;
    hosts.retain(|host| {
        host.state == HostState::Online && !host.draining && Some(&host.name) != source
    });
    hosts.sort_by_key(|host| host.name.as_str() != LOCAL_HOST);
    let asked = hosts.iter().find(|host| Some(host.name.as_str()) == visit.query.get("host"));
    let Some(chosen) = asked.or(hosts.first()).map(|host| host.name.clone()) else {
        let none =
            Failure::refused("there is no host to take it", "Add one with `bb-box host add`.");
        return Ok((html! {}, Err(none)));
    };
    let options: Vec<_> =
        hosts.iter().map(|host| (host.name.to_string(), host.name.to_string())).collect();
    let fields = html! {
        (choice("Host", "host", &options, chosen.as_str()))
        (text_field("Listed under", "name", visit.query.get("name"), "Made up, if you leave it empty"))
    };
    let to = visit.query.checked("name").map(|name| Destination {
        host: Some(chosen),
        backend: None,
        name,
    });
    Ok((fields, to))
}

pub fn arrived(verb: &str, view: &SnapshotView) -> String {
    format!("{verb} “{}”. It is on the Snapshots tab, under {}.", view.name, view.r#box)
}

pub async fn import(visit: &Visit) -> Result<Dialog> {
    let (fields, to) = destination(visit, None).await?;
    Ok(Dialog {
        title: "Import a snapshot".to_owned(),
        // With no name, as the page's script sends the file apart from the fields.
        fields: html! { label.field { span { "Exported file" } input type="file"; } (fields) },
        plan: html! { ul {
            li { "It stays until you delete it. To use it, fork it." }
            li { "Its checksum finds damage, and is no signature. Fork only what you would run." }
        } },
        submit: "Import".to_owned(),
        refusal: to.err(),
        task: Some(Task::AwaitFile),
        ..Dialog::default()
    })
}

/// Runs the dialog above, whose fields are in the query.
pub async fn upload(visit: &Visit, file: Body) -> Result<Outcome> {
    let to = || {
        Ok(Destination {
            host: visit.query.checked("host")?,
            backend: None,
            name: visit.query.checked("name")?,
        })
    };
    Ok(match import_from(file, &visit.controller, &Caller::Person, to()).await {
        Ok(view) => Outcome::Done(arrived("Imported", &view)),
        Err(error) => import(visit).await?.show(visit, Some(&error.into())),
    })
}

pub async fn r#move(visit: &Visit) -> Result<Dialog> {
    let (snapshot, source) = visit.snapshot()?;
    let (fields, to) = destination(visit, Some(&source.host)).await?;
    let r#box = BoxRef { name: source.id().to_string(), thread: None };
    let checked = async {
        let call = MoveSnapshot { r#box, snapshot: snapshot.id().to_string(), to: to? };
        let (_, facts) = visit
            .controller
            .facts_for_reading(&Caller::Person, &call.r#box, &call.snapshot)
            .await?;
        rules::contents::movable(&facts, &call.snapshot, &call.to)?;
        Ok::<_, Failure>(call)
    }
    .await;
    Ok(Dialog {
        title: format!("Move {}", quoted(&snapshot)),
        fields,
        plan: html! { ul {
            li { "It is deleted from " (source.host) " once its copy is verified. It can then be forked, and can no longer restore " (source.label.name) "." }
            li { "All of it is sent, which can take minutes. A move that is cut goes on when you repeat it." }
        } },
        submit: "Move".to_owned(),
        refusal: checked.as_ref().err().cloned(),
        task: checked.ok().map(Task::Move),
        ..Dialog::default()
    })
}
