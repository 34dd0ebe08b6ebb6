//! Times `bb-box image draft` as a whole CLI call, beside a call that does nothing.

use std::path::Path;
use std::time::Instant;

use bb_box_tests::Rig;

const ROUNDS: usize = 21;
const MOST_MS: f64 = 50.0;

fn main() {
    let rig = Rig::unstarted();
    let median = |arguments: &[&str]| {
        let mut times: [f64; ROUNDS] = std::array::from_fn(|_| {
            let began = Instant::now();
            rig.ok(arguments);
            began.elapsed().as_secs_f64() * 1e3
        });
        times.sort_by(f64::total_cmp);
        times[ROUNDS / 2]
    };
    let samples = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../shared/data/drafts");
    let folders = std::env::args().skip(2).filter(|word| word != "--bench").map(Into::into);
    let mut folders: Vec<_> = folders.collect();
    if folders.is_empty() {
        let entries =
            samples.read_dir().expect("name the projects' folders, by their full paths, after --");
        folders.extend(entries.map(|entry| entry.unwrap().path()).filter(|path| path.is_dir()));
    }
    let mut times: Vec<_> = folders
        .iter()
        .map(|folder| median(&["image", "draft", folder.to_str().unwrap()]))
        .collect();
    times.sort_by(f64::total_cmp);
    let (middle, slowest) = (times[times.len() / 2], times[times.len() - 1]);
    let verdict = if slowest < MOST_MS { "met" } else { "**missed**" };
    println!(
        "A draft, the median of {ROUNDS}: {middle:.1} ms for the middle one of {} projects, and {slowest:.1} ms for the slowest (target: under {MOST_MS} ms, {verdict}).\n\
         `bb-box --version` takes {:.1} ms.",
        times.len(),
        median(&["--version"])
    );
}
