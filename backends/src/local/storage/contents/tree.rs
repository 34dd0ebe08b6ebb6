//! A read-only disk whose contents are hostile. Nothing on it can change, so a path that was once
//! found to pass through no link can then be used as any other.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File, Metadata};
use std::io;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use bb_box_protocol::model::DiskPath;
use rustix::fs::{Mode, OFlags, ResolveFlags, SeekFrom};
use rustix::io::Errno;

/// Past this many stretches of data, the rest of a file counts as one.
const RANGE_LIMIT: usize = 16_384;

/// The kernel's limit on one extended attribute, and on the list of their names.
const ATTRIBUTE_LIMIT: usize = 64 << 10;

const COMPARED_AT_ONCE: usize = 64 << 10;

const OPEN_ATTEMPTS: usize = 10_000;

pub struct Tree {
    pub root: PathBuf,
    top: File,
}

#[derive(PartialEq)]
pub enum Kind {
    File,
    Folder,
    Link(PathBuf),
    Fifo,
    /// The one device that a box can make: how Docker's overlay marks a deleted file.
    Whiteout,
    /// Any other device, or a socket. It is of no use in a box, and is never copied.
    Unusable,
}

/// All of an entry but its name, time and data.
#[derive(PartialEq)]
pub struct Node {
    pub kind: Kind,
    pub mode: u32,
    pub owner: (u32, u32),
    /// Sorted by name.
    pub attributes: Vec<(OsString, Vec<u8>)>,
}

/// Whether a box can set this extended attribute itself. The host would trust some of the others.
pub fn is_boxes_attribute(name: &[u8]) -> bool {
    name.starts_with(b"user.")
        || name.starts_with(b"system.posix_acl_")
        || name == b"security.capability"
}

pub fn attribute_names(list: &[u8]) -> impl Iterator<Item = &OsStr> {
    list.split(|byte| *byte == 0).filter(|name| is_boxes_attribute(name)).map(OsStr::from_bytes)
}

/// Reads extended attributes' names or a value. Nearly always there are none.
pub fn read_sized(read: impl Fn(&mut [u8]) -> rustix::io::Result<usize>) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; read(&mut [])?.min(ATTRIBUTE_LIMIT)];
    let length = if bytes.is_empty() { 0 } else { read(&mut bytes)? };
    bytes.truncate(length);
    Ok(bytes)
}

/// Opens a path as if `top` were `/`. `None` if nothing is there, or a link is in the way.
pub fn open_in(
    top: &File,
    path: &Path,
    flags: OFlags,
    links: ResolveFlags,
) -> io::Result<Option<File>> {
    let resolve = ResolveFlags::IN_ROOT | ResolveFlags::NO_XDEV | links;
    let open = || rustix::fs::openat2(top, path, flags | OFlags::CLOEXEC, Mode::empty(), resolve);
    // Any rename on the whole machine makes the kernel give up on a link with `..` in it.
    let mut attempts = std::iter::repeat_with(open).take(OPEN_ATTEMPTS);
    match attempts.find(|opened| !matches!(opened, Err(Errno::AGAIN))).unwrap_or(Err(Errno::AGAIN))
    {
        Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => Ok(None),
        opened => Ok(Some(opened?.into())),
    }
}

/// A path that leads to exactly this file, whatever is renamed meanwhile.
pub fn path_to(file: &File) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}

pub fn cannot(verb: &str, path: &Path) -> String {
    format!("cannot {verb} {:.200}", DiskPath::show(path))
}

impl Tree {
    pub fn open(root: &Path) -> Result<Self> {
        Ok(Self { root: root.canonicalize()?, top: File::open(root)? })
    }

    /// Follows no link at all.
    pub fn metadata(&self, path: &Path) -> Result<Option<Metadata>> {
        let flags = OFlags::PATH | OFlags::NOFOLLOW;
        let found = open_in(&self.top, path, flags, ResolveFlags::NO_SYMLINKS);
        found
            .and_then(|file| file.map(|file| file.metadata()).transpose())
            .with_context(|| cannot("reach", path))
    }

    /// Where a path leads as the box would follow it, even through a link at its end.
    pub fn followed(&self, path: &Path) -> Result<Option<PathBuf>> {
        let found = open_in(&self.top, path, OFlags::PATH, ResolveFlags::NO_MAGICLINKS)
            .with_context(|| cannot("reach", path))?;
        found.map(|file| self.path_of(&fs::read_link(path_to(&file))?)).transpose()
    }

    /// As [`Self::followed`], but a link at its end stays itself.
    pub fn located(&self, path: &Path) -> Result<Option<PathBuf>> {
        let Some((parent, name)) = path.parent().zip(path.file_name()) else {
            return Ok(Some(path.to_owned()));
        };
        let Some(path) = self.followed(parent)?.map(|parent| parent.join(name)) else {
            return Ok(None);
        };
        Ok(self.metadata(&path)?.map(|_| path))
    }

