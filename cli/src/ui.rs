//! All printing: results go to stdout, progress and hints to stderr.

use std::fmt::Display;
use std::io::{self, Write};
use std::time::Instant;

use anyhow::Result;
use bb_box_protocol::api::{BoxView, Report};
use bb_box_protocol::model::Printable;
use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde::Serialize;

pub struct Ui {
    pub json: bool,
}

impl Ui {
    /// Prints the value as JSON, or else the text. Returns the exit status of success.
    pub fn result(&self, value: &impl Serialize, text: impl FnOnce() -> String) -> Result<u8> {
        let output = if self.json { serde_json::to_string_pretty(value)? } else { text() };
        match if output.is_empty() { Ok(()) } else { writeln!(io::stdout(), "{output}") } {
            // The reader, such as `head`, has all that it wants.
            Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
            _ => Ok(0),
        }
    }

    pub fn note(&self, text: impl Display) {
        writeln!(io::stderr(), "{text}").ok();
    }

    pub fn notes(&self, report: &Report) {
        report.notes.iter().for_each(|note| self.note(format!("Note: {}", Printable(note))));
    }

    /// For people only: a script that asks for JSON has no use for it.
    pub fn hint(&self, text: impl Display) {
        if !self.json {
            self.note(format!("Hint: {text}"));
        }
    }
}

/// Aligned columns. An empty `header` gives none.
pub fn table(header: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let mut table = comfy_table::Table::new();
    table.load_preset(comfy_table::presets::NOTHING).add_rows(rows);
    if table.is_empty() {
        return String::new();
    }
    if !header.is_empty() {
        table.set_header(header);
    }
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    table.trim_fmt()
}

/// Such as "today 10:42", "yesterday 23:39" or "12 Oct 2026 09:15".
pub fn when(time: Timestamp) -> String {
    let (time, today) =
        (time.to_zoned_datetime(TimeZone::system()), jiff::ZonedDateTime::now().date());
    let day = match time.date() {
        date if date == today => "today",
        date if today.yesterday().is_ok_and(|yesterday| yesterday == date) => "yesterday",
        _ => "%-d %b %Y",
    };
    time.strftime(&format!("{day} %H:%M")).to_string()
}

pub fn took(since: Instant) -> String {
    match since.elapsed() {
        elapsed if elapsed.as_secs() == 0 => format!("{} ms", elapsed.as_millis()),
        elapsed => format!("{:.1} s", elapsed.as_secs_f32()),
    }
}

/// How to name a box on a command line.
pub fn argument(view: &BoxView) -> String {
    view.thread
        .as_ref()
        .map_or_else(|| view.name.to_string(), |thread| format!("{} --thread {thread}", view.name))
}
