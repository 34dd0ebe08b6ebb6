//! A sweep that someone asked for, and waits for.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use bb_box_protocol::api::{Change, LogEntry, RevokeCredentials, Sweep};
use bb_box_protocol::model::{BoxId, Failure, Owner, ThreadName};

use crate::{Caller, Controller, rules};

/// How long the caller waits for the work that the sweep started.
const UPKEEP_PATIENCE: Duration = Duration::from_secs(60);

impl Controller {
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
        let answers = |name: &_| self.hosts.if_online(name).is_some();
        self.underway.until_quiet(answers, UPKEEP_PATIENCE).await;
        let problem =
            hosts.iter().find_map(|host| host.last_sweep.lock().problems.first().cloned());
        // After the sweep, so that guests with no record have one, and their keeps are known.
        let ended = self.end_threads(&call.ended).await;
        problem.map_or(Ok(()), Err)?;
        ended?;
        self.database.read(|records| records.events(Some(before), u32::MAX, None))
    }

    /// Revokes their credentials and releases their boxes. The error is the first box's that stays.
    pub(crate) async fn end_threads(self: &Arc<Self>, ended: &[ThreadName]) -> Result<()> {
        let mut failures = Vec::new();
        for thread in ended {
            self.revoke_credentials(RevokeCredentials::Thread(thread.clone())).await?;
            self.database.write(|records| records.save_project(thread, None))?;
            let owner = Owner::Thread(thread.clone());
            for record in self.database.read(|records| records.live_boxes_of(&owner))? {
                let released = self.release(record.id()).await;
                failures.extend(
                    released.err().map(|error| Failure::from(error).during(record.label.name)),
                );
            }
        }
        Ok(failures.into_iter().next().map_or(Ok(()), Err)?)
    }

    /// Releases a box that nobody is waiting on. Its keeps stay.
    pub(crate) async fn release(self: &Arc<Self>, subject: &BoxId) -> Result<()> {
        let request = super::change(subject, Change::Release { delete_kept: false, force: false });
        self.operate(&Caller::Person, self.new_call(request)).await.map(drop)
    }
}
