//! One program under two names: `bb-box-guest` and `bb-box-identity`.

use std::process::ExitCode;

use bb_box_guest::{identity, init, provided, server};
use clap::{Parser, Subcommand};

#[derive(Parser)]
#[command(multicall = true)]
enum Name {
    /// BB Box's own program in this box. The host agent runs it.
    #[command(subcommand)]
    BbBoxGuest(Role),
    /// Tells whether this box is a copy of another, and gives up a copied identity.
    #[command(subcommand)]
    BbBoxIdentity(identity::Command),
}

#[derive(Subcommand)]
enum Role {
    /// Be the box's first process. Stdin is the listening socket.
    Init,
    /// Accept the agent's connections. Stdin is the listening socket.
    Serve,
    /// Answer one connection, which is stdin.
    Answer,
    /// Note that the box is being powered off, so that it is not started again.
    PoweringOff,
    /// Put this program in its place, in a guest that a provider runs.
    Install { installation: String },
    /// Answer one connection on stdin and stdout, if the installation is the one with this digest.
    Attach { stamp: String },
    /// Be the first process of a container that has no init.
    Idle,
    /// Become Docker's daemon at the first use of its socket, which is stdin.
    Docker,
    /// The same as bb-box-identity, for units that cannot count on that link.
    #[command(subcommand)]
    Identity(identity::Command),
}

fn main() -> ExitCode {
    let result = match Name::parse() {
        Name::BbBoxGuest(Role::Init) => init::run(),
        Name::BbBoxGuest(Role::Serve) => server::serve(),
        Name::BbBoxGuest(Role::Answer) => server::answer(),
        Name::BbBoxGuest(Role::PoweringOff) => init::note_power_off(),
        Name::BbBoxGuest(Role::Install { installation }) => provided::install(&installation),
        Name::BbBoxGuest(Role::Attach { stamp }) => provided::attach(&stamp),
        Name::BbBoxGuest(Role::Idle) => provided::idle::run(),
        Name::BbBoxGuest(Role::Docker) => provided::dockerd::run(),
        Name::BbBoxGuest(Role::Identity(command)) | Name::BbBoxIdentity(command) => command.run(),
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("Error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
