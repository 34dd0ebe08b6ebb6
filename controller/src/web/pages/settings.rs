//! The settings for snapshots.

use anyhow::Result;
use bb_box_protocol::api::{OptionView, ShowConfig, ShowCosts};
use bb_box_protocol::model::{Abilities, Taking};
use maud::{Markup, html};

use super::Page;
use super::hosts::{room_line, rooms};
use crate::rules;
use crate::web::Visit;
use crate::web::query::Query;

const PREFIX: &str = "general.snapshots.";
const NUMBERS: [(&str, &str, &str); 3] = [
    ("perBox", "Snapshots per box", ""),
    ("keepDays", "Keep keeps a snapshot for", "days"),
    ("roomPercent", "Refuse new snapshots when a host’s storage is past", "% full"),
];
const SWITCHES: [(&str, &str); 3] = [
    ("agentsRestore", "Agents may restore their own boxes"),
    ("agentsMemory", "Agents may restore memory snapshots"),
    ("pictures", "Keep a picture of the screen with each snapshot"),
];

fn number(option: &OptionView, label: &str, about: &str, unit: &str) -> Markup {
    html! {
        label.setting {
            span { (label) small { (about) " It is " (option.range) "." } }
            span.value { input type="number" step="any" required name=(option.key) value=(option.value); span.unit { (unit) } }
        }
    }
}

fn holds(abilities: &Abilities) -> &'static str {
    let suspends = abilities.by_kind.values().any(|kind| kind.taking == Taking::BySuspending);
    if suspends || abilities.memory_snapshots.is_ok() {
        "the disk, or the disk and memory"
    } else {
        "the disk"
    }
}

pub async fn page(visit: &Visit) -> Result<Page> {
    let controller = &visit.controller;
    let (config, costs, rooms) = tokio::join!(
        controller.show_config(ShowConfig {}),
        controller.show_costs(ShowCosts {}),
        rooms(visit)
    );
    let (config, costs) = (config?, costs?);
    let option = |name: &str| {
        config.options.iter().find(|option| option.key.strip_prefix(PREFIX) == Some(name))
    };
    let body = html! {
        div.heading { h1 { "Settings" } }
        form.card data-post=(Query::of("action", "settings").link()) {
            header { h2 { "Snapshots" } }
            @for (name, label, unit) in NUMBERS { @if let Some(option) = option(name) { (number(option, label, &option.about, unit)) } }
            @for cost in &costs {
                @if let Some(option) = option(&format!("ceilings.{}", cost.backend)) {
                    (number(option, &format!("Ceiling on {}", cost.backend), &cost.summary, &format!("{} a month", cost.currency)))
                }
            }
            footer {
                @if costs.is_empty() { p.quiet { "None of your backends charges for snapshots." } }
                button.primary.end { "Save" }
            }
        }
        section.card {
            header { h2 { "Agents and pictures" } p.facts { "Saved at once" } }
            @for (name, label) in SWITCHES {
                @if let Some(option) = option(name) {
                    label.setting {
                        span { (label) small { (option.about) } }
                        input type="checkbox" role="switch" name=(option.key) checked[option.value == true];
                    }
                }
            }
        }
        (super::secrets::card(visit).await?)
        section.card {
            header { h2 { "Backends" } }
            ul.rows {
                @for stock in &rooms {
                    li {
                        div.about {
                            p.title { (stock.backend) " on " (stock.host) }
                            p.facts { span { "A snapshot holds " (holds(&stock.abilities)) } span { (rules::charge(stock.abilities.price.as_ref())) } }
                        }
                        (room_line(stock))
                    }
                }
            }
            @if rooms.is_empty() { p.nothing { "No host answers now." } }
        }
    };
    Ok(Page { title: "Settings".to_owned(), section: "Settings", is_live: false, body })
}
