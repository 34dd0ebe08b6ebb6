//! What a backend gave this machine to tell it from its copies.

use std::path::Path;

use anyhow::Result;

use crate::{Root, macos, provided};

const VARIABLE: &str = "BBBOX_IDENTITY";

#[derive(Clone, Debug, Default)]
pub struct Evidence {
    /// The MAC addresses of its network cards.
    pub cards: Vec<String>,
    /// `BBBOX_IDENTITY`, where cards change at each start.
    pub value: Option<String>,
}

impl Evidence {
    /// With the value that the provider gives, unless there is one already.
    pub fn given(root: &Root, value: Option<String>) -> Result<Self> {
        let in_file = |path| root.read_text(path).ok().flatten().and_then(|text| value_in(&text));
        let provided = match provided::setup(root)?.and_then(|setup| setup.value_file) {
            Some(path) => in_file(path),
            None => std::env::var(VARIABLE).ok(),
        };
        Self::gather(root, value.or(provided))
    }

    /// Looks from inside the box.
    pub fn gather(root: &Root, value: Option<String>) -> Result<Self> {
        let cards = if root.is_macos() { macos::cards()? } else { linux_cards(root)? };
        Ok(Self { cards, value: value.filter(|value| !value.is_empty()) })
    }
}

/// Reads a shell file's last assignment. A value is an ID, so quotes can only be around it.
fn value_in(script: &str) -> Option<String> {
    script.lines().rev().find_map(|line| {
        let assignment = line.trim().trim_start_matches("export ").trim_start();
        let value = assignment.strip_prefix(VARIABLE)?.strip_prefix('=')?;
        Some(value.trim_matches(['"', '\'']).to_owned())
    })
}

fn linux_cards(root: &Root) -> Result<Vec<String>> {
    let mut cards = Vec::new();
    for interface in root.list("/sys/class/net")? {
        if is_card(root, &interface)? {
            cards.extend(
                root.read_text(interface.join("address"))?.map(|mac| mac.trim().to_lowercase()),
            );
        }
    }
    Ok(cards)
}

/// Bridges, tunnels and whatever else the box makes for itself are no cards, whatever their names.
fn is_card(root: &Root, interface: &Path) -> Result<bool> {
    if root.exists(interface.join("device"))? {
        return Ok(true);
    }
    let name = interface.file_name().and_then(|name| name.to_str()).unwrap_or_default();
    if name.strip_prefix("eth").is_none_or(|number| number.parse::<u32>().is_err()) {
        return Ok(false);
    }
    let has_special_type =
        root.read_text(interface.join("uevent"))?.is_some_and(|text| text.contains("DEVTYPE="));
    Ok(!has_special_type
        && !root.exists(interface.join("master"))?
        && !root.exists(interface.join("tun_flags"))?)
}
