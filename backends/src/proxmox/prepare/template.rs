//! The standard template, which every box is cloned from.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use bb_box_guest::{Root, identity};
use bb_box_protocol::model::{Failure, InstallId};

use crate::proxmox::config::Guest;
use crate::proxmox::labels::{self, Marks, Role};
use crate::proxmox::multi_mount;
use crate::proxmox::node::Node;
use crate::proxmox::settings::{Flavor, Settings};
use crate::proxmox::storage::{Kind, Storage};
use crate::proxmox::template::Making;
use crate::{program, standard_image};

/// A box's disk can only grow from this.
const DISK_GIB: u32 = 4;

pub struct Maker<'a> {
    pub install: &'a InstallId,
    pub settings: &'a Settings,
    pub node: &'a Node,
    pub storage: &'a Storage,
    pub is_refreshing: bool,
}

impl Maker<'_> {
    fn flavor(&self) -> Flavor {
        self.settings.flavor
    }

    fn tool(&self, verb: &str, vmid: u32, rest: &[&str]) -> Result<()> {
        self.node.run(self.flavor().tool(), &[&[verb, &vmid.to_string()], rest].concat()).map(drop)
    }

    /// Returns its VMID. Older ones go only once the new one is whole.
    pub fn ensure(
        &self,
        image: Option<&Path>,
        rebuild: bool,
        say: &impl Fn(String),
    ) -> Result<u32> {
        let mut old = self.node.guests(self.flavor())?;
        old.retain(|guest| matches!(labels::role(guest, self.install), Some(Role::Template(_))));
        let is_fit = |guest: &&Guest| {
            guest.is_template()
                && guest.now.volumes().iter().all(|volume| volume.storage == self.storage.name)
        };
        let newest = old.iter().filter(is_fit).max_by_key(|guest| &guest.now.description);
        let vmid = match newest.filter(|_| !rebuild && image.is_none()) {
            Some(guest) => guest.vmid,
            // It is only gone for now, and a new one would end every build on the old.
            None if self.is_refreshing && !rebuild && image.is_none() => {
                let next = "Run `bb-box sweep` to finish that, or give --rebuild to start afresh.";
                return Err(Failure::later("the template is being refreshed", next).into());
            }
            None => {
                let (folder, is_supplied) = (tempfile::tempdir_in("/var/tmp")?, image.is_some());
                let image = match image {
                    Some(path) => fs::canonicalize(path)
                        .with_context(|| format!("cannot read {}", path.display()))?,
                    None => {
                        say("Building the standard image, which takes a few minutes.".to_owned());
                        self.build(folder.path())?
                    }
                };
                self.make(&image.to_string_lossy(), is_supplied)?
            }
        };
        for guest in old.iter().filter(|guest| guest.vmid != vmid) {
            if guest.lock() == Some("mounted") {
                self.tool("unmount", guest.vmid, &[])?;
            }
            self.tool("destroy", guest.vmid, &["--purge", "1"])?;
        }
        Ok(vmid)
    }

    fn build(&self, folder: &Path) -> Result<PathBuf> {
        let scripts = standard_image::scripts()?;
        let image = folder.join(self.flavor().pick("image.tar.zst", "image.raw"));
        let mut build = program::command("bash");
        let status = build
            .arg(scripts.path().join("proxmox.sh"))
            .arg(self.flavor().in_api())
            .arg(&image)
            .status()?;
        ensure!(
            status.success(),
            Failure::failed(
                "the standard image could not be built",
                "Mend what the lines above name, then run this again."
            )
        );
        Ok(image)
    }

    fn make(&self, image: &str, is_supplied: bool) -> Result<u32> {
        let taken = self.node.taken_vmids()?;
        let vmid = self.settings.vmids.clone().rev().find(|vmid| !taken.contains(vmid));
        let vmid = vmid.context("no VMID of the backend's range is free")?;
        let prepared = format!("{:.3}", jiff::Timestamp::now());
        let making = Making { prepared, is_supplied, ..Making::default() };
        let Marks { name, description, tags } = labels::of_template(self.install, &making, vmid)?;
        let Settings { storage, pool, bridge, .. } = self.settings;
        let mut options = vec![
            (self.flavor().name_key(), name),
            ("description", description),
            ("tags", tags.join(";")),
            ("pool", pool.clone()),
            ("cores", "1".to_owned()),
            ("memory", "512".to_owned()),
        ];
        // Only a qcow2 file takes snapshots in a directory.
        let format = if self.storage.kind == Kind::Files { ",format=qcow2" } else { "" };
        options.extend(match self.flavor() {
            Flavor::Lxc => vec![
                ("unprivileged", "1".to_owned()),
                ("features", "keyctl=1,nesting=1".to_owned()),
                ("swap", "0".to_owned()),
                ("rootfs", format!("{storage}:{DISK_GIB}")),
                ("net0", format!("name=eth0,bridge={bridge},link_down=1")),
            ],
            Flavor::Qemu => vec![
                ("ostype", "l26".to_owned()),
                ("cpu", "host".to_owned()),
                ("agent", "1".to_owned()),
                ("serial0", "socket".to_owned()),
                ("scsihw", "virtio-scsi-single".to_owned()),
                ("scsi0", format!("{storage}:0,import-from={image},discard=on{format}")),
                ("boot", "order=scsi0".to_owned()),
                ("net0", format!("virtio,bridge={bridge},link_down=1")),
            ],
        });
        let options: Vec<_> =
            options.into_iter().flat_map(|(key, value)| [format!("--{key}"), value]).collect();
        let archive = (self.flavor() == Flavor::Lxc).then_some(image);
        self.tool(
            "create",
            vmid,
            &archive.into_iter().chain(options.iter().map(String::as_str)).collect::<Vec<_>>(),
        )?;
        if self.flavor() == Flavor::Lxc {
            self.generalise(vmid)?;
        }
        self.tool("template", vmid, &[]).map(|()| vmid)
    }

    /// Proxmox gives a new container SSH host keys, which all of its clones would share.
    fn generalise(&self, vmid: u32) -> Result<()> {
        self.tool("mount", vmid, &[])?;
        let root = Root::open(&self.node.path(format!("/var/lib/lxc/{vmid}/rootfs")));
        let removed = root.and_then(|root| root.remove(identity::identifying_files(&root)?));
        self.tool("unmount", vmid, &[]).and(removed)?;
        let guest = self.node.guest(Flavor::Lxc, vmid)?.context("the new container is gone")?;
        multi_mount::drop_from_template(self.node, self.storage, &guest)
    }
}
