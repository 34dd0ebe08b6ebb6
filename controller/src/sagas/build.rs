//! Builds or tries an image.
//!
//! Both run its scripts in a new box, finalize that and stop it. A try then starts the same box for the
//! checks. A build takes a snapshot, deletes the box, and checks a trial box made from the snapshot.
//! Only the transaction that records the last passed check puts the snapshot in the old build's place.
//! A standard build may then replace the backend's own image too, which no box depends on.
//! Whatever fails, both boxes are deleted, and the sweep deletes a snapshot that no image has.

use anyhow::{Context as _, Result};
use bb_box_protocol::api::{BoxState, BuildOutcome, BuildPlan, CheckResult, Purpose, Report};
use bb_box_protocol::model::{
    BoxId, BoxImage, BoxLabel, Failure, FailureKind, IMAGE_CONTRACT, ImageRecord, LayerRecord,
    Owner, SnapshotId, SnapshotLabel,
};
use bb_box_protocol::wire::command::{Command, Done, Flush, Outcome, Promotion, Ran, StopManner};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::layer::{hold_on_source, judge, ran_of, source_of};
use super::new_box::{free_name, record_new_box};
use super::{Borrowed, Context, Next, Saga, release};
use crate::images::scripts;
use crate::records::{self, Attempt, BoxRecord};
use crate::rules;

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Build {
    plan: Box<BuildPlan>,
    id: BoxId,
    trial: BoxId,
    snapshot: SnapshotId,
    /// The box that the current step is about: the build box, then the trial box.
    label: Box<BoxLabel>,
    /// What the contract's check found before the scripts ran, and must find again.
    had: String,
    record: Box<ImageRecord>,
    ready_millis: u64,
    outcome: Box<BuildOutcome>,
    was_interrupted: bool,
    notes: Vec<String>,
    step: Step,
    step_began: Timestamp,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
enum Step {
    Create,
    Start,
    Survey,
    Layer(usize),
    Finalize,
    Stop,
    Take,
    Hold,
    DestroyBuildBox,
    CreateTrial,
    StartTrial,
    /// The contract's is the first, and the plan's follow.
    Check(usize),
    Promote,
    Destroy,
    /// A try's box gets its owner, and then starts as theirs.
    Claim,
    Admit,
}

impl Build {
    pub fn begin(plan: BuildPlan, cx: &Context) -> Result<Self> {
        let label = record_new_box(plan.r#box.clone(), Owner::Build, None, None, cx)?;
        // Its disk must name no box, so it gets no marker.
        cx.change_box(&label.id, |record| record.unmarked = false)?;
        let (now, random) = (cx.time(), cx.random(rand::RngExt::random::<u16>));
        let record = ImageRecord {
            contract: IMAGE_CONTRACT,
            image: plan.image.to_string(),
            kind: label.kind.clone(),
            build: format!("build.{}-{random:04x}", now.strftime("%Y%m%d-%H%M%S")),
            built: Timestamp::from_second(now.as_second())?,
            base: plan.base.clone(),
            pins: plan.pins.clone(),
            ..Default::default()
        };
        let verb = if matches!(plan.purpose, Purpose::Try { .. }) { "Trying" } else { "Building" };
        cx.log(&label.id, "image-build", format!("{verb} image {}.", plan.image))?;
        Ok(Self {
            plan: Box::new(plan),
            id: label.id.clone(),
            trial: cx.random(BoxId::random),
            snapshot: cx.random(SnapshotId::random),
            label: Box::new(label),
            had: String::new(),
            record: Box::new(record),
            ready_millis: 0,
            outcome: Box::default(),
            was_interrupted: false,
            notes: Vec::new(),
            step: Step::Create,
            step_began: now,
        })
    }

    pub fn plan(&self) -> &BuildPlan {
        &self.plan
    }

    fn snapshot_label(&self, cx: &Context) -> Result<SnapshotLabel> {
        let label = cx.snapshot_label(&cx.records.get_box(&self.id)?, self.record.build.parse()?);
        Ok(SnapshotLabel { id: self.snapshot.clone(), ..label })
    }

    fn after_layer(&mut self, index: usize, ran: Ran) -> Result<Step, Failure> {
        let layers = &self.plan.r#box.layers;
        let judged = layers.get(index).map_or(Ok(()), |layer| judge(layer, &ran));
        self.outcome.seconds = std::time::Duration::from_millis(ran.millis).as_secs_f64();
        self.outcome.output = ran.stderr;
        self.record.layer = layers.get(index).map(|layer| LayerRecord {
            sha256: layer.script.sha256(),
            seconds: ran.millis.div_ceil(1000),
        });
        judged.map(
            |()| if index + 1 < layers.len() { Step::Layer(index + 1) } else { Step::Finalize },
        )
    }

    /// Only what the guest alone can know is taken from its answer.
    fn after_finalizing(&mut self, ran: &Ran) -> Result<Step, Failure> {
        let seen = serde_json::from_str(&ran.stdout).ok().filter(|_| ran.status == Some(0));
        let Some(seen) = seen else {
            let why = ran.stderr.lines().last().unwrap_or("it left no whole record");
            return Err(Failure::failed(format!("finalizing failed: {why}"), "Mend the script."));
        };
        let ImageRecord { arch, os, apt_snapshot, bb_app, tools, missing_tools, size_gib, .. } =
            seen;
        let own = (*self.record).clone();
        *self.record =
            ImageRecord { arch, os, apt_snapshot, bb_app, tools, missing_tools, size_gib, ..own };
        Ok(Step::Stop)
    }

    fn record_trial_box(&mut self, cx: &Context) -> Result<()> {
        let image = BoxImage {
            name: self.plan.image.clone(),
            build: Some(self.snapshot.clone()),
            built: Some(self.record.built),
            at_start: false,
        };
        *self.label = BoxLabel {
            id: self.trial.clone(),
            name: free_name(None, &Owner::Build, cx)?,
            created_at: cx.time(),
            image: Some(image),
            ..(*self.label).clone()
        };
        let (host, backend) = (self.plan.r#box.host.clone(), self.plan.r#box.backend.clone());
        let label = (*self.label).clone();
        cx.records.save_box(&BoxRecord::new(label, host, backend, BoxState::Acquiring))
    }

    fn after_check(
        &mut self,
        index: usize,
        ran: Ran,
        cx: &Context,
    ) -> Result<Result<Step, Failure>> {
        let name = index.checked_sub(1).and_then(|index| self.plan.checks.get(index));
        self.outcome.checks.push(CheckResult {
            name: name.map_or("the contract's check", |(name, _)| name).to_owned(),
            passed: ran.status == Some(0),
            output: ran.stderr
                + if ran.status.is_none() { "\nIt was ended at its time limit." } else { "" },
        });
        if index < self.plan.checks.len() {
            return Ok(Ok(Step::Check(index + 1)));
        }
        let failed = self.outcome.checks.iter().filter(|check| !check.passed);
        let mut problems: Vec<_> = failed.map(|check| format!("{} failed", check.name)).collect();
        if let Purpose::Bake { root, pinned, .. } = &self.plan.purpose {
            let new = records::Build {
                snapshot: self.snapshot.clone(),
                record: (*self.record).clone(),
                root: root.clone(),
                ready_millis: self.ready_millis,
            };
            let mut slot = self.slot(cx)?;
            let rival = slot.build.as_ref().filter(|old| old.root == new.root);
            problems.extend(
                rival.into_iter().flat_map(|old| rules::images::fall_short(&new, old, *pinned)),
            );
            if problems.is_empty() {
                slot.build = Some(new);
                cx.records.save_slot(&slot)?;
            }
        }
        if !problems.is_empty() {
            return Ok(Err(Failure::failed(problems.join("; "), "Mend the script.")));
        }
        self.outcome.passed = true;
        match self.promotion() {
            Some(_) => Ok(Ok(Step::Promote)),
            None => self.wind_up(cx).map(Ok),
        }
    }

    fn promotion(&self) -> Option<Promotion> {
        let Purpose::Bake { root, promotes: true, .. } = &self.plan.purpose else { return None };
        let (build, record) = (self.snapshot.clone(), (*self.record).clone());
        Some(Promotion { root: root.clone()?, build, record })
    }

    fn slot(&self, cx: &Context) -> Result<records::Slot> {
        let r#box = &self.plan.r#box;
        cx.records.slot((&r#box.host, &r#box.backend), &self.plan.image, &r#box.kind, cx.time())
    }

    /// Records the outcome, and says what becomes of the box.
    fn wind_up(&mut self, cx: &Context) -> Result<Step> {
        self.outcome.at = cx.time();
        let (event, text) = match &self.outcome.problem {
            None => ("image-passed", format!("The image {} passed.", self.plan.image)),
            Some(why) => ("image-failed", format!("The image {} failed: {why}.", self.plan.image)),
        };
        cx.log(&self.id, event, text)?;
        match &self.plan.purpose {
            Purpose::Bake { inputs, .. } => {
                let last = Attempt {
                    inputs: inputs.clone(),
                    was_interrupted: self.was_interrupted,
                    outcome: (*self.outcome).clone(),
                };
                cx.records.save_slot(&records::Slot { last: Some(last), ..self.slot(cx)? })?;
            }
            Purpose::Try { keep: true } if !matches!(self.step, Step::Create | Step::Start) => {
                self.label.owner = self.plan.r#box.thread.clone().into();
                self.label.name = free_name(Some(self.label.name.clone()), &self.label.owner, cx)?;
                cx.change_box(&self.id, |record| {
                    (record.label, record.unmarked) = ((*self.label).clone(), true)
                })?;
                return Ok(Step::Claim);
            }
            Purpose::Try { .. } => {}
        }
        cx.set_state(&self.label.id, BoxState::Releasing).map(|()| Step::Destroy)
    }

    fn next_step(&mut self, outcome: Outcome, cx: &Context) -> Result<Result<Step, Failure>> {
        let id = &self.label.id.clone();
        let held_copy = match self.plan.purpose {
            Purpose::Bake { held_copy, .. } => Some(held_copy),
            Purpose::Try { .. } => None,
        };
        Ok(match (self.step, outcome) {
            (_, Err(failure)) => {
                // A script can stop its own box, or break its boot.
                let may_be_own = matches!(self.step, Step::Layer(_) | Step::StartTrial);
                self.was_interrupted = !may_be_own || failure.kind != FailureKind::Failed;
                Err(failure)
            }
            (Step::Create, _) => Ok(Step::Start),
            (Step::Start, outcome) => cx.record_early_start(id, outcome)?.map(|_| Step::Survey),
            (Step::Survey, outcome) => ran_of(outcome).map(|ran| {
                self.had = ran.stdout.lines().last().unwrap_or_default().to_owned();
                Step::Layer(0)
            }),
            (Step::Layer(index), outcome) => {
                ran_of(outcome).and_then(|ran| self.after_layer(index, ran))
            }
            (Step::Finalize, outcome) => {
                ran_of(outcome).and_then(|ran| self.after_finalizing(&ran))
            }
            (Step::Stop, _) => Ok(if held_copy.is_some() { Step::Take } else { Step::StartTrial }),
            (Step::Take, outcome) => cx.record_take(outcome)?.map(|()| match held_copy {
                Some(true) => Step::Hold,
                _ => Step::DestroyBuildBox,
            }),
            (Step::Hold, Ok(Done::Held(copy))) => {
                let taken = Ok(Done::Taken(Box::new(copy.snapshot)));
                cx.record_take(taken)?.map(|()| Step::DestroyBuildBox)
            }
            (Step::DestroyBuildBox, _) => {
                release::mark_released(id, cx)?;
                self.record_trial_box(cx).map(|()| Ok(Step::CreateTrial))?
            }
            (Step::CreateTrial, _) => Ok(Step::StartTrial),
            (Step::StartTrial, outcome) => {
                let took = cx.time().duration_since(self.step_began).as_millis();
                self.ready_millis = took.try_into().unwrap_or_default();
                cx.record_early_start(id, outcome)?.map(|_| Step::Check(0))
            }
            (Step::Check(index), outcome) => match ran_of(outcome) {
                Ok(ran) => self.after_check(index, ran, cx)?,
                Err(failure) => Err(failure),
            },
            _ => Err(super::context::wrong_answer()),
        })
    }

    fn finish(&self, notes: Vec<String>, cx: &Context) -> Result<Next> {
        Ok(Report { build: Some((*self.outcome).clone()), ..cx.report(&self.id, notes)? }.into())
    }
}

impl Saga for Build {
    fn subject(&self) -> &BoxId {
        &self.id
    }

    fn step(&self, cx: &Context) -> Result<(Command, String)> {
        let label = (*self.label).clone();
        let id = label.id.clone();
        let (command, progress) = match self.step {
            Step::Create | Step::CreateTrial => {
                (Command::Create { source: source_of(&label), label }, "Making a box")
            }
            Step::Start | Step::StartTrial | Step::Admit => {
                (cx.start_command(&id, false)?, "Starting the box")
            }
            Step::Survey => (scripts::survey(id), "Starting the box"),
            Step::Layer(index) => {
                let layer = self.plan.r#box.layers.get(index).context("there is no such script")?;
                return cx.layer_step(&id, layer);
            }
            Step::Finalize => (scripts::finalize(id, &self.record)?, "Finalizing"),
            Step::Stop => {
                (Command::Stop { id, manner: StopManner::Shutdown, before: None }, "Finalizing")
            }
            Step::Take => {
                let flush = Flush::Earlier { unflushed: None };
                (Command::Take { label: self.snapshot_label(cx)?, flush }, "Capturing the image")
            }
            Step::Hold => {
                let label = cx.records.get_snapshot(&self.snapshot)?.label;
                (Command::Hold { label }, "Capturing the image")
            }
            Step::Check(0) => (scripts::contract(id, &self.had, &self.record), "Checking"),
            Step::Check(index) => {
                let (_, check) =
                    self.plan.checks.get(index - 1).context("there is no such check")?;
                (scripts::check(&cx.records.get_box(&id)?, check), "Checking")
            }
            Step::Promote => {
                let promotion = self.promotion().context("the build replaces no image")?;
                (Command::Promote(Box::new(promotion)), "Putting the build in place")
            }
            Step::DestroyBuildBox | Step::Destroy => (Command::Destroy { id }, "Clearing up"),
            Step::Claim => (Command::Resize { label }, "Handing the box over"),
        };
        Ok((command, progress.to_owned()))
    }

    fn advance(&mut self, outcome: Outcome, cx: &Context) -> Result<Next> {
        self.step = match (self.step, outcome) {
            (Step::Destroy, Ok(_)) => {
                release::mark_released(&self.label.id, cx)?;
                return self.finish(self.notes.clone(), cx);
            }
            (Step::Destroy, Err(failure)) => {
                let next = "BB Box tries again every few minutes.";
                let message = format!("the box of a build cannot be deleted yet: {failure}");
                return Ok(Next::Stuck(Failure::failed(message, next)));
            }
            (Step::Promote, outcome) => {
                if let Err(failure) = outcome {
                    let text = format!(
                        "New boxes get the build, but it did not replace the backend's own image: {failure}."
                    );
                    cx.log(&self.id, "warning", &text)?;
                    self.notes.push(text);
                }
                self.wind_up(cx)?
            }
            (Step::Claim, Ok(_)) => Step::Admit,
            (Step::Claim | Step::Admit, outcome) => {
                let started = cx.record_start(&self.id, outcome)?;
                let notes = started.unwrap_or_else(|why| vec![format!("It did not start: {why}.")]);
                return self.finish(notes, cx);
            }
            (_, outcome) => match self.next_step(outcome, cx)? {
                Ok(step) => step,
                Err(failure) => {
                    self.was_interrupted |= failure.kind == FailureKind::Later;
                    self.outcome.problem = Some(failure.message);
                    self.wind_up(cx)?
                }
            },
        };
        self.step_began = cx.time();
        Ok(Next::Step)
    }

    fn also_holds(&self) -> Option<Borrowed> {
        hold_on_source(&self.label).filter(|_| matches!(self.step, Step::Create))
    }

    fn also_makes(&self) -> Option<&BoxId> {
        Some(&self.trial)
    }
}
