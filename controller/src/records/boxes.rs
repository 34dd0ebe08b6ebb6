//! Box records.

use std::collections::BTreeSet;
use std::net::IpAddr;

use anyhow::{Context, Result};
use bb_box_protocol::api::{BoxEnrolment, BoxRef, BoxState, ThreadOnBox};
use bb_box_protocol::host::stored;
use bb_box_protocol::model::{
    BackendId, BoxId, BoxLabel, BoxName, Failure, HostName, Owner, SnapshotId, SnapshotName, Taker,
};
use bb_box_protocol::wire::link::OutsideRollback;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Records;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct BoxRecord {
    pub label: BoxLabel,
    pub host: HostName,
    pub backend: BackendId,
    pub state: BoxState,
    /// When it came into that state.
    pub since: Timestamp,
    pub address: Option<IpAddr>,
    /// Why it is failed or held.
    pub problem: Option<String>,
    /// When it lately had to be started again without being asked.
    #[serde(default)]
    pub revived_at: Vec<Timestamp>,
    /// It was made while the identity reset was off for its backend, and has had no marker yet.
    #[serde(default)]
    pub unmarked: bool,
    /// When it last took itself for a copy, which a box of our own should never do.
    pub reset_at: Option<Timestamp>,
    /// Those that its log has told of, while its provider still lists them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub outside_rollbacks: Vec<OutsideRollback>,
    #[serde(default)]
    pub in_bb: InBb,
    pub last_restore: Option<LastRestore>,
    /// The snapshots that its present state descends from, nearest first.
    #[serde(default)]
    pub lineage: Vec<SnapshotId>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LastRestore {
    pub at: Timestamp,
    pub to: SnapshotName,
    pub by: Taker,
    pub undo: Option<SnapshotId>,
}

/// What BB last said of a box.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct InBb {
    /// Its ID as a BB machine.
    pub machine: Option<String>,
    pub threads: Vec<ThreadOnBox>,
    pub terminals: u32,
    pub has_had_threads: bool,
    /// Asked for by name, whatever `general.enrol` says.
    pub enrol_asked: bool,
    /// The enrolment that is under way.
    pub enrolling: Option<BoxEnrolment>,
    /// Why the last one failed. None is tried again unasked.
    pub failure: Option<String>,
    /// BB is removing its machine, and it goes too once it answers.
    pub removal_waits: bool,
}

impl BoxRecord {
    pub fn new(label: BoxLabel, host: HostName, backend: BackendId, state: BoxState) -> Self {
        let since = label.created_at;
        Self {
            label,
            host,
            backend,
            state,
            since,
            address: None,
            problem: None,
            revived_at: Vec::new(),
            unmarked: false,
            reset_at: None,
            outside_rollbacks: Vec::new(),
            in_bb: InBb::default(),
            last_restore: None,
            lineage: Vec::new(),
        }
    }

    pub fn id(&self) -> &BoxId {
        &self.label.id
    }

    /// Whether BB Box made it to build or try an image. Its snapshot is then a build.
    pub fn is_for_build(&self) -> bool {
        self.label.owner == Owner::Build
    }

    pub fn enter(&mut self, state: BoxState, now: Timestamp) {
        (self.state, self.since, self.problem) = (state, now, None);
    }

    /// How to name the box on a command line.
    pub fn argument(&self) -> String {
        match &self.label.owner {
            Owner::Spare | Owner::Build => self.label.id.to_string(),
            Owner::Thread(thread) => format!("{} --thread {thread}", self.label.name),
            Owner::Person => self.label.name.to_string(),
        }
    }
}

fn owner_column(owner: &Owner) -> &str {
    match owner {
        Owner::Person => "",
        Owner::Thread(thread) => thread.as_str(),
        Owner::Spare => "(spare)",
        Owner::Build => "(build)",
    }
}

