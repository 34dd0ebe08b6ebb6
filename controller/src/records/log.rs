//! Each box's log.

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
        let entry = LogEntry { at, box_id: id.clone(), event: event.to_owned(), text: text.into() };
        self.execute(
            "INSERT INTO log (box, record) VALUES (?, ?)",
            (id.as_str(), stored::encode(&entry)?),
        )
    }

    pub fn log_of(&self, id: &BoxId) -> Result<Vec<LogEntry>> {
        self.select("SELECT record FROM log WHERE box = ? ORDER BY number", [id.as_str()])
    }
}
