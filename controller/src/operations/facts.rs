//! Gathers what the rules need: first from the hosts, then from the records.

use std::sync::Arc;

use anyhow::Result;
use bb_box_protocol::api::{
    BoxRef, BoxState, Change, ForkRequest, OperationRequest, Plan, TakeRequest, Upkeep,
};
use bb_box_protocol::model::{Account, BoxId, Bytes, Failure, HostName, Room};
use bb_box_protocol::wire::command::HeldSnapshot;
use bb_box_protocol::wire::link::{Obstacles, Usage};

use super::holds::{self, Access};
use crate::hosts::Host;
use crate::images::project_meant;
use crate::records::{BoxRecord, Operation, Records};
use crate::rules::{self, Facts, Offer};
use crate::sagas::Saga;
use crate::{Caller, Controller};

/// What only the hosts can say. Asking also shows that they answer.
pub enum HostFacts {
    ForNewBox(Vec<Offer>),
    OfBox(Box<BoxOnHost>),
}

pub struct BoxOnHost {
    id: BoxId,
    offer: Offer,
    usage: Usage,
    obstacles: Obstacles,
    held: Vec<HeldSnapshot>,
}

pub struct Planned {
    pub plan: Plan,
    pub facts: Option<Facts>,
    /// A stuck operation that this one puts an end to.
    pub supersedes: Option<Operation>,
}

impl HostFacts {
    pub fn rest_on(&self, host: &HostName) -> bool {
        match self {
            Self::ForNewBox(offers) => {
                offers.is_empty() || offers.iter().any(|offer| offer.host == *host)
            }
            Self::OfBox(facts) => facts.offer.host == *host,
        }
    }
}

/// Until then, a host may hold names and keeps that the records do not know. The sweep's own
/// requests must not wait for it.
pub async fn first_sweep(host: &Host) {
    if *host.sweeps_made.borrow() == 0 {
        host.swept().await;
    }
}

/// Only a take and a restore depend on the answer. A guest that cannot be read can still be released.
async fn obstacles(host: &Host, record: &BoxRecord, change: &Change) -> Result<Obstacles, Failure> {
    if rules::require_guest(record).is_err() {
        return Ok(Obstacles::default());
    }
    match host.obstacles(&record.backend, record.id()).await {
        Err(_) if !matches!(change, Change::Take(_) | Change::Restore(_)) => {
            Ok(Obstacles::default())
        }
        answer => answer,
    }
}

