//! Brings the records into line with what each host holds, then starts the upkeep that is due. It
//! runs when a host connects, when a guest stops by itself, when asked, and every few minutes.
//!
//! The provider holds the truth, so an empty database is filled again from the labels. A box that an
//! operation has touched since the inventory was asked for is passed over, and swept again later.

mod boxes;
mod snapshots;
mod spares;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use bb_box_protocol::api::{
    Begin, BoxRef, Change, LogEntry, OperationRequest, Standing, Sweep, Upkeep,
};
use bb_box_protocol::model::{BackendId, BoxId, Failure, HostName, OperationId, Owner};
use bb_box_protocol::wire::command::HeldSnapshot;
use bb_box_protocol::wire::link::{HeldGuest, Inventory};
use jiff::{SignedDuration, Timestamp};

use crate::Controller;
use crate::hosts::Host;
use crate::records::{BoxRecord, Records, SnapshotRecord};
use crate::rules::{self, Offer};

const INTERVAL: Duration = Duration::from_secs(180);

/// Storage frees a deleted snapshot's space slowly, so under pressure one goes at a time, this far apart.
const PRESSURE_PAUSE: Duration = Duration::from_secs(45);

/// How long a repeat of a call gets the first one's answer, and a released box's log can be read.
const MEMORY: SignedDuration = SignedDuration::from_hours(7 * 24);

/// How long a caller waits for the work that a sweep started.
const UPKEEP_PATIENCE: Duration = Duration::from_secs(60);

/// What a sweep of one backend works with.
struct Pass<'a> {
    records: &'a Records<'a>,
    host: &'a HostName,
    backend: &'a BackendId,
    now: Timestamp,
    due: Vec<(BoxId, Upkeep)>,
}

/// What a backend holds of one box.
#[derive(Default)]
struct Holding {
    guest: Option<HeldGuest>,
    snapshots: Vec<HeldSnapshot>,
}

