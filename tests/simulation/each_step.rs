//! Every saga, with every fault at every point that it passes.
//!
//! The points are found by running the saga, so a new step is covered without a change here. Where a
//! failure sends the saga down a new path, each point of that path is struck in turn as well.

use std::collections::{BTreeSet, VecDeque};
use std::mem::discriminant;

use bb_box_controller::Caller;
use bb_box_protocol::api::*;
use bb_box_protocol::model::RestoreMethod::{self, InPlace, ReplaceGuest};
use bb_box_protocol::model::{BoxId, ImageName, SnapshotId};

use crate::audit::audit;
use crate::faults::{Fault, Faults, Point};
use crate::user::{Answer, change};
use crate::world::{Saved, World};

/// The other faults reach a saga only as one of these does.
const ON_NEW_PATHS: [Fault; 4] =
    [Fault::Fail, Fault::Repeat, Fault::CrashAgent, Fault::CrashController];

/// A running box with unflushed writes, a snapshot from when it had another size, and two undos.
struct Stage {
    saved: Saved,
    /// For the next run. One that was used before would repeat its IDs.
    seed: u64,
    id: BoxId,
    snapshot: SnapshotId,
    /// Which faults to try, and where.
    strikes: fn(&Point, Fault) -> bool,
}

struct Run {
    answer: Answer,
    passed: Vec<Point>,
    /// What the host did, and to which boxes.
    actions: Vec<&'static str>,
    boxes: BTreeSet<BoxId>,
}

fn resize(cores: u32) -> Change {
    Change::Resize(SizeRequest { cores: Some(cores), ..Default::default() })
}

fn restore(snapshot: &SnapshotId) -> RestoreRequest {
    RestoreRequest { snapshot: snapshot.to_string(), ..Default::default() }
}

async fn take(world: &World, id: &BoxId) -> SnapshotId {
    let take = change(id, Change::Take(TakeRequest::default()));
    world.operate(take).await.report().snapshot.unwrap().id
}

impl Stage {
    fn new(method: RestoreMethod) -> Self {
        Saved::empty(method).run(0, "the set-up", async |world| {
            let thread = "work".parse().ok();
            let acquire =
                OperationRequest::Acquire(AcquireRequest { thread, ..Default::default() });
            let id = world.operate(acquire).await.report().r#box.id;
            world.write(&id);
            let snapshot = take(world, &id).await;
            for _ in 0..2 {
                world.write(&id);
                world.operate(change(&id, Change::Restore(restore(&snapshot)))).await.report();
            }
            world.operate(change(&id, resize(3))).await.report();
            world.write(&id);
            take(world, &id).await;
            world.write(&id);
            Self { saved: world.save(), seed: 1, id, snapshot, strikes: |_, _| true }
        })
    }

    fn with(self, preparation: impl AsyncFnOnce(&World)) -> Self {
        let saved = self.saved.run(self.seed, "the set-up", async |world| {
            world.until_online().await;
            preparation(world).await;
            world.save()
        });
        Self { saved, seed: self.seed + 1, ..self }
    }

    fn after(self, request: Change) -> Self {
        let request = change(&self.id, request);
        self.with(async |world| drop(world.operate(request).await.report()))
    }

    /// `clean` is the run without faults.
    fn play(
        &self,
        request: &OperationRequest,
        script: &[(usize, Fault)],
        clean: Option<&Run>,
    ) -> Run {
        self.saved.run(self.seed, &format!("with the faults {script:?}"), async |world| {
            world.until_online().await;
            world.machine.lock().history.actions.clear();

            *world.faults.lock() = Faults::Scripted { script: script.to_vec(), passed: Vec::new() };
            let answer = world.operate(request.clone()).await;

            // The last acknowledgement is still on its way.
            world.pause(30..40).await;
            let Faults::Scripted { passed, .. } = std::mem::take(&mut *world.faults.lock()) else {
                unreachable!()
            };
            assert_eq!(world.struck.lock().len(), script.len(), "a fault did not strike");
            let (actions, boxes) = world.machine.lock().history.actions.iter().cloned().unzip();
            let run = Run { answer, passed, actions, boxes };
            if let (Some(clean), [(number, fault)]) = (clean, script) {
                check_lone_fault(clean, *number, *fault, &run);
            }
            audit(world).await;
            run
        })
    }

