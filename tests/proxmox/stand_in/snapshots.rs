//! The calls that take, delete, roll back to and clone a snapshot, in the steps that Proxmox takes.

use serde_json::{Value, json};

use super::guests::{Answer, Call, already_exists};
use super::tasks::{DIED, Worker};
use super::{Guest, Node};

impl Guest {
    pub fn snapshot_list(&self) -> Value {
        let mut rows = Vec::new();
        for (name, snapshot) in &self.snapshots {
            let description = snapshot.get("description").cloned().unwrap_or_default();
            let mut row = json!({ "name": name, "description": description, "snaptime": snapshot["snaptime"].parse::<u64>().unwrap() });
            for key in ["parent", "snapstate"] {
                snapshot.get(key).inspect(|value| row[key] = json!(value));
            }
            self.is_vm.then(|| row["vmstate"] = json!(u8::from(snapshot.contains_key("vmstate"))));
            rows.push(row);
        }
        let running = u8::from(self.pid.is_some());
        let mut current = json!({ "name": "current", "description": "You are here!", "running": running, "digest": "0" });
        self.get("parent").inspect(|parent| current["parent"] = json!(parent));
        rows.into_iter().chain([current]).collect()
    }

    /// As it is in the snapshot, or now.
    fn at(&self, snapshot: Option<&str>) -> Result<Self, String> {
        let Some(name) = snapshot else { return Ok(self.clone()) };
        let config = self.snapshots.get(name).ok_or(format!("snapshot '{name}' does not exist"))?;
        Ok(Self { config: config.clone(), ..self.clone() })
    }
}

/// Takes a lock, and returns the guest as it then is.
fn lock(
    node: &Node,
    vmid: u32,
    lock: &str,
    change: impl FnOnce(&mut Guest),
) -> Result<Guest, String> {
    let mut state = node.state();
    state.guests[&vmid].require_unlocked()?;
    Ok(state.edit(vmid, |guest| {
        change(guest);
        guest.set("lock", lock);
    }))
}

