//! How `copy` carries a file or folder: a tar stream whose paths all start with [`TOP`].
//!
//! The sender may be hostile. The receiver chooses where the top goes and writes nowhere else.

use std::ffi::OsStr;
use std::fs;
use std::io::{self, Read, Write};
use std::mem::ManuallyDrop;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Component, Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, bail, ensure};
use cap_std::fs::{Dir, OpenOptions, OpenOptionsExt, Permissions};
use tar::EntryType;

const TOP: &str = "top";

/// The tar reader holds an entry's names and extended headers in memory, so they are capped.
const HEADER_LIMIT: u64 = 1 << 20;

/// What a copy is called inside a folder. One of `.` or `a/.` has no name, and merges into the folder.
pub fn name_of(path: &str) -> &str {
    match path.trim_end_matches('/').rsplit('/').next().unwrap_or_default() {
        "." | ".." | "~" => "",
        name => name,
    }
}

/// An archive of one file with this content.
pub fn pack_content(content: &[u8], modified: jiff::Timestamp) -> Result<Vec<u8>> {
    let (mut archive, mut header) = (tar::Builder::new(Vec::new()), tar::Header::new_gnu());
    header.set_size(content.len() as u64);
    header.set_mode(0o644);
    header.set_mtime(modified.as_second().unsigned_abs());
    archive.append_data(&mut header, TOP, content)?;
    Ok(archive.into_inner()?)
}

/// The content of an archive of one file, or `None` if it holds a folder.
pub fn unpack_content(archive: &[u8]) -> Result<Option<Vec<u8>>> {
    let mut archive = tar::Archive::new(archive);
    let mut entry = archive.entries()?.next().context("the archive is empty")??;
    let mut content = Vec::new();
    let is_file = entry.header().entry_type().is_file();
    is_file.then(|| Ok(entry.read_to_end(&mut content).map(|_| content)?)).transpose()
}

/// From the start of an archive, where in it the content lies, or `None` if it holds a folder.
pub fn span_of_file(start: &[u8]) -> Result<Option<std::ops::Range<u64>>> {
    let mut archive = tar::Archive::new(start);
    let entry = archive.entries()?.next().context("the archive is empty")??;
    let (start, is_file) = (entry.raw_file_position(), entry.header().entry_type().is_file());
    Ok(is_file.then(|| start..start.saturating_add(entry.size())))
}

/// Archives `source`. Links inside it stay links; devices, FIFOs and sockets are left out and
/// returned.
pub fn pack(source: &Path, output: impl Write) -> Result<Vec<PathBuf>> {
    let source = source.canonicalize().with_context(|| format!("cannot read {source:?}"))?;
    // Dropped after an error, the builder would end the archive as if it were whole.
    let mut archive = ManuallyDrop::new(tar::Builder::new(output));
    let mut left_out = Vec::new();
    for entry in walkdir::WalkDir::new(&source) {
        let entry = entry?;
        let name = Path::new(TOP).join(entry.path().strip_prefix(&source)?);
        let kind = entry.file_type();
        if kind.is_file() || kind.is_dir() || kind.is_symlink() {
            append(&mut archive, entry.path(), name.components().as_path())
                .with_context(|| format!("cannot copy {:?}", entry.path()))?;
        } else {
            ensure!(entry.depth() > 0, "{source:?} is not a file or a folder");
            left_out.push(entry.into_path());
        }
    }
    ManuallyDrop::into_inner(archive).into_inner()?.flush()?;
    Ok(left_out)
}

fn append(archive: &mut tar::Builder<impl Write>, path: &Path, name: &Path) -> Result<()> {
    let metadata = path.symlink_metadata()?;
    let mut header = tar::Header::new_gnu();
    header.set_metadata(&metadata);
    if metadata.is_symlink() {
        archive.append_link(&mut header, name, path.read_link()?)?;
    } else if metadata.is_dir() {
        archive.append_data(&mut header, name, io::empty())?;
    } else {
        // The header has promised a size, so a file that grows meanwhile is cut there.
        archive.append_data(
            &mut header,
            name,
            fs::File::open(path)?.chain(Shrunk).take(metadata.size()),
        )?;
    }
    Ok(())
}

