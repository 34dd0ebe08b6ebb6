//! How fresh BB's word is, and which of its threads have ended.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use bb_box_protocol::api::{BbThread, ThreadState};
use bb_box_protocol::host::stored;
use bb_box_protocol::model::{Failure, ThreadName};
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::Controller;
use crate::config::THREAD_GRACE;

/// The plugin reports far more often than this.
const PLUGIN_SILENCE: Duration = Duration::from_secs(600);

pub struct Threads {
    path: PathBuf,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The threads that BB has had. Any other may be an MCP client's, whatever BB says of its name.
    of_bb: BTreeSet<ThreadName>,
    /// Since when each report has said so.
    ended: BTreeMap<ThreadName, Instant>,
    reported_at: Option<Instant>,
    /// Why the last report was blank.
    problem: Option<String>,
}

impl Threads {
    pub fn open(path: PathBuf) -> Result<Self> {
        let of_bb = stored::load(&path)?.unwrap_or_default();
        Ok(Self { path, state: Mutex::new(State { of_bb, ..State::default() }) })
    }

    /// Whether the records can be trusted on who is on each box.
    pub fn require_fresh(&self) -> Result<(), Failure> {
        let state = self.state.lock();
        if state.reported_at.is_none_or(|time| time.elapsed() > PLUGIN_SILENCE) {
            let next =
                "Enable it in BB, then try again. If you removed it, run `bb-box forget <box>`.";
            return Err(Failure::later("the BB plugin is not running", next));
        }
        let unread =
            |why: &String| Failure::later(format!("BB cannot be read: {why}"), "Try again later.");
        state.problem.as_ref().map(unread).map_or(Ok(()), Err)
    }

    pub fn is_bbs(&self, thread: &ThreadName) -> bool {
        self.state.lock().of_bb.contains(thread)
    }

    pub fn note_problem(&self, why: &str) {
        let mut state = self.state.lock();
        (state.reported_at, state.problem) =
            (Some(Instant::now()), Some(why.chars().take(300).collect()));
        state.ended.clear();
    }

    /// Returns those that two reports or more have called ended, for `grace` with no break.
    fn note(&self, threads: &[BbThread], grace: Duration) -> Result<Vec<ThreadName>> {
        let (mut state, now) = (self.state.lock(), Instant::now());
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
        state.ended.retain(|thread, _| ended.contains(thread));
        let due: Vec<_> = state
            .ended
            .extract_if(.., |_, since| now - *since >= grace)
            .map(|(thread, _)| thread)
            .collect();
        for thread in ended.into_iter().filter(|thread| !due.contains(thread)) {
            state.ended.entry(thread).or_insert(now);
        }
        Ok(due)
    }

    /// Call it once the records hold the report.
    pub fn note_fresh(&self) {
        let mut state = self.state.lock();
        (state.reported_at, state.problem) = (Some(Instant::now()), None);
    }
}

impl Controller {
    pub(super) fn ended_threads(&self, threads: &[BbThread]) -> Result<Vec<ThreadName>> {
        let grace = Duration::from_secs(self.config.current().number(&THREAD_GRACE).into());
        self.bb_threads.note(threads, grace)
    }

    pub(super) fn release_in_background(self: &Arc<Self>, ended: Vec<ThreadName>) {
        let controller = Arc::clone(self);
        tokio::spawn(async move {
            if let Err(error) = controller.end_threads(&ended).await {
                tracing::warn!("a box of an ended thread stays for now: {error:#}");
            }
        });
    }
}

#[cfg(test)]
mod tests {
    use ThreadState::*;

    use super::*;

    /// After which reports the thread's boxes go. `None` is an error from BB.
    fn releases(reports: &[Option<ThreadState>], grace: Duration) -> Vec<bool> {
        let folder = tempfile::tempdir().unwrap();
        let threads = Threads::open(folder.path().join("threads.json")).unwrap();
        let report = |state: &Option<ThreadState>| {
            let said = state.map(|state| BbThread { thread: "work".parse().unwrap(), state });
            !threads.note(said.as_slice(), grace).unwrap().is_empty()
        };
        reports.iter().map(report).collect()
    }

    #[test]
    fn bb_must_say_it_twice_in_a_row_and_for_long_enough() {
        assert_eq!(releases(&[Some(Ended); 2], Duration::ZERO), [false, true]);
        assert_eq!(releases(&[Some(Ended); 9], Duration::from_secs(180)), [false; 9]);
        let broken = [Some(Ended), None, Some(Ended), Some(Live), Some(Ended)];
        assert_eq!(releases(&broken, Duration::ZERO), [false; 5]);
    }

    #[test]
    fn a_missing_thread_has_ended_only_if_bb_once_had_it() {
        assert_eq!(releases(&[Some(Missing); 3], Duration::ZERO), [false; 3]);
        assert_eq!(
            releases(&[Some(Live), Some(Missing), Some(Missing)], Duration::ZERO),
            [false, false, true]
        );
    }
}
