//! The agent that does BB Box's work on a host. It holds no policy: it dials its controller, journals
//! each command, and has a backend perform it.

mod agent;
mod backends;
mod commands;
mod enrol;
mod journal;
mod link;
mod perform;
pub mod program;
mod script;
mod service;
mod setup;
mod state;

pub use agent::Agent;
pub use journal::Journal;

/// The static program that runs inside every Linux box.
pub static GUEST_PROGRAM: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/bb-box-guest"));

/// The guest program for this host's own system.
#[cfg(target_os = "macos")]
pub static NATIVE_GUEST_PROGRAM: &[u8] =
    include_bytes!(concat!(env!("OUT_DIR"), "/bb-box-guest-macos"));
#[cfg(not(target_os = "macos"))]
pub use self::GUEST_PROGRAM as NATIVE_GUEST_PROGRAM;
