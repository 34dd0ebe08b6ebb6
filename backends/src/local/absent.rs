//! What is left of the `local` backend on a Mac: its settings, which always turn it off.

mod settings;

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use bb_box_protocol::model::{Failure, InstallId};

pub use self::settings::{Settings, SettingsChange};
use crate::Backend;

pub const BACKEND_ID: &str = "local";

pub fn check(settings: &Settings) -> Result<(), Failure> {
    let is_off =
        settings.pool.is_none() && settings.image_archive.is_none() && settings.allowed.is_empty();
    is_off.then_some(()).ok_or_else(needs_linux)
}

fn needs_linux() -> Failure {
    Failure::refused(
        "the local backend and its settings need Linux",
        "Leave them out, and add the tart backend with `bb-box backend add tart`.",
    )
}

pub async fn open(_: &InstallId, _: &Path, _: &Settings, _: &[u8]) -> Result<Arc<dyn Backend>> {
    Err(needs_linux().into())
}

pub enum Local {}

impl Local {
    pub async fn halt(_: &InstallId) -> Result<()> {
        Ok(())
    }

    pub async fn purge(_: &InstallId, _: &Path, _: &Settings) -> Result<()> {
        Ok(())
    }
}
