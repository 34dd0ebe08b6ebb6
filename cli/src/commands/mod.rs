//! One file for each command, or for a few small ones. A doc comment here is the command's help.

mod acquire;
mod bb;
mod checkpoint;
mod config;
mod copy;
mod credential;
mod down;
mod forward;
mod host;
mod image;
mod images;
mod inspect;
mod lifecycle;
mod machines;
mod manuals;
mod mcp;
mod remote;
mod run;
mod secret;
mod service;
mod snapshot;
mod up;
mod upkeep;
mod web;

use anyhow::Result;
use bb_box_protocol::model::Failure;
use clap::Subcommand;

use crate::client::Client;
use crate::ui::Ui;

// Building only the chosen command's arguments spares each call a millisecond.
#[derive(Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// Start the controller and the local agent, and set up whatever is missing. Safe to repeat.
    ///
    /// The agent needs root, so this asks for sudo for the agent alone. After a reboot it brings back
    /// the boxes that ran.
    Up(up::Up),
    /// Stop the controller and the agent. Boxes keep running.
    Down(down::Down),
    /// Run the controller and the local agent as systemd services, or stop doing so.
    #[command(subcommand)]
    Service(service::Service),
    /// Make a new box. It returns when the box is ready for commands.
    Acquire(acquire::Acquire),
    /// Run a command in a box, as the user `box`.
    ///
    /// It passes on stdin and signals, and exits as the command did. Its own failures are 125.
    /// Three interrupts in a row give up on a command that ignores them.
    Run(run::Run),
    /// Open a login shell in a box.
    Shell(run::Shell),
    /// Copy a file or folder into or out of a box, as `cp -r` would.
    ///
    /// Setuid bits, devices and FIFOs are left out, and nothing is written outside the target.
    Copy(copy::Copy),
    /// Make ports of a box reachable on this machine's loopback, until interrupted.
    Forward(forward::Forward),
    /// List boxes.
    List(inspect::List),
    /// Show a box's facts.
    Status(inspect::Status),
    /// Show what has happened to a box.
    Log(inspect::Log),
    /// Start a stopped box.
    Start(lifecycle::Simple),
    /// Shut a box down. Its disk and snapshots stay.
    Stop(lifecycle::Stop),
    /// Change a box's cores, memory or disk, without a restart.
    Resize(lifecycle::Resize),
    /// Delete a box with its snapshots. Kept snapshots and forks stay.
    Release(lifecycle::Release),
    /// Take, restore, fork, keep and delete snapshots.
    #[command(subcommand)]
    Snapshot(snapshot::Snapshot),
    /// Draft, try and set the images that a project's boxes start from.
    #[command(subcommand)]
    Image(image::Image),
    /// List, build and refresh images on the backends.
    #[command(subcommand)]
    Images(images::Images),
    /// Give boxes secrets that enter no disk snapshot.
    #[command(subcommand)]
    Secret(secret::Secret),
    /// Show and change options.
    #[command(subcommand)]
    Option(config::Options),
    /// Show, check and apply the configuration as one JSON document.
    #[command(subcommand)]
    Config(config::Config),
    /// Show and change backends.
    #[command(subcommand)]
    Backend(config::Backend),
    /// List the kinds of box.
    Kinds,
    /// Change a kind of box.
    #[command(subcommand)]
    Kind(config::Kind),
    /// List your own machines, or add, resize or remove one.
    Machines(machines::Machines),
    /// Print a link that signs you in to the web page, and open it.
    Web(web::Web),
    /// Serve the agents' tools over MCP, on stdin and stdout.
    Mcp(mcp::Mcp),
    /// Make a box a BB machine. It needs the BB plugin.
    Enrol(bb::Enrol),
    /// Forget a box's BB machine and the threads on it, after the BB plugin was removed.
    Forget(bb::Enrol),
    #[command(subcommand, hide = true)]
    Plugin(bb::Plugin),
    /// Issue, list and revoke credentials for threads' agents.
    #[command(subcommand)]
    Credential(credential::Credential),
    /// Add, list, drain and remove hosts.
    #[command(subcommand)]
    Host(host::Host),
    /// Let the CLI on another machine, or Prometheus, use this controller.
    #[command(subcommand)]
    Remote(remote::Remote),
    /// Use a controller on another machine from now on.
    Login(remote::Login),
    /// Stop using the controller on another machine.
    Logout,
    /// Check the install, with a fix for each finding. It exits with 1 if a check fails.
    Doctor(upkeep::Doctor),
    /// Compare the records with the hosts now, and finish what is due.
    Sweep(upkeep::Sweep),
    /// Show what has happened to all boxes.
    Events(upkeep::Events),
    /// Save the controller's records, keys and configuration while it runs.
    ///
    /// To use the file, run `bb-box down`, unpack it into BB_BOX_HOME, and run `bb-box up`.
    Backup(upkeep::Backup),
    /// Print a shell's completions.
    Completions(manuals::Completions),
    /// Write the man pages of all three programs.
    ManPages(manuals::ManPages),
}

