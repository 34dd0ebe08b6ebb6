//! A real install whose one host is a stand-in node, prepared as a person would prepare it.

use std::process::Command;

use bb_box_tests::{Background, Call, Rig, program, wait_until};
use serde_json::Value;

use crate::stand_in::{Disks, Gate, Guest, NAME, StandIn};

pub const LXC: &str = "proxmox-lxc";
pub const QEMU: &str = "proxmox-qemu";

pub struct Site {
    /// First, as its purge needs the node.
    pub rig: Rig,
    pub node: StandIn,
}

impl std::ops::Deref for Site {
    type Target = Rig;

    fn deref(&self) -> &Rig {
        &self.rig
    }
}

impl Site {
    pub fn unprepared(disks: Disks) -> Self {
        let (node, rig) = (StandIn::start(disks), Rig::unstarted());
        rig.ok(&["up", "--no-local"]);
        rig.ok(&["option", "set", "general.snapshots.perBox=50"]);
        Self { rig, node }
    }

    pub fn with(backend: &str, fields: &[&str]) -> Self {
        let site = Self::unprepared(Disks::Folders);
        site.prepare(backend, fields);
        site
    }

    /// The stand-in makes its own root filesystem, so any file does for the image.
    pub fn prepare_command(&self, backend: &str, fields: &[&str]) -> Command {
        let mut command = Command::new(program("bb-box-agent"));
        command.env("BB_BOX_HOME", self.home()).args(["prepare", backend]);
        command.arg(format!("--field=node-root={}", self.node.root.display()));
        command.args(fields.iter().map(|field| format!("--field={field}")));
        command
    }

    pub fn prepare(&self, backend: &str, fields: &[&str]) {
        Call::ok(self.prepare_command(backend, fields).args(["--image", "/etc/passwd"]));
        self.until_open(backend);
    }

    pub fn until_open(&self, backend: &str) {
        let ready = ["acquire", "--on", backend, "--disk-gib", "9999"];
        // Only a backend that has opened can say how large a box may be.
        wait_until("it has opened", || self.call(&ready).stderr.contains("of disk"));
    }

    /// A small box on this backend.
    pub fn new_box(&self, backend: &str, name: &str) -> Value {
        self.json(&[
            "acquire",
            "--on",
            backend,
            "--name",
            name,
            "--cores",
            "1",
            "--memory-gib",
            "0.5",
            "--disk-gib",
            "8",
        ])
    }

    pub fn guests_tagged(&self, tag: &str) -> Vec<Guest> {
        let has_it = |guest: &&Guest| {
            guest.get("tags").is_some_and(|tags| tags.split(';').any(|own| own == tag))
        };
        self.node.state().guests.values().filter(has_it).cloned().collect()
    }

    #[track_caller]
    pub fn guest(&self, name: &str) -> Guest {
        let is_it = |guest: &&Guest| {
            guest
                .get("description")
                .is_some_and(|text| text.starts_with(&format!("bb-box {name}\n")))
        };
        let found = self.node.state().guests.values().find(is_it).cloned();
        found.unwrap_or_else(|| panic!("the node has no guest of {name}"))
    }

    /// The API's path of the box's guest.
    pub fn path_of(&self, name: &str) -> String {
        let guest = self.guest(name);
        format!("/nodes/{NAME}/{}/{}", guest.pick("lxc", "qemu"), guest.vmid)
    }

    /// The events of the box's log.
    pub fn events(&self, name: &str) -> Vec<String> {
        self.column(&["log", name], "event")
    }

    pub fn snapshot(&self, name: &str, snapshot: &str) -> Value {
        let all = self.json(&["snapshot", "list", "--all"]);
        let found = all
            .as_array()
            .unwrap()
            .iter()
            .find(|row| row["box"] == name && row["name"] == snapshot);
        found.cloned().unwrap_or_default()
    }

    /// The doctor's status, detail and fix for each check whose ID holds these words.
    pub fn doctor(&self, id: &str) -> String {
        let checks: Value = serde_json::from_str(&self.call(&["doctor", "--json"]).stdout).unwrap();
        let wanted = checks
            .as_array()
            .unwrap()
            .iter()
            .filter(|check| check["id"].as_str().unwrap().contains(id));
        wanted
            .map(|check| format!("{} {} {}\n", check["status"], check["detail"], check["fix"]))
            .collect()
    }

    pub fn tasks_of(&self, kind: &str) -> usize {
        self.node.state().tasks.iter().filter(|task| task.kind == kind).count()
    }

    pub fn restart(&self) {
        self.ok(&["up"]);
    }

    /// Lets the task go on only once the next agent has found it running.
    pub fn restart_during(&self, gate: &Gate) {
        let before = self.node.state().looks_at_tasks;
        let mut up = Background::start(&mut self.command(&["up"]));
        wait_until("the next agent has looked", || self.node.state().looks_at_tasks > before);
        gate.open();
        assert_eq!(up.status(), Some(0));
    }

    pub fn lose_records(&self) {
        self.ok(&["down"]);
        for suffix in ["", "-wal", "-shm"] {
            std::fs::remove_file(self.home().join(format!("snapshots.db{suffix}"))).ok();
        }
        self.restart();
        self.ok(&["sweep"]);
    }
}

/// A snapshot's name on the node.
pub fn on_node(snapshot: &Value) -> String {
    format!("bb{}", snapshot["id"].as_str().unwrap())
}

#[track_caller]
pub fn assert_has(text: &str, words: &str) {
    assert!(text.contains(words), "wanted {words:?} in {text:?}");
}
