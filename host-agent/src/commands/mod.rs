//! Runs each command at most once at a time, and answers a repeat with what the first one did.

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use anyhow::{Context, Result};
use bb_box_backends::Progress;
use bb_box_protocol::model::{CommandId, Failure};
use bb_box_protocol::wire::command::{Done, Envelope, Outcome};
use bb_box_protocol::wire::link::{Delivery, Welcome};
use parking_lot::Mutex;
use tokio::sync::watch;
use tracing::Instrument;

use crate::journal::{Entry, Journal};

/// How many acknowledged commands are still known by ID, to stop a copy that arrives late.
const REMEMBERED: usize = 1024;

pub struct Commands(Mutex<State>);

struct State {
    journal: Journal,
    last_run: u64,
    running: BTreeMap<CommandId, Ticket>,
    /// Running commands that the controller has no record of, and so will never acknowledge.
    orphans: BTreeSet<CommandId>,
    acknowledged: VecDeque<CommandId>,
}

impl State {
    fn forget(&mut self, id: CommandId) -> Result<()> {
        self.journal.forget(&id)?;
        self.acknowledged.truncate(REMEMBERED - 1);
        self.acknowledged.push_front(id);
        Ok(())
    }
}

/// What is to be done about a command that has no outcome yet.
pub enum Approach {
    Perform(Progress),
    /// Its moment has passed, so only the host can say whether it happened.
    LookFor,
}

/// Lets any number of callers follow one command.
#[derive(Clone)]
pub struct Ticket {
    pub progress: watch::Receiver<String>,
    pub outcome: watch::Receiver<Option<Outcome>>,
}

impl Ticket {
    pub fn ended(outcome: Outcome) -> Self {
        Self { progress: watch::channel(String::new()).1, outcome: watch::channel(Some(outcome)).1 }
    }
}

impl Commands {
    pub fn new(journal: Journal) -> Result<Self> {
        let last_run = journal.last_run()?;
        Ok(Self(Mutex::new(State {
            journal,
            last_run,
            running: BTreeMap::new(),
            orphans: BTreeSet::new(),
            acknowledged: VecDeque::new(),
        })))
    }

    pub fn last_run(&self) -> u64 {
        self.0.lock().last_run
    }

    /// From now on, commands of earlier controller runs are refused.
    pub fn welcome(&self, welcome: &Welcome) -> Result<()> {
        let mut state = self.0.lock();
        if welcome.run < state.last_run {
            return Ok(());
        }
        state.last_run = welcome.run;
        let is_unwanted = |id: &CommandId| !welcome.pending.contains(id);
        state.orphans = state.running.keys().filter(|id| is_unwanted(id)).cloned().collect();
        state.journal.set_last_run(welcome.run)?;
        let mut ids = state.journal.ids()?;
        ids.retain(|id| is_unwanted(id) && !state.running.contains_key(id));
        ids.into_iter().try_for_each(|id| state.forget(id))
    }

    pub fn orphans(&self) -> usize {
        self.0.lock().orphans.len()
    }

    /// Waits out the work that a controller with lost records knows nothing of. It would rebuild
    /// them from a host that is still changing, and set new work against the old.
    pub async fn until_orphans_end(&self) {
        let orphans: Vec<_> = {
            let state = self.0.lock();
            state.orphans.iter().filter_map(|id| state.running.get(id).cloned()).collect()
        };
        for mut orphan in orphans {
            orphan.outcome.wait_for(Option::is_some).await.ok();
        }
    }

    pub fn acknowledge(&self, id: CommandId) -> Result<()> {
        self.0.lock().forget(id)
    }

    /// Begins the command, joins it, or recalls it. `None` if it comes too late to count.
    pub fn submit<Work: Future<Output = Result<Done>> + Send + 'static>(
        self: &Arc<Self>,
        run: u64,
        envelope: Envelope,
        delivery: Delivery,
        work: impl FnOnce(Approach) -> Work,
    ) -> Result<Option<Ticket>> {
        let mut state = self.0.lock();
        if run < state.last_run || state.acknowledged.contains(&envelope.id) {
            return Ok(None);
        }
        if let Some(ticket) = state.running.get(&envelope.id) {
            return Ok(Some(ticket.clone()));
        }
        let is_momentary = envelope.command.is_momentary();
        let only_look = match state.journal.find(&envelope.id)? {
            Some(Entry::Ended(outcome)) => return Ok(Some(Ticket::ended(outcome))),
            // An earlier agent died while it ran. Anything else is finished by doing it again.
            Some(Entry::Begun) => is_momentary,
            // It is looked for all the same, in case the journal was lost.
            None if is_momentary && delivery == Delivery::Repeat => true,
            None => state
                .journal
                .record(&envelope, None)
                .context("the host cannot write its journal")
                .map(|()| false)?,
        };

        let (progress, outcome) = (Progress::default(), watch::Sender::new(None));
        let ticket = Ticket { progress: progress.subscribe(), outcome: outcome.subscribe() };
        state.running.insert(envelope.id.clone(), ticket.clone());
        let work = work(if only_look { Approach::LookFor } else { Approach::Perform(progress) });
        let this = Arc::clone(self);
        // Its own task, as the work must go on when the link drops.
        let task = async move {
            let (verb, name) =
                (if only_look { "looking for" } else { "doing" }, <&str>::from(&envelope.command));
            tracing::info!("{verb} {}: {name}", envelope.id);
            let result = work.await.map_err(Failure::from);
            outcome.send_replace(Some(this.end(&envelope, result)));
        };
        tokio::spawn(task.in_current_span());
        Ok(Some(ticket))
    }

    fn end(&self, envelope: &Envelope, outcome: Outcome) -> Outcome {
        match &outcome {
            Ok(_) => tracing::info!("{} is done", envelope.id),
            Err(failure) => tracing::warn!("{} failed: {failure}", envelope.id),
        }
        let mut state = self.0.lock();
        let recorded = match state.orphans.remove(&envelope.id) {
            true => state.forget(envelope.id.clone()),
            false => state.journal.record(envelope, Some(&outcome)),
        };
        // The entry then stays begun, and a repeat settles it from the host.
        if let Err(error) = recorded {
            tracing::error!("cannot record how {} ended: {error:#}", envelope.id);
        }
        state.running.remove(&envelope.id);
        outcome
    }
}
