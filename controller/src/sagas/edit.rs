//! Changes a snapshot's name, note or keep. The label is written first and the record after, so a
//! lost database loses no keep that was acknowledged.

use anyhow::Result;
use bb_box_protocol::api::{EditPlan, Report};
use bb_box_protocol::model::{BoxId, SnapshotLabel};
use bb_box_protocol::wire::command::{Command, Outcome};
use serde::{Deserialize, Serialize};

use super::{Context, Next, Saga};
use crate::records::SnapshotRecord;

#[derive(Clone, Serialize, Deserialize)]
pub struct Edit {
    label: SnapshotLabel,
    remarks: Vec<String>,
}

impl Edit {
    pub fn begin(plan: EditPlan, cx: &Context) -> Result<Self> {
        let EditPlan { snapshot, name, note, kept_until, remarks } = plan;
        Ok(Self {
            label: SnapshotLabel {
                name,
                note,
                kept_until,
                ..cx.records.get_snapshot(&snapshot.id)?.label
            },
            remarks,
        })
    }
}

impl Saga for Edit {
    fn subject(&self) -> &BoxId {
        &self.label.source.id
    }

    fn step(&self, _: &Context) -> Result<(Command, String)> {
        Ok((
            Command::Relabel { label: self.label.clone() },
            "Writing the snapshot's label".to_owned(),
        ))
    }

    fn advance(&mut self, outcome: Outcome, cx: &Context) -> Result<Next> {
        if let Err(failure) = outcome {
            return Ok(Next::Failed(failure.during("the snapshot's label was not written")));
        }
        let (record, name) = (cx.records.get_snapshot(&self.label.id)?, &self.label.name);
        let (event, text) = match self.label.kept_until {
            _ if record.label.name != *name => {
                ("snapshot-renamed", format!("Renamed \"{}\" to \"{name}\".", record.label.name))
            }
            Some(last) if !self.remarks.is_empty() => {
                ("snapshot-kept", format!("Kept \"{name}\" until {last}."))
            }
            None if record.label.kept_until.is_some() => {
                ("snapshot-unkept", format!("\"{name}\" is no longer kept."))
            }
            _ => ("snapshot-changed", format!("Wrote the label of \"{name}\".")),
        };
        cx.records.save_snapshot(&SnapshotRecord { label: self.label.clone(), ..record })?;
        cx.log(self.subject(), event, text)?;
        Ok(Report {
            snapshot: Some(cx.view(&self.label.id)?),
            ..cx.report(self.subject(), self.remarks.clone())?
        }
        .into())
    }
}
