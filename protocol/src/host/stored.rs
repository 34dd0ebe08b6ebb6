//! The form of all that outlives a process: `{"version": 1, "value": …}` in JSON.

use std::path::Path;

use anyhow::{Context, Result};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::home::{if_present, write_private};
use crate::model::Failure;

const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    version: u32,
    value: T,
}

pub fn encode(value: &impl Serialize) -> Result<String> {
    Ok(serde_json::to_string(&Versioned { version: VERSION, value })?)
}

pub fn decode<T: DeserializeOwned>(bytes: impl AsRef<[u8]>) -> Result<T> {
    let stored: Versioned<&serde_json::value::RawValue> = serde_json::from_slice(bytes.as_ref())?;
    if stored.version > VERSION {
        return Err(written_by_newer().into());
    }
    Ok(serde_json::from_str(stored.value.get())?)
}

pub fn written_by_newer() -> Failure {
    Failure::refused("a newer BB Box wrote it", "Upgrade BB Box. Nothing was changed.")
}

pub fn load<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    let load = || if_present(std::fs::read(path))?.map(decode).transpose();
    load().with_context(|| format!("cannot read {}", path.display()))
}

pub fn save(path: &Path, value: &impl Serialize) -> Result<()> {
    write_private(path, encode(value)?.as_bytes())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_newer_version_is_refused_before_it_is_misread() {
        assert_eq!(decode::<u8>(r#"{"version":1,"value":7}"#).unwrap(), 7);
        let error = decode::<u8>(r#"{"version":2,"value":7}"#).unwrap_err();
        assert_eq!(Failure::from(error), written_by_newer());
    }
}
