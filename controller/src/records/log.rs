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

    /// Newest first.
    pub fn latest_of(&self, id: &BoxId, limit: u32) -> Result<Vec<LogEntry>> {
        self.select(
            "SELECT record FROM log WHERE box = ? ORDER BY number DESC LIMIT ?",
            (id.as_str(), limit),
        )
    }

    /// The highest number ever given, though its entry may have gone with its box.
    pub fn last_event(&self) -> Result<u64> {
        let mut statement = self.0.prepare_cached(
            "SELECT coalesce(max(seq), 0) FROM sqlite_sequence WHERE name = 'log'",
        )?;
        Ok(statement.query_row([], |row| row.get::<_, i64>(0))?.try_into()?)
    }

    /// The first `limit` after a number, or without one the last `limit`, of these boxes or of all.
    pub fn events(
        &self,
        after: Option<u64>,
        limit: u32,
        boxes: Option<&[BoxId]>,
    ) -> Result<Vec<LogEntry>> {
        let order = if after.is_some() { "ASC" } else { "DESC" };
        let chosen = "number > ?1 AND (?3 IS NULL OR box IN (SELECT value FROM json_each(?3)))";
        self.select(
            &format!("SELECT record FROM (SELECT * FROM log WHERE {chosen} ORDER BY number {order} LIMIT ?2) ORDER BY number"),
            (i64::try_from(after.unwrap_or(0)).unwrap_or(i64::MAX), limit, boxes.map(serde_json::to_string).transpose()?),
        )
    }
}
