//! The decision at each boot: the same machine, a copy, or too soon to tell.

use anyhow::{Context, Result};
use bb_box_protocol::model::Verdict;

use super::marker::Marker;
use super::{ARMED, Evidence, MARKER, PENDING, SWITCH, Source, VERDICT, reset};
use crate::Root;
use crate::root::Style;

/// Decides, resets if this is a copy, and records the verdict. The text says why a reset failed.
pub fn decide(root: &Root, evidence: &Evidence) -> (Verdict, String) {
    let (verdict, why) = match act(root, evidence) {
        Ok(verdict) => (verdict, String::new()),
        Err(error) => (Verdict::Failed, format!("{error:#}")),
    };
    match root.write(VERDICT, format!("{verdict}\n"), Style::EACH_BOOT) {
        Ok(()) => (verdict, why),
        Err(error) => (Verdict::Failed, format!("{error:#}")),
    }
}

fn act(root: &Root, evidence: &Evidence) -> Result<Verdict> {
    let pending = root.exists(PENDING)?;
    if !pending && !root.exists(SWITCH)? {
        return Ok(Verdict::Off);
    }
    let marker = Marker::load(root);
    let source = match &marker {
        Ok(Some(marker)) => marker.source,
        _ if evidence.value.is_some() => Source::Value,
        _ => Source::Eth,
    };
    let why = match marker {
        _ if pending => "an earlier reset was cut short",
        Ok(Some(marker)) if marker.matches(evidence) == Some(true) => {
            return keep(root, marker, evidence);
        }
        Ok(Some(_)) if source == Source::Value => "its identity value is not the marker's",
        Ok(Some(_)) => "none of its network cards is in the marker",
        _ if !root.exists(ARMED)? => return Ok(Verdict::Unarmed),
        Ok(None) => "its marker is missing",
        Err(_) => "its marker is unreadable",
    };
    match Marker::new(None, source, evidence) {
        Some(own) => reset::run(root, why, &own).map(|()| Verdict::Reset),
        None => Ok(Verdict::Unknown),
    }
}

fn keep(root: &Root, mut marker: Marker, evidence: &Evidence) -> Result<Verdict> {
    if marker.source != Source::Value {
        let new: Vec<_> = evidence
            .cards
            .iter()
            .filter(|card| !marker.evidence.cards.contains(card))
            .cloned()
            .collect();
        if !new.is_empty() {
            marker.evidence.cards.extend(new);
            marker.save(root)?;
        }
    }
    // A copy that restarts between its reset and its hand-over has still reset.
    Ok(if marker.box_id.is_some() { Verdict::Kept } else { Verdict::Reset })
}

pub fn last_verdict(root: &Root) -> Verdict {
    let text = root.read_text(VERDICT).ok().flatten();
    text.and_then(|text| text.trim().parse().ok()).unwrap_or(Verdict::None)
}

/// Switches the check on, as in every image. Nothing resets until the disk is armed.
pub fn enable(root: &Root) -> Result<()> {
    root.write(SWITCH, "", Style::DURABLE)
}

/// Marks the disk as this box's, on this machine.
pub fn arm(root: &Root, box_id: &str, source: Source, evidence: &Evidence) -> Result<()> {
    let marker = Marker::new(Some(box_id), source, evidence);
    // The marker goes first: armed without one, the box would take itself for a copy.
    marker.context("there is no network card or value to name in the marker")?.save(root)?;
    enable(root)?;
    root.write(ARMED, "", Style::DURABLE)
}

pub fn unarm(root: &Root) -> Result<()> {
    root.remove([ARMED])?;
    root.remove([MARKER])
}
