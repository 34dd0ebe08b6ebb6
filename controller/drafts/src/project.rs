//! How a draft reaches a project's files.

use std::collections::{BTreeMap, BTreeSet};

use crate::Drafter;

pub const FILE_LIMIT: usize = 512 << 10;

/// Paths start from the project's top, and have no `.` or `..` in them.
pub trait Project {
    /// `None` if there is no such file.
    fn read(&self, path: &str) -> Result<Option<Vec<u8>>, Unreadable>;
    /// The names in a folder. The top is `""`.
    fn list(&self, folder: &str) -> BTreeSet<String>;
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum Unreadable {
    #[error("it is larger than {} KiB", FILE_LIMIT >> 10)]
    TooLarge,
    #[error("{0}")]
    Other(String),
}

impl Project for BTreeMap<String, Vec<u8>> {
    fn read(&self, path: &str) -> Result<Option<Vec<u8>>, Unreadable> {
        Ok(self.get(path).cloned())
    }

    fn list(&self, folder: &str) -> BTreeSet<String> {
        let prefix = if folder.is_empty() { String::new() } else { format!("{folder}/") };
        let inside = self.keys().filter_map(|path| path.strip_prefix(&prefix)?.split('/').next());
        inside.map(str::to_owned).collect()
    }
}

/// The path that `relative` means in `folder`, unless that is outside the project.
pub fn resolve(folder: &str, relative: &str) -> Option<String> {
    if relative.starts_with('/') {
        return None;
    }
    let mut parts = Vec::new();
    for part in folder.split('/').chain(relative.split('/')) {
        match part {
            "" | "." => {}
            ".." => drop(parts.pop()?),
            part => parts.push(part),
        }
    }
    Some(parts.join("/"))
}

/// A path in the form that a `Project` takes, unless it leads outside.
pub fn plain_path(path: &str) -> Option<String> {
    resolve("", path)
}

pub fn folder_of(path: &str) -> &str {
    path.rsplit_once('/').map_or("", |(folder, _)| folder)
}

impl Drafter<'_> {
    /// A file that is there but cannot be read is listed.
    pub fn read(&mut self, path: &str) -> Option<String> {
        self.read_or_list(path).flatten()
    }

    /// The file that `from` names as `relative` to `folder`: its path and text.
    pub fn read_named(
        &mut self,
        from: &str,
        folder: &str,
        relative: &str,
    ) -> Option<(String, String)> {
        let why = match resolve(folder, relative) {
            Some(path) => match self.read_or_list(&path)? {
                Some(text) => return Some((path, text)),
                None => format!("The project has no file {path}."),
            },
            None => "It is outside the project, and a draft reads nothing there.".to_owned(),
        };
        self.script.begin(crate::Part::Unread, from);
        self.script.leave(relative, why);
        None
    }

    pub fn has(&self, path: &str) -> bool {
        !matches!(self.project.read(path), Ok(None))
    }

    fn read_or_list(&mut self, path: &str) -> Option<Option<String>> {
        let error = match self.project.read(path) {
            Ok(Some(bytes)) if bytes.len() > FILE_LIMIT => Unreadable::TooLarge,
            Ok(bytes) => return Some(bytes.as_deref().map(decode)),
            Err(error) => error,
        };
        self.script.leave_file(path, format!("It was not read: {error}."));
        None
    }
}

/// Bad bytes do no harm in a comment, and the script takes no code that has them.
fn decode(bytes: &[u8]) -> String {
    encoding_rs::UTF_8.decode(bytes).0.replace("\r\n", "\n").replace('\r', "\n")
}