impl Command {
    /// Returns the exit status.
    pub async fn run(self, ui: &Ui) -> Result<u8> {
        let client = &Client::new()?;
        // The controller cannot refuse these: they do not go through it.
        if let (Self::Up(_) | Self::Down(_), Some(thread)) = (&self, &client.agent_of) {
            let message =
                format!("only the person starts and stops BB Box, and BB_THREAD_ID is {thread}");
            return Err(Failure::refused(message, "Ask the person to do it.").into());
        }
        match self {
            Self::Up(command) => command.run(ui, client).await,
            Self::Down(command) => command.run(ui, client).await,
            Self::Acquire(command) => command.run(ui, client).await,
            Self::Run(command) => command.run(ui, client).await,
            Self::Shell(command) => command.run(client).await,
            Self::Copy(command) => command.run(ui, client).await,
            Self::Forward(command) => command.run(ui, client).await,
            Self::List(command) => command.run(ui, client).await,
            Self::Status(command) => command.run(ui, client).await,
            Self::Log(command) => command.run(ui, client).await,
            Self::Start(command) => command.start(ui, client).await,
            Self::Stop(command) => command.run(ui, client).await,
            Self::Resize(command) => command.run(ui, client).await,
            Self::Release(command) => command.run(ui, client).await,
            Self::Snapshot(command) => command.run(ui, client).await,
            Self::Image(command) => command.run(ui, client).await,
            Self::Images(command) => command.run(ui, client).await,
            Self::Secret(command) => command.run(ui, client).await,
            Self::Option(command) => command.run(ui, client).await,
            Self::Config(command) => command.run(ui, client).await,
            Self::Backend(command) => command.run(ui, client).await,
            Self::Kinds => config::list_kinds(ui, client).await,
            Self::Kind(command) => command.run(ui, client).await,
            Self::Machines(command) => command.run(ui, client).await,
            Self::Web(command) => command.run(ui, client).await,
            Self::Mcp(command) => command.run(client).await,
            Self::Forget(command) => command.forget(ui, client).await,
            Self::Enrol(command) => command.run(ui, client).await,
            Self::Plugin(command) => command.run(client).await,
            Self::Credential(command) => command.run(ui, client).await,
            Self::Service(command) => command.run(ui, client).await,
            Self::Host(command) => command.run(ui, client).await,
            Self::Remote(command) => command.run(ui, client).await,
            Self::Login(command) => command.run(ui, client).await,
            Self::Logout => remote::logout(ui, client),
            Self::Completions(command) => command.run(),
            Self::ManPages(command) => command.run(),
            Self::Doctor(command) => command.run(ui, client).await,
            Self::Sweep(command) => command.run(ui, client).await,
            Self::Events(command) => command.run(ui, client).await,
            Self::Backup(command) => command.run(ui, client).await,
        }
    }
}