impl Records<'_> {
    pub fn save_box(&self, record: &BoxRecord) -> Result<()> {
        let BoxLabel { id, owner, name, .. } = &record.label;
        self.execute(
            "INSERT INTO boxes VALUES (?1, ?2, ?3, ?4, ?5, ?6) ON CONFLICT DO UPDATE SET owner = ?2, name = ?3, released = ?4, record = ?5, host = ?6",
            (id.as_str(), owner_column(owner), name.as_str(), record.state == BoxState::Released, stored::encode(record)?, record.host.as_str()),
        )
    }

    pub fn box_if_any(&self, id: &str) -> Result<Option<BoxRecord>> {
        Ok(self.select("SELECT record FROM boxes WHERE id = ?", [id])?.pop())
    }

    pub fn get_box(&self, id: &BoxId) -> Result<BoxRecord> {
        self.box_if_any(id.as_str())?.with_context(|| format!("the box {id} has no record"))
    }

    /// Released ones too, oldest first.
    pub fn all_boxes(&self) -> Result<Vec<BoxRecord>> {
        self.select("SELECT record FROM boxes ORDER BY rowid", [])
    }

    pub fn live_boxes(&self) -> Result<Vec<BoxRecord>> {
        self.select("SELECT record FROM boxes WHERE released = 0 ORDER BY rowid", [])
    }

    /// Released ones too, oldest first.
    pub fn boxes_on(&self, host: &HostName) -> Result<Vec<BoxRecord>> {
        self.select("SELECT record FROM boxes WHERE host = ? ORDER BY rowid", [host.as_str()])
    }

    pub fn live_boxes_on(&self, host: &HostName) -> Result<Vec<BoxRecord>> {
        self.select(
            "SELECT record FROM boxes WHERE host = ? AND released = 0 ORDER BY rowid",
            [host.as_str()],
        )
    }

    pub fn live_boxes_of(&self, owner: &Owner) -> Result<Vec<BoxRecord>> {
        self.select(
            "SELECT record FROM boxes WHERE owner = ? AND NOT released ORDER BY rowid",
            [owner_column(owner)],
        )
    }

    /// Those that count against a fork of this box: its host's, its owner's and the person's.
    pub fn live_boxes_beside(&self, source: &BoxRecord) -> Result<Vec<BoxRecord>> {
        self.select(
            "SELECT record FROM boxes WHERE (host = ? OR owner IN (?, ?)) AND NOT released",
            [source.host.as_str(), owner_column(&source.label.owner), owner_column(&Owner::Person)],
        )
    }

    pub fn hosts_with_live_boxes(&self) -> Result<BTreeSet<HostName>> {
        let mut statement =
            self.0.prepare_cached("SELECT DISTINCT host FROM boxes WHERE NOT released")?;
        statement.query_and_then([], |row| Ok(row.get_ref(0)?.as_str()?.parse()?))?.collect()
    }

    /// The live box of this name first, then released ones from the newest.
    pub fn boxes_named(&self, owner: &Owner, name: &str) -> Result<Vec<BoxRecord>> {
        self.select(
            "SELECT record FROM boxes WHERE owner = ? AND name = ? ORDER BY released, rowid DESC",
            [owner_column(owner), name],
        )
    }

    pub fn name_is_taken(&self, owner: &Owner, name: &BoxName) -> Result<bool> {
        let mut statement = self
            .0
            .prepare_cached("SELECT 1 FROM boxes WHERE owner = ? AND name = ? AND NOT released")?;
        Ok(statement.exists([owner_column(owner), name.as_str()])?)
    }

    /// Whoever owns them.
    pub fn live_boxes_named(&self, name: &str) -> Result<Vec<BoxRecord>> {
        self.select("SELECT record FROM boxes WHERE name = ? AND released = 0", [name])
    }

    /// An ID wins over a name. Of several boxes that have had a name the newest is meant, unless a
    /// snapshot's ID picks another. A snapshot's name never does: it could be an older box's only copy.
    pub fn find_box_with(&self, wanted: &BoxRef, snapshot: Option<&str>) -> Result<BoxRecord> {
        if let Some(found) = self.box_if_any(&wanted.name)? {
            return Ok(found);
        }
        let named = self.boxes_named(&wanted.thread.clone().into(), &wanted.name)?;
        let snapshot = snapshot
            .and_then(|id| id.parse().ok())
            .map_or(Ok(None), |id| self.snapshot_if_any(&id))?;
        let has_it = |record: &&BoxRecord| {
            snapshot.as_ref().is_some_and(|snapshot| snapshot.label.source.id == *record.id())
        };
        if let Some(found) = named.iter().find(has_it).or(named.first()) {
            return Ok(found.clone());
        }
        let name: String = wanted.name.chars().take(64).collect();
        let place = wanted
            .thread
            .as_ref()
            .map_or("among your machines".to_owned(), |thread| format!("in the thread {thread}"));
        let others: Vec<BoxRecord> = self
            .select("SELECT record FROM boxes WHERE name = ? ORDER BY released LIMIT 1", [&name])?;
        let next = match others.first() {
            Some(other) => format!("Another owner has one. Name it as `{}`.", other.argument()),
            None => "See the boxes with `bb-box list --all`.".to_owned(),
        };
        Err(Failure::not_found(format!("there is no box \"{name}\" {place}"), next).into())
    }

    /// Removes a released box's record and log, unless it still has snapshots.
    pub fn forget_box_if_released_before(&self, id: &BoxId, time: Timestamp) -> Result<()> {
        let record = self.get_box(id)?;
        if record.state == BoxState::Released
            && record.since < time
            && self.snapshots_of(id)?.is_empty()
        {
            self.forget_box(id)?;
        }
        Ok(())
    }

    pub fn forget_box(&self, id: &BoxId) -> Result<()> {
        self.execute("DELETE FROM snapshots WHERE box = ?", [id.as_str()])?;
        self.execute("DELETE FROM log WHERE box = ?", [id.as_str()])?;
        self.execute("DELETE FROM boxes WHERE id = ?", [id.as_str()])
    }
}
