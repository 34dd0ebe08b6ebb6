//! The one runner of all sagas. It sends the recorded command until it has an outcome, across any
//! restart of either side, and records that outcome with the next step.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use bb_box_protocol::api::{OperationRequest, Standing};
use bb_box_protocol::model::{BackendId, CommandId, Failure, Printable};
use bb_box_protocol::wire::command::{Done, Envelope, Outcome};
use bb_box_protocol::wire::link::Delivery;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use super::context::wrong_answer;
use super::{AnySaga, Context, Next, Saga};
use crate::Controller;
use crate::hosts::Host;
use crate::records::{Operation, Pending, Records};

/// How long a caller waits for a host that went away. The operation itself waits for ever.
const CALLER_PATIENCE: Duration = Duration::from_secs(15);
const RETRY_PAUSE: Duration = Duration::from_secs(1);

/// Gives the saga's current step a command with a new ID.
pub fn pending_step(saga: &AnySaga, backend: BackendId, cx: &Context) -> Result<Pending> {
    let (command, progress) = saga.step(cx)?;
    Ok(Pending {
        envelope: Envelope { id: cx.random(CommandId::random), backend, command },
        progress,
        stuck: None,
    })
}

pub struct Runner {
    pub controller: Arc<Controller>,
    pub operation: Operation,
    pub standing: watch::Sender<Standing>,
}

impl Runner {
    /// `delivery` is `Repeat` for an operation that an earlier run began.
    pub async fn run(mut self, mut delivery: Delivery) {
        let began = Instant::now();
        tracing::info!(
            "{} of {} on {}",
            self.kind(),
            self.operation.saga.subject(),
            self.operation.host
        );
        loop {
            let (host, mut outcome) = self.deliver(&mut delivery).await;
            self.controller.tend_secrets(&self.envelope().command, &mut outcome).await;
            let (command, was_momentary) = (self.envelope().id.clone(), self.is_momentary());
            let ended = self.record(outcome).await;
            self.controller.underway.note_change();
            if let Some(standing) = &ended {
                self.note_end(standing, began.elapsed());
                self.standing.send_replace(standing.clone());
            }
            host.acknowledge(command).await;
            if ended.is_some() || !self.wait_if_stuck().await {
                return self.controller.underway.remove(&self.operation, &host);
            }
            // Two momentary steps in a row share their moment, so an interruption of the first spoils
            // the second: a stop long after its flush would lose the writes in between.
            if !(was_momentary && self.is_momentary()) {
                delivery = Delivery::First;
            }
        }
    }

    /// Such as "take", as in the API.
    fn kind(&self) -> String {
        let change = match &self.operation.request {
            OperationRequest::Acquire(_) => return "acquire".to_owned(),
            OperationRequest::Build(_) => return "build".to_owned(),
            OperationRequest::Change { change, .. } => change,
        };
        let change = serde_json::to_value(change).unwrap_or_default();
        change["kind"].as_str().unwrap_or_default().to_owned()
    }

    fn note_end(&self, standing: &Standing, took: Duration) {
        let outcome = if let Standing::Failed(failure) = standing {
            tracing::warn!("failed after {took:.0?}: {}", Printable(&failure.message));
            "failed"
        } else {
            tracing::info!("done in {took:.0?}");
            "done"
        };
        self.controller.timings.observe(&self.operation.host, &self.kind(), outcome, took);
    }

    fn envelope(&self) -> &Envelope {
        &self.operation.pending.envelope
    }

    fn is_momentary(&self) -> bool {
        self.envelope().command.is_momentary()
    }

    fn show_progress(&self, progress: String) {
        self.standing.send_replace(Standing::Running { progress });
    }

