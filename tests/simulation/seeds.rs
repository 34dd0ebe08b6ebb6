//! Several users at once, among random faults. A seed fixes the whole run.
//!
//! `BB_BOX_SEEDS` chooses the seeds: a count (`20000`), a range (`500..600`) or one (`=17`).

use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use bb_box_protocol::api::*;
use bb_box_protocol::model::{BoxId, RestoreMethod};
use futures_util::future::join_all;
use rand::RngExt;
use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, IteratorRandom};

use crate::audit::audit;
use crate::faults::{Fault, Faults};
use crate::model::{Fate, KnownSnapshot, Model};
use crate::user::{Answer, change};
use crate::world::{Saved, World};

const VARIABLE: &str = "BB_BOX_SEEDS";
const USERS: usize = 3;
const CALLS_PER_USER: usize = 12;
/// Few, so that the users get in each other's way.
const MOST_BOXES: usize = 3;

fn chosen_seeds() -> Range<u64> {
    let text = std::env::var(VARIABLE).unwrap_or_else(|_| "200".to_owned());
    let number = |text: &str| -> u64 {
        text.parse().unwrap_or_else(|_| panic!("{VARIABLE} must be like 200, 500..600 or =17"))
    };
    match (text.strip_prefix('='), text.split_once("..")) {
        (Some(seed), _) => number(seed)..number(seed) + 1,
        (_, Some((first, end))) => number(first)..number(end),
        _ => 0..number(&text),
    }
}

/// Each run leaves some faults out, so that the frequent ones do not always hide the subtle ones.
fn choose_faults(rng: &mut StdRng) -> Vec<Fault> {
    let common = [Fault::Fail, Fault::Lose, Fault::Repeat, Fault::Delay];
    let mut faults = [&common[..], &Fault::OUTAGES].concat();
    faults.retain(|_| rng.random_bool(0.6));
    faults
        .iter()
        .flat_map(|fault| vec![*fault; if common.contains(fault) { 4 } else { 1 }])
        .collect()
}

/// A released box counts while it has a kept snapshot.
fn choose_box(model: &Model, rng: &mut StdRng) -> Option<BoxId> {
    let is_of_use = |id: &&BoxId| {
        model.boxes[*id].fate == Fate::Held || snapshots_of(model, id).next().is_some()
    };
    model.boxes.keys().filter(is_of_use).choose(rng).cloned()
}

fn snapshots_of<'a>(model: &'a Model, id: &'a BoxId) -> impl Iterator<Item = &'a KnownSnapshot> {
    let snapshots = model.snapshots.values().filter(move |known| known.label.source.id == *id);
    snapshots.filter(|known| known.fate_in(model) != Fate::Gone && !known.is_being_edited)
}

fn choose_edit(rng: &mut StdRng) -> Edit {
    let text = format!("try {}", rng.random_range(0..100));
    match rng.random_range(0..6) {
        0 => Edit::Rename(text.parse().unwrap()),
        1 => Edit::Note(text.parse().ok()),
        2 => Edit::Unkeep,
        _ => Edit::KeepFor(Some(rng.random_range(1..10))),
    }
}

fn choose_request(model: &Model, rng: &mut StdRng) -> OperationRequest {
    let has_room =
        model.boxes.values().filter(|known| known.fate == Fate::Held).count() < MOST_BOXES;
    let Some(id) = choose_box(model, rng).filter(|_| !(has_room && rng.random_bool(0.05))) else {
        let thread = rng.random_bool(0.5).then(|| "work".parse().unwrap());
        return OperationRequest::Acquire(AcquireRequest { thread, ..Default::default() });
    };
    let snapshot = snapshots_of(model, &id).choose(rng).map(|known| known.label.id.to_string());
    let request = match (rng.random_range(0..115), snapshot) {
        (0..30, Some(snapshot)) if !model.restoring.contains(&id) => {
            let (no_undo, unflushed) = (rng.random_bool(0.2), rng.random_bool(0.2));
            Change::Restore(RestoreRequest { snapshot, no_undo, unflushed, ..Default::default() })
        }
        (30..45, Some(snapshot)) if has_room => {
            Change::Fork(ForkRequest { snapshot, ..Default::default() })
        }
        (45..55, Some(snapshot)) => Change::Delete { snapshot },
        (55..62, _) => Change::Start,
        (62..68, _) => Change::Stop { force: false },
        (68..74, _) => Change::Resize(SizeRequest {
            cores: Some(rng.random_range(1..9)),
            ..Default::default()
        }),
        (74..79, _) => Change::Release { delete_kept: rng.random_bool(0.3), force: false },
        (79..94, Some(snapshot)) => Change::Edit { snapshot, edit: choose_edit(rng) },
        _ => Change::Take(TakeRequest::default()),
    };
    change(&id, request)
}

