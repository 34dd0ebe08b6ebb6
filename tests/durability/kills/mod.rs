//! Kills the controller, the agent or both at random moments of real operations, runs `up`, and
//! checks the call's answer against the boxes, the pool and the host.
//!
//! `BB_BOX_TEST_KILLS` is how many kills must land in the middle of an operation, 30 by default.
//! `BB_BOX_TEST_SEED` repeats a run's choices, as far as the timing of real processes allows.

mod attempt;
mod model;
mod operation;
mod tally;

use std::collections::HashMap;
use std::time::Duration;

use bb_box_tests::Rig;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use self::attempt::{Attempt, Course, Kill, Restart, attempt};
use self::model::Model;
use self::operation::Operation;
use self::tally::{Counts, Tally};

const CONTROLLER: &[&str] = &["controller"];
const AGENT: &[&str] = &["agent"];
const BOTH: &[&str] = &["controller", "agent"];

struct Trial {
    rig: Rig,
    rng: StdRng,
    model: Model,
    tally: Tally,
    steps: usize,
    /// How long each kind of operation took when it was last left alone.
    durations: HashMap<&'static str, Duration>,
}

impl Trial {
    fn new() -> Self {
        let seed = setting("BB_BOX_TEST_SEED").unwrap_or_else(rand::random);
        println!("BB_BOX_TEST_SEED={seed}");
        let mut trial = Self {
            rig: Rig::up(),
            rng: StdRng::seed_from_u64(seed),
            model: Model::default(),
            tally: Tally::default(),
            steps: 0,
            durations: HashMap::new(),
        };
        // The first acquire also unpacks the image, so its time says nothing of the next one's.
        trial.step(BOTH, Restart::AtOnce);
        trial.durations.clear();
        trial
    }

    /// Runs one operation, usually with a kill, and audits everything.
    fn step(&mut self, daemons: &'static [&'static str], restart: Restart) {
        self.steps += 1;
        let fresh = format!("step-{}", self.steps);
        let operation = Operation::choose(&self.model, &fresh, &mut self.rng);
        self.model.prepare(&self.rig, &operation, &fresh);

        // Some are left alone, which keeps the durations true as the machine's load changes.
        let (is_spared, moment) = (self.rng.random_ratio(1, 8), self.rng.random_range(0.0..1.1));
        let usual = self.durations.get(operation.kind()).filter(|_| !is_spared);
        let kill = usual.map(|usual| Kill { daemons, after: usual.mul_f64(moment), restart });
        println!("{fresh}: {operation:?}, {kill:?}");

        let arguments = [&operation.arguments()[..], &["--json", "--request", &fresh]].concat();
        let Attempt { answer, course } = attempt(&self.rig, &arguments, kill);
        match course {
            Course::Undisturbed { took } => drop(self.durations.insert(operation.kind(), took)),
            Course::Killed { mid_operation, was_unknown } => {
                let counts = Counts {
                    kills: 1,
                    mid_operation: mid_operation.into(),
                    done: (answer.status == 0).into(),
                    unknown: was_unknown.into(),
                };
                self.tally.add(operation.kind(), daemons, counts);
            }
        }
        if answer.status == 0 {
            self.model.apply(&self.rig, &operation, &serde_json::from_str(&answer.stdout).unwrap());
        } else {
            println!("exit {}: {}", answer.status, answer.stderr.trim_end());
            self.model.apply_failure(&self.rig, &operation);
        }
        self.model.audit(&self.rig);
    }
}

fn setting<T: std::str::FromStr>(name: &str) -> Option<T> {
    let text = std::env::var(name).ok()?;
    Some(text.parse().unwrap_or_else(|_| panic!("{name} must be a whole number")))
}

#[test]
fn a_call_waits_out_a_kill_and_tells_the_truth() {
    let wanted = setting("BB_BOX_TEST_KILLS").unwrap_or(30);
    let mut trial = Trial::new();
    while trial.tally.total.mid_operation < wanted {
        assert!(trial.steps < 10 * wanted + 50, "the kills keep missing:\n{}", trial.tally);
        let daemons = *[CONTROLLER, CONTROLLER, AGENT, AGENT, BOTH].choose(&mut trial.rng).unwrap();
        trial.step(daemons, Restart::AtOnce);
    }
    println!("{}", trial.tally);
}

#[test]
fn a_call_that_outlasts_its_patience_says_that_it_does_not_know() {
    let mut trial = Trial::new();
    for daemons in [CONTROLLER, AGENT] {
        let before = trial.tally.total.unknown;
        while trial.tally.total.unknown == before {
            assert!(trial.steps < 100, "no call said that it did not know:\n{}", trial.tally);
            trial.step(daemons, Restart::Late);
        }
    }
    println!("{}", trial.tally);
}
