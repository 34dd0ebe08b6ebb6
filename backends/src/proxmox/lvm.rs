//! Reads LVM directly. Proxmox's status of a storage leaves a thin pool's metadata out.

use anyhow::{Context, Result};
use bb_box_protocol::model::{Bytes, Room};
use serde_json::Value;

use super::node::Node;

fn report(node: &Node, what: &str) -> Result<Vec<Value>> {
    let columns = "lv_name,lv_size,data_percent,metadata_percent";
    let format = ["--reportformat", "json", "--units", "b", "--nosuffix", "-o", columns];
    let mut report: Value =
        serde_json::from_str(&node.run("lvs", &[&format[..], &[what]].concat())?)?;
    let rows = report.pointer_mut("/report/0/lv").context("lvs gave no report")?;
    Ok(serde_json::from_value(rows.take())?)
}

pub fn room(node: &Node, group: &str, pool: &str) -> Result<Room> {
    let rows = report(node, &format!("{group}/{pool}"))?;
    // Percentages have two decimals, and are empty while the pool is inactive.
    let read = |key: &str| rows.first()?[key].as_str()?.replace('.', "").parse::<u64>().ok();
    let inactive = || format!("the thin pool {group}/{pool} is not active");
    let (size, data) = read("lv_size").zip(read("data_percent")).with_context(inactive)?;
    let metadata = read("metadata_percent").with_context(inactive)?;
    Ok(Room {
        used: Bytes((u128::from(size) * u128::from(data) / 10_000).try_into()?),
        capacity: Bytes(size),
        metadata_percent: Some(metadata.div_ceil(100).try_into()?),
        account: None,
        starts: Default::default(),
    })
}

pub fn has_volume(node: &Node, group: &str, name: &str) -> Result<bool> {
    Ok(report(node, group)?.iter().any(|row| row["lv_name"] == name))
}

/// A volume has a device only while it is active.
pub fn activate(node: &Node, group: &str, name: &str) -> Result<()> {
    node.run("lvchange", &["--activate", "y", "--ignoreactivationskip", &format!("{group}/{name}")])
        .map(drop)
}
