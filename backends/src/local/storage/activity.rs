//! Whether anything is happening in the pool, found out with as few calls as can be.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;
use bb_box_protocol::model::Bytes;

use super::btrfs;
use super::space::Space;

/// Changes may join a transaction until btrfs commits it, which is within 30 s.
const TRANSACTION_LIFE: Duration = Duration::from_secs(35);
/// Under heavy writing, one commit may put off the next by this long.
const SLOW_COMMIT: Duration = Duration::from_secs(60);
const LEAST_MOVE: Bytes = Bytes::mib(8);

#[derive(Clone, Copy)]
pub struct Activity {
    transaction: u64,
    /// After this, nothing changes without a new transaction.
    pub changes_until: Instant,
    free: u64,
    /// When the free space was last seen to move.
    pub moved_at: Instant,
}

impl Activity {
    pub fn new(now: Instant) -> Self {
        Self { transaction: 0, changes_until: now, free: u64::MAX, moved_at: now }
    }

    /// What it is now.
    pub fn again(mut self, pool: &Path) -> Result<Self> {
        let (now, transaction) = (Instant::now(), btrfs::newest_transaction(pool)?);
        if transaction != self.transaction {
            (self.transaction, self.changes_until) = (transaction, now + TRANSACTION_LIFE);
        }
        if now < self.changes_until + SLOW_COMMIT {
            let free = Space::in_pool(pool)?.free;
            if free.abs_diff(self.free) >= LEAST_MOVE.0 {
                (self.free, self.moved_at) = (free, Instant::now());
            }
        }
        Ok(self)
    }
}
