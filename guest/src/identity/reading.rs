//! Reads a disk's identity without changing it, from inside the box or from its host.

use std::net::IpAddr;

use anyhow::{Context, Result};
use bb_box_protocol::model::{
    Digest, Fingerprints, ForkSafety, IdentityReading, Item, MarkerState, RESET_VERSION, Remains,
    ResetStatus, Verdict,
};

use super::marker::Marker;
use super::traces::{self, Kind};
use super::{ARMED, Evidence, PENDING, RACED, SWITCH, machine, reset};
use crate::Root;

/// More than any machine has. It bounds the work and the size of a label.
const HOST_KEY_LIMIT: usize = 24;

/// Whatever cannot be read counts against the disk.
pub fn status(root: &Root, evidence: &Evidence, boot: Verdict) -> ResetStatus {
    let marker = Marker::load(root);
    let state = match &marker {
        Err(_) => MarkerState::Unreadable,
        Ok(None) => MarkerState::Missing,
        Ok(Some(marker)) if marker.matches(evidence) != Some(true) => MarkerState::Differs,
        Ok(Some(marker)) if marker.box_id.is_none() => MarkerState::Incomplete,
        Ok(Some(_)) => MarkerState::Matches,
    };
    let marker = marker.ok().flatten();
    ResetStatus {
        version: RESET_VERSION,
        enabled: root.exists(SWITCH).unwrap_or(false),
        boot,
        marker: state,
        armed: root.exists(ARMED).unwrap_or(false),
        pending: root.exists(PENDING).unwrap_or(true),
        source: marker.as_ref().map(|marker| marker.source.to_string()),
        marker_box: marker.and_then(|marker| marker.box_id),
    }
}

fn item<T>(read: impl FnOnce() -> Result<T>) -> Item<T> {
    read().map_err(|error| format!("{error:#}"))
}

pub fn fingerprints(root: &Root) -> Item<Fingerprints> {
    item(|| {
        let machine_id = machine::id(root)?;
        let keys = machine::host_keys(root)?;
        anyhow::ensure!(
            keys.len() <= HOST_KEY_LIMIT,
            "/etc/ssh holds {} host key files",
            keys.len()
        );
        let digest = |path| Ok(Digest::of(root.read(path)?.context("an SSH host key went away")?));
        Ok(Fingerprints {
            machine_id: machine_id.map(|id| Digest::of(id.trim_ascii())),
            host_keys: keys.iter().map(digest).collect::<Result<_>>()?,
            dhcp_client_id: machine::dhcp_client_id(root)?.map(Digest::of),
        })
    })
}

pub fn fork_safety(root: &Root, evidence: &Evidence, boot: Verdict) -> ForkSafety {
    // What cannot be searched here would fail the reset of every fork.
    let searched = item(|| reset::identifying_files(root));
    ForkSafety::judge(&status(root, evidence, boot), searched.and(fingerprints(root)))
}

pub fn read(
    root: &Root,
    evidence: &Evidence,
    boot: Verdict,
    addresses: Item<Vec<IpAddr>>,
) -> IdentityReading {
    let marker = Marker::load(root).ok().flatten();
    let names_only_this_machine = |marker: Marker| {
        marker.matches(evidence) == Some(true)
            && marker.evidence.cards.iter().all(|card| evidence.cards.contains(card))
    };
    IdentityReading {
        status: status(root, evidence, boot),
        marker_is_own: marker.is_some_and(names_only_this_machine),
        fingerprints: fingerprints(root),
        remains: item(|| {
            let traces = traces::find(root)?;
            let has = |kind| traces.iter().any(|trace| trace.kind == kind);
            Ok(Remains {
                bb_credentials: has(Kind::BbCredentials),
                access_file: has(Kind::AccessFile),
                tailnet_node: has(Kind::TailnetNode),
                raced_by_login: root.exists(RACED)?,
            })
        }),
        addresses,
    }
}
