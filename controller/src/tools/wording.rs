//! Puts records and refusals into a few words for a model.

use bb_box_protocol::api::{BoxView, Report, SnapshotView, ToolAnswer};
use bb_box_protocol::model::{Failure, FailureKind, Printable, Taker};

/// The commands that a tool stands for.
const TOOLS: [(&str, &str); 16] = [
    ("image try", "box_image_try"),
    ("image set", "box_image_set"),
    ("image draft", "box_image_draft"),
    ("image list", "box_list"),
    ("snapshot list", "box_snapshots"),
    ("snapshot delete", "box_snapshot_delete"),
    ("snapshot restore", "box_restore"),
    ("snapshot take", "box_snapshot"),
    ("acquire", "box_acquire"),
    ("list", "box_list"),
    ("status", "box_status"),
    ("start", "box_start"),
    ("stop", "box_stop"),
    ("release", "box_release"),
    ("resize", "box_resize"),
    ("shell", "box_run"),
];

/// The rules give the next step as a command. An agent has a tool for it, or must ask the person.
pub fn refusal(failure: Failure) -> ToolAnswer {
    let mut needs_person = false;
    let translate = |(place, part): (usize, &str)| {
        let Some(command) = part.strip_prefix("bb-box ").filter(|_| place % 2 == 1) else {
            return if place % 2 == 1 { format!("`{part}`") } else { as_arguments(part) };
        };
        let tool = TOOLS.iter().find(|(start, _)| command.starts_with(start));
        needs_person |= tool.is_none();
        tool.map_or(format!("`{part}`"), |(_, tool)| (*tool).to_owned())
    };
    let mut next: String = failure.next.split('`').enumerate().map(translate).collect();
    if needs_person {
        next += " Ask the person to run that command.";
    }
    if failure.kind == FailureKind::Later && !next.contains("again later") {
        next += " This is only for now, so try again later.";
    }
    ToolAnswer::of_failure(Failure { next, ..failure })
}

/// A flag such as --memory-gib is a tool's argument `memory_gib`. One in a command stays a flag.
fn as_arguments(text: &str) -> String {
    let argument = |word: &str| match word.split_once("--") {
        Some((before @ ("" | "("), flag)) if !text.contains("bb-box ") => {
            format!("{before}{}", flag.replace('-', "_"))
        }
        _ => word.to_owned(),
    };
    text.split(' ').map(argument).collect::<Vec<_>>().join(" ")
}

pub fn box_line(view: &BoxView) -> String {
    let BoxView { name, id, state, kind, size, .. } = view;
    let mut line = format!("{name} ({id}): {state}, {kind}, {size}");
    if !view.image.name.is_standard() {
        line += &format!("; image {}", view.image);
    }
    if !view.threads_on_it.is_empty() {
        line += "; this thread runs on it";
    }
    if !view.host_online {
        line += "; its host does not answer";
    }
    line.extend(view.problem.iter().map(|problem| format!("; {}", Printable(problem))));
    line
}

pub fn snapshot_line(view: &SnapshotView) -> String {
    let taker = match view.taken_by {
        Taker::Person => "the person",
        Taker::Agent(_) => "this thread",
    };
    let taken = view.taken_at.strftime("%F %R UTC");
    let facts = [
        Some(format!("{}, taken {taken} by {taker}", view.state)),
        view.undo.then(|| "an undo".to_owned()),
        (view.checkpoint && !view.undo).then(|| "a checkpoint".to_owned()),
        view.memory.then(|| "with memory".to_owned()),
        view.kept_until.map(|last| format!("kept until {last}")),
        view.not_fork_safe.as_ref().map(|_| "not fork-safe".to_owned()),
        view.unflushed.as_ref().map(|_| "may miss the last writes".to_owned()),
        view.note.as_ref().map(|note| format!("note: {note}")),
    ];
    let facts: Vec<_> = facts.into_iter().flatten().collect();
    format!("\"{}\" ({}) of {}: {}", view.name, view.id, view.r#box, facts.join(", "))
}

pub fn with_notes(text: String, report: &Report) -> String {
    report.notes.iter().fold(text, |text, note| format!("{text} {}", Printable(note)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_next_step_names_a_tool_or_the_person() {
        let next = |failure| refusal(failure).text.lines().last().unwrap().to_owned();
        assert_eq!(
            next(Failure::refused("it is stopped", "Start it with `bb-box start fox --thread t`.")),
            "Next: Start it with box_start."
        );
        assert_eq!(next(Failure::usage("no size", "Give --memory-gib.")), "Next: Give memory_gib.");
        assert_eq!(
            next(Failure::later("no host", "Run `bb-box up`.")),
            "Next: Run `bb-box up`. Ask the person to run that command. This is only for now, so try again later."
        );
    }
}