/// Returns how many of its calls were done.
async fn use_boxes(world: &World) -> u64 {
    let mut done = 0;
    for _ in 0..CALLS_PER_USER {
        world.pause(10..60_000).await;
        if let Some(id) = world.random(|rng| choose_box(&world.model.lock(), rng)) {
            world.write(&id);
        }
        let request = world.random(|rng| choose_request(&world.model.lock(), rng));
        done += u64::from(matches!(world.operate(request).await, Answer::Done(_)));
    }
    done
}

/// Strikes between the points as well, and crashes single guests. Never returns.
async fn cause_outages(world: &World, faults: &[Fault]) {
    loop {
        world.pause(5_000..600_000).await;
        let fault = world.random(|rng| *Fault::OUTAGES.choose(rng).unwrap());
        if faults.contains(&fault) {
            world.strike(None, fault);
        } else if let Some(id) = world.random(|rng| choose_box(&world.model.lock(), rng)) {
            world.note(format_args!("FAULT {id} crashes"));
            let mut machine = world.machine.lock();
            machine.lose_power(|other| *other == id);
            machine.guest_stopped.notify_one();
        }
    }
}

struct Run {
    done: u64,
    faults: u64,
    trace: Vec<String>,
}

fn run(seed: u64) -> Run {
    let method = [RestoreMethod::ReplaceGuest, RestoreMethod::InPlace][usize::from(seed % 2 == 1)];
    let title = format!("seed {seed} failed (replay it with {VARIABLE}=={seed})");
    Saved::empty(method).run(seed, &title, async |world| {
        world.until_online().await;
        world.keep_spares(world.random(|rng| rng.random_bool(0.25)).into()).await;
        let faults = world.random(choose_faults);
        let chance = world.random(|rng| rng.random_range(0.02..0.25));
        *world.faults.lock() = Faults::Random { chance, faults: faults.clone() };
        let done = tokio::select! {
            biased;
            done = join_all((0..USERS).map(|_| use_boxes(world))) => done.into_iter().sum(),
            () = cause_outages(world, &faults) => unreachable!(),
        };
        audit(world).await;
        Run { done, faults: world.struck.lock().len() as u64, trace: world.trace() }
    })
}

#[test]
fn nothing_acknowledged_is_lost() {
    let seeds = chosen_seeds();
    let (next, has_failed) = (AtomicU64::new(seeds.start), AtomicBool::new(false));
    let (done, faults) = (AtomicU64::new(0), AtomicU64::new(0));
    let work = || {
        while let seed = next.fetch_add(1, Ordering::Relaxed)
            && seeds.contains(&seed)
            && !has_failed.load(Ordering::Relaxed)
        {
            let Ok(run) = std::panic::catch_unwind(|| run(seed)) else {
                return has_failed.store(true, Ordering::Relaxed);
            };
            done.fetch_add(run.done, Ordering::Relaxed);
            faults.fetch_add(run.faults, Ordering::Relaxed);
        }
    };
    std::thread::scope(|scope| {
        for _ in 0..std::thread::available_parallelism().map_or(1, usize::from) {
            scope.spawn(work);
        }
    });
    assert!(!has_failed.into_inner(), "a seed failed; see above");

    let (count, done) = (seeds.end - seeds.start, done.into_inner());
    let calls = count * (USERS * CALLS_PER_USER) as u64;
    println!("{count} seeds: {done} of {calls} calls done, among {} faults", faults.into_inner());
    assert!(count < 50 || done > calls / 3, "too few calls get through to prove much");
}

#[test]
fn a_seed_replays_the_same_run() {
    for seed in 0..10 {
        let (first, second) = (run(seed).trace, run(seed).trace);
        let difference = first.iter().zip(&second).find(|(one, other)| one != other);
        assert_eq!((difference, first.len()), (None, second.len()), "seed {seed}");
    }
}
