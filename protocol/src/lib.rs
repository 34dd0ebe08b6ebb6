//! What BB Box's programs say to each other and store. It knows no other crate of the workspace.
//!
//! - [`model`]: the things that every side talks about.
//! - [`wire`]: messages between controller, agent and guest, in postcard frames.
//! - [`api`]: the controller's HTTP API, in JSON.
//! - `host`: plumbing shared by the programs that run outside a box.

#[cfg(feature = "host")]
pub mod api;
pub mod archive;
#[cfg(feature = "host")]
pub mod export;
#[cfg(feature = "host")]
pub mod host;
pub mod model;
pub mod wire;
