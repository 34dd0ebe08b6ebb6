//! The agent's durable memory of which commands began, and how they ended.

use std::path::Path;

use anyhow::Result;
use bb_box_protocol::host::{database, stored};
use bb_box_protocol::model::CommandId;
use bb_box_protocol::wire::command::{Envelope, Outcome};
use rusqlite::{Connection, OptionalExtension};

const MIGRATIONS: &[&str] = &[include_str!("migrations/001_journal.sql")];

pub struct Journal(Connection);

pub enum Entry {
    Begun,
    Ended(Outcome),
}

impl Journal {
    pub fn open(path: &Path) -> Result<Self> {
        database::open(path, MIGRATIONS).map(Self)
    }

    pub fn last_run(&self) -> Result<u64> {
        let run: i64 = self.0.query_row("SELECT last_run FROM controller", [], |row| row.get(0))?;
        Ok(run.try_into()?)
    }

    pub fn set_last_run(&self, run: u64) -> Result<()> {
        self.0.execute(
            "UPDATE controller SET last_run = ?1 WHERE last_run < ?1",
            [i64::try_from(run)?],
        )?;
        Ok(())
    }

    pub fn find(&self, id: &CommandId) -> Result<Option<Entry>> {
        let row =
            self.0.query_row("SELECT outcome FROM commands WHERE id = ?", [id.as_str()], |row| {
                row.get(0)
            });
        let entry = |outcome: Option<String>| {
            outcome.map_or(Ok(Entry::Begun), |text| stored::decode(text).map(Entry::Ended))
        };
        row.optional()?.map(entry).transpose()
    }

    pub fn record(&self, envelope: &Envelope, outcome: Option<&Outcome>) -> Result<()> {
        let row = (
            envelope.id.as_str(),
            stored::encode(envelope)?,
            outcome.map(stored::encode).transpose()?,
        );
        self.0.prepare_cached("REPLACE INTO commands VALUES (?, ?, ?)")?.execute(row)?;
        Ok(())
    }

    pub fn ids(&self) -> Result<Vec<CommandId>> {
        let mut statement = self.0.prepare("SELECT id FROM commands")?;
        statement.query_and_then([], |row| Ok(row.get::<_, String>(0)?.parse()?))?.collect()
    }

    /// Does not wait for the disk: an entry that comes back is only forgotten again.
    pub fn forget(&self, id: &CommandId) -> Result<()> {
        self.0.pragma_update(None, "synchronous", "NORMAL")?;
        let deleted = self.0.execute("DELETE FROM commands WHERE id = ?", [id.as_str()]);
        self.0.pragma_update(None, "synchronous", "FULL")?;
        Ok(deleted.map(drop)?)
    }
}
