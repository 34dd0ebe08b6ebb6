//! Puts a snapshot's files back in a box that goes on writing.
//!
//! Each new entry swaps places with what is there, in one step. Only then, when no program can find it
//! under its name, is the old one compared with the checkpoint. If it was written since, or still could
//! be, it stays where it now lies.

use std::fs::{self, File, Metadata};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use bb_box_protocol::api::Difference;
use bb_box_protocol::model::{DiskPath, Failure};
use bb_box_protocol::wire::command::SetAside;
use nix::libc;

use super::tree::{Kind, Node, Tree, cannot, path_to, same_data};
use super::writer::Writer;
use super::{diff, not_in_snapshot};

/// From the kernel's `asm-generic/fcntl.h`.
const F_SETSIG: libc::c_int = 10;

/// `saved` is the checkpoint of the disk that `writer` has open.
pub fn put_back(
    from: &Tree,
    path: &DiskPath,
    saved: &Tree,
    writer: &mut Writer,
) -> Result<SetAside> {
    let top = from.located(path.as_path())?.ok_or_else(|| not_in_snapshot(path))?;
    let mut wanted = diff::changes(saved, from, &top)?;
    wanted.retain(|_, change| *change != Difference::Removed);
    for above in top.ancestors().skip(1) {
        match saved.metadata(above)? {
            None => drop(wanted.insert(above.to_owned(), Difference::Added)),
            Some(found) if found.is_dir() => {}
            Some(_) => return Err(no_longer_a_folder(above).into()),
        }
    }
    let mut set_aside = SetAside::default();
    for path in wanted.keys() {
        let mut put_one = || {
            let node =
                Node::at(&from.place_of(path), &from.metadata(path)?.context("it has gone")?)?;
            if node.kind == Kind::Unusable {
                return Ok(());
            }
            // The copy shares its data with the snapshot. Its time is now, so that builds see it as changed.
            let fill = |mut file: &File| {
                Ok(io::copy(&mut File::open(from.place_of(path))?, &mut file).map(drop)?)
            };
            if let Some(old) = writer.swap_in(path, &node, fill)?
                && !remove_what_is_saved(&old, saved, path, writer)?
            {
                set_aside.add(DiskPath::new(old));
            }
            anyhow::Ok(())
        };
        put_one().with_context(|| cannot("write", path))?;
    }
    Ok(set_aside)
}

fn no_longer_a_folder(path: &Path) -> Failure {
    let path = DiskPath::new(path);
    Failure::refused(
        format!("{path} is no longer a folder in the box"),
        format!("Put {path} back instead."),
    )
}

/// Removes of `old` all that `saved` has at `path`. Returns whether nothing is left of it.
fn remove_what_is_saved(
    old: &Path,
    saved: &Tree,
    path: &Path,
    writer: &mut Writer,
) -> Result<bool> {
    let mut entries = Vec::new();
    saved.walk(path, |entry, _| {
        entries.push(entry.to_owned());
        Ok(true)
    })?;
    let mut is_removed = false;
    // A folder comes after its entries, and the top last. Whatever goes wrong leaves an entry there.
    for entry in entries.iter().rev() {
        let within = entry.strip_prefix(path)?;
        let place =
            writer.place_of(&old.components().chain(within.components()).collect::<PathBuf>());
        is_removed = place.and_then(|place| remove_if_same(&place, saved, entry)).unwrap_or(false);
    }
    Ok(is_removed)
}

fn remove_if_same(place: &Path, saved: &Tree, path: &Path) -> Result<bool> {
    let then = saved.metadata(path)?.context("it has gone")?;
    let pinned =
        File::options().read(true).custom_flags(libc::O_PATH | libc::O_NOFOLLOW).open(place)?;
    let now = pinned.metadata()?;
    if now.is_dir() {
        return Ok(then.is_dir() && fs::remove_dir(place).is_ok());
    }
    let is_same = Node::at(place, &now)? == Node::at(&saved.place_of(path), &then)?
        && (!now.is_file() || holds_for_good(&pinned, &File::open(saved.place_of(path))?, &then)?);
    Ok(is_same && fs::remove_file(place).is_ok())
}

/// Whether a file has the data of `copy`, and no program has it open to write more.
fn holds_for_good(pinned: &File, copy: &File, of_copy: &Metadata) -> io::Result<bool> {
    // A lease of the box's own would make the open wait.
    let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path_to(pinned))?;
    // The kernel gives a read lease only while there is no writer, by descriptor or by mapping, and ends
    // it when one comes. It tells of that by a signal, whose default would end the agent.
    fcntl(&file, F_SETSIG, libc::SIGURG)?;
    let is_leased = match fcntl(&file, libc::F_SETLEASE, libc::F_RDLCK) {
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(false),
        leased => leased.is_ok(),
    };
    Ok(same_data((&file, &file.metadata()?), (copy, of_copy))?
        && (!is_leased || fcntl(&file, libc::F_GETLEASE, 0)? == libc::F_RDLCK))
}

#[expect(unsafe_code, reason = "neither rustix nor nix has leases")]
fn fcntl(file: &File, command: libc::c_int, argument: libc::c_int) -> io::Result<libc::c_int> {
    // SAFETY: the descriptor is open, and each command used here takes a plain integer.
    Ok(nix::errno::Errno::result(unsafe { libc::fcntl(file.as_raw_fd(), command, argument) })?)
}
