//! One CLI call, with a `kill -9` at some moment of it.

use std::process::{Child, Stdio};
use std::time::{Duration, Instant};

use bb_box_tests::{Call, Rig};
use rusqlite::{Connection, OpenFlags};

/// How long a call waits for a daemon that has gone.
const PATIENCE: Duration = Duration::from_secs(15);
/// How long it waits for the agent before its operation has begun.
const READ_PATIENCE: Duration = Duration::from_secs(4);
const CALL_DEADLINE: Duration = Duration::from_secs(180);

#[derive(Clone, Copy, Debug)]
pub struct Kill {
    pub daemons: &'static [&'static str],
    /// From the start of the call. If the call ends first, nothing is killed.
    pub after: Duration,
    pub restart: Restart,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Restart {
    AtOnce,
    /// Only when the call has given up.
    Late,
}

pub struct Attempt {
    /// The last word on the operation: it was done, or it was not.
    pub answer: Call,
    pub course: Course,
}

pub enum Course {
    Undisturbed {
        took: Duration,
    },
    Killed {
        /// The controller had recorded the operation's beginning, and not its end.
        mid_operation: bool,
        /// The call did not know the outcome, and was repeated to learn it.
        was_unknown: bool,
    },
}

pub fn attempt(rig: &Rig, arguments: &[&str], kill: Option<Kill>) -> Attempt {
    let began = Instant::now();
    let mut call = start(rig, arguments);
    let Some(kill) = kill.filter(|kill| !ends_within(&mut call, kill.after)) else {
        let answer = finish(call);
        assert_eq!(answer.status, 0, "it failed with nothing killed: {answer:#?}");
        return Attempt { answer, course: Course::Undisturbed { took: began.elapsed() } };
    };

    let killed = Instant::now();
    let mid_operation = kill_all(rig, kill.daemons);
    if kill.restart == Restart::Late {
        assert!(ends_within(&mut call, CALL_DEADLINE), "the call waits for ever");
    }
    rig.ok(&["up"]);
    let away = killed.elapsed();

    let mut answer = finish(call);
    let was_unknown = is_unknown(&answer);
    if was_unknown {
        assert_eq!(answer.status, 75, "{answer:#?}");
        assert!(away >= PATIENCE, "the call did not wait out a restart of {away:?}: {answer:#?}");
        answer = finish(start(rig, arguments));
        assert!(!is_unknown(&answer), "the repeat does not know either: {answer:#?}");
    }
    if answer.status != 0 {
        let is_clear = matches!(answer.status, 1 | 75) && answer.stderr.contains("\nNext: ");
        assert!(is_clear, "{answer:#?}");
        let gave_up = answer.stderr.contains("does not answer") && away < READ_PATIENCE;
        assert!(!gave_up, "the call did not wait out a restart of {away:?}: {answer:#?}");
    }
    Attempt { answer, course: Course::Killed { mid_operation, was_unknown } }
}

fn is_unknown(call: &Call) -> bool {
    call.stderr.contains("the outcome is not known")
}

/// Returns whether an operation was under way. The records are read as near to the kill as can be:
/// a dead controller's stay as they are, but one that lives on changes them.
fn kill_all(rig: &Rig, daemons: &[&str]) -> bool {
    let before = (daemons == ["agent"]).then(|| has_unfinished_operation(rig));
    daemons.iter().for_each(|daemon| rig.kill(daemon));
    before.unwrap_or(true) && has_unfinished_operation(rig)
}

fn has_unfinished_operation(rig: &Rig) -> bool {
    let path = rig.home().join("snapshots.db");
    let records = Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_ONLY).unwrap();
    let query = "SELECT count(*) > 0 FROM operations WHERE ended_at IS NULL";
    records.query_row(query, [], |row| row.get(0)).unwrap()
}

/// What a call prints fits in its pipes.
fn start(rig: &Rig, arguments: &[&str]) -> Child {
    rig.command(arguments).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
}

fn ends_within(call: &mut Child, time: Duration) -> bool {
    let began = Instant::now();
    while call.try_wait().unwrap().is_none() {
        if began.elapsed() >= time {
            return false;
        }
        std::thread::sleep(Duration::from_micros(500));
    }
    true
}

fn finish(mut call: Child) -> Call {
    if !ends_within(&mut call, CALL_DEADLINE) {
        call.kill().unwrap();
        panic!("the call never ended: {:#?}", Call::from(call.wait_with_output().unwrap()));
    }
    call.wait_with_output().unwrap().into()
}
