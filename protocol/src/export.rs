//! An exported snapshot. It is three zstd frames, of which `tar --zstd` sees only the second:
//!
//! 1. Skippable: the line `bb-box snapshot 1`, then the [`Manifest`] as JSON.
//! 2. The disk, as a pax archive.
//! 3. Skippable: the SHA-256 of all before it.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::host::stored;
use crate::model::{BoxName, Failure, Note, Size, SnapshotName};

const SKIPPABLE: [u8; 4] = 0x184d_2a5b_u32.to_le_bytes();
const FORMAT: &str = "bb-box snapshot ";
const VERSION: u32 = 1;
const MANIFEST_LIMIT: u32 = 64 << 10;

/// How many bytes open a skippable frame.
pub const OPENING: usize = 8;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Manifest {
    pub name: SnapshotName,
    pub note: Option<Note>,
    pub taken_at: Timestamp,
    pub box_name: BoxName,
    pub kind: String,
    pub size: Size,
    /// Such as `x86_64`. The host fills it in.
    pub architecture: String,
    pub unflushed: Option<String>,
}

pub fn skippable_frame(content: &[u8]) -> anyhow::Result<Vec<u8>> {
    Ok([&SKIPPABLE, &u32::try_from(content.len())?.to_le_bytes(), content].concat())
}

pub fn not_an_export() -> Failure {
    Failure::refused(
        "the file is not an exported snapshot, or its start is damaged",
        "Give a file that `bb-box snapshot export` wrote.",
    )
}

impl Manifest {
    pub fn frame(&self) -> anyhow::Result<Vec<u8>> {
        skippable_frame(format!("{FORMAT}{VERSION}\n{}", serde_json::to_string(self)?).as_bytes())
    }

    /// How many bytes of the first frame follow its opening.
    pub fn length(opening: [u8; OPENING]) -> Result<usize, Failure> {
        let length = opening.strip_prefix(&SKIPPABLE).and_then(|rest| rest.try_into().ok());
        let length = length.map(u32::from_le_bytes).filter(|length| *length <= MANIFEST_LIMIT);
        length.map(|length| length as usize).ok_or_else(not_an_export)
    }

    pub fn parse(content: &[u8]) -> Result<Self, Failure> {
        let text = str::from_utf8(content).ok().and_then(|text| text.strip_prefix(FORMAT));
        let (version, json) =
            text.and_then(|text| text.split_once('\n')).ok_or_else(not_an_export)?;
        if version.parse::<u32>().map_err(|_| not_an_export())? > VERSION {
            return Err(stored::written_by_newer().during("the export cannot be read"));
        }
        serde_json::from_str(json).map_err(|_| not_an_export())
    }
}
