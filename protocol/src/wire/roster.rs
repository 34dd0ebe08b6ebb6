//! Which backends a host is to run, and which it does.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::model::{Abilities, BackendId, Digest, Failure, Fields};

/// All that the controller's configuration holds for one host.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Assignments(pub BTreeMap<BackendId, Assignment>);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Assignment {
    /// If not, the fields only adjust a backend that the host has of its own.
    pub placed: bool,
    pub fields: Fields,
}

impl Assignments {
    pub fn digest(&self) -> Digest {
        Digest::of(postcard::to_stdvec(self).unwrap_or_default())
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Roster {
    /// Of the assignments that it follows.
    pub assigned: Digest,
    pub backends: Vec<RosterEntry>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RosterEntry {
    pub id: BackendId,
    /// Built in, or set up on the host itself.
    pub is_own: bool,
    pub state: BackendState,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum BackendState {
    Opening,
    Open(Box<Abilities>),
    /// The agent keeps trying.
    Failed(Failure),
}

impl Roster {
    pub fn is_settled(&self) -> bool {
        self.backends.iter().all(|entry| entry.state != BackendState::Opening)
    }
}
