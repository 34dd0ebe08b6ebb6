//! The runners of this controller run, for calls to follow and for the sweep to keep clear of.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use bb_box_protocol::api::Standing;
use bb_box_protocol::model::{BoxId, HostName, OperationId};
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::{Notify, oneshot, watch};
use tokio_util::sync::CancellationToken;

use crate::hosts::Host;
use crate::records::Operation;
use crate::sagas::AnySaga;

/// Lock it before the database, never after.
#[derive(Default)]
pub struct Underway {
    table: Mutex<Table>,
    changes: Arc<Notify>,
}

#[derive(Default)]
pub struct Table {
    runners: BTreeMap<OperationId, Entry>,
    /// For each host being swept, the boxes that have had an operation since its inventory was asked for.
    disturbed: BTreeMap<HostName, BTreeSet<BoxId>>,
    /// Boxes that a sweep had to pass over, and that need another when their operation ends.
    unswept: BTreeSet<BoxId>,
}

struct Entry {
    host: HostName,
    boxes: Vec<BoxId>,
    /// It may take many minutes, so nothing waits for it.
    is_build: bool,
    standing: watch::Receiver<Standing>,
    /// Present while the runner waits to try a stuck step again. Dropping it ends the runner.
    wake: Option<oneshot::Sender<()>>,
    abandoned: CancellationToken,
}

impl Table {
    pub fn add(&mut self, operation: &Operation) -> (watch::Sender<Standing>, CancellationToken) {
        let (sender, standing) =
            watch::channel(Standing::Running { progress: operation.pending.progress.clone() });
        let (host, boxes): (_, Vec<_>) =
            (operation.host.clone(), operation.boxes().cloned().collect());
        let is_build = matches!(operation.saga, AnySaga::Build(_));
        self.disturbed.entry(host.clone()).or_default().extend(boxes.iter().cloned());
        let abandoned = CancellationToken::new();
        let entry =
            Entry { host, boxes, is_build, standing, wake: None, abandoned: abandoned.clone() };
        self.runners.insert(operation.id.clone(), entry);
        (sender, abandoned)
    }

    /// Ends the runners that wait for a host which has been removed.
    pub fn abandon(&mut self, host: &HostName) {
        let of_host = self.runners.extract_if(.., |_, entry| entry.host == *host);
        of_host.for_each(|(_, entry)| entry.abandoned.cancel());
    }

    pub fn parked(&self) -> Vec<OperationId> {
        self.runners
            .iter()
            .filter(|(_, entry)| entry.wake.is_some())
            .map(|(id, _)| id.clone())
            .collect()
    }

    /// Ends the parked runner of a box that a new operation has taken over.
    pub fn supersede(&mut self, subject: &BoxId) {
        self.runners.retain(|_, entry| !entry.boxes.contains(subject) || entry.wake.is_none());
    }

    /// Call it before asking a host for its inventory.
    pub fn begin_sweep(&mut self, host: &HostName) {
        let busy = self
            .runners
            .values()
            .filter(|entry| entry.host == *host)
            .flat_map(|entry| entry.boxes.iter().cloned());
        self.disturbed.insert(host.clone(), busy.collect());
    }

    /// Whether the inventory may be out of date for this box. If so, it gets a later sweep.
    pub fn must_pass_over(&mut self, host: &Host, id: &BoxId) -> bool {
        if !self.disturbed.get(&host.name).is_some_and(|boxes| boxes.contains(id)) {
            return false;
        }
        if self.runners.values().any(|entry| entry.boxes.contains(id)) {
            self.unswept.insert(id.clone());
        } else {
            host.ask_for_sweep();
        }
        true
    }
}

impl Underway {
    pub fn lock(&self) -> MutexGuard<'_, Table> {
        self.table.lock()
    }

    pub fn watch(&self, id: &OperationId) -> Option<watch::Receiver<Standing>> {
        self.lock().runners.get(id).map(|entry| entry.standing.clone())
    }

    /// Resolves when any operation moves on after this call.
    pub fn next_change(&self) -> impl Future<Output = ()> + use<> {
        Arc::clone(&self.changes).notified_owned()
    }

    pub fn note_change(&self) {
        self.changes.notify_waiters();
    }

    pub fn remove(&self, operation: &Operation, host: &Host) {
        let mut table = self.lock();
        table.runners.remove(&operation.id);
        let unswept = operation.boxes().filter(|id| table.unswept.remove(id)).count();
        // After a build, the old one goes, and so do its spares.
        if unswept > 0 || operation.baking().is_some() {
            host.ask_for_sweep();
        }
        self.note_change();
    }

    /// Resolves to true when the stuck step should be tried again, or false if it was superseded.
    pub fn park(&self, id: &OperationId) -> impl Future<Output = bool> + use<> {
        let (wake, woken) = oneshot::channel();
        self.lock().runners.entry(id.clone()).and_modify(|entry| entry.wake = Some(wake));
        self.note_change();
        async { woken.await.is_ok() }
    }

    pub fn retry_stuck(&self, host: &HostName) {
        for entry in self.lock().runners.values_mut().filter(|entry| entry.host == *host) {
            entry.wake.take().map(|wake| wake.send(()));
        }
    }

    /// Waits, up to a deadline, until the operations that run now on these hosts have ended or are stuck.
    pub async fn until_quiet(&self, is_meant: impl Fn(&HostName) -> bool, deadline: Duration) {
        let ids: Vec<_> = (self.lock().runners.iter())
            .filter(|(_, entry)| is_meant(&entry.host) && !entry.is_build)
            .map(|(id, _)| id.clone())
            .collect();
        let is_busy = || {
            ids.iter()
                .any(|id| self.lock().runners.get(id).is_some_and(|entry| entry.wake.is_none()))
        };
        let wait = async {
            while let (changed, true) = (self.next_change(), is_busy()) {
                changed.await;
            }
        };
        tokio::time::timeout(deadline, wait).await.ok();
    }
}
