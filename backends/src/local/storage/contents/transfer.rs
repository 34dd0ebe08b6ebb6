//! Sends a snapshot as an export, and makes one of an export.
//!
//! What arrives is unpacked at once, in scratch, and becomes a snapshot in one rename when its checksum
//! has matched. A move also keeps the bytes. After a cut it unpacks those again and asks only for the rest.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use aws_lc_rs::digest;
use bb_box_guest::{Root, identity};
use bb_box_protocol::export::{self, Manifest};
use bb_box_protocol::host::home::if_present;
use bb_box_protocol::model::{Bytes, Capture, Failure, Printable};
use bb_box_protocol::wire::contents::{Arrival, Departure, PIECE, Piece};

use super::super::{ROOT, Storage, btrfs, list};
use super::pax;
use super::tree::Tree;
use crate::contents::Channel;

const LEVEL: i32 = 3;
/// These three bound the memory of both sides.
const WORKERS: u32 = 2;
const JOB_SIZE: u32 = 1 << 20;
const WINDOW_LOG_LIMIT: u32 = 23;

const ENTRY_LIMIT: usize = 10_000_000;

/// How long the bytes of a move that was cut wait for its repeat.
const KEPT_FOR: Duration = Duration::from_secs(24 * 60 * 60);

/// Takes the SHA-256 of what passes.
struct Summed<T> {
    inner: T,
    sum: digest::Context,
}

impl<T> Summed<T> {
    fn new(inner: T) -> Self {
        Self { inner, sum: digest::Context::new(&digest::SHA256) }
    }

    fn last_frame(&self) -> Result<Vec<u8>> {
        export::skippable_frame(self.sum.clone().finish().as_ref())
    }
}

impl<W: Write> Write for Summed<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.inner.write(bytes).inspect(|count| self.sum.update(&bytes[..*count]))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.inner.flush()
    }
}

impl<R: Read> Read for Summed<BufReader<R>> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.inner.read(buffer).inspect(|count| self.sum.update(&buffer[..*count]))
    }
}

impl<R: Read> BufRead for Summed<BufReader<R>> {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        self.inner.fill_buf()
    }

    fn consume(&mut self, count: usize) {
        self.sum.update(&self.inner.buffer()[..count]);
        self.inner.consume(count);
    }
}

/// Calls `watch` with each run of bytes that is read.
struct Watched<R, F>(R, F);

impl<R: Read, F: FnMut(&[u8]) -> io::Result<()>> Read for Watched<R, F> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.0.read(buffer)?;
        (self.1)(&buffer[..count]).map(|()| count)
    }
}

/// Once glibc has seen a large buffer freed, it keeps the next ones in each thread's own heap. Every
/// export has new threads, so the agent would grow with each.
#[cfg(target_env = "gnu")]
#[expect(unsafe_code, reason = "nothing wraps mallopt")]
fn give_large_buffers_back() {
    use nix::libc::{M_MMAP_THRESHOLD, M_TRIM_THRESHOLD, mallopt};

    for setting in [M_MMAP_THRESHOLD, M_TRIM_THRESHOLD] {
        // SAFETY: it takes two integers, and the allocator's own lock.
        unsafe { mallopt(setting, JOB_SIZE.cast_signed()) };
    }
}

pub fn send(tree: &Tree, departure: Departure, channel: &mut Channel) -> Result<()> {
    #[cfg(target_env = "gnu")]
    give_large_buffers_back();
    let Departure { manifest, without, skip, .. } = departure;
    let without =
        without.map(|wiped| private_inodes(tree, &wiped)).transpose()?.unwrap_or_default();
    write_export(tree, manifest, &without, channel.data_after(skip))
}

fn write_export(
    tree: &Tree,
    manifest: Manifest,
    without: &HashSet<u64>,
    output: impl Write,
) -> Result<()> {
    let mut output = Summed::new(output);
    let architecture = std::env::consts::ARCH.to_owned();
    output.write_all(&Manifest { architecture, ..manifest }.frame()?)?;

    let mut encoder = zstd::Encoder::new(&mut output, LEVEL)?;
    encoder.multithread(WORKERS)?;
    encoder.set_parameter(zstd::zstd_safe::CParameter::JobSize(JOB_SIZE))?;
    pax::pack(tree, without, &mut encoder)?;
    encoder.finish()?;
    output.write_all(&output.last_frame()?)?;
    Ok(output.flush()?)
}

/// By inode, so that neither a hard link nor a linked folder carries one out under another name.
fn private_inodes(tree: &Tree, wiped: &[String]) -> Result<HashSet<u64>> {
    let paths = identity::private_files(&Root::open(&tree.root)?, wiped)
        .context("cannot find all that an export must leave out")?;
    let mut inodes = HashSet::new();
    for path in paths {
        if let Some(path) = tree.located(&path)? {
            tree.walk(&path, |_, metadata| Ok(inodes.insert(metadata.ino())))?;
        }
    }
    Ok(inodes)
}

impl Storage {
    pub(super) fn receive(&self, arrival: Arrival, channel: &mut Channel) -> Result<()> {
        if arrival.moved.is_none() {
            channel.send(&Piece::Resume(0))?;
            return self.unpack_snapshot(arrival, channel);
        }
        let path = self.pool.join("incoming").join(arrival.label.id.as_str());
        let kept = File::options().read(true).append(true).create(true).open(&path)?;
        // An earlier attempt may not know yet that it was cut.
        kept.lock()?;
        let length = kept.metadata()?.len();
        channel.send(&Piece::Resume(length))?;
        let rest = Watched(&mut *channel, |bytes: &[u8]| (&kept).write_all(bytes));
        let received = self.unpack_snapshot(arrival, (&kept).take(length).chain(rest));
        if !channel.was_cut() {
            if_present(fs::remove_file(&path))?;
        }
        received
    }

