//! Keeps each agent's backends in step with the configuration, and asks how they are.

use std::time::Duration;

use bb_box_protocol::api::Finding;
use bb_box_protocol::model::{BackendId, Failure, HostName};
use bb_box_protocol::wire::roster::Roster;
use futures_util::future::join_all;

use crate::Controller;
use crate::hosts::Host;

/// How long a change of the configuration waits for a backend to open.
const OPEN_PATIENCE: Duration = Duration::from_secs(50);
const RETRY_PAUSE: Duration = Duration::from_secs(5);

impl Controller {
    pub(crate) fn note_roster(&self, host: &Host, roster: Roster) {
        if let Err(error) = self.config.note_offers(&host.hello.types, &roster) {
            tracing::warn!("cannot note what {} offers: {error:#}", host.name);
        }
        host.roster.send_replace(roster);
    }

    /// Never returns.
    pub(crate) async fn keep_assigning(&self, host: &Host) {
        let mut rosters = host.roster.subscribe();
        loop {
            let roster = rosters.borrow_and_update().clone();
            let wanted = self.config.current().assignments(&host.name, &roster);
            if wanted.digest() != roster.assigned
                && let Err(failure) = host.assign(wanted).await
            {
                tracing::warn!("{} did not take its backends: {failure}", host.name);
                tokio::time::sleep(RETRY_PAUSE).await;
                continue;
            }
            rosters.changed().await.ok();
        }
    }

    /// Returns once the agents follow the configuration, so that the next call finds it in effect.
    pub(super) async fn deliver_config(&self) {
        let deliver = async |host: &Host| {
            let is_current = |roster: &Roster| {
                roster.assigned == self.config.current().assignments(&host.name, roster).digest()
            };
            if is_current(&host.roster.borrow().clone()) {
                // Spares follow the configuration.
                return host.ask_for_sweep();
            }
            host.roster.send_modify(|_| {});
            let mut rosters = host.roster.subscribe();
            let opened = async {
                drop(rosters.wait_for(|roster| is_current(roster) && roster.is_settled()).await);
                host.ask_for_sweep();
                host.swept().await;
            };
            tokio::select! {
                _ = tokio::time::timeout(OPEN_PATIENCE, opened) => {}
                () = host.closed() => {}
            }
        };
        join_all(self.hosts.all().iter().map(|host| deliver(host))).await;
    }

    /// What each backend says of itself, or only the one that is given, and only on one host.
    pub(crate) async fn examine_backends(
        &self,
        only: Option<&BackendId>,
        on: Option<&HostName>,
    ) -> Vec<Finding> {
        let (config, hosts) = (self.config.current(), self.hosts.all());
        let mut places = Vec::new();
        for id in config.backends().filter(|id| only.is_none_or(|only| only == *id)) {
            let has_it = hosts.iter().filter(|host| host.runs(id)).map(|host| &host.name);
            let names: std::collections::BTreeSet<_> = config.hosts_of(id).chain(has_it).collect();
            places.extend(
                names
                    .into_iter()
                    .filter(|name| on.is_none_or(|on| on == *name))
                    .map(|name| (id, name)),
            );
        }
        let examine = async |id: &BackendId, name| {
            let checks = async { self.hosts.reach(name).await?.checks(id).await };
            let mut findings = checks.await.unwrap_or_else(|Failure { message, next, .. }| {
                vec![Finding::fail("backend-open", id.as_str(), message, next)]
            });
            findings.iter_mut().for_each(|finding| finding.host = Some(name.clone()));
            findings
        };
        join_all(places.into_iter().map(|(id, name)| examine(id, name))).await.concat()
    }
}
