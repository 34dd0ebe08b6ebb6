//! The configuration. It is kept outside the database, as the options that differ from their defaults.

mod backends;
mod delivery;
mod document;
mod edit;
mod images;
mod options;
mod secrets;
#[cfg(test)]
mod tests;
mod views;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use bb_box_protocol::api::{BbApp, Image, Preset};
use bb_box_protocol::model::{BackendId, BackendType, Failure, HostName, ImageName, Size};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

pub use self::options::*;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Config {
    revision: u64,
    values: BTreeMap<String, Value>,
    /// Every backend that was added or that a host has offered, with its kinds. Each is in use unless it was removed.
    offered: BTreeMap<BackendId, BTreeSet<String>>,
    removed: BTreeSet<BackendId>,
    /// Those that some host has of its own.
    own: BTreeSet<BackendId>,
    /// The hosts that each backend was added on.
    placed: BTreeMap<BackendId, BTreeSet<HostName>>,
    /// As agents have described them.
    types: BTreeMap<String, BackendType>,
    pub images: BTreeMap<ImageName, Image>,
    /// As the plugin last reported it. Not stored, so that it does not outlast the plugin for long.
    #[serde(skip)]
    pub bb_app: Option<BbApp>,
    #[serde(skip)]
    secrets: secrets::Secrets,
    /// The keys of the latest edits that had one, newest last.
    operations: Vec<String>,
}

impl Config {
    /// `scope` is the kind or backend that stands for the `*` in the option's key, if it has one.
    pub fn get<T: DeserializeOwned + Default>(&self, option: &Setting, scope: &str) -> T {
        serde_json::from_value(self.value(option, scope)).unwrap_or_default()
    }

    /// For an option with no scope.
    pub fn number(&self, option: &Setting) -> u32 {
        self.get(option, "")
    }

    fn value(&self, option: &Setting, scope: &str) -> Value {
        let key = option.key_in(scope);
        if option.is_secret() {
            return json!({ "set": self.secrets.contains_key(&key) });
        }
        self.values.get(&key).cloned().unwrap_or_else(|| self.default_value(option, scope))
    }

    pub fn backends(&self) -> impl Iterator<Item = &BackendId> {
        self.offered.keys().filter(|id| self.has_backend(id))
    }

    pub fn has_backend(&self, id: &BackendId) -> bool {
        !self.removed.contains(id)
    }

    pub fn kinds(&self) -> BTreeSet<&str> {
        self.offered.values().flatten().map(String::as_str).collect()
    }

    pub fn has_spares(&self) -> bool {
        self.kinds().into_iter().any(|kind| self.get::<u32>(&SPARES, kind) > 0)
            || self.images.values().any(|image| image.spares > 0)
    }

    pub fn wiped_paths(&self) -> Vec<String> {
        self.get(&WIPED_PATHS, "")
    }

    pub fn resets_identity_on(&self, backend: &BackendId) -> bool {
        self.get::<Option<Vec<BackendId>>>(&IDENTITY_RESET_BACKENDS, "")
            .is_none_or(|backends| backends.contains(backend))
    }

    /// The kind's default preset, unless one is given.
    pub fn preset(&self, kind: &str, preset: Option<Preset>) -> Size {
        self.size(
            kind,
            match preset.or(self.get(&DEFAULT_PRESET, kind)) {
                Some(Preset::Small) | None => &SMALL,
                Some(Preset::Medium) => &MEDIUM,
                Some(Preset::Large) => &LARGE,
            },
        )
    }

    pub fn largest(&self, kind: &str) -> Size {
        self.size(kind, &LARGEST)
    }

    fn size(&self, kind: &str, [cores, memory, disk]: &[Setting; 3]) -> Size {
        let memory_mib = self.scaled(memory, kind, 1024).try_into().unwrap_or(u32::MAX);
        Size { cores: self.get(cores, kind), memory_mib, disk_gib: self.get(disk, kind) }
    }

    /// A decimal option as a whole number of its smaller unit.
    #[expect(
        clippy::cast_possible_truncation,
        clippy::cast_sign_loss,
        reason = "each such option has a small positive range"
    )]
    pub fn scaled(&self, option: &Setting, scope: &str, per_unit: u32) -> u64 {
        (self.get::<f64>(option, scope) * f64::from(per_unit)).round() as u64
    }
}

/// Lock it after the database, never before.
pub struct ConfigFile {
    path: PathBuf,
    current: Mutex<Arc<Config>>,
}

impl ConfigFile {
    pub fn open(path: PathBuf) -> Result<Self> {
        let damaged = |error: anyhow::Error| match error.is::<serde_json::Error>() {
            true => Failure::failed(
                format!("{error:#}"),
                "Put that file back from a backup, or delete it to get the defaults.",
            )
            .into(),
            false => error,
        };
        Ok(Self {
            current: Mutex::new(Arc::new(secrets::load_config(&path).map_err(damaged)?)),
            path,
        })
    }

    pub fn current(&self) -> Arc<Config> {
        Arc::clone(&self.current.lock())
    }

    /// Saves what `change` makes of the configuration, unless it fails.
    pub fn update<T>(&self, change: impl FnOnce(&mut Config) -> Result<T>) -> Result<T> {
        let mut current = self.current.lock();
        let mut changed = Config::clone(&current);
        let result = change(&mut changed)?;
        if changed != **current {
            secrets::save_config(&self.path, &current, &changed)?;
            *current = Arc::new(changed);
        }
        Ok(result)
    }
}
