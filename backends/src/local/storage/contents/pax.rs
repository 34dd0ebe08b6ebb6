//! A whole disk as a pax archive, with owners, times to the nanosecond, extended attributes, hard links
//! and holes. The tar crate's reader breaks a record at a newline, so only its headers are used.

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::fs::{File, Metadata};
use std::io::{self, BufWriter, Read, Write};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use bb_box_protocol::model::{DiskPath, Failure};
use rustix::fs::Timespec;
use tar::{EntryType, Header};

use super::first_names::FirstNames;
use super::tree::{Kind, Node, Tree, cannot, data_ranges, slices};
use super::writer::Writer;

const BLOCK: u64 = 512;
/// The least that btrfs gives to a stretch of data.
const DISK_BLOCK: u64 = 4096;
const BUFFER: usize = 128 << 10;
const RECORDS_LIMIT: u64 = 4 << 20;
const ATTRIBUTE: &[u8] = b"SCHILY.xattr.";

fn padding(size: u64) -> u64 {
    (BLOCK - size % BLOCK) % BLOCK
}

/// An attribute's name stands before a record's `=`, so GNU tar writes that and `%` as in a URL.
const NAME_ESCAPES: [(u8, &[u8]); 2] = [(b'%', b"%25"), (b'=', b"%3D")];

fn attribute_key(name: &OsStr) -> Vec<u8> {
    let escaped = name.as_bytes().chunks(1).flat_map(|byte| {
        NAME_ESCAPES.iter().find(|(plain, _)| *plain == byte[0]).map_or(byte, |(_, escape)| escape)
    });
    ATTRIBUTE.iter().chain(escaped).copied().collect()
}

fn attribute_name(mut key: &[u8]) -> Vec<u8> {
    let mut name = Vec::new();
    while let Some(first) = key.first() {
        let escape = NAME_ESCAPES.iter().find(|(_, escape)| key.starts_with(escape));
        name.push(escape.map_or(*first, |(plain, _)| *plain));
        key = &key[escape.map_or(1, |(_, escape)| escape.len())..];
    }
    name
}

#[derive(Default)]
struct Records(Vec<u8>);

impl Records {
    fn add(&mut self, key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) {
        let (key, value) = (key.as_ref(), value.as_ref());
        // The length counts its own digits.
        let rest = key.len() + value.len() + 3;
        let digits = |number: usize| number.ilog10() as usize + 1;
        let length = (rest + digits(rest + digits(rest))).to_string();
        self.0.extend([length.as_bytes(), b" ", key, b"=", value, b"\n"].concat());
    }

    fn add_path(&mut self, key: &str, path: &Path) {
        self.add(key, [b".", path.as_os_str().as_bytes()].concat());
    }
}

struct Packer<'a, W> {
    tree: &'a Tree,
    output: W,
    first_names: FirstNames,
    /// The fields that all headers share.
    blank: Header,
    buffer: Vec<u8>,
}

/// Leaves out the inodes in `without`, under any name, and all that is beneath them.
pub fn pack(tree: &Tree, without: &HashSet<u64>, output: impl Write) -> Result<()> {
    let mut blank = Header::new_ustar();
    blank.set_path("entry")?;
    blank.set_device_major(0).and_then(|()| blank.set_device_minor(0))?;
    // An entry is several small writes, and each call of the compressor takes its locks.
    let output = BufWriter::with_capacity(BUFFER, output);
    let mut packer =
        Packer { tree, output, first_names: FirstNames::new()?, blank, buffer: vec![0; BUFFER] };
    tree.walk(Path::new("/"), |path, metadata| {
        let is_wanted = !without.contains(&metadata.ino());
        if is_wanted {
            packer.add(path, metadata).with_context(|| cannot("pack", path))?;
        }
        Ok(is_wanted)
    })?;
    packer.zeros(2 * BLOCK)?;
    Ok(packer.output.into_inner().map(drop).map_err(io::IntoInnerError::into_error)?)
}

