//! Deletes the builds of a backend or a host that is about to be removed. No sweep reaches them later.

use std::sync::Arc;

use anyhow::Result;
use bb_box_protocol::api::{BoxState, Change, Finding, Upkeep};

use crate::records::BoxRecord;
use crate::{Caller, Controller};

impl Controller {
    /// Returns a warning for each that stays: a provider that is out of reach must not stop its removal.
    pub(crate) async fn drop_builds(
        self: &Arc<Self>,
        is_leaving: impl Fn(&BoxRecord) -> bool,
    ) -> Result<Vec<Finding>> {
        let builds = self.database.write(|records| {
            let mut builds = Vec::new();
            for source in records.all_boxes()?.into_iter().filter(&is_leaving) {
                if source.is_for_build() && source.state == BoxState::Released {
                    let slots = records.slots_on(&source.host, &source.backend)?;
                    slots.iter().try_for_each(|slot| records.remove_slot(slot))?;
                    let own = records.snapshots_of(source.id())?.into_iter();
                    builds
                        .extend(own.filter(|it| it.exists()).map(|it| (source.clone(), it.label)));
                }
            }
            Ok(builds)
        })?;
        let mut warnings = Vec::new();
        for (source, label) in builds {
            let task = Upkeep::DropBuild(label.id.clone());
            let call = self.new_call(crate::sweep::change(source.id(), Change::Upkeep { task }));
            let why = match self.hosts.if_online(&source.host) {
                Some(_) => self.operate(&Caller::Person, call).await.err().map(|it| it.to_string()),
                None => Some("its host does not answer".to_owned()),
            };
            // The sweep may have been quicker.
            let stays = self.database.read(|records| records.snapshot_if_any(&label.id))?;
            if let Some(why) = why.filter(|_| stays.is_some()) {
                let detail =
                    format!("{} ({}) stays on {}: {why}.", label.name, label.id, source.backend);
                let fix = "Delete it there, or add the backend again, and the sweep will.";
                let warning = Finding::warn("images", "Images", detail, fix);
                warnings.push(Finding { host: Some(source.host), ..warning });
            }
        }
        Ok(warnings)
    }
}
