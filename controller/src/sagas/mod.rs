//! Every change to a host is a saga: a state machine with one command for each step.
//!
//! A step's command is recorded before it is sent. Its outcome, the changes to the records and the
//! next step's command are recorded in one transaction. So after any crash there is exactly one
//! command to send again, and the agent knows whether it ran. Undoing is done by steps like any other.

mod build;
mod context;
mod delete;
mod edit;
mod layer;
mod new_box;
mod power;
mod put_back;
mod release;
mod restore;
pub mod runner;
mod take;

use anyhow::Result;
use bb_box_protocol::api::{Change, OperationRequest, Plan, Report};
use bb_box_protocol::model::{BoxId, Failure, Project, SnapshotId};
use bb_box_protocol::wire::command::{Command, Outcome};
use serde::{Deserialize, Serialize};

use self::build::Build;
pub use self::context::{Context, wrong_answer};
use self::delete::Delete;
use self::edit::Edit;
use self::new_box::NewBox;
use self::power::{Resize, Start, Stop};
use self::put_back::PutBack;
use self::release::Release;
pub use self::restore::NOT_FLUSHED;
use self::restore::Restore;
use self::take::Take;
use crate::rules::Facts;

#[enum_dispatch::enum_dispatch]
pub trait Saga {
    /// The box that it makes or changes.
    fn subject(&self) -> &BoxId;

    /// What the current step asks of the host, and how to say that to the user.
    fn step(&self, cx: &Context) -> Result<(Command, String)>;

    /// Records what the step did, and moves on.
    fn advance(&mut self, outcome: Outcome, cx: &Context) -> Result<Next>;

    /// What it needs besides its subject.
    fn also_holds(&self) -> Option<Borrowed> {
        None
    }

    /// How many of its provider's counted starts it may still need.
    fn starts_to_come(&self) -> u32 {
        0
    }

    /// A second box of its own, which may have no record yet.
    fn also_makes(&self) -> Option<&BoxId> {
        None
    }
}

pub enum Next {
    Step,
    /// The new step cannot be given up, and is tried at each sweep. The caller gets this failure.
    Stuck(Failure),
    Done(Box<Report>),
    Failed(Failure),
}

/// A new box's hold on the snapshot or build that it comes from.
pub struct Borrowed {
    pub snapshot: SnapshotId,
    /// The source box, until the copy is made.
    pub source: Option<BoxId>,
}

/// Stored by name, as are the steps inside.
#[enum_dispatch::enum_dispatch(Saga)]
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum AnySaga {
    NewBox(NewBox),
    Start(Start),
    Stop(Stop),
    Resize(Resize),
    Release(Release),
    Take(Take),
    Delete(Delete),
    Restore(Restore),
    PutBack(PutBack),
    Edit(Edit),
    Build(Build),
}

/// Writes the records that a plan starts with. `facts` are those of a box that exists already.
pub fn begin(
    plan: Plan,
    request: &OperationRequest,
    facts: Option<&Facts>,
    cx: &Context,
) -> Result<AnySaga> {
    let facts = || anyhow::Context::context(facts, "the plan has no box");
    let acquire =
        if let OperationRequest::Acquire(request) = request { Some(request) } else { None };
    let project = || acquire.and_then(|request| request.project.as_ref()).map(Project::digest);
    Ok(match plan {
        Plan::Acquire(plan) => {
            NewBox::acquire(plan, acquire.is_some_and(|request| request.spare), project(), cx)?
                .into()
        }
        Plan::Build(plan) => Build::begin(plan, cx)?.into(),
        Plan::Claim(plan) => NewBox::claim(plan, project(), cx)?.into(),
        Plan::Edit(plan) => Edit::begin(plan, cx)?.into(),
        Plan::Fork(plan) => NewBox::fork(plan, facts()?, cx)?.into(),
        Plan::Start => Start::begin(&facts()?.subject, cx)?.into(),
        Plan::Stop => Stop::begin(&facts()?.subject, cx)?.into(),
        Plan::Resize(plan) => Resize::begin(&facts()?.subject, plan).into(),
        Plan::Release(plan) => Release::begin(facts()?, plan, cx)?.into(),
        Plan::Take(plan) => Take::begin(facts()?, plan, cx)?.into(),
        Plan::PutBack(plan) => PutBack::begin(facts()?, plan, cx)?.into(),
        Plan::Delete(plan) => Delete::begin(plan, cx)?.into(),
        Plan::Restore(plan) => {
            let unflushed = matches!(request, OperationRequest::Change { change: Change::Restore(request), .. } if request.unflushed);
            Restore::begin(facts()?, plan, unflushed, cx)?.into()
        }
    })
}
