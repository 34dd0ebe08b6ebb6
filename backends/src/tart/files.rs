//! The filesystem calls that snapshots rest on. None of them ever copies data.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

use anyhow::{Context, Result};
use bb_box_protocol::host::home::if_present;
use bb_box_protocol::host::stored;
use rustix::fs::{CWD, RenameFlags};
use serde::Serialize;

/// Fails where the filesystem cannot share the data, as across volumes. `to` must not exist, and
/// survives a power cut only after [`flush`].
pub fn clone(from: &Path, to: &Path) -> Result<()> {
    let shared = File::open(from).and_then(|from| share(&from, to));
    shared.with_context(|| format!("cannot clone {} to {}", from.display(), to.display()))
}

/// Hands the folder's files to the drive, all at once so that they share the filesystem's commit.
pub fn flush(folder: &Path) -> Result<()> {
    let one = |name: &String| anyhow::Ok(rustix::fs::fsync(File::open(folder.join(name))?)?);
    let names = names_in(folder)?;
    let all = std::thread::scope(|scope| {
        let start = |name| std::thread::Builder::new().spawn_scoped(scope, move || one(name));
        let threads = names.iter().map(start).collect::<io::Result<Vec<_>>>()?;
        threads.into_iter().try_for_each(|thread| thread.join().ok().context("it was cut off")?)
    });
    all.with_context(|| format!("cannot flush {}", folder.display()))
}

#[cfg(target_os = "macos")]
pub fn share(from: &File, to: &Path) -> io::Result<()> {
    Ok(rustix::fs::fclonefileat(from, CWD, to, rustix::fs::CloneFlags::empty())?)
}

#[cfg(target_os = "linux")]
pub fn share(from: &File, to: &Path) -> io::Result<()> {
    let shared = rustix::fs::ioctl_ficlone(File::create_new(to)?, from);
    shared.or_else(|error| fs::remove_file(to).and(Err(error.into())))
}

/// Swaps two folders in one step.
pub fn exchange(one: &Path, other: &Path) -> Result<()> {
    rustix::fs::renameat_with(CWD, one, CWD, other, RenameFlags::EXCHANGE)
        .with_context(|| format!("cannot exchange {} and {}", one.display(), other.display()))?;
    settle(other.parent().context("it has no folder")?)
}

/// Gives a finished folder its name, which nothing else may have.
pub fn publish(from: &Path, to: &Path) -> Result<()> {
    rustix::fs::renameat_with(CWD, from, CWD, to, RenameFlags::NOREPLACE)
        .with_context(|| format!("cannot rename {} to {}", from.display(), to.display()))?;
    settle(to.parent().context("it has no folder")?)
}

/// Replaces a file in one step. It survives a power cut after the next [`settle`].
pub fn save(path: &Path, value: &impl Serialize) -> Result<()> {
    let save = || -> Result<()> {
        let new = path.with_extension("new");
        let mut file = File::create(&new)?;
        file.write_all(stored::encode(value)?.as_bytes())?;
        rustix::fs::fsync(file)?;
        Ok(fs::rename(new, path)?)
    };
    save().with_context(|| format!("cannot write {}", path.display()))
}

/// On a Mac this empties the drive's own cache, which is slow and which a plain fsync does not do.
pub fn settle(folder: &Path) -> Result<()> {
    Ok(File::open(folder)?.sync_all()?)
}

pub fn remove_file(path: &Path) -> Result<()> {
    if_present(fs::remove_file(path)).map(drop).with_context(|| cannot_delete(path))
}

pub fn remove_folder(path: &Path) -> Result<()> {
    if_present(fs::remove_dir_all(path)).map(drop).with_context(|| cannot_delete(path))
}

fn cannot_delete(path: &Path) -> String {
    format!("cannot delete {}", path.display())
}

/// The names in a folder. A missing folder has none.
pub fn names_in(folder: &Path) -> Result<Vec<String>> {
    let list = || -> io::Result<Vec<String>> {
        let entries = if_present(fs::read_dir(folder))?.into_iter().flatten();
        entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
    };
    list().with_context(|| format!("cannot list {}", folder.display()))
}
