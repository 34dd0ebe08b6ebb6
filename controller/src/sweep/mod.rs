//! Brings the records into line with what each host holds, then starts the upkeep that is due. It
//! runs when a host connects, when a guest stops by itself, when asked, and every few minutes.
//!
//! The provider holds the truth, so an empty database is filled again from the labels. A box that an
//! operation has touched since the inventory was asked for is passed over, and swept again later.

mod boxes;
mod images;
mod on_request;
mod outside;
mod snapshots;
mod spares;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use bb_box_protocol::api::{BoxRef, Change, OperationRequest, Upkeep};
use bb_box_protocol::model::{BackendId, BoxId, Failure, HostName, Owner, SnapshotId};
use bb_box_protocol::wire::command::HeldSnapshot;
use bb_box_protocol::wire::link::{HeldGuest, Inventory, OutsideRollback, Unreadable};
use jiff::{SignedDuration, Timestamp};
use tokio::time::Instant;

use crate::Controller;
use crate::config::Config;
use crate::hosts::Host;
use crate::records::{BoxRecord, Records, SnapshotRecord};
use crate::rules::images::Shelf;
use crate::rules::{self, Offer};

const INTERVAL: Duration = Duration::from_secs(180);
const RETRY_PAUSE: Duration = Duration::from_secs(20);

/// Storage frees a deleted snapshot's space slowly, so under pressure one goes at a time, this far apart.
const PRESSURE_PAUSE: Duration = Duration::from_secs(45);

/// How long a repeat of a call gets the first one's answer, and a released box's log can be read.
const MEMORY: SignedDuration = SignedDuration::from_hours(7 * 24);

/// How a host's sweeps have gone since it connected.
#[derive(Default)]
pub struct Swept {
    /// The backends of which any was good.
    good: BTreeSet<BackendId>,
    /// Those of the last one.
    pub problems: Vec<Failure>,
}

impl Swept {
    pub fn require_any_good(&self, backend: &BackendId) -> Result<(), Failure> {
        let unswept = || Failure::later(format!("{backend} has not been swept yet"), "Try again.");
        match self.good.contains(backend) {
            true => Ok(()),
            false => Err(self.problems.first().cloned().unwrap_or_else(unswept)),
        }
    }
}

pub fn unreadable(bad: &Unreadable) -> Failure {
    let next =
        "If a newer BB Box wrote it, upgrade. Otherwise delete that snapshot, or release that box.";
    Failure::failed(format!("the label of {} cannot be read: {}", bad.id, bad.why), next)
}

/// What a sweep of one backend works with.
struct Pass<'a> {
    records: &'a Records<'a>,
    host: &'a HostName,
    backend: &'a BackendId,
    now: Timestamp,
    config: Arc<Config>,
    /// The IDs of what is there and cannot be read. Their records are left as they are.
    unreadable: BTreeSet<String>,
    due: Vec<(BoxId, Upkeep)>,
}

/// What a backend holds of one box.
#[derive(Default)]
struct Holding {
    guest: Option<HeldGuest>,
    snapshots: Vec<HeldSnapshot>,
    outside_rollbacks: Vec<OutsideRollback>,
}

