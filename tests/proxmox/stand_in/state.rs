//! What the node holds, and the files that it shows this in.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::fs;
use std::net::{Shutdown, TcpStream};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use serde_json::{Value, json};

use super::access::Access;
use super::tasks::{Fault, Task};
use super::{Cluster, Request};

pub type Config = BTreeMap<String, String>;

#[derive(Clone, Debug, Default)]
pub struct Guest {
    pub vmid: u32,
    pub is_vm: bool,
    pub config: Config,
    pub snapshots: BTreeMap<String, Config>,
    pub pool: Option<String>,
    /// While it runs.
    pub pid: Option<u32>,
}

/// A time in which the stand-in worked.
#[derive(Clone)]
#[allow(dead_code, reason = "the benchmark reads it")]
pub enum Busy {
    Task(Instant, Instant),
    Answer(Instant, Instant),
    /// One of root's tools had just started, and asked what to do.
    Tool(String, Instant),
}

pub struct State {
    pub name: &'static str,
    pub cluster: Arc<Cluster>,
    pub busy: Vec<Busy>,
    pub root: PathBuf,
    pub guests: BTreeMap<u32, Guest>,
    /// Those of nodes that no stand-in plays.
    pub elsewhere: Vec<u32>,
    pub storages: Vec<Value>,
    /// In percent, of each storage's 1,000 GiB.
    pub used: BTreeMap<String, u64>,
    pub metadata_percent: f64,
    pub access: Access,
    pub tasks: Vec<Task>,
    /// Each strikes the next task of its type.
    pub faults: Vec<(String, Fault)>,
    /// Every call of a token's that is not a GET.
    pub changes: Vec<Request>,
    /// How often the running tasks were listed, as a backend does when it opens.
    pub looks_at_tasks: usize,
    pub violations: Vec<String>,
    /// The guests that mounted a volume marked as in use, which takes a real node 44 s.
    pub multi_mount_waits: Vec<u32>,
    /// What each command that went through QEMU's guest agent printed.
    pub executed: Vec<Value>,
    pub connections: Vec<TcpStream>,
}

impl Guest {
    pub fn get(&self, key: &str) -> Option<&str> {
        self.config.get(key).map(String::as_str)
    }

    pub fn set(&mut self, key: &str, value: impl ToString) {
        self.config.insert(key.to_owned(), value.to_string());
    }

    pub fn pick<T>(&self, container: T, vm: T) -> T {
        if self.is_vm { vm } else { container }
    }

    pub fn title(&self) -> String {
        format!("{} {}", self.pick("CT", "VM"), self.vmid)
    }

    pub fn require_unlocked(&self) -> Result<(), String> {
        self.get("lock")
            .map_or(Ok(()), |lock| Err(format!("{} is locked ({lock})", self.pick("CT", "VM"))))
    }

    pub fn disk_key(&self) -> &'static str {
        self.pick("rootfs", "scsi0")
    }

    /// The storage and name of its disk.
    pub fn volume(&self) -> Option<(&str, &str)> {
        self.get(self.disk_key())?.split(',').next()?.split_once(':')
    }

    /// A part of a value such as `name=eth0,bridge=vmbr0`.
    pub fn property(&self, key: &str, part: &str) -> Option<&str> {
        self.get(key)?.split(',').find_map(|pair| pair.strip_prefix(part)?.strip_prefix('='))
    }

    pub fn mac(&self) -> &str {
        self.property("net0", self.pick("hwaddr", "virtio")).unwrap_or_default()
    }

    pub fn file_text(&self) -> String {
        let mut text = section(&self.config);
        for (name, snapshot) in &self.snapshots {
            write!(text, "\n[{name}]\n{}", section(snapshot)).unwrap();
        }
        text
    }
}

fn section(config: &Config) -> String {
    let mut text = String::new();
    for line in config.get("description").into_iter().flat_map(|description| description.lines()) {
        let escape = |byte: u8| match byte {
            b'%' | b':' | ..b' ' | 0x7f.. => format!("%{byte:02X}"),
            _ => char::from(byte).to_string(),
        };
        writeln!(text, "#{}", line.bytes().map(escape).collect::<String>()).unwrap();
    }
    for (key, value) in config.iter().filter(|(key, _)| *key != "description") {
        writeln!(text, "{key}: {value}").unwrap();
    }
    text
}

/// A reader sees the old text or the new, as with Proxmox.
pub fn replace(path: &Path, text: String) {
    fs::write(path.with_extension("tmp"), text).unwrap();
    fs::rename(path.with_extension("tmp"), path).unwrap();
}

impl State {
    pub fn new(name: &'static str, root: &Path, cluster: Arc<Cluster>) -> Self {
        Self {
            name,
            cluster,
            busy: Vec::new(),
            root: root.to_owned(),
            guests: BTreeMap::new(),
            elsewhere: Vec::new(),
            storages: vec![
                json!({ "storage": "local-lvm", "type": "lvmthin", "vgname": "pve", "thinpool": "data", "content": "rootdir,images" }),
                json!({ "storage": "local", "type": "dir", "path": "/var/lib/vz", "content": "backup,vztmpl,iso,import" }),
                json!({ "storage": "local-zfs", "type": "zfspool", "pool": "rpool/data" }),
                json!({ "storage": "local-btrfs", "type": "btrfs", "path": "/var/lib/pve/btrfs" }),
                json!({ "storage": "ceph", "type": "rbd", "shared": 1 }),
            ],
            used: BTreeMap::new(),
            metadata_percent: 1.5,
            access: Access::default(),
            tasks: Vec::new(),
            faults: Vec::new(),
            changes: Vec::new(),
            looks_at_tasks: 0,
            violations: Vec::new(),
            multi_mount_waits: Vec::new(),
            executed: Vec::new(),
            connections: Vec::new(),
        }
    }

    pub fn storage_type(&self, name: &str) -> &str {
        let storage = self.storages.iter().find(|storage| storage["storage"] == name);
        storage.unwrap()["type"].as_str().unwrap()
    }

    fn file_of(&self, guest: &Guest) -> PathBuf {
        self.root.join(format!(
            "etc/pve/local/{}/{}.conf",
            guest.pick("lxc", "qemu-server"),
            guest.vmid
        ))
    }

    pub fn save(&mut self, guest: Guest) {
        replace(&self.file_of(&guest), guest.file_text());
        if self.guests.insert(guest.vmid, guest).is_none() {
            self.write_vmlist();
        }
    }

    pub fn edit(&mut self, vmid: u32, change: impl FnOnce(&mut Guest)) -> Guest {
        let mut guest = self.guests[&vmid].clone();
        change(&mut guest);
        self.save(guest.clone());
        guest
    }

    pub fn unlock(&mut self, vmid: u32) {
        self.edit(vmid, |guest| drop(guest.config.remove("lock")));
    }

    pub fn remove(&mut self, vmid: u32) {
        let guest = self.guests.remove(&vmid).unwrap();
        fs::remove_file(self.file_of(&guest)).unwrap();
        self.write_vmlist();
    }

    pub fn drop_connections(&mut self) {
        self.connections.drain(..).for_each(|connection| drop(connection.shutdown(Shutdown::Both)));
    }
}
