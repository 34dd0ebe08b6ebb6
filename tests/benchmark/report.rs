//! The jobs' times as Markdown.

use crate::figures::{Spread, verdict};
use crate::jobs::{Job, Times, Until};

pub fn title(job: Job, until: Until) -> String {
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
fn target(job: Job, until: Until) -> f64 {
    match (job, until) {
        (_, Until::BootOver) => 2.5,
        (Job::Take | Job::Acquire, _) => 10.0,
        (Job::Restore, _) => 8.0,
        (Job::Fork, _) => 4.0,
        (Job::Run | Job::Release | Job::Delete, _) => 5.0,
    }
}

pub fn print_times(bb_box: &Times, lxd: &Times, floor: &Times) {
    println!("| Job | BB Box | LXD | Times faster | Target | Raw primitives | Times those |");
    println!("|---|--:|--:|--:|---|--:|--:|");
    for &row @ (job, until) in bb_box.keys() {
        let [ours, theirs] = [bb_box, lxd].map(|times| Spread::of(&times[&row]));
        let (ratio, least) = (theirs.median / ours.median, target(job, until));
        let raw = floor.get(&row).map(|times| Spread::of(times));
        let raw = raw.map(|raw| format!("{raw} | {:.1}x", ours.median / raw.median));
        println!(
            "| {} | {ours} | {theirs} | {ratio:.1}x | {least}x, {} | {} |",
            title(job, until),
            verdict(ratio >= least),
            raw.as_deref().unwrap_or("|"),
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
        let [ours, bare, least] = [bb_box, needed, least].map(|times| Spread::of(&times[&row]));
        let (title, ratio) = (title(job, until), ours.median / bare.median);
        println!(
            "| {title} | {ours} | {bare} | {ratio:.2}x | {} | {least} |",
            verdict(ratio <= TARGET)
        );
    }
}

pub fn print_memory(daemon: &str, megabytes: f64, limit_mb: f64) {
    let verdict = verdict(megabytes < limit_mb);
    println!(
        "- The idle {daemon} holds {megabytes:.1} MB (target: under {limit_mb} MB, {verdict})."
    );
}
