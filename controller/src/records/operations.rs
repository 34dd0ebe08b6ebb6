//! Operation records: a saga's state, and the command of its current step.

use anyhow::Result;
use bb_box_protocol::api::{BuildPlan, OperationRequest, Purpose, Standing};
use bb_box_protocol::host::stored;
use bb_box_protocol::model::{BoxId, Failure, HostName, OperationId};
use bb_box_protocol::wire::command::Envelope;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Records;
use crate::rules::Needs;
use crate::sagas::{AnySaga, Saga};

/// An unfinished operation.
#[derive(Clone, Serialize, Deserialize)]
pub struct Operation {
    pub id: OperationId,
    pub request: OperationRequest,
    pub host: HostName,
    pub saga: AnySaga,
    pub needs: Needs,
    pub pending: Pending,
}

impl Operation {
    /// Its subject, and any other box that it makes.
    pub fn boxes(&self) -> impl Iterator<Item = &BoxId> {
        std::iter::once(self.saga.subject()).chain(self.saga.also_makes())
    }

    /// What it builds, if it is a build and no try.
    pub fn baking(&self) -> Option<&BuildPlan> {
        let AnySaga::Build(build) = &self.saga else { return None };
        Some(build.plan()).filter(|plan| matches!(plan.purpose, Purpose::Bake { .. }))
    }
}

/// The step that is recorded and has no outcome yet.
#[derive(Clone, Serialize, Deserialize)]
pub struct Pending {
    pub envelope: Envelope,
    pub progress: String,
    /// Why the last try failed, for a step that must be tried until it works.
    pub stuck: Option<Failure>,
}

/// What is left of a finished operation, so that a repeat of its call gets the same answer.
#[derive(Serialize, Deserialize)]
pub struct Ended {
    pub request: OperationRequest,
    pub standing: Standing,
}

impl Records<'_> {
    pub fn save_operation(&self, operation: &Operation) -> Result<()> {
        self.execute(
            "REPLACE INTO operations VALUES (?, NULL, ?)",
            (operation.id.as_str(), stored::encode(operation)?),
        )
    }

    pub fn end_operation(
        &self,
        operation: &Operation,
        standing: Standing,
        now: Timestamp,
    ) -> Result<()> {
        let ended = Ended { request: operation.request.clone(), standing };
        self.execute(
            "REPLACE INTO operations VALUES (?, ?, ?)",
            (operation.id.as_str(), now.as_second(), stored::encode(&ended)?),
        )
    }

    pub fn unfinished_operations(&self) -> Result<Vec<Operation>> {
        self.select("SELECT record FROM operations WHERE ended_at IS NULL", [])
    }

    pub fn unfinished_operation(&self, id: &OperationId) -> Result<Option<Operation>> {
        Ok(self
            .select(
                "SELECT record FROM operations WHERE id = ? AND ended_at IS NULL",
                [id.as_str()],
            )?
            .pop())
    }

    pub fn ended_operation(&self, id: &OperationId) -> Result<Option<Ended>> {
        Ok(self
            .select(
                "SELECT record FROM operations WHERE id = ? AND ended_at IS NOT NULL",
                [id.as_str()],
            )?
            .pop())
    }

    pub fn forget_operations_ended_before(&self, time: Timestamp) -> Result<()> {
        self.execute("DELETE FROM operations WHERE ended_at < ?", [time.as_second()])
    }
}
