//! The static program inside every box. It decides the box's identity before anything else runs,
//! then serves sessions and flushes.
//!
//! The host agent uses [`Root`] and [`identity`] too, to read a box's disk from outside.

mod account;
mod admit;
pub mod identity;
pub mod init;
mod macos;
mod os;
pub mod provided;
mod root;
mod secrets;
pub mod server;
mod session;
pub mod wiped;

pub use root::Root;

/// Where the `local` backend mounts this program.
pub const PROGRAM: &str = "/run/bb-box/bb-box-guest";

/// Present after a box was powered off from inside, until its next boot.
pub const POWERED_OFF: &str = "/var/lib/bb-box/powered-off";
