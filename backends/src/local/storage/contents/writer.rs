//! Writes hostile entries, as root, into a disk that a hostile box may be changing. Each is made in a
//! folder that is held open, and no link is ever followed.

use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, fchown, lchown};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use rustix::fs::{
    AtFlags, FileType, Mode, OFlags, RenameFlags, ResolveFlags, Timespec, Timestamps, XattrFlags,
};
use rustix::io::Errno;

use super::tree::{Kind, Node, attribute_names, is_boxes_attribute, open_in, path_to, read_sized};

pub struct Writer {
    top: File,
    /// Most entries go where the last one did.
    last: Option<(PathBuf, File)>,
}

fn split(path: &Path) -> Result<(&Path, &OsStr)> {
    path.parent().zip(path.file_name()).context("it has no name")
}

impl Writer {
    pub fn open(root: &Path) -> Result<Self> {
        Ok(Self { top: File::open(root)?, last: None })
    }

    pub fn folder_if_any(&self, path: &Path) -> Result<Option<File>> {
        Ok(open_in(&self.top, path, OFlags::DIRECTORY, ResolveFlags::NO_SYMLINKS)?)
    }

    fn folder(&self, path: &Path) -> Result<File> {
        self.folder_if_any(path)?.context("what is above it is not a folder")
    }

    /// The open folder that an entry goes in, and its name there.
    fn seat<'a>(&mut self, path: &'a Path) -> Result<(&File, &'a OsStr)> {
        let (parent, name) = split(path)?;
        let held = match self.last.take().filter(|(last, _)| last == parent) {
            Some(held) => held,
            None => (parent.to_owned(), self.folder(parent)?),
        };
        Ok((&self.last.insert(held).1, name))
    }

    /// Nothing may be at the path, unless it is the top. `fill` writes a file's data.
    pub fn make(
        &mut self,
        path: &Path,
        node: &Node,
        fill: impl FnOnce(&File) -> Result<()>,
    ) -> Result<()> {
        if path.parent().is_none() && node.kind == Kind::Folder {
            return describe(&self.top, node);
        }
        let (folder, name) = self.seat(path)?;
        make_in(folder, name, node, fill)
    }

    pub fn hard_link(&mut self, path: &Path, to: &Path) -> Result<()> {
        let (parent, first_name) = split(to)?;
        let first = self.folder(parent)?;
        let (folder, name) = self.seat(path)?;
        Ok(rustix::fs::linkat(first, first_name, folder, name, AtFlags::empty())?)
    }

    pub fn set_modified(&mut self, path: &Path, time: Timespec) -> Result<()> {
        let times = Timestamps { last_access: time, last_modification: time };
        if path.parent().is_none() {
            return Ok(rustix::fs::futimens(&self.top, &times)?);
        }
        let (folder, name) = self.seat(path)?;
        Ok(rustix::fs::utimensat(folder, name, &times, AtFlags::SYMLINK_NOFOLLOW)?)
    }

    /// Where the host has a path, until the next call. No link may be followed at its end.
    pub fn place_of(&mut self, path: &Path) -> Result<PathBuf> {
        self.seat(path).map(|(folder, name)| path_to(folder).join(name))
    }

    /// Takes the place of whatever is at the path, once it is whole, and returns where that now lies.
    /// A folder in the place of a folder keeps its entries.
    pub fn swap_in(
        &mut self,
        path: &Path,
        node: &Node,
        fill: impl FnOnce(&File) -> Result<()>,
    ) -> Result<Option<PathBuf>> {
        if let Some(folder) = self.folder_if_any(path)?.filter(|_| node.kind == Kind::Folder) {
            return describe(&folder, node).map(|()| None);
        }
        let (folder, name) = self.seat(path)?;
        let mut beside = OsStr::from_bytes(&name.as_bytes()[..name.len().min(200)]).to_owned();
        beside.push(format!(".bb-box-{:08x}", rand::random::<u32>()));
        let rename = |flags| rustix::fs::renameat_with(folder, &beside, folder, name, flags);
        let swapped = make_in(folder, &beside, node, fill).and_then(|()| {
            Ok(match rename(RenameFlags::EXCHANGE) {
                Err(Errno::NOENT) => rename(RenameFlags::NOREPLACE).map(|()| None)?,
                swapped => swapped.map(|()| Some(path.with_file_name(&beside)))?,
            })
        });
        if swapped.is_err() {
            let unplaced = path_to(folder).join(beside);
            fs::remove_file(&unplaced).or_else(|_| fs::remove_dir(&unplaced)).ok();
        }
        swapped
    }
}

fn make_in(
    folder: &File,
    name: &OsStr,
    node: &Node,
    fill: impl FnOnce(&File) -> Result<()>,
) -> Result<()> {
    let open = |flags: OFlags| {
        let flags = flags | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        rustix::fs::openat(folder, name, flags, Mode::empty()).map(File::from)
    };
    let (user, group) = (Some(node.owner.0), Some(node.owner.1));
    let special = match &node.kind {
        Kind::File => {
            let file = open(OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL)?;
            return fill(&file).and_then(|()| describe(&file, node));
        }
        Kind::Folder => {
            rustix::fs::mkdirat(folder, name, Mode::empty())?;
            return describe(&open(OFlags::DIRECTORY)?, node);
        }
        Kind::Link(target) => {
            rustix::fs::symlinkat(target, folder, name)?;
            return Ok(lchown(path_to(folder).join(name), user, group)?);
        }
        Kind::Fifo => FileType::Fifo,
        Kind::Whiteout => FileType::CharacterDevice,
        Kind::Unusable => anyhow::bail!("it is a device or a socket"),
    };
    rustix::fs::mknodat(folder, name, special, Mode::empty(), 0)?;
    let made = open(OFlags::PATH)?;
    ensure!(!made.metadata()?.is_symlink(), "a link has taken its place");
    std::os::unix::fs::chown(path_to(&made), user, group)?;
    Ok(fs::set_permissions(path_to(&made), Permissions::from_mode(node.mode))?)
}

/// The owner goes first, as a change of it clears setuid bits and capabilities.
fn describe(file: &File, node: &Node) -> Result<()> {
    fchown(file, Some(node.owner.0), Some(node.owner.1))?;
    // It may have inherited an access list from its folder.
    for name in attribute_names(&read_sized(|list| rustix::fs::flistxattr(file, list))?) {
        rustix::fs::fremovexattr(file, name)?;
    }
    for (name, value) in
        node.attributes.iter().filter(|(name, _)| is_boxes_attribute(name.as_bytes()))
    {
        rustix::fs::fsetxattr(file, name, value, XattrFlags::empty())?;
    }
    Ok(file.set_permissions(Permissions::from_mode(node.mode))?)
}