fn change(id: &BoxId, change: Change) -> OperationRequest {
    OperationRequest::Change { r#box: BoxRef { name: id.to_string(), thread: None }, change }
}

impl Controller {
    /// Never returns.
    pub(crate) async fn keep_sweeping(self: &Arc<Self>, host: &Host) {
        if let Err(error) = self.config.note_offers(&host.hello.backends) {
            tracing::warn!("cannot note what {} offers: {error:#}", host.name);
        }
        let mut asked = host.sweeps_asked.subscribe();
        let mut timer = tokio::time::interval(INTERVAL);
        let mut made_room_at = None;
        loop {
            tokio::select! {
                biased;
                _ = timer.tick() => self.underway.retry_stuck(&host.name),
                _ = asked.changed() => {}
            }
            let number = *asked.borrow_and_update();
            for (backend, _) in host
                .hello
                .backends
                .iter()
                .filter(|(backend, _)| self.config.current().has_backend(backend))
            {
                let may_make_room = made_room_at
                    .is_none_or(|time: tokio::time::Instant| time.elapsed() >= PRESSURE_PAUSE);
                match self.sweep_backend(host, backend, may_make_room).await {
                    Ok(true) => {
                        made_room_at = Some(tokio::time::Instant::now());
                        timer.reset_after(PRESSURE_PAUSE);
                    }
                    Ok(false) => {}
                    Err(error) => {
                        tracing::warn!("the sweep of {backend} on {} failed: {error:#}", host.name)
                    }
                }
            }
            host.sweeps_made.send_replace(number);
        }
    }

    /// Returns whether it began to make room.
    async fn sweep_backend(
        self: &Arc<Self>,
        host: &Host,
        backend: &BackendId,
        may_make_room: bool,
    ) -> Result<bool> {
        self.underway.lock().begin_sweep(&host.name);
        let inventory = host.inventory(backend).await?;
        let mut due = self.settle_records(host, backend, inventory)?;

        let (offer, config) = (Offer::of(host, backend).await?, self.config.current());
        let boxes = self.database.read(|records| records.live_boxes())?;
        let (unwanted, missing) = spares::adjust(&offer, &config, &boxes);
        due.extend(unwanted.into_iter().map(|id| (id, Upkeep::DropSpare)));
        let is_pressed = may_make_room && rules::pressure(&offer.room, &config).is_some();
        let gives_way = if is_pressed {
            self.database.read(|records| oldest_to_give_way(&offer, records))?
        } else {
            None
        };
        let makes_room = gives_way.is_some();
        due.extend(
            gives_way
                .map(|snapshot| (snapshot.label.source.id, Upkeep::MakeRoom(snapshot.label.id))),
        );

        let upkeep = due.into_iter().map(|(id, task)| change(&id, Change::Upkeep { task }));
        for request in upkeep.chain(missing.into_iter().map(OperationRequest::Acquire)) {
            let id = OperationId::random(&mut *self.rng.lock());
            if let Err(error) =
                self.launch_unless_busy(Begin { id, request, fingerprint: None }).await
            {
                tracing::warn!("some upkeep on {} was refused: {error:#}", host.name);
            }
        }
        Ok(makes_room)
    }

    fn settle_records(
        &self,
        host: &Host,
        backend: &BackendId,
        inventory: Inventory,
    ) -> Result<Vec<(BoxId, Upkeep)>> {
        let mut holdings = BTreeMap::<BoxId, Holding>::new();
        for guest in
            inventory.guests.into_iter().filter(|guest| guest.label.install == self.install)
        {
            let id = guest.label.id.clone();
            holdings.entry(id).or_default().guest = Some(guest);
        }
        for held in
            inventory.snapshots.into_iter().filter(|held| held.label.source.install == self.install)
        {
            holdings.entry(held.label.source.id.clone()).or_default().snapshots.push(held);
        }
        let mut table = self.underway.lock();
        self.database.write(|records| {
            let mut pass = Pass {
                records,
                host: &host.name,
                backend,
                now: self.now().timestamp(),
                due: Vec::new(),
            };
            records.forget_operations_ended_before(pass.now - MEMORY)?;
            let recorded = records
                .all_boxes()?
                .into_iter()
                .filter(|record| pass.covers(record))
                .map(|record| record.label.id);
            for id in recorded.chain(holdings.keys().cloned()).collect::<BTreeSet<_>>() {
                if !table.must_pass_over(host, &id) {
                    pass.settle(&id, holdings.remove(&id).unwrap_or_default())?;
                }
            }
            Ok(pass.due)
        })
    }

    pub async fn sweep(self: &Arc<Self>, call: Sweep) -> Result<Vec<LogEntry>> {
        let before = self.database.read(|records| records.last_event())?;
        let hosts = self.hosts.reach_any().await;
        if hosts.is_empty() {
            return Err(rules::no_host().into());
        }
        for host in &hosts {
            self.underway.retry_stuck(&host.name);
            host.ask_for_sweep();
        }
        futures_util::future::join_all(hosts.iter().map(|host| host.swept())).await;
        self.underway.until_quiet(UPKEEP_PATIENCE).await;

        // After the sweep, so that guests with no record have one, and their keeps are known.
        let has_ended = |record: &BoxRecord| matches!(&record.label.owner, Owner::Thread(thread) if call.ended.contains(thread));
        let mut failures = Vec::new();
        for record in
            self.database.read(|records| records.live_boxes())?.into_iter().filter(has_ended)
        {
            let id = OperationId::random(&mut *self.rng.lock());
            let request = change(record.id(), Change::Release { delete_kept: false });
            match self.begin(Begin { id, request, fingerprint: None }).await.map_err(Failure::from)
            {
                Ok(Standing::Failed(failure)) | Err(failure) => {
                    failures.push(failure.during(record.label.name))
                }
                Ok(_) => {}
            }
        }
        failures.into_iter().next().map_or(Ok(()), Err)?;
        self.underway.until_quiet(UPKEEP_PATIENCE).await;
        self.database.read(|records| records.events(Some(before), u32::MAX))
    }
}

fn oldest_to_give_way(offer: &Offer, records: &Records) -> Result<Option<SnapshotRecord>> {
    let mut snapshots = Vec::new();
    for record in records
        .all_boxes()?
        .iter()
        .filter(|record| record.host == offer.host && record.backend == offer.backend)
    {
        snapshots.extend(records.snapshots_of(record.id())?);
    }
    Ok(snapshots
        .into_iter()
        .filter(rules::gives_way)
        .min_by_key(|snapshot| snapshot.label.taken_at))
}

impl Pass<'_> {
    fn covers(&self, record: &BoxRecord) -> bool {
        record.host == *self.host && record.backend == *self.backend
    }

    fn log(&self, id: &BoxId, event: &str, text: impl Into<String>) -> Result<()> {
        self.records.log(id, self.now, event, text)
    }

    fn settle(&mut self, id: &BoxId, holding: Holding) -> Result<()> {
        match self.records.box_if_any(id.as_str())? {
            // An agent speaks only for its own host's boxes.
            Some(record) if !self.covers(&record) => return Ok(()),
            Some(record) => self.settle_box(record, holding.guest)?,
            None => self.adopt_box(&holding)?,
        }
        self.settle_snapshots(id, holding.snapshots)?;
        self.records.forget_box_if_released_before(id, self.now - MEMORY)
    }
}
