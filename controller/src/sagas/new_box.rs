//! Makes a box: an acquire from an image or from a spare, or a fork from a snapshot.
//!
//! A fork boots only as far as its identity reset and its wipe, with its network down. It is admitted
//! once the check has passed, so it never acts as its source. A box that fails at any step is deleted, and is
//! never handed over, even while that deletion fails. An image with no build has its script run first.

use std::collections::BTreeMap;

use anyhow::{Context as _, Result};
use bb_box_protocol::api::{BoxState, ClaimPlan, ForkPlan, NewBoxPlan, Report};
use bb_box_protocol::model::{
    BoxId, BoxLabel, BoxName, Capture, Digest, Failure, ForkSafety, KindAbilities, Layer, Origin,
    Owner, Verdict,
};
use bb_box_protocol::wire::command::{Command, Outcome, Source};
use serde::{Deserialize, Serialize};

use super::context::boot_of;
use super::{Borrowed, Context, Next, Saga, layer, release};
use crate::records::{BoxRecord, SnapshotRecord};
use crate::rules::{self, Facts};

#[derive(Clone, Serialize, Deserialize)]
pub struct NewBox {
    label: BoxLabel,
    /// For a fork, its snapshot as it was, since the source may be released once the copy is made.
    snapshot: Option<Box<SnapshotRecord>>,
    /// For a fork's check, how its backend's kinds come by their addresses.
    #[serde(default)]
    kinds: BTreeMap<String, KindAbilities>,
    /// The scripts that are still to run in it.
    #[serde(default)]
    layers: Vec<Layer>,
    /// What its start had to say, while those run.
    #[serde(default)]
    notes: Vec<String>,
    step: Step,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
enum Step {
    Create,
    /// Writes the new owner into a spare's label, so that no sweep can take it for a spare again.
    Claim,
    Check,
    Admit,
    Layer,
    Discard(Failure),
}

impl NewBox {
    pub fn acquire(
        plan: NewBoxPlan,
        is_spare: bool,
        project: Option<Digest>,
        cx: &Context,
    ) -> Result<Self> {
        let owner = if is_spare { Owner::Spare } else { plan.thread.clone().into() };
        let layers = plan.layers.clone();
        Ok(Self {
            layers,
            ..Self::at(Step::Create, record_new_box(plan, owner, None, project, cx)?)
        })
    }

    fn at(step: Step, label: BoxLabel) -> Self {
        let (layers, notes) = Default::default();
        Self { label, snapshot: None, kinds: BTreeMap::new(), layers, notes, step }
    }

