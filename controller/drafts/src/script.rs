//! The script as it grows. Files are read in one order, and their parts run in another.

use std::collections::{BTreeMap, BTreeSet};

use crate::shell::{self, Value};
use crate::{Draft, Left, TooLarge};

/// What an image's script may hold.
pub const SCRIPT_LIMIT: usize = 256 << 10;
pub const PROFILE: &str = "/etc/profile.d/bb-box-project.sh";
/// The script's comment has the rest.
const WHAT_LIMIT: usize = 400;

const OPENING: &str = "#!/bin/bash
# A draft by `bb-box image draft`. It runs as root in a new box, which has no checkout and no credentials.
set -euo pipefail
export DEBIAN_FRONTEND=noninteractive
";

const AS_BOX: &str = r#"
as_box() {
    (cd /home/box && runuser -u box -- env -u RUSTUP_HOME -u CARGO_HOME \
        PATH="/home/box/.local/bin:/home/box/.cargo/bin:/home/box/.nix-profile/bin:$PATH" "$@")
}
"#;

/// The shell's and the login's own variables, which a profile must not change.
const RESERVED: [&str; 10] =
    ["BASHOPTS", "EUID", "HOME", "IFS", "LOGNAME", "PPID", "PWD", "SHELLOPTS", "UID", "USER"];

/// In the order in which they run.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Part {
    #[default]
    Unread,
    Packages,
    Dockerfile,
    Tools,
    /// A Dockerfile whose base image has a language, which its steps may call.
    DockerfileOnTools,
    Features,
    ToolsFinished,
    Variables,
    Nix,
    Commands,
    Rest,
    Outline,
}

#[derive(Default)]
pub struct Script {
    /// Each part's text, and the file that its last heading names.
    parts: BTreeMap<Part, (String, String)>,
    part: Part,
    file: String,
    with_code: BTreeSet<Part>,
    uses_as_box: bool,
    size: usize,
    left: Vec<Left>,
}

impl Script {
    /// What follows belongs to this part, and comes from this file.
    pub fn begin(&mut self, part: Part, file: &str) {
        (self.part, self.file) = (part, shell::printable(file).replace('\n', " "));
    }

    fn push(&mut self, text: &str) {
        self.size += text.len();
        if self.size > SCRIPT_LIMIT {
            return;
        }
        let (body, heading) = self.parts.entry(self.part).or_default();
        if *heading != self.file {
            heading.clone_from(&self.file);
            *body += &format!("\n# --- From {heading}\n");
        }
        *body += text;
    }

    pub fn code(&mut self, code: impl AsRef<str>) {
        let code = code.as_ref();
        if is_garbled(code) {
            return self.leave(code, GARBLED);
        }
        self.with_code.insert(self.part);
        self.push(&format!("{code}\n"));
    }

    /// `command` is quoted already.
    pub fn as_box(&mut self, command: &str) -> String {
        self.uses_as_box = true;
        format!("as_box {command}")
    }

    pub fn code_as_box(&mut self, command: impl AsRef<str>) {
        let code = self.as_box(command.as_ref());
        self.code(code);
    }

    pub fn note(&mut self, text: &str) {
        self.push(&shell::comment(" ", text));
    }

    pub fn leave(&mut self, what: impl AsRef<str>, why: impl AsRef<str>) {
        let (what, why) = (what.as_ref(), why.as_ref());
        self.note(&format!("LEFT: {why}"));
        self.push(&shell::comment("   ", what));
        self.list(what, why);
    }

    /// For something that stays in the script, below this.
    pub fn doubt(&mut self, what: &str, why: &str) {
        self.note(&format!("CHECK: {why}"));
        self.list(what, why);
    }

    fn list(&mut self, what: &str, why: &str) {
        if self.size <= SCRIPT_LIMIT {
            let mut letters = what.chars();
            let start: String = letters.by_ref().take(WHAT_LIMIT).collect();
            let what = shell::printable(&start) + letters.next().map_or("", |_| "…");
            self.left.push(Left {
                file: self.file.clone(),
                what,
                why: shell::printable(why).replace('\n', " "),
            });
        }
    }

    /// A whole file that is not drafted.
    pub fn leave_file(&mut self, file: &str, why: impl AsRef<str>) {
        self.begin(Part::Unread, file);
        self.leave(file, why);
    }

    pub fn broken(&mut self, file: &str, Broken { line, why }: Broken) {
        self.begin(Part::Unread, file);
        let why = format!("It is broken at line {line}: {}.", why.trim().trim_end_matches('.'));
        self.leave(format!("{file}:{line}"), why + " Mend it, and draft again.");
    }

    /// Sets variables in each login shell. `None` unsets one.
    pub fn export(&mut self, variables: impl IntoIterator<Item = (String, Option<Value>)>) {
        let mut lines = String::new();
        for (name, value) in variables {
            let line = match &value {
                Some(value) => format!("export {name}={}\n", value.quoted()),
                None => format!("unset {name}\n"),
            };
            if !shell::is_name(&name) {
                self.leave(name, "A shell cannot set a variable of this name.");
            } else if RESERVED.contains(&name.as_str()) {
                self.leave(line.trim_end(), "The box user's login sets this variable.");
            } else if is_garbled(&line) {
                self.leave(line.trim_end(), GARBLED);
            } else {
                lines += &line;
            }
        }
        if !lines.is_empty() {
            self.code(shell::with_input(&format!("cat >>{PROFILE}"), &lines));
        }
    }

    pub fn has_code(&self) -> bool {
        !self.with_code.is_empty()
    }

    pub fn has_code_in(&self, part: Part) -> bool {
        self.with_code.contains(&part)
    }

    pub fn finish(self) -> Result<Draft, TooLarge> {
        let mut script = OPENING.to_owned() + if self.uses_as_box { AS_BOX } else { "" };
        script.extend(self.parts.into_values().map(|(body, _)| body));
        if self.size.max(script.len()) > SCRIPT_LIMIT {
            return Err(TooLarge);
        }
        Ok(Draft { script, left: self.left })
    }
}

const GARBLED: &str = "It holds a NUL, or bytes that are not UTF-8. Save the file as UTF-8.";

fn is_garbled(text: &str) -> bool {
    text.contains(['\0', '\u{fffd}'])
}

/// Where a file breaks its format's rules.
pub struct Broken {
    pub line: usize,
    pub why: String,
}

impl Broken {
    pub fn at(text: &str, offset: usize, why: impl ToString) -> Self {
        let breaks = text.trim_end().bytes().take(offset).filter(|byte| *byte == b'\n');
        Self { line: breaks.count() + 1, why: why.to_string() }
    }
}
