//! The person's options. They are kept outside the database, and only where they differ from the
//! defaults.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::path::PathBuf;

use anyhow::Result;
use bb_box_protocol::api::OptionView;
use bb_box_protocol::host::stored;
use bb_box_protocol::model::{Failure, Printable};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

pub struct Number {
    key: &'static str,
    default: u32,
    range: RangeInclusive<u32>,
    about: &'static str,
}

pub const PER_BOX: Number = Number {
    key: "general.snapshots.perBox",
    default: 5,
    range: 1..=50,
    about: "How many snapshots a box may hold. Undos are counted apart.",
};

pub const ROOM_PERCENT: Number = Number {
    key: "general.snapshots.roomPercent",
    default: 85,
    range: 50..=90,
    about: "New snapshots and boxes are refused when a host's storage is fuller than this.",
};

const OPTIONS: [Number; 2] = [PER_BOX, ROOM_PERCENT];

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Config {
    values: BTreeMap<String, serde_json::Value>,
}

impl Config {
    pub fn get(&self, option: &Number) -> u32 {
        self.values
            .get(option.key)
            .and_then(|value| value.as_u64()?.try_into().ok())
            .unwrap_or(option.default)
    }

    pub fn views(&self) -> Vec<OptionView> {
        let view = |option: &Number| OptionView {
            key: option.key.to_owned(),
            value: self.get(option).to_string(),
            default: option.default.to_string(),
            range: format!("{} to {}", option.range.start(), option.range.end()),
            about: option.about.to_owned(),
        };
        OPTIONS.iter().map(view).collect()
    }

    fn set(&mut self, key: &str, value: Option<&str>) -> Result<(), Failure> {
        let unknown = || {
            Failure::refused(
                format!("there is no option \"{}\"", Printable(key)),
                "See them all with `bb-box option list`.",
            )
        };
        let option = OPTIONS.iter().find(|option| option.key == key).ok_or_else(unknown)?;
        let Some(text) = value else {
            self.values.remove(key);
            return Ok(());
        };
        let range = format!(
            "{key} must be a whole number from {} to {}",
            option.range.start(),
            option.range.end()
        );
        let number = text.trim().parse().ok().filter(|number| option.range.contains(number));
        self.values.insert(
            key.to_owned(),
            number.ok_or_else(|| Failure::refused(range, "Give a value in that range."))?.into(),
        );
        Ok(())
    }
}

pub struct ConfigFile {
    path: PathBuf,
    current: Mutex<Config>,
}

impl ConfigFile {
    pub fn open(path: PathBuf) -> Result<Self> {
        Ok(Self { current: Mutex::new(stored::load(&path)?.unwrap_or_default()), path })
    }

    pub fn current(&self) -> Config {
        self.current.lock().clone()
    }

    /// Makes all of the changes or none.
    pub fn change(&self, changes: &[(String, Option<String>)]) -> Result<Config> {
        let mut current = self.current.lock();
        let mut changed = current.clone();
        changes.iter().try_for_each(|(key, value)| changed.set(key, value.as_deref()))?;
        stored::save(&self.path, &changed)?;
        *current = changed.clone();
        Ok(changed)
    }
}
