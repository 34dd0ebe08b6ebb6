//! The btrfs calls that lie on users' paths, as ioctls: a `btrfs` process would cost more than the
//! work. Layouts and numbers are those of the kernel's `linux/btrfs.h`.

use std::ffi::OsStr;
use std::fs::File;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use bb_box_protocol::model::Bytes;
use rustix::ioctl::{Opcode, Updater, opcode};

const GROUP: u8 = 0x94;
const SUPER_MAGIC: u32 = 0x9123_683e;
const SUBVOLUME_READ_ONLY: u64 = 1 << 1;
const LIMIT_REFERENCED: u64 = 1 << 0;
const SEND_NO_FILE_DATA: u64 = 1 << 0;
const INFO_WITH_TRANSACTION: u64 = 1 << 1;
const ENABLE_FULL_QUOTAS: u64 = 1;
const ENABLE_SIMPLE_QUOTAS: u64 = 4;
const SEARCH_BUFFER: usize = 1 << 16;
/// The inode number of every subvolume's top folder.
const FIRST_FREE_OBJECT: u64 = 256;

#[repr(C)]
struct VolumeArgs {
    fd: i64,
    name: [u8; 4088],
}

#[repr(C)]
struct VolumeArgsV2 {
    fd: i64,
    transaction: u64,
    flags: u64,
    unused: [u64; 4],
    name: [u8; 4040],
}

#[repr(C)]
struct LimitArgs {
    /// Zero means the subvolume that the call is made on.
    qgroup: u64,
    flags: u64,
    most_referenced: u64,
    unused: [u64; 3],
}

#[repr(C)]
struct LookupArgs {
    tree: u64,
    object: u64,
    name: [u8; 4080],
}

#[repr(C)]
struct InfoArgs {
    devices: [u64; 2],
    uuid: [u8; 16],
    block_sizes: [u32; 4],
    flags: u64,
    transaction: u64,
    rest: [u8; 960],
}

#[repr(C)]
pub struct SearchKey {
    /// Zero means the subvolume that the call is made on.
    pub tree: u64,
    pub min_object: u64,
    pub max_object: u64,
    pub min_offset: u64,
    pub max_offset: u64,
    pub min_transaction: u64,
    pub max_transaction: u64,
    pub min_kind: u32,
    pub max_kind: u32,
}

impl SearchKey {
    pub const EVERYTHING: Self = Self {
        tree: 0,
        min_object: 0,
        max_object: u64::MAX,
        min_offset: 0,
        max_offset: u64::MAX,
        min_transaction: 0,
        max_transaction: u64::MAX,
        min_kind: 0,
        max_kind: u8::MAX as u32,
    };
}

#[repr(C)]
pub struct Search {
    pub key: SearchKey,
    count: u32,
    unused: [u32; 9],
    size: u64,
    /// Larger than any item.
    items: [u8; SEARCH_BUFFER],
}

impl Search {
    pub fn new(key: SearchKey) -> Self {
        let size = SEARCH_BUFFER as u64;
        Self { key, count: 0, unused: [0; 9], size, items: [0; SEARCH_BUFFER] }
    }
}

#[repr(C)]
struct SendArgs {
    fd: i64,
    no_clone_sources: [u64; 2],
    parent: u64,
    flags: u64,
    unused: [u64; 4],
}

#[repr(C)]
struct NamesArgs {
    inode: u64,
    size: u64,
    unused: [u64; 4],
    /// The address of a [`Names`].
    names: u64,
}

#[repr(C)]
struct Names {
    unused: [u32; 2],
    count: u32,
    missed: u32,
    /// For each name its offset in here, and then the names.
    table: [u8; 4080],
}