    /// Returns the commands that any run sent.
    fn explore(&self, request: &OperationRequest) -> BTreeSet<String> {
        let (mut paths, mut runs) = (BTreeSet::new(), 0);
        let mut scripts = VecDeque::from([Vec::new()]);
        let clean = self.play(request, &[], None);
        while let Some(script) = scripts.pop_front() {
            let passed = self.play(request, &script, Some(&clean)).passed;
            runs += 1;

            let next = script.last().map_or(0, |(number, _)| number + 1);
            let only_fails = script.iter().all(|(_, fault)| *fault == Fault::Fail);
            if only_fails && script.len() < 3 && paths.insert(path(&passed[next..])) {
                // Backwards, so that a new path is explored from the failure that did the most.
                for (number, point) in passed.iter().enumerate().skip(next).rev() {
                    let longer = |fault| [&script[..], &[(number, fault)]].concat();
                    let mut faults = point.faults();

                    faults.retain(|fault| script.is_empty() || ON_NEW_PATHS.contains(fault));
                    faults.retain(|fault| (self.strikes)(point, *fault));
                    scripts.extend(faults.into_iter().map(longer));
                }
            }
        }
        println!("{runs} runs on {} paths: {paths:?}", paths.len());
        paths.into_iter().flatten().collect()
    }

    /// Explores a change that works when nothing goes wrong, and must send these commands.
    fn prove(&self, request: Change, expected: &[&str]) {
        self.prove_request(&change(&self.id, request), expected);
    }

    fn prove_request(&self, request: &OperationRequest, expected: &[&str]) {
        self.play(request, &[], None).answer.report();
        let sent = self.explore(request);
        assert!(expected.iter().all(|command| sent.contains(*command)), "it sent {sent:?}");
    }
}

/// The commands that were sent, with a loop counted once.
fn path(points: &[Point]) -> Vec<String> {
    let name =
        |point: &Point| if let Point::Sent(name) = point { Some(name.clone()) } else { None };
    let mut commands: Vec<_> = points.iter().filter_map(name).collect();
    commands.dedup();
    commands
}

/// Some faults must change nothing: the answer is the same, and no action is done twice.
fn check_lone_fault(clean: &Run, number: usize, fault: Fault, run: &Run) {
    let point = &clean.passed[number];
    // An interruption of these spoils the step after, which shares their moment.
    let opens_moment = |name: &str| {
        name.eq_ignore_ascii_case("flush")
            || name.eq_ignore_ascii_case("take") && clean.actions.contains(&"put back")
    };
    let is_harmless = match (point, fault) {
        (_, Fault::Repeat) | (Point::Acknowledging, Fault::Lose) => true,
        (Point::Answered(name), _) => {
            !opens_moment(name) && !matches!(fault, Fault::RebootHost | Fault::LoseDatabase)
        }
        (Point::Before(name) | Point::Midway(name) | Point::After(name), _) => {
            !opens_moment(name)
                && matches!(fault, Fault::Delay | Fault::CutLink | Fault::CrashController)
        }
        _ => false,
    };

    // The flush would be out of date by the time of the stop.
    let is_crash = matches!(fault, Fault::CrashAgent | Fault::CrashController);
    let stop = clean.passed.iter().position(|point| *point == Point::Sent("Stop".to_owned()));
    // A stop that a controller sent before it crashed may still arrive.
    let is_early = |at| number < at || number == at && fault == Fault::CrashAgent;
    if is_crash && clean.actions.contains(&"flush") && stop.is_some_and(is_early) {
        assert!(!run.actions.contains(&"stop"), "with {fault:?} at {point:?}, it went on");
    }
    // Where a new spare is made meanwhile, the same fault strikes that work at another point.
    if is_harmless && clean.boxes.len() == 1 {
        assert_eq!(run.actions, clean.actions, "with {fault:?} at {point:?}: {:?}", run.answer);
        assert_eq!(
            discriminant(&run.answer),
            discriminant(&clean.answer),
            "{fault:?} at {point:?}"
        );
    }
}