    /// Leaves `delivery` as `Repeat` if there was an interruption.
    async fn deliver(&self, delivery: &mut Delivery) -> (Arc<Host>, Outcome) {
        let (hosts, name, pending) =
            (&self.controller.hosts, &self.operation.host, &self.operation.pending);
        loop {
            if hosts.if_online(name).is_none() {
                // The moment that the command was meant for is passing.
                *delivery = Delivery::Repeat;
                self.show_progress(format!("Waiting for the host {name}"));
                if timeout(CALLER_PATIENCE, hosts.when_online(name)).await.is_err() {
                    self.standing.send_replace(Standing::Failed(Failure::later(
                        format!("the agent of the host {name} stopped answering, so the outcome is not known yet"),
                        format!("{} BB Box then finishes or settles the work; `bb-box log` will show which.", hosts.why_away(name).next),
                    )));
                }
            }
            let host = hosts.when_online(name).await;
            self.show_progress(pending.progress.clone());
            tracing::info!("sending {}: {}", pending.envelope.id, Printable(&pending.progress));
            let on_progress = |text| self.show_progress(text);
            match host.command(&self.operation.id, &pending.envelope, *delivery, on_progress).await
            {
                Ok(outcome) => return (host, outcome),
                Err(error) => {
                    tracing::warn!("{} has no outcome yet: {error:#}", pending.envelope.id)
                }
            }
            *delivery = Delivery::Repeat;
            timeout(RETRY_PAUSE, hosts.when_replaced(&host)).await.ok();
        }
    }

    /// Returns how the operation ended, if it has. It does not go on until the record is durable.
    async fn record(&mut self, outcome: Outcome) -> Option<Standing> {
        loop {
            let mut operation = self.operation.clone();
            match self
                .controller
                .database
                .write(|records| self.advance(&mut operation, outcome.clone(), records))
            {
                Ok(ended) => {
                    self.operation = operation;
                    return ended;
                }
                Err(error) => {
                    tracing::error!("cannot record a step of {}: {error:#}", self.operation.id);
                    let next = "Free space on the disk of BB_BOX_HOME. BB Box then finishes the work by itself.";
                    self.standing.send_replace(Standing::Failed(Failure::later(
                        format!("the work is not finished: {error:#}"),
                        next,
                    )));
                    sleep(RETRY_PAUSE).await;
                }
            }
        }
    }

    fn advance(
        &self,
        operation: &mut Operation,
        outcome: Outcome,
        records: &Records,
    ) -> Result<Option<Standing>> {
        let cx = Context {
            records,
            controller: &self.controller,
            operation: &self.operation.id,
            now: self.controller.now(),
        };
        let outcome = match &outcome {
            Ok(Done::Taken(held)) if !records.may_report(&operation.host, &held.label)? => {
                Err(wrong_answer())
            }
            _ => outcome,
        };
        let stuck = match operation.saga.advance(outcome, &cx)? {
            Next::Step => None,
            Next::Stuck(failure) => Some(failure),
            Next::Done(report) => return self.end(Standing::Done(report), &cx),
            Next::Failed(failure) => return self.end(Standing::Failed(failure), &cx),
        };
        if let Some(failure) =
            stuck.as_ref().filter(|failure| operation.pending.stuck.as_ref() != Some(failure))
        {
            cx.change_box(operation.saga.subject(), |record| {
                record.problem = Some(failure.message.clone())
            })?;
            cx.log(operation.saga.subject(), "held", format!("Held: {failure}."))?;
        }
        operation.pending = Pending {
            stuck,
            ..pending_step(&operation.saga, operation.pending.envelope.backend.clone(), &cx)?
        };
        records.save_operation(operation).map(|()| None)
    }

    fn end(&self, standing: Standing, cx: &Context) -> Result<Option<Standing>> {
        cx.records.end_operation(&self.operation, standing.clone(), cx.time())?;
        Ok(Some(standing))
    }

    /// Waits for the next sweep if the step keeps failing. Returns whether to go on.
    async fn wait_if_stuck(&self) -> bool {
        let Some(failure) = &self.operation.pending.stuck else { return true };
        let parked = self.controller.underway.park(&self.operation.id);
        self.standing.send_replace(Standing::Failed(failure.clone()));
        parked.await
    }
}
