//! Which project a call is made in. Under BB the plugin says; without it, it is the git repository.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use bb_box_protocol::api::SetProject;
use bb_box_protocol::model::{Failure, FailureKind, Project};

use crate::client::Client;

/// The top of the checkout that holds a folder.
pub fn checkout_of(folder: &Path) -> Option<PathBuf> {
    let folder = folder.canonicalize().ok()?;
    folder.ancestors().find(|top| top.join(".git").exists()).map(Path::to_owned)
}

/// Where a linked worktree's repository is. A submodule has no `commondir`, and is its own project.
fn main_checkout(top: &Path) -> Option<PathBuf> {
    let link = fs::read_to_string(top.join(".git")).ok()?;
    let own = top.join(link.strip_prefix("gitdir:")?.trim());
    let common = own.join(fs::read_to_string(own.join("commondir")).ok()?.trim());
    let common = common.canonicalize().ok()?;
    Some(if common.ends_with(".git") { common.parent()?.to_owned() } else { common })
}

fn repository_of(folder: &Path) -> Option<Project> {
    let top = checkout_of(folder)?;
    main_checkout(&top).unwrap_or(top).to_string_lossy().parse().ok()
}

pub fn of(folder: &Path) -> Option<Project> {
    let of_bb = std::env::var("BB_PROJECT_ID").ok().and_then(|id| id.parse().ok());
    of_bb.or_else(|| repository_of(folder))
}

/// A folder in a repository, or a BB project's ID.
pub fn parse(text: &str) -> Result<Project, Failure> {
    let is_path = text.contains('/') || Path::new(text).is_dir();
    let no_repository = || {
        Failure::usage("that is no folder of a git repository", "Give one, or a BB project's ID.")
    };
    if is_path { repository_of(Path::new(text)).ok_or_else(no_repository) } else { text.parse() }
}

impl Client {
    /// The project of a call from this folder. An agent's is told to the controller first, with the
    /// person's credential. With a thread's own credential it stays what the person made it.
    pub async fn enter_project(&self, folder: &Path) -> Result<Option<Project>> {
        let (mut as_person, project) = (self.clone(), of(folder));
        let Some(thread) = as_person.agent_of.take() else { return Ok(project) };
        match as_person.call(&SetProject { thread, project }).await.map_err(Failure::from) {
            Err(failure) if failure.kind != FailureKind::Refused => Err(failure.into()),
            _ => Ok(None),
        }
    }
}
