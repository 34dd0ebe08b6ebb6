//! Grows the pool ahead of what fills it, and keeps the boxes' limits true.
//!
//! Each chore has a thread of its own. A long measure must not hold up the pool's growth, and waking
//! the runtime twice a second would be most of what an idle agent does.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use anyhow::Result;

use super::container::Containers;
use super::storage::Storage;

const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(10);

type Chore = fn(&Storage, &Containers) -> Result<()>;

/// Each with its pause.
const CHORES: [(Chore, Duration); 2] = [
    (|storage, _| storage.watch_pool(), Duration::from_millis(500)),
    (tend_limits, Duration::from_secs(2)),
];

fn tend_limits(storage: &Storage, containers: &Containers) -> Result<()> {
    storage.tend_limits(|id| containers.running(id).is_some(), |id| containers.is_admitted(id))
}

/// They end when this is dropped.
pub struct Chores {
    _running: Vec<mpsc::Sender<Infallible>>,
}

impl Chores {
    pub fn start(storage: &Arc<Storage>, containers: &Arc<Containers>) -> Result<Self> {
        containers.boxes().iter().for_each(|id| storage.note_use(id));
        let start = |(chore, usual): (Chore, Duration)| {
            let (storage, containers) = (Arc::clone(storage), Arc::clone(containers));
            let (running, ended) = mpsc::channel();
            std::thread::Builder::new().spawn(move || {
                let mut pause = usual;
                while ended.recv_timeout(pause) == Err(RecvTimeoutError::Timeout) {
                    pause = usual;
                    if let Err(error) = chore(&storage, &containers) {
                        tracing::warn!("could not tend the pool: {error:#}");
                        pause = PAUSE_AFTER_FAILURE;
                    }
                }
            })?;
            Ok(running)
        };
        Ok(Self { _running: CHORES.into_iter().map(start).collect::<Result<_>>()? })
    }
}
