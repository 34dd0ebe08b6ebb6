//! Start, stop and resize. Each is a command that can be repeated.

use anyhow::Result;
use bb_box_protocol::api::{BoxState, ResizePlan};
use bb_box_protocol::model::{BoxId, BoxLabel, Failure, Size};
use bb_box_protocol::wire::command::{Command, Outcome, StopManner};
use serde::{Deserialize, Serialize};

use super::{Context, Next, Saga};
use crate::records::BoxRecord;

#[derive(Clone, Serialize, Deserialize)]
pub struct Start {
    id: BoxId,
}

impl Start {
    pub fn begin(subject: &BoxRecord, cx: &Context) -> Result<Self> {
        cx.set_state(subject.id(), BoxState::Starting)?;
        Ok(Self { id: subject.id().clone() })
    }
}

impl Saga for Start {
    fn subject(&self) -> &BoxId {
        &self.id
    }

    fn starts_to_come(&self) -> u32 {
        1
    }

    fn step(&self, cx: &Context) -> Result<(Command, String)> {
        Ok((cx.start_command(&self.id, false)?, "Starting the box".to_owned()))
    }

    fn advance(&mut self, outcome: Outcome, cx: &Context) -> Result<Next> {
        match cx.record_start(&self.id, outcome)? {
            Ok(notes) => {
                cx.log(&self.id, "started", "Started.")?;
                Ok(cx.report(&self.id, notes)?.into())
            }
            Err(failure) => {
                cx.log(&self.id, "start-failed", format!("Did not start: {failure}."))?;
                Ok(Next::Failed(failure.during("the box did not start")))
            }
        }
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Stop {
    id: BoxId,
}

impl Stop {
    pub fn begin(subject: &BoxRecord, cx: &Context) -> Result<Self> {
        cx.set_state(subject.id(), BoxState::Stopping)?;
        Ok(Self { id: subject.id().clone() })
    }
}

impl Saga for Stop {
    fn subject(&self) -> &BoxId {
        &self.id
    }

    fn step(&self, _: &Context) -> Result<(Command, String)> {
        Ok((
            Command::Stop { id: self.id.clone(), manner: StopManner::Shutdown, before: None },
            "Shutting the box down".to_owned(),
        ))
    }

    fn advance(&mut self, outcome: Outcome, cx: &Context) -> Result<Next> {
        if let Err(failure) = outcome {
            cx.mark_failed(&self.id, &failure)?;
            cx.log(&self.id, "stop-failed", format!("Did not stop: {failure}."))?;
            return Ok(Next::Failed(failure.during("the box did not stop")));
        }
        cx.set_state(&self.id, BoxState::Stopped)?;
        cx.log(&self.id, "stopped", "Stopped.")?;
        Ok(cx.report(&self.id, Vec::new())?.into())
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Resize {
    id: BoxId,
    size: Size,
    /// Why the old size is being put back. A resize that failed may have half happened.
    failed: Option<Failure>,
}

impl Resize {
    pub fn begin(subject: &BoxRecord, plan: ResizePlan) -> Self {
        Self { id: subject.id().clone(), size: plan.to, failed: None }
    }
}

impl Saga for Resize {
    fn subject(&self) -> &BoxId {
        &self.id
    }

    fn step(&self, cx: &Context) -> Result<(Command, String)> {
        let old = cx.records.get_box(&self.id)?.label;
        let label = if self.failed.is_some() { old } else { BoxLabel { size: self.size, ..old } };
        Ok((Command::Resize { label }, "Resizing the box".to_owned()))
    }

    fn advance(&mut self, outcome: Outcome, cx: &Context) -> Result<Next> {
        if let Some(failure) = self.failed.take() {
            return Ok(Next::Failed(failure.during("the box was not resized")));
        }
        if let Err(failure) = outcome {
            self.failed = Some(failure);
            return Ok(Next::Step);
        }
        if cx.records.get_box(&self.id)?.label.size != self.size {
            cx.change_box(&self.id, |record| record.label.size = self.size)?;
            cx.log(&self.id, "resized", format!("Resized to {}.", self.size))?;
        }
        Ok(cx.report(&self.id, Vec::new())?.into())
    }
}
