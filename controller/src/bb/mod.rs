//! The controller's side of the BB plugin. BB holds the truth about machines and threads, and the
//! plugin reports it whole, so a lost report or a lost database costs nothing.

mod machines;
mod node;
mod threads;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use bb_box_protocol::api::{
    BbDuties, BbMachine, BbReport, BoxView, Enrol, EnrolmentFailure, ForgetMachine, MadeFor,
};
use bb_box_protocol::model::{BoxId, Failure};
use tokio::time::Instant;

pub use self::threads::Threads;
use crate::config::ENROL;
use crate::records::{BoxRecord, InBb, Records};
use crate::{Caller, Controller, rules};

/// Under BB's limit on a tool call.
const ENROL_PATIENCE: Duration = Duration::from_secs(240);

impl Controller {
    pub async fn take_bb_report(self: &Arc<Self>, report: BbReport) -> Result<BbDuties> {
        if let Some(why) = &report.problem {
            self.bb_threads.note_problem(why);
            return Ok(BbDuties::default());
        }
        if report.app.is_some() {
            self.config.update(|config| {
                config.bb_app.clone_from(&report.app);
                Ok(())
            })?;
        }
        let ended = self.ended_threads(&report.threads)?;
        let mut machines = BTreeMap::<&BoxId, Vec<&BbMachine>>::new();
        for machine in &report.machines {
            machines.entry(&machine.enrolment.r#box).or_default().push(machine);
        }
        let duties = self.database.write(|records| {
            let mut duties = BbDuties::default();
            for record in records.all_boxes()? {
                let own = machines.get(record.id()).map_or(&[][..], Vec::as_slice);
                self.settle_in_bb(record, own, &report.failures, &mut duties, records)?;
            }
            Ok(duties)
        })?;
        self.bb_threads.note_fresh();
        self.release_in_background(ended);
        Ok(duties)
    }

    fn settle_in_bb(
        &self,
        mut record: BoxRecord,
        machines: &[&BbMachine],
        failures: &[EnrolmentFailure],
        duties: &mut BbDuties,
        records: &Records,
    ) -> Result<()> {
        let (before, now) = (record.in_bb.clone(), self.now().timestamp());
        let key = before.enrolling.as_ref().map(|enrolment| &enrolment.key);
        if let Some(EnrolmentFailure { why, .. }) =
            failures.iter().find(|failure| Some(&failure.key) == key)
        {
            let why: String = why.chars().take(500).collect();
            records.log(record.id(), now, "enrol-failed", format!("It did not join BB: {why}"))?;
            record.in_bb.failure = Some(why);
            // One that BB asked for stays, for `abandon_machine` to find.
            record.in_bb.enrolling.take_if(|enrolment| enrolment.made_for == MadeFor::Box);
        }
        record.in_bb = rules::enrolment::settle(
            &record,
            machines,
            self.is_bbs(&record) && self.config.current().get(&ENROL, ""),
            now,
            duties,
        );
        match (&before.machine, &record.in_bb.machine) {
            (old, Some(new)) if old.as_ref() != Some(new) => {
                records.log(
                    record.id(),
                    now,
                    "enrolled",
                    format!("It is the BB machine {new}."),
                )?;
            }
            (Some(old), None) => {
                records.log(
                    record.id(),
                    now,
                    "machine-removed",
                    format!("BB no longer has its machine {old}."),
                )?;
            }
            _ => {}
        }
        if record.in_bb == before { Ok(()) } else { records.save_box(&record) }
    }

    /// An MCP client's box is neither enrolled unasked nor released with its machine.
    fn is_bbs(&self, record: &BoxRecord) -> bool {
        record.label.owner.thread().is_none_or(|thread| self.bb_threads.is_bbs(thread))
    }

    pub async fn forget_machine(&self, call: ForgetMachine) -> Result<BoxView> {
        self.database.write(|records| {
            let mut record = records.find_box_with(&call.r#box, None)?;
            record.in_bb =
                InBb { has_had_threads: record.in_bb.has_had_threads, ..InBb::default() };
            records.save_box(&record).map(|()| self.box_view(&record))
        })
    }

    /// The plugin does the work, when it sees the event.
    pub async fn enrol(&self, caller: &Caller, call: Enrol) -> Result<BoxView> {
        self.bb_threads.require_fresh()?;
        let mut writes = self.database.watch_writes();
        let id = self.database.write(|records| {
            let mut record = caller.find_box(&call.r#box, None, records)?;
            rules::agent::require_owner(caller, &record)?;
            rules::allow_session(&record)?;
            if record.in_bb.machine.is_none() {
                (record.in_bb.enrol_asked, record.in_bb.failure) = (true, None);
                records.save_box(&record)?;
                records.log(
                    record.id(),
                    self.now().timestamp(),
                    "enrol-asked",
                    "Asked to join BB.",
                )?;
            }
            Ok(record.label.id)
        })?;
        let deadline = Instant::now() + ENROL_PATIENCE;
        loop {
            let record = self.database.read(|records| records.get_box(&id))?;
            let name = &record.label.name;
            if record.in_bb.machine.is_some() {
                return Ok(self.box_view_for(caller, &record));
            }
            if let Some(why) = &record.in_bb.failure {
                let next = "The box needs Node 22.19 or later, npm, curl and a route to BB. Mend that, then enrol it again.";
                return Err(Failure::failed(format!("{name} did not join BB: {why}"), next).into());
            }
            if tokio::time::timeout_at(deadline, writes.changed()).await.is_err() {
                return Err(Failure::later(
                    format!("{name} is still joining BB"),
                    "Try again later.",
                )
                .into());
            }
        }
    }
}
