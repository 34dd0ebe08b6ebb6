//! The guest program in a guest that a provider runs. There it is a file on the guest's own disk, and
//! the agent reaches it through the provider's way to run a command.

mod attach;
mod clock;
pub mod dockerd;
pub mod idle;
mod install;
mod start;
mod units;

use anyhow::Result;
use bb_box_protocol::wire::guest::{Installation, Setup};

pub use self::attach::attach;
pub use self::install::install;
pub(crate) use self::start::{fork_safety, start};
use crate::Root;

/// Holds the two files below and nothing else, so a backend may mount it in place of installing them.
pub const FOLDER: &str = "/usr/local/lib/bb-box/guest";
pub const PROGRAM: &str = "/usr/local/lib/bb-box/guest/bb-box-guest";
/// An [`Installation`], in JSON.
pub const INSTALLATION: &str = "/usr/local/lib/bb-box/guest/installation.json";

/// `None` on the `local` backend.
pub(crate) fn setup(root: &Root) -> Result<Option<Setup>> {
    let parse = |text: Vec<u8>| serde_json::from_slice::<Installation>(&text);
    Ok(root.read(INSTALLATION)?.map(parse).transpose()?.map(|installation| installation.setup))
}
