//! The machine's own IDs and keys, which a reset makes anew.

use std::path::{Path, PathBuf};

use anyhow::Result;
use ssh_key::private::Ed25519Keypair;
use ssh_key::{LineEnding, PrivateKey};

use super::traces::list_starting_with;
use crate::root::Style;
use crate::{Root, macos, provided};

const MACHINE_ID: &str = "/etc/machine-id";
const HOST_KEY: &str = "/etc/ssh/ssh_host_ed25519_key";

pub fn host_keys(root: &Root) -> Result<Vec<PathBuf>> {
    list_starting_with(root, Path::new("/etc/ssh"), "ssh_host_")
}

pub fn id(root: &Root) -> Result<Option<Vec<u8>>> {
    if root.is_macos() {
        return Ok(macos::hardware_uuid()?.map(String::into_bytes));
    }
    Ok(root.read(MACHINE_ID)?.filter(|id| !id.trim_ascii().is_empty()))
}

/// What the running box asked for its address with, as systemd-networkd or NetworkManager noted it.
pub fn dhcp_client_id(root: &Root) -> Result<Option<String>> {
    for (folder, key) in [
        ("/run/systemd/netif/leases", "CLIENTID="),
        ("/run/NetworkManager/devices", "dhcp4.dhcp_client_identifier="),
    ] {
        for lease in root.list(folder)? {
            let text = root.read_text(lease)?.unwrap_or_default();
            if let Some(id) = text.lines().find_map(|line| line.strip_prefix(key)) {
                return Ok(Some(id.to_owned()));
            }
        }
    }
    Ok(None)
}

fn is_providers(root: &Root) -> Result<bool> {
    Ok(provided::setup(root)?.is_some_and(|setup| setup.provider_makes_machine))
}

/// All that is present of the machine's IDs. Whoever owns the others makes them again when missing.
pub fn files(root: &Root) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    let mut paths = vec![
        "/var/lib/systemd/random-seed",
        "/var/lib/systemd/credential.secret",
        "/var/lib/docker/engine-id",
        "/etc/docker/key.json",
    ];
    if !is_providers(root)? {
        files = host_keys(root)?;
        paths.extend([MACHINE_ID, "/var/lib/dbus/machine-id"]);
    }
    // A lease holds the DHCP client ID.
    files.extend(list_starting_with(root, Path::new("/var/lib/dhcp"), "dhclient")?);
    for path in paths {
        if root.exists(path)? {
            files.push(path.into());
        }
    }
    Ok(files)
}

/// Makes the machine ID and an SSH host key where there are none, as in a new image.
pub fn make_missing(root: &Root) -> Result<()> {
    if is_providers(root)? {
        return Ok(());
    }
    if !root.is_macos() && root.metadata(MACHINE_ID)?.is_none_or(|metadata| metadata.len() == 0) {
        let id = format!("{}\n", hex::encode(rand::random::<[u8; 16]>()));
        root.write(MACHINE_ID, id, Style { mode: 0o444, ..Style::DURABLE })?;
    }
    let has_key = host_keys(root)?.iter().any(|path| path.extension().is_none());
    if !has_key && root.exists("/etc/ssh")? {
        // Only Ed25519: every current client takes it, and an RSA key would take most of a second.
        let key = PrivateKey::from(Ed25519Keypair::from_seed(&rand::random()));
        root.write(
            format!("{HOST_KEY}.pub"),
            key.public_key().to_openssh()? + "\n",
            Style::DURABLE,
        )?;
        root.write(
            HOST_KEY,
            key.to_openssh(LineEnding::LF)?.as_bytes(),
            Style { mode: 0o600, ..Style::DURABLE },
        )?;
    }
    Ok(())
}
