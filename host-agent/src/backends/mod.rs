//! The backends that this agent runs. Each opens by itself, so one that fails holds up no other.

mod purge;
mod site;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use bb_box_backends::{Backend, own};
use bb_box_protocol::model::{BackendId, Failure, Fields, InstallId};
use bb_box_protocol::wire::roster::{Assignments, BackendState, Roster, RosterEntry};
use notify::Watcher;
use tokio::sync::{Notify, watch};
use tokio_util::task::AbortOnDropHandle;

pub use self::purge::holdings;
use self::site::{Site, Wanted};

/// How long the agent's start waits for backends that are slow to open.
const START_PATIENCE: Duration = Duration::from_secs(5);
const FIRST_RETRY: Duration = Duration::from_secs(2);
const LONGEST_RETRY: Duration = Duration::from_secs(60);

pub struct Backends {
    table: watch::Sender<Table>,
    site: Option<Site>,
    _watcher: Option<notify::RecommendedWatcher>,
}

#[derive(Default)]
pub struct Table {
    built_in: BTreeMap<BackendId, Arc<dyn Backend>>,
    assignments: Assignments,
    slots: BTreeMap<BackendId, Slot>,
}

struct Slot {
    wanted: Wanted,
    /// `None` while it opens.
    opened: Option<Result<Arc<dyn Backend>, Failure>>,
    retry: Arc<Notify>,
    _opener: AbortOnDropHandle<()>,
}

impl Backends {
    pub fn new(built_in: BTreeMap<BackendId, Arc<dyn Backend>>) -> Self {
        let table = watch::Sender::new(Table { built_in, ..Table::default() });
        Self { table, site: None, _watcher: None }
    }

    /// Also runs what is set up on the host, and what the controller assigns.
    pub async fn with_providers(self, install: &InstallId, agent: &Path) -> Result<Self> {
        let (site, table) = (Site::new(install, agent)?, self.table);
        let assignments = site.assignments()?;
        table.send_modify(|table| table.assignments = assignments);

        let (runtime, watched) = (tokio::runtime::Handle::current(), (site.clone(), table.clone()));
        let mut watcher =
            notify::recommended_watcher(move |event: notify::Result<notify::Event>| {
                let ((site, table), _entered) = (&watched, runtime.enter());
                if event.is_ok_and(|event| !event.kind.is_access())
                    && let Err(error) = follow_settings(site, table, None)
                {
                    tracing::error!("{error:#}");
                }
            })?;
        watcher.watch(&own::folder(agent), notify::RecursiveMode::NonRecursive)?;
        follow_settings(&site, &table, None)?;

        let mut changes = table.subscribe();
        let settled = async { drop(changes.wait_for(|table| table.roster().is_settled()).await) };
        tokio::time::timeout(START_PATIENCE, settled).await.ok();
        Ok(Self { table, site: Some(site), _watcher: Some(watcher) })
    }

    pub fn assign(&self, assignments: Assignments) -> Result<()> {
        let site = self.site.as_ref().context("this agent runs only its built-in backends")?;
        site.save(&assignments)?;
        follow_settings(site, &self.table, Some(assignments))
    }

    pub fn watch(&self) -> watch::Receiver<Table> {
        self.table.subscribe()
    }

    /// Has the roster sent again if it differs, as a backend's abilities may change.
    pub fn look_again(&self) {
        self.table.send_modify(|_| {});
    }

    /// Tries a backend that failed to open again now.
    pub fn retry(&self, id: &BackendId) {
        self.table.send_modify(|table| {
            if let Some(slot) = table.slots.get_mut(id)
                && slot.opened.take_if(|opened| opened.is_err()).is_some()
            {
                slot.retry.notify_one();
            }
        });
    }

    /// Waits while it opens.
    pub async fn get(&self, id: &BackendId) -> Result<Arc<dyn Backend>> {
        let mut changes = self.watch();
        loop {
            if let Some(opened) = changes.borrow_and_update().find(id) {
                return Ok(opened?);
            }
            changes.changed().await?;
        }
    }
}

/// Opens what is new or changed, and closes what is no longer wanted.
fn follow_settings(
    site: &Site,
    shared: &watch::Sender<Table>,
    assignments: Option<Assignments>,
) -> Result<()> {
    let mut result = Ok(());
    shared.send_modify(|table| {
        let assignments = assignments.unwrap_or_else(|| table.assignments.clone());
        result = site.wanted(&assignments).map(|all| {
            table.assignments = assignments;
            table.slots.retain(|id, slot| all.get(id) == Some(&slot.wanted));
            for (id, wanted) in all.into_iter().filter(|(id, _)| !table.built_in.contains_key(id)) {
                table.slots.entry(id.clone()).or_insert_with(|| {
                    let retry = Arc::new(Notify::new());
                    let opener = keep_opening(
                        site.clone(),
                        shared.clone(),
                        id,
                        wanted.fields.clone(),
                        Arc::clone(&retry),
                    );
                    let _opener = AbortOnDropHandle::new(tokio::spawn(opener));
                    Slot { wanted, opened: None, retry, _opener }
                });
            }
        });
    });
    result
}

async fn keep_opening(
    site: Site,
    table: watch::Sender<Table>,
    id: BackendId,
    fields: Fields,
    retry: Arc<Notify>,
) {
    let mut pause = FIRST_RETRY;
    loop {
        let opened = site.open(&id, fields.clone()).await.map_err(Failure::from);
        let is_open = opened.is_ok();
        table.send_modify(|table| {
            let is_ours = |slot: &&mut Slot| Arc::ptr_eq(&slot.retry, &retry);
            if let Some(slot) = table.slots.get_mut(&id).filter(is_ours) {
                if let (None, Err(failure)) = (&slot.opened, &opened) {
                    tracing::warn!("{failure}");
                }
                slot.opened = Some(opened);
            }
        });
        if is_open {
            return;
        }
        tokio::time::timeout(pause, retry.notified()).await.ok();
        pause = (pause * 2).min(LONGEST_RETRY);
    }
}

impl Table {
    /// `None` while it opens.
    fn find(&self, id: &BackendId) -> Option<Result<Arc<dyn Backend>, Failure>> {
        match (self.built_in.get(id), self.slots.get(id)) {
            (Some(backend), _) => Some(Ok(Arc::clone(backend))),
            (None, Some(slot)) => slot.opened.clone(),
            (None, None) => Some(Err(Failure::later(
                format!("the host has no backend {id}"),
                "See where it is with `bb-box backend list`.",
            ))),
        }
    }

    fn ids(&self) -> impl Iterator<Item = &BackendId> {
        self.built_in.keys().chain(self.slots.keys())
    }

    pub fn roster(&self) -> Roster {
        let entry = |id: &BackendId| RosterEntry {
            id: id.clone(),
            is_own: self.slots.get(id).is_none_or(|slot| slot.wanted.is_own),
            state: match self.find(id) {
                None => BackendState::Opening,
                Some(Ok(backend)) => BackendState::Open(Box::new(backend.abilities())),
                Some(Err(failure)) => BackendState::Failed(failure),
            },
        };
        Roster { assigned: self.assignments.digest(), backends: self.ids().map(entry).collect() }
    }

    pub fn stop_signals(&self) -> Vec<Arc<Notify>> {
        self.ids().filter_map(|id| Some(self.find(id)?.ok()?.guest_stopped())).collect()
    }
}
