//! Reads btrfs's own trees, which is many times quicker than walking folders. Layouts and numbers are
//! those of the kernel's `linux/btrfs_tree.h`.

use std::collections::HashMap;
use std::fs::File;
use std::ops::ControlFlow;
use std::path::Path;

use anyhow::{Context, Result};

use super::btrfs::{self, Search, SearchKey};

const ROOT_TREE: u64 = 1;
const ROOT_ITEM: u32 = 132;
const FILE_EXTENT: u32 = 108;
const INLINE_EXTENT: u8 = 0;
const SECTOR: u64 = 4096;
/// What an item takes in a leaf, beside its own bytes.
const ITEM_HEADER: u64 = 25;

struct Item<'a> {
    kind: u32,
    bytes: &'a [u8],
}

fn field<const N: usize>(bytes: &[u8], at: usize) -> Result<[u8; N]> {
    bytes.get(at..).and_then(<[u8]>::first_chunk).copied().context("btrfs gave a short item")
}

/// Returns whether `visit` broke off.
fn search(
    path: &Path,
    key: SearchKey,
    mut visit: impl FnMut(Item) -> Result<ControlFlow<()>>,
) -> Result<bool> {
    let (file, mut search) = (File::open(path)?, Search::new(key));
    loop {
        let (mut rest, count) = btrfs::search(&file, &mut search)?;
        let mut last = None;
        for _ in 0..count {
            let (object, offset) =
                (u64::from_ne_bytes(field(rest, 8)?), u64::from_ne_bytes(field(rest, 16)?));
            let (kind, length) =
                (u32::from_ne_bytes(field(rest, 24)?), u32::from_ne_bytes(field(rest, 28)?));
            let item;
            (item, rest) =
                rest.split_at_checked(32 + length as usize).context("btrfs gave a short item")?;
            if visit(Item { kind, bytes: &item[32..] })?.is_break() {
                return Ok(true);
            }
            last = Some((object, kind, offset));
        }
        let key = &mut search.key;
        (key.min_object, key.min_kind, key.min_offset) = match last {
            Some((object, kind, u64::MAX)) => (object, kind + 1, 0),
            Some((object, kind, offset)) => (object, kind, offset + 1),
            None => return Ok(false),
        };
    }
}

/// All that a subvolume holds, shared or not. Data that it holds twice counts once.
pub fn bytes_held(subvolume: &Path) -> Result<u64> {
    let (mut data, mut metadata) = (0u64, 0);
    // A bit for each sector of the pool at which an extent begins.
    let mut seen = HashMap::<u64, u128>::new();
    search(subvolume, SearchKey::EVERYTHING, |Item { kind, bytes }| {
        metadata += ITEM_HEADER + bytes.len() as u64;
        if kind == FILE_EXTENT && field(bytes, 20)? != [INLINE_EXTENT] {
            let sector = u64::from_le_bytes(field(bytes, 21)?) / SECTOR;
            let (bits, bit) = (seen.entry(sector / 128).or_default(), 1 << (sector % 128));
            if *bits & bit == 0 {
                data = data.saturating_add(u64::from_le_bytes(field(bytes, 29)?));
            }
            *bits |= bit;
        }
        Ok(ControlFlow::Continue(()))
    })?;
    // Leaves are about three quarters full.
    Ok(data.saturating_add(metadata / 3 * 4))
}

pub fn has_changed_since(subvolume: &Path, transaction: u64) -> Result<bool> {
    let key = SearchKey { min_transaction: transaction + 1, ..SearchKey::EVERYTHING };
    search(subvolume, key, |_| Ok(ControlFlow::Break(())))
}

/// One that is deleted exists until the kernel has freed it.
pub fn subvolume_exists(filesystem: &Path, id: u64) -> Result<bool> {
    let key = SearchKey {
        tree: ROOT_TREE,
        min_object: id,
        max_object: id,
        min_kind: ROOT_ITEM,
        max_kind: ROOT_ITEM,
        ..SearchKey::EVERYTHING
    };
    search(filesystem, key, |_| Ok(ControlFlow::Break(())))
}
