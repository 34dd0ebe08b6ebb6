//! Every box and snapshot, decoded, for pages that search and count them all. It is made at the first
//! such page. From then on SQLite notes which rows change, and only those are read again.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use serde::de::DeserializeOwned;

use super::{BoxRecord, Database, Records, SnapshotRecord};

/// By ID.
#[derive(Clone, Default)]
pub struct Mirror {
    pub boxes: BTreeMap<String, Arc<BoxRecord>>,
    pub snapshots: BTreeMap<String, Arc<SnapshotRecord>>,
}

fn watch(table: &str, records: &Records) -> Result<()> {
    let note = |row: &str| {
        format!(
            "BEGIN INSERT INTO changed_{table} SELECT {row}.id WHERE {row}.id NOT IN changed_{table}; END"
        )
    };
    Ok(records.0.execute_batch(&format!(
        "CREATE TEMP TABLE IF NOT EXISTS changed_{table} (id TEXT PRIMARY KEY);
         CREATE TEMP TRIGGER IF NOT EXISTS added_{table} AFTER INSERT ON {table} {};
         CREATE TEMP TRIGGER IF NOT EXISTS updated_{table} AFTER UPDATE ON {table} {};
         CREATE TEMP TRIGGER IF NOT EXISTS removed_{table} AFTER DELETE ON {table} {};
         REPLACE INTO changed_{table} SELECT id FROM {table};",
        note("new"),
        note("new"),
        note("old"),
    ))?)
}

fn catch_up<T: DeserializeOwned>(
    table: &str,
    rows: &mut BTreeMap<String, Arc<T>>,
    records: &Records,
) -> Result<()> {
    let mut statement = records.0.prepare_cached(&format!(
        "SELECT id, record FROM changed_{table} LEFT JOIN {table} USING (id)"
    ))?;
    for row in statement
        .query_map([], |row| Ok((row.get::<_, String>(0)?, row.get::<_, Option<String>>(1)?)))?
    {
        match row? {
            (id, Some(text)) => {
                rows.insert(id, Arc::new(bb_box_protocol::host::stored::decode(text)?))
            }
            (id, None) => rows.remove(&id),
        };
    }
    records.execute(&format!("DELETE FROM changed_{table}"), [])
}

impl Database {
    pub fn mirror(&self) -> Result<Arc<Mirror>> {
        self.read(|records| {
            let mut held = self.mirror.lock();
            if held.is_none() {
                // In memory, so that a full disk cannot fail the write that a trigger follows.
                records.0.pragma_update(None, "temp_store", "MEMORY")?;
                watch("boxes", records).and_then(|()| watch("snapshots", records))?;
            }
            let shared = held.get_or_insert_default();
            let mirror = Arc::make_mut(shared);
            catch_up("boxes", &mut mirror.boxes, records)?;
            catch_up("snapshots", &mut mirror.snapshots, records)?;
            Ok(Arc::clone(shared))
        })
    }
}
