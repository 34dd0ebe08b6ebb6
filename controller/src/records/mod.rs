//! `snapshots.db`. A write is durable when it returns.

mod boxes;
mod log;
mod operations;
mod snapshots;

use std::path::Path;

use anyhow::{Context, Result};
use bb_box_protocol::host::database;
use parking_lot::Mutex;
use rusqlite::{Connection, Params};
use serde::de::DeserializeOwned;

pub use self::boxes::BoxRecord;
pub use self::operations::{Operation, Pending};
pub use self::snapshots::SnapshotRecord;

const MIGRATIONS: &[&str] = &[include_str!("migrations/001_records.sql")];

pub struct Database(Mutex<Connection>);

/// The records, as one reader or one transaction sees them.
pub struct Records<'a>(&'a Connection);

impl Database {
    pub fn open(path: &Path) -> Result<Self> {
        Ok(Self(Mutex::new(database::open(path, MIGRATIONS)?)))
    }

    pub fn read<T>(&self, read: impl FnOnce(&Records) -> Result<T>) -> Result<T> {
        read(&Records(&self.0.lock()))
    }

    /// Keeps all of the changes, or none if there is an error.
    pub fn write<T>(&self, write: impl FnOnce(&Records) -> Result<T>) -> Result<T> {
        let mut connection = self.0.lock();
        let transaction = connection.transaction()?;
        let result = write(&Records(&transaction))?;
        transaction.commit().context("cannot write the controller's records")?;
        Ok(result)
    }

    /// Leaves everything in the one file, for whoever copies it.
    pub fn checkpoint(&self) -> Result<()> {
        Ok(self.0.lock().execute_batch("PRAGMA wal_checkpoint(TRUNCATE)")?)
    }
}

impl Records<'_> {
    /// Returns a run number above every earlier one, and above `floor`.
    pub fn begin_run(&self, floor: u64) -> Result<u64> {
        let sql = "UPDATE controller SET run = max(run, ?) + 1 RETURNING run";
        let run: i64 = self.0.query_row(sql, [i64::try_from(floor)?], |row| row.get(0))?;
        Ok(run.try_into()?)
    }

    fn select<T: DeserializeOwned>(&self, sql: &str, params: impl Params) -> Result<Vec<T>> {
        database::select(self.0, sql, params)
    }

    fn execute(&self, sql: &str, params: impl Params) -> Result<()> {
        self.0.prepare_cached(sql)?.execute(params)?;
        Ok(())
    }
}
