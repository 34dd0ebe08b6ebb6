//! Each host, with its room and the doctor's checks.

use std::collections::BTreeSet;

use anyhow::Result;
use bb_box_protocol::api::{CheckStatus, Examine, Finding};
use bb_box_protocol::model::{Abilities, BackendId, HostName, Room};
use futures_util::future::join_all;
use maud::{Markup, html};

use super::Page;
use crate::hosts::Host;
use crate::web::{Visit, words};

/// A backend on a host.
pub struct Stock {
    pub host: HostName,
    pub backend: BackendId,
    pub abilities: Abilities,
    room: Option<Room>,
}

pub async fn rooms(visit: &Visit) -> Vec<Stock> {
    let hosts = visit.controller.hosts.all();
    let stock = async |host: &Host, (backend, abilities): (BackendId, Abilities)| Stock {
        host: host.name.clone(),
        room: host.room(&backend).await.ok(),
        backend,
        abilities,
    };
    let asked: Vec<_> = hosts
        .iter()
        .flat_map(|host| host.backends().into_iter().map(|offer| stock(host, offer)))
        .collect();
    join_all(asked).await
}

pub fn room_line(stock: &Stock) -> Markup {
    html! {
        div.room {
            @if let Some(room) = stock.room {
                progress value=(room.used.0) max=(room.capacity.0) aria-label=(format!("Storage of {}", stock.backend)) {}
                small { (room.used) " of " (room.capacity) @if let Some(percent) = room.metadata_percent { ", metadata " (percent) "%" } }
            } @else {
                small.amber { "Its storage could not be read." }
            }
        }
    }
}

/// What needs the person comes first.
fn checks<'a>(findings: impl Iterator<Item = &'a Finding>) -> Markup {
    let rank = |finding: &Finding| match finding.status {
        CheckStatus::Fail => (0, "bad"),
        CheckStatus::Warn => (1, "warn"),
        CheckStatus::Ok => (2, "good"),
        CheckStatus::Skipped => (3, "idle"),
    };
    let mut findings: Vec<_> = findings.collect();
    findings.sort_by_key(|finding| rank(finding).0);
    html! {
        ul.checks {
            @for finding in findings {
                li {
                    span.state.(rank(finding).1) { (finding.status) }
                    strong { (finding.name) }
                    span { (words::with_code(&finding.detail)) @if let Some(fix) = &finding.fix { small { (words::with_code(fix)) } } }
                }
            }
        }
    }
}

pub async fn page(visit: &Visit) -> Result<Page> {
    let (findings, rooms) =
        tokio::join!(visit.controller.examine(Examine::default()), rooms(visit));
    let findings = findings?;
    let names: BTreeSet<_> = findings.iter().filter_map(|finding| finding.host.as_ref()).collect();
    let body = html! {
        div.heading { h1 { "Hosts" } a.button data-stay href=(visit.query.link()) { "Check again" } }
        @for name in names {
            @let is_online = visit.controller.hosts.if_online(name).is_some();
            section.card id=(format!("host-{name}")) {
                header { h2 { (name) } @if is_online { span.state.good { "online" } } @else { span.state.bad { "offline" } } }
                ul.rows {
                    @for stock in rooms.iter().filter(|stock| stock.host == *name) {
                        li { div.about { p.title { (stock.backend) } p.facts { @for kind in &stock.abilities.kinds { span { (kind) } } } } (room_line(stock)) }
                    }
                }
                (checks(findings.iter().filter(|finding| finding.host.as_ref() == Some(name))))
            }
        }
        section.card #install {
            header { h2 { "This install" } }
            (checks(findings.iter().filter(|finding| finding.host.is_none())))
        }
    };
    Ok(Page { title: "Hosts".to_owned(), section: "Hosts", is_live: false, body })
}
