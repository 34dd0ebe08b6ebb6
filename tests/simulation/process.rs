//! A controller or an agent that can be killed.
//!
//! Its tasks cannot be taken off the shared runtime, so a kill cuts them off: their link and their
//! backend never answer again, and the next process gets a copy of the files as they were at that
//! instant, with the write-ahead log unmerged as after a real kill.

use std::fs;
use std::path::{Path, PathBuf};

use tempfile::TempDir;
use tokio_util::sync::CancellationToken;

pub struct Process<T> {
    pub program: T,
    pub killed: CancellationToken,
}

/// Runs the work until the token is cancelled, and not one step further.
pub async fn unless<T>(token: &CancellationToken, work: impl Future<Output = T>) -> Option<T> {
    tokio::select! {
        biased;
        () = token.cancelled() => None,
        done = work => Some(done),
    }
}

/// A state folder, in memory where the machine allows, as every commit waits for its disk.
pub struct Folder(TempDir);

impl Folder {
    pub fn new() -> Self {
        let prefix = "bb-box-simulation-";
        let folder = TempDir::with_prefix_in(prefix, "/dev/shm");
        Self(folder.or_else(|_| TempDir::with_prefix(prefix)).unwrap())
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    pub fn remove_files(&self, prefix: &str) {
        for entry in fs::read_dir(self.path()).unwrap().map(Result::unwrap) {
            if entry.file_name().to_string_lossy().starts_with(prefix) {
                fs::remove_file(entry.path()).unwrap();
            }
        }
    }

    pub fn copy(&self) -> Self {
        let copy = Self::new();
        copy_into(self.path(), copy.path().to_owned());
        copy
    }
}

fn copy_into(from: &Path, to: PathBuf) {
    fs::create_dir_all(&to).unwrap();
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        if entry.file_type().unwrap().is_dir() {
            copy_into(&entry.path(), to.join(entry.file_name()));
        } else {
            fs::copy(entry.path(), to.join(entry.file_name())).unwrap();
        }
    }
}
