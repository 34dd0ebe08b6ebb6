//! The backends' secrets, in a file apart from the rest of the configuration.
//!
//! They are filed under the revision that they belong to. New ones are added before that revision
//! is saved and the old dropped after, so a crash leaves both files in step.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::Result;
use bb_box_protocol::host::stored;
use bb_box_protocol::model::Secret;

use super::Config;

/// By the key of their option.
pub type Secrets = BTreeMap<String, Secret>;

fn file(config_file: &Path) -> PathBuf {
    config_file.with_file_name("backend-secrets.json")
}

pub fn load_config(path: &Path) -> Result<Config> {
    let mut config: Config = stored::load(path)?.unwrap_or_default();
    let mut filed: BTreeMap<u64, Secrets> = stored::load(&file(path))?.unwrap_or_default();
    let was_cut_short = filed.len() > 1;
    filed.retain(|revision, _| *revision <= config.revision);
    config.secrets = filed.pop_last().unwrap_or_default().1;
    if was_cut_short {
        save(path, &[&config])?;
    }
    Ok(config)
}

pub fn save_config(path: &Path, old: &Config, new: &Config) -> Result<()> {
    if old.secrets == new.secrets {
        return stored::save(path, new);
    }
    save(path, &[old, new])?;
    let saved = stored::save(path, new);
    // If this fails, the next start does it.
    save(path, &[if saved.is_ok() { new } else { old }]).ok();
    saved
}

fn save(path: &Path, configs: &[&Config]) -> Result<()> {
    let filed = configs.iter().map(|config| (config.revision, &config.secrets));
    stored::save(&file(path), &filed.collect::<BTreeMap<_, _>>())
}