impl Call<'_> {
    pub fn take(&self) -> Answer {
        let (vmid, request) = (self.vmid, self.request.clone());
        self.task("snapshot", |state| {
            let guest = self.guest(state)?;
            let is_supported = guest
                .volume()
                .is_none_or(|(storage, _)| guest.is_vm || state.storage_type(storage) != "dir");
            Ok(move |node: &Node, worker: &mut Worker| {
                let name = request.get("snapname").unwrap();
                if guest.snapshots.contains_key(name) {
                    return Err(format!("snapshot name '{name}' already used"));
                } else if !is_supported {
                    return Err("snapshot feature is not available".to_owned());
                }
                lock(node, vmid, "snapshot", |guest| {
                    let mut saved = guest.clone();
                    saved.set("description", request.get("description").unwrap_or_default());
                    saved.set("snaptime", std::time::UNIX_EPOCH.elapsed().unwrap().as_secs());
                    saved.set("snapstate", "prepare");
                    if request.get("vmstate") == Some("1") && guest.pid.is_some() {
                        saved.set("vmstate", format!("local-lvm:vm-{vmid}-state-{name}"));
                    }
                    guest.snapshots.insert(name.to_owned(), saved.config);
                })?;
                let taken =
                    worker.part_way().map(|()| node.copy_volume(&guest, None, &guest, Some(name)));
                if taken != Err(DIED.to_owned()) {
                    node.state().edit(vmid, |guest| {
                        guest.config.remove("lock");
                        let mut saved = guest.snapshots.remove(name).unwrap();
                        saved.remove("snapstate");
                        if taken.is_ok() {
                            guest.snapshots.insert(name.to_owned(), saved);
                            guest.set("parent", name);
                        }
                    });
                }
                taken
            })
        })
    }

    pub fn describe_snapshot(&self, name: &str) -> Answer {
        let mut state = self.node.state();
        let mut guest = self.guest(&state)?;
        guest.require_unlocked()?;
        let mut saved = guest.at(Some(name))?;
        saved.set("description", self.request.get("description").unwrap());
        guest.snapshots.insert(name.to_owned(), saved.config);
        state.save(guest);
        Ok(Value::Null)
    }

    pub fn delete_snapshot(&self, name: &str) -> Answer {
        let (vmid, name, force) =
            (self.vmid, name.to_owned(), self.request.get("force") == Some("1"));
        self.task("delsnapshot", |state| {
            let guest = self.guest(state)?;
            Ok(move |node: &Node, worker: &mut Worker| {
                let parent = guest.at(Some(&name))?.config.remove("parent");
                lock(node, vmid, "snapshot-delete", |guest| {
                    guest
                        .snapshots
                        .get_mut(&name)
                        .unwrap()
                        .insert("snapstate".to_owned(), "delete".to_owned());
                })?;
                if !node.remove_volume(&guest, Some(&name)) && !force {
                    return Err("lvremove snapshot error: Failed to find logical volume".to_owned());
                }
                worker.part_way()?;
                node.state().edit(vmid, |guest| {
                    guest.snapshots.remove(&name);
                    guest.config.remove("lock");
                    for config in guest.snapshots.values_mut().chain([&mut guest.config]) {
                        if config.get("parent") == Some(&name) {
                            config.remove("parent");
                            config
                                .extend(parent.clone().map(|parent| ("parent".to_owned(), parent)));
                        }
                    }
                });
                Ok(())
            })
        })
    }

    pub fn roll_back(&self, name: &str) -> Answer {
        let (vmid, name, start) =
            (self.vmid, name.to_owned(), self.request.get("start") == Some("1"));
        self.task("rollback", |state| {
            let guest = self.guest(state)?;
            let is_zfs =
                guest.volume().is_some_and(|(storage, _)| state.storage_type(storage) == "zfspool");
            Ok(move |node: &Node, worker: &mut Worker| {
                let mut old = guest.at(Some(&name))?;
                if let Some(state) = old.get("snapstate") {
                    return Err(format!(
                        "unable to rollback to incomplete snapshot (snapstate = {state})"
                    ));
                } else if is_zfs && guest.get("parent") != Some(&name) {
                    return Err(format!("can't rollback, '{name}' is not most recent snapshot"));
                }
                lock(node, vmid, "rollback", |guest| guest.pid = None)?;
                node.power_off(&guest);
                if !node.remove_volume(&guest, None) {
                    return Err("lvremove error: Failed to find logical volume".to_owned());
                }
                worker.part_way()?;
                node.copy_volume(&guest, Some(&name), &guest, None);

                let has_memory = old.config.remove("vmstate").is_some();
                old.config.retain(|key, _| key != "snaptime" && key != "description");
                old.config.extend(
                    guest
                        .get("description")
                        .map(|text| ("description".to_owned(), text.to_owned())),
                );
                old.set("parent", &name);
                node.state().edit(vmid, |guest| guest.config = old.config);
                // The stand-in saves no memory, so it boots in place of resuming.
                if start || has_memory { node.start(vmid) } else { Ok(()) }
            })
        })
    }

    pub fn clone_guest(&self) -> Answer {
        let (vmid, request) = (self.vmid, self.request.clone());
        self.task("clone", |state| {
            let source = self.guest(state)?;
            source.require_unlocked()?;
            let mut copy = source.at(request.get("snapname"))?;
            let (storage, old_name) = copy.volume().map(|(storage, name)| (storage.to_owned(), name.to_owned())).unwrap();
            state.require(&request.user, &format!("/storage/{storage}"), "Datastore.AllocateSpace")?;
            let is_full = request.get("full").map_or(source.get("template").is_none(), |full| full == "1");
            match state.storage_type(&storage) {
                "zfspool" if source.is_vm && request.get("snapname").is_some() => {
                    return Err(format!("Full clone feature is not supported for a snapshot of '{storage}:{old_name}' (scsi0)").into());
                }
                // Elsewhere a linked clone is refused, or tied to its source.
                kind => assert!(is_full || kind == "lvmthin", "a linked clone on {kind}"),
            }

            copy = Guest { vmid: request.number("newid").unwrap() as u32, is_vm: source.is_vm, config: copy.config, ..Guest::default() };
            copy.config.retain(|key, _| !["parent", "snaptime", "template", "vmstate"].contains(&key.as_str()));
            let given = request.parameters.iter().filter(|(key, _)| ["hostname", "name", "description"].contains(&key.as_str()));
            copy.config.extend(given.cloned());
            copy.give_macs(true);
            let disk = copy.config[copy.disk_key()].replace(&old_name, &state.volume_name(&storage, &copy));
            copy.set(copy.disk_key(), disk);
            let is_cloning = |task: &super::tasks::Task| task.kind == "qmclone" && task.id == vmid.to_string() && task.status.is_none();
            let is_held = source.pid.is_some() && state.tasks.iter().any(is_cloning);
            // A container claims its VMID before the reply, and a VM only in its task.
            if !source.is_vm {
                state.claim(copy.vmid).map_err(|node| already_exists(&copy, node))?;
                state.edit(vmid, |source| source.set("lock", "disk"));
                state.save(copy.clone());
                state.edit(copy.vmid, |copy| copy.set("lock", "create"));
            }
            Ok(move |node: &Node, worker: &mut Worker| {
                if is_held {
                    return Err(format!("can't lock file '/var/lock/qemu-server/lock-{vmid}.conf' - got timeout"));
                } else if source.is_vm {
                    claim_for_vm(node, copy.vmid)?;
                }
                let copied = worker.part_way();
                if copied == Err(DIED.to_owned()) {
                    return copied;
                } else if copied.is_ok() {
                    node.copy_volume(&source, request.get("snapname"), &copy, None);
                    node.after_clone(&copy, is_full);
                }
                let mut state = node.state();
                (!source.is_vm).then(|| state.unlock(vmid));
                match copied {
                    Ok(()) => state.save(Guest { pool: request.get("pool").map(str::to_owned), ..copy }),
                    Err(_) => state.remove(copy.vmid),
                }
                copied.map_err(|why| format!("clone failed: {why}"))
            })
        })
    }
}

fn claim_for_vm(node: &Node, vmid: u32) -> Result<(), String> {
    let mut state = node.state();
    if state.claim(vmid).is_err() {
        return Err(format!("unable to create VM {vmid}: config file already exists"));
    }
    let config = [("description", " qmclone temporary file"), ("lock", "clone")];
    let config = config.map(|(key, value)| (key.to_owned(), value.to_owned())).into();
    state.save(Guest { vmid, is_vm: true, config, ..Guest::default() });
    Ok(())
}
