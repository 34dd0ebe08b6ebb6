//! Releases the boxes of threads that have ended in BB.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use bb_box_protocol::api::{BbThread, Sweep, ThreadState};
use bb_box_protocol::host::stored;
use bb_box_protocol::model::{Failure, ThreadName};
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::Controller;

/// The plugin reports far more often than this.
const PLUGIN_SILENCE: Duration = Duration::from_secs(600);

pub struct Threads {
    path: PathBuf,
    state: Mutex<State>,
}

struct State {
    /// The threads that BB has had. Any other may be an MCP client's, whatever BB says of its name.
    of_bb: BTreeSet<ThreadName>,
    ended_at_last_report: BTreeSet<ThreadName>,
    reported_at: Option<Instant>,
}

impl Threads {
    pub fn open(path: PathBuf) -> Result<Self> {
        let of_bb = stored::load(&path)?.unwrap_or_default();
        let state = State { of_bb, ended_at_last_report: BTreeSet::new(), reported_at: None };
        Ok(Self { path, state: Mutex::new(state) })
    }

    pub fn require_plugin(&self) -> Result<(), Failure> {
        if self.state.lock().reported_at.is_some_and(|time| time.elapsed() < PLUGIN_SILENCE) {
            return Ok(());
        }
        Err(Failure::later("the BB plugin is not running", "Enable it in BB, then try again."))
    }

    /// Returns those that this report and the one before both call ended.
    fn note(&self, threads: &[BbThread]) -> Result<Vec<ThreadName>> {
        let mut state = self.state.lock();
        state.reported_at = Some(Instant::now());
        let in_state = |wanted: &[ThreadState]| -> BTreeSet<ThreadName> {
            let found = threads.iter().filter(|thread| wanted.contains(&thread.state));
            found.map(|thread| thread.thread.clone()).collect()
        };
        let of_bb = &state.of_bb | &in_state(&[ThreadState::Live, ThreadState::Ended]);
        if of_bb != state.of_bb {
            stored::save(&self.path, &of_bb)?;
            state.of_bb = of_bb;
        }
        let ended = &in_state(&[ThreadState::Ended, ThreadState::Missing]) & &state.of_bb;
        let twice = &ended & &state.ended_at_last_report;
        state.ended_at_last_report = &ended - &twice;
        Ok(twice.into_iter().collect())
    }
}

impl Controller {
    pub(super) fn release_ended_threads(self: &Arc<Self>, threads: &[BbThread]) -> Result<()> {
        let ended = self.bb_threads.note(threads)?;
        if !ended.is_empty() {
            let controller = Arc::clone(self);
            tokio::spawn(async move {
                if let Err(error) = controller.sweep(Sweep { ended }).await {
                    tracing::warn!("a box of an ended thread stays for now: {error:#}");
                }
            });
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use ThreadState::*;

    use super::*;

    /// After which reports the thread's boxes go. `None` is an error from BB.
    fn releases(reports: &[Option<ThreadState>]) -> Vec<bool> {
        let folder = tempfile::tempdir().unwrap();
        let threads = Threads::open(folder.path().join("threads.json")).unwrap();
        let report = |state: &Option<ThreadState>| {
            let said = state.map(|state| BbThread { thread: "work".parse().unwrap(), state });
            !threads.note(said.as_slice()).unwrap().is_empty()
        };
        reports.iter().map(report).collect()
    }

    #[test]
    fn bb_must_say_it_twice_in_a_row() {
        assert_eq!(releases(&[Some(Ended), Some(Ended)]), [false, true]);
        assert_eq!(
            releases(&[Some(Ended), None, Some(Ended), Some(Live), Some(Ended)]),
            [false; 5]
        );
    }

    #[test]
    fn a_missing_thread_has_ended_only_if_bb_once_had_it() {
        assert_eq!(releases(&[Some(Missing); 3]), [false; 3]);
        assert_eq!(releases(&[Some(Live), Some(Missing), Some(Missing)]), [false, false, true]);
    }
}