/// Unpacks as `cp -r` would: into `target` under `name` if that is a folder, otherwise as `target`.
pub fn unpack(input: impl Read, target: &Path, name: &OsStr) -> Result<()> {
    let into_folder = target.is_dir() || target.as_os_str().as_encoded_bytes().ends_with(b"/");
    let mut top = if into_folder { target.join(name) } else { target.to_owned() };
    if !into_folder && top.is_symlink() {
        top = top.canonicalize().with_context(|| format!("{top:?} is a link to no file"))?;
    }
    let allowance = std::cell::Cell::new(HEADER_LIMIT);
    let mut archive = tar::Archive::new(Metered { input, allowance: &allowance });
    let mut folder = None;
    for (index, entry) in archive.entries()?.enumerate() {
        let mut entry = entry?;
        allowance.set(entry.size().saturating_add(HEADER_LIMIT));
        let path = relative_path(&entry.path()?)?;
        ensure!((index == 0) == path.as_os_str().is_empty(), "the archive has no single top");
        match (&folder, entry.header().entry_type()) {
            (Some(folder), _) => place(&mut entry, folder, &path)
                .with_context(|| format!("cannot write {:?}", top.join(&path)))?,
            (None, _) if index > 0 => bail!("the archive goes on after its one file"),
            (None, kind) => {
                folder = place_top(&mut entry, kind, &top)
                    .with_context(|| format!("cannot write {top:?}"))?;
            }
        }
        allowance.set(HEADER_LIMIT);
    }
    Ok(())
}

/// Returns the top if it is a folder.
fn place_top(
    entry: &mut tar::Entry<impl Read>,
    kind: EntryType,
    top: &Path,
) -> Result<Option<Dir>> {
    ensure!(kind.is_dir() || kind.is_file(), "the source is not a file or a folder");
    let open = |path: &Path| Dir::open_ambient_dir(path, cap_std::ambient_authority());
    let top = std::path::absolute(top)?;
    if let (Some(parent), Some(name)) = (top.parent(), top.file_name()) {
        fs::create_dir_all(parent)?;
        place(entry, &open(parent)?, Path::new(name))?;
    }
    Ok(if kind.is_dir() { Some(open(&top)?) } else { None })
}

fn relative_path(path: &Path) -> Result<PathBuf> {
    let plain = path.components().all(|part| matches!(part, Component::Normal(_)));
    match path.strip_prefix(TOP) {
        Ok(rest) if plain => Ok(rest.to_owned()),
        _ => bail!("the archive names {path:?}, which is outside the copy"),
    }
}

fn place(entry: &mut tar::Entry<impl Read>, folder: &Dir, path: &Path) -> Result<()> {
    // No setuid, setgid or sticky bit, and nothing that others can write.
    let mode = entry.header().mode()? & 0o755;
    let kind = entry.header().entry_type();
    if kind.is_dir() {
        if !folder.symlink_metadata(path).is_ok_and(|existing| existing.is_dir()) {
            folder.create_dir(path)?;
            let permissions = Permissions::from_std(fs::Permissions::from_mode(mode | 0o700));
            folder.set_permissions(path, permissions)?;
        }
        return Ok(());
    }
    if !kind.is_file() && !kind.is_symlink() {
        return Ok(());
    }
    let old = folder.symlink_metadata(path).ok().filter(|old| !old.is_symlink());
    ensure!(old.as_ref().is_none_or(|old| old.is_file()), "something other than a file is there");
    // Made beside its place and renamed, so a cut copy spares the old file and follows no link.
    let partial = path.with_file_name(format!(".bb-box-copy-{:016x}", rand::random::<u64>()));
    let written = match entry.link_name()? {
        Some(link) if kind.is_symlink() => folder.symlink_contents(link, &partial),
        _ => write_file(entry, folder, &partial, mode, old),
    };
    let placed = written.and_then(|()| folder.rename(&partial, folder, path));
    if placed.is_err() {
        folder.remove_file(&partial).ok();
    }
    Ok(placed?)
}

fn write_file(
    entry: &mut tar::Entry<impl Read>,
    folder: &Dir,
    path: &Path,
    mode: u32,
    old: Option<cap_std::fs::Metadata>,
) -> io::Result<()> {
    let mut file = folder
        .open_with(path, OpenOptions::new().write(true).create_new(true).mode(mode))?
        .into_std();
    // As with `cp`, a file that is replaced stays as private as it was, and whose it was.
    if let Some(old) = old {
        use cap_std::fs::MetadataExt;
        std::os::unix::fs::fchown(&file, Some(old.uid()), Some(old.gid())).ok();
        file.set_permissions(fs::Permissions::from_mode(old.mode() & 0o777))?;
    }
    if io::copy(&mut io::BufReader::with_capacity(1 << 16, &mut *entry), &mut file)? != entry.size()
    {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    let modified = SystemTime::UNIX_EPOCH.checked_add(Duration::from_secs(entry.header().mtime()?));
    modified.map_or(Ok(()), |time| file.set_modified(time))
}

/// What lies past the end of a file that is shorter than it was.
struct Shrunk;

impl Read for Shrunk {
    fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
        Err(io::Error::other("it shrank while it was read"))
    }
}

/// A reader that fails once it has given `allowance` bytes.
struct Metered<'a, R> {
    input: R,
    allowance: &'a std::cell::Cell<u64>,
}

impl<R: Read> Read for Metered<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.input.read(buffer)?;
        let left = self.allowance.get().checked_sub(count as u64);
        self.allowance.set(left.ok_or_else(|| io::Error::other("an archive header is too long"))?);
        Ok(count)
    }
}

#[cfg(test)]
mod tests;
