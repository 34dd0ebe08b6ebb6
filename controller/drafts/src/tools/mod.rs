//! Packages, languages and tools. Several files may ask for the same one, so they are gathered first.

mod mise;
mod mise_toml;
mod rust;
mod version_files;

use std::collections::{BTreeMap, BTreeSet};

pub use self::mise::is_well_known;
pub use self::rust::Toolchain;
pub use self::version_files::node_version;
use crate::Drafter;
use crate::script::{Broken, Part, Script};
use crate::shell;

#[derive(Default)]
pub struct Tools {
    /// By the file that needs them.
    packages: BTreeMap<String, BTreeSet<String>>,
    mise: mise::Wanted,
    /// Each with its file. The first is the default.
    rust: Vec<(String, Toolchain)>,
}

pub fn read(cx: &mut Drafter) {
    rust::read(cx);
    mise_toml::read(cx);
    version_files::read(cx);
}

impl Tools {
    pub fn need_packages(&mut self, file: &str, names: &[&str]) {
        for name in names {
            self.packages.entry(file.to_owned()).or_default().insert((*name).to_owned());
        }
    }

    /// For a language that a file needs at no particular version, or that its base image happens to have.
    pub fn want_unless_pinned(
        &mut self,
        script: &mut Script,
        file: &str,
        name: &str,
        version: &str,
    ) {
        if self.mise.has(name) || (name == "rust" && !self.rust.is_empty()) {
            script.note(&format!(
                "{name} is installed at the version that the project asks for elsewhere."
            ));
        } else if name == "rust" {
            self.want_rust(script, file, Toolchain::minimal(version));
        } else {
            self.want(script, file, name, version);
        }
    }

    pub fn write(mut self, script: &mut Script) {
        self.add_what_mise_needs(script);
        for (index, (file, names)) in self.packages.iter().enumerate() {
            script.begin(Part::Packages, file);
            if index == 0 {
                script.code("apt-get update");
            }
            script
                .code(format!("apt-get install -y --no-install-recommends {}", shell::join(names)));
        }
        let as_root = [Part::DockerfileOnTools, Part::Features];
        let for_root = as_root.into_iter().any(|part| script.has_code_in(part));
        rust::write(&self.rust, script, for_root);
        self.mise.write(script, for_root);
    }
}

/// Whether a name or version from a file can be passed on: it is no option, and no template of mise's.
fn is_plain(word: &str) -> bool {
    let is_odd =
        |letter: char| letter.is_whitespace() || letter.is_control() || "{}".contains(letter);
    !word.is_empty() && word.len() < 256 && !word.starts_with('-') && !word.contains(is_odd)
}

fn parse_toml<T: serde::de::DeserializeOwned>(text: &str) -> Result<T, Broken> {
    toml::from_str(text).map_err(|error| {
        Broken::at(text, error.span().map_or(0, |span| span.start), error.message())
    })
}

/// Each line that says something, by its number, without its comment.
fn statements(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let lines = text.lines().map(|line| line.split('#').next().unwrap_or_default().trim());
    (1..).zip(lines).filter(|(_, line)| !line.is_empty())
}