impl<W: Write> Packer<'_, W> {
    fn zeros(&mut self, count: u64) -> Result<()> {
        Ok(self.output.write_all(&[0; 1024][..usize::try_from(count)?])?)
    }

    fn header(&mut self, mut header: Header, kind: EntryType, size: u64) -> Result<()> {
        header.set_entry_type(kind);
        header.set_size(size);
        header.set_cksum();
        Ok(self.output.write_all(header.as_bytes())?)
    }

    fn earlier_name(&mut self, path: &Path, metadata: &Metadata) -> io::Result<Option<PathBuf>> {
        let has_others = !metadata.is_dir() && metadata.nlink() > 1;
        if has_others { self.first_names.earlier(metadata.ino(), path) } else { Ok(None) }
    }

    fn add(&mut self, path: &Path, metadata: &Metadata) -> Result<()> {
        let place = self.tree.place_of(path);
        let (node, mut records, mut data) = (Node::at(&place, metadata)?, Records::default(), None);
        records.add_path("path", path);
        records.add("mtime", format!("{}.{:09}", metadata.mtime(), metadata.mtime_nsec()));
        node.attributes.iter().for_each(|(name, value)| records.add(attribute_key(name), value));
        let kind = match (&node.kind, self.earlier_name(path, metadata)?) {
            (Kind::Unusable, _) => return Ok(()),
            (_, Some(first)) => {
                records.add_path("linkpath", &first);
                EntryType::Link
            }
            (Kind::Link(target), _) => {
                records.add("linkpath", target.as_os_str().as_bytes());
                EntryType::Symlink
            }
            (Kind::File, _) => {
                let file = File::open(place)?;
                data = Some((data_ranges(&file, metadata)?, file));
                EntryType::Regular
            }
            (Kind::Folder, _) => EntryType::Directory,
            (Kind::Fifo, _) => EntryType::Fifo,
            (Kind::Whiteout, _) => EntryType::Char,
        };
        let ranges = data.as_ref().map_or(&[][..], |(ranges, _)| ranges);
        let size: u64 = ranges.iter().map(|range| range.end - range.start).sum();
        if data.is_some() && size < metadata.len() {
            let map: String = ranges
                .iter()
                .map(|range| format!("{},{},", range.start, range.end - range.start))
                .collect();
            records.add("GNU.sparse.size", metadata.len().to_string());
            records.add("GNU.sparse.numblocks", (ranges.len() + 1).to_string());
            records.add("GNU.sparse.map", format!("{map}{},0", metadata.len()));
        }

        let length = records.0.len() as u64;
        ensure!(length <= RECORDS_LIMIT, "its extended attributes are too large");
        self.header(self.blank.clone(), EntryType::XHeader, length)?;
        self.output.write_all(&records.0)?;
        self.zeros(padding(length))?;
        let mut header = self.blank.clone();
        header.set_mode(node.mode);
        header.set_uid(node.owner.0.into());
        header.set_gid(node.owner.1.into());
        self.header(header, kind, size)?;
        if let Some((ranges, file)) = &data {
            for (offset, length) in slices(ranges, BUFFER) {
                file.read_exact_at(&mut self.buffer[..length], offset)?;
                self.output.write_all(&self.buffer[..length])?;
            }
        }
        self.zeros(padding(size))
    }
}

/// An entry, up to its data.
struct Entry {
    header: Header,
    records: HashMap<Vec<u8>, Vec<u8>>,
}

fn skip_padding(input: &mut impl Read, size: u64) -> Result<()> {
    Ok(input.read_exact(&mut [0; 512][..usize::try_from(padding(size))?])?)
}

impl Entry {
    /// `None` at the archive's end.
    fn read(input: &mut impl Read) -> Result<Option<Self>> {
        let mut header = Header::new_old();
        input.read_exact(header.as_mut_bytes())?;
        if *header.as_bytes() == [0; 512] {
            return Ok(None);
        }
        let length = header.entry_size()?;
        ensure!(header.entry_type() == EntryType::XHeader, "an entry has no pax header");
        ensure!(length <= RECORDS_LIMIT, "a pax header is too long");
        let mut bytes = vec![0; usize::try_from(length)?];
        input.read_exact(&mut bytes)?;
        skip_padding(input, length)?;
        input.read_exact(header.as_mut_bytes())?;
        Ok(Some(Self {
            header,
            records: parse_records(&bytes).context("a pax header is malformed")?,
        }))
    }

    fn value(&self, key: &str) -> Result<&[u8]> {
        Ok(self.records.get(key.as_bytes()).with_context(|| format!("an entry has no {key}"))?)
    }

    fn text(&self, key: &str) -> Result<&str> {
        Ok(str::from_utf8(self.value(key)?)?)
    }

    fn path(&self, key: &str) -> Result<DiskPath> {
        let path = Path::new(OsStr::from_bytes(self.value(key)?));
        let is_plain =
            path.components().all(|part| matches!(part, Component::CurDir | Component::Normal(_)));
        ensure!(is_plain, "it names {:.200}, which is outside the disk", DiskPath::show(path));
        ensure!(path.as_os_str().len() <= 4096, "it holds a path of over 4,096 bytes");
        Ok(DiskPath::new(path))
    }

    fn modified(&self) -> Result<Timespec> {
        let (seconds, part) = self.text("mtime")?.split_once('.').context("a time is malformed")?;
        Ok(Timespec { tv_sec: seconds.parse()?, tv_nsec: part.parse()? })
    }

