//! What an agent asks of the guest program: the handshake, one [`Request`] and one [`Reply`] on
//! each connection. A guest is hostile, so its replies are claims and not facts.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use super::command::Admission;
use super::session::Session;
use crate::model::{BoxLabel, Verdict};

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
}
