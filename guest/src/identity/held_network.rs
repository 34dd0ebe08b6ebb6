//! A container that boots with no card cannot tell whether it is a copy. A card added later would come
//! up with the address on its disk, which may be its source's, so those settings are set aside.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::evidence::is_eth;
use super::marker::Marker;
use crate::Root;
use crate::root::Style;

/// A reset removes it. It has `<card>` for ifupdown's settings and `<card>.network` for networkd's.
pub const HELD: &str = "/var/lib/bb-box/held-network";

const INTERFACES: &str = "/etc/network/interfaces";
const NETWORKD: &str = "/etc/systemd/network";

/// Does nothing if one of the marker's cards is here under another name.
pub fn set_aside(root: &Root) -> Result<()> {
    let marked = Marker::load(root).ok().flatten().map(|marker| marker.evidence.cards);
    for interface in root.list("/sys/class/net")? {
        let mac = root.read_text(interface.join("address"))?.unwrap_or_default();
        if marked.iter().flatten().any(|own| own.eq_ignore_ascii_case(mac.trim())) {
            return Ok(());
        }
    }
    // What cannot be held is deleted all the same: Proxmox writes it again with the card.
    let hold =
        |name: &str, text: &[u8]| root.write(Path::new(HELD).join(name), text, Style::DURABLE).ok();
    for (name, path) in networkd_files(root, NETWORKD)? {
        root.read(&path).ok().flatten().and_then(|text| hold(&name, &text));
        root.remove([path])?;
    }
    let (others, cards) = split(&root.read_text(INTERFACES)?.unwrap_or_default());
    if cards.is_empty() {
        return Ok(());
    }
    for (card, text) in &cards {
        hold(card, text.as_bytes());
    }
    // A full disk takes no new file, but lets the old one go.
    root.write(INTERFACES, others, Style::DURABLE).or_else(|_| root.remove([INTERFACES]))
}

/// Once the box knows that it is itself. Settings that were written since then win.
pub fn give_back(root: &Root) -> Result<()> {
    if !root.exists(HELD)? {
        return Ok(());
    }
    for (name, path) in networkd_files(root, HELD)? {
        let place = Path::new(NETWORKD).join(name);
        if let Some(text) = root.read(path)?.filter(|_| matches!(root.exists(&place), Ok(false))) {
            root.write(place, text, Style::DURABLE)?;
        }
    }
    for path in root.list(HELD)? {
        let text = root.read_text(INTERFACES)?.unwrap_or_default();
        if name_of(&path).is_some_and(|card| is_eth(card) && !split(&text).1.contains_key(card)) {
            let held = root.read_text(&path)?.unwrap_or_default();
            root.write(INTERFACES, format!("{text}\n{held}"), Style::DURABLE)?;
        }
    }
    root.remove([HELD])
}

fn name_of(path: &Path) -> Option<&str> {
    path.file_name()?.to_str()
}

fn networkd_files(root: &Root, folder: &str) -> Result<Vec<(String, PathBuf)>> {
    let of_card = |path: PathBuf| {
        let name =
            name_of(&path).filter(|name| name.strip_suffix(".network").is_some_and(is_eth))?;
        Some((name.to_owned(), path.clone()))
    };
    Ok(root.list(folder)?.into_iter().filter_map(of_card).collect())
}

/// Parts an interfaces file into all else, and the lines of each `eth` card.
fn split(text: &str) -> (String, BTreeMap<String, String>) {
    let (mut others, mut cards) = (String::new(), BTreeMap::<String, String>::new());
    let mut within = None;
    for line in text.lines() {
        let words: Vec<_> = line.split_whitespace().collect();
        match words[..] {
            [verb, ref names @ ..] if verb == "auto" || verb.starts_with("allow-") => {
                within = None;
                for name in names {
                    let part = if is_eth(name) {
                        cards.entry(name.to_string()).or_default()
                    } else {
                        &mut others
                    };
                    *part += &format!("{verb} {name}\n");
                }
                continue;
            }
            ["iface", name, ..] => within = Some(name).filter(|name| is_eth(name)),
            ["mapping" | "source" | "source-directory", ..] => within = None,
            _ => {}
        }
        let part = within.map_or(&mut others, |card| cards.entry(card.to_owned()).or_default());
        *part += &format!("{line}\n");
    }
    (others, cards)
}
