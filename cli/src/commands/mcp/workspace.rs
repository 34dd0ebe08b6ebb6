//! The folder that an agent's copies and drafts stay inside.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use bb_box_drafts::{Folder, Project};
use bb_box_protocol::api::{BoxRef, Destination, Direction, ExportSnapshot, Found, ListFiles};
use bb_box_protocol::archive::name_of;
use bb_box_protocol::host::home::Home;
use bb_box_protocol::model::{BoxId, Digest, DiskPath, Failure, SnapshotId, ThreadName};

use crate::client::Client;
use crate::transfer;

pub struct Workspace {
    root: PathBuf,
    home: Home,
    /// A copy out of a box can make links, so none may run between another's check and its work.
    one_at_a_time: tokio::sync::Mutex<()>,
}

/// Resolves every link, in a path whose last parts need not exist yet.
fn resolved(path: &Path) -> Option<PathBuf> {
    let existing = path.ancestors().find(|ancestor| ancestor.symlink_metadata().is_ok())?;
    let rest = path.strip_prefix(existing).ok()?;
    let is_plain = rest.components().all(|part| matches!(part, Component::Normal(_)));
    Some(
        existing
            .canonicalize()
            .ok()
            .filter(|_| is_plain)?
            .components()
            .chain(rest.components())
            .collect(),
    )
}

impl Workspace {
    pub fn at(path: &Path) -> Result<Self> {
        let root =
            path.canonicalize().with_context(|| format!("cannot enter the workspace {path:?}"))?;
        Ok(Self { root, home: Home::from_environment()?, one_at_a_time: Default::default() })
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// The folder's name and a digest of its path, so that namesakes share no box and no secret.
    pub fn thread_name(&self) -> Result<ThreadName, Failure> {
        let name = self.root.file_name().unwrap_or_default().to_string_lossy();
        let words = name
            .split(|letter: char| !letter.is_ascii_alphanumeric() && !"._".contains(letter))
            .filter(|word| !word.is_empty());
        let stem = words.flat_map(|word| word.chars().chain(['-'])).take(56);
        let digest = Digest::of(self.root.as_os_str().as_encoded_bytes());
        stem.chain(digest.as_str().chars().take(8)).collect::<String>().parse()
    }

    fn confine(&self, path: &Path) -> Result<PathBuf, Failure> {
        let inside =
            resolved(path).filter(|real| real.starts_with(&self.root)).ok_or_else(|| {
                Failure::refused(
                    format!("{path:?} leads outside the workspace {:?}", self.root),
                    "Use a path inside it. Links count for where they lead.",
                )
            })?;
        let home = resolved(self.home.path()).unwrap_or_else(|| self.home.path().to_owned());
        if inside.starts_with(&home) || home.starts_with(&inside) {
            let message = format!("a copy of {path:?} would reach into BB Box's own folder");
            return Err(Failure::refused(message, "Name a file or a folder apart from it."));
        }
        Ok(inside)
    }

    /// What is at each path of a project in the workspace.
    pub async fn read(
        &self,
        folder: &str,
        paths: BTreeSet<String>,
    ) -> Result<Vec<(String, Option<Found>)>> {
        let _turn = self.one_at_a_time.lock().await;
        let top = self
            .root
            .join(folder)
            .canonicalize()
            .ok()
            .filter(|top| top.starts_with(&self.root) && top.is_dir());
        let top = top.ok_or_else(|| {
            let message = format!("{folder:?} is not a folder in the workspace {:?}", self.root);
            Failure::refused(message, "Name the project's top folder, or give `files`.")
        })?;
        let project = Folder::open(&top)?;
        let find = |path: &str| {
            if path.ends_with('/') {
                return Some(Found::Folder { names: project.list(path) });
            }
            let bytes = project.read(path).map_err(|error| error.to_string()).transpose()?;
            let is_ours = |_| "it is in BB Box's own folder".to_owned();
            Some(
                match bytes
                    .and_then(|bytes| self.confine(&top.join(path)).map(|_| bytes).map_err(is_ours))
                {
                    Ok(bytes) => Found::Bytes { base64: BASE64_STANDARD.encode(bytes) },
                    Err(refused) => Found::Refused { refused },
                },
            )
        };
        Ok(paths.iter().map(|path| (path.clone(), find(path))).collect())
    }

    /// Returns a notice for each thing that was left out.
    pub async fn copy(
        &self,
        client: &Client,
        id: &BoxId,
        direction: Direction,
        in_box: &str,
        local: &str,
    ) -> Result<Vec<String>> {
        let _turn = self.one_at_a_time.lock().await;
        let (r#box, path) = (BoxRef { name: id.to_string(), thread: None }, self.root.join(local));
        if direction == Direction::ToBox {
            return transfer::upload(client, r#box, &self.confine(&path)?, name_of(local), in_box)
                .await;
        }
        let target = self.target_for(local, name_of(in_box).as_ref())?;
        transfer::download(client, r#box, in_box, target).await.map(|()| Vec::new())
    }

    /// Copies `path` out of a snapshot, or without one exports it.
    pub async fn fetch(
        &self,
        client: &Client,
        id: &BoxId,
        snapshot: &SnapshotId,
        path: Option<DiskPath>,
        local: &str,
    ) -> Result<()> {
        let _turn = self.one_at_a_time.lock().await;
        let (r#box, snapshot) =
            (BoxRef { name: id.to_string(), thread: None }, snapshot.to_string());
        let Some(path) = path else {
            let target = self.confine(&self.root.join(local))?;
            return transfer::export(client, ExportSnapshot { r#box, snapshot }, &target)
                .await
                .map(drop);
        };
        let target = self.target_for(local, path.name())?;
        transfer::get(client, ListFiles { r#box, snapshot, path }, target).await
    }

    pub async fn import(&self, client: &Client, local: &str, to: &Destination) -> Result<()> {
        let _turn = self.one_at_a_time.lock().await;
        transfer::import(client, &self.confine(&self.root.join(local))?, to).await.map(drop)
    }

    /// Where a copy of something called `name` may go.
    fn target_for(&self, local: &str, name: &OsStr) -> Result<PathBuf> {
        let path = self.root.join(local);
        let into_folder = path.is_dir() || local.ends_with('/');
        let top = self.confine(&if into_folder { path.join(name) } else { path.clone() })?;
        // The slash keeps a folder that does not exist yet a folder.
        let target = if into_folder {
            resolved(&path).context("the folder has gone")?.join("")
        } else {
            top
        };
        if into_folder && !target.starts_with(&self.root) {
            self.confine(&target)?;
        }
        Ok(target)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_folder_gives_a_thread_name_of_its_own() {
        let name = |folder: &str| {
            let home = Home::at(Path::new("/nowhere")).unwrap();
            let workspace =
                Workspace { root: folder.into(), home, one_at_a_time: Default::default() };
            workspace.thread_name().unwrap().to_string()
        };
        assert!(name("/src/my_app.rs").starts_with("my_app.rs-"));
        assert_ne!(name("/ours/app"), name("/theirs/app"));
        assert!(name("/src/My App (old)").starts_with("My-App-old-"));
        assert_ne!(name("/src/雪"), name("/src/雨"));
        assert_eq!((name("/").len(), name(&"a".repeat(99)).len()), (8, 64));
    }
}
