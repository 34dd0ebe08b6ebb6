//! Snapshot records.

use anyhow::{Context, Result};
use bb_box_protocol::api::{SnapshotBrief, SnapshotState};
use bb_box_protocol::host::stored;
use bb_box_protocol::model::{BoxId, Bytes, Capture, HostName, SnapshotId, SnapshotLabel};
use bb_box_protocol::wire::command::HeldSnapshot;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Records;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SnapshotRecord {
    pub label: SnapshotLabel,
    pub state: SnapshotState,
    /// When it came into that state.
    pub since: Timestamp,
    /// `None` until its host has confirmed it.
    pub capture: Option<Capture>,
    pub size: Option<Bytes>,
    pub after: Option<SnapshotId>,
    /// When its host first answered without it.
    pub missing_since: Option<Timestamp>,
}

impl SnapshotRecord {
    pub fn being_taken(label: SnapshotLabel) -> Self {
        Self {
            since: label.taken_at,
            label,
            state: SnapshotState::BeingTaken,
            capture: None,
            size: None,
            after: None,
            missing_since: None,
        }
    }

    pub fn held(held: HeldSnapshot, now: Timestamp) -> Self {
        let state = if held.complete { SnapshotState::Ready } else { SnapshotState::Incomplete };
        Self {
            label: held.label,
            state,
            since: now,
            capture: Some(held.capture),
            size: held.size,
            after: held.after,
            missing_since: None,
        }
    }

    pub fn id(&self) -> &SnapshotId {
        &self.label.id
    }

    /// Whether something of it may be on its host. Only then does it hold a name and a place.
    pub fn exists(&self) -> bool {
        !matches!(self.state, SnapshotState::Failed | SnapshotState::Lost)
    }

    /// Whether it takes one of the places that `general.snapshots.perBox` gives.
    pub fn counts(&self) -> bool {
        self.exists() && !self.label.undo && !self.label.checkpoint
    }

    pub fn is_undo(&self) -> bool {
        self.exists() && self.label.undo
    }

    /// As it is shown.
    pub fn state_if(&self, is_reachable: bool) -> SnapshotState {
        match self.state {
            SnapshotState::Ready if !is_reachable => SnapshotState::Unavailable,
            state => state,
        }
    }

    pub fn brief(&self) -> SnapshotBrief {
        SnapshotBrief {
            id: self.label.id.clone(),
            name: self.label.name.clone(),
            taken_at: self.label.taken_at,
        }
    }
}

impl Records<'_> {
    pub fn save_snapshot(&self, record: &SnapshotRecord) -> Result<()> {
        let label = &record.label;
        self.execute(
            "INSERT INTO snapshots VALUES (?1, ?2, ?3, ?4) ON CONFLICT DO UPDATE SET record = ?4",
            (
                label.id.as_str(),
                label.source.id.as_str(),
                label.taken_at.as_microsecond(),
                stored::encode(record)?,
            ),
        )
    }

    pub fn set_snapshot_state(
        &self,
        id: &SnapshotId,
        state: SnapshotState,
        since: Timestamp,
    ) -> Result<()> {
        self.save_snapshot(&SnapshotRecord { state, since, ..self.get_snapshot(id)? })
    }

    pub fn remove_snapshot(&self, id: &SnapshotId) -> Result<()> {
        self.execute("DELETE FROM snapshots WHERE id = ?", [id.as_str()])
    }

    pub fn snapshot_if_any(&self, id: &SnapshotId) -> Result<Option<SnapshotRecord>> {
        Ok(self.select("SELECT record FROM snapshots WHERE id = ?", [id.as_str()])?.pop())
    }

    /// Whether a host may report this snapshot: both its ID and its box must be that host's own.
    pub fn may_report(&self, host: &HostName, label: &SnapshotLabel) -> Result<bool> {
        let source = self.box_if_any(label.source.id.as_str())?;
        let recorded = self.snapshot_if_any(&label.id)?;
        Ok(source.is_some_and(|source| source.host == *host)
            && recorded.is_none_or(|record| record.label.source.id == label.source.id))
    }

    pub fn get_snapshot(&self, id: &SnapshotId) -> Result<SnapshotRecord> {
        self.snapshot_if_any(id)?.with_context(|| format!("the snapshot {id} has no record"))
    }

    /// Oldest first.
    pub fn snapshots_of(&self, id: &BoxId) -> Result<Vec<SnapshotRecord>> {
        self.select(
            "SELECT record FROM snapshots WHERE box = ? ORDER BY taken_at, rowid",
            [id.as_str()],
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::records::Database;
    use crate::rules::examples;

    #[test]
    fn a_host_may_report_only_its_own_snapshots() {
        let folder = tempfile::tempdir().unwrap();
        let (victim, snapshot) = (examples::facts().subject, examples::snapshot("a"));
        let mut other = victim.clone();
        (other.host, other.label.id) =
            ("other".parse().unwrap(), "bxbbbbbbbbbbbb".parse().unwrap());
        let with_stolen_id =
            SnapshotLabel { source: other.label.clone(), ..snapshot.label.clone() };
        let id = "snzzzzzzzzzzzz".parse().unwrap();
        let new = SnapshotLabel { id, ..with_stolen_id.clone() };

        let allowed = Database::open(&folder.path().join("test.db")).unwrap().write(|records| {
            [&victim, &other].into_iter().try_for_each(|record| records.save_box(record))?;
            records.save_snapshot(&snapshot)?;
            let labels = [&snapshot.label, &with_stolen_id, &new].into_iter();
            labels.map(|label| records.may_report(&other.host, label)).collect::<Result<Vec<_>>>()
        });
        assert_eq!(allowed.unwrap(), [false, false, true]);
    }
}