pub fn change(id: &BoxId, change: Change) -> OperationRequest {
    OperationRequest::Change { r#box: BoxRef { name: id.to_string(), thread: None }, change }
}

impl Controller {
    /// Never returns.
    pub(crate) async fn keep_sweeping(self: &Arc<Self>, host: &Host) {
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
            let (mut problems, mut good) = (Vec::new(), host.last_sweep.lock().good.clone());
            let config = self.config.current();
            for (backend, _) in host.backends().iter().filter(|(id, _)| config.has_backend(id)) {
                let may_make_room =
                    made_room_at.is_none_or(|time: Instant| time.elapsed() >= PRESSURE_PAUSE);
                let swept = self.sweep_backend(host, backend, may_make_room, &mut problems).await;
                good.extend(swept.is_ok().then(|| backend.clone()));
                match swept {
                    Ok(true) => {
                        made_room_at = Some(Instant::now());
                        timer.reset_after(PRESSURE_PAUSE);
                    }
                    Ok(false) => {}
                    Err(error) => {
                        timer.reset_after(RETRY_PAUSE);
                        problems.insert(
                            0,
                            Failure::from(error)
                                .during(format!("the sweep of {backend} on {} failed", host.name)),
                        );
                    }
                }
            }
            problems.iter().for_each(|problem| tracing::warn!("{problem}"));
            *host.last_sweep.lock() = Swept { good, problems };
            host.sweeps_made.send_replace(number);
        }
    }

    /// Returns whether it began to make room.
    async fn sweep_backend(
        self: &Arc<Self>,
        host: &Host,
        backend: &BackendId,
        may_make_room: bool,
        problems: &mut Vec<Failure>,
    ) -> Result<bool> {
        self.underway.lock().begin_sweep(&host.name);
        let mut inventory = host.inventory(backend).await?;
        host.base_images.lock().extend(inventory.base_image.take().map(|it| (backend.clone(), it)));
        problems.extend(inventory.unreadable.iter().map(unreadable));
        let mut due = self.settle_records(host, backend, inventory)?;

        let (mut offer, config) =
            (self.offer_for_new_box(host, backend).await?, self.config.current());
        problems.extend(self.meter(&offer).err().map(Failure::from));
        let now = self.now().timestamp();
        due.extend(
            self.database.write(|records| images::clear_away(&mut offer, &config, now, records))?,
        );
        let mut boxes = self.database.read(|records| records.live_boxes_of(&Owner::Spare))?;
        // The spares of another host that is draining are on their way out.
        let fleet = self.fleet.current();
        boxes.retain(|record| record.host == host.name || fleet.takes_new_boxes(&record.host));
        let (unwanted, missing) = spares::adjust(&offer, &config, &boxes);
        due.extend(unwanted.into_iter().map(|id| (id, Upkeep::DropSpare)));
        let is_pressed = may_make_room && rules::pressure(&offer.room, &config).is_some();
        let gives_way = if is_pressed {
            self.database
                .read(|records| oldest_to_give_way(&offer, &self.checkpoints.held(), records))?
        } else {
            None
        };
        let makes_room = gives_way.is_some();
        due.extend(
            gives_way
                .map(|snapshot| (snapshot.label.source.id, Upkeep::MakeRoom(snapshot.label.id))),
        );

        let upkeep = due.into_iter().map(|(id, task)| change(&id, Change::Upkeep { task }));
        let bake = images::to_bake(Shelf { offer: &offer, config: &config }, now);
        for request in upkeep.chain(missing.into_iter().map(OperationRequest::Acquire)).chain(bake)
        {
            if let Err(error) = self.launch_unless_busy(request).await {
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
        for rollback in inventory.outside_rollbacks {
            if let Some(holding) = holdings.get_mut(&rollback.box_id) {
                holding.outside_rollbacks.push(rollback);
            }
        }
        let mut table = self.underway.lock();
        self.database.write(|records| {
            let mut pass = Pass {
                records,
                host: &host.name,
                backend,
                now: self.now().timestamp(),
                config: self.config.current(),
                unreadable: inventory.unreadable.into_iter().map(|bad| bad.id).collect(),
                due: Vec::new(),
            };
            records.forget_operations_ended_before(pass.now - MEMORY)?;
            let recorded = records
                .boxes_on(&host.name)?
                .into_iter()
                .filter(|record| pass.covers(record))
                .map(|record| record.label.id);
            let mut ids =
                Vec::from_iter(recorded.chain(holdings.keys().cloned()).collect::<BTreeSet<_>>());
            // Those without a guest first, so that they give up a name which a guest has.
            ids.sort_by_key(|id| holdings.get(id).is_some_and(|holding| holding.guest.is_some()));
            for id in ids {
                if !pass.unreadable.contains(id.as_str()) && !table.must_pass_over(host, &id) {
                    pass.settle(&id, holdings.remove(&id).unwrap_or_default())?;
                }
            }
            Ok(pass.due)
        })
    }
}

fn oldest_to_give_way(
    offer: &Offer,
    in_use: &[SnapshotId],
    records: &Records,
) -> Result<Option<SnapshotRecord>> {
    let mut snapshots = Vec::new();
    for record in
        records.boxes_on(&offer.host)?.iter().filter(|record| record.backend == offer.backend)
    {
        snapshots.extend(records.snapshots_of(record.id())?);
    }
    Ok(snapshots
        .into_iter()
        .filter(|snapshot| rules::gives_way(snapshot) && !in_use.contains(snapshot.id()))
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
            Some(record) if record.outside_rollbacks != holding.outside_rollbacks => {
                self.settle_rolled_back(record, holding.guest, holding.outside_rollbacks)?
            }
            Some(record) if outside::any_runs(&record.outside_rollbacks) => {}
            Some(record) => self.settle_box(record, holding.guest)?,
            None => self.adopt_box(&holding)?,
        }
        self.settle_snapshots(id, holding.snapshots)?;
        self.records.forget_box_if_released_before(id, self.now - MEMORY)
    }
}