    fn node(&self) -> Result<Node> {
        let header = &self.header;
        let kind = match header.entry_type() {
            EntryType::Regular => Kind::File,
            EntryType::Directory => Kind::Folder,
            EntryType::Symlink => Kind::Link(OsStr::from_bytes(self.value("linkpath")?).into()),
            EntryType::Fifo => Kind::Fifo,
            EntryType::Char
                if (header.device_major()?, header.device_minor()?) == (Some(0), Some(0)) =>
            {
                Kind::Whiteout
            }
            _ => bail!("it is of a type that a box's disk does not hold"),
        };
        let attribute = |(key, value): (&Vec<u8>, &Vec<u8>)| {
            let name = attribute_name(key.strip_prefix(ATTRIBUTE)?);
            Some((OsStr::from_bytes(&name).to_owned(), value.clone()))
        };
        Ok(Node {
            kind,
            mode: header.mode()? & 0o7777,
            owner: (header.uid()?.try_into()?, header.gid()?.try_into()?),
            attributes: self.records.iter().filter_map(attribute).collect(),
        })
    }

    /// Where its data goes. The last stretch ends where the file does.
    fn ranges(&self) -> Result<Vec<Range<u64>>> {
        let size = self.header.entry_size()?;
        let Ok(map) = self.text("GNU.sparse.map") else {
            return Ok(std::iter::once(0..size).collect());
        };
        let numbers: Vec<u64> = map.split(',').map(str::parse).collect::<Result<_, _>>()?;
        let ranges: Vec<_> = numbers
            .as_chunks::<2>()
            .0
            .iter()
            .map(|[start, length]| *start..start.saturating_add(*length))
            .collect();
        ensure!(
            ranges.is_sorted_by(|one, next| one.end <= next.start)
                && ranges.iter().map(|range| range.end - range.start).sum::<u64>() == size,
            "its map of holes is malformed"
        );
        // Only the archive's bytes count against the room, and a stretch of one byte takes a block.
        ensure!(ranges.len() as u64 <= size / DISK_BLOCK + 3, "its map of holes is too fine");
        Ok(ranges)
    }

    fn fill(&self, file: &File, input: &mut impl Read, buffer: &mut [u8]) -> Result<()> {
        let ranges = self.ranges()?;
        for (offset, length) in slices(&ranges, buffer.len()) {
            input.read_exact(&mut buffer[..length])?;
            file.write_all_at(&buffer[..length], offset)?;
        }
        if let Some(last) = ranges.last().filter(|last| last.is_empty() && last.end > 0) {
            file.set_len(last.end)?;
        }
        skip_padding(input, self.header.entry_size()?)
    }
}

fn parse_records(mut bytes: &[u8]) -> Option<HashMap<Vec<u8>, Vec<u8>>> {
    let mut records = HashMap::new();
    while !bytes.is_empty() {
        let space = bytes.iter().position(|byte| *byte == b' ')?;
        let (record, rest) =
            bytes.split_at_checked(str::from_utf8(&bytes[..space]).ok()?.parse().ok()?)?;
        let pair = record.get(space + 1..)?.strip_suffix(b"\n")?;
        let (key, value) = pair.split_at(pair.iter().position(|byte| *byte == b'=')?);
        records.insert(key.to_owned(), value[1..].to_owned());
        bytes = rest;
    }
    Some(records)
}

/// Unpacks into an empty folder, and reads the input to its end.
pub fn unpack(mut input: impl Read, root: &Path, most_entries: usize) -> Result<()> {
    let (mut writer, mut buffer) = (Writer::open(root)?, vec![0; BUFFER]);
    // The folders around the last entry. Each gets its time once nothing more is made in it.
    let mut around: Vec<(DiskPath, Timespec)> = Vec::new();
    for _ in 0..=most_entries {
        let entry = Entry::read(&mut input)?;
        let path = entry.as_ref().map(|entry| entry.path("path")).transpose()?;
        let is_left = |(folder, _): &mut (DiskPath, _)| {
            path.as_ref()
                .is_none_or(|path| path == folder || !path.as_path().starts_with(folder.as_path()))
        };
        while let Some((folder, time)) = around.pop_if(is_left) {
            writer.set_modified(folder.as_path(), time)?;
        }
        let Some((entry, path)) = entry.zip(path) else {
            return Ok(io::copy(&mut input, &mut io::sink()).map(drop)?);
        };
        let (place, time) = (path.as_path(), entry.modified()?);
        let mut make = || {
            if entry.header.entry_type() == EntryType::Link {
                return writer.hard_link(place, entry.path("linkpath")?.as_path());
            }
            let node = entry.node()?;
            writer.make(place, &node, |file| entry.fill(file, &mut input, &mut buffer))?;
            match node.kind {
                Kind::Folder => around.push((path.clone(), time)),
                _ => writer.set_modified(place, time)?,
            }
            Ok(())
        };
        make().with_context(|| cannot("unpack", place))?;
    }
    let next = "Delete files in the box, then export a new snapshot.";
    Err(Failure::refused(format!("it holds more than {most_entries} entries"), next).into())
}
