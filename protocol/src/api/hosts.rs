//! The calls about hosts, and about reaching the controller from other machines. Only the person may
//! make them.

use std::net::{IpAddr, SocketAddr};

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::model::{BackendId, Failure, HostName, ThreadName};

/// Makes a token with which one agent can join.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AddHost {
    pub name: HostName,
    pub expires_in_seconds: u32,
    /// The host has joined before. Its present key is revoked once the token is used.
    #[serde(default)]
    pub again: bool,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Invitation {
    pub token: String,
    #[schemars(with = "String")]
    pub expires_at: Timestamp,
    /// Where the token sends its agent. `None` is loopback, so it works only on this machine.
    pub address: Option<String>,
}

/// Lists the hosts. It asks none of them.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct ListHosts {}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum HostState {
    /// It has a token, and has not joined.
    Invited,
    Online,
    Offline,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct HostDetails {
    pub name: HostName,
    pub state: HostState,
    pub draining: bool,
    pub boxes: usize,
    pub backends: Vec<BackendId>,
    pub version: Option<String>,
    /// Where its agent dials from.
    pub address: Option<IpAddr>,
    pub round_trip_ms: Option<f64>,
    #[schemars(with = "Option<String>")]
    pub certificate_expires_at: Option<Timestamp>,
    /// When its link last began or ended.
    #[schemars(with = "Option<String>")]
    pub last_seen_at: Option<Timestamp>,
    /// Why it is offline.
    pub problem: Option<Failure>,
}

/// A draining host gets no new boxes or spares. Its boxes go on.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct DrainHost {
    pub name: HostName,
    pub draining: bool,
}

/// Revokes a host's certificate. Nothing on the host is deleted but its spares.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct RemoveHost {
    pub name: HostName,
    /// Even while boxes or snapshots live there. Their records are dropped.
    #[serde(default)]
    pub force: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct HostRemoved {
    pub name: HostName,
    /// What stays on the host with no record here, in words.
    pub forgotten: Vec<String>,
}

/// Where the controller listens for other machines: UDP for agents and TCP for the API, on one port.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Outside {
    /// What they dial: a name or an IP address, and a port.
    pub address: String,
    pub bind: SocketAddr,
}

/// The reply is where the controller listens afterwards, beside loopback.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Listen {
    Show,
    On(Outside),
    Off,
}

/// Makes a credential for another machine.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AddRemote {
    pub name: HostName,
    pub rights: Rights,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Rights {
    /// Those of the person.
    All,
    /// Those of this thread's agent.
    Thread(ThreadName),
    /// To read the metrics, and nothing else.
    Metrics,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct NewRemote {
    /// For `bb-box login`. It holds the three below.
    pub token: String,
    pub address: String,
    pub credential: String,
    /// The CA's certificate, in PEM.
    pub authority: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct ListRemotes {}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RemoteView {
    pub name: HostName,
    pub rights: Rights,
    #[schemars(with = "String")]
    pub added_at: Timestamp,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct RemoveRemote {
    pub name: HostName,
}

/// A GET, answered in the OpenMetrics text format.
pub const METRICS_PATH: &str = "/metrics";
