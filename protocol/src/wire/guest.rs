//! What an agent asks of the guest program: the handshake, one [`Request`] and one [`Reply`] on
//! each connection. A guest is hostile, so its replies are claims and not facts.

use std::net::IpAddr;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::command::Admission;
use super::session::Session;
use crate::model::{BoxLabel, Digest, ForkSafety, IdentityReading, Verdict};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Request {
    /// Decide the identity, and reset it if this is a copy. Nothing else runs until `Admit`.
    Decide,
    Admit {
        label: Box<BoxLabel>,
        admission: Admission,
        network: Network,
    },
    Flush,
    /// After `Done`, the connection carries the session's own frames.
    Open(Session),
    /// In a guest that a provider runs, this takes the place of `Decide` and `Admit`.
    Start(Box<Start>),
    ForkSafety,
}

/// What to do after a provider has started the guest, in the order of the fields.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Start {
    /// The time to set the clock to.
    pub clock: Option<Timestamp>,
    /// How long to wait for the identity's verdict, and then for the address.
    pub within: Duration,
    pub address: Option<IpAddr>,
    pub label: BoxLabel,
    pub admission: Option<Admission>,
    /// Whether to start Docker at its first use.
    pub docker: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Started {
    /// Read before the admission.
    pub identity: IdentityReading,
    pub warnings: Vec<String>,
}

/// Stored beside the guest program in a guest that a provider runs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Installation {
    pub program: Digest,
    pub setup: Setup,
}

/// What the guest program must know of its provider.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Setup {
    pub source: MarkerSource,
    pub check: Check,
    /// A shell file that sets `BBBOX_IDENTITY`, where that is not in the environment.
    pub value_file: Option<String>,
    /// In a VM a flush covers every filesystem. In a container that would be all of the host's.
    pub own_kernel: bool,
    /// Whether the provider gives each guest its machine ID and SSH host keys.
    pub provider_makes_machine: bool,
    pub provider_names_host: bool,
}

/// What a marker's evidence is: a container's cards, a VM's cards, or a value.
#[derive(
    Clone, Copy, Debug, PartialEq, Serialize, Deserialize, strum::Display, strum::EnumString,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum MarkerSource {
    Eth,
    Device,
    Value,
}

/// When a guest decides its identity.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Check {
    /// From systemd units, before its network and services.
    AtBoot,
    /// When the agent asks, as nothing of the box's own starts by itself.
    OnRequest,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Network {
    pub resolvers: Vec<IpAddr>,
    pub search_domains: Vec<String>,
    /// Variables such as `https_proxy`, for commands and services.
    pub proxy_variables: Vec<(String, String)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Reply {
    Decided { verdict: Verdict, why: String },
    Admitted { warnings: Vec<String> },
    Done,
    Failed(String),
    Started(Box<Started>),
    ForkSafety(ForkSafety),
}
