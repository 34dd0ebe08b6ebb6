//! What the BB plugin and the controller tell each other.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::model::ThreadName;

/// A thread whose working folder is on a box.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ThreadOnBox {
    pub thread: ThreadName,
    /// Whether it is in a turn.
    pub working: bool,
}