#[test]
fn acquire() {
    let request = OperationRequest::Acquire(AcquireRequest::default());
    Stage::new(ReplaceGuest).prove_request(&request, &["Create", "Start", "Destroy"]);
}

#[test]
fn acquire_a_spare() {
    let stage = Stage::new(ReplaceGuest).with(async |world| {
        world.keep_spares(1).await;
        let are_up =
            || world.machine.lock().guests.values().filter(|guest| guest.is_admitted).count();
        world.until(async || (are_up() == 2).then_some(())).await;
        world.until_online().await;
    });
    stage
        .prove_request(&OperationRequest::Acquire(AcquireRequest::default()), &["Resize", "Start"]);
}

#[test]
fn start() {
    Stage::new(ReplaceGuest).after(Change::Stop { force: false }).prove(Change::Start, &["Start"]);
}

#[test]
fn stop() {
    Stage::new(ReplaceGuest).prove(Change::Stop { force: false }, &["Stop"]);
}

#[test]
fn resize_a_box() {
    Stage::new(ReplaceGuest).prove(resize(4), &["Resize"]);
}

#[test]
fn take_a_snapshot() {
    let take = Change::Take(TakeRequest::default());
    Stage::new(ReplaceGuest).prove(take, &["Take", "DeleteSnapshot"]);
}

#[test]
fn take_as_an_agent_at_the_limit() {
    let stage = Stage::new(ReplaceGuest);
    let id = stage.id.clone();
    let stage = stage.with(async |world| {
        world.set("general.snapshots.perBox", "3").await;
        world.model.lock().agent_of = "work".parse().ok();
        take(world, &id).await;
    });
    let request = change(&id, Change::Take(TakeRequest::default()));
    assert_eq!(stage.play(&request, &[], None).actions, ["flush", "take", "delete"]);
    stage.explore(&request);
}

#[test]
fn delete() {
    let stage = Stage::new(ReplaceGuest);
    stage.prove(Change::Delete { snapshot: stage.snapshot.to_string() }, &["DeleteSnapshot"]);
}

#[test]
fn restore_by_replacing_the_guest() {
    let stage = Stage::new(ReplaceGuest);
    let steps = ["Flush", "Stop", "Take", "Rollback", "Start", "SettleRestore", "DeleteSnapshot"];
    stage.prove(Change::Restore(restore(&stage.snapshot)), &steps);
}

#[test]
fn restore_in_place() {
    let stage = Stage::new(InPlace);
    let steps = ["Flush", "Stop", "Take", "Rollback", "Start", "DeleteSnapshot"];
    stage.prove(Change::Restore(restore(&stage.snapshot)), &steps);
}

#[test]
fn restore_by_replacing_the_guest_without_an_undo() {
    let stage = Stage::new(ReplaceGuest);
    let request = RestoreRequest { no_undo: true, ..restore(&stage.snapshot) };
    stage.prove(Change::Restore(request), &["Stop", "Rollback", "Start", "SettleRestore"]);
}

#[test]
fn restore_in_place_without_an_undo() {
    let stage = Stage::new(InPlace);
    let request = RestoreRequest { no_undo: true, ..restore(&stage.snapshot) };
    stage.prove(Change::Restore(request), &["Stop", "Rollback", "Start"]);
}

#[test]
fn restore_a_stopped_box() {
    let stage = Stage::new(ReplaceGuest).after(Change::Stop { force: false });
    stage.prove(Change::Restore(restore(&stage.snapshot)), &["Take", "Rollback", "Start"]);
}

#[test]
fn put_files_back() {
    let stage = Stage::new(ReplaceGuest);
    let id = stage.id.clone();
    let stage = stage.with(async |world| {
        for _ in 0..3 {
            let take = TakeRequest { checkpoint: true, ..Default::default() };
            world.operate(change(&id, Change::Take(take))).await.report();
            world.write(&id);
        }
    });
    let request =
        PutBackRequest { snapshot: stage.snapshot.to_string(), path: "notes".parse().unwrap() };
    stage.prove(Change::PutBack(request), &["Take", "PutBack", "DeleteSnapshot"]);
}

