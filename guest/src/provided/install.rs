//! Puts this program, just uploaded, in its place.

use std::path::Path;

use anyhow::{Result, ensure};
use bb_box_protocol::model::Digest;
use bb_box_protocol::wire::guest::{Check, Installation};

use super::{INSTALLATION, PROGRAM, units};
use crate::root::Style;
use crate::{Root, macos};

/// The installation is written last, so one that was cut short is made again.
pub fn install(text: &str) -> Result<()> {
    let installation: Installation = serde_json::from_str(text)?;
    let program = std::fs::read(std::env::current_exe()?)?;
    ensure!(Digest::of(&program) == installation.program, "the program arrived damaged");
    let root = Root::open(Path::new("/"))?;
    let _one_at_a_time = root.lock(super::FOLDER)?;
    root.write(PROGRAM, program, Style { mode: 0o755, ..Style::DURABLE })?;
    if installation.setup.check == Check::AtBoot {
        if root.is_macos() { macos::install_daemon(&root)? } else { units::install(&root)? }
    }
    root.write(INSTALLATION, text, Style::DURABLE)
}
