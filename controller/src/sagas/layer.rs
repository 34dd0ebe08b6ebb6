//! What an acquire and a build share: the disk that an image starts from, and running its scripts.

use anyhow::Result;
use bb_box_protocol::api::BoxState;
use bb_box_protocol::model::{BoxId, BoxLabel, Failure, ImageName, Layer};
use bb_box_protocol::wire::command::{Command, Done, Outcome, Ran, Source};
use jiff::SignedDuration;

use super::context::wrong_answer;
use super::{Borrowed, Context};
use crate::images::scripts;

/// Uses this close together say nothing new, so a busy image costs an acquire no write.
const SAME_USE: SignedDuration = SignedDuration::from_hours(1);

pub fn source_of(label: &BoxLabel) -> Source {
    let build = label.image.as_ref().and_then(|image| image.build.clone());
    build.map_or(Source::StandardImage, Source::Snapshot)
}

pub fn hold_on_source(label: &BoxLabel) -> Option<Borrowed> {
    Some(Borrowed { snapshot: label.image.as_ref()?.build.clone()?, source: None })
}

pub fn ran_of(outcome: Outcome) -> Result<Ran, Failure> {
    if let Done::Ran(ran) = outcome? { Ok(*ran) } else { Err(wrong_answer()) }
}

/// Whether a layer's script worked. The failure leaves its output out.
pub fn judge(layer: &Layer, ran: &Ran) -> Result<(), Failure> {
    let Layer { of, seconds, .. } = layer;
    let why = match ran.status {
        Some(0) => return Ok(()),
        Some(_) if ran.stdout == scripts::INTERRUPTED => {
            return Err(Failure::later(format!("{of}'s script was interrupted"), "Try again."));
        }
        Some(status) => format!("ended with status {status}"),
        None => format!("was ended at its time limit of {seconds} s"),
    };
    Err(Failure::failed(
        format!("{of}'s script {why}"),
        "Mend it with `bb-box image try`, and set it again. `--image standard` gives a box without a project's script.",
    ))
}

impl Context<'_> {
    pub fn layer_step(&self, id: &BoxId, layer: &Layer) -> Result<(Command, String)> {
        let command = scripts::layer(&self.records.get_box(id)?, layer);
        Ok((command, format!("Running {}'s script", layer.of)))
    }

    /// Records a start after which the box is still nobody's to use.
    pub fn record_early_start(
        &self,
        id: &BoxId,
        outcome: Outcome,
    ) -> Result<Result<Vec<String>, Failure>> {
        let started = self.record_start(id, outcome)?;
        self.set_state(id, BoxState::Acquiring).map(|()| started)
    }

    /// Counts a new box towards baking its image and those under it.
    pub fn note_use(&self, id: &BoxId) -> Result<()> {
        let (record, now) = (self.records.get_box(id)?, self.time());
        let Some(host) = self.controller.hosts.if_online(&record.host) else { return Ok(()) };
        let (name, kind) = (record.label.image.unwrap_or_default().name, record.label.kind);
        let abilities = host.abilities(&record.backend).ok();
        let below = abilities.and_then(|abilities| abilities.of_kind(&kind).layer);
        let mut used = vec![(name, kind.clone()), (ImageName::standard(), kind)];
        used.dedup();
        used.extend(below.map(|layer| (ImageName::standard(), layer.on)));
        let wants_first_build =
            host.base_images.lock().get(&record.backend).is_some_and(|base| base.wants_first_build);
        let may_bake = wants_first_build || used.len() > 1;
        for (image, kind) in used {
            let mut slot =
                self.records.slot((&record.host, &record.backend), &image, &kind, now)?;
            if matches!(slot.uses[..], [older, _] if now.duration_since(older) < SAME_USE) {
                continue;
            }
            slot.uses = slot.uses.last().copied().into_iter().chain([now]).collect();
            self.records.save_slot(&slot)?;
            if may_bake && slot.build.is_none() {
                host.ask_for_sweep();
            }
        }
        Ok(())
    }
}
