//! What differs between two disks, at a cost that follows the change.
//!
//! btrfs writes the steps that would turn one into the other, and skips all that they share. What is at
//! a path can differ only if a step names it, renames a folder above it, or names a hard link to it. So
//! those paths are compared, and the steps themselves are never trusted to be changes.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::ffi::OsStr;
use std::fs::{File, Metadata};
use std::io::{self, BufRead, BufReader};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use bb_box_protocol::api::Difference;
use bb_box_protocol::model::DiskPath;

use super::super::btrfs;
use super::tree::{Node, Tree, cannot, same_data};

/// From the kernel's `fs/btrfs/send.h`.
const STREAM_HEADER: usize = 17;
const RENAME: u16 = 9;
const SET_TIMES: u16 = 20;
const NAME_SUBVOLUME: u16 = 2;
const PATH: u16 = 15;
const PATH_TO: u16 = 16;

const BUFFER: usize = 64 << 10;

pub type Changes = BTreeMap<PathBuf, Difference>;

struct Comparison<'a> {
    before: &'a Tree,
    after: &'a Tree,
    under: &'a Path,
    found: Changes,
    /// Folders that have been compared with all that is beneath them.
    whole: HashSet<PathBuf>,
    /// The inodes of touched files that have other names.
    linked: BTreeSet<u64>,
}

pub fn changes(before: &Tree, after: &Tree, under: &Path) -> Result<Changes> {
    let (found, whole, linked) = Default::default();
    let mut comparison = Comparison { before, after, under, found, whole, linked };
    let (steps, pipe) = io::pipe()?;
    std::thread::scope(|scope| {
        let sending =
            scope.spawn(move || btrfs::send_steps(&before.root, &after.root, pipe.into()));
        let followed = comparison.follow(BufReader::with_capacity(BUFFER, steps));
        let sent = sending.join().ok().context("the comparison broke off")?;
        // Whichever fails first cuts the other off.
        match followed {
            Err(error)
                if sent.is_ok()
                    || error
                        .downcast_ref::<io::Error>()
                        .is_none_or(|cause| cause.kind() != io::ErrorKind::UnexpectedEof) =>
            {
                Err(error)
            }
            _ => sent,
        }
    })?;
    for inode in std::mem::take(&mut comparison.linked) {
        match btrfs::names_of(&after.root, inode)? {
            Some(names) => names
                .iter()
                .try_for_each(|name| comparison.compare(DiskPath::new(name).as_path()))?,
            None => comparison.compare_whole(under)?,
        }
    }
    Ok(comparison.found)
}

impl Comparison<'_> {
    fn follow(&mut self, mut steps: impl BufRead) -> Result<()> {
        steps.read_exact(&mut [0; STREAM_HEADER])?;
        let (mut body, mut last) = (Vec::new(), None);
        while !steps.fill_buf()?.is_empty() {
            let mut header = [0; 10];
            steps.read_exact(&mut header)?;
            let [a, b, c, d, low, high, ..] = header;
            body.resize(u32::from_le_bytes([a, b, c, d]) as usize, 0);
            steps.read_exact(&mut body)?;
            let step = u16::from_le_bytes([low, high]);
            for path in paths_in(&body).filter(|_| ![SET_TIMES, NAME_SUBVOLUME].contains(&step)) {
                if step == RENAME {
                    self.compare_whole(path.as_path())?;
                } else if last.as_ref() != Some(&path) && !self.is_done(path.as_path()) {
                    self.compare(path.as_path())?;
                }
                last = Some(path);
            }
        }
        Ok(())
    }

    fn is_done(&self, path: &Path) -> bool {
        path.ancestors().any(|above| self.whole.contains(above))
    }

    fn compare_whole(&mut self, top: &Path) -> Result<()> {
        if self.is_done(top) {
            return Ok(());
        }
        let (before, after, mut is_folder) = (self.before, self.after, false);
        after.walk(top, |path, new| {
            is_folder |= new.is_dir();
            self.judge(path, Some(new)).map(|()| true)
        })?;
        before.walk(top, |path, old| {
            is_folder |= old.is_dir();
            if after.metadata(path)?.is_none() {
                self.judge(path, None)?;
            }
            Ok(path.starts_with(self.under) || self.under.starts_with(path))
        })?;
        self.whole.extend(is_folder.then(|| top.to_owned()));
        Ok(())
    }

    fn compare(&mut self, path: &Path) -> Result<()> {
        self.judge(path, self.after.metadata(path)?.as_ref())
    }

    fn judge(&mut self, path: &Path, new: Option<&Metadata>) -> Result<()> {
        self.linked.extend(new.filter(|new| !new.is_dir() && new.nlink() > 1).map(Metadata::ino));
        if !path.starts_with(self.under) || self.found.contains_key(path) {
            return Ok(());
        }
        let difference = match (self.before.metadata(path)?, new) {
            (None, None) => return Ok(()),
            (None, Some(_)) => Difference::Added,
            (Some(_), None) => Difference::Removed,
            (Some(old), Some(new)) => {
                if self.is_same(path, &old, new).with_context(|| cannot("compare", path))? {
                    return Ok(());
                }
                Difference::Changed
            }
        };
        self.found.insert(path.to_owned(), difference);
        Ok(super::require_few(self.found.len())?)
    }

    fn is_same(&self, path: &Path, old: &Metadata, new: &Metadata) -> io::Result<bool> {
        let [one, other] = [self.before, self.after].map(|tree| tree.place_of(path));
        Ok(Node::at(&one, old)? == Node::at(&other, new)?
            && (!old.is_file() || same_data((&File::open(one)?, old), (&File::open(other)?, new))?))
    }
}

/// A step's body is a list of type, length and value.
fn paths_in(mut body: &[u8]) -> impl Iterator<Item = DiskPath> {
    let fields = std::iter::from_fn(move || {
        let ([a, b, c, d], rest) = body.split_first_chunk::<4>()?;
        let (value, rest) = rest.split_at_checked(u16::from_le_bytes([*c, *d]).into())?;
        body = rest;
        Some((u16::from_le_bytes([*a, *b]), value))
    });
    fields
        .filter(|(field, _)| [PATH, PATH_TO].contains(field))
        .map(|(_, value)| DiskPath::new(OsStr::from_bytes(value)))
}
