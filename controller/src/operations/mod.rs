//! From a request to a running saga: gather the facts, make the plan, record the first step.

mod facts;
pub mod holds;
mod offers;
mod underway;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use bb_box_protocol::api::{
    Begin, Check, CheckedPlan, Follow, OperationRequest, Plan, Report, Standing,
};
use bb_box_protocol::model::{BoxId, Digest, Failure, OperationId};
use bb_box_protocol::wire::link::Delivery;
use tokio::time::{Instant, timeout_at};
use tracing::Instrument;

pub use self::facts::first_sweep;
use self::facts::{HostFacts, Planned};
pub use self::underway::Underway;
use crate::records::{Operation, Records};
use crate::sagas::runner::{Runner, pending_step};
use crate::sagas::{self, Context, Saga};
use crate::{Caller, Controller, rules};

/// A quick operation answers before this, and so shows no progress.
const QUIET_TIME: Duration = Duration::from_millis(500);
const LONGEST_POLL: Duration = Duration::from_secs(30);

impl Planned {
    /// A restore's also covers the box's snapshots, as a new one is a sign of new work.
    fn fingerprint(&self) -> Result<String> {
        let restored = self.facts.iter().filter(|_| matches!(self.plan, Plan::Restore(_)));
        let snapshots: Vec<_> =
            restored.flat_map(|facts| &facts.snapshots).map(|snapshot| snapshot.id()).collect();
        Ok(Digest::of(serde_json::to_vec(&(&self.plan, snapshots))?).as_str().to_owned())
    }

    /// Without the snapshots that the caller cannot see.
    fn into_shown(mut self) -> Plan {
        if let (Plan::Release(plan), Some(facts)) = (&mut self.plan, &self.facts) {
            for listed in [&mut plan.deletes, &mut plan.keeps] {
                listed.retain(|brief| facts.visible().any(|snapshot| *snapshot.id() == brief.id));
            }
        }
        self.plan
    }
}

pub fn plan_changed() -> Failure {
    Failure::refused(
        "the plan has changed since it was checked, so nothing was done",
        "Check it again.",
    )
}

enum Attempt {
    Begun(Box<Operation>),
    /// It was begun by an earlier call.
    Known,
    /// Another operation has the box for the moment.
    Wait,
}

impl Controller {
    pub async fn check(&self, caller: &Caller, call: Check) -> Result<CheckedPlan> {
        loop {
            let changed = self.underway.next_change();
            let from_hosts = self
                .hosts
                .across_restarts(|| self.ask_hosts(caller, &call.request), HostFacts::rest_on)
                .await?;
            if let Some(planned) = self
                .database
                .read(|records| self.plan(caller, &call.request, &from_hosts, records))?
            {
                return Ok(CheckedPlan {
                    fingerprint: planned.fingerprint()?,
                    plan: planned.into_shown(),
                });
            }
            changed.await;
        }
    }

    pub async fn begin(self: &Arc<Self>, caller: &Caller, call: Begin) -> Result<Standing> {
        let id = call.id.clone();
        let is_acquire = matches!(call.request, OperationRequest::Acquire(_));
        self.launch(caller, Begin { id: caller.own_id(call.id), ..call }).await?;
        let standing = self.follow(caller, Follow { id, seen: None }).await;
        // A spare may have been claimed. Its successor is made after the answer, so as not to slow it.
        if is_acquire && self.config.current().has_spares() {
            self.hosts.all().iter().for_each(|host| host.ask_for_sweep());
        }
        standing
    }

    /// Begins an operation and waits for its end.
    pub(crate) async fn operate(self: &Arc<Self>, caller: &Caller, call: Begin) -> Result<Report> {
        let id = call.id.clone();
        let mut standing = self.begin(caller, call).await?;
        loop {
            standing = match standing {
                Standing::Running { progress } => {
                    self.follow(caller, Follow { id: id.clone(), seen: Some(progress) }).await?
                }
                Standing::Done(report) => return Ok(*report),
                Standing::Failed(failure) => return Err(failure.into()),
            }
        }
    }

