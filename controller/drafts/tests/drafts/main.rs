//! What drafts say. No draft runs here: `tests/drafts` at the top runs them, in a box.
#![expect(clippy::unwrap_used, reason = "a panic is how a test fails")]

mod bad_input;
mod formats;
mod samples;

use std::collections::BTreeMap;
use std::io::Write;
use std::process::{Command, Stdio};

use bb_box_drafts::{Draft, Project, Sources};

const DEV: &str = ".devcontainer/devcontainer.json";

/// A draft that bash can parse.
struct Checked(Draft);

fn project(files: &[(&str, impl AsRef<[u8]>)]) -> BTreeMap<String, Vec<u8>> {
    files.iter().map(|(path, text)| ((*path).to_owned(), text.as_ref().to_vec())).collect()
}

fn draft(files: &[(&str, &str)]) -> Checked {
    draft_of(&project(files))
}

fn draft_of(project: &dyn Project) -> Checked {
    checked(&Sources { project: Some(project), ..Sources::default() })
}

fn checked(sources: &Sources) -> Checked {
    let draft = bb_box_drafts::draft(sources).unwrap();
    let mut bash = Command::new("bash")
        .arg("-n")
        .stdin(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    bash.stdin.take().unwrap().write_all(draft.script.as_bytes()).unwrap();
    let parsed = bash.wait_with_output().unwrap();
    assert!(parsed.status.success() && parsed.stderr.is_empty(), "{parsed:?}\n{}", draft.script);
    Checked(draft)
}

impl Checked {
    fn code(&self) -> String {
        self.0
            .script
            .lines()
            .filter(|line| !line.starts_with('#'))
            .flat_map(|line| [line, "\n"])
            .collect()
    }

    /// Asserts that its code has these, in this order.
    #[track_caller]
    fn has(&self, texts: &[&str]) -> &Self {
        let code = self.code();
        texts.iter().fold(code.as_str(), |rest, text| {
            assert!(rest.contains(text), "no {text:?} in its place:\n{}", self.0.script);
            rest.split_once(text).unwrap().1
        });
        self
    }

    #[track_caller]
    fn lacks(&self, text: &str) -> &Self {
        assert!(!self.code().contains(text), "{text:?} is in:\n{}", self.0.script);
        self
    }

    #[track_caller]
    fn lists(&self, file: &str, what: &str, why: &str) -> &Self {
        let is_listed =
            self.0.left.iter().any(|left| {
                left.file == file && left.what.contains(what) && left.why.contains(why)
            });
        assert!(is_listed, "no {file}, {what:?}, {why:?} in {:#?}", self.0.left);
        self
    }

    /// It is listed, and is not in the code.
    #[track_caller]
    fn leaves(&self, file: &str, what: &str, why: &str) -> &Self {
        self.lists(file, what, why).lacks(what)
    }
}
