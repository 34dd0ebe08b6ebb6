//! Snapshots' pictures.

use anyhow::Result;
use bb_box_protocol::model::SnapshotId;
use rusqlite::OptionalExtension;

use super::Records;

const BUDGET_BYTES: i64 = 48_000_000;

impl Records<'_> {
    /// Past the budget the oldest go, those of kept snapshots last.
    pub fn save_picture(&self, id: &SnapshotId, jpeg: &[u8]) -> Result<()> {
        self.execute(
            "REPLACE INTO pictures SELECT id, ?2 FROM snapshots WHERE id = ?1",
            (id.as_str(), jpeg),
        )?;
        self.execute(
            "DELETE FROM pictures WHERE snapshot IN (
                SELECT snapshot FROM (
                    SELECT snapshot, sum(length(jpeg)) OVER (
                        ORDER BY record ->> '$.value.label.keptUntil' IS NULL, taken_at DESC, snapshot
                    ) AS total
                    FROM pictures JOIN snapshots ON id = snapshot
                ) WHERE total > ?
            )",
            [BUDGET_BYTES],
        )
    }

    pub fn picture(&self, id: &str) -> Result<Option<Vec<u8>>> {
        let mut statement =
            self.0.prepare_cached("SELECT jpeg FROM pictures WHERE snapshot = ?")?;
        Ok(statement.query_row([id], |row| row.get(0)).optional()?)
    }

    pub fn has_picture(&self, id: &SnapshotId) -> Result<bool> {
        Ok(self
            .0
            .prepare_cached("SELECT 1 FROM pictures WHERE snapshot = ?")?
            .exists([id.as_str()])?)
    }
}

#[cfg(test)]
mod tests {
    use jiff::SignedDuration;

    use crate::records::Database;
    use crate::rules::examples::{facts, snapshot};

    #[test]
    fn past_the_budget_the_oldest_unkept_picture_goes_and_each_goes_with_its_snapshot() {
        let folder = tempfile::tempdir().unwrap();
        let database = Database::open(&folder.path().join("snapshots.db")).unwrap();
        let mut all = ["kept", "old", "middle", "new"].map(snapshot);
        all[0].label.kept_until = Some(facts().now.date());
        database
            .write(|records| {
                for (minutes, record) in (0..).zip(&mut all) {
                    record.label.taken_at += SignedDuration::from_mins(minutes);
                    records.save_snapshot(record)?;
                    records.save_picture(record.id(), &vec![0; 13_000_000])?;
                }
                let held =
                    || all.each_ref().map(|record| records.has_picture(record.id()).unwrap());
                assert_eq!(held(), [true, false, true, true]);
                records.remove_snapshot(all[3].id())?;
                assert_eq!(held(), [true, false, true, false]);
                Ok(())
            })
            .unwrap();
    }
}
