//! A path on a box's disk. Its names may hold any bytes, and it is always shown as text.

use std::ffi::OsStr;
use std::fmt::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::Failure;
use super::name::is_unprintable;

const HOME: &str = "/home/box";
const LONGEST: usize = 4096;

/// A path in a box. A relative one starts from /home/box. `\xff` stands for a byte that is not text.
#[derive(
    Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, schemars::JsonSchema,
)]
#[serde(try_from = "String", into = "String")]
#[schemars(inline, with = "String")]
pub struct DiskPath(PathBuf);

/// The byte that an escape at the start stands for. Names such as systemd's `a\x2db` hold none.
fn escaped_byte(bytes: &[u8]) -> Option<u8> {
    let mut byte = [0];
    hex::decode_to_slice(bytes.strip_prefix(br"\x")?.get(..2)?, &mut byte).ok()?;
    matches!(byte[0], 1..b' ' | b'\\' | 0x7f..).then_some(byte[0])
}

fn escape(path: &Path, is_hidden: fn(char) -> bool) -> String {
    let mut text = String::new();
    let hide = |text: &mut String, bytes: &[u8]| {
        bytes.iter().for_each(|byte| _ = write!(text, r"\x{byte:02x}"));
    };
    for chunk in path.as_os_str().as_bytes().utf8_chunks() {
        for (place, letter) in chunk.valid().char_indices() {
            let rest = &chunk.valid().as_bytes()[place..];
            if is_hidden(letter) || escaped_byte(rest).is_some() {
                hide(&mut text, &rest[..letter.len_utf8()]);
            } else {
                text.push(letter);
            }
        }
        hide(&mut text, chunk.invalid());
    }
    text
}

impl DiskPath {
    /// From the top of the disk. `..` leads no higher than that.
    pub fn new(path: impl AsRef<Path>) -> Self {
        let mut plain = PathBuf::from("/");
        for part in path.as_ref().components() {
            match part {
                Component::Normal(name) => plain.push(name),
                Component::ParentDir => drop(plain.pop()),
                _ => {}
            }
        }
        Self(plain)
    }

    pub fn as_path(&self) -> &Path {
        &self.0
    }

    /// Its last part, which the top of the disk lacks.
    pub fn name(&self) -> &OsStr {
        self.0.file_name().unwrap_or_default()
    }

    /// Any path, such as a link's target, as a terminal can show it.
    pub fn show(path: &Path) -> String {
        escape(path, is_unprintable)
    }
}

impl Default for DiskPath {
    fn default() -> Self {
        Self::new("/")
    }
}

impl FromStr for DiskPath {
    type Err = Failure;

    fn from_str(text: &str) -> Result<Self, Failure> {
        let text = if text == "~" { "" } else { text.strip_prefix("~/").unwrap_or(text) };
        let (mut rest, mut bytes) = (text.as_bytes(), Vec::new());
        while let Some(first) = rest.first() {
            let (byte, length) = escaped_byte(rest).map_or((*first, 1), |byte| (byte, 4));
            bytes.push(byte);
            rest = &rest[length..];
        }
        if bytes.len() > LONGEST || bytes.contains(&0) {
            return Err(Failure::usage(
                format!("a path may have at most {LONGEST} bytes, and no NUL"),
                "Give it as `bb-box snapshot files` shows it.",
            ));
        }
        Ok(Self::new(Path::new(HOME).join(OsStr::from_bytes(&bytes))))
    }
}

impl TryFrom<String> for DiskPath {
    type Error = Failure;

    fn try_from(text: String) -> Result<Self, Failure> {
        text.parse()
    }
}

impl From<DiskPath> for String {
    fn from(path: DiskPath) -> Self {
        escape(&path.0, |_| false)
    }
}

impl fmt::Display for DiskPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&Self::show(&self.0))
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::seq::IndexedRandom;
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn a_typed_path_is_made_plain() {
        let shown = ["a/./b/", "~", "~/a", "/../../etc", "../x", r"/a\x2db"]
            .map(|text| text.parse::<DiskPath>().unwrap().to_string());
        assert_eq!(
            shown,
            ["/home/box/a/b", "/home/box", "/home/box/a", "/etc", "/home/x", r"/a\x2db"]
        );
    }

    #[test]
    fn any_name_reads_back_from_both_of_its_texts() {
        let parts: [&[u8]; 9] =
            [b"\\", b"x", b"5c", b"ff", b"\xff", b"\n", b"\x1b", b"\xe2\x80\xae", b"\xc3"];
        let mut rng = StdRng::seed_from_u64(1);
        for _ in 0..5_000 {
            let name: Vec<u8> = (0..rng.random_range(1..8))
                .flat_map(|_| parts.choose(&mut rng).unwrap().to_vec())
                .collect();
            let path = DiskPath::new(OsStr::from_bytes(&name));
            assert!(!path.to_string().contains(is_unprintable));
            for text in [path.to_string(), path.clone().into()] {
                assert_eq!(text.parse(), Ok(path.clone()));
            }
        }
    }
}
