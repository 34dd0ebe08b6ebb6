//! The identity reset. A marker on the disk names the machine that it belongs to. A boot that finds
//! itself on another machine is a copy, and gives up all that made it its source.

pub(crate) mod boot;
mod command;
mod decide;
mod evidence;
mod held_network;
mod machine;
mod marker;
mod reading;
mod reset;
#[cfg(test)]
mod tests;
mod traces;

pub use bb_box_protocol::wire::guest::MarkerSource as Source;

pub use self::command::Command;
pub use self::decide::{arm, decide, last_verdict};
pub use self::evidence::Evidence;
pub(crate) use self::machine::make_missing;
pub use self::reading::{fingerprints, fork_safety, read, status};
pub use self::reset::{
    clean_before_boot, identifying_files, prepare_image, prepare_import, private_files,
};

/// The thread's access file, under a home folder.
pub const ACCESS_FILE: &str = ".config/bb-box/env";

const MARKER: &str = "/etc/bb-box/identity";
const SWITCH: &str = "/usr/local/lib/bb-box/identity-reset-on";
/// With this present, a missing marker means a copy.
const ARMED: &str = "/var/lib/bb-box/identity-armed";
const PENDING: &str = "/var/lib/bb-box/identity-reset-pending";
/// Present if the last reset came too late for a login on macOS.
const RACED: &str = "/var/lib/bb-box/identity-reset-raced";
const LOG: &str = "/var/lib/bb-box/identity-resets";
const RUN_FOLDER: &str = "/run/bb-box-identity";
/// The identity value that the last check saw, for commands whose environment lacks it.
const VALUE: &str = "/run/bb-box-identity/value";
const VERDICT: &str = "/run/bb-box-identity/boot";
