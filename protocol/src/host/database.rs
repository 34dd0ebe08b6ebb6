//! SQLite as both sides use it: private, durable at each commit, with numbered migrations.

use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use anyhow::{Context, Result};
use rusqlite::{Connection, Params};
use serde::de::DeserializeOwned;

use super::stored;

/// Opens a database and runs the migrations that it has not had. Only ever append to `migrations`.
pub fn open(path: &Path, migrations: &[&str]) -> Result<Connection> {
    let open = || {
        // SQLite gives its side files the mode of the main one.
        std::fs::File::options().append(true).create(true).mode(0o600).open(path)?;
        let connection = Connection::open(path)?;
        connection.execute_batch("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL")?;
        migrate(connection, migrations)
    };
    open().with_context(|| format!("cannot open {}", path.display()))
}

pub fn migrate(mut connection: Connection, migrations: &[&str]) -> Result<Connection> {
    let applied: u32 = connection.pragma_query_value(None, "user_version", |row| row.get(0))?;
    let missing = migrations.get(applied as usize..).ok_or_else(stored::written_by_newer)?;
    for (number, migration) in (applied + 1..).zip(missing) {
        let transaction = connection.transaction()?;
        transaction
            .execute_batch(migration)
            .with_context(|| format!("migration {number} failed"))?;
        transaction.pragma_update(None, "user_version", number)?;
        transaction.commit()?;
    }
    Ok(connection)
}

/// Runs a query whose one column holds [`stored`] values.
pub fn select<T: DeserializeOwned>(
    connection: &Connection,
    sql: &str,
    params: impl Params,
) -> Result<Vec<T>> {
    let mut statement = connection.prepare_cached(sql)?;
    let rows =
        statement.query_and_then(params, |row| stored::decode(row.get_ref(0)?.as_bytes()?))?;
    rows.collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const FIRST: &str = "CREATE TABLE t (a); INSERT INTO t VALUES (1)";

    fn rows(connection: &Connection) -> u32 {
        connection.query_row("SELECT count(*) FROM t", [], |row| row.get(0)).unwrap()
    }

    #[test]
    fn each_migration_runs_once_and_whole() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("test.db");
        open(&path, &[FIRST]).unwrap();
        assert!(open(&path, &[FIRST, "INSERT INTO t VALUES (2); nonsense"]).is_err());
        assert_eq!(rows(&open(&path, &[FIRST]).unwrap()), 1);
        assert_eq!(rows(&open(&path, &[FIRST, "INSERT INTO t VALUES (2)"]).unwrap()), 2);

        let error = open(&path, &[FIRST]).unwrap_err();
        assert!(format!("{error:#}").contains("a newer BB Box"), "{error:#}");
    }
}
