//! How an agent gets a certificate, the first time and each time after: it shows a secret and a new
//! public key, on a connection of its own. The messages are JSON, so that any two versions can do so.

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::tls::Credentials;
use crate::model::{Failure, HostName, InstallId};

pub const ALPN: &[u8] = b"bb-box-enrol";

/// The most that either message may hold.
pub const LIMIT: usize = 16 << 10;

/// All that an agent needs to reach its controller.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Enrolment {
    pub install: InstallId,
    /// A name or an IP address, and a port.
    pub controller: String,
    pub credentials: Credentials,
    /// `None` for the agent beside the controller, whose certificate does not expire.
    #[serde(default)]
    pub renewal: Option<Renewal>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Renewal {
    pub host: HostName,
    pub secret: String,
    /// By the host's own clock.
    pub due: Timestamp,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Application {
    pub host: HostName,
    pub proof: Proof,
    /// A P-256 point. Its private half never leaves the host.
    pub public_key: Vec<u8>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Proof {
    /// `earlier` is the name under which this agent has joined before.
    Token {
        secret: String,
        earlier: Option<HostName>,
    },
    Renewal {
        secret: String,
    },
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Grant {
    pub authority: String,
    pub certificate: String,
    /// For the next renewal. It outlasts the certificate, so a host that was off gets back in.
    pub secret: String,
    pub renew_in: SignedDuration,
}

pub type Answer = Result<Grant, Failure>;
