//! Names that people choose.

use std::fmt::{self, Write};

use serde::{Deserialize, Serialize};

use super::{Failure, checked_text};

/// Shows untrusted text on one line, with all that could steer a terminal escaped.
pub struct Printable<'a>(pub &'a str);

pub(super) fn is_unprintable(letter: char) -> bool {
    let reorders = matches!(letter, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    letter.is_control() || reorders
}

impl Printable<'_> {
    /// A file's text, which keeps its newlines and tabs.
    pub fn lines(text: &str) -> String {
        let parts = text.split_inclusive(['\n', '\t']).map(|part| {
            let words = part.trim_end_matches(['\n', '\t']);
            format!("{}{}", Printable(words), &part[words.len()..])
        });
        parts.collect()
    }
}

impl fmt::Display for Printable<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.chars().try_for_each(|letter| {
            if is_unprintable(letter) {
                write!(f, "{}", letter.escape_default())
            } else {
                f.write_char(letter)
            }
        })
    }
}

pub(super) fn check_hostname(what: &str, text: &str) -> Result<(), Failure> {
    let allowed = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-';
    let problem = if !text.starts_with(|first: char| first.is_ascii_lowercase()) {
        "must start with a lower-case letter"
    } else if !text.bytes().all(allowed) {
        "may hold only lower-case letters, digits and hyphens"
    } else if text.len() > 32 {
        "may have at most 32 characters"
    } else if text.ends_with('-') {
        "may not end in a hyphen"
    } else {
        return Ok(());
    };
    Err(Failure::usage(format!("a {what}'s name {problem}"), "Choose one like amber-fox."))
}

checked_text!(
    /// Also the box's hostname.
    BoxName,
    |text| check_hostname("box", text)
);
checked_text!(HostName, |text| check_hostname("host", text));
checked_text!(BackendId, |text| text
    .splitn(2, ':')
    .try_for_each(|part| check_hostname("backend", part)));

checked_text!(ThreadName, |text| {
    let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
    if (1..=64).contains(&text.len()) && text.bytes().all(allowed) {
        return Ok(());
    }
    Err(Failure::usage(
        "a thread's name is 1 to 64 letters, digits, dots, hyphens and underscores",
        "Choose one like fix-login.",
    ))
});

checked_text!(
    /// Any text. `Display` escapes control characters; `as_str` gives it as typed.
    SnapshotName,
    |text| match text.chars().count() {
        _ if text.trim().is_empty() => Err(Failure::usage(
            "a snapshot's name cannot be blank",
            "Give a name, or leave it out to name the snapshot after the time.",
        )),
        length if length > SnapshotName::LIMIT => Err(Failure::usage(
            format!("a snapshot's name may have at most 60 characters, and this has {length}"),
            "Shorten it, and put the rest in a note.",
        )),
        _ => Ok(()),
    }
);

impl SnapshotName {
    const LIMIT: usize = 60;

    /// This name, or the first of "name (2)", "name (3)"… that is free, cut to fit the limit.
    pub fn made_unique(self, is_taken: impl Fn(&Self) -> bool) -> Self {
        let mut candidate = self.clone();
        let mut number = 1;
        while is_taken(&candidate) {
            number += 1;
            let suffix = format!(" ({number})");
            let stem: String = self.0.chars().take(Self::LIMIT - suffix.len()).collect();
            candidate = Self(stem + &suffix);
        }
        candidate
    }
}

checked_text!(Note, |text| match text.len() {
    0..=1024 => Ok(()),
    length => Err(Failure::usage(
        format!("a note may have at most 1,024 bytes, and this has {length}"),
        "Shorten it.",
    )),
});

/// Who holds a box.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Owner {
    /// The box is one of "your machines".
    Person,
    Thread(ThreadName),
    /// Nobody yet: the box was made ahead, for an acquire to claim.
    Spare,
    /// BB Box itself, which builds or tries an image in it.
    Build,
}

impl Owner {
    pub fn thread(&self) -> Option<&ThreadName> {
        match self {
            Self::Person | Self::Spare | Self::Build => None,
            Self::Thread(thread) => Some(thread),
        }
    }
}

impl From<Option<ThreadName>> for Owner {
    fn from(thread: Option<ThreadName>) -> Self {
        thread.map_or(Self::Person, Self::Thread)
    }
}

checked_text!(
    /// It names an environment variable and a file.
    SecretName,
    |text| {
        let is_word = text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        let starts_well = text.bytes().next().is_some_and(|byte| !byte.is_ascii_digit());
        let is_taken = ["HOME", "LOGNAME", "PATH", "SHELL", "USER", "BB_THREAD_ID"].contains(&text)
            || text.starts_with("BB_BOX_");
        // The text is not repeated, as it may be NAME=value.
        let why = match (is_word && starts_well && text.len() <= 64, is_taken) {
            (true, false) => return Ok(()),
            (true, true) => "BB Box sets a variable of that name itself",
            _ => "a secret's name is up to 64 letters, digits and underscores, with no digit first",
        };
        Err(Failure::usage(why, "Choose a name such as API_TOKEN."))
    }
);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn box_names_follow_the_rule() {
        for good in ["a", "amber-fox", "a1", &"a".repeat(32)] {
            assert!(good.parse::<BoxName>().is_ok(), "{good}");
        }
        for bad in ["", "1a", "Amber", "a_b", "a-", "a b", "é", &"a".repeat(33)] {
            assert!(bad.parse::<BoxName>().is_err(), "{bad}");
        }
    }

    #[test]
    fn a_snapshot_name_is_measured_in_characters() {
        assert!("雪".repeat(60).parse::<SnapshotName>().is_ok());
        assert!("a".repeat(61).parse::<SnapshotName>().is_err());
    }

    #[test]
    fn a_repeated_name_is_numbered_within_the_limit() {
        let name: SnapshotName = "雪".repeat(60).parse().unwrap();
        let second = name.clone().made_unique(|other| *other == name);
        let third = name.clone().made_unique(|other| [&name, &second].contains(&other));
        assert_eq!(second.as_str(), "雪".repeat(56) + " (2)");
        assert_eq!(third.as_str(), "雪".repeat(56) + " (3)");
    }

    #[test]
    fn printing_escapes_what_steers_a_terminal() {
        assert_eq!(Printable("é\x1b[2J\n\u{202e}").to_string(), r"é\u{1b}[2J\n\u{202e}");
    }
}