    fn path_of(&self, place: &Path) -> Result<PathBuf> {
        Ok(Path::new("/").join(place.strip_prefix(&self.root)?))
    }

    /// Where the host has a path that one of the methods here has found.
    pub fn place_of(&self, path: &Path) -> PathBuf {
        self.root.join(path.strip_prefix("/").unwrap_or(path))
    }

    /// Visits a path and what is beneath it, each folder before its entries, and always in the same
    /// order. The visitor says whether to enter a folder.
    pub fn walk(
        &self,
        from: &Path,
        mut visit: impl FnMut(&Path, &Metadata) -> Result<bool>,
    ) -> Result<()> {
        if self.metadata(from)?.is_none() {
            return Ok(());
        }
        let mut entries =
            walkdir::WalkDir::new(self.place_of(from)).follow_root_links(false).into_iter();
        // Its own errors would name the host's path, unescaped.
        let plain = |error: walkdir::Error| {
            let path = error.path().and_then(|place| self.path_of(place).ok()).unwrap_or_default();
            let cause = error.into_io_error().unwrap_or_else(|| Errno::LOOP.into());
            anyhow::Error::new(cause).context(cannot("read", &path))
        };
        while let Some(entry) = entries.next() {
            let entry = entry.map_err(plain)?;
            let metadata = entry.metadata().map_err(plain)?;
            if !visit(&self.path_of(entry.path())?, &metadata)? && metadata.is_dir() {
                entries.skip_current_dir();
            }
        }
        Ok(())
    }
}

impl Node {
    /// Follows no link at the end of `place`.
    pub fn at(place: &Path, metadata: &Metadata) -> io::Result<Self> {
        let kind = match metadata.file_type() {
            kind if kind.is_file() => Kind::File,
            kind if kind.is_dir() => Kind::Folder,
            kind if kind.is_symlink() => Kind::Link(place.read_link()?),
            kind if kind.is_fifo() => Kind::Fifo,
            kind if kind.is_char_device() && metadata.rdev() == 0 => Kind::Whiteout,
            _ => Kind::Unusable,
        };
        let mut attributes = Vec::new();
        for name in attribute_names(&read_sized(|list| rustix::fs::llistxattr(place, list))?) {
            let value = read_sized(|value| rustix::fs::lgetxattr(place, name, value))?;
            attributes.push((name.to_owned(), value));
        }
        attributes.sort();
        let (mode, owner) = (metadata.mode() & 0o7777, (metadata.uid(), metadata.gid()));
        Ok(Self { kind, mode, owner, attributes })
    }
}

/// The stretches of a file that are not holes. A box can make a file of terabytes that holds nothing.
pub fn data_ranges(file: &File, metadata: &Metadata) -> io::Result<Vec<Range<u64>>> {
    let size = metadata.len();
    if metadata.blocks().saturating_mul(512) >= size {
        return Ok(std::iter::once(0..size).collect());
    }
    let (mut ranges, mut end) = (Vec::new(), 0);
    while end < size {
        let start = match rustix::fs::seek(file, SeekFrom::Data(end)) {
            Err(Errno::NXIO) => break,
            start => start?,
        };
        end = match ranges.len() {
            RANGE_LIMIT => size,
            _ => rustix::fs::seek(file, SeekFrom::Hole(start))?,
        };
        ranges.push(start..end);
    }
    Ok(ranges)
}

/// Cuts stretches into offsets and lengths that a buffer of `most` bytes can take.
pub fn slices(ranges: &[Range<u64>], most: usize) -> impl Iterator<Item = (u64, usize)> {
    ranges.iter().flat_map(move |range| {
        let length = move |start: u64| {
            usize::try_from(range.end - start).map_or(most, |left| left.min(most))
        };
        range.clone().step_by(most).map(move |start| (start, length(start)))
    })
}

pub fn same_data(one: (&File, &Metadata), other: (&File, &Metadata)) -> io::Result<bool> {
    if one.1.len() != other.1.len() {
        return Ok(false);
    }
    let (mut ranges, more) = (data_ranges(one.0, one.1)?, data_ranges(other.0, other.1)?);
    if ranges != more {
        ranges.extend(more);
    }
    let (mut left, mut right) = (Vec::new(), Vec::new());
    for (offset, length) in slices(&ranges, COMPARED_AT_ONCE) {
        for (file, buffer) in [(one.0, &mut left), (other.0, &mut right)] {
            buffer.resize(length, 0);
            file.read_exact_at(buffer, offset)?;
        }
        if left != right {
            return Ok(false);
        }
    }
    Ok(true)
}
