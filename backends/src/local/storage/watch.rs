//! When a running box's size is next looked at. An idle box in a quiet pool costs nothing.

use std::time::{Duration, Instant};

use bb_box_protocol::model::Bytes;

use super::activity::Activity;

/// With less room left, a box is measured before each command, so it finds what the last one freed.
pub const NEARLY_FULL: Bytes = Bytes::mib(256);
/// A measure that takes no longer can be repeated at any time.
const QUICK: Duration = Duration::from_millis(200);
/// A box in use is measured this often, and sooner as it fills.
const TURN: Duration = Duration::from_secs(60);
/// A second. A box is looked at again before it could have filled its room at this rate.
const FAST_WRITING: Bytes = Bytes::gib(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

/// Each measures a box for less cause than the one before.
#[derive(Clone, Copy, PartialEq, Debug)]
pub enum Occasion {
    /// A command waits for it.
    Command,
    Look,
    /// Nobody has used the box, and a line in its journal is no cause.
    IdleTurn,
    /// Any change is enough.
    Turn,
}

#[derive(Clone, Copy)]
pub struct Watch {
    since: Instant,
    /// When the last measure began and ended.
    pub measured: Option<(Instant, Instant)>,
    pub next_look: Instant,
    /// When a command last began, printed or ended in it, or it was asked its size.
    pub used_at: Option<Instant>,
    /// When it last lost a snapshot. The fall in its charge may hide what it wrote.
    pub lost_at: Option<Instant>,
    looked_at: Option<Instant>,
    turn_at: Option<Instant>,
    is_nearly_full: bool,
}

impl Watch {
    pub fn new(now: Instant) -> Self {
        let (measured, used_at, lost_at, looked_at, turn_at, is_nearly_full) = Default::default();
        Self {
            since: now,
            measured,
            next_look: now,
            used_at,
            lost_at,
            looked_at,
            turn_at,
            is_nearly_full,
        }
    }

    pub fn is_suspect(&self) -> bool {
        self.lost_at > self.looked_at
    }

    /// In the background, a large box is measured for a tenth of the time at most.
    pub fn rests(&self, now: Instant) -> bool {
        self.measured.is_some_and(|(began, ended)| {
            ended - began > QUICK && now - ended < (ended - began) * 10
        })
    }

    pub fn due(&self, now: Instant, pool: &Activity) -> Option<Occasion> {
        // Deleting what a snapshot holds moves no space, and only a full box cannot wait for that.
        let busy_until = if self.is_nearly_full { pool.changes_until } else { pool.moved_at };
        let was_used = self.used_at > self.turn_at;
        let is_settled = !was_used && !self.is_suspect() && self.turn_at > Some(busy_until);
        (self.next_look <= now && !is_settled).then_some(match was_used {
            _ if now - self.measured.map_or(self.since, |(_, ended)| ended) < TURN => {
                Occasion::Look
            }
            true => Occasion::Turn,
            false => Occasion::IdleTurn,
        })
    }

    /// `room` is what the box had left, in bytes.
    pub fn note_look(&mut self, occasion: Occasion, began: Instant, room: u64) {
        self.looked_at = self.looked_at.max(Some(began));
        self.is_nearly_full = room < NEARLY_FULL.0;
        match occasion {
            // Commands that come often must not put off its turn.
            Occasion::Command => return,
            Occasion::Look => {}
            Occasion::IdleTurn | Occasion::Turn => self.turn_at = Some(began),
        }
        if !self.is_suspect() {
            self.next_look = began + Duration::from_secs(room / FAST_WRITING.0).min(LONGEST_PAUSE);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_box_is_left_alone_once_it_has_had_its_turn_in_a_quiet_pool() {
        let start = Instant::now();
        let at = |seconds| start + Duration::from_secs(seconds);
        let (mut watch, room) = (Watch::new(start), Bytes::gib(10).0);
        watch.used_at = Some(at(1));
        let mut look = |second, busy_until| {
            let due = watch.due(at(second), &Activity::new(at(busy_until)));
            due.inspect(|occasion| watch.note_look(*occasion, at(second), room))
        };
        assert_eq!([look(2, 35), look(11, 35)], [Some(Occasion::Look), None]);
        assert_eq!([look(60, 35), look(500, 35)], [Some(Occasion::Turn), None]);
        assert_eq!(look(600, 630), Some(Occasion::IdleTurn));
        assert_eq!([look(640, 630), look(700, 630)], [Some(Occasion::IdleTurn), None]);
        watch.lost_at = Some(at(800));
        assert!(watch.due(at(801), &Activity::new(at(630))).is_some());
    }
}
