//! Images: a script on the standard image, and what is known of each build of one.

use std::collections::BTreeMap;
use std::fmt;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::name::check_hostname;
use super::{Digest, Failure, SnapshotId, checked_text};

/// The version of what BB Box expects of an image.
pub const IMAGE_CONTRACT: u32 = 1;

/// Where an image holds its [`ImageRecord`].
pub const IMAGE_RECORD: &str = "/usr/share/bb-box/image.json";

checked_text!(ImageName, |text| check_hostname("project image", text));

impl ImageName {
    pub fn standard() -> Self {
        Self("standard".to_owned())
    }

    pub fn is_standard(&self) -> bool {
        *self == Self::standard()
    }
}

impl Default for ImageName {
    fn default() -> Self {
        Self::standard()
    }
}

checked_text!(
    /// A BB project's ID, or the path of a git repository.
    Project,
    |text| match text.len() {
        1..=4096 => Ok(()),
        _ => Err(Failure::usage(
            "a project is 1 to 4,096 bytes",
            "Give a BB project's ID or a repository's folder.",
        )),
    }
);

impl Project {
    /// What stands for it in a label, which is short and which providers show.
    pub fn digest(&self) -> Digest {
        Digest::of(&self.0)
    }

    pub fn is_folder(&self) -> bool {
        self.0.starts_with('/')
    }
}

/// A script's text, with Unix line ends and nothing before its `#!`, however it was saved.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(inline)]
pub struct Script(String);

impl Script {
    pub const LIMIT: usize = 256 << 10;

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn sha256(&self) -> String {
        Digest::of(&self.0).as_str().to_owned()
    }

    pub fn too_large() -> Failure {
        let next = "Have the script download what is large.";
        Failure::usage("a script may have at most 256 KiB", next)
    }
}

impl TryFrom<String> for Script {
    type Error = Failure;

    fn try_from(text: String) -> Result<Self, Failure> {
        if text.len() > Self::LIMIT {
            return Err(Self::too_large());
        }
        // Each hop reads it again and must get the same, or no build would match its script's digest.
        let text = text.trim_start_matches('\u{feff}');
        let start = text.trim_start();
        let text = if start.starts_with("#!") { start } else { text };
        let lines: Vec<_> = match text.contains('\n') {
            true => text.split('\n').map(|line| line.trim_end_matches('\r')).collect(),
            false => text.split('\r').collect(),
        };
        let text = lines.join("\n");
        if text.contains('\0') {
            return Err(Failure::usage("a script cannot hold a NUL", "Save it as UTF-8 text."));
        }
        if text.trim().is_empty() {
            let next = "Get one to start from with `bb-box image draft`.";
            return Err(Failure::usage("a script cannot be empty", next));
        }
        Ok(Self(text))
    }
}

/// A script to run as root in a new box.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Layer {
    /// Whose it is: an image's name or a kind's.
    pub of: String,
    pub script: Script,
    pub seconds: u32,
}

/// A kind whose standard image is another kind's with a script on top.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct KindLayer {
    pub on: String,
    pub script: String,
    /// Run as the box user in the trial box of each of the kind's builds.
    pub check: Option<String>,
}

/// What a box started from. The default is its backend's own image.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct BoxImage {
    pub name: ImageName,
    /// The build that its disk was made from. With `at_start` it is one of the standard image.
    pub build: Option<SnapshotId>,
    #[schemars(with = "Option<String>")]
    pub built: Option<Timestamp>,
    /// Whether the image's script ran in the box itself.
    pub at_start: bool,
}

impl fmt::Display for BoxImage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.built {
            _ if self.at_start => write!(f, "{}, set up at start", self.name),
            Some(built) => write!(f, "{}, built {}", self.name, built.strftime("%-d %B")),
            None => self.name.fmt(f),
        }
    }
}

/// What an image says of itself. A guest wrote it, so none of its text is trusted.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ImageRecord {
    pub contract: u32,
    pub image: String,
    pub kind: String,
    pub arch: String,
    pub build: String,
    #[schemars(with = "String")]
    pub built: Timestamp,
    /// The build that it was made on.
    pub base: Option<String>,
    pub os: String,
    /// When its packages were last brought up to date.
    pub apt_snapshot: Option<String>,
    /// Of a standard build: the SHA-256 of the pins and the script that made it.
    pub pins: Option<String>,
    /// The SHA-256 of BB's host app.
    pub bb_app: Option<String>,
    /// Each with its version.
    pub tools: BTreeMap<String, String>,
    /// Each with why it could not be installed.
    pub missing_tools: BTreeMap<String, String>,
    pub layer: Option<LayerRecord>,
    #[serde(rename = "sizeGiB")]
    pub size_gib: f64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct LayerRecord {
    pub sha256: String,
    pub seconds: u64,
}

/// The image that a backend makes Linux guests from by itself. Every build rests on it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BaseImage {
    /// Changes when the person gives the backend another, which ends the builds made on this one.
    pub id: String,
    /// To an image that the person supplied as the standard one, nothing is added unasked.
    pub wants_first_build: bool,
    pub record: BaseRecord,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum BaseRecord {
    /// The image is not there yet, or cannot be read without starting it.
    Unread,
    Missing,
    Found(Box<ImageRecord>),
}

impl BaseImage {
    /// One that the person made, and that the backend does not look into.
    pub fn given(id: impl Into<String>) -> Self {
        Self { id: id.into(), wants_first_build: false, record: BaseRecord::Unread }
    }

    /// One that only a standard build gives its tools.
    pub fn bare(id: impl Into<String>) -> Self {
        Self { wants_first_build: true, ..Self::given(id) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_script_is_the_same_however_it_was_saved() {
        let read = |text: &str| Script::try_from(text.to_owned());
        for saved in [
            "\u{feff}#!/bin/sh\r\ntrue\r\n",
            "#!/bin/sh\r\r\ntrue\r\r\n",
            "#!/bin/sh\rtrue\r",
            "\r\n #!/bin/sh\ntrue\n",
        ] {
            assert_eq!(read(saved).unwrap().as_str(), "#!/bin/sh\ntrue\n", "{saved:?}");
        }
        assert!(read(&"#".repeat(Script::LIMIT)).is_ok());
        for bad in [" \r\n", "a\0b", &"#".repeat(Script::LIMIT + 1)] {
            assert!(read(bad).is_err());
        }
    }
}
