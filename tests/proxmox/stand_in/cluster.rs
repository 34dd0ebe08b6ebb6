//! What the nodes of a cluster share: which node has each VMID.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Mutex;

use serde_json::{Value, json};

use super::State;
use super::state::replace;

pub type Cluster = Mutex<Shared>;

#[derive(Default)]
pub struct Shared {
    vmids: BTreeMap<u32, &'static str>,
    lists: BTreeSet<PathBuf>,
}

impl State {
    /// Gives the VMID to this node, or names the node that has it.
    pub fn claim(&self, vmid: u32) -> Result<(), &'static str> {
        let vmids = &mut self.cluster.lock().unwrap().vmids;
        match vmids.get(&vmid) {
            Some(node) => return Err(*node),
            None if self.elsewhere.contains(&vmid) => return Err("far"),
            None => vmids.insert(vmid, self.name),
        };
        Ok(())
    }

    pub fn write_vmlist(&self) {
        let mut shared = self.cluster.lock().unwrap();
        shared.vmids.retain(|_, node| *node != self.name);
        shared.vmids.extend(self.guests.keys().map(|vmid| (*vmid, self.name)));
        shared.lists.insert(self.root.join("etc/pve/.vmlist"));
        let all = shared
            .vmids
            .clone()
            .into_iter()
            .chain(self.elsewhere.iter().map(|vmid| (*vmid, "far")));
        let ids: Value =
            all.map(|(vmid, node)| (vmid.to_string(), json!({ "node": node }))).collect();
        for list in shared.lists.iter().filter(|list| list.parent().unwrap().exists()) {
            replace(list, json!({ "version": 1, "ids": ids }).to_string());
        }
    }
}
