//! The controller's HTTP API. Each [`Call`] is a POST of JSON to its path, with the credential as a
//! bearer token. The answer is the call's `Reply` with status 200, or a `Failure`.

mod bb;
mod config;
mod contents;
mod credentials;
mod finding;
mod hosts;
mod images;
pub mod openapi;
mod operations;
mod secrets;
mod tools;
mod tree;
mod views;

use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub use self::bb::*;
pub use self::config::*;
pub use self::contents::*;
pub use self::credentials::*;
pub use self::hosts::*;
pub use self::images::*;
pub use self::operations::*;
pub use self::secrets::*;
pub use self::tools::*;
pub use self::tree::*;
pub use self::views::*;
use crate::model::{BackendId, HostName, OperationId, ThreadName};
use crate::wire::session::Session;

/// With this header the person's credential has only the rights of that thread's agent.
pub const THREAD_HEADER: &str = "bb-box-thread";

pub trait Call: Serialize + DeserializeOwned + JsonSchema + Send + 'static {
    const PATH: &str;
    type Reply: Serialize + DeserializeOwned + JsonSchema;
}

macro_rules! calls {
    ($($path:literal: $call:ty => $reply:ty,)*) => {
        $(impl Call for $call {
            const PATH: &str = $path;
            type Reply = $reply;
        })*

        fn describe_calls(document: &mut openapi::Document) {
            $(document.add::<$call>();)*
        }
    };
}

calls! {
    "/v1/status": GetStatus => Status,
    "/v1/boxes/list": ListBoxes => Vec<BoxView>,
    "/v1/boxes/show": ShowBox => BoxDetails,
    "/v1/boxes/log": ReadLog => Vec<LogEntry>,
    "/v1/snapshots/list": ListSnapshots => Vec<SnapshotView>,
    "/v1/snapshots/tree": ShowTree => Vec<TreeNode>,
    "/v1/secrets/set": SetSecret => SecretChange,
    "/v1/secrets/list": ListSecrets => Vec<SecretView>,
    "/v1/secrets/remove": RemoveSecret => SecretChange,
    "/v1/operations/check": Check => CheckedPlan,
    "/v1/operations/begin": Begin => Standing,
    "/v1/operations/follow": Follow => Standing,
    "/v1/snapshots/fork": ForkMany => Vec<Report>,
    "/v1/snapshots/diff": DiffSnapshot => Vec<PathChange>,
    "/v1/snapshots/diff-file": DiffFile => TextDiff,
    "/v1/snapshots/files": ListFiles => Vec<FileEntry>,
    "/v1/snapshots/move": MoveSnapshot => SnapshotView,
    "/v1/snapshots/forget": ForgetSnapshots => Vec<SnapshotView>,
    "/v1/snapshots/costs": ShowCosts => Vec<CostView>,
    "/v1/config/show": ShowConfig => ConfigView,
    "/v1/config/change": ChangeConfig => ConfigChanged,
    "/v1/images/list": ListImages => Vec<ImageView>,
    "/v1/images/show": ShowImage => ImageView,
    "/v1/images/set": SetImage => ImageView,
    "/v1/images/remove": RemoveImage => ImageView,
    "/v1/images/builds": ListBuilds => Vec<BuildView>,
    "/v1/images/refresh": NextToRefresh => Vec<BuildView>,
    "/v1/images/versions": ListVersions => Vec<ToolVersion>,
    "/v1/threads/project": SetProject => (),
    "/v1/sweep": Sweep => Vec<LogEntry>,
    "/v1/doctor": Examine => Vec<Finding>,
    "/v1/events": ReadEvents => Vec<LogEntry>,
    "/v1/tools/call": CallTool => ToolStep,
    "/v1/tools/answer": AnswerForm => ToolStep,
    "/v1/bb/report": BbReport => BbDuties,
    "/v1/bb/forget": ForgetMachine => BoxView,
    "/v1/bb/enrol": Enrol => BoxView,
    "/v1/bb/machines/prepare": PrepareMachine => Enrolling,
    "/v1/bb/machines/abandon": AbandonMachine => (),
    "/v1/bb/machines/remove": RemoveMachine => (),
    "/v1/hosts/add": AddHost => Invitation,
    "/v1/hosts/list": ListHosts => Vec<HostDetails>,
    "/v1/hosts/drain": DrainHost => HostDetails,
    "/v1/hosts/remove": RemoveHost => HostRemoved,
    "/v1/listen": Listen => Option<Outside>,
    "/v1/remotes/add": AddRemote => NewRemote,
    "/v1/remotes/list": ListRemotes => Vec<RemoteView>,
    "/v1/remotes/remove": RemoveRemote => RemoteView,
    "/v1/web/address": FindPage => String,
    "/v1/web/link": MakeSignInLink => SignInLink,
    "/v1/credentials/issue": IssueCredential => IssuedCredential,
    "/v1/credentials/list": ListCredentials => Vec<CredentialView>,
    "/v1/credentials/revoke": RevokeCredentials => Vec<CredentialView>,
}

/// Where a client finds its controller.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct ClientFile {
    pub url: String,
    pub credential: String,
}

/// A box by name or ID. Names are looked up in `thread`, or else among the person's machines.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct BoxRef {
    pub name: String,
    pub thread: Option<ThreadName>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct GetStatus {
    /// Waits a while for the local agent with this process ID, then for the boxes that it brings back.
    pub wait_for_agent: Option<u32>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ListBoxes {
    pub thread: Option<ThreadName>,
    pub all: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ShowBox {
    pub r#box: BoxRef,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ReadLog {
    pub r#box: BoxRef,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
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
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Check {
    pub request: OperationRequest,
}

/// Begins an operation, or joins the one with this ID, then answers as [`Follow`] does.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Begin {
    pub id: OperationId,
    pub request: OperationRequest,
    /// From [`Check`]. The operation is refused if its plan has changed since.
    pub fingerprint: Option<String>,
}

/// Waits until an operation ends, or has progress other than `seen`.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Follow {
    pub id: OperationId,
    pub seen: Option<String>,
}

/// Removes the records of a backend's snapshots, and nothing on the backend.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ForgetSnapshots {
    pub backend: BackendId,
    /// Only list them.
    pub check: bool,
}

/// Sweeps every host now. The reply is what happened meanwhile.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Sweep {
    /// Threads that have ended. Their boxes are released, and their keeps stay.
    pub ended: Vec<ThreadName>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Examine {
    /// Only this host's checks.
    pub host: Option<HostName>,
}

/// Reads the logs of all boxes, in order.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ReadEvents {
    /// Entries after this number; without it, the newest.
    pub after: Option<u64>,
    pub limit: u32,
    /// If there are none yet, wait up to half a minute for one.
    pub wait: bool,
}

/// MCP over streamable HTTP, for a thread's agent.
pub const MCP_PATH: &str = "/mcp";

/// A POST with no body. The answer is a tar archive that unpacks into an empty home.
pub const BACKUP_PATH: &str = "/v1/backup";

/// A POST that also asks for an upgrade to [`OpenSession::PROTOCOL`]. After status 101 the
/// connection carries the frames of [`crate::wire::session`].
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct OpenSession {
    pub r#box: BoxRef,
    pub session: Session,
}

impl OpenSession {
    pub const PATH: &str = "/v1/sessions/open";
    pub const PROTOCOL: &str = "bb-box-session/1";
}
