//! What the agent notes of a box between calls. Losing it costs one more admission, or one snapshot
//! that does not fork.

use std::path::PathBuf;

use anyhow::Result;
use bb_box_protocol::host::home::if_present;
use bb_box_protocol::host::stored;
use bb_box_protocol::model::{BoxId, ForkSafety};
use serde::{Deserialize, Serialize};

use super::Site;

#[derive(PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Memo {
    /// In the run that has this process ID.
    Admitted(u64),
    /// Read just before BB Box stopped it, as a stopped guest cannot be read.
    Stopped(ForkSafety),
    /// The same for a VM whose flush then failed, with why. Its last writes are in its saved memory.
    Unflushed(ForkSafety, String),
}

impl Site {
    fn memo_file(&self, id: &BoxId) -> PathBuf {
        self.state.join(format!("{id}.json"))
    }

    pub(super) fn memo(&self, id: &BoxId) -> Option<Memo> {
        stored::load(&self.memo_file(id)).ok().flatten()
    }

    pub(super) fn note(&self, id: &BoxId, memo: &Memo) -> Result<()> {
        stored::save(&self.memo_file(id), memo)
    }

    pub(super) fn forget(&self, id: &BoxId) -> Result<()> {
        if_present(std::fs::remove_file(self.memo_file(id)))?;
        Ok(())
    }
}