    pub fn claim(plan: ClaimPlan, project: Option<Digest>, cx: &Context) -> Result<Self> {
        let mut record = cx.records.get_box(&plan.spare)?;
        let owner = Owner::from(plan.r#box.thread);
        let name = free_name(plan.r#box.name.or(Some(record.label.name.clone())), &owner, cx)?;
        record.label = BoxLabel {
            name,
            project: project_for(&owner, project, cx)?,
            owner,
            created_at: cx.time(),
            image: plan.r#box.image,
            ..record.label
        };
        record.enter(BoxState::Acquiring, cx.time());
        cx.records.save_box(&record)?;
        Ok(Self { layers: plan.r#box.layers, ..Self::at(Step::Claim, record.label) })
    }

    pub fn fork(plan: ForkPlan, facts: &Facts, cx: &Context) -> Result<Self> {
        let (source, kinds) = (&facts.subject, facts.offer.abilities.by_kind.clone());
        let snapshot = cx.records.get_snapshot(&plan.snapshot.id)?;
        let origin = Origin {
            box_id: source.id().clone(),
            box_name: source.label.name.clone(),
            snapshot_id: plan.snapshot.id,
            snapshot_name: plan.snapshot.name,
            taken_at: plan.snapshot.taken_at,
        };
        let owner = plan.fork.thread.clone().into();
        let label = record_new_box(
            plan.fork,
            owner,
            Some(origin.clone()),
            source.label.project.clone(),
            cx,
        )?;
        cx.descend(&label.id, &snapshot.label)?;
        let (name, taken) = (&origin.snapshot_name, rules::in_words(origin.taken_at, &cx.now));
        cx.log(
            &label.id,
            "forked-from",
            format!("Forked from {}, \"{name}\" ({taken}).", origin.box_name),
        )?;
        cx.log(source.id(), "fork-asked", format!("Asked to fork \"{name}\" as {}.", label.name))?;
        Ok(Self { snapshot: Some(Box::new(snapshot)), kinds, ..Self::at(Step::Create, label) })
    }

    fn capture(&self) -> Option<&Capture> {
        self.snapshot.as_ref()?.capture.as_ref()
    }

    fn check(&self, outcome: Outcome, cx: &Context) -> Result<Result<(), Failure>> {
        let boot = match boot_of(outcome) {
            Ok(boot) => boot,
            Err(failure) => return Ok(Err(failure)),
        };
        let Some(ForkSafety::Safe { fingerprints, .. }) =
            self.capture().map(|capture| &capture.fork_safety)
        else {
            anyhow::bail!("the snapshot of a fork is not fork-safe");
        };
        let fork = cx.records.get_box(&self.label.id)?;
        let others = rules::fork_check::neighbours(
            &fork,
            &cx.records.live_boxes_on(&fork.host)?,
            &self.kinds,
        );
        let problems = rules::fork_check::problems(&boot, fingerprints, &others);
        if problems.is_empty() {
            return Ok(Ok(()));
        }
        // All else follows from a reset that failed, so its cause is enough.
        let has_cause = boot.identity.status.boot == Verdict::Failed && !boot.warnings.is_empty();
        let why = if has_cause {
            format!("its reset failed: {}", boot.warnings.join("; "))
        } else {
            problems.join("; ")
        };
        Ok(Err(Failure::refused(
            format!("it failed its identity check: {why}"),
            "Mend that in the source box, take a new snapshot, and fork that.",
        )))
    }

    fn hand_over(&self, mut notes: Vec<String>, cx: &Context) -> Result<Next> {
        if let Some(why) = self.capture().and_then(|capture| capture.unflushed.as_ref()) {
            notes.push(format!("Its snapshot may miss the source's last writes: {why}."));
            notes
                .last()
                .into_iter()
                .try_for_each(|note| cx.log(&self.label.id, "warning", note))?;
        }
        let mut snapshot = None;
        if let Some(record) = &self.snapshot {
            let source = cx.records.get_box(&record.label.source.id)?;
            cx.log(
                source.id(),
                "forked",
                format!("Forked \"{}\" as {}.", record.label.name, self.label.name),
            )?;
            snapshot = Some(cx.controller.snapshot_view(record, &source));
        }
        if self.snapshot.is_none() && self.label.owner != Owner::Spare {
            cx.note_use(&self.label.id)?;
        }
        cx.log(&self.label.id, "acquired", format!("Ready, with {}.", self.label.size))?;
        Ok(Report { snapshot, ..cx.report(&self.label.id, notes)? }.into())
    }

    fn give_up(&mut self, failure: Failure, cx: &Context) -> Result<Next> {
        cx.set_state(&self.label.id, BoxState::Releasing)?;
        cx.log(&self.label.id, "acquire-failed", format!("Not handed over: {failure}."))?;
        if let Some(origin) = &self.label.forked_from {
            cx.log(
                &origin.box_id,
                "fork-failed",
                format!("Could not fork \"{}\": {failure}.", origin.snapshot_name),
            )?;
        }
        self.step = Step::Discard(failure.during(if self.snapshot.is_some() {
            "no fork was made"
        } else {
            "no box was made"
        }));
        Ok(Next::Step)
    }
}

/// The wanted name if it is free, or else a made-up one.
pub(super) fn free_name(mut name: Option<BoxName>, owner: &Owner, cx: &Context) -> Result<BoxName> {
    let mut attempt = 0;
    loop {
        match name {
            Some(name) if !cx.records.name_is_taken(owner, &name)? => return Ok(name),
            _ => name = Some(cx.random(|rng| rules::made_up_box_name(rng, attempt))?),
        }
        attempt += 1;
    }
}

/// A thread's box is of the project that the thread is in now, whatever was given.
fn project_for(owner: &Owner, given: Option<Digest>, cx: &Context) -> Result<Option<Digest>> {
    let Some(thread) = owner.thread() else { return Ok(given) };
    Ok(cx.records.project_of(thread)?.map(|project| project.digest()))
}

pub(super) fn record_new_box(
    plan: NewBoxPlan,
    owner: Owner,
    forked_from: Option<Origin>,
    project: Option<Digest>,
    cx: &Context,
) -> Result<BoxLabel> {
    let (install, name) = (cx.controller.install.clone(), free_name(plan.name, &owner, cx)?);
    let label = BoxLabel {
        install,
        id: cx.random(BoxId::random),
        name,
        project: project_for(&owner, project, cx)?,
        owner,
        kind: plan.kind,
        size: plan.size,
        created_at: cx.time(),
        forked_from,
        image: plan.image,
    };
    cx.records.save_box(&BoxRecord {
        unmarked: true,
        ..BoxRecord::new(label.clone(), plan.host, plan.backend, BoxState::Acquiring)
    })?;
    Ok(label)
}

impl Saga for NewBox {
    fn subject(&self) -> &BoxId {
        &self.label.id
    }

    fn step(&self, cx: &Context) -> Result<(Command, String)> {
        let label = self.label.clone();
        let source = self.snapshot.as_ref().map_or_else(
            || layer::source_of(&label),
            |snapshot| Source::Snapshot(snapshot.id().clone()),
        );
        let (command, progress) = match self.step {
            Step::Create => (Command::Create { label, source }, "Making the box's disk"),
            Step::Check => (
                Command::Start {
                    label,
                    admission: None,
                    wipe: cx.controller.config.current().wiped_paths(),
                },
                "Resetting and checking the fork's identity",
            ),
            Step::Claim => (Command::Resize { label }, "Claiming a spare"),
            Step::Admit => (cx.start_command(&label.id, false)?, "Starting the box"),
            Step::Layer => {
                return cx.layer_step(&label.id, self.layers.first().context("no script is left")?);
            }
            Step::Discard(_) => (Command::Destroy { id: label.id }, "Clearing up"),
        };
        Ok((command, progress.to_owned()))
    }

    fn advance(&mut self, outcome: Outcome, cx: &Context) -> Result<Next> {
        let next_step = match self.step.clone() {
            Step::Create => {
                outcome.map(|_| if self.snapshot.is_some() { Step::Check } else { Step::Admit })
            }
            Step::Claim => outcome.map(|_| Step::Admit),
            Step::Check => self.check(outcome, cx)?.map(|()| Step::Admit),
            Step::Admit if !self.layers.is_empty() => {
                let started = cx.record_early_start(&self.label.id, outcome)?;
                started.map(|notes| self.notes = notes).map(|()| Step::Layer)
            }
            Step::Layer => {
                let ran = layer::ran_of(outcome).and_then(|ran| {
                    let judged = layer::judge(&self.layers.remove(0), &ran);
                    judged.map_err(|failure| failure.quoting(&ran.stderr))
                });
                if ran.is_ok() && self.layers.is_empty() {
                    cx.set_state(&self.label.id, BoxState::Ready)?;
                    return self.hand_over(self.notes.clone(), cx);
                }
                ran.map(|()| Step::Layer)
            }
            Step::Admit => match cx.record_start(&self.label.id, outcome)? {
                Ok(notes) => return self.hand_over(notes, cx),
                Err(failure) => Err(failure),
            },
            Step::Discard(failure) => {
                return Ok(match outcome {
                    Ok(_) => release::mark_released(&self.label.id, cx)
                        .map(|()| Next::Failed(failure))?,
                    Err(again) => Next::Stuck(Failure::failed(
                        format!("{failure}; what was made of it cannot be deleted yet: {again}"),
                        "BB Box tries again every few minutes, and never hands it over.",
                    )),
                });
            }
        };
        match next_step {
            Ok(step) => self.step = step,
            Err(failure) => return self.give_up(failure, cx),
        }
        Ok(Next::Step)
    }

    /// A provider that counts starts boots a guest as it makes it.
    fn starts_to_come(&self) -> u32 {
        matches!(self.step, Step::Create).into()
    }

    fn also_holds(&self) -> Option<Borrowed> {
        if self.snapshot.is_none() && matches!(self.step, Step::Create) {
            return layer::hold_on_source(&self.label);
        }
        let snapshot = self.snapshot.as_ref().filter(|_| !matches!(self.step, Step::Discard(_)))?;
        // Where addresses are lent, the check goes by whether the source is stopped.
        let leases = self.kinds.get(&self.label.kind).is_some_and(|kind| kind.leases_address);
        let needs_source = matches!((&self.step, leases), (Step::Create, _) | (Step::Check, true));
        let source = needs_source.then(|| snapshot.label.source.id.clone());
        Some(Borrowed { snapshot: snapshot.id().clone(), source })
    }
}
