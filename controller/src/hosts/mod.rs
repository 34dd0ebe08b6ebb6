//! The hosts that are connected now.

mod host;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use anyhow::Result;
use bb_box_protocol::model::{Failure, HostName};
use bb_box_protocol::wire::frame::{self, Duplex};
use bb_box_protocol::wire::handshake;
use bb_box_protocol::wire::link::{Event, Hello, Welcome};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

pub use self::host::Link;
pub(crate) use self::host::{Host, silent};
use crate::Controller;

/// How long after the controller's start a call waits for a host, whose agent is dialling again.
const RECONNECT_GRACE: Duration = Duration::from_secs(4);

type Online = BTreeMap<HostName, Arc<Host>>;

pub(crate) struct Hosts {
    online: Mutex<Online>,
    /// Unlike a `watch`, it wakes its waiters in order, so that a simulated run can be replayed.
    changed: Notify,
    /// This controller run's number. An agent refuses commands of earlier runs.
    run: AtomicU64,
    /// The hosts that this process has given its run number.
    welcomed: Mutex<BTreeSet<HostName>>,
    /// Why a host's last try at a link failed, where that is known.
    turned_away: Mutex<BTreeMap<HostName, Failure>>,
    started: Instant,
}

impl Hosts {
    pub fn new(run: u64) -> Self {
        Self {
            online: Mutex::default(),
            changed: Notify::new(),
            run: run.into(),
            welcomed: Mutex::default(),
            turned_away: Mutex::default(),
            started: Instant::now(),
        }
    }

    pub fn all(&self) -> Vec<Arc<Host>> {
        self.online.lock().values().cloned().collect()
    }

    pub fn if_online(&self, name: &HostName) -> Option<Arc<Host>> {
        self.online.lock().get(name).cloned()
    }

    pub fn turn_away(&self, name: &HostName, why: Failure) {
        if self.turned_away.lock().insert(name.clone(), why.clone()).as_ref() != Some(&why) {
            tracing::warn!("{why}");
        }
    }

    pub fn why_away(&self, name: &HostName) -> Failure {
        self.turned_away.lock().get(name).cloned().unwrap_or_else(|| host::silent(name))
    }

    /// Resolves when a host next comes or goes.
    pub async fn next_change(&self) {
        self.changed.notified().await;
    }

    fn change(&self, change: impl FnOnce(&mut Online)) {
        change(&mut self.online.lock());
        self.changed.notify_waiters();
    }

    async fn until<T>(&self, find: impl Fn(&Online) -> Option<T>) -> T {
        loop {
            let changed = self.changed.notified();
            if let Some(found) = find(&self.online.lock()) {
                return found;
            }
            changed.await;
        }
    }

    pub async fn when_online(&self, name: &HostName) -> Arc<Host> {
        self.when_one_is(|host| host.name == *name).await
    }

    pub async fn when_one_is(&self, is_wanted: impl Fn(&Host) -> bool) -> Arc<Host> {
        self.until(|hosts| hosts.values().find(|host| is_wanted(host)).cloned()).await
    }

    /// Waits until this link is no longer the host's.
    pub async fn when_replaced(&self, host: &Arc<Host>) {
        let is_this = |other: &Arc<Host>| Arc::ptr_eq(other, host);
        self.until(|hosts| (!hosts.get(&host.name).is_some_and(is_this)).then_some(())).await;
    }

    /// Runs reads of the hosts, and again whenever an agent that they rest on restarts under them.
    pub async fn across_restarts<T, F: Future<Output = Result<T>>>(
        &self,
        read: impl Fn() -> F,
        rests_on: fn(&T, &HostName) -> bool,
    ) -> Result<T> {
        loop {
            let linked = self.all();
            let answer = read().await;
            let matters = |host: &Host| answer.as_ref().map_or(true, |it| rests_on(it, &host.name));
            let lost = linked.iter().find(|host| host.is_closed() && matters(host));
            let Some(lost) = lost else { return answer };
            let back = self.when_one_is(|host| host.name == lost.name && !host.is_closed());
            if tokio::time::timeout(RECONNECT_GRACE, back).await.is_err() {
                return answer;
            }
        }
    }

    /// Refuses at once if the host is away, except just after a restart.
    pub async fn reach(&self, name: &HostName) -> Result<Arc<Host>, Failure> {
        tokio::time::timeout_at(self.started + RECONNECT_GRACE, self.when_online(name))
            .await
            .map_err(|_| self.why_away(name))
    }

    /// Waits for the first host, only just after a restart.
    pub async fn reach_any(&self) -> Vec<Arc<Host>> {
        let first = self.until(|hosts| (!hosts.is_empty()).then_some(()));
        tokio::time::timeout_at(self.started + RECONNECT_GRACE, first).await.ok();
        self.all()
    }
}

impl Controller {
    /// Serves an agent whose certificate names `name`, until its link ends.
    pub async fn serve_agent(
        self: &Arc<Self>,
        name: HostName,
        mut control: Box<dyn Duplex>,
        link: Box<dyn Link>,
    ) -> Result<()> {
        handshake::exchange(&mut control).await?;
        let hello: Hello = frame::read(&mut control).await?;
        // Nothing may be acknowledged to this host between the list below and its new link.
        if let Some(earlier) = self.hosts.if_online(&name) {
            earlier.close();
        }
        // A controller that lost its database learns here how far its runs had come. Its own
        // number is then in use too, unless the host has that number from this very process.
        let is_new = !self.hosts.welcomed.lock().contains(&name);
        if hello.last_run.saturating_add(is_new.into()) > self.hosts.run.load(Ordering::Relaxed) {
            let run = self.database.write(|records| records.begin_run(hello.last_run))?;
            self.hosts.run.fetch_max(run, Ordering::Relaxed);
        }
        self.hosts.welcomed.lock().insert(name.clone());
        self.hosts.turned_away.lock().remove(&name);
        let run = self.hosts.run.load(Ordering::Relaxed);
        let operations = self.database.read(|records| records.unfinished_operations())?;
        let pending = operations
            .into_iter()
            .filter(|operation| operation.host == name)
            .map(|operation| operation.pending.envelope.id);
        frame::write(&mut control, &Welcome { run, pending: pending.collect() }).await?;

        let host = Arc::new(Host::new(name.clone(), hello, run, link));
        self.note_roster(&host, host.hello.roster.clone());
        self.hosts.change(|hosts| drop(hosts.insert(name.clone(), Arc::clone(&host))));
        tracing::info!("the host {name} is connected");
        let events = async {
            while let Ok(event) = frame::read(&mut control).await {
                if let Event::RosterChanged(roster) = event {
                    self.note_roster(&host, roster);
                }
                host.ask_for_sweep();
            }
        };
        tokio::select! {
            biased;
            () = events => {}
            () = self.keep_assigning(&host) => {}
            () = self.keep_sweeping(&host) => {}
            () = host.closed() => {}
        }
        host.close();
        self.hosts.change(|hosts| hosts.retain(|_, other| !Arc::ptr_eq(other, &host)));
        tracing::info!("the host {name} is gone");
        Ok(())
    }
}
