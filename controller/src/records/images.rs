//! What is built of each image, and which project each thread works in. All of it can be lost: builds
//! are made again, and front ends name the project at each call.

use anyhow::Result;
use bb_box_protocol::api::{BuildOutcome, SnapshotState};
use bb_box_protocol::host::stored;
use bb_box_protocol::model::{
    BackendId, HostName, ImageName, ImageRecord, Project, SnapshotId, ThreadName,
};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Records;

/// An image of one kind on one backend of one host.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Slot {
    pub host: HostName,
    pub backend: BackendId,
    pub image: ImageName,
    pub kind: String,
    /// When it was first used or built.
    pub since: Timestamp,
    /// When its last two boxes started, the older first.
    pub uses: Vec<Timestamp>,
    pub build: Option<Build>,
    pub last: Option<Attempt>,
}

/// A snapshot of a finalized build box, which has passed its checks.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Build {
    pub snapshot: SnapshotId,
    pub record: ImageRecord,
    /// The ID of the backend's own image, under it.
    pub root: Option<String>,
    /// How long its trial box took to start.
    pub ready_millis: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Attempt {
    /// A digest of all that it depended on.
    pub inputs: String,
    /// Whether what stopped it was no fault of the image.
    pub was_interrupted: bool,
    pub outcome: BuildOutcome,
}

impl Slot {
    fn key(&self) -> [&str; 4] {
        [self.host.as_str(), self.backend.as_str(), self.image.as_str(), &self.kind]
    }
}

impl Records<'_> {
    /// A build whose snapshot its host has lost is left out.
    pub fn slots_on(&self, host: &HostName, backend: &BackendId) -> Result<Vec<Slot>> {
        let mut slots: Vec<Slot> = self.select(
            "SELECT record FROM image_slots WHERE host = ? AND backend = ?",
            [host.as_str(), backend.as_str()],
        )?;
        for slot in &mut slots {
            let Some(build) = &slot.build else { continue };
            let is_there = self.snapshot_if_any(&build.snapshot)?.is_some_and(|snapshot| {
                snapshot.state == SnapshotState::Ready && snapshot.missing_since.is_none()
            });
            slot.build.take_if(|_| !is_there);
        }
        Ok(slots)
    }

    /// The slot as it is recorded, or else a new one.
    pub fn slot(
        &self,
        (host, backend): (&HostName, &BackendId),
        image: &ImageName,
        kind: &str,
        now: Timestamp,
    ) -> Result<Slot> {
        let new = Slot {
            host: host.clone(),
            backend: backend.clone(),
            image: image.clone(),
            kind: kind.to_owned(),
            since: now,
            uses: Vec::new(),
            build: None,
            last: None,
        };
        let sql =
            "SELECT record FROM image_slots WHERE (host, backend, image, kind) = (?, ?, ?, ?)";
        Ok(self.select(sql, new.key())?.pop().unwrap_or(new))
    }

    pub fn save_slot(&self, slot: &Slot) -> Result<()> {
        let [host, backend, image, kind] = slot.key();
        self.execute(
            "REPLACE INTO image_slots VALUES (?, ?, ?, ?, ?)",
            [host, backend, image, kind, &stored::encode(slot)?],
        )
    }

    pub fn remove_slot(&self, slot: &Slot) -> Result<()> {
        let sql = "DELETE FROM image_slots WHERE (host, backend, image, kind) = (?, ?, ?, ?)";
        self.execute(sql, slot.key())
    }

    pub fn project_of(&self, thread: &ThreadName) -> Result<Option<Project>> {
        let sql = "SELECT record FROM thread_projects WHERE thread = ?";
        Ok(self.select(sql, [thread.as_str()])?.pop())
    }

    pub fn save_project(&self, thread: &ThreadName, project: Option<&Project>) -> Result<()> {
        match project {
            Some(project) => self.execute(
                "REPLACE INTO thread_projects VALUES (?, ?)",
                [thread.as_str(), &stored::encode(project)?],
            ),
            None => self.execute("DELETE FROM thread_projects WHERE thread = ?", [thread.as_str()]),
        }
    }

    pub fn last_refresh(&self) -> Result<Option<Timestamp>> {
        Ok(self.select("SELECT record FROM image_refresh", [])?.pop())
    }

    pub fn note_refresh(&self, now: Timestamp) -> Result<()> {
        self.execute("REPLACE INTO image_refresh VALUES (0, ?)", [stored::encode(&now)?])
    }
}
