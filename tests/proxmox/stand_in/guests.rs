//! The calls that make, change, start, stop and destroy a guest.

use std::sync::Arc;

use serde_json::{Value, json};

use super::tasks::Worker;
use super::{Guest, Node, Refusal, Request, State};

pub type Answer = Result<Value, Refusal>;

/// A call about one guest.
pub struct Call<'a> {
    pub node: &'a Arc<Node>,
    pub request: &'a Request,
    pub is_vm: bool,
    pub vmid: u32,
}

impl Guest {
    pub fn status(&self) -> Value {
        let mut status = json!({ "vmid": self.vmid, "status": "stopped", "disk": 0, "mem": 0 });
        if let Some(pid) = self.pid {
            (status["status"], status["pid"]) = (json!("running"), json!(pid));
            status["disk"] = json!(self.pick(3u64 << 30, 0));
        }
        status
    }

    /// Proxmox gives a card a MAC address if it has none, and a clone new ones.
    pub fn give_macs(&mut self, anew: bool) {
        let key = self.pick("hwaddr", "virtio");
        for card in
            self.config.iter_mut().filter(|(name, _)| name.starts_with("net")).map(|(_, card)| card)
        {
            if anew || !card.contains(&format!("{key}=")) {
                let [a, b, c]: [u8; 3] = rand::random();
                let others: Vec<_> =
                    card.split(',').filter(|part| !part.starts_with(key)).collect();
                *card = format!("{key}=BC:24:11:{a:02X}:{b:02X}:{c:02X},{}", others.join(","));
            }
        }
    }

    /// A container that runs systemd gets a warning without nesting.
    pub fn warnings(&self) -> u32 {
        (!self.is_vm && self.property("features", "nesting") != Some("1")).into()
    }
}

pub fn already_exists(guest: &Guest, node: &str) -> String {
    format!("unable to create {0} - {0} already exists on node '{node}'", guest.title())
}

fn privilege_for(key: &str, is_vm: bool) -> &'static str {
    match key.trim_end_matches(|letter: char| letter.is_ascii_digit()) {
        "cores" | "sockets" => "VM.Config.CPU",
        "memory" => "VM.Config.Memory",
        "net" | "hostname" => "VM.Config.Network",
        "vmstate" => "VM.Config.Disk",
        "name" if is_vm => "VM.Config.Options",
        "description" | "tags" | "onboot" | "protection" => "VM.Config.Options",
        _ => "a right that the stand-in does not know",
    }
}

