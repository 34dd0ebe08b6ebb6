//! Brings the records into line with what each host holds. It runs when a host connects, when a guest
//! stops by itself, and every few minutes.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use bb_box_protocol::api::{Begin, BoxRef, BoxState, Change, OperationRequest};
use bb_box_protocol::model::{BackendId, BoxId, OperationId};
use bb_box_protocol::wire::link::{HeldGuest, Power};
use jiff::{SignedDuration, Timestamp};

use crate::Controller;
use crate::hosts::Host;
use crate::records::{BoxRecord, Records};

const INTERVAL: Duration = Duration::from_secs(180);

/// How long a repeat of a call still gets the first one's answer.
const OPERATIONS_KEPT: SignedDuration = SignedDuration::from_hours(7 * 24);

/// A box that goes down this often in a minute is left down.
const REVIVALS_PER_MINUTE: usize = 5;

impl Controller {
    /// Never returns.
    pub(crate) async fn keep_sweeping(self: &Arc<Self>, host: &Host) {
        let mut asked = host.sweeps_asked.subscribe();
        let mut timer = tokio::time::interval(INTERVAL);
        loop {
            tokio::select! {
                biased;
                _ = timer.tick() => self.underway.retry_stuck(&host.name),
                _ = asked.changed() => {}
            }
            let number = *asked.borrow_and_update();
            for (backend, _) in &host.hello.backends {
                if let Err(error) = self.sweep(host, backend).await {
                    tracing::warn!("the sweep of {backend} on {} failed: {error:#}", host.name);
                }
            }
            host.sweeps_made.send_replace(number);
        }
    }

    async fn sweep(self: &Arc<Self>, host: &Host, backend: &BackendId) -> Result<()> {
        self.underway.lock().begin_sweep(&host.name);
        let inventory = host.inventory(backend).await?;
        let now = self.now().timestamp();
        let halted = {
            let mut table = self.underway.lock();
            self.database.write(|records| {
                records.forget_operations_ended_before(now - OPERATIONS_KEPT)?;
                let mut halted = Vec::new();
                for record in records.live_boxes()? {
                    if record.host == host.name
                        && record.backend == *backend
                        && !table.must_pass_over(host, record.id())
                    {
                        let guest =
                            inventory.guests.iter().find(|guest| guest.label.id == *record.id());
                        halted.extend(settle_box(record, guest, now, records)?);
                    }
                }
                Ok(halted)
            })?
        };
        for id in halted {
            let request = OperationRequest::Change {
                r#box: BoxRef { name: id.to_string(), thread: None },
                change: Change::Start,
            };
            let id = OperationId::random(&mut *self.rng.lock());
            self.launch(Begin { id, request, fingerprint: None }).await?;
        }
        Ok(())
    }
}

/// Returns the box if it should run and must be started again.
fn settle_box(
    mut record: BoxRecord,
    guest: Option<&HeldGuest>,
    now: Timestamp,
    records: &Records,
) -> Result<Option<BoxId>> {
    let address = guest.and_then(|guest| guest.address);
    let (state, event, text) = match (record.state, guest.map(|guest| guest.power)) {
        (BoxState::Gone, None) => return Ok(None),
        (_, None) => (BoxState::Gone, "gone", "Its host no longer has it."),
        (BoxState::Gone | BoxState::Stopped, Some(Power::Running)) => {
            (BoxState::Ready, "started", "Found running.")
        }
        (BoxState::Gone, Some(_)) => (BoxState::Stopped, "found", "Its host has it again."),
        (BoxState::Ready, Some(Power::Off)) => {
            (BoxState::Stopped, "stopped", "Powered off from inside.")
        }
        (BoxState::Ready, Some(Power::Halted)) => return revive(record, now, records),
        _ if address.is_some() && record.address != address => {
            return records.save_box(&BoxRecord { address, ..record }).map(|()| None);
        }
        _ => return Ok(None),
    };
    record.enter(state, now);
    records.save_box(&record)?;
    records.log(record.id(), now, event, text).map(|()| None)
}

fn revive(mut record: BoxRecord, now: Timestamp, records: &Records) -> Result<Option<BoxId>> {
    record.revived_at.retain(|time| now.duration_since(*time) < SignedDuration::from_mins(1));
    let is_looping = record.revived_at.len() >= REVIVALS_PER_MINUTE;
    let text = if is_looping {
        record.enter(BoxState::Failed, now);
        record.problem = Some(
            "it keeps going down as it boots; restore it, or start it to try again".to_owned(),
        );
        "It keeps going down, so it is left down."
    } else {
        record.revived_at.push(now);
        "It went down, as at a reboot of it or its host, and is started again."
    };
    records.save_box(&record)?;
    records.log(record.id(), now, "went-down", text)?;
    Ok((!is_looping).then_some(record.label.id))
}
