//! What a saga may use inside one transaction, and the changes that several sagas make alike.

use anyhow::Result;
use bb_box_protocol::api::{BoxState, Report, SnapshotState, SnapshotView};
use bb_box_protocol::model::{
    BoxId, Failure, OperationId, SnapshotId, SnapshotLabel, SnapshotName, Verdict,
};
use bb_box_protocol::wire::command::{Admission, Boot, Command, Done, Outcome};
use jiff::{Timestamp, ZonedDateTime};
use rand::rngs::StdRng;

use super::Next;
use crate::Controller;
use crate::records::{BoxRecord, Records, SnapshotRecord};

/// Providers limit the size of a label.
const LONGEST_LINEAGE: usize = 16;

pub struct Context<'a> {
    pub records: &'a Records<'a>,
    pub controller: &'a Controller,
    pub operation: &'a OperationId,
    pub now: ZonedDateTime,
}

pub fn wrong_answer() -> Failure {
    Failure::failed(
        "the host gave an answer of the wrong kind",
        "Run the same version of BB Box on both sides.",
    )
}

pub fn boot_of(outcome: Outcome) -> Result<Boot, Failure> {
    if let Done::Started(boot) = outcome? { Ok(*boot) } else { Err(wrong_answer()) }
}

impl Context<'_> {
    pub fn time(&self) -> Timestamp {
        self.now.timestamp()
    }

    pub fn random<T>(&self, make: impl FnOnce(&mut StdRng) -> T) -> T {
        make(&mut self.controller.rng.lock())
    }

    pub fn log(&self, id: &BoxId, event: &str, text: impl Into<String>) -> Result<()> {
        self.records.log(id, self.time(), event, text)
    }

    pub fn change_box(&self, id: &BoxId, change: impl FnOnce(&mut BoxRecord)) -> Result<()> {
        let mut record = self.records.get_box(id)?;
        change(&mut record);
        self.records.save_box(&record)
    }

    pub fn set_state(&self, id: &BoxId, state: BoxState) -> Result<()> {
        self.change_box(id, |record| record.enter(state, self.time()))
    }

    pub fn mark_failed(&self, id: &BoxId, failure: &Failure) -> Result<()> {
        self.change_box(id, |record| {
            record.enter(BoxState::Failed, self.time());
            record.problem = Some(failure.message.clone());
        })
    }

    /// Starts a box and admits it. `resumes` says that it comes back from saved memory.
    pub fn start_command(&self, id: &BoxId, resumes: bool) -> Result<Command> {
        let record = self.records.get_box(id)?;
        Ok(Command::Start {
            admission: Some(Admission {
                arm: self.should_arm(&record),
                set_clock: resumes,
                key: self.controller.credentials.key_of(&record.label),
            }),
            label: record.label,
            wipe: Vec::new(),
        })
    }

    /// A box gets its marker once, so that `bb-box-identity unarm` lasts.
    fn should_arm(&self, record: &BoxRecord) -> bool {
        record.unmarked && self.controller.config.current().resets_identity_on(&record.backend)
    }

    /// Records a start as ready or failed. Returns what the user should be told of a good one.
    pub fn record_start(
        &self,
        id: &BoxId,
        outcome: Outcome,
    ) -> Result<Result<Vec<String>, Failure>> {
        let record = self.records.get_box(id)?;
        let boot = boot_of(outcome).and_then(|boot| match boot.identity.status.boot {
            verdict if verdict.lets_box_run() => Ok(boot),
            verdict => Err(Failure::failed(
                format!("its identity check said \"{verdict}\", so its network and services stay off: {}", boot.warnings.join("; ")),
                format!("Mend that through `bb-box shell {0}`, then run `bb-box start {0}`.", record.argument()),
            )),
        });
        let Boot { identity, address, size, warnings: mut notes } = match boot {
            Ok(boot) => boot,
            Err(failure) => return self.mark_failed(id, &failure).map(|()| Err(failure)),
        };
        notes.iter().try_for_each(|warning| self.log(id, "warning", warning))?;
        // Only a fork should reset, and it is still being acquired then.
        let has_reset = identity.status.boot == Verdict::Reset
            && identity.status.marker_box.is_none()
            && record.state != BoxState::Acquiring;
        if has_reset {
            let text = "It took itself for a copy, and has a new machine ID and SSH host key. /var/lib/bb-box/identity-resets says why.";
            self.log(id, "identity-reset", text)?;
            notes.push(text.to_owned());
        }
        self.change_box(id, |record| {
            record.enter(BoxState::Ready, self.time());
            record.unmarked &= !(self.should_arm(record) || identity.status.armed);
            (record.address, record.label.size) = (Some(address), size);
            record.reset_at = has_reset.then(|| self.time()).or(record.reset_at);
        })?;
        Ok(Ok(notes))
    }

    /// The label of a plain snapshot of the box as it is now.
    pub fn snapshot_label(&self, source: &BoxRecord, name: SnapshotName) -> SnapshotLabel {
        let plain = SnapshotLabel::plain(
            self.random(SnapshotId::random),
            source.label.clone(),
            name,
            self.time(),
        );
        SnapshotLabel { lineage: source.lineage.clone(), ..plain }
    }

    /// Records that the box goes on from this snapshot.
    pub fn descend(&self, id: &BoxId, from: &SnapshotLabel) -> Result<()> {
        let mut lineage = vec![from.id.clone()];
        for ancestor in &from.lineage {
            lineage.extend(self.records.snapshot_if_any(ancestor)?.map(|it| it.label.id));
        }
        lineage.truncate(LONGEST_LINEAGE);
        self.change_box(id, |record| record.lineage = lineage)
    }

    /// What the backend could not save in the snapshot.
    pub fn omitted_from(&self, id: &SnapshotId) -> Result<Option<String>> {
        Ok(self.records.get_snapshot(id)?.capture.and_then(|capture| capture.omits))
    }

    /// Records a take as ready, if the host confirms that it is complete.
    pub fn record_take(&self, outcome: Outcome) -> Result<Result<(), Failure>> {
        match outcome {
            Ok(Done::Taken(held)) if held.complete => {
                let snapshot = SnapshotRecord::held(*held, self.time());
                self.records.save_snapshot(&snapshot)?;
                self.descend(&snapshot.label.source.id, &snapshot.label).map(Ok)
            }
            Ok(_) => Ok(Err(wrong_answer())),
            Err(failure) => Ok(Err(failure)),
        }
    }

    /// Removes the record, or marks it incomplete: a delete that failed may have half happened.
    pub fn record_delete(&self, id: &SnapshotId, outcome: &Outcome) -> Result<()> {
        let label = self.records.get_snapshot(id)?.label;
        match outcome {
            Ok(_) => {
                self.records.remove_snapshot(id)?;
                self.log(
                    &label.source.id,
                    "snapshot-deleted",
                    format!("Deleted \"{}\".", label.name),
                )
            }
            Err(failure) => {
                self.records.set_snapshot_state(id, SnapshotState::Incomplete, self.time())?;
                self.log(
                    &label.source.id,
                    "delete-failed",
                    format!("Could not delete \"{}\": {failure}.", label.name),
                )
            }
        }
    }

    pub fn view(&self, id: &SnapshotId) -> Result<SnapshotView> {
        let record = self.records.get_snapshot(id)?;
        Ok(self.controller.snapshot_view(&record, &self.records.get_box(&record.label.source.id)?))
    }

    pub fn report(&self, id: &BoxId, notes: Vec<String>) -> Result<Report> {
        Ok(Report {
            r#box: self.controller.box_view(&self.records.get_box(id)?),
            snapshot: None,
            undo: None,
            notes,
            build: None,
        })
    }
}

impl From<Report> for Next {
    fn from(report: Report) -> Self {
        Self::Done(Box::new(report))
    }
}