impl Call<'_> {
    pub fn guest(&self, state: &State) -> Result<Guest, Refusal> {
        let folder = if self.is_vm { "qemu-server" } else { "lxc" };
        let guest = state.guests.get(&self.vmid).filter(|guest| guest.is_vm == self.is_vm).cloned();
        Ok(guest.ok_or_else(|| {
            format!(
                "Configuration file 'nodes/{}/{folder}/{}.conf' does not exist",
                state.name, self.vmid
            )
        })?)
    }

    pub fn task<Work: FnOnce(&Node, &mut Worker) -> Result<(), String> + Send + 'static>(
        &self,
        verb: &str,
        check: impl FnOnce(&mut State) -> Result<Work, Refusal>,
    ) -> Answer {
        let prefix = if verb == "resize" {
            ""
        } else if self.is_vm {
            "qm"
        } else {
            "vz"
        };
        self.node.task((format!("{prefix}{verb}"), self.vmid), self.request, check)
    }

    pub fn create(&self) -> Answer {
        let mut guest = Guest { vmid: self.vmid, is_vm: self.is_vm, ..Guest::default() };
        guest.config.extend(self.request.parameters.clone());
        guest.pool = guest.config.remove("pool");
        guest.config.retain(|key, _| {
            !["vmid", "ostemplate", "password", "storage"].contains(&key.as_str())
        });
        guest.give_macs(false);
        self.task("create", |state| {
            state.claim(guest.vmid).map_err(|node| already_exists(&guest, node))?;
            if let Some((storage, size)) = guest.clone().volume() {
                let (name, size) =
                    (state.volume_name(storage, &guest), if size == "0" { "4" } else { size });
                guest.set(guest.disk_key(), format!("{storage}:{name},size={size}G"));
            }
            state.save(guest.clone());
            Ok(move |node: &Node, worker: &mut Worker| {
                worker.warnings += guest.warnings();
                node.make_volume(&guest);
                Ok(())
            })
        })
    }

    pub fn configure(&self) -> Answer {
        let (mut state, user) = (self.node.state(), &self.request.user);
        let (mut guest, path) = (self.guest(&state)?, format!("/vms/{}", self.vmid));
        if self.request.get("delete") == Some("vmstate") && guest.get("lock") == Some("suspended") {
            guest.config.remove("lock");
            self.node.power_off(&guest);
        }
        guest.require_unlocked()?;
        for (key, value) in &self.request.parameters {
            state.require(
                user,
                &path,
                privilege_for(if key == "delete" { value } else { key }, self.is_vm),
            )?;
            match key.as_str() {
                "delete" => drop(guest.config.remove(value)),
                "tags" => {
                    let tags = std::collections::BTreeSet::from_iter(
                        value.split(';').map(str::to_lowercase),
                    );
                    guest.set(key, Vec::from_iter(tags).join(";"));
                }
                // A running VM gets these only at its next start.
                "cores" | "memory" if self.is_vm && guest.pid.is_some() => {}
                _ => guest.set(key, value),
            }
            if let Some(bridge) = guest.property(key, "bridge") {
                state.require(user, &format!("/sdn/zones/localnetwork/{bridge}"), "SDN.Use")?;
            }
        }
        guest.give_macs(false);
        state.save(guest);
        Ok(Value::Null)
    }

    pub fn switch(&self, verb: &str) -> Answer {
        let (vmid, starts, suspends) = (self.vmid, verb == "start", verb == "suspend");
        self.task(verb, |state| {
            let guest = self.guest(state)?;
            let already = format!(
                "{} {}",
                guest.title(),
                if starts { "already running" } else { "not running" }
            );
            let is_there = guest.pid.is_some() == starts;
            if is_there && (!self.is_vm || suspends) {
                return Err(already.into());
            }
            Ok(move |node: &Node, worker: &mut Worker| {
                if !(starts && guest.get("lock") == Some("suspended")) {
                    guest.require_unlocked()?;
                }
                worker.part_way()?;
                if starts {
                    worker.warnings += guest.warnings();
                    return if is_there { Err(already) } else { node.start(vmid) };
                }
                if !suspends {
                    node.power_off(&guest);
                }
                node.state().edit(vmid, |guest| {
                    guest.pid = None;
                    // Its processes stay, as its saved memory.
                    if suspends {
                        guest.set("lock", "suspended");
                        guest.set("vmstate", format!("local-lvm:vm-{vmid}-state-suspend"));
                    }
                });
                Ok(())
            })
        })
    }

    pub fn resize(&self) -> Answer {
        let (vmid, size) = (self.vmid, self.request.get("size").unwrap().to_owned());
        self.task("resize", |state| {
            let guest = self.guest(state)?;
            Ok(move |node: &Node, worker: &mut Worker| {
                guest.require_unlocked()?;
                let (key, gib) = (guest.disk_key(), |size: &str| {
                    size.trim_end_matches('G').parse::<u32>().unwrap()
                });
                let old = guest.property(key, "size").unwrap();
                if gib(&size) < gib(old) {
                    return Err(guest
                        .pick("unable to shrink disk size", "shrinking disks is not supported")
                        .to_owned());
                } else if gib(&size) == gib(old) && !guest.is_vm {
                    return Err("disk is already at specified size".to_owned());
                }
                worker.part_way()?;
                let disk =
                    guest.config[key].replace(&format!("size={old}"), &format!("size={size}"));
                node.state().edit(vmid, |guest| guest.set(key, disk));
                Ok(())
            })
        })
    }

    pub fn destroy(&self) -> Answer {
        self.task("destroy", |state| {
            let guest = self.guest(state)?;
            let title = guest.title();
            if guest.get("protection") == Some("1") {
                return Err(format!("can't remove {title} - protection mode enabled").into());
            } else if guest.pid.is_some() {
                let (container, vm) = (
                    format!("unable to destroy {title} - container is running"),
                    format!("{title} is running - destroy failed"),
                );
                return Err(guest.pick(container, vm).into());
            }
            Ok(move |node: &Node, worker: &mut Worker| {
                if guest.get("lock") != Some("suspended") {
                    guest.require_unlocked()?;
                }
                worker.part_way()?;
                node.remove_guest(&guest);
                Ok(())
            })
        })
    }

    pub fn template(&self) -> Answer {
        let vmid = self.vmid;
        let upid = self.task("template", |state| {
            let guest = self.guest(state)?;
            guest.require_unlocked()?;
            if !guest.snapshots.is_empty() || guest.pid.is_some() || guest.get("template").is_some()
            {
                return Err(format!("unable to create template of {}", guest.title()).into());
            }
            Ok(move |node: &Node, worker: &mut Worker| {
                if guest.is_vm {
                    node.state().edit(vmid, |guest| guest.set("template", 1));
                }
                worker.part_way()?;
                let mut base = guest.clone();
                let disk = guest.config[guest.disk_key()]
                    .replace("subvol-", "basevol-")
                    .replace("vm-", "base-");
                base.set(guest.disk_key(), disk);
                base.set("template", 1);
                node.rename_volume(&guest, &base);
                node.state().save(base);
                Ok(())
            })
        })?;
        Ok(if self.is_vm { upid } else { Value::Null })
    }

    pub fn execute(&self) -> Answer {
        let guest = self.guest(&self.node.state())?;
        guest.pid.ok_or_else(|| format!("{} is not running", guest.title()))?;
        let argv: Vec<_> = self.request.parameters.iter().map(|(_, word)| word).collect();
        let call = bb_box_tests::Call::of(&mut self.node.machine(self.vmid).command(&argv));
        let mut state = self.node.state();
        state.executed.push(json!({ "exited": 1, "exitcode": call.status, "out-data": call.stdout, "err-data": call.stderr }));
        Ok(json!({ "pid": state.executed.len() - 1 }))
    }
}
