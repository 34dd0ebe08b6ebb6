//! Plays a Proxmox node: its API over HTTPS, its files, its task log and root's tools. Guests are real
//! processes over real folders, or over real ext4 volumes.
//!
//! Each request is held to Proxmox's schema and to the rights of its token. A node that has refused
//! one for either fails its test when it is dropped.

mod access;
mod cluster;
mod guests;
mod http;
mod routes;
pub mod schema;
mod snapshots;
mod state;
mod tasks;
mod tools;
mod volumes;

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};

use serde_json::Value;

use self::cluster::Cluster;
pub use self::http::{Refusal, Request};
pub use self::state::{Busy, Guest, State};
pub use self::tasks::{Fault, Gate};
pub use self::volumes::{Disks, is_marked_in_use};

pub const NAME: &str = "pve";
pub const ROOT_USER: &str = "root@pam";

pub struct Node {
    pub name: &'static str,
    pub root: PathBuf,
    disks: Disks,
    state: Mutex<State>,
    tls: Mutex<Arc<rustls::ServerConfig>>,
}

/// Dropping it stops the node's guests.
pub struct StandIn {
    node: Arc<Node>,
    _folder: tempfile::TempDir,
}

impl std::ops::Deref for StandIn {
    type Target = Arc<Node>;

    fn deref(&self) -> &Arc<Node> {
        &self.node
    }
}

impl StandIn {
    /// Moves this thread to a network namespace of its own, where the node has Proxmox's port.
    pub fn start(disks: Disks) -> Self {
        bb_box_tests::enter_own_network();
        Self::here(NAME, disks, Arc::default())
    }

    /// Another node of this one's cluster, with its users and pools as they are now. This thread must
    /// be in another network namespace of the test's own.
    pub fn add_node(&self, name: &'static str) -> Self {
        let cluster = Arc::clone(&self.state().cluster);
        let other = Self::here(name, self.disks, cluster);
        other.state().access = self.state().access.clone();
        other
    }

    fn here(name: &'static str, disks: Disks, cluster: Arc<Cluster>) -> Self {
        let folder =
            tempfile::Builder::new().prefix("bb-box-test-").tempdir_in("/var/tmp").unwrap();
        let root = folder.path().to_owned();
        for folder in [
            &format!("etc/pve/nodes/{name}/lxc"),
            &format!("etc/pve/nodes/{name}/qemu-server"),
            "etc/network/interfaces.d",
            "run/lock/lxc",
            "sys/class/net",
            "usr/bin",
            "usr/sbin",
            "var/log/pve/tasks",
            "volumes",
        ] {
            fs::create_dir_all(root.join(folder)).unwrap();
        }
        symlink(format!("nodes/{name}"), root.join("etc/pve/local")).unwrap();
        fs::write(root.join("etc/network/interfaces"), "source /etc/network/interfaces.d/*\n")
            .unwrap();
        fs::write(root.join("etc/resolv.conf"), "nameserver 192.168.7.2\n").unwrap();
        let tls = Mutex::new(http::new_certificate(&root.join("etc/pve/local/pve-ssl.pem")));
        let state = Mutex::new(State::new(name, &root, cluster));
        let node = Arc::new(Node { name, state, root, disks, tls });
        node.state().write_vmlist();
        http::serve(&node);
        tools::install(&node);
        Self { node, _folder: folder }
    }
}

impl Node {
    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(|poisoned| poisoned.into_inner())
    }

    pub fn path(&self, path: impl AsRef<Path>) -> PathBuf {
        self.root.join(path)
    }

    /// Serves a new certificate, which it stores in this file of the node's folder.
    pub fn renew_certificate(&self, file: &str) {
        *self.tls.lock().unwrap() = http::new_certificate(&self.path("etc/pve/local").join(file));
        self.state().drop_connections();
    }

    /// A call by root, as from Proxmox's own page. It does not wait for a task.
    pub fn as_root(
        self: &Arc<Self>,
        method: &str,
        path: &str,
        parameters: &[(&str, &str)],
    ) -> Result<Value, Refusal> {
        let parameters =
            parameters.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect();
        let request = Request {
            method: method.to_owned(),
            path: path.to_owned(),
            parameters,
            user: ROOT_USER.to_owned(),
        };
        routes::answer(self, &request)
    }

    /// As `as_root`, to the end of its task.
    pub fn by_hand(
        self: &Arc<Self>,
        method: &str,
        path: &str,
        parameters: &[(&str, &str)],
    ) -> Result<(), String> {
        self.as_root(method, path, parameters).map_err(|refusal| refusal.to_string())?;
        let last = |state: &State| state.tasks.iter().rposition(|task| task.user == ROOT_USER);
        let Some(index) = last(&self.state()) else { return Ok(()) };
        bb_box_tests::wait_until("root's task ends", || self.state().tasks[index].status.is_some());
        let status = self.state().tasks[index].status.clone().unwrap();
        if status == "OK" || status.starts_with("WARNINGS") { Ok(()) } else { Err(status) }
    }
}

impl Drop for StandIn {
    fn drop(&mut self) {
        let guests: Vec<_> = self.state().guests.values().cloned().collect();
        guests.iter().for_each(|guest| self.power_off(guest));
        let violations = self.state().violations.clone();
        assert!(
            violations.is_empty() || std::thread::panicking(),
            "the node refused {violations:#?}"
        );
    }
}
