//! What root on the node reads and runs directly.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs;
use std::net::IpAddr;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use bb_box_protocol::host::home::if_present;
use bb_box_protocol::model::Failure;

use super::config::Guest;
use super::settings::Flavor;
use crate::program;

#[derive(Clone)]
pub struct Node {
    root: PathBuf,
    pub name: String,
}

impl Node {
    pub fn find(root: &Path) -> Result<Self> {
        let own = fs::read_link(root.join("etc/pve/local")).map_err(|error| {
            Failure::refused(
                format!("this host is not a running Proxmox node: /etc/pve/local: {error}"),
                "Run the agent on the node itself, with pve-cluster started.",
            )
        })?;
        let name = own.file_name().and_then(OsStr::to_str).context("the node has no name")?;
        Ok(Self { root: root.to_owned(), name: name.to_owned() })
    }

    pub fn path(&self, path: impl AsRef<Path>) -> PathBuf {
        let path = path.as_ref();
        self.root.join(path.strip_prefix("/").unwrap_or(path))
    }

    /// The one that the person installed, which is served if it is there, and the node's own.
    pub fn certificates(&self) -> [PathBuf; 2] {
        ["pveproxy-ssl.pem", "pve-ssl.pem"].map(|name| self.path("/etc/pve/local").join(name))
    }

    pub fn task_log(&self) -> PathBuf {
        self.path("/var/log/pve/tasks")
    }

    /// Runs one of root's tools, and returns its stdout.
    pub fn run(&self, tool: &str, arguments: &[&str]) -> Result<String> {
        let arguments: Vec<_> = arguments.iter().map(|word| word as &dyn AsRef<OsStr>).collect();
        program::run(&self.path("/usr/sbin").join(tool).to_string_lossy(), &arguments)
    }

    fn guest_folder(&self, flavor: Flavor) -> PathBuf {
        self.path("/etc/pve/local").join(flavor.pick("lxc", "qemu-server"))
    }

    pub fn guest(&self, flavor: Flavor, vmid: u32) -> Result<Option<Guest>> {
        let path = self.guest_folder(flavor).join(format!("{vmid}.conf"));
        let bytes = if_present(fs::read(&path))
            .with_context(|| format!("cannot read {}", path.display()))?;
        Ok(bytes.map(|bytes| Guest::parse(flavor, vmid, &String::from_utf8_lossy(&bytes))))
    }

    /// All on this node, whoever they belong to.
    pub fn guests(&self, flavor: Flavor) -> Result<Vec<Guest>> {
        let folder = self.guest_folder(flavor);
        let mut guests = Vec::new();
        for entry in
            fs::read_dir(&folder).with_context(|| format!("cannot list {}", folder.display()))?
        {
            let name = entry?.file_name();
            if let Some(vmid) =
                name.to_str().and_then(|name| name.strip_suffix(".conf")?.parse().ok())
            {
                guests.extend(self.guest(flavor, vmid)?);
            }
        }
        guests.sort_by_key(|guest| guest.vmid);
        Ok(guests)
    }

    /// The node's own, as far as a guest can reach them.
    pub fn resolvers(&self) -> Vec<IpAddr> {
        let text = fs::read(self.path("/etc/resolv.conf")).unwrap_or_default();
        let servers = resolv_conf::Config::parse_with_errors(&text).0.nameservers.into_iter();
        servers
            .map(IpAddr::from)
            .filter(|address| address.is_ipv4() && !address.is_loopback())
            .collect()
    }

    /// Those of the whole cluster. The API shows a token only its own.
    pub fn taken_vmids(&self) -> Result<BTreeSet<u32>> {
        let list =
            fs::read(self.path("/etc/pve/.vmlist")).context("cannot read /etc/pve/.vmlist")?;
        let list: serde_json::Value = serde_json::from_slice(&list)?;
        let ids = list["ids"].as_object().into_iter().flatten();
        Ok(ids.filter_map(|(vmid, _)| vmid.parse().ok()).collect())
    }
}
