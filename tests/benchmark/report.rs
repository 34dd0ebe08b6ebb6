//! The results as Markdown.

use crate::jobs::{Job, Times, Until};

fn title(job: Job, until: Until) -> String {
    let name = match job {
        Job::Acquire => "acquire",
        Job::Run => "run `true`",
        Job::Take => "take after 200 files",
        Job::Restore => "restore with undo",
        Job::Fork => "fork",
        Job::Release => "release",
        Job::Delete => "delete a snapshot",
    };
    match until {
        Until::Done => name.to_owned(),
        Until::BootOver => format!("{name}, to the end of the boot"),
    }
}

/// How many times faster than LXD the job should be.
fn target(job: Job, until: Until) -> Option<f64> {
    match (job, until) {
        (Job::Take | Job::Restore, Until::Done) => Some(4.0),
        (Job::Fork | Job::Acquire, Until::Done) => Some(2.0),
        _ => None,
    }
}

/// The median in milliseconds, and its cell with the range.
fn summarise(times: &Times, row: (Job, Until)) -> Option<(f64, String)> {
    let mut sorted: Vec<_> = times.get(&row)?.iter().map(|time| time.as_secs_f64() * 1e3).collect();
    sorted.sort_by(f64::total_cmp);
    let last = sorted.len() - 1;
    let median = sorted[last / 2].midpoint(sorted[last.div_ceil(2)]);
    Some((median, format!("{median:.0} ({:.0}–{:.0})", sorted[0], sorted[last])))
}

fn verdict(is_met: bool) -> &'static str {
    if is_met { "met" } else { "**missed**" }
}

pub fn print_times(bb_box: &Times, lxd: &Times, large: &Times) {
    println!("| Job | BB Box | LXD | Times faster | Target | BB Box, large box |");
    println!("|---|--:|--:|--:|---|--:|");
    for &row @ (job, until) in bb_box.keys() {
        let [(ours, our_cell), (theirs, their_cell)] =
            [bb_box, lxd].map(|times| summarise(times, row).unwrap());
        let ratio = theirs / ours;
        let target =
            target(job, until).map(|least| format!("{least}x, {}", verdict(ratio >= least)));
        println!(
            "| {} | {our_cell} | {their_cell} | {ratio:.1}x | {} | {} |",
            title(job, until),
            target.unwrap_or_default(),
            summarise(large, row).unwrap_or_default().1,
        );
    }
}

pub fn print_overhead(bb_box: &Times, needed: &Times, least: &Times) {
    const TARGET: f64 = 1.2;
    println!(
        "| Job | BB Box | The calls it needs | Ratio | Within {TARGET}x | Without identity and flush |"
    );
    println!("|---|--:|--:|--:|---|--:|");
    for &row @ (job, until) in bb_box.keys() {
        let [(ours, our_cell), (bare, bare_cell), (_, least_cell)] =
            [bb_box, needed, least].map(|times| summarise(times, row).unwrap());
        let (title, ratio) = (title(job, until), ours / bare);
        println!(
            "| {title} | {our_cell} | {bare_cell} | {ratio:.2}x | {} | {least_cell} |",
            verdict(ratio <= TARGET)
        );
    }
}

pub fn print_memory(daemon: &str, bytes: u32, limit_mb: f64) {
    let megabytes = f64::from(bytes) / 1e6;
    let verdict = verdict(megabytes < limit_mb);
    println!(
        "- The idle {daemon} holds {megabytes:.1} MB (target: under {limit_mb} MB, {verdict})."
    );
}
