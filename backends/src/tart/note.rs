//! What we write into a VM's folder and into a snapshot's. Tart ignores both.

use std::fmt;
use std::net::IpAddr;

use bb_box_protocol::model::{
    BackendId, BoxLabel, Capture, ForkSafety, OperationId, Size, SnapshotLabel,
};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::vm::Os;

/// It moves with the folder, so a restore changes disk and note in one step.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Note {
    /// Two backends of one install may share a Mac.
    pub backend: BackendId,
    pub label: BoxLabel,
    pub wanted: Wanted,
    pub admitted: bool,
    pub address: Option<IpAddr>,
    /// It was cloned from an image, and still has that image's SSH host keys.
    pub is_new: bool,
    /// Tart's files may have another size than the label.
    pub is_resizing: bool,
    pub memory: Memory,
    /// The disk that goes with the saved memory.
    pub resumes_from: Option<Mark>,
    /// What its last run began under, and so what that run's memory is saved under.
    pub platform: Option<Platform>,
    pub reading: Option<Reading>,
    /// The restore that put this folder in the VM's place.
    pub restore: Option<OperationId>,
    pub warm: Option<Warmth>,
}

impl Note {
    /// By its kind, so that a VM whose configuration is damaged can still be restored.
    pub fn os(&self) -> Os {
        if self.label.kind == Os::Darwin.kind() { Os::Darwin } else { Os::Linux }
    }

    pub fn new(backend: &BackendId, label: BoxLabel) -> Self {
        Self {
            backend: backend.clone(),
            label,
            wanted: Wanted::Off,
            admitted: false,
            address: None,
            is_new: false,
            is_resizing: false,
            memory: Memory::None,
            resumes_from: None,
            platform: None,
            reading: None,
            restore: None,
            warm: None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Wanted {
    Running,
    /// Stopped for a restore. It keeps its place among the running macOS guests.
    Paused,
    Off,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Memory {
    None,
    /// The next start must resume it.
    Saved,
    /// A start has failed and said so. The next may boot from the disk.
    DidNotResume,
}

/// Saved memory resumes only under the one that saved it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Platform {
    pub macos_build: String,
    pub tart: String,
}

impl fmt::Display for Platform {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "macOS build {} and Tart {}", self.macos_build, self.tart)
    }
}

/// The identity as it was read just before our own stop.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Reading {
    pub fork_safety: ForkSafety,
    /// Why the disk may lack writes that only the saved memory has.
    pub unflushed: Option<String>,
    /// `None` until the stop has ended.
    pub mark: Option<Mark>,
}

impl Reading {
    pub fn of(capture: &Capture, mark: Option<Mark>) -> Self {
        let Capture { fork_safety, unflushed, .. } = capture.clone();
        Self { fork_safety, unflushed, mark }
    }
}

/// Changes whenever one of the files is written or replaced.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Mark(pub String);

/// What a VM that was made ahead was made from.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Warmth {
    pub image: String,
    pub asked: Size,
    /// `None` until it has booted and stopped.
    pub ready_at: Option<Timestamp>,
}

/// A snapshot's label file.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Saved {
    pub backend: BackendId,
    pub label: SnapshotLabel,
    pub capture: Capture,
    /// As in the VM's note.
    pub is_new: bool,
    /// What its memory was saved under, if that is known.
    pub platform: Option<Platform>,
}