    /// Begins an operation without waiting for it. Returns the box that it makes or changes.
    pub(crate) async fn set_going(self: &Arc<Self>, caller: &Caller, call: Begin) -> Result<BoxId> {
        let id = caller.own_id(call.id.clone());
        self.launch(caller, Begin { id: id.clone(), ..call.clone() }).await?;
        match self.database.read(|records| records.unfinished_operation(&id))? {
            Some(operation) => Ok(operation.saga.subject().clone()),
            None => Ok(self.operate(caller, call).await?.r#box.id),
        }
    }

    pub(crate) fn has_begun(&self, caller: &Caller, call: &Begin) -> Result<bool> {
        let call = Begin { id: caller.own_id(call.id.clone()), ..call.clone() };
        self.database.read(|records| is_known(&call, records))
    }

    /// A call with a new ID.
    pub(crate) fn new_call(&self, request: OperationRequest) -> Begin {
        Begin { id: OperationId::random(&mut *self.rng.lock()), request, fingerprint: None }
    }

    /// Returns once the operation is recorded. It waits its turn behind others on the same box.
    async fn launch(self: &Arc<Self>, caller: &Caller, call: Begin) -> Result<()> {
        while !self.database.read(|records| is_known(&call, records))? {
            let changed = self.underway.next_change();
            let from_hosts = self
                .hosts
                .across_restarts(|| self.ask_hosts(caller, &call.request), HostFacts::rest_on)
                .await?;
            let picture = self.begin_picture(caller, &call.request).await;
            if self.try_launch(caller, &call, &from_hosts)? {
                picture.into_iter().for_each(|picture| self.keep_picture(call.id.clone(), picture));
                break;
            }
            // Bounded, to notice a host that goes away while its operation holds the box.
            tokio::time::timeout(Duration::from_secs(5), changed).await.ok();
        }
        Ok(())
    }

    /// As `launch`, but a busy box is left for the next time.
    pub(crate) async fn launch_unless_busy(
        self: &Arc<Self>,
        request: OperationRequest,
    ) -> Result<()> {
        let (caller, call) = (&Caller::Person, self.new_call(request));
        self.try_launch(caller, &call, &self.ask_hosts(caller, &call.request).await?).map(drop)
    }

    fn try_launch(
        self: &Arc<Self>,
        caller: &Caller,
        call: &Begin,
        from_hosts: &HostFacts,
    ) -> Result<bool> {
        // Held until the runner is listed, so that no call finds the record without it.
        let mut table = self.underway.lock();
        match self.database.write(|records| {
            self.record_beginning(caller, call, from_hosts, &table.parked(), records)
        })? {
            Attempt::Begun(operation) => {
                table.supersede(operation.saga.subject());
                self.spawn(*operation, Delivery::First, &mut table);
                Ok(true)
            }
            Attempt::Known => Ok(true),
            Attempt::Wait => Ok(false),
        }
    }

    fn record_beginning(
        &self,
        caller: &Caller,
        call: &Begin,
        from_hosts: &HostFacts,
        parked: &[OperationId],
        records: &Records,
    ) -> Result<Attempt> {
        if is_known(call, records)? {
            return Ok(Attempt::Known);
        }
        let Some(planned) = self.plan(caller, &call.request, from_hosts, records)? else {
            return Ok(Attempt::Wait);
        };
        if call.fingerprint.is_some() && call.fingerprint != Some(planned.fingerprint()?) {
            return Err(plan_changed().into());
        }
        let Planned { plan, facts, supersedes } = planned;
        let cx = Context { records, controller: self, operation: &call.id, now: self.now() };
        if let Some(stuck) = supersedes {
            if !parked.contains(&stuck.id) {
                return Ok(Attempt::Wait);
            }
            let failure = Failure::failed(
                "it could not be finished, and its box was released",
                "Nothing more is needed.",
            );
            records.end_operation(&stuck, Standing::Failed(failure), cx.time())?;
        }
        let needs = match &plan {
            Plan::Build(plan) => rules::Needs { bytes: plan.room, snapshots: 0 },
            _ => facts.as_ref().map(|facts| rules::needs(&plan, facts)).unwrap_or_default(),
        };
        let saga = sagas::begin(plan, &call.request, facts.as_ref(), &cx)?;
        let subject = records.get_box(saga.subject())?;
        let pending = pending_step(&saga, subject.backend, &cx)?;
        let operation = Operation {
            id: call.id.clone(),
            request: call.request.clone(),
            host: subject.host,
            saga,
            needs,
            pending,
        };
        records.save_operation(&operation)?;
        Ok(Attempt::Begun(Box::new(operation)))
    }

    pub(crate) fn resume_operations(self: &Arc<Self>) -> Result<()> {
        let mut table = self.underway.lock();
        for operation in self.database.read(|records| records.unfinished_operations())? {
            self.spawn(operation, Delivery::Repeat, &mut table);
        }
        Ok(())
    }

    fn spawn(
        self: &Arc<Self>,
        operation: Operation,
        delivery: Delivery,
        table: &mut underway::Table,
    ) {
        let (standing, abandoned) = table.add(&operation);
        let span = tracing::info_span!("operation", id = %operation.id);
        let runner = Runner { controller: Arc::clone(self), operation, standing };
        tokio::spawn(abandoned.run_until_cancelled_owned(runner.run(delivery)).instrument(span));
    }

    pub async fn follow(&self, caller: &Caller, call: Follow) -> Result<Standing> {
        let standing = self.await_news(Follow { id: caller.own_id(call.id), ..call }).await?;
        Ok(caller.censor_standing(standing))
    }

    async fn await_news(&self, call: Follow) -> Result<Standing> {
        let Some(mut standing) = self.underway.watch(&call.id) else {
            let unknown = || {
                Failure::not_found(
                    format!("there is no record of the operation {}", call.id),
                    "See how the box stands with `bb-box status`.",
                )
            };
            return Ok(self
                .database
                .read(|records| records.ended_operation(&call.id))?
                .ok_or_else(unknown)?
                .standing);
        };
        let began = Instant::now();
        let has_ended = |standing: &Standing| !matches!(standing, Standing::Running { .. });
        let has_news = |standing: &Standing| !matches!(standing, Standing::Running { progress } if Some(progress) == call.seen.as_ref());
        timeout_at(began + QUIET_TIME, standing.wait_for(has_ended)).await.ok();
        timeout_at(began + LONGEST_POLL, standing.wait_for(has_news)).await.ok();
        Ok(standing.borrow().clone())
    }
}

/// Whether this ID has been begun, by the same request.
fn is_known(call: &Begin, records: &Records) -> Result<bool> {
    let unfinished = records.unfinished_operation(&call.id)?.map(|operation| operation.request);
    let earlier: Option<OperationRequest> =
        unfinished.or(records.ended_operation(&call.id)?.map(|ended| ended.request));
    if earlier.as_ref().is_some_and(|earlier| *earlier != call.request) {
        return Err(Failure::refused(
            "that request ID was used for another request",
            "Give each different request an ID of its own.",
        )
        .into());
    }
    Ok(earlier.is_some())
}
