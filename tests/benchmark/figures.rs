//! Times, and how they are written.

use std::fmt;
use std::time::{Duration, Instant};

pub fn timed<T>(work: impl FnOnce() -> T) -> Duration {
    let began = Instant::now();
    work();
    began.elapsed()
}

/// In milliseconds.
#[derive(Clone, Copy)]
pub struct Spread {
    pub median: f64,
    fastest: f64,
    slowest: f64,
}

impl Spread {
    pub fn of(times: &[Duration]) -> Self {
        let mut sorted: Vec<_> = times.iter().map(|time| time.as_secs_f64() * 1e3).collect();
        sorted.sort_by(f64::total_cmp);
        let last = sorted.len() - 1;
        let median = sorted[last / 2].midpoint(sorted[last.div_ceil(2)]);
        Self { median, fastest: sorted[0], slowest: sorted[last] }
    }

    pub fn of_runs<T>(count: usize, mut work: impl FnMut() -> T) -> Self {
        Self::of(&(0..count).map(|_| timed(&mut work)).collect::<Vec<_>>())
    }
}

impl fmt::Display for Spread {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{:.0} ({:.0}–{:.0})", self.median, self.fastest, self.slowest)
    }
}

pub fn verdict(is_met: bool) -> &'static str {
    if is_met { "met" } else { "**missed**" }
}
