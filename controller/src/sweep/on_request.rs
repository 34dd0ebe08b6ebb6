//! A sweep that someone asked for, and waits for.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use bb_box_protocol::api::{Change, LogEntry, RevokeCredentials, Sweep};
use bb_box_protocol::model::{BoxId, Failure, Owner};

use crate::records::BoxRecord;
use crate::{Caller, Controller, rules};

/// How long the caller waits for the work that the sweep started.
const UPKEEP_PATIENCE: Duration = Duration::from_secs(60);

impl Controller {
    pub async fn sweep(self: &Arc<Self>, call: Sweep) -> Result<Vec<LogEntry>> {
        let before = self.database.read(|records| records.last_event())?;
        for thread in &call.ended {
            self.revoke_credentials(RevokeCredentials::Thread(thread.clone())).await?;
        }
        let hosts = self.hosts.reach_any().await;
        if hosts.is_empty() {
            return Err(rules::no_host().into());
        }
        for host in &hosts {
            self.underway.retry_stuck(&host.name);
            host.ask_for_sweep();
        }
        futures_util::future::join_all(hosts.iter().map(|host| host.swept())).await;
        let answers = |name: &_| self.hosts.if_online(name).is_some();
        self.underway.until_quiet(answers, UPKEEP_PATIENCE).await;
        let mut failures: Vec<_> =
            hosts.iter().flat_map(|host| host.last_sweep.lock().problems.clone()).collect();

        // After the sweep, so that guests with no record have one, and their keeps are known.
        let has_ended = |record: &BoxRecord| matches!(&record.label.owner, Owner::Thread(thread) if call.ended.contains(thread));
        for record in
            self.database.read(|records| records.live_boxes())?.into_iter().filter(has_ended)
        {
            let released = self.release(record.id()).await;
            failures
                .extend(released.err().map(|error| Failure::from(error).during(record.label.name)));
        }
        failures.into_iter().next().map_or(Ok(()), Err)?;
        self.database.read(|records| records.events(Some(before), u32::MAX, None))
    }

    /// Releases a box that nobody is waiting on. Its keeps stay.
    pub(crate) async fn release(self: &Arc<Self>, subject: &BoxId) -> Result<()> {
        let request = super::change(subject, Change::Release { delete_kept: false, force: false });
        self.operate(&Caller::Person, self.new_call(request)).await.map(drop)
    }
}
