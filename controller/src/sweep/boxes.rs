//! Settles a box's record by its guest. No operation is working on the box.

use anyhow::{Context, Result};
use bb_box_protocol::api::{BoxState, Upkeep};
use bb_box_protocol::model::{BoxLabel, Owner};
use bb_box_protocol::wire::link::{HeldGuest, Power};
use jiff::SignedDuration;

use super::{Holding, Pass};
use crate::records::BoxRecord;

/// A box that goes down this often in a minute is left down.
const REVIVALS_PER_MINUTE: usize = 5;

impl Pass<'_> {
    /// Makes a record from labels. Snapshots without a guest are those of a released box.
    pub(super) fn adopt_box(&mut self, holding: &Holding) -> Result<()> {
        let newest = holding
            .snapshots
            .iter()
            .max_by_key(|held| held.label.taken_at)
            .map(|held| &held.label.source);
        let label = holding
            .guest
            .as_ref()
            .map(|guest| &guest.label)
            .or(newest)
            .context("the host holds nothing of the box")?;
        let record = BoxRecord {
            since: self.now,
            outside_rollbacks: holding.outside_rollbacks.clone(),
            unmarked: label.owner == Owner::Spare || !self.config.resets_identity_on(self.backend),
            ..BoxRecord::new(
                label.clone(),
                self.host.clone(),
                self.backend.clone(),
                BoxState::Released,
            )
        };
        self.records.save_box(&record)?;
        self.settle_box(record, holding.guest.clone())
    }

    pub(super) fn settle_box(
        &mut self,
        mut record: BoxRecord,
        guest: Option<HeldGuest>,
    ) -> Result<()> {
        use BoxState::*;

        let before = record.clone();
        let power = guest.as_ref().map(|guest| guest.power);
        let is_admitted = guest.as_ref().is_some_and(|guest| guest.admitted);
        if let Some(guest) = guest {
            record.label = self.under_free_name(&record, guest.label.clone())?;
            if record.label != guest.label {
                self.due.push((record.id().clone(), Upkeep::Relabel));
            }
            record.address = guest.address.or(record.address);
        }
        let change = match (record.state, power) {
            (Gone | Released, None)
            | (Ready, Some(Power::Running))
            | (Stopped, Some(Power::Off | Power::Halted))
            | (Failed, Some(_)) => None,
            (Releasing, None) => Some((Released, "released", "Found released.")),
            (_, None) => Some((Gone, "gone", "Its host no longer has it.")),
            (Ready, Some(Power::Off)) => Some((Stopped, "stopped", "Powered off from inside.")),
            (Ready, Some(Power::Halted)) => self.revive(&mut record)?,
            // A stopped box can be started with its provider's own tools, or as its host boots.
            (state, Some(Power::Running))
                if state != Stopped && !is_admitted && record.label.forked_from.is_some() =>
            {
                Some((
                    Failed,
                    "found",
                    "Found half started, and may be a fork that was never checked. Release it, or start it if it has worked before.",
                ))
            }
            (_, Some(Power::Running)) => Some((Ready, "found", "Found running on its host.")),
            (_, Some(_)) => Some((Stopped, "found", "Found stopped on its host.")),
        };
        if let Some((state, _, text)) = change {
            record.enter(state, self.now);
            record.problem = (state == Failed).then(|| text.trim_end_matches('.').to_owned());
        }
        // Its start was cut off before its admission.
        if record.state == Ready && power == Some(Power::Running) && !is_admitted {
            self.due.push((record.id().clone(), Upkeep::Revive));
        }
        if record != before {
            self.records.save_box(&record)?;
        }
        change.map_or(Ok(()), |(_, event, text)| self.log(record.id(), event, text))
    }

    /// While a box was unrecorded, another may have been given its name.
    fn under_free_name(&self, record: &BoxRecord, label: BoxLabel) -> Result<BoxLabel> {
        let namesakes = self.records.boxes_named(&label.owner, label.name.as_str())?;
        let is_rival =
            |other: &BoxRecord| other.id() != record.id() && other.state != BoxState::Released;
        let Some(mut rival) = namesakes.into_iter().find(is_rival) else { return Ok(label) };
        if rival.state == BoxState::Gone {
            rival.enter(BoxState::Released, self.now);
            return self.records.save_box(&rival).map(|()| label);
        }
        Ok(BoxLabel { name: format!("found-{}", label.id).parse()?, ..label })
    }

    fn revive(
        &mut self,
        record: &mut BoxRecord,
    ) -> Result<Option<(BoxState, &'static str, &'static str)>> {
        record
            .revived_at
            .retain(|time| self.now.duration_since(*time) < SignedDuration::from_mins(1));
        // An earlier sweep may have found the same fall, and been unable to start the box.
        if record.revived_at.last().is_some_and(|counted| *counted > record.since) {
            self.due.push((record.id().clone(), Upkeep::Revive));
            return Ok(None);
        }
        if record.revived_at.len() >= REVIVALS_PER_MINUTE {
            return Ok(Some((
                BoxState::Failed,
                "went-down",
                "It keeps going down, so it is left down. Restore it, or start it to try again.",
            )));
        }
        record.revived_at.push(self.now);
        self.due.push((record.id().clone(), Upkeep::Revive));
        self.log(
            record.id(),
            "went-down",
            "It went down, as at a reboot of it or its host, and is started again.",
        )
        .map(|()| None)
    }
}
