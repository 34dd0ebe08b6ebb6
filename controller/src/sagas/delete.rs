//! Deletes a snapshot. Its record goes only when the host confirms that it is gone.

use anyhow::Result;
use bb_box_protocol::api::{DeletePlan, Report, SnapshotState, SnapshotView};
use bb_box_protocol::model::{BoxId, SnapshotId};
use bb_box_protocol::wire::command::{Command, Outcome};
use serde::{Deserialize, Serialize};

use super::{Context, Next, Saga};

#[derive(Clone, Serialize, Deserialize)]
pub struct Delete {
    source: BoxId,
    id: SnapshotId,
}

impl Delete {
    pub fn begin(DeletePlan { snapshot, why }: DeletePlan, cx: &Context) -> Result<Self> {
        let source = cx.records.get_snapshot(&snapshot.id)?.label.source.id;
        cx.records.set_snapshot_state(&snapshot.id, SnapshotState::BeingDeleted, cx.time())?;
        why.map(|why| {
            cx.log(&source, "snapshot-due", format!("\"{}\" goes, as {why}.", snapshot.name))
        })
        .transpose()?;
        Ok(Self { source, id: snapshot.id })
    }
}

impl Saga for Delete {
    fn subject(&self) -> &BoxId {
        &self.source
    }

    fn step(&self, _: &Context) -> Result<(Command, String)> {
        Ok((Command::DeleteSnapshot { id: self.id.clone() }, "Deleting the snapshot".to_owned()))
    }

    fn advance(&mut self, outcome: Outcome, cx: &Context) -> Result<Next> {
        let deleted = SnapshotView { state: SnapshotState::Deleted, ..cx.view(&self.id)? };
        cx.record_delete(&self.id, &outcome)?;
        Ok(match outcome {
            Ok(_) => {
                Report { snapshot: Some(deleted), ..cx.report(&self.source, Vec::new())? }.into()
            }
            Err(failure) => Next::Failed(failure.during("the snapshot was not deleted")),
        })
    }
}
