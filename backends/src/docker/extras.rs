//! What a commit leaves out of a box's disk.
//!
//! Docker takes a name that starts with `.wh.` for the mark of a deleted file. It drops that file, and
//! hides the one that it names. It also drops extended attributes, ACLs among them. So a snapshot keeps
//! such files in a volume of its own, and they are put in the top layer of each container made from it.
//! There the next take finds them again, so only the top layer is ever searched.

use std::collections::{BTreeMap, HashMap};
use std::ffi::{OsStr, OsString};
use std::fs::{self, Metadata};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileTypeExt, MetadataExt, lchown, symlink};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use bb_box_protocol::host::home::if_present;
use rustix::fs::{AtFlags, CWD, Timespec, Timestamps, XattrFlags};
use rustix::io::Errno;
use walkdir::WalkDir;

const MARK: &[u8] = b".wh.";
/// Hides all else in its folder.
const FOLDER_MARK: &str = ".wh..wh..opq";
const OVERLAY: &str = "trusted.overlay.";
/// The copy recurses, and a box must not be able to overflow the agent's stack.
const DEPTH_LIMIT: usize = 200;

/// The folders of a container's overlay, from its own down.
#[derive(Clone)]
pub struct Layers(Vec<PathBuf>);

impl Layers {
    /// From the data of a container's storage driver. Only overlay2 names its folders.
    pub fn named_in(driver: &HashMap<String, String>) -> Option<Self> {
        let lower = driver.get("LowerDir")?.split(':');
        let all = [driver.get("UpperDir")?.as_str()].into_iter().chain(lower);
        Some(Self(all.map(PathBuf::from).collect()))
    }

    /// The box may be running, and can then mislead the search. So an error is only a reason to look
    /// again while it is paused.
    pub fn have_extras(&self) -> Result<bool> {
        Ok(self.find()?.next().is_some())
    }

    /// Each path, and whether all below it is lost too. A file that goes meanwhile is passed over.
    fn find(&self) -> Result<impl Iterator<Item = Result<Vec<(PathBuf, bool)>>>> {
        let top = self.top()?;
        let judge = move |entry: walkdir::DirEntry| -> Result<Vec<(PathBuf, bool)>> {
            let (path, name) = (entry.path().strip_prefix(top)?.to_owned(), entry.file_name());
            Ok(match name.as_bytes().strip_prefix(MARK) {
                Some(_) if entry.file_type().is_char_device() => Vec::new(),
                Some(_) if name == FOLDER_MARK => vec![(path.with_file_name(""), true)],
                Some(b"" | b"." | b"..") => {
                    bail!("Docker cannot save the name /{}", path.display())
                }
                Some(named) => {
                    vec![(path.with_file_name(OsStr::from_bytes(named)), true), (path, true)]
                }
                None if attribute_names(entry.path())?.iter().any(|name| is_dropped(name)) => {
                    vec![(path, false)]
                }
                None => Vec::new(),
            })
        };
        let is_gone = |error: &walkdir::Error| {
            let errno = error.io_error().and_then(Errno::from_io_error);
            error.depth() > 0 && matches!(errno, Some(Errno::NOENT | Errno::NOTDIR))
        };
        let entries = WalkDir::new(top).same_file_system(true).into_iter();
        let entries = entries.filter(move |entry| !entry.as_ref().is_err_and(is_gone));
        let found = entries.map(move |entry| judge(entry?));
        Ok(found.filter(|paths| !paths.as_ref().is_ok_and(Vec::is_empty)))
    }

    /// The container must be paused or stopped, or it could put a link in place of a folder.
    pub fn save_extras(&self, folder: &Path) -> Result<()> {
        let mut wanted = Wanted::default();
        for paths in self.find()? {
            for (path, is_whole) in paths? {
                let node = path
                    .iter()
                    .fold(&mut wanted, |node, name| node.below.entry(name.to_owned()).or_default());
                node.is_whole |= is_whole;
            }
        }
        Copier::default().copy(&self.0, folder, &wanted)
    }

    /// The container must never have run.
    pub fn put_extras_back(&self, folder: &Path) -> Result<()> {
        Copier::default().copy(&[folder.to_owned()], self.top()?, &Wanted::WHOLE)
    }

    fn top(&self) -> Result<&Path> {
        Ok(self.0.first().context("the container has no layer")?)
    }
}

#[derive(Default)]
struct Wanted {
    is_whole: bool,
    below: BTreeMap<OsString, Wanted>,
}

impl Wanted {
    const WHOLE: Self = Self { is_whole: true, below: BTreeMap::new() };
}

#[derive(Default)]
struct Copier {
    /// The first copy of each file that has several names.
    linked: HashMap<(u64, u64), PathBuf>,
    depth: usize,
}