    fn unpack_snapshot(&self, arrival: Arrival, input: impl Read) -> Result<()> {
        let scratch = self.scratch()?;
        btrfs::create(&scratch.0, ROOT)?;
        let root = scratch.0.join(ROOT);
        let limits = (arrival.most, ENTRY_LIMIT);
        let manifest = unpack_verified(input, &root, limits).map_err(as_refusal)?;
        let capture = match arrival.moved {
            Some(capture) => capture,
            None => Capture {
                unflushed: manifest.unflushed,
                omits: None,
                fork_safety: identity::prepare_import(&Root::open(&root)?).map_err(as_refusal)?,
            },
        };
        self.flush()?;
        btrfs::make_read_only(&root)?;
        self.adopt_snapshot(&scratch.0, arrival.label, capture)
    }

    pub fn drop_abandoned_moves(&self) -> Result<()> {
        for path in list(&self.pool.join("incoming"))? {
            let modified = if_present(path.metadata().and_then(|file| file.modified()))?;
            if modified.is_some_and(|time| time.elapsed().is_ok_and(|age| age > KEPT_FOR)) {
                if_present(fs::remove_file(path))?;
            }
        }
        Ok(())
    }
}

fn unpack_verified(
    input: impl Read,
    root: &Path,
    (most, most_entries): (Bytes, usize),
) -> Result<Manifest> {
    let mut input = Summed::new(BufReader::with_capacity(PIECE, input));
    let mut opening = [0; export::OPENING];
    input.read_exact(&mut opening)?;
    let mut content = vec![0; Manifest::length(opening)?];
    input.read_exact(&mut content)?;
    let manifest = Manifest::parse(&content)?;
    if manifest.architecture != std::env::consts::ARCH {
        let (theirs, own) = (Printable(&manifest.architecture), std::env::consts::ARCH);
        let message = format!("its programs are for {theirs}, and the host is {own}");
        return Err(Failure::refused(message, "Choose another host.").into());
    }

    let mut decoder = zstd::Decoder::with_buffer(&mut input)?.single_frame();
    decoder.window_log_max(WINDOW_LOG_LIMIT)?;
    let mut unpacked = 0;
    let meter = |bytes: &[u8]| {
        unpacked += bytes.len() as u64;
        if unpacked > most.0 {
            let message = format!("it unpacks to more than the {most} that the host has room for");
            return Err(io::Error::new(io::ErrorKind::StorageFull, message));
        }
        Ok(())
    };
    pax::unpack(BufReader::with_capacity(PIECE, Watched(decoder, meter)), root, most_entries)?;

    let (expected, mut last) = (input.last_frame()?, Vec::new());
    input.take(expected.len() as u64 + 1).read_to_end(&mut last)?;
    ensure!(last == expected, "its checksum does not match");
    Ok(manifest)
}

/// Damage can show as any error before the checksum is reached.
fn as_refusal(error: anyhow::Error) -> anyhow::Error {
    let cause = error.downcast_ref::<io::Error>().map(io::Error::kind);
    let is_full = cause == Some(io::ErrorKind::StorageFull)
        || error.downcast_ref() == Some(&rustix::io::Errno::NOSPC);
    if is_full || error.is::<Failure>() {
        return error;
    }
    let message = format!("the archive is cut short or altered: {error:#}");
    Failure::refused(message, "Export the snapshot again, or fetch the file again.").into()
}

#[cfg(test)]
mod tests {
    use bb_box_protocol::model::Size;

    use super::*;

    /// Of the top, a file of 4 MiB that compresses to nearly nothing, and another name of it.
    fn small_export() -> Vec<u8> {
        let (disk, mut export) = (tempfile::tempdir().unwrap(), Vec::new());
        fs::write(disk.path().join("one"), vec![7; 4 << 20]).unwrap();
        fs::hard_link(disk.path().join("one"), disk.path().join("other")).unwrap();
        let manifest = Manifest {
            name: "small".parse().unwrap(),
            note: None,
            taken_at: jiff::Timestamp::UNIX_EPOCH,
            box_name: "elk".parse().unwrap(),
            kind: "linux".to_owned(),
            size: Size { cores: 1, memory_mib: 512, disk_gib: 4 },
            architecture: String::new(),
            unflushed: None,
        };
        write_export(&Tree::open(disk.path()).unwrap(), manifest, &HashSet::new(), &mut export)
            .unwrap();
        export
    }

    #[test]
    fn an_import_stops_at_its_limits_on_size_and_entries() {
        let export = small_export();
        assert!(export.len() < 64 << 10);
        let unpack = |mebibytes, entries| {
            let root = tempfile::tempdir().unwrap();
            let limits = (Bytes::mib(mebibytes), entries);
            let unpacked = unpack_verified(&export[..], root.path(), limits);
            let files = list(root.path()).unwrap();
            let written = files.iter().map(|file| file.metadata().unwrap().len()).sum::<u64>();
            (unpacked.err().map(|error| Failure::from(as_refusal(error)).message), written)
        };
        assert_eq!(unpack(5, 3), (None, 8 << 20));
        assert_eq!(unpack(5, 2).0.unwrap(), "it holds more than 2 entries");
        let (refusal, written) = unpack(1, 3);
        assert!(refusal.unwrap().ends_with("more than the 1 MiB that the host has room for"));
        assert!(written <= 1 << 20);
    }
}