fn fork_of(snapshot: &SnapshotId) -> Change {
    Change::Fork(ForkRequest { snapshot: snapshot.to_string(), ..Default::default() })
}

#[test]
fn fork() {
    let stage = Stage::new(ReplaceGuest);
    stage.prove(fork_of(&stage.snapshot), &["Create", "Start", "Destroy"]);
}

#[test]
fn a_fork_that_keeps_its_sources_identity_never_comes_up() {
    let stage = Stage::new(ReplaceGuest);
    let snapshot = stage.snapshot.clone();
    let stage = stage.with(async |world| {
        world.machine.lock().snapshots.get_mut(&snapshot).unwrap().disk.has_broken_reset = true;
    });
    let request = change(&stage.id, fork_of(&stage.snapshot));
    let answer = stage.play(&request, &[], None).answer;
    assert!(
        matches!(answer, Answer::Failed(failure) if failure.message.contains("identity check"))
    );
    stage.explore(&request);
}

fn edit(snapshot: &SnapshotId, edit: Edit) -> Change {
    Change::Edit { snapshot: snapshot.to_string(), edit }
}

fn stage_with_a_keep() -> Stage {
    let stage = Stage::new(ReplaceGuest);
    let keep = edit(&stage.snapshot, Edit::KeepFor(None));
    stage.after(keep)
}

#[test]
fn keep_rename_and_note() {
    let stage = Stage::new(ReplaceGuest);
    let (name, note) = ("clean".parse().unwrap(), "before the upgrade".parse().ok());
    for change in [Edit::KeepFor(Some(7)), Edit::Rename(name), Edit::Note(note)] {
        stage.prove(edit(&stage.snapshot, change), &["Relabel"]);
    }
}

#[test]
fn unkeep() {
    let stage = stage_with_a_keep();
    stage.prove(edit(&stage.snapshot, Edit::Unkeep), &["Relabel"]);
}

#[test]
fn release_and_leave_a_keep() {
    let release = Change::Release { delete_kept: false, force: false };
    stage_with_a_keep().prove(release, &["DeleteSnapshot", "Destroy"]);
}

#[test]
fn release_and_delete_a_keep() {
    let release = Change::Release { delete_kept: true, force: false };
    stage_with_a_keep().prove(release, &["DeleteSnapshot", "Destroy"]);
}

#[test]
fn fork_a_keep_of_a_released_box() {
    let stage = stage_with_a_keep().after(Change::Release { delete_kept: false, force: false });
    stage.prove(fork_of(&stage.snapshot), &["Create", "Start", "Destroy"]);
}

#[test]
fn rebuild_an_image() {
    let name: ImageName = "tools".parse().unwrap();
    let build = OperationRequest::Build(BuildRequest { image: name.clone(), ..Default::default() });
    let stage = Stage::new(ReplaceGuest).with(async |world| {
        let script = "true".to_owned().try_into().ok();
        let set = SetImage { name, script, ..Default::default() };
        world.call(async |it| it.set_image(&Caller::Person, set.clone()).await).await.unwrap();
        assert!(world.operate(build.clone()).await.report().build.unwrap().passed);
        world.pause(5_000..6_000).await;
    });
    // A build is long, and the other faults meet only the runner, which every saga shares.
    let strikes = |point: &Point, fault| match fault {
        Fault::Fail => matches!(point, Point::Before(_) | Point::After(_)),
        Fault::CrashAgent | Fault::RebootHost => matches!(point, Point::After(_)),
        Fault::CrashController | Fault::LoseDatabase => matches!(point, Point::Answered(_)),
        _ => false,
    };
    let stage = Stage { strikes, ..stage };
    assert!(stage.play(&build, &[], None).answer.report().build.unwrap().passed);
    stage.prove_request(&build, &["Create", "Start", "Run", "Stop", "Take", "Destroy"]);
}
