//! `snapshots.db`. A write is durable when it returns.

mod boxes;
mod images;
mod log;
mod mirror;
mod operations;
mod pictures;
mod snapshots;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use bb_box_protocol::host::database;
use parking_lot::Mutex;
use rusqlite::{Connection, Params};
use serde::de::DeserializeOwned;
use tokio::sync::watch;

pub use self::boxes::{BoxRecord, InBb, LastRestore};
pub use self::images::{Attempt, Build, Slot};
pub use self::mirror::Mirror;
pub use self::operations::{Operation, Pending};
pub use self::snapshots::SnapshotRecord;

const MIGRATIONS: &[&str] = &[
    include_str!("migrations/001_records.sql"),
    include_str!("migrations/002_pictures.sql"),
    include_str!("migrations/003_images.sql"),
    include_str!("migrations/004_box_hosts.sql"),
];

pub struct Database {
    path: PathBuf,
    connection: Mutex<Connection>,
    writes: watch::Sender<()>,
    mirror: Mutex<Option<Arc<Mirror>>>,
}

/// The records, as one reader or one transaction sees them.
pub struct Records<'a>(&'a Connection);

impl Database {
    /// A damaged file is set aside. The sweep then fills the new one from the hosts' labels.
    pub fn open(path: &Path) -> Result<Self> {
        let connection = database::open_verified(path, MIGRATIONS, |connection| {
            let records = Records(connection);
            records
                .all_boxes()?
                .iter()
                .try_for_each(|record| records.snapshots_of(record.id()).map(drop))?;
            records.unfinished_operations().map(drop)
        })?;
        Ok(Self {
            path: path.to_owned(),
            connection: Mutex::new(connection),
            writes: watch::Sender::default(),
            mirror: Mutex::default(),
        })
    }

    pub fn read<T>(&self, read: impl FnOnce(&Records) -> Result<T>) -> Result<T> {
        read(&Records(&self.connection.lock()))
    }

    /// Keeps all of the changes, or none if there is an error.
    pub fn write<T>(&self, write: impl FnOnce(&Records) -> Result<T>) -> Result<T> {
        let mut connection = self.connection.lock();
        let transaction = connection.transaction()?;
        let result = write(&Records(&transaction))?;
        transaction.commit().context("cannot write the controller's records")?;
        self.writes.send_replace(());
        Ok(result)
    }

    pub fn watch_writes(&self) -> watch::Receiver<()> {
        self.writes.subscribe()
    }

    pub fn checkpoint(&self) -> Result<()> {
        database::checkpoint(&self.connection.lock(), &self.path)
    }

    /// A copy for use at some later time, when resuming today's restore or release would be a disaster.
    pub fn copy_without_unfinished_work(&self, to: &Path) -> Result<()> {
        self.connection
            .lock()
            .execute("VACUUM INTO ?", [to.to_str().context("the home's path is not UTF-8")?])?;
        Ok(Connection::open(to)?.execute_batch("DELETE FROM operations WHERE ended_at IS NULL")?)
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
