//! Readings of what makes a box one machine and not another.

use std::fmt;
use std::net::IpAddr;

use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};

/// The version of the identity reset in this build's guest program.
pub const RESET_VERSION: u32 = 10;

/// Something read from a guest, or why it could not be read.
pub type Item<T> = Result<T, String>;

/// A SHA-256, in hex.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Digest(String);

impl Digest {
    pub fn of(bytes: impl AsRef<[u8]>) -> Self {
        Self(hex::encode(Sha256::digest(bytes)))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

/// What a boot decided about the box's identity.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display, strum::EnumString,
)]
#[strum(serialize_all = "lowercase")]
pub enum Verdict {
    /// No check has run.
    None,
    Off,
    /// The box has never had a marker.
    Unarmed,
    Kept,
    /// It cannot tell yet, and has removed nothing.
    Unknown,
    Reset,
    Failed,
}

impl Verdict {
    pub fn is_decided(self) -> bool {
        !matches!(self, Self::None | Self::Unknown)
    }

    /// Whether the network and the box's own services may start.
    pub fn lets_box_run(self) -> bool {
        matches!(self, Self::Off | Self::Unarmed | Self::Kept | Self::Reset)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum MarkerState {
    Missing,
    Unreadable,
    Matches,
    Differs,
    /// It matches but names no box: a reset wrote it, and the box is not handed over yet.
    Incomplete,
}

/// What `bb-box-identity status` prints.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ResetStatus {
    pub version: u32,
    pub enabled: bool,
    pub boot: Verdict,
    pub marker: MarkerState,
    pub armed: bool,
    pub pending: bool,
    pub marker_box: Option<String>,
    pub source: Option<String>,
}

impl fmt::Display for ResetStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let word = |yes: bool| if yes { "yes" } else { "no" };
        writeln!(f, "version={}", self.version)?;
        writeln!(f, "enabled={}", word(self.enabled))?;
        writeln!(f, "boot={}", self.boot)?;
        writeln!(f, "marker={}", self.marker)?;
        writeln!(f, "armed={}", word(self.armed))?;
        writeln!(f, "pending={}", word(self.pending))?;
        writeln!(f, "box={}", self.marker_box.as_deref().unwrap_or_default())?;
        writeln!(f, "source={}", self.source.as_deref().unwrap_or_default())
    }
}

/// Digests of what a fork must not share with its source.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Fingerprints {
    pub machine_id: Option<Digest>,
    pub host_keys: Vec<Digest>,
    /// `None` where the box's address is not given by DHCP.
    pub dhcp_client_id: Option<Digest>,
}

/// Whether a snapshot can be forked.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum ForkSafety {
    Safe { reset_version: u32, fingerprints: Fingerprints },
    Unsafe { why: String },
}

/// Which of the things that a reset removes are on a disk.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Remains {
    pub bb_credentials: bool,
    pub access_file: bool,
    pub tailnet_node: bool,
    /// Someone was logged in before the reset had removed them, which only macOS allows.
    #[serde(default)]
    pub raced_by_login: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct IdentityReading {
    pub status: ResetStatus,
    /// Whether the marker names this guest's cards and no others.
    pub marker_is_own: bool,
    pub fingerprints: Item<Fingerprints>,
    pub remains: Item<Remains>,
    pub addresses: Item<Vec<IpAddr>>,
}

impl ForkSafety {
    /// A copy of a disk in this state is sure to reset, and can be checked afterwards.
    pub fn judge(status: &ResetStatus, fingerprints: Item<Fingerprints>) -> Self {
        let why = match fingerprints {
            _ if !status.enabled => "its identity reset was off".to_owned(),
            _ if !status.armed => "its identity reset was not armed".to_owned(),
            _ if status.pending => "an identity reset was unfinished".to_owned(),
            _ if status.marker != MarkerState::Matches => {
                format!("its identity marker read as \"{}\"", status.marker)
            }
            _ if !matches!(status.boot, Verdict::Kept | Verdict::Unarmed | Verdict::Reset) => {
                format!("its identity check at boot said \"{}\"", status.boot)
            }
            Err(why) => why,
            Ok(fingerprints) => return Self::Safe { reset_version: status.version, fingerprints },
        };
        Self::Unsafe { why }
    }
}