impl Controller {
    pub(super) async fn ask_hosts(
        &self,
        caller: &Caller,
        request: &OperationRequest,
    ) -> Result<HostFacts> {
        let (wanted, change) = match request {
            OperationRequest::Acquire(request) => {
                return Ok(HostFacts::ForNewBox(self.offers(request).await?));
            }
            OperationRequest::Build(request) => {
                return Ok(HostFacts::ForNewBox(self.offers(&request.like_acquire()).await?));
            }
            OperationRequest::Change { r#box, change } => (r#box, change),
        };
        let record =
            self.database.read(|records| caller.find_box(wanted, change.snapshot(), records))?;
        rules::agent::allow_request(caller, &record, change)?;
        let host = self.hosts.reach(&record.host).await?;
        if !matches!(change, Change::Upkeep { .. }) {
            first_sweep(&host).await;
            // Only the host knows how far the step got that left it failed.
            if record.state == BoxState::Failed {
                host.ask_for_sweep();
                host.swept().await;
            }
        }
        let offer = async {
            match change {
                Change::Fork(_) => self.offer_for_new_box(&host, &record.backend).await,
                _ => Offer::of(&host, &record.backend).await,
            }
        };
        // Together, as each costs a round trip.
        let (offer, obstacles) = tokio::join!(offer, obstacles(&host, &record, change));
        let mut facts = BoxOnHost {
            id: record.id().clone(),
            offer: offer?,
            usage: Usage::default(),
            obstacles: obstacles?,
            held: Vec::new(),
        };
        match change {
            Change::Resize(_) if rules::require_live(&record).is_ok() => {
                facts.usage = host.usage(&record.backend, record.id()).await?
            }
            Change::Release { .. } | Change::Upkeep { task: Upkeep::DropSpare } => {
                let unread = |failure: Failure| {
                    failure
                        .during("nothing was deleted, as the snapshots' labels could not be read")
                };
                let inventory = host.inventory(&record.backend).await.map_err(unread)?;
                let own = self.database.read(|records| records.snapshots_of(record.id()))?;
                if let Some(bad) = inventory
                    .unreadable
                    .iter()
                    .find(|bad| own.iter().any(|snapshot| snapshot.id().as_str() == bad.id))
                {
                    return Err(unread(crate::sweep::unreadable(bad)).into());
                }
                facts.held = inventory.snapshots;
                facts.held.retain(|held| held.label.source.id == *record.id());
            }
            // Both act on what the records say is kept, which is not to be trusted before a good sweep.
            Change::Edit { .. } | Change::Restore(_) | Change::PutBack(_) => {
                host.last_sweep.lock().require_any_good(&record.backend)?
            }
            _ => {}
        }
        Ok(HostFacts::OfBox(Box::new(facts)))
    }

    /// What the rules can say of a box with no host asked, as if there were room for all. An action
    /// that they allow on these facts may still be refused.
    pub(crate) fn facts_at_hand(&self, subject: BoxRecord, records: &Records) -> Result<Facts> {
        let host = self
            .hosts
            .if_online(&subject.host)
            .ok_or_else(|| crate::hosts::silent(&subject.host))?;
        let room = Room {
            used: Bytes(0),
            capacity: Bytes(u64::MAX),
            metadata_percent: None,
            account: Some(Account { held: 0, included: u32::MAX }),
            starts: Default::default(),
        };
        let (abilities, backend) = (host.abilities(&subject.backend)?, subject.backend.clone());
        let on_host = BoxOnHost {
            id: subject.id().clone(),
            offer: Offer {
                base_image: None,
                slots: Vec::new(),
                host: host.name.clone(),
                backend,
                abilities,
                room,
                available_memory: None,
                draining: false,
            },
            usage: Usage::default(),
            obstacles: Obstacles::default(),
            held: Vec::new(),
        };
        self.facts_of(&Caller::Person, subject, &Change::Start, &on_host, &[], records)
    }

    /// For a read, which waits for no operation.
    pub(crate) async fn facts_for_reading(
        &self,
        caller: &Caller,
        wanted: &BoxRef,
        snapshot: &str,
    ) -> Result<(Arc<Host>, Facts)> {
        let record =
            self.database.read(|records| caller.find_box(wanted, Some(snapshot), records))?;
        let host = self.hosts.reach(&record.host).await?;
        first_sweep(&host).await;
        let (id, offer) = (record.id().clone(), Offer::of(&host, &record.backend).await?);
        let (usage, obstacles, held) = Default::default();
        let on_host = BoxOnHost { id, offer, usage, obstacles, held };
        let facts = |records: &Records| {
            self.facts_of(caller, record, &Change::Start, &on_host, &[], records)
        };
        Ok((host, self.database.read(facts)?))
    }

    /// Refuses if the box could not be taken and then forked now. Returns the box.
    pub(crate) async fn check_fork_of_now(
        &self,
        caller: &Caller,
        r#box: BoxRef,
        request: ForkRequest,
    ) -> Result<BoxId> {
        let (take, fork) = (Change::Take(TakeRequest::default()), Change::Fork(request.clone()));
        let record = self.database.read(|records| caller.find_box(&r#box, None, records))?;
        rules::agent::allow_request(caller, &record, &fork)?;
        let taking = crate::sweep::change(record.id(), take.clone());
        let HostFacts::OfBox(on_host) = self.ask_hosts(caller, &taking).await? else {
            anyhow::bail!("the facts are for another request")
        };
        let facts = self.database.read(|records| {
            self.facts_of(
                caller,
                record,
                &fork,
                &on_host,
                &records.unfinished_operations()?,
                records,
            )
        })?;
        rules::plan_change(&facts, &take)?;
        let subject = &facts.subject;
        let safety = self
            .hosts
            .reach(&subject.host)
            .await?
            .fork_safety(&subject.backend, subject.id())
            .await?;
        rules::allow_fork_of_now(&facts, &request, &safety)?;
        Ok(facts.subject.label.id)
    }

    /// `None` if the request must wait for another operation.
    pub(super) fn plan(
        &self,
        caller: &Caller,
        request: &OperationRequest,
        from_hosts: &HostFacts,
        records: &Records,
    ) -> Result<Option<Planned>> {
        let operations = records.unfinished_operations()?;
        match (request, from_hosts) {
            (OperationRequest::Acquire(request), HostFacts::ForNewBox(offers)) => {
                let offers = self.as_recorded(offers, &operations, records)?;
                let mut request = rules::agent::own_acquire(caller, request)?;
                request.project =
                    project_meant(caller, request.thread.as_ref(), request.project, records)?;
                let request = &request;
                let plan = rules::plan_acquire(
                    &offers,
                    &self.config.current(),
                    &records.live_boxes()?,
                    request,
                )?;
                let is_busy =
                    |id: &BoxId| operations.iter().any(|operation| operation.saga.subject() == id);
                let must_wait = matches!(&plan, Plan::Claim(claim) if is_busy(&claim.spare));
                Ok((!must_wait).then_some(Planned { plan, facts: None, supersedes: None }))
            }
            (OperationRequest::Build(request), HostFacts::ForNewBox(offers)) => {
                let plan = rules::images::plan_build(
                    &self.as_recorded(offers, &operations, records)?,
                    &self.config.current(),
                    &records.live_boxes()?,
                    &rules::agent::own_build(caller, request)?,
                    self.now().timestamp(),
                )?;
                // A host builds one at a time, as a build may be the base of the next.
                let bakes_there = |operation: &Operation| {
                    operation.host == plan.r#box.host
                        && operation.baking().is_some()
                        && operation.pending.stuck.is_none()
                };
                let must_wait = request.r#try.is_none() && operations.iter().any(bakes_there);
                let plan = Plan::Build(plan);
                Ok((!must_wait).then_some(Planned { plan, facts: None, supersedes: None }))
            }
            (OperationRequest::Change { r#box, change }, HostFacts::OfBox(on_host)) => {
                let subject = caller.find_box(r#box, change.snapshot(), records)?;
                self.plan_change(caller, subject, change, on_host, &operations, records)
            }
            _ => anyhow::bail!("the facts are for another request"),
        }
    }

    /// The offers with what the records say, now that those are locked.
    fn as_recorded(
        &self,
        offers: &[Offer],
        operations: &[Operation],
        records: &Records,
    ) -> Result<Vec<Offer>> {
        let fleet = self.fleet.current();
        let complete = |offer: &Offer| {
            let mut offer = offer.less_work_in_progress(operations);
            offer.draining = !fleet.takes_new_boxes(&offer.host);
            offer.read_slots(records).map(|()| offer)
        };
        offers.iter().map(complete).collect()
    }

    fn plan_change(
        &self,
        caller: &Caller,
        subject: BoxRecord,
        change: &Change,
        on_host: &BoxOnHost,
        operations: &[Operation],
        records: &Records,
    ) -> Result<Option<Planned>> {
        if *subject.id() != on_host.id {
            return Err(Failure::later(
                format!("another box has just taken the name {}", subject.label.name),
                "Try again if that is the one you mean.",
            )
            .into());
        }
        let supersedes = match holds::access(operations, &subject, change)? {
            Access::Wait => return Ok(None),
            Access::Free => None,
            Access::Supersede(stuck) => Some(stuck.clone()),
        };
        let facts = self.facts_of(caller, subject, change, on_host, operations, records)?;
        let plan = rules::plan_change(&facts, change)?;
        holds::allow_plan(operations, &plan)?;
        Ok(Some(Planned { plan, facts: Some(facts), supersedes }))
    }

    fn facts_of(
        &self,
        caller: &Caller,
        subject: BoxRecord,
        change: &Change,
        on_host: &BoxOnHost,
        operations: &[Operation],
        records: &Records,
    ) -> Result<Facts> {
        Ok(Facts {
            caller: caller.clone(),
            now: self.now(),
            config: self.config.current(),
            offer: on_host.offer.less_work_in_progress(operations),
            snapshots: records.snapshots_of(subject.id())?,
            bb_unread: self.bb_threads.require_fresh().err(),
            open_sessions: self.sessions.open_in(&subject),
            in_use: self.checkpoints.held(),
            boxes: match change {
                Change::Fork(_) => records.live_boxes_beside(&subject)?,
                _ => Vec::new(),
            },
            subject,
            usage: on_host.usage,
            obstacles: on_host.obstacles.clone(),
            held: on_host.held.clone(),
        })
    }
}
