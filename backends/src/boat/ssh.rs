//! Commands in a sandbox, through the host's `ssh`. They share one connection, so that only the first
//! waits for a handshake.

use std::path::PathBuf;
use std::process::Stdio;

use anyhow::{Context, Result};
use bb_box_protocol::host::home::{create_private_folder, if_present, write_private};
use bb_box_protocol::model::Digest;
use ssh_key::private::Ed25519Keypair;
use ssh_key::{LineEnding, PrivateKey, PublicKey};
use tokio::process::Command;

use super::api::SshAccess;
use crate::inside::{ByCommand, Exec};
use crate::program;

const KEY: &str = "key";

const OPTIONS: [&str; 11] = [
    "BatchMode=yes",
    "IdentitiesOnly=yes",
    "IdentityAgent=none",
    "StrictHostKeyChecking=yes",
    "GlobalKnownHostsFile=/dev/null",
    "HostKeyAlias=sandbox",
    "ConnectTimeout=10",
    "ServerAliveInterval=15",
    "LogLevel=ERROR",
    "ControlMaster=auto",
    "ControlPersist=300",
];

/// Holds our key, and each sandbox's host key and connection. `ssh` runs in it, so that its path can
/// be of any length and hold any character.
pub struct SshFolder {
    path: PathBuf,
    pub public_key: String,
}

impl SshFolder {
    pub fn open(path: PathBuf) -> Result<Self> {
        create_private_folder(&path)?;
        let key = match if_present(std::fs::read(path.join(KEY)))? {
            Some(text) => PrivateKey::from_openssh(text)?,
            None => {
                let key = PrivateKey::from(Ed25519Keypair::from_seed(&rand::random()));
                write_private(&path.join(KEY), key.to_openssh(LineEnding::LF)?.as_bytes())?;
                key
            }
        };
        Ok(Self { path, public_key: key.public_key().to_openssh()? })
    }

    /// Pins the host key that boat.dev gave, which may be another at each start.
    pub fn route(&self, sandbox: &str, access: SshAccess) -> Result<Route> {
        let given = access.host_key.context("boat.dev has given no SSH host key yet")?;
        let host_key =
            PublicKey::from_openssh(given.trim()).context("its SSH host key cannot be read")?;
        let host_key = PublicKey::from(host_key.key_data().clone()).to_openssh()?;
        let (host, port) = match access.ssh_endpoint.as_deref().and_then(|at| at.rsplit_once(':')) {
            Some((host, port)) => (host.trim_matches(['[', ']']).to_owned(), port.parse()?),
            None => (access.machine_ip.context("boat.dev has given no address yet")?, 22),
        };
        let user = access.ssh_user.unwrap_or_else(|| "user".to_owned());
        let name: String = Digest::of(format!("{sandbox} {host} {port} {host_key}"))
            .as_str()
            .chars()
            .take(24)
            .collect();
        write_private(
            &self.path.join(format!("{name}.host")),
            format!("sandbox {host_key}\n").as_bytes(),
        )?;
        Ok(Route { folder: self.path.clone(), name, host, port, user })
    }
}

#[derive(Clone)]
pub struct Route {
    folder: PathBuf,
    name: String,
    host: String,
    port: u16,
    user: String,
}

impl Route {
    fn ssh(&self, flags: &[&str]) -> Command {
        let mut command = Command::from(program::command("ssh"));
        command.current_dir(&self.folder).args(["-F", "none", "-T", "-i", KEY]).args(flags);
        command.args(OPTIONS.map(|option| format!("-o{option}")));
        command.arg(format!("-oUserKnownHostsFile={}.host", self.name));
        command.arg(format!("-oControlPath={}.link", self.name));
        command.args(["-p", &self.port.to_string(), "-l", &self.user, "--", &self.host]);
        command
    }

    pub fn exec(&self) -> impl Exec {
        ByCommand(|argv: &[&str]| {
            // The far side hands the line to a shell.
            let quoted = argv.iter().map(|word| format!(" '{}'", word.replace('\'', r"'\''")));
            let mut command = self.ssh(&[]);
            command.arg(format!("exec sudo -n --{}", quoted.collect::<String>()));
            command
        })
    }

    /// Ends the connection, which would hang once the machine is gone.
    pub async fn close(self) {
        self.ssh(&["-O", "exit"]).stderr(Stdio::null()).status().await.ok();
        for file in ["host", "link"] {
            std::fs::remove_file(self.folder.join(format!("{}.{file}", self.name))).ok();
        }
    }
}
