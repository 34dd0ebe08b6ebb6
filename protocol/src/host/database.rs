//! SQLite as both sides use it: private, durable at each commit, with numbered migrations.

use std::fs::{self, File};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rusqlite::config::DbConfig;
use rusqlite::{Connection, ErrorCode, Params, ffi};
use serde::de::DeserializeOwned;

use super::home::if_present;
use super::stored;

/// Set aside past the end of the database and of its write-ahead log, so that a full disk does not
/// stop the records of the deletions that would make room. It is twice what the log grows to.
#[cfg(target_os = "linux")]
const RESERVE: u64 = 8 << 20;

const DAMAGED: &str = ".damaged-";

#[derive(Debug, thiserror::Error)]
#[error("its integrity check said: {0}")]
struct Inconsistent(String);

/// Opens a database and runs the migrations that it has not had. Only ever append to `migrations`.
pub fn open(path: &Path, migrations: &[&str]) -> Result<Connection> {
    open_verified(path, migrations, |_| Ok(()))
}

/// As [`open`], with a check of the content. A damaged database is set aside whole, and an empty one
/// takes its place.
pub fn open_verified(
    path: &Path,
    migrations: &[&str],
    verify: impl Fn(&Connection) -> Result<()>,
) -> Result<Connection> {
    let open = |locking: &str| {
        // SQLite gives its side files the mode of the main one.
        reserve(&File::options().append(true).create(true).mode(0o600).open(path)?);
        let connection = Connection::open(path)?;
        // Closing would otherwise write into a damaged file, and give up the log's reserve.
        connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
        connection.pragma_update(None, "locking_mode", locking)?;
        let verdict: String =
            connection.query_row("PRAGMA quick_check(1)", [], |row| row.get(0))?;
        anyhow::ensure!(verdict == "ok", Inconsistent(verdict));
        // Without the last, a Mac's commits stay in its drive's cache.
        connection.execute_batch(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON",
        )?;
        let connection = migrate(connection, migrations)?;
        verify(&connection)?;
        reserve_log(path);
        Ok(connection)
    };
    let opened = match open("NORMAL") {
        // The log's index is a file that each start makes anew. A sole user keeps it in memory.
        Err(error) if has_no_room_for_index(&error) => open("EXCLUSIVE"),
        Err(error) if is_damage(&error) => {
            tracing::error!("{} is damaged, and is set aside: {error:#}", path.display());
            set_aside(path).and_then(|()| open("NORMAL"))
        }
        opened => opened,
    };
    opened.with_context(|| format!("cannot open {}", path.display()))
}

fn has_no_room_for_index(error: &anyhow::Error) -> bool {
    let cause = error.downcast_ref::<rusqlite::Error>().and_then(rusqlite::Error::sqlite_error);
    cause.is_some_and(|cause| {
        matches!(cause.extended_code.get(), ffi::SQLITE_IOERR_SHMOPEN | ffi::SQLITE_IOERR_SHMSIZE)
    })
}

fn is_damage(error: &anyhow::Error) -> bool {
    let code = error.downcast_ref::<rusqlite::Error>().and_then(rusqlite::Error::sqlite_error_code);
    matches!(code, Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase))
        || error.is::<Inconsistent>()
        || error.is::<serde_json::Error>()
}

fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

/// A database's side files, then itself.
pub fn files(path: &Path) -> [PathBuf; 3] {
    ["-wal", "-shm", ""].map(|suffix| with_suffix(path, suffix))
}

fn set_aside(path: &Path) -> Result<()> {
    let time = jiff::Timestamp::now().strftime("%Y%m%dT%H%M%S%.fZ");
    for (from, to) in
        files(path).into_iter().zip(files(&with_suffix(path, &format!("{DAMAGED}{time}"))))
    {
        if_present(fs::rename(from, to))?;
    }
    Ok(())
}

/// What has been set aside of earlier databases at this path.
pub fn damaged_files(path: &Path) -> Result<Vec<PathBuf>> {
    let prefix = with_suffix(path, DAMAGED);
    let entries = fs::read_dir(path.parent().context("it has no folder")?)?
        .flatten()
        .map(|entry| entry.path());
    Ok(entries
        .filter(|other| {
            other.as_os_str().as_encoded_bytes().starts_with(prefix.as_os_str().as_encoded_bytes())
        })
        .collect())
}

/// Where the filesystem cannot, or is full already, the database goes on without. On a tmpfs it would
/// only hold memory.
#[cfg(target_os = "linux")]
fn reserve(file: &File) {
    const TMPFS: u32 = 0x0102_1994;
    let is_in_memory =
        rustix::fs::fstatfs(file).is_ok_and(|it| u32::try_from(it.f_type) == Ok(TMPFS));
    if !is_in_memory && let Ok(metadata) = file.metadata() {
        rustix::fs::fallocate(file, rustix::fs::FallocateFlags::KEEP_SIZE, metadata.len(), RESERVE)
            .ok();
    }
}

/// APFS writes each change to new blocks, so room cannot be set aside there.
#[cfg(not(target_os = "linux"))]
fn reserve(_: &File) {}

fn reserve_log(path: &Path) {
    File::options().append(true).open(with_suffix(path, "-wal")).iter().for_each(reserve);
}

/// Moves all that the log holds into the main file, for whoever copies or replaces that alone.
pub fn checkpoint(connection: &Connection, path: &Path) -> Result<()> {
    connection.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)")?;
    reserve_log(path);
    Ok(())
}

fn migrate(mut connection: Connection, migrations: &[&str]) -> Result<Connection> {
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
    fn a_damaged_database_is_set_aside_unchanged() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("test.db");
        checkpoint(&open(&path, &[FIRST, "INSERT INTO t VALUES (2)"]).unwrap(), &path).unwrap();
        let mut torn = fs::read(&path).unwrap();
        torn[4096..4200].fill(0xff);

        for content in [torn, b"not a database, though long enough to have a header".repeat(9)] {
            fs::write(&path, &content).unwrap();
            let fresh = open(&path, &[FIRST]).unwrap();
            assert_eq!(rows(&fresh), 1);
            checkpoint(&fresh, &path).unwrap();
            assert!(
                damaged_files(&path)
                    .unwrap()
                    .iter()
                    .any(|aside| fs::read(aside).unwrap() == content)
            );
        }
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
