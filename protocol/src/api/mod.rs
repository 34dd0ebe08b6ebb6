//! The controller's HTTP API. Each [`Call`] is a POST of JSON to its path, with the credential as a
//! bearer token. The answer is the call's `Reply` with status 200, or a `Failure`.

mod operations;
mod views;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub use self::operations::*;
pub use self::views::*;
use crate::model::{OperationId, ThreadName};
use crate::wire::session::Session;

pub trait Call: Serialize + DeserializeOwned + Send + 'static {
    const PATH: &str;
    type Reply: Serialize + DeserializeOwned;
}

macro_rules! calls {
    ($($path:literal: $call:ty => $reply:ty,)*) => {
        $(impl Call for $call {
            const PATH: &str = $path;
            type Reply = $reply;
        })*
    };
}

calls! {
    "/v1/status": GetStatus => Status,
    "/v1/boxes/list": ListBoxes => Vec<BoxView>,
    "/v1/boxes/show": ShowBox => BoxDetails,
    "/v1/boxes/log": ReadLog => Vec<LogEntry>,
    "/v1/snapshots/list": ListSnapshots => Vec<SnapshotView>,
    "/v1/operations/check": Check => CheckedPlan,
    "/v1/operations/begin": Begin => Standing,
    "/v1/operations/follow": Follow => Standing,
    "/v1/options/list": ListOptions => Vec<OptionView>,
    "/v1/options/change": ChangeOptions => Vec<OptionView>,
}

/// Where a client finds its controller.
#[derive(Clone, Serialize, Deserialize)]
pub struct ClientFile {
    pub url: String,
    pub credential: String,
}

/// A box by name or ID. Names are looked up in `thread`, or else among the person's machines.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BoxRef {
    pub name: String,
    pub thread: Option<ThreadName>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct GetStatus {
    /// Waits up to ten seconds for the local agent, and then for the boxes that it brings back.
    #[serde(default)]
    pub wait_until_up: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ListBoxes {
    pub thread: Option<ThreadName>,
    pub all: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ShowBox {
    pub r#box: BoxRef,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ReadLog {
    pub r#box: BoxRef,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ListSnapshots {
    /// One box's name or ID; without it, all of the owner's boxes.
    pub r#box: Option<String>,
    pub thread: Option<ThreadName>,
    /// Every owner's, with those of boxes that are gone.
    pub all: bool,
    pub kept: bool,
}

/// Plans an operation, changing nothing.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Check {
    pub request: OperationRequest,
}

/// Begins an operation, or joins the one with this ID, then answers as [`Follow`] does.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Begin {
    pub id: OperationId,
    pub request: OperationRequest,
    /// From [`Check`]. The operation is refused if its plan has changed since.
    pub fingerprint: Option<String>,
}

/// Waits until an operation ends, or has progress other than `seen`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Follow {
    pub id: OperationId,
    pub seen: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ListOptions {}

/// Applies all of the changes or none. A `None` value gives the option its default.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ChangeOptions {
    pub changes: Vec<(String, Option<String>)>,
}

/// A POST that also asks for an upgrade to [`OpenSession::PROTOCOL`]. After status 101 the
/// connection carries the frames of [`crate::wire::session`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct OpenSession {
    pub r#box: BoxRef,
    pub session: Session,
}

impl OpenSession {
    pub const PATH: &str = "/v1/sessions/open";
    pub const PROTOCOL: &str = "bb-box-session/1";
}
