//! What can go wrong, and where.

use rand::RngExt;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;

pub const LONGEST_DELAY_MILLIS: u32 = 600_000;

/// A place that work passes. It names the command or the backend's action.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Point {
    /// The controller has recorded the command, and the agent has not seen it.
    Sent(String),
    Before(&'static str),
    Midway(&'static str),
    After(&'static str),
    /// The agent has journalled the outcome, and the controller has not seen it.
    Answered(String),
    /// The controller has recorded the outcome, and the agent has not heard so.
    Acknowledging,
    /// A read or its answer is on the way.
    Reading,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// The backend's action returns an error.
    Fail,
    /// The message's stream is reset.
    Lose,
    Repeat,
    /// The message or the action takes up to minutes.
    Delay,
    CutLink,
    CrashAgent,
    CrashController,
    RebootHost,
    /// The controller crashes, and comes back without `snapshots.db`.
    LoseDatabase,
}

impl Fault {
    /// Those that can strike at any moment.
    pub const OUTAGES: [Self; 5] = [
        Self::CutLink,
        Self::CrashAgent,
        Self::CrashController,
        Self::RebootHost,
        Self::LoseDatabase,
    ];
}

impl Point {
    pub fn faults(&self) -> Vec<Fault> {
        let own: &[Fault] = match self {
            Self::Before(_) | Self::Midway(_) | Self::After(_) => &[Fault::Fail],
            Self::Sent(_) | Self::Acknowledging => &[Fault::Lose, Fault::Repeat],
            Self::Answered(_) | Self::Reading => &[Fault::Lose],
        };
        [own, &[Fault::Delay], &Fault::OUTAGES].concat()
    }
}

#[derive(Default)]
pub enum Faults {
    #[default]
    None,
    /// Strikes the points with these numbers, and lists all that are passed. Reads do not count.
    Scripted { script: Vec<(usize, Fault)>, passed: Vec<Point> },
    /// Strikes each point with this chance, with one of these faults.
    Random { chance: f64, faults: Vec<Fault> },
}

impl Faults {
    pub fn at(&mut self, point: &Point, rng: &mut StdRng) -> Option<Fault> {
        match self {
            Self::None => None,
            Self::Scripted { .. } if *point == Point::Reading => None,
            Self::Scripted { script, passed } => {
                passed.push(point.clone());
                script.iter().find(|(number, _)| number + 1 == passed.len()).map(|entry| entry.1)
            }
            Self::Random { chance, faults } => {
                let fault = rng.random_bool(*chance).then(|| faults.choose(rng))??;
                point.faults().contains(fault).then_some(*fault)
            }
        }
    }
}
