//! Rebuilds stale images one at a time, most needed first.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use bb_box_protocol::api::{BuildView, NextToRefresh, OperationRequest};
use tokio::time::Instant;

use crate::config::NIGHTLY_IMAGES;
use crate::{Caller, Controller, rules};

const LOOK_AT_CLOCK: Duration = Duration::from_secs(60);
/// No build starts after this.
const NIGHTLY_LIMIT: Duration = Duration::from_secs(4 * 3600);

impl Controller {
    pub async fn next_to_refresh(&self, call: NextToRefresh) -> Result<Vec<BuildView>> {
        if self.hosts.reach_any().await.is_empty() {
            return Err(rules::no_host().into());
        }
        let mut due = self.survey(&self.stocked_offers().await?)?;
        self.database.write(|records| records.note_refresh(self.now().timestamp()))?;
        due.retain(|(view, rank)| rank.is_some() && !call.tried.contains(&view.title()));
        due.sort_by_key(|(view, rank)| (*rank, !view.image.is_standard()));
        Ok(due.into_iter().map(|(view, _)| view).collect())
    }

    /// Never returns. It goes by the wall clock, which runs on while the machine sleeps.
    pub async fn refresh_each_night(self: Arc<Self>) {
        loop {
            let is_due = || {
                let last = self.database.read(|records| records.last_refresh());
                last.is_ok_and(|last| rules::images::is_time_to_refresh(last, &self.now()))
            };
            if self.config.current().get(&NIGHTLY_IMAGES, "")
                && is_due()
                && let Err(error) = self.refresh().await
            {
                tracing::warn!("the nightly refresh of images stopped: {error:#}");
            }
            tokio::time::sleep(LOOK_AT_CLOCK).await;
        }
    }

    async fn refresh(self: &Arc<Self>) -> Result<()> {
        let (began, mut call) = (Instant::now(), NextToRefresh::default());
        while began.elapsed() < NIGHTLY_LIMIT
            && let Some(next) = self.next_to_refresh(call.clone()).await?.first()
        {
            call.tried.push(next.title());
            let build = self.new_call(OperationRequest::Build(next.request(false)));
            // The doctor says what became of it.
            if let Err(error) = self.operate(&Caller::Person, build).await {
                tracing::warn!("{} was not built: {error:#}", next.title());
            }
        }
        Ok(())
    }
}
