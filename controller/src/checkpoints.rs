//! The checkpoint before a command, which no newer one replaces while that command runs. Holds are in
//! memory only, as a command's session ends with the controller.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use bb_box_protocol::api::{Change, Check, HoldCheckpoint, OperationRequest, Report, TakeRequest};
use bb_box_protocol::model::{Failure, OperationId, SnapshotId};
use parking_lot::Mutex;

use crate::{Caller, Controller};

/// By the take, which has no snapshot until it is planned. Lock it after the database, never before.
#[derive(Default)]
pub struct Checkpoints(Mutex<BTreeMap<OperationId, Option<SnapshotId>>>);

/// Holds a checkpoint while it lives.
pub struct Hold(Arc<Controller>, OperationId);

impl Drop for Hold {
    fn drop(&mut self) {
        self.0.checkpoints.0.lock().remove(&self.1);
    }
}

impl Checkpoints {
    /// Called as any take is recorded, so that the next one in line already finds the hold.
    pub fn note_take(&self, take: &OperationId, snapshot: &SnapshotId) {
        self.0.lock().entry(take.clone()).and_modify(|held| *held = Some(snapshot.clone()));
    }

    pub fn held(&self) -> Vec<SnapshotId> {
        self.0.lock().values().flatten().cloned().collect()
    }
}

impl Controller {
    pub(crate) async fn hold_checkpoint(
        self: &Arc<Self>,
        caller: &Caller,
        HoldCheckpoint { r#box, for_rollback }: HoldCheckpoint,
    ) -> Result<(Report, Hold)> {
        let change = Change::Take(TakeRequest { checkpoint: true, ..Default::default() });
        let take = self.new_call(OperationRequest::Change { r#box, change });
        let hold = Hold(Arc::clone(self), caller.own_id(take.id.clone()));
        self.checkpoints.0.lock().insert(hold.1.clone(), None);
        let report = self.operate(caller, take).await?;
        if for_rollback {
            let request = OperationRequest::rollback_to(report.snapshot()?);
            self.check(caller, Check { request }).await.map_err(|error| {
                Failure::from(error)
                    .during("the command was not run, as it could not be rolled back")
            })?;
        }
        Ok((report, hold))
    }
}
