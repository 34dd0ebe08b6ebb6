use std::future::pending;

use bb_box_protocol::wire::command::Command;
use futures_util::FutureExt;
use tempfile::TempDir;
use tokio::sync::oneshot;

use super::Delivery::{First, Repeat};
use super::*;

const RUN: u64 = 3;

struct Rig {
    folder: TempDir,
    commands: Arc<Commands>,
}

#[derive(Debug, PartialEq)]
enum Reaction {
    Performed,
    LookedFor,
    /// It was answered with no new work.
    Known,
    Refused,
}

fn envelope(letter: char, command: Command) -> Envelope {
    let id = format!("cmaaaaaaaaaaa{letter}").parse().unwrap();
    Envelope { id, backend: "local".parse().unwrap(), command }
}

fn destroy(letter: char) -> Envelope {
    envelope(letter, Command::Destroy { id: "bxaaaaaaaaaaaa".parse().unwrap() })
}

fn momentary(letter: char) -> Envelope {
    envelope(letter, Command::Flush { id: "bxaaaaaaaaaaaa".parse().unwrap() })
}

fn failure() -> Failure {
    Failure::failed("it broke", "Mend it.")
}

async fn outcome_of(mut ticket: Ticket) -> Outcome {
    ticket.outcome.wait_for(Option::is_some).await.unwrap().clone().unwrap()
}

impl Rig {
    fn new() -> Self {
        let rig = Self::open(TempDir::new().unwrap());
        rig.welcome(RUN, &[]);
        rig
    }

    fn open(folder: TempDir) -> Self {
        let journal = Journal::open(&folder.path().join("journal.db")).unwrap();
        Self { commands: Arc::new(Commands::new(journal).unwrap()), folder }
    }

    fn restart(self) -> Self {
        Self::open(self.folder)
    }

    fn welcome(&self, run: u64, pending: &[Envelope]) {
        let pending = pending.iter().map(|envelope| envelope.id.clone()).collect();
        self.commands.welcome(&Welcome { run, pending }).unwrap();
    }

    fn journalled(&self) -> Vec<CommandId> {
        self.commands.0.lock().journal.ids().unwrap()
    }

    /// Begins a command, whose work fails once the sender is dropped.
    fn begin(&self, envelope: Envelope) -> (oneshot::Sender<()>, Ticket) {
        let (sender, receiver) = oneshot::channel();
        let work = |_| receiver.map(|_| Err(failure().into()));
        (sender, self.commands.submit(RUN, envelope, First, work).unwrap().unwrap())
    }

    async fn finish(&self, envelope: Envelope) {
        let (_, ticket) = self.begin(envelope);
        assert_eq!(outcome_of(ticket).await, Err(failure()));
    }

    /// Sends a command. Any work that this begins never ends.
    fn send(&self, run: u64, envelope: Envelope, delivery: Delivery) -> (Reaction, Option<Ticket>) {
        let mut reaction = Reaction::Known;
        let ticket = self.commands.submit(run, envelope, delivery, |approach| {
            reaction = match approach {
                Approach::Perform(_) => Reaction::Performed,
                Approach::LookFor => Reaction::LookedFor,
            };
            pending()
        });
        ticket.unwrap().map_or((Reaction::Refused, None), |ticket| (reaction, Some(ticket)))
    }
}

#[tokio::test]
async fn a_repeat_joins_the_running_work() {
    let rig = Rig::new();
    let (work, _) = rig.begin(destroy('a'));
    let (reaction, ticket) = rig.send(RUN, destroy('a'), Repeat);
    assert_eq!(reaction, Reaction::Known);
    drop(work);
    assert_eq!(outcome_of(ticket.unwrap()).await, Err(failure()));
}

#[tokio::test]
async fn a_repeat_gets_the_stored_outcome_even_from_the_next_agent() {
    let rig = Rig::new();
    rig.finish(destroy('a')).await;
    let (reaction, ticket) = rig.restart().send(RUN, destroy('a'), Repeat);
    assert_eq!(reaction, Reaction::Known);
    assert_eq!(outcome_of(ticket.unwrap()).await, Err(failure()));
}

#[tokio::test]
async fn interrupted_work_is_done_again_unless_its_moment_has_passed() {
    let rig = Rig::new();
    assert_eq!(rig.send(RUN, destroy('a'), First).0, Reaction::Performed);
    assert_eq!(rig.send(RUN, momentary('b'), First).0, Reaction::Performed);

    let rig = rig.restart();
    assert_eq!(rig.send(RUN, destroy('a'), First).0, Reaction::Performed);
    assert_eq!(rig.send(RUN, momentary('b'), First).0, Reaction::LookedFor);
    // The first deliveries of these never arrived.
    assert_eq!(rig.send(RUN, destroy('c'), Repeat).0, Reaction::Performed);
    assert_eq!(rig.send(RUN, momentary('d'), Repeat).0, Reaction::LookedFor);
}

#[tokio::test]
async fn a_late_command_of_an_older_run_is_refused_for_good() {
    let rig = Rig::new();
    rig.welcome(RUN + 1, &[]);
    assert_eq!(rig.send(RUN, destroy('a'), First).0, Reaction::Refused);

    let rig = rig.restart();
    rig.welcome(RUN, &[]);
    assert_eq!(rig.send(RUN, destroy('a'), First).0, Reaction::Refused);
    assert_eq!(rig.journalled(), []);
    assert_eq!(rig.send(RUN + 1, destroy('a'), Repeat).0, Reaction::Performed);
}

#[tokio::test]
async fn an_acknowledged_command_is_pruned_and_never_run_again() {
    let rig = Rig::new();
    rig.finish(destroy('a')).await;
    rig.finish(destroy('b')).await;
    rig.commands.acknowledge(destroy('a').id).unwrap();
    assert_eq!(rig.journalled(), [destroy('b').id]);
    assert_eq!(rig.send(RUN, destroy('a'), First).0, Reaction::Refused);
}

#[tokio::test]
async fn a_welcome_prunes_what_is_neither_wanted_nor_running() {
    let rig = Rig::new();
    rig.finish(destroy('a')).await;
    rig.finish(destroy('b')).await;
    rig.send(RUN, destroy('c'), First);
    rig.welcome(RUN, &[destroy('b')]);
    assert_eq!(rig.journalled(), [destroy('b').id, destroy('c').id]);
    assert_eq!(rig.send(RUN, destroy('a'), First).0, Reaction::Refused);
}

#[tokio::test]
async fn only_work_that_the_controller_has_forgotten_is_waited_out() {
    let rig = Rig::new();
    rig.send(RUN, destroy('a'), First);
    let (orphan, _) = rig.begin(destroy('b'));
    rig.welcome(RUN + 1, &[destroy('a')]);
    assert_eq!(rig.commands.until_orphans_end().now_or_never(), None);
    drop(orphan);
    rig.commands.until_orphans_end().await;
    assert_eq!(rig.journalled(), [destroy('a').id]);
}
