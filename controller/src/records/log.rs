//! Each box's log. All of them in order are the install's events.

use anyhow::Result;
use bb_box_protocol::api::LogEntry;
use bb_box_protocol::host::stored;
use bb_box_protocol::model::BoxId;
use jiff::Timestamp;

use super::Records;

impl Records<'_> {
    pub fn log(
        &self,
        id: &BoxId,
        at: Timestamp,
        event: &str,
        text: impl Into<String>,
    ) -> Result<()> {
        let (number, r#box) = (self.last_event()? + 1, self.get_box(id)?.label.name);
        let entry = LogEntry {
            number,
            at,
            r#box,
            box_id: id.clone(),
            event: event.to_owned(),
            text: text.into(),
        };
        self.execute(
            "INSERT INTO log VALUES (?, ?, ?)",
            (i64::try_from(number)?, id.as_str(), stored::encode(&entry)?),
        )
    }

    pub fn log_of(&self, id: &BoxId) -> Result<Vec<LogEntry>> {
        self.select("SELECT record FROM log WHERE box = ? ORDER BY number", [id.as_str()])
    }

    /// The highest number ever given, though its entry may have gone with its box.
    pub fn last_event(&self) -> Result<u64> {
        let mut statement = self.0.prepare_cached(
            "SELECT coalesce(max(seq), 0) FROM sqlite_sequence WHERE name = 'log'",
        )?;
        Ok(statement.query_row([], |row| row.get::<_, i64>(0))?.try_into()?)
    }

    /// The first `limit` after a number, or without one the last `limit`.
    pub fn events(&self, after: Option<u64>, limit: u32) -> Result<Vec<LogEntry>> {
        match after {
            Some(after) => self.select("SELECT record FROM log WHERE number > ? ORDER BY number LIMIT ?", (i64::try_from(after).unwrap_or(i64::MAX), limit)),
            None => self.select("SELECT record FROM (SELECT * FROM log ORDER BY number DESC LIMIT ?) ORDER BY number", [limit]),
        }
    }
}
