//! Secrets that boxes get in memory. No call gives a value back.

use std::fmt;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::BoxRef;
use crate::model::{BoxId, BoxName, Project, Secret, SecretName, Taker, ThreadName};

/// Whose boxes get a secret, as a caller names them.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum SecretTarget {
    Project(Project),
    Thread(ThreadName),
    Box(BoxRef),
}

/// Of two secrets with one name, the one with the later scope counts.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum SecretScope {
    Project(Project),
    Thread(ThreadName),
    Box { id: BoxId, name: BoxName },
}

impl fmt::Display for SecretScope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Project(project) => write!(f, "the project {project}"),
            Self::Thread(thread) => write!(f, "the thread {thread}"),
            Self::Box { name, .. } => write!(f, "the box {name}"),
        }
    }
}

/// Running boxes get it at once.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct SetSecret {
    pub name: SecretName,
    pub value: Secret,
    pub target: SecretTarget,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct RemoveSecret {
    pub name: SecretName,
    pub target: SecretTarget,
}

/// For an agent, those that reach its thread's boxes.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct ListSecrets {}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SecretView {
    pub name: SecretName,
    pub scope: SecretScope,
    pub set_by: Taker,
    #[schemars(with = "String")]
    pub set_at: Timestamp,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct SecretChange {
    #[serde(flatten)]
    pub secret: SecretView,
    /// One for each running box that did not get the change.
    pub notes: Vec<String>,
}
