//! The state folder, `BB_BOX_HOME`.

use std::fs;
use std::io::Write;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::database;
use crate::model::Failure;

pub const VARIABLE: &str = "BB_BOX_HOME";

#[derive(Clone, Debug)]
pub struct Home(PathBuf);

impl Home {
    pub fn at(path: &Path) -> Result<Self> {
        Ok(Self(std::path::absolute(path)?))
    }

    pub fn from_environment() -> Result<Self> {
        let set = |name: &str| {
            std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
        };
        let state =
            || set("XDG_STATE_HOME").or_else(|| Some(std::env::home_dir()?.join(".local/state")));
        let path = set(VARIABLE).or_else(|| Some(state()?.join("bb-box")));
        Self::at(&path.context("neither BB_BOX_HOME nor HOME is set")?)
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn database(&self) -> PathBuf {
        self.0.join("snapshots.db")
    }

    /// What the controller keeps outside the database: the install's ID, CA and configuration.
    pub fn controller(&self) -> PathBuf {
        self.0.join("controller")
    }

    /// Where a client finds the controller, with the person's credential.
    pub fn client_file(&self) -> PathBuf {
        self.controller().join("client.json")
    }

    /// The enrolment that the controller makes for the agent beside it.
    pub fn local_enrolment(&self) -> PathBuf {
        self.controller().join("local-agent.json")
    }

    /// Present if the controller is on another machine, or is a service.
    pub fn login_file(&self) -> PathBuf {
        self.0.join("login.json")
    }

    /// Those of the controller's files that are there. The home may hold other things too.
    pub fn controller_files(&self) -> Result<Vec<PathBuf>> {
        let mut files = database::damaged_files(&self.database())?;
        files.extend(database::files(&self.database()).into_iter().filter(|file| file.exists()));
        files.extend(Some(self.controller()).filter(|it| it.join("install.json").exists()));
        Ok(files)
    }

    pub fn remove_controller_files(&self) -> Result<()> {
        for file in self.controller_files()? {
            if file.is_dir() { fs::remove_dir_all(file) } else { fs::remove_file(file) }?;
        }
        Ok(())
    }

    /// All that the agent keeps. Only the agent's user can enter it.
    pub fn agent(&self) -> PathBuf {
        self.0.join("agent")
    }
}

/// Makes a folder that only its owner can enter.
pub fn create_private_folder(path: &Path) -> Result<()> {
    let made = fs::DirBuilder::new().recursive(true).mode(0o700).create(path);
    made.with_context(|| format!("cannot make the folder {}", path.display()))
}

/// Makes a private folder that a purge may delete whole. `marker` is the first file that goes in it.
pub fn claim_folder(path: &Path, marker: &Path) -> Result<()> {
    create_private_folder(path)?;
    // A write that was cut short leaves one of these.
    let is_foreign =
        |entry: fs::DirEntry| !entry.file_name().as_encoded_bytes().starts_with(b".tmp");
    if !marker.exists() && fs::read_dir(path)?.flatten().any(is_foreign) {
        let message = format!(
            "{} holds files, and not BB Box's {}",
            path.display(),
            marker.file_name().unwrap_or_default().display()
        );
        return Err(Failure::refused(
            message,
            "Set BB_BOX_HOME to a folder of its own. If this is one, put back a backup.",
        )
        .into());
    }
    Ok(())
}

/// Replaces a file with mode 0600. A power cut leaves the old content or the new.
pub fn write_private(path: &Path, content: &[u8]) -> Result<()> {
    let write = || -> Result<()> {
        // So that a start needs no space on a full disk.
        if fs::read(path).is_ok_and(|old| old == content) {
            return Ok(());
        }
        let folder = path.parent().context("it has no folder")?;
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        file.write_all(content)?;
        file.as_file().sync_all()?;
        file.persist(path)?;
        Ok(fs::File::open(folder)?.sync_all()?)
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

/// Treats "not found" as `None`, for reads of what may be absent and removals that may be repeats.
pub fn if_present<T>(result: std::io::Result<T>) -> std::io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}
