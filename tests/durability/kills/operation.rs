//! The operations that kills interrupt.

use rand::seq::{IndexedRandom, IteratorRandom};
use rand::{Rng, RngExt};

use super::model::Model;

const MOST_BOXES: usize = 3;
const MOST_SNAPSHOTS: usize = 4;

#[derive(Clone, Debug, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum Operation {
    Acquire { name: String },
    Take { name: String, snapshot_name: String },
    Restore { name: String, snapshot: String },
    Fork { source: String, snapshot: String, name: String },
    Delete { name: String, snapshot: String },
    Release { name: String },
}

impl Operation {
    /// One that no rule refuses. `fresh` is a name that has not been used.
    pub fn choose(model: &Model, fresh: &str, rng: &mut impl Rng) -> Self {
        let Some((name, held)) = model.boxes.iter().choose(rng) else {
            return Self::Acquire { name: fresh.to_owned() };
        };
        let has_room = model.boxes.len() < MOST_BOXES;
        let mut possible = Vec::new();
        if held.snapshots.iter().filter(|snapshot| !snapshot.is_undo).count() < MOST_SNAPSHOTS {
            possible.push((3, Self::Take { name: name.clone(), snapshot_name: fresh.to_owned() }));
        }
        if has_room {
            possible.push((1, Self::Acquire { name: fresh.to_owned() }));
        }
        if model.boxes.len() > 1 {
            possible.push((1, Self::Release { name: name.clone() }));
        }
        if !held.snapshots.is_empty() {
            let id = &held.snapshots[rng.random_range(0..held.snapshots.len())].id;
            possible.push((4, Self::Restore { name: name.clone(), snapshot: id.clone() }));
            possible.push((2, Self::Delete { name: name.clone(), snapshot: id.clone() }));
            if has_room {
                let (source, snapshot) = (name.clone(), id.clone());
                possible.push((4, Self::Fork { source, snapshot, name: fresh.to_owned() }));
            }
        }
        possible.choose_weighted(rng, |(weight, _)| *weight).unwrap().1.clone()
    }

    pub fn kind(&self) -> &'static str {
        self.into()
    }

    pub fn arguments(&self) -> Vec<&str> {
        match self {
            Self::Acquire { name } => vec!["acquire", "--name", name],
            Self::Take { name, snapshot_name } => {
                vec!["snapshot", "take", name, "--name", snapshot_name]
            }
            Self::Restore { name, snapshot } => {
                vec!["snapshot", "restore", name, snapshot, "--replace"]
            }
            Self::Fork { source, snapshot, name } => {
                vec!["snapshot", "fork", source, snapshot, "--name", name]
            }
            Self::Delete { name, snapshot } => vec!["snapshot", "delete", name, snapshot],
            Self::Release { name } => vec!["release", name],
        }
    }
}
