//! What BB asks of a machine provider.

use std::sync::Arc;

use anyhow::Result;
use bb_box_protocol::api::{
    AbandonMachine, AcquireRequest, Begin, BoxEnrolment, BoxRef, BoxState, Change, Enrolling,
    MadeFor, OpenSession, OperationRequest, PrepareMachine, RemoveMachine,
};
use bb_box_protocol::model::{BoxId, Failure, OperationId};
use bb_box_protocol::wire::session::{Program, Session};

use crate::records::BoxRecord;
use crate::{Caller, Controller, rules};

impl Controller {
    fn box_enrolling_as(&self, key: &str) -> Result<Option<(BoxRecord, BoxEnrolment)>> {
        let boxes = self.database.read(|records| records.live_boxes())?;
        Ok(boxes.into_iter().find_map(|record| {
            let enrolment =
                record.in_bb.enrolling.clone().filter(|enrolment| enrolment.key == key)?;
            Some((record, enrolment))
        }))
    }

    pub async fn prepare_machine(self: &Arc<Self>, call: PrepareMachine) -> Result<Enrolling> {
        let enrolling = self.box_for_machine(call).await?;
        self.ensure_node(&enrolling.enrolment.r#box).await.map(|()| enrolling)
    }

    async fn box_for_machine(self: &Arc<Self>, call: PrepareMachine) -> Result<Enrolling> {
        let waiting = self.box_enrolling_as(&call.key)?;
        if let Some((record, enrolment)) =
            waiting.filter(|(_, found)| found.made_for == MadeFor::Box)
        {
            return Ok(Enrolling { name: record.label.name, enrolment });
        }
        if call.key.split_once('-').is_some_and(|(id, _)| id.parse::<BoxId>().is_ok()) {
            return Err(Failure::refused(
                "no box waits for that enrolment now",
                "Enrol the box again.",
            )
            .into());
        }
        let begin = Begin {
            id: OperationId::from_key(&format!("BB machine {}", call.key)),
            request: OperationRequest::Acquire(AcquireRequest {
                project: call.project,
                image: call.image,
                ..Default::default()
            }),
            fingerprint: None,
        };
        let enrolment = BoxEnrolment {
            r#box: self.set_going(&Caller::Person, begin.clone()).await?,
            key: call.key,
            at: self.now().timestamp(),
            made_for: if call.for_thread { MadeFor::Thread } else { MadeFor::Person },
        };
        // Before the box is ready, or a report would have it enrolled a second time.
        self.database.write(|records| {
            let mut record = records.get_box(&enrolment.r#box)?;
            rules::require_live(&record)?;
            record.in_bb.enrolling = record.in_bb.machine.is_none().then(|| enrolment.clone());
            records.save_box(&record)
        })?;
        Ok(Enrolling { name: self.operate(&Caller::Person, begin).await?.r#box.name, enrolment })
    }

    pub async fn abandon_machine(self: &Arc<Self>, call: AbandonMachine) -> Result<()> {
        match self.box_enrolling_as(&call.key)? {
            Some((record, enrolment)) if enrolment.made_for != MadeFor::Box => {
                self.release(record.id()).await
            }
            _ => Ok(()),
        }
    }

    pub async fn remove_machine(self: &Arc<Self>, call: RemoveMachine) -> Result<()> {
        let id = &call.enrolment.r#box;
        let going = || {
            let record = self.database.read(|records| records.box_if_any(id.as_str()))?;
            let goes = |record: &BoxRecord| {
                self.is_bbs(record)
                    && rules::enrolment::goes_with_machine(record, &call.machine, &call.enrolment)
            };
            anyhow::Ok(record.filter(goes))
        };
        let Some(record) = going()? else { return Ok(()) };
        if let Err(error) = self.hear_from(&record).await {
            self.note_waiting_removal(id)?;
            let kept =
                format!("{} does not answer, so it is kept until it does", record.label.name);
            let next = "It is released then, unless it has reset.";
            return Err(Failure::later(format!("{kept}: {error:#}"), next).into());
        }
        if going()?.is_none() {
            return Ok(());
        }
        // BB has taken the threads off the machine by now, though no report has said so yet.
        let request = crate::sweep::change(id, Change::Release { delete_kept: false, force: true });
        self.operate(&Caller::Person, self.new_call(request)).await.map(drop)
    }

    fn note_waiting_removal(&self, id: &BoxId) -> Result<()> {
        self.database.write(|records| {
            let mut record = records.get_box(id)?;
            if !std::mem::replace(&mut record.in_bb.removal_waits, true) {
                let text =
                    "BB is removing its machine. It does not answer, and is released when it does.";
                records.log(id, self.now().timestamp(), "removal-waits", text)?;
                records.save_box(&record)?;
            }
            Ok(())
        })
    }

    /// Returns once the box has answered, and any reset of it is on record.
    async fn hear_from(&self, record: &BoxRecord) -> Result<()> {
        if record.state == BoxState::Gone {
            return Ok(());
        }
        let host = self.hosts.reach(&record.host).await?;
        host.ask_for_sweep();
        host.swept().await;
        let session = Session::Run {
            program: Program::Argv(vec!["true".to_owned()]),
            directory: None,
            terminal: None,
        };
        let r#box = BoxRef { name: record.id().to_string(), thread: None };
        self.open_session(&Caller::Person, OpenSession { r#box, session }).await.map(drop)
    }
}
