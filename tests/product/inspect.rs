//! Looks at a box from inside, and from its host.

use std::path::{Path, PathBuf};

use bb_box_tests::Rig;
use rustix::process::Pid;
use serde_json::Value;

/// In a box's shell, the ID of the guest program's server.
pub const SERVER: &str = "$(pgrep -fx '[^ ]*bb-box-guest serve')";

/// Machine ID, MAC, address, hostname, SSH host key and box ID.
pub fn identity_of(rig: &Rig, name: &str) -> Vec<String> {
    let script = "set -e; cat /etc/machine-id /sys/class/net/eth0/address
        ip -4 -brief address show eth0 | awk '{ print $3 }'
        hostname; cat /etc/ssh/ssh_host_ed25519_key.pub; grep BB_BOX_ID ~/.config/bb-box/env";
    let lines: Vec<_> = rig.run(name, script).lines().map(str::to_owned).collect();
    assert_eq!(lines.len(), 6, "{lines:?}");
    lines
}

pub fn id_of(rig: &Rig, name: &str) -> String {
    text(&rig.json(&["status", name])["id"])
}

#[track_caller]
pub fn text(value: &Value) -> String {
    value.as_str().unwrap_or_else(|| panic!("{value} is not text")).to_owned()
}

/// The box's root folder, as the pool holds it.
pub fn disk_of(rig: &Rig, name: &str) -> PathBuf {
    only_folder_in(&rig.pool().join("boxes").join(id_of(rig, name)), "").join("root")
}

/// A file of a running box's cgroup, by its name on version 1 and on version 2.
pub fn cgroup_file(rig: &Rig, name: &str, [old, new]: [&str; 2]) -> PathBuf {
    let top = Path::new("/sys/fs/cgroup");
    let (hierarchy, file) = match top.join("cgroup.procs").exists() {
        true => (top.to_owned(), new),
        false => (top.join(old.split('.').next().unwrap()), old),
    };
    let install = hierarchy.join(format!("bb-box-{}", rig.install_id()));
    only_folder_in(&install, &id_of(rig, name)).join(file)
}

pub fn cgroup_of(rig: &Rig, name: &str) -> PathBuf {
    cgroup_file(rig, name, ["pids.max"; 2]).parent().unwrap().to_owned()
}

/// With those of the groups below it. A group may go while it is read.
pub fn processes_in(cgroup: &Path) -> Vec<Pid> {
    let own = std::fs::read_to_string(cgroup.join("cgroup.procs")).unwrap_or_default();
    let below = cgroup.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    own.lines()
        .filter_map(|pid| Pid::from_raw(pid.parse().unwrap()))
        .chain(below.filter(|path| path.is_dir()).flat_map(|group| processes_in(&group)))
        .collect()
}

/// Waits, as what a restore replaced is cleared away after it returns.
fn only_folder_in(folder: &Path, prefix: &str) -> PathBuf {
    let mut found = Vec::new();
    bb_box_tests::wait_until(&format!("{} holds one {prefix}*", folder.display()), || {
        let entries = folder.read_dir().unwrap().map(Result::unwrap);
        let named = entries.filter(|entry| entry.file_name().to_string_lossy().starts_with(prefix));
        found = named.map(|entry| entry.path()).filter(|path| path.is_dir()).collect();
        found.len() == 1
    });
    found.remove(0)
}
