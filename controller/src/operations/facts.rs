//! Gathers what the rules need: first from the hosts, then from the records.

use anyhow::Result;
use bb_box_protocol::api::{AcquireRequest, BoxRef, Change, OperationRequest, Plan};
use bb_box_protocol::model::{BackendId, BoxId, Failure};
use bb_box_protocol::wire::link::Usage;

use super::holds::{self, Access};
use crate::Controller;
use crate::hosts::Host;
use crate::records::{Operation, Records};
use crate::rules::{self, Facts, Offer};

/// What only the hosts can say. Asking also shows that they answer.
pub enum HostFacts {
    ForNewBox(Vec<Offer>),
    OfBox { id: BoxId, offer: Box<Offer>, usage: Usage },
}

pub struct Planned {
    pub plan: Plan,
    pub facts: Option<Facts>,
    /// A stuck operation that this one puts an end to.
    pub supersedes: Option<Operation>,
}

async fn offer_of(host: &Host, backend: &BackendId) -> Result<Offer, Failure> {
    let abilities = host.abilities(backend)?.clone();
    Ok(Offer {
        host: host.name.clone(),
        backend: backend.clone(),
        abilities,
        room: host.room(backend).await?,
    })
}

impl Controller {
    pub(super) async fn ask_hosts(&self, request: &OperationRequest) -> Result<HostFacts> {
        let OperationRequest::Change { r#box, change } = request else {
            let hosts = self.hosts.reach_any().await;
            let offers = hosts.iter().flat_map(|host| {
                host.hello.backends.iter().map(|(backend, _)| offer_of(host, backend))
            });
            return Ok(HostFacts::ForNewBox(
                futures_util::future::join_all(offers).await.into_iter().flatten().collect(),
            ));
        };
        let record = self.database.read(|records| records.find_box(r#box))?;
        let host = self.hosts.reach(&record.host).await?;
        let offer = Box::new(offer_of(&host, &record.backend).await?);
        let usage = match change {
            Change::Resize(_) if rules::require_live(&record).is_ok() => {
                host.usage(&record.backend, record.id()).await?
            }
            _ => Usage::default(),
        };
        Ok(HostFacts::OfBox { id: record.label.id, offer, usage })
    }

    /// `None` if the request must wait for another operation.
    pub(super) fn plan(
        &self,
        request: &OperationRequest,
        from_hosts: &HostFacts,
        records: &Records,
    ) -> Result<Option<Planned>> {
        match (request, from_hosts) {
            (OperationRequest::Acquire(request), HostFacts::ForNewBox(offers)) => {
                self.plan_acquire(request, offers, records).map(Some)
            }
            (OperationRequest::Change { r#box, change }, HostFacts::OfBox { id, offer, usage }) => {
                self.plan_change(r#box, change, (id, offer, *usage), records)
            }
            _ => anyhow::bail!("the facts are for another request"),
        }
    }

    fn plan_acquire(
        &self,
        request: &AcquireRequest,
        offers: &[Offer],
        records: &Records,
    ) -> Result<Planned> {
        let name_is_taken = request.name.as_ref().map_or(Ok(false), |name| {
            records.name_is_taken(&request.thread.clone().into(), name)
        })?;
        let plan = rules::plan_acquire(offers, &self.config.current(), name_is_taken, request)?;
        Ok(Planned { plan: Plan::Acquire(plan), facts: None, supersedes: None })
    }

    fn plan_change(
        &self,
        wanted: &BoxRef,
        change: &Change,
        (id, offer, usage): (&BoxId, &Offer, Usage),
        records: &Records,
    ) -> Result<Option<Planned>> {
        let subject = records.find_box(wanted)?;
        if subject.id() != id {
            return Err(Failure::later(
                format!("another box has just taken the name {}", subject.label.name),
                "Try again if that is the one you mean.",
            )
            .into());
        }
        let operations = records.unfinished_operations()?;
        let supersedes = match holds::access(&operations, &subject, change)? {
            Access::Wait => return Ok(None),
            Access::Free => None,
            Access::Supersede(stuck) => Some(stuck.clone()),
        };
        let name_is_taken = match change {
            Change::Fork(fork) => fork.name.as_ref().map_or(Ok(false), |name| {
                records.name_is_taken(&rules::owner_of_fork(&subject, fork), name)
            })?,
            _ => false,
        };
        let facts = Facts {
            now: self.now(),
            config: self.config.current(),
            offer: offer.clone(),
            snapshots: records.snapshots_of(id)?,
            open_sessions: self.sessions.open_in(id),
            subject,
            usage,
            name_is_taken,
        };
        let plan = rules::plan_change(&facts, change)?;
        holds::allow_plan(&operations, &plan)?;
        Ok(Some(Planned { plan, facts: Some(facts), supersedes }))
    }
}
