//! What a caller can see. To an agent, all else is as if it did not exist.

use anyhow::Result;
use bb_box_protocol::api::{BoxRef, BoxState, BoxView, Standing};
use bb_box_protocol::model::{BoxId, Failure, Printable, Taker, ThreadName};

use super::Caller;
use crate::records::{BoxRecord, Records, SnapshotRecord};

impl Caller {
    pub fn owns(&self, record: &BoxRecord) -> bool {
        self.thread().is_none_or(|thread| record.label.owner.thread() == Some(thread))
    }

    /// An agent sees its thread's boxes and the one that its thread runs on, while they live.
    pub fn sees_box(&self, record: &BoxRecord) -> bool {
        self.thread().is_none_or(|thread| {
            let runs_on_it = record.in_bb.threads.iter().any(|on| on.thread == *thread);
            record.state != BoxState::Released && (self.owns(record) || runs_on_it)
        })
    }

    /// For a snapshot of a box that it sees.
    pub fn sees_snapshot(&self, source: &BoxRecord, snapshot: &SnapshotRecord) -> bool {
        let Some(thread) = self.thread() else { return true };
        let is_own_box = self.owns(source) && source.in_bb.threads.is_empty();
        match &snapshot.label.taker {
            Taker::Agent(taker) => taker == thread,
            Taker::Person => is_own_box,
        }
    }

    /// The log of a box that threads have run on names their snapshots.
    pub fn sees_log(&self, record: &BoxRecord) -> bool {
        self.thread().is_none() || (self.owns(record) && !record.in_bb.has_had_threads)
    }

    pub fn logged_boxes(&self, records: &Records) -> Result<Vec<BoxId>> {
        let logged = records.live_boxes()?.into_iter().filter(|record| self.sees_log(record));
        Ok(logged.map(|record| record.label.id).collect())
    }

    pub fn boxes(&self, records: &Records) -> Result<Vec<BoxRecord>> {
        Ok(records.live_boxes()?.into_iter().filter(|record| self.sees_box(record)).collect())
    }

    pub fn snapshots(&self, source: &BoxRecord, records: &Records) -> Result<Vec<SnapshotRecord>> {
        let mut snapshots = records.snapshots_of(source.id())?;
        snapshots.retain(|snapshot| self.sees_snapshot(source, snapshot));
        Ok(snapshots)
    }

    /// `snapshot` tells apart the person's boxes that have had one name.
    pub fn find_box(
        &self,
        wanted: &BoxRef,
        snapshot: Option<&str>,
        records: &Records,
    ) -> Result<BoxRecord> {
        let Some(thread) = self.thread() else { return records.find_box_with(wanted, snapshot) };
        self.thread_meant(wanted.thread.as_ref())?;
        let by_id = records.box_if_any(&wanted.name)?;
        let mut found: Vec<_> =
            by_id.into_iter().chain(records.live_boxes_named(&wanted.name)?).collect();
        found.retain(|record| self.sees_box(record));
        let own_first = found.into_iter().min_by_key(|record| !self.owns(record));
        let name: String = wanted.name.chars().take(64).collect();
        Ok(own_first.ok_or_else(|| {
            Failure::not_found(
                format!("the thread {thread} has no box \"{}\"", Printable(&name)),
                "See its boxes with `bb-box list`.",
            )
        })?)
    }

    /// Takes other threads and their boxes out of a view.
    pub fn censor(&self, view: &mut BoxView) {
        let Some(own) = self.thread() else { return };
        view.threads_on_it.retain(|thread| thread == own);
        if view.thread.as_ref() != Some(own) {
            (view.thread, view.forked_from, view.problem) = (None, None, None);
        }
    }

    pub fn censor_standing(&self, mut standing: Standing) -> Standing {
        if let Standing::Done(report) = &mut standing {
            self.censor(&mut report.r#box);
            for view in report.snapshot.iter_mut().chain(&mut report.undo) {
                view.thread = self.censor_thread(view.thread.take());
            }
        }
        standing
    }

    pub fn censor_thread(&self, thread: Option<ThreadName>) -> Option<ThreadName> {
        thread.filter(|thread| self.thread().is_none_or(|own| thread == own))
    }
}
