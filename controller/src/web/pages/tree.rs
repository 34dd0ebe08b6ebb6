//! The card that draws how a box's snapshots, restores and forks descend from each other.

use std::collections::BTreeSet;

use anyhow::Result;
use bb_box_protocol::api::{BoxRef, ShowTree, TreeNode};
use maud::{Markup, html};

use crate::Caller;
use crate::records::BoxRecord;
use crate::web::query::Query;
use crate::web::{Visit, words};

fn row(visit: &Visit, record: &BoxRecord, node: &TreeNode, is_last: bool) -> Markup {
    let is_own = node.box_id == *record.id();
    let link = html! { a href=(Query::of("box", &node.box_id).link()) { (node.r#box) } };
    let is_first = node.parent.is_none() || node.branches;
    html! {
        li.now[node.snapshot.is_none()].own[is_own].first[is_first].last[is_last] {
            @for column in 1..=node.column { i.rail.turn[node.branches && column == node.column] {} }
            i.dot {}
            p {
                @if let Some(snapshot) = &node.snapshot {
                    bdi { (snapshot.name.as_str()) }
                    span.quiet { " " (words::when(snapshot.taken_at, &visit.now)) @if !is_own { ", of " (link) } }
                } @else {
                    strong { @if is_own { (node.r#box) } @else { (link) } } span.quiet { " now" }
                }
            }
        }
    }
}

/// A single line says no more than the list of snapshots does, and is left out.
pub async fn card(visit: &Visit, record: &BoxRecord) -> Result<Markup> {
    let r#box = BoxRef { name: record.id().to_string(), thread: None };
    let nodes = visit.controller.show_tree(&Caller::Person, ShowTree { r#box }).await?;
    let parents: BTreeSet<_> = nodes.iter().filter_map(|node| node.parent.as_ref()).collect();
    let has_child = |node: &TreeNode| node.snapshot.iter().any(|it| parents.contains(&it.id));
    Ok(html! {
        @if nodes.iter().any(|node| node.branches || node.box_id != *record.id()) {
            section.card #tree {
                header { h2 { "Tree" } }
                ol.tree { @for node in &nodes { (row(visit, record, node, !has_child(node))) } }
            }
        }
    })
}
