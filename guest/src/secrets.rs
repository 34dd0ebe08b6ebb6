//! The secrets that BB Box places: a file for each, in memory, and a variable in each command.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use bb_box_protocol::model::{Secret, SecretName};

use crate::account::Account;
use crate::root::Style;
use crate::{Root, os};

const FOLDER: &str = "/run/bb-box-secrets";

pub fn place(root: &Root, account: &Account, secrets: &BTreeMap<SecretName, Secret>) -> Result<()> {
    let file_of = |name: &SecretName| Path::new(FOLDER).join(name.as_str());
    let wanted: Vec<PathBuf> = secrets.keys().map(file_of).collect();
    root.remove(root.list(FOLDER)?.into_iter().filter(|path| !wanted.contains(path)))?;
    if secrets.is_empty() {
        return Ok(());
    }
    let lock = root.lock(FOLDER)?;
    ensure!(os::is_in_memory(&lock), "{FOLDER} is on the disk there, and would enter snapshots");
    let style = Style { mode: 0o400, owner: Some((account.uid, account.gid)), durable: false };
    secrets.iter().try_for_each(|(name, value)| root.write(file_of(name), value.expose(), style))
}

/// Saved memory may hold secrets that have been removed since.
pub fn forget(root: &Root) -> Result<()> {
    root.remove([FOLDER])
}

pub fn variables(root: &Root) -> Vec<(String, String)> {
    let variable = |path: PathBuf| {
        let name: SecretName = path.file_name()?.to_str()?.parse().ok()?;
        let value = root.read_text(&path).ok()?.filter(|value| !value.contains('\0'))?;
        Some((name.to_string(), value))
    };
    root.list(FOLDER).unwrap_or_default().into_iter().filter_map(variable).collect()
}
