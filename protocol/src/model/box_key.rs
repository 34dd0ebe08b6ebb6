//! The credential that a thread's box is given. It has the rights of that thread's agent.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::BoxId;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct BoxKey(pub [u8; 32]);

impl BoxKey {
    pub fn as_credential(&self, id: &BoxId) -> String {
        format!("{id}.{}", hex::encode(self.0))
    }
}

impl fmt::Debug for BoxKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("BoxKey(…)")
    }
}
