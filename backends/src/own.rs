//! Backends that were set up on the host itself, so that their secrets never leave it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::Result;
use bb_box_protocol::host::home::create_private_folder;
use bb_box_protocol::host::stored;
use bb_box_protocol::model::{BackendId, Fields};

/// Holds the backends' settings, and a state folder for each. `agent` is the agent's own folder.
pub fn folder(agent: &Path) -> PathBuf {
    agent.join("backends")
}

/// The backend's own folder.
pub fn state_of(agent: &Path, id: &BackendId) -> PathBuf {
    folder(agent).join(id.as_str().replace(':', "_"))
}

pub fn file(agent: &Path) -> PathBuf {
    folder(agent).join("own.json")
}

pub fn load(agent: &Path) -> Result<BTreeMap<BackendId, Fields>> {
    Ok(stored::load(&file(agent))?.unwrap_or_default())
}

/// Adds the backend, or sets these of its fields. A running agent follows at once.
pub fn store(agent: &Path, id: &BackendId, fields: Fields) -> Result<()> {
    let mut all = load(agent)?;
    let merged = all.remove(id).unwrap_or_default().overlaid(&fields);
    all.insert(id.clone(), merged);
    create_private_folder(&folder(agent))?;
    stored::save(&file(agent), &all)
}
