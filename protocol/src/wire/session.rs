//! A session joins a client to something in a box. The controller and the agent pass its frames on
//! without reading them.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use crate::model::{Secret, SecretName};

/// Passes a session's bytes both ways until it ends.
#[cfg(feature = "host")]
pub async fn relay(mut client: impl super::frame::Duplex, mut guest: impl super::frame::Duplex) {
    tokio::io::copy_bidirectional_with_sizes(&mut client, &mut guest, 2 * CHUNK, 2 * CHUNK)
        .await
        .ok();
}

/// The most data in one frame.
pub const CHUNK: usize = 64 << 10;

/// How many `Input::Data` frames may be unanswered by `Output::Credit`. The guest can always buffer
/// this many, so a signal never waits behind input that the command does not read.
pub const WINDOW: usize = 32;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Session {
    Run {
        program: Program,
        directory: Option<String>,
        terminal: Option<Terminal>,
    },
    /// Sends a file or folder as an archive.
    Pack {
        path: String,
    },
    /// Receives an archive of something called `name`, as `cp -r` would copy it to `path`.
    Unpack {
        path: String,
        name: String,
    },
    /// Connects to a port on the box's loopback.
    Connect {
        port: u16,
    },
    /// Carries nothing. It shows that a forward is open, and ends when the box stops.
    Forward {
        port: u16,
    },
    /// For an image's scripts. The API opens none.
    RunAsRoot {
        argv: Vec<String>,
    },
    /// Replaces the secrets in the box's memory. The API opens none.
    PlaceSecrets(BTreeMap<SecretName, Secret>),
    /// Deletes these paths, and fails if one is left. The API opens none.
    Wipe(Vec<String>),
}

impl Session {
    pub fn needs_root(&self) -> bool {
        matches!(self, Self::RunAsRoot { .. } | Self::PlaceSecrets(_) | Self::Wipe(_))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Program {
    Script(String),
    Argv(Vec<String>),
    LoginShell,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Terminal {
    pub name: String,
    pub window: Window,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Window {
    pub rows: u16,
    pub columns: u16,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Input {
    Data(ByteBuf),
    End,
    Signal(Signal),
    Resize(Window),
}

/// By name, as the numbers differ between systems.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Signal {
    Hangup,
    Interrupt,
    Quit,
    Terminate,
    User1,
    User2,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Output {
    Stdout(ByteBuf),
    /// Nothing more will come on stdout, though input is still taken.
    StdoutEnd,
    Stderr(ByteBuf),
    /// One `Input::Data` has been consumed.
    Credit,
    /// The exit status as a shell would give it. It is the last frame.
    Exit(u8),
    /// The session's own failure. It is the last frame.
    Failed(String),
}
