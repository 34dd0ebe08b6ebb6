//! Counts where the kills landed and what the calls then said.

use std::collections::BTreeMap;
use std::fmt;

#[derive(Clone, Copy, Default)]
pub struct Counts {
    pub kills: usize,
    pub mid_operation: usize,
    pub done: usize,
    pub unknown: usize,
}

/// By kind of operation, and by who was killed.
#[derive(Default)]
pub struct Tally {
    pub total: Counts,
    rows: [BTreeMap<String, Counts>; 2],
}

impl Tally {
    pub fn add(&mut self, kind: &str, daemons: &[&str], counts: Counts) {
        let [by_kind, by_daemons] = &mut self.rows;
        for sum in [
            by_kind.entry(kind.to_owned()).or_default(),
            by_daemons.entry(daemons.join(" and ")).or_default(),
            &mut self.total,
        ] {
            sum.kills += counts.kills;
            sum.mid_operation += counts.mid_operation;
            sum.done += counts.done;
            sum.unknown += counts.unknown;
        }
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{:20}  kills  mid-operation  done  not done  unknown at first", "")?;
        let rows = self.rows.iter().flatten().map(|(name, counts)| (name.as_str(), counts));
        for (name, Counts { kills, mid_operation, done, unknown }) in
            rows.chain([("all", &self.total)])
        {
            let not_done = kills - done;
            writeln!(f, "{name:20}{kills:7}{mid_operation:15}{done:6}{not_done:10}{unknown:18}")?;
        }
        Ok(())
    }
}
