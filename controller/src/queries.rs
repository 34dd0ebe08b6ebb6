//! Answers the calls that need no host to do anything.

use std::time::Duration;

use anyhow::Result;
use bb_box_protocol::api::*;
use bb_box_protocol::model::{Failure, ForkSafety, Owner};

use crate::hosts::Host;
use crate::records::{BoxRecord, SnapshotRecord};
use crate::{Caller, Controller};

const EVENT_PATIENCE: Duration = Duration::from_secs(30);
const REVIVAL_DEADLINE: Duration = Duration::from_secs(120);
const AGENT_DEADLINE: Duration = Duration::from_secs(20);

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
            spare: label.owner == Owner::Spare,
            building: label.owner == Owner::Build,
            image: label.image.unwrap_or_default(),
            size: label.size,
            address: record.address,
            created_at: label.created_at,
            forked_from: label.forked_from,
            problem: record.problem.clone(),
            threads_on_it: record.in_bb.threads.iter().map(|on| on.thread.clone()).collect(),
            bb_machine: record.in_bb.machine.clone(),
        }
    }

    pub(crate) fn box_view_for(&self, caller: &Caller, record: &BoxRecord) -> BoxView {
        let mut view = self.box_view(record);
        caller.censor(&mut view);
        view
    }

    pub(crate) fn snapshot_view(
        &self,
        record: &SnapshotRecord,
        source: &BoxRecord,
    ) -> SnapshotView {
        let is_reachable = self
            .hosts
            .if_online(&source.host)
            .is_some_and(|host| host.abilities(&source.backend).is_ok())
            && self.config.current().has_backend(&source.backend);
        let is_held_copy = source.state == BoxState::Released
            && (self.hosts.if_online(&source.host)).is_some_and(|host| {
                host.abilities(&source.backend).is_ok_and(|can| can.held_copies)
            });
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
            host: Some(source.host.clone()),
            box_released: source.state == BoxState::Released,
            found: source.state == BoxState::Released
                && label.kept_until.is_none()
                && !record.label.was_brought(),
            held_copy_on: is_held_copy.then(|| source.host.clone()),
            thread: source.label.owner.thread().cloned(),
            state: record.state_if(is_reachable),
            undo: label.undo,
            checkpoint: label.checkpoint,
            kept_until: label.kept_until,
            taken_at: label.taken_at,
            taken_by: label.taker,
            note: label.note,
            memory: label.memory,
            size_bytes: record.size,
            after: record.after.clone(),
            unflushed: record.capture.as_ref().and_then(|capture| capture.unflushed.clone()),
            reset_version,
            not_fork_safe,
        }
    }

    pub async fn status(&self, caller: &Caller, call: GetStatus) -> Result<Status> {
        // By its ID, as the link of an agent that was killed looks alive for some seconds more.
        let is_awaited = |host: &Host| {
            host.name.as_str() == LOCAL_HOST && Some(host.hello.pid) == call.wait_for_agent
        };
        if call.wait_for_agent.is_some()
            && let Ok(host) =
                tokio::time::timeout(AGENT_DEADLINE, self.hosts.when_one_is(is_awaited)).await
        {
            host.swept().await;
            self.underway.until_quiet(|name| *name == host.name, REVIVAL_DEADLINE).await;
        }
        let hosts = self.hosts.all().into_iter().map(|host| HostView {
            name: host.name.clone(),
            agent_pid: host.hello.pid,
            // They may name any thread's boxes.
            problems: caller
                .thread()
                .map_or_else(|| host.last_sweep.lock().problems.clone(), |_| Vec::new()),
        });
        Ok(Status {
            install: self.install.clone(),
            controller_pid: std::process::id(),
            hosts: hosts.collect(),
        })
    }

    pub async fn list_boxes(&self, caller: &Caller, call: ListBoxes) -> Result<Vec<BoxView>> {
        let owner = Owner::from(caller.thread_meant(call.thread.as_ref())?);
        let is_all = call.all || caller.thread().is_some();
        let boxes = self.database.read(|records| match is_all {
            true => caller.boxes(records),
            false => records.live_boxes_of(&owner),
        })?;
        Ok(boxes.iter().map(|record| self.box_view_for(caller, record)).collect())
    }

    pub async fn show_box(&self, caller: &Caller, call: ShowBox) -> Result<BoxDetails> {
        let (record, snapshots) = self.database.read(|records| {
            let record = caller.find_box(&call.r#box, None, records)?;
            crate::rules::require_live(&record)?;
            Ok((record.clone(), caller.snapshots(&record, records)?))
        })?;
        let mut details = BoxDetails {
            view: self.box_view_for(caller, &record),
            usage: Default::default(),
            snapshots: snapshots.iter().filter(|snapshot| snapshot.counts()).count(),
            undos: snapshots.iter().filter(|snapshot| snapshot.is_undo()).count(),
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

    pub async fn read_log(&self, caller: &Caller, call: ReadLog) -> Result<Vec<LogEntry>> {
        self.database.read(|records| {
            let record = caller.find_box(&call.r#box, None, records)?;
            if !caller.sees_log(&record) {
                return Err(Failure::refused(
                    format!(
                        "threads have run on {}, so only the person reads its log",
                        record.label.name
                    ),
                    "Ask the person.",
                )
                .into());
            }
            records.log_of(record.id())
        })
    }

    pub async fn list_snapshots(
        &self,
        caller: &Caller,
        call: ListSnapshots,
    ) -> Result<Vec<SnapshotView>> {
        let thread = caller.thread_meant(call.thread.as_ref())?;
        self.database.read(|records| {
            let owner = Owner::from(thread.clone());
            let is_owned = |record: &BoxRecord| record.label.owner == owner;
            let boxes = match call.r#box {
                Some(name) => vec![caller.find_box(&BoxRef { name, thread }, None, records)?],
                None if caller.thread().is_some() => caller.boxes(records)?,
                None if call.all => records.all_boxes()?,
                // A keep is mostly looked for after its box has gone.
                None if call.kept => records.all_boxes()?.into_iter().filter(is_owned).collect(),
                None => records.live_boxes_of(&owner)?,
            };
            let mut views = Vec::new();
            for source in boxes.iter().filter(|source| !source.is_for_build()) {
                let visible = caller.snapshots(source, records)?;
                for record in &visible {
                    let view = self.snapshot_view(record, source);
                    let after =
                        view.after.clone().filter(|id| visible.iter().any(|one| one.id() == id));
                    views.push(SnapshotView {
                        thread: caller.censor_thread(view.thread),
                        after,
                        ..view
                    });
                }
            }
            views.retain(|view| !call.kept || view.kept_until.is_some());
            Ok(views)
        })
    }

    pub async fn read_events(&self, caller: &Caller, call: ReadEvents) -> Result<Vec<LogEntry>> {
        let deadline =
            tokio::time::Instant::now() + if call.wait { EVENT_PATIENCE } else { Duration::ZERO };
        let mut writes = self.database.watch_writes();
        loop {
            let events = self.database.read(|records| {
                let visible = caller.thread().map(|_| caller.logged_boxes(records)).transpose()?;
                records.events(call.after, call.limit, visible.as_deref())
            })?;
            if !events.is_empty()
                || tokio::time::timeout_at(deadline, writes.changed()).await.is_err()
            {
                return Ok(events);
            }
        }
    }

    /// A backend that is still in the configuration has them found again by the next sweep.
    pub async fn forget_snapshots(&self, call: ForgetSnapshots) -> Result<Vec<SnapshotView>> {
        if !self.config.current().backends().any(|id| *id == call.backend) {
            return Err(Failure::not_found(
                format!("there is no backend {}", call.backend),
                "See them with `bb-box backend list`.",
            )
            .into());
        }
        self.database.write(|records| {
            if records
                .unfinished_operations()?
                .iter()
                .any(|operation| operation.pending.envelope.backend == call.backend)
            {
                return Err(Failure::later(
                    format!("work on {} is unfinished", call.backend),
                    "Try again when `bb-box doctor` shows none.",
                )
                .into());
            }
            let mut forgotten = Vec::new();
            for source in
                records.all_boxes()?.iter().filter(|record| record.backend == call.backend)
            {
                forgotten.extend(
                    records
                        .snapshots_of(source.id())?
                        .iter()
                        .map(|record| self.snapshot_view(record, source)),
                );
            }
            forgotten
                .iter()
                .filter(|_| !call.check)
                .try_for_each(|view| records.remove_snapshot(&view.id))?;
            Ok(forgotten)
        })
    }
}