const SUBVOLUME_CREATE: Opcode = opcode::write::<VolumeArgs>(GROUP, 14);
const SUBVOLUME_DELETE: Opcode = opcode::write::<VolumeArgs>(GROUP, 15);
const TREE_SEARCH: Opcode = opcode::read_write::<[u64; 14]>(GROUP, 17);
const INODE_LOOKUP: Opcode = opcode::read_write::<LookupArgs>(GROUP, 18);
const WAIT_SYNC: Opcode = opcode::write::<u64>(GROUP, 22);
const SNAPSHOT_CREATE: Opcode = opcode::write::<VolumeArgsV2>(GROUP, 23);
const START_SYNC: Opcode = opcode::read::<u64>(GROUP, 24);
const SET_FLAGS: Opcode = opcode::write::<u64>(GROUP, 26);
const FILESYSTEM_INFO: Opcode = opcode::read::<InfoArgs>(GROUP, 31);
const INODE_NAMES: Opcode = opcode::read_write::<NamesArgs>(GROUP, 35);
const SEND: Opcode = opcode::write::<SendArgs>(GROUP, 38);
const QUOTA_CONTROL: Opcode = opcode::read_write::<[u64; 2]>(GROUP, 40);
const QGROUP_CREATE: Opcode = opcode::write::<[u64; 2]>(GROUP, 42);
const QGROUP_LIMIT: Opcode = opcode::read::<LimitArgs>(GROUP, 43);

fn call<const OPCODE: Opcode, T>(path: &Path, argument: &mut T) -> std::io::Result<()> {
    call_on::<OPCODE, T>(&File::open(path)?, argument)
}

#[expect(unsafe_code, reason = "an ioctl's argument is untyped")]
fn call_on<const OPCODE: Opcode, T>(file: &File, argument: &mut T) -> std::io::Result<()> {
    // The opcode holds the size that the kernel will read and write.
    const { assert!((OPCODE as usize >> 16) & 0x1fff <= size_of::<T>()) };
    // SAFETY: the argument is large enough, and every type here is plain integers. The buffers of
    // `names_of` and `search` are live, and of the size given beside them.
    Ok(unsafe { rustix::ioctl::ioctl(file, Updater::<OPCODE, T>::new(argument)) }?)
}

fn c_name<const N: usize>(name: &str) -> Result<[u8; N]> {
    ensure!(name.len() < N, "the name is too long");
    let mut bytes = [0; N];
    bytes[..name.len()].copy_from_slice(name.as_bytes());
    Ok(bytes)
}

pub fn is_on_btrfs(path: &Path) -> bool {
    rustix::fs::statfs(path).is_ok_and(|status| u32::try_from(status.f_type) == Ok(SUPER_MAGIC))
}

pub fn create(folder: &Path, name: &str) -> Result<()> {
    call::<SUBVOLUME_CREATE, _>(folder, &mut VolumeArgs { fd: 0, name: c_name(name)? })
        .context("cannot make a subvolume")
}

#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    ReadOnly,
    Writable,
}

/// Writes out the source's data, and returns once the snapshot is committed.
pub fn snapshot(source: &Path, folder: &Path, name: &str, access: Access) -> Result<()> {
    let source = File::open(source)?;
    let mut arguments = VolumeArgsV2 {
        fd: source.as_raw_fd().into(),
        transaction: 0,
        flags: if access == Access::ReadOnly { SUBVOLUME_READ_ONLY } else { 0 },
        unused: [0; 4],
        name: c_name(name)?,
    };
    call::<SNAPSHOT_CREATE, _>(folder, &mut arguments).context("cannot snapshot the disk")
}

pub fn make_read_only(subvolume: &Path) -> Result<()> {
    call::<SET_FLAGS, _>(subvolume, &mut { SUBVOLUME_READ_ONLY })
        .context("cannot seal the snapshot")
}

/// Writes the steps from one read-only subvolume to another, without their data.
pub fn send_steps(from: &Path, to: &Path, output: OwnedFd) -> Result<()> {
    let mut arguments = SendArgs {
        fd: output.as_raw_fd().into(),
        no_clone_sources: [0; 2],
        parent: subvolume_id(from)?,
        flags: SEND_NO_FILE_DATA,
        unused: [0; 4],
    };
    call::<SEND, _>(to, &mut arguments).context("cannot compare the disks")
}