impl Copier {
    /// `places` is one path in each layer, from the top. No link is followed.
    fn copy(&mut self, places: &[PathBuf], to: &Path, wanted: &Wanted) -> Result<()> {
        let seen = seen_among(places)?;
        let Some((from, file)) = seen.first() else { return Ok(()) };
        let (kind, attributes) = (file.file_type(), attribute_names(from)?);
        let has = |name: &str| attributes.iter().any(|own| *own == *format!("{OVERLAY}{name}"));
        let name = from.file_name().unwrap_or_default();
        ensure!(
            !has("metacopy") && !has("redirect"),
            "overlayfs has the data of {name:?} elsewhere"
        );
        if kind.is_dir() {
            ensure!(self.depth <= DEPTH_LIMIT, "{name:?} is over {DEPTH_LIMIT} folders deep");
            fs::create_dir_all(to)?;
            let mut names: Vec<_> = wanted.below.keys().cloned().collect();
            for (folder, _) in seen.iter().filter(|_| wanted.is_whole) {
                for entry in fs::read_dir(folder)? {
                    names.push(entry?.file_name());
                }
            }
            names.sort();
            names.dedup();
            self.depth += 1;
            for name in names {
                let places: Vec<_> = seen.iter().map(|(folder, _)| folder.join(&name)).collect();
                let below = wanted.below.get(&name).filter(|_| !wanted.is_whole);
                self.copy(&places, &to.join(&name), below.unwrap_or(wanted))?;
            }
            self.depth -= 1;
        } else if let Some(first) = self.linked.get(&(file.dev(), file.ino())) {
            return Ok(fs::hard_link(first, to)?);
        } else if kind.is_file() {
            fs::copy(from, to)?;
            self.linked.extend((file.nlink() > 1).then(|| ((file.dev(), file.ino()), to.into())));
        } else if kind.is_symlink() {
            symlink(fs::read_link(from)?, to)?;
        } else if kind.is_fifo() {
            nix::unistd::mkfifo(to, nix::sys::stat::Mode::empty())?;
        } else if kind.is_socket() {
            return Ok(());
        } else {
            bail!("{name:?} is a device");
        }
        copy_metadata(from, file, &attributes, to)
    }
}

/// What an overlay shows of them: nothing, one file, or the folders that it merges.
fn seen_among(places: &[PathBuf]) -> Result<Vec<(&Path, Metadata)>> {
    let mut seen = Vec::new();
    for place in places {
        let Some(file) = if_present(place.symlink_metadata())? else { continue };
        if !file.is_dir() {
            let is_deleted = file.file_type().is_char_device() && file.rdev() == 0;
            if seen.is_empty() && !is_deleted {
                seen.push((place.as_path(), file));
            }
            break;
        }
        seen.push((place.as_path(), file));
        if attribute(place, format!("{OVERLAY}opaque").as_ref()).is_ok_and(|value| value == b"y") {
            break;
        }
    }
    Ok(seen)
}

/// In this order, as a change of owner clears the setuid bit and the capabilities.
fn copy_metadata(from: &Path, file: &Metadata, attributes: &[OsString], to: &Path) -> Result<()> {
    lchown(to, Some(file.uid()), Some(file.gid()))?;
    if !file.is_symlink() {
        fs::set_permissions(to, file.permissions())?;
    }
    for name in attributes.iter().filter(|name| is_dropped(name) || *name == "security.capability")
    {
        rustix::fs::lsetxattr(to, name, &attribute(from, name)?, XattrFlags::empty())?;
    }
    let time = Timespec { tv_sec: file.mtime(), tv_nsec: file.mtime_nsec() };
    let times = Timestamps { last_access: time, last_modification: time };
    Ok(rustix::fs::utimensat(CWD, to, &times, AtFlags::SYMLINK_NOFOLLOW)?)
}

fn is_dropped(attribute: &OsStr) -> bool {
    let starts = |start: &str| attribute.as_bytes().starts_with(start.as_bytes());
    ["user.", "system.posix_acl_", "trusted."].into_iter().any(starts) && !starts(OVERLAY)
}

/// The kernel's limit on a value, and on a list of names.
const ATTRIBUTE_LIMIT: usize = 64 << 10;

fn attribute_names(path: &Path) -> Result<Vec<OsString>> {
    // Most files have none, and asking for the length alone allocates nothing.
    match rustix::fs::llistxattr_query(path) {
        Ok(0) | Err(Errno::NOENT | Errno::NOTDIR | Errno::NOTSUP) => return Ok(Vec::new()),
        other => other?,
    };
    let mut list = vec![0u8; ATTRIBUTE_LIMIT];
    let length = match rustix::fs::llistxattr(path, &mut list[..]) {
        Err(Errno::NOENT | Errno::NOTDIR) => 0,
        other => other?,
    };
    let names = list[..length].split(|byte| *byte == 0).filter(|name| !name.is_empty());
    Ok(names.map(|name| OsStr::from_bytes(name).to_owned()).collect())
}

fn attribute(path: &Path, name: &OsStr) -> Result<Vec<u8>> {
    let mut value = vec![0u8; ATTRIBUTE_LIMIT];
    let length = rustix::fs::lgetxattr(path, name, &mut value[..])?;
    value.truncate(length);
    Ok(value)
}
