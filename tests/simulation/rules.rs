//! Rules that need days to pass, or a host that is full, thin, paid for, or saves memory.

use std::sync::Arc;
use std::time::Duration;

use bb_box_controller::Caller;
use bb_box_protocol::api::*;
use bb_box_protocol::model::RestoreMethod::InPlace;
use bb_box_protocol::model::{Account, BoxId, Bytes, FailureKind, Price};
use tokio::time::sleep;

use crate::faults::Fault;
use crate::user::{Answer, change};
use crate::world::{Saved, World};

/// The story gets a box of the thread "work".
fn play(story: impl AsyncFnOnce(&Arc<World>, &BoxId)) {
    Saved::empty(InPlace).run(0, "the story", async |world| {
        let acquire = AcquireRequest { thread: "work".parse().ok(), ..Default::default() };
        story(world, &world.operate(OperationRequest::Acquire(acquire)).await.report().r#box.id)
            .await;
    });
}

fn act_as_agent(world: &World, is_agent: bool) {
    world.model.lock().agent_of = "work".parse().ok().filter(|_| is_agent);
}

async fn try_take(world: &World, id: &BoxId, name: &str) -> Answer {
    let request =
        TakeRequest { name: name.parse().ok(), memory: name == "memory", ..Default::default() };
    world.operate(change(id, Change::Take(request))).await
}

async fn take(world: &World, id: &BoxId, name: &str) -> String {
    try_take(world, id, name).await.report().snapshot.unwrap().id.to_string()
}

async fn restore(world: &World, id: &BoxId, snapshot: &str) -> Answer {
    let request = RestoreRequest { snapshot: snapshot.to_owned(), ..Default::default() };
    world.operate(change(id, Change::Restore(request))).await
}

async fn keep(world: &World, id: &BoxId, snapshot: String, edit: Edit) {
    world.operate(change(id, Change::Edit { snapshot, edit })).await.report();
}

fn on_host(world: &World) -> Vec<String> {
    let mut labels =
        Vec::from_iter(world.machine.lock().snapshots.values().map(|one| one.held.label.clone()));
    labels.sort_by_key(|label| label.taken_at);
    labels
        .iter()
        .map(|label| if label.undo { "an undo".to_owned() } else { label.name.to_string() })
        .collect()
}

#[track_caller]
fn assert_refused(answer: Answer, kind: FailureKind, words: &str) {
    assert!(
        matches!(&answer, Answer::Refused(why) if why.kind == kind && why.message.contains(words)),
        "{answer:?}"
    );
}

#[test]
fn a_keep_ends_after_its_last_day_though_the_box_and_the_records_are_gone() {
    play(async |world, id| {
        keep(
            world,
            id,
            take(world, id, "today").await,
            Edit::KeepUntil("2026-10-29".parse().unwrap()),
        )
        .await;
        keep(world, id, take(world, id, "longer").await, Edit::KeepFor(Some(1))).await;
        world
            .operate(change(id, Change::Release { delete_kept: false, force: false }))
            .await
            .report();
        world.strike(None, Fault::LoseDatabase);
        // The story begins at 08:00 UTC.
        sleep(Duration::from_mins(15 * 60 + 50)).await;
        assert_eq!(on_host(world), ["today", "longer"]);
        sleep(Duration::from_mins(20)).await;
        assert_eq!(on_host(world), ["longer"]);
    });
}

#[test]
fn far_too_full_storage_loses_only_agents_unkept_snapshots_oldest_first() {
    play(async |world, id| {
        let persons = take(world, id, "the person's").await;
        act_as_agent(world, true);
        let kept = take(world, id, "kept").await;
        restore(world, id, &persons).await.report();
        for name in ["older", "newer"] {
            take(world, id, name).await;
        }
        act_as_agent(world, false);
        keep(world, id, kept, Edit::KeepFor(None)).await;

        let fill = |percent: u64| world.machine.lock().room.used = Bytes::gib(100 * percent);
        fill(92);
        assert_refused(try_take(world, id, "more").await, FailureKind::Later, "92% full");
        sleep(Duration::from_mins(10)).await;
        assert_eq!(on_host(world).len(), 5);
        fill(93);
        world.until(async || (on_host(world).len() < 5).then_some(())).await;
        assert_eq!(on_host(world), ["the person's", "kept", "an undo", "newer"]);
        sleep(Duration::from_mins(10)).await;
        assert_eq!(on_host(world), ["the person's", "kept", "an undo"]);
    });
}

#[test]
fn thin_metadata_refuses_a_take_and_an_undo_before_anything_stops() {
    play(async |world, id| {
        world.machine.lock().room.metadata_percent = Some(80);
        let snapshot = take(world, id, "fits").await;
        world.machine.lock().room.metadata_percent = Some(81);
        world.machine.lock().history.actions.clear();
        assert_refused(try_take(world, id, "more").await, FailureKind::Later, "metadata 81% full");
        assert_refused(
            restore(world, id, &snapshot).await,
            FailureKind::Later,
            "undo cannot be taken",
        );
        assert_eq!(world.machine.lock().history.actions, []);
    });
}

#[test]
fn a_ceiling_bounds_paid_snapshots_and_only_the_person_takes_one_of_unknown_price() {
    play(async |world, id| {
        let charge = async |daily_micros| {
            world.machine.lock().price = Some(Price { currency: "$".to_owned(), daily_micros });
            world.machine.lock().room.account = Some(Account { held: 2, included: 0 });
            world.strike(None, Fault::CutLink);
            sleep(Duration::from_mins(1)).await;
        };
        charge(Some(56_000)).await;
        assert_refused(try_take(world, id, "third").await, FailureKind::Refused, "$5.04 a month");
        world.set("general.snapshots.ceilings.simulated", "5.04").await;
        take(world, id, "third").await;

        charge(None).await;
        take(world, id, "the person's").await;
        act_as_agent(world, true);
        assert_refused(
            try_take(world, id, "an agent's").await,
            FailureKind::Refused,
            "is not known",
        );
    });
}

#[test]
fn a_restore_of_memory_sets_the_clock_and_can_be_kept_from_agents() {
    play(async |world, id| {
        act_as_agent(world, true);
        let (memory, disk) = (take(world, id, "memory").await, take(world, id, "disk").await);
        for (snapshot, sets_clock) in [(&memory, true), (&disk, false)] {
            restore(world, id, snapshot).await.report();
            assert_eq!(world.machine.lock().guests[id].had_clock_set, sets_clock);
        }
        world.set("general.snapshots.agentsMemory", "false").await;
        assert_refused(
            restore(world, id, &memory).await,
            FailureKind::Refused,
            "agentsMemory is off",
        );
        restore(world, id, &disk).await.report();
        act_as_agent(world, false);
        restore(world, id, &memory).await.report();
    });
}

#[test]
fn a_yes_counts_for_ten_minutes() {
    play(async |world, id| {
        let snapshot = take(world, id, "clean").await;
        world.set("general.snapshots.agentsRestore", "false").await;
        let agent = Caller::Agent("work".parse().unwrap());
        let arguments = serde_json::json!({ "box": id, "snapshot": snapshot, "replace": true });
        let call =
            serde_json::json!({ "name": "box_restore", "arguments": arguments, "canAsk": true });
        for (seconds, undos) in [(601, 0), (599, 1)] {
            world
                .call(async |controller| {
                    let step = controller
                        .call_tool(&agent, serde_json::from_value(call.clone()).unwrap())
                        .await;
                    let Ok(ToolStep::Form(form)) = step else { panic!("no form: {step:?}") };
                    sleep(Duration::from_secs(seconds)).await;
                    controller
                        .answer_form(&agent, AnswerForm { form: form.id, yes: true })
                        .await
                        .unwrap();
                })
                .await;
            assert_eq!(on_host(world).len(), 1 + undos, "after {seconds} s");
        }
    });
}
