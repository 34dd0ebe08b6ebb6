//! Answers the calls that only read.

use std::time::Duration;

use anyhow::Result;
use bb_box_protocol::api::*;
use bb_box_protocol::model::{ForkSafety, Owner};

use crate::Controller;
use crate::records::{BoxRecord, SnapshotRecord};

const AGENT_DEADLINE: Duration = Duration::from_secs(10);

impl Controller {
    pub(crate) fn box_view(&self, record: &BoxRecord) -> BoxView {
        let label = record.label.clone();
        BoxView {
            id: label.id,
            name: label.name,
            state: record.state,
            host: record.host.clone(),
            host_online: self.hosts.if_online(&record.host).is_some(),
            backend: record.backend.clone(),
            kind: label.kind,
            thread: label.owner.thread().cloned(),
            size: label.size,
            address: record.address,
            created_at: label.created_at,
            forked_from: label.forked_from,
            problem: record.problem.clone(),
        }
    }

    pub(crate) fn snapshot_view(
        &self,
        record: &SnapshotRecord,
        source: &BoxRecord,
    ) -> SnapshotView {
        let is_reachable = self
            .hosts
            .if_online(&source.host)
            .is_some_and(|host| host.abilities(&source.backend).is_ok());
        let (reset_version, not_fork_safe) =
            match record.capture.as_ref().map(|capture| &capture.fork_safety) {
                Some(ForkSafety::Safe { reset_version, .. }) => (Some(*reset_version), None),
                Some(ForkSafety::Unsafe { why }) => (None, Some(why.clone())),
                None => (None, None),
            };
        let label = record.label.clone();
        SnapshotView {
            id: label.id,
            name: label.name,
            r#box: source.label.name.clone(),
            box_id: label.source.id,
            box_released: source.state == BoxState::Released,
            thread: source.label.owner.thread().cloned(),
            state: if record.state == SnapshotState::Ready && !is_reachable {
                SnapshotState::Unavailable
            } else {
                record.state
            },
            undo: label.undo,
            kept_until: label.kept_until,
            taken_at: label.taken_at,
            taken_by: label.taker,
            note: label.note,
            memory: label.memory,
            size_bytes: record.size,
            unflushed: record.capture.as_ref().and_then(|capture| capture.unflushed.clone()),
            reset_version,
            not_fork_safe,
        }
    }

    pub async fn status(&self, call: GetStatus) -> Result<Status> {
        if call.wait_until_up
            && let Ok(host) =
                tokio::time::timeout(AGENT_DEADLINE, self.hosts.when_online(&LOCAL_HOST.parse()?))
                    .await
        {
            host.swept().await;
            self.underway.until_quiet(AGENT_DEADLINE * 6).await;
        }
        let hosts = self
            .hosts
            .all()
            .into_iter()
            .map(|host| HostView { name: host.name.clone(), agent_pid: host.hello.pid });
        Ok(Status {
            install: self.install.clone(),
            controller_pid: std::process::id(),
            hosts: hosts.collect(),
        })
    }

    pub async fn list_boxes(&self, call: ListBoxes) -> Result<Vec<BoxView>> {
        let owner = Owner::from(call.thread);
        let boxes = self.database.read(|records| records.live_boxes())?;
        Ok(boxes
            .iter()
            .filter(|record| call.all || record.label.owner == owner)
            .map(|record| self.box_view(record))
            .collect())
    }

    pub async fn show_box(&self, call: ShowBox) -> Result<BoxDetails> {
        let (record, snapshots) = self.database.read(|records| {
            let record = records.find_box(&call.r#box)?;
            crate::rules::require_live(&record)?;
            Ok((record.clone(), records.snapshots_of(record.id())?))
        })?;
        let count = |undo: bool| {
            snapshots
                .iter()
                .filter(|snapshot| snapshot.exists() && snapshot.label.undo == undo)
                .count()
        };
        let mut details = BoxDetails {
            view: self.box_view(&record),
            usage: Default::default(),
            snapshots: count(false),
            undos: count(true),
            no_disk_limit: None,
        };
        if let Some(host) = self.hosts.if_online(&record.host) {
            details.usage = host.usage(&record.backend, record.id()).await.unwrap_or_default();
            details.no_disk_limit = host
                .abilities(&record.backend)
                .ok()
                .and_then(|abilities| abilities.disk_limit.clone().err());
        }
        Ok(details)
    }

    pub async fn read_log(&self, call: ReadLog) -> Result<Vec<LogEntry>> {
        self.database.read(|records| records.log_of(records.find_box(&call.r#box)?.id()))
    }

    pub async fn list_snapshots(&self, call: ListSnapshots) -> Result<Vec<SnapshotView>> {
        self.database.read(|records| {
            let owner = Owner::from(call.thread.clone());
            let boxes = match call.r#box {
                Some(name) => vec![records.find_box(&BoxRef { name, thread: call.thread })?],
                None if call.all => records.all_boxes()?,
                // A keep is mostly looked for after its box has gone.
                None if call.kept => records
                    .all_boxes()?
                    .into_iter()
                    .filter(|record| record.label.owner == owner)
                    .collect(),
                None => records
                    .live_boxes()?
                    .into_iter()
                    .filter(|record| record.label.owner == owner)
                    .collect(),
            };
            let mut views = Vec::new();
            for source in &boxes {
                views.extend(
                    records
                        .snapshots_of(source.id())?
                        .iter()
                        .map(|record| self.snapshot_view(record, source)),
                );
            }
            views.retain(|view| !call.kept || view.kept_until.is_some());
            Ok(views)
        })
    }

    pub async fn list_options(&self, _: ListOptions) -> Result<Vec<OptionView>> {
        Ok(self.config.current().views())
    }

    pub async fn change_options(&self, call: ChangeOptions) -> Result<Vec<OptionView>> {
        let mut views = self.config.change(&call.changes)?.views();
        views.retain(|view| call.changes.iter().any(|(key, _)| *key == view.key));
        Ok(views)
    }
}
