//! Asks the hosts where a new box could go.

use std::time::Duration;

use anyhow::Result;
use bb_box_protocol::api::AcquireRequest;
use bb_box_protocol::model::{BackendId, Failure, Starts};
use futures_util::StreamExt;
use futures_util::future::{join_all, try_join};
use futures_util::stream::FuturesUnordered;
use tokio::time::{Instant, timeout_at};

use super::facts::first_sweep;
use crate::Controller;
use crate::config::RESERVE_MEMORY;
use crate::fleet::Member;
use crate::hosts::Host;
use crate::records::{Operation, Records};
use crate::rules::{self, Offer};
use crate::sagas::Saga;

/// Once one host can take the box, the others get this long to make a better offer.
const GRACE: Duration = Duration::from_millis(250);

impl Offer {
    pub async fn of(host: &Host, backend: &BackendId) -> Result<Self, Failure> {
        let abilities = host.abilities(backend)?;
        let base_image = host.base_images.lock().get(backend).cloned();
        Ok(Self {
            base_image,
            slots: Vec::new(),
            host: host.name.clone(),
            backend: backend.clone(),
            abilities,
            room: host.room(backend).await?,
            draining: false,
            available_memory: None,
        })
    }

    pub fn read_slots(&mut self, records: &Records) -> Result<()> {
        records.slots_on(&self.host, &self.backend).map(|slots| self.slots = slots)
    }

    /// Counts what unfinished operations are about to use.
    pub(super) fn less_work_in_progress(&self, operations: &[Operation]) -> Self {
        let mut offer = self.clone();
        for operation in operations.iter().filter(|operation| {
            operation.host == self.host && operation.pending.envelope.backend == self.backend
        }) {
            offer.room.used.0 = offer.room.used.0.saturating_add(operation.needs.bytes.0);
            offer.room.account.iter_mut().for_each(|account| {
                account.held = account.held.saturating_add(operation.needs.snapshots)
            });
            if let Starts::Counted { available, .. } = &mut offer.room.starts {
                *available = available.saturating_sub(operation.saga.starts_to_come());
            }
        }
        offer
    }
}

impl Controller {
    pub(crate) async fn offer_for_new_box(
        &self,
        host: &Host,
        backend: &BackendId,
    ) -> Result<Offer, Failure> {
        let reserve: u64 = self.config.current().get_on(&RESERVE_MEMORY, backend, &host.name);
        let memory = async {
            Ok(if reserve > 0 { Some(host.vitals().await?.available_memory) } else { None })
        };
        let (offer, available_memory) = try_join(Offer::of(host, backend), memory).await?;
        let draining = !self.fleet.current().takes_new_boxes(&host.name);
        Ok(Offer { draining, available_memory, ..offer })
    }

    /// In the order of the hosts' names. If none is of use, the first refusal is the error.
    pub(crate) async fn offers(&self, request: &AcquireRequest) -> Result<Vec<Offer>> {
        let mut hosts = match &request.host {
            Some(name) => self.require_known(name).map(|()| [name.clone()].into())?,
            None => self.known_hosts()?,
        };
        let fleet = self.fleet.current();
        let has_joined = |name: &_| fleet.hosts.get(name).and_then(Member::invited_until).is_none();
        hosts.retain(|name| request.host.is_some() || has_joined(name));
        let of_host = async |name| {
            let host = &match self.hosts.reach(name).await {
                Ok(host) => host,
                Err(silent) => return vec![Err(silent)],
            };
            if !request.spare {
                first_sweep(host).await;
            }
            if let Some(wanted) = request.backend.as_ref().filter(|wanted| host.runs(wanted)) {
                return vec![self.offer_for_new_box(host, wanted).await];
            }
            let (free, paid): (Vec<_>, Vec<_>) =
                host.backends().into_iter().partition(|(_, abilities)| abilities.price.is_none());
            let mut answers =
                join_all(free.iter().map(|(id, _)| self.offer_for_new_box(host, id))).await;
            // A cloud is far away, so it is asked only if it may be needed.
            let offers: Vec<_> = answers.iter().flatten().cloned().collect();
            if !paid.is_empty() && !self.has_free_place(&offers, request).unwrap_or(false) {
                answers.extend(
                    join_all(paid.iter().map(|(id, _)| self.offer_for_new_box(host, id))).await,
                );
            }
            answers
        };
        let mut asked: FuturesUnordered<_> = hosts.iter().map(of_host).collect();
        let (mut offers, mut refusal, mut deadline) = (Vec::new(), None, None);
        while let Some(answers) = match deadline {
            Some(deadline) => timeout_at(deadline, asked.next()).await.unwrap_or_default(),
            None => asked.next().await,
        } {
            let own: Vec<_> = answers.iter().flatten().cloned().collect();
            refusal = refusal.or(answers.into_iter().find_map(Result::err));
            if deadline.is_none() && !asked.is_empty() && self.has_free_place(&own, request)? {
                deadline = Some(Instant::now() + GRACE);
            }
            offers.extend(own);
        }
        offers.sort_by(|one: &Offer, other| one.host.cmp(&other.host));
        // What was asked for may be on the host or the backend that made no offer.
        let config = self.config.current();
        let kind = rules::kind_of(request, &config);
        let is_missing = config.kinds().contains(kind.as_str())
            && !offers.iter().any(|offer| rules::fits(offer, &kind, request));
        let none = || Failure::refused("no host has an open backend", "See `bb-box backend list`.");
        match refusal {
            Some(refusal) if is_missing => Err(refusal.into()),
            _ if offers.is_empty() => Err(refusal.unwrap_or_else(none).into()),
            _ => Ok(offers),
        }
    }

    /// A slow host is worth the wait if the box would otherwise be refused, or be paid for. The offers
    /// are one host's.
    fn has_free_place(&self, offers: &[Offer], request: &AcquireRequest) -> Result<bool> {
        let free: Vec<_> =
            offers.iter().filter(|offer| offer.abilities.price.is_none()).cloned().collect();
        let Some(first) = free.first() else { return Ok(false) };
        let boxes = self.database.read(|records| records.live_boxes_on(&first.host))?;
        Ok(rules::plan_acquire(&free, &self.config.current(), &boxes, request).is_ok())
    }
}
