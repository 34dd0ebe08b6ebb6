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

pub fn is_eth(name: &str) -> bool {
    name.strip_prefix("eth").is_some_and(|number| number.parse::<u32>().is_ok())
}

/// A VM's card has a device, and a container's is a veth. Bridges, tunnels and whatever else the box
/// makes for itself are no cards, whatever their names.
fn is_card(root: &Root, interface: &Path) -> Result<bool> {
    if root.exists(interface.join("device"))? {
        // One that is passed through to a container would be passed to its copy too.
        return Ok(provided::setup(root)?.is_none_or(|setup| setup.source != super::Source::Eth));
    }
    // Only a machine with a kernel of its own sees the kernel's threads.
    let is_vm =
        root.read_text("/proc/2/comm").is_ok_and(|name| name.as_deref() == Some("kthreadd\n"));
    if is_vm || !interface.file_name().and_then(|name| name.to_str()).is_some_and(is_eth) {
        return Ok(false);
    }
    let has_special_type =
        root.read_text(interface.join("uevent"))?.is_some_and(|text| text.contains("DEVTYPE="));
    Ok(!has_special_type
        && !root.exists(interface.join("master"))?
        && !root.exists(interface.join("tun_flags"))?
        && !ends_inside(root, interface)?)
}

/// Whether it has no other end, as a dummy has none, or that end is in the box too.
fn ends_inside(root: &Root, interface: &Path) -> Result<bool> {
    const NO_ARP: u32 = 0x80;
    let read = |interface: &Path, name| root.read_text(interface.join(name));
    let flags = read(interface, "flags")?.unwrap_or_default();
    let is_over_another = |path: &std::path::PathBuf| path.to_string_lossy().contains("/lower_");
    if u32::from_str_radix(flags.trim().trim_start_matches("0x"), 16)
        .is_ok_and(|flags| flags & NO_ARP != 0)
        || root.list(interface)?.iter().any(is_over_another)
    {
        return Ok(true);
    }
    let Some(ends) = read(interface, "ifindex")?.zip(read(interface, "iflink")?) else {
        return Ok(false);
    };
    for other in root.list("/sys/class/net")?.iter().filter(|other| *other != interface) {
        if read(other, "iflink")?.zip(read(other, "ifindex")?).as_ref() == Some(&ends) {
            return Ok(true);
        }
    }
    Ok(false)
}
