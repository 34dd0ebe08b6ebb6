//! What the BB plugin and the controller tell each other. The plugin reports what BB has, and does
//! the duties that it is given.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::BoxRef;
use crate::model::{BoxId, BoxName, Project, ThreadName};

/// Tells the controller all that BB has of its boxes.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct BbReport {
    /// Why BB's machines could not be read. The report then says nothing else.
    pub problem: Option<String>,
    pub machines: Vec<BbMachine>,
    /// The threads that hold boxes. Leave out one for which BB gave an error.
    pub threads: Vec<BbThread>,
    /// Enrolments that have failed since the last report.
    pub failures: Vec<EnrolmentFailure>,
    /// Leave it out if machines have no plain URL for BB, or if it could not be read.
    pub app: Option<BbApp>,
}

/// The program that makes a machine BB's. Standard builds install it, so that a box need not.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct BbApp {
    /// Where machines reach BB.
    pub url: String,
    pub sha256: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct BbMachine {
    pub id: String,
    pub enrolment: BoxEnrolment,
    /// Neither being made nor being removed.
    pub active: bool,
    pub connected: bool,
    pub threads: Vec<ThreadOnBox>,
    pub terminals: u32,
}

/// One making of a box into a machine. BB keeps it as the machine's resource.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct BoxEnrolment {
    pub r#box: BoxId,
    /// BB's key for it.
    pub key: String,
    #[schemars(with = "String")]
    pub at: Timestamp,
    pub made_for: MadeFor,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum MadeFor {
    /// The box was there first.
    Box,
    /// BB asked for a new machine of the person's.
    Person,
    /// BB asked for a thread's own machine: New box.
    Thread,
}

/// A thread whose working folder is on a box.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ThreadOnBox {
    pub thread: ThreadName,
    /// Whether it is in a turn.
    pub working: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct BbThread {
    pub thread: ThreadName,
    pub state: ThreadState,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum ThreadState {
    Live,
    /// Archived or deleted.
    Ended,
    /// BB has no such thread. It may never have been one of BB's.
    Missing,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct EnrolmentFailure {
    pub key: String,
    pub why: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct BbDuties {
    /// Have BB create a machine with each key.
    pub enrol: Vec<BoxEnrolment>,
    pub start_daemons: Vec<BoxEnrolment>,
    /// Machines' IDs.
    pub remove: Vec<String>,
}

/// Makes a box a BB machine, and waits for that.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Enrol {
    pub r#box: BoxRef,
}

/// Forgets a box's machine and the threads on it. A plugin that still runs reports them again.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ForgetMachine {
    pub r#box: BoxRef,
}

/// BB is creating a machine. Gives the box that waits for this key, or else acquires one, once.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PrepareMachine {
    pub key: String,
    pub for_thread: bool,
    /// That thread's, whose image the box gets.
    pub project: Option<Project>,
    /// The person's choice of another image, or `standard`.
    pub image: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Enrolling {
    pub name: BoxName,
    pub enrolment: BoxEnrolment,
}

/// BB gave up creating a machine. A box that was acquired for it is released.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct AbandonMachine {
    pub key: String,
}

/// BB is removing a machine. A failure means that BB must ask again.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct RemoveMachine {
    pub machine: String,
    pub enrolment: BoxEnrolment,
}