/// Each path of an inode. `None` if they are more than the kernel tells.
pub fn names_of(subvolume: &Path, inode: u64) -> Result<Option<Vec<PathBuf>>> {
    let mut names = Names { unused: [0; 2], count: 0, missed: 0, table: [0; 4080] };
    let address = (&raw mut names).expose_provenance() as u64;
    let mut arguments =
        NamesArgs { inode, size: size_of::<Names>() as u64, unused: [0; 4], names: address };
    call::<INODE_NAMES, _>(subvolume, &mut arguments)
        .context("cannot find a file's other names")?;
    let name = |offset: &[u8; 8]| {
        let rest = names.table.get(usize::try_from(u64::from_ne_bytes(*offset)).ok()?..)?;
        Some(OsStr::from_bytes(rest.split(|byte| *byte == 0).next()?).into())
    };
    let found: Option<_> =
        names.table.as_chunks().0.iter().take(names.count as usize).map(name).collect();
    Ok(found.filter(|_| names.missed == 0))
}

/// Unlinks a subvolume. The kernel frees its space later.
pub fn delete(folder: &Path, name: &str) -> Result<()> {
    call::<SUBVOLUME_DELETE, _>(folder, &mut VolumeArgs { fd: 0, name: c_name(name)? })
        .context("cannot delete a subvolume")
}

/// The next items from the key on, each behind its header, and how many they are.
pub fn search<'a>(file: &File, search: &'a mut Search) -> Result<(&'a [u8], u32)> {
    search.count = u32::MAX;
    call_on::<TREE_SEARCH, _>(file, search).context("cannot read the pool's trees")?;
    Ok((&search.items, search.count))
}

/// Returns the transaction that it committed.
pub fn commit(filesystem: &Path) -> Result<u64> {
    let mut transaction = 0u64;
    call::<START_SYNC, _>(filesystem, &mut transaction)
        .and_then(|()| call::<WAIT_SYNC, _>(filesystem, &mut transaction))
        .context("cannot commit the pool")?;
    Ok(transaction)
}

pub fn enable_quotas(filesystem: &Path, is_simple: bool) -> Result<()> {
    let command = if is_simple { ENABLE_SIMPLE_QUOTAS } else { ENABLE_FULL_QUOTAS };
    call::<QUOTA_CONTROL, _>(filesystem, &mut [command, 0]).context("cannot turn quotas on")
}

pub fn drop_quota_group(filesystem: &Path, group: u64) -> Result<()> {
    call::<QGROUP_CREATE, _>(filesystem, &mut [0, group]).context("cannot drop a quota group")
}

pub fn limit(subvolume: &Path, most: Bytes) -> Result<()> {
    let mut arguments =
        LimitArgs { qgroup: 0, flags: LIMIT_REFERENCED, most_referenced: most.0, unused: [0; 3] };
    Ok(call::<QGROUP_LIMIT, _>(subvolume, &mut arguments)?)
}

pub fn subvolume_id(subvolume: &Path) -> Result<u64> {
    let mut arguments = LookupArgs { tree: 0, object: FIRST_FREE_OBJECT, name: [0; 4080] };
    call::<INODE_LOOKUP, _>(subvolume, &mut arguments)?;
    Ok(arguments.tree)
}

fn info(filesystem: &Path) -> Result<InfoArgs> {
    let mut arguments = InfoArgs {
        devices: [0; 2],
        uuid: [0; 16],
        block_sizes: [0; 4],
        flags: INFO_WITH_TRANSACTION,
        transaction: 0,
        rest: [0; 960],
    };
    call::<FILESYSTEM_INFO, _>(filesystem, &mut arguments)?;
    Ok(arguments)
}

pub fn sysfs_folder(filesystem: &Path) -> Result<PathBuf> {
    Ok(format!("/sys/fs/btrfs/{}", uuid::Uuid::from_bytes(info(filesystem)?.uuid)).into())
}

/// Committed or not.
pub fn newest_transaction(filesystem: &Path) -> Result<u64> {
    Ok(info(filesystem)?.transaction)
}
