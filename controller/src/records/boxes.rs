//! Box records.

use std::net::IpAddr;

use anyhow::{Context, Result};
use bb_box_protocol::api::{BoxRef, BoxState};
use bb_box_protocol::host::stored;
use bb_box_protocol::model::{BackendId, BoxId, BoxLabel, BoxName, Failure, HostName, Owner};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Records;

#[derive(Clone, Debug, Serialize, Deserialize)]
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
    /// When it last took itself for a copy, which a box of our own should never do.
    pub reset_at: Option<Timestamp>,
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
            reset_at: None,
        }
    }

    pub fn id(&self) -> &BoxId {
        &self.label.id
    }

    pub fn enter(&mut self, state: BoxState, now: Timestamp) {
        (self.state, self.since, self.problem) = (state, now, None);
    }

    /// How to name the box on a command line.
    pub fn argument(&self) -> String {
        match self.label.owner.thread() {
            Some(thread) => format!("{} --thread {thread}", self.label.name),
            None => self.label.name.to_string(),
        }
    }
}

fn owner_column(owner: &Owner) -> &str {
    owner.thread().map_or("", |thread| thread.as_str())
}

impl Records<'_> {
    pub fn save_box(&self, record: &BoxRecord) -> Result<()> {
        let BoxLabel { id, owner, name, .. } = &record.label;
        self.execute(
            "INSERT INTO boxes VALUES (?1, ?2, ?3, ?4, ?5) ON CONFLICT DO UPDATE SET owner = ?2, name = ?3, released = ?4, record = ?5",
            (id.as_str(), owner_column(owner), name.as_str(), record.state == BoxState::Released, stored::encode(record)?),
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
        self.select("SELECT record FROM boxes WHERE NOT released ORDER BY rowid", [])
    }

    /// The live box of this name, or else the one released last.
    fn box_named(&self, owner: &Owner, name: &str) -> Result<Option<BoxRecord>> {
        let sql = "SELECT record FROM boxes WHERE owner = ? AND name = ? ORDER BY released, rowid DESC LIMIT 1";
        Ok(self.select(sql, [owner_column(owner), name])?.pop())
    }

    pub fn name_is_taken(&self, owner: &Owner, name: &BoxName) -> Result<bool> {
        Ok(self
            .box_named(owner, name.as_str())?
            .is_some_and(|record| record.state != BoxState::Released))
    }

    /// An ID wins over a name, so that no name can stand in front of another box.
    pub fn find_box(&self, wanted: &BoxRef) -> Result<BoxRecord> {
        let by_id = self.box_if_any(&wanted.name)?;
        if let Some(found) = by_id.map_or_else(
            || self.box_named(&wanted.thread.clone().into(), &wanted.name),
            |found| Ok(Some(found)),
        )? {
            return Ok(found);
        }
        let name: String = wanted.name.chars().take(64).collect();
        let place = wanted
            .thread
            .as_ref()
            .map_or("among your machines".to_owned(), |thread| format!("in the thread {thread}"));
        let next = match self.live_boxes()?.iter().find(|other| other.label.name.as_str() == name) {
            Some(other) => format!("Another owner has one. Name it as `{}`.", other.argument()),
            None => "See the boxes with `bb-box list --all`.".to_owned(),
        };
        Err(Failure::not_found(format!("there is no box \"{name}\" {place}"), next).into())
    }
}
