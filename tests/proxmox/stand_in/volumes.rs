//! The guests' disks, and the processes that run over them.

use std::fs::{self, File};
use std::os::unix::fs::{FileExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use bb_box_tests::{Machine, StandInGuest, tool};

use super::{Guest, Node, State};

#[derive(Clone, Copy, PartialEq)]
pub enum Disks {
    /// Quick to copy. The device beside each holds only zeros.
    Folders,
    /// Image files that are made as Proxmox makes them, and mounted.
    Ext4,
    /// The same, on the machine's real thin pool `pve/data`.
    LvmThin,
}

/// Stands in for systemd-networkd in a VM.
const NETWORKCTL: &str = r#"#!/bin/sh
file=/etc/systemd/network/10-bb-box.network
! grep -qsix "MACAddress=$(cat /sys/class/net/eth0/address)" $file ||
    ip address replace "$(sed -n 's/^Address=//p' $file)" dev eth0
"#;

/// Stands in for waiting on a unit in a VM.
const SYSTEMCTL: &str = r#"#!/bin/sh
[ "$2" != bb-box-identity-settle.service ] || exec /usr/local/lib/bb-box/guest/bb-box-guest identity wait >/dev/null
"#;

fn run(line: String) {
    tool(&line);
}

/// Whether ext4's multi-mount block says anything but "clean". `None` without that protection.
pub fn is_marked_in_use(image: &Path) -> Option<bool> {
    let file = File::open(image).unwrap();
    let word = |at: u64| {
        let mut bytes = [0; 4];
        file.read_exact_at(&mut bytes, at).unwrap();
        u32::from_le_bytes(bytes)
    };
    let block = u64::from(word(1024 + 0x168)) << (10 + word(1024 + 0x18));
    (word(1024 + 0x60) & 0x100 != 0).then(|| word(block + 4) != 0xff4d_4d50)
}

impl State {
    pub fn volume_name(&self, storage: &str, guest: &Guest) -> String {
        let vmid = guest.vmid;
        match self.storage_type(storage) {
            "zfspool" if !guest.is_vm => format!("subvol-{vmid}-disk-0"),
            "btrfs" | "dir" => format!("{vmid}/vm-{vmid}-disk-0.raw"),
            _ => format!("vm-{vmid}-disk-0"),
        }
    }
}

impl Node {
    fn volume_name(guest: &Guest, snapshot: Option<&str>) -> String {
        let name = guest.volume().map_or(format!("none-{}", guest.vmid), |(_, name)| {
            name.trim_end_matches(".raw").to_owned()
        });
        snapshot
            .map_or(name.clone(), |snapshot| format!("snap_{}_{snapshot}", name.replace('/', "-")))
    }

    pub fn device(&self, guest: &Guest, snapshot: Option<&str>) -> PathBuf {
        let name = Self::volume_name(guest, snapshot);
        let path = match guest.volume() {
            Some((_, volume)) if volume.ends_with(".raw") => {
                self.path(format!("var/lib/pve/btrfs/images/{name}/disk.raw"))
            }
            _ => self.path(format!("dev/pve/{name}")),
        };
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        path
    }

    /// Holds the volume's files, or is where it is mounted.
    pub fn folder(&self, guest: &Guest, snapshot: Option<&str>) -> PathBuf {
        self.path("volumes").join(Self::volume_name(guest, snapshot).replace('/', "-"))
    }

    pub fn machine(&self, vmid: u32) -> StandInGuest {
        let guest = self.state().guests[&vmid].clone();
        self.machine_of(&guest)
    }

    fn machine_of(&self, guest: &Guest) -> StandInGuest {
        StandInGuest::new(&self.folder(guest, None), &self.path(format!("run/{}", guest.vmid)))
    }

    pub fn make_volume(&self, guest: &Guest) {
        let (folder, device) = (self.folder(guest, None), self.device(guest, None));
        StandInGuest::make_root(&folder);
        if guest.is_vm {
            fs::create_dir(folder.join("usr/local/sbin")).unwrap();
            for (name, script) in [("networkctl", NETWORKCTL), ("systemctl", SYSTEMCTL)] {
                let path = folder.join("usr/local/sbin").join(name);
                fs::write(&path, script).unwrap();
                fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
            }
        } else {
            fs::write(folder.join("etc/ssh/ssh_host_rsa_key"), "made by Proxmox").unwrap();
        }
        match self.disks {
            Disks::Folders => return fs::write(device, [0; 2048]).unwrap(),
            Disks::Ext4 => File::create(&device).unwrap().set_len(48 << 20).unwrap(),
            Disks::LvmThin => {
                let name = Self::volume_name(guest, None);
                run(format!("lvcreate -V 48M -n {name} --thinpool pve/data"));
                symlink(format!("/dev/pve/{name}"), &device).unwrap();
            }
        }
        run(format!("mkfs.ext4 -q -O mmp -d {} {}", folder.display(), device.display()));
        fs::remove_dir_all(folder).unwrap();
    }

    pub fn copy_volume(
        &self,
        from: &Guest,
        snapshot: Option<&str>,
        to: &Guest,
        new_snapshot: Option<&str>,
    ) {
        let copy = |from: PathBuf, to: PathBuf| {
            run(format!("cp -a --sparse=always {} {}", from.display(), to.display()))
        };
        if self.disks == Disks::Folders {
            copy(self.folder(from, snapshot), self.folder(to, new_snapshot));
        } else if from.pid.is_some() && snapshot.is_none() {
            rustix::fs::syncfs(File::open(self.folder(from, None)).unwrap()).unwrap();
        }
        if self.disks != Disks::LvmThin {
            return copy(self.device(from, snapshot), self.device(to, new_snapshot));
        }
        let (name, flags) = (
            Self::volume_name(to, new_snapshot),
            if new_snapshot.is_some() { "-pr" } else { "-prw -kn" },
        );
        run(format!("lvcreate -n {name} {flags} -s pve/{}", Self::volume_name(from, snapshot)));
        symlink(format!("/dev/pve/{name}"), self.device(to, new_snapshot)).unwrap();
    }

    pub fn rename_volume(&self, from: &Guest, to: &Guest) {
        self.copy_volume(from, None, to, None);
        self.remove_volume(from, None);
    }

    /// Returns whether it was there.
    pub fn remove_volume(&self, guest: &Guest, snapshot: Option<&str>) -> bool {
        fs::remove_dir_all(self.folder(guest, snapshot)).ok();
        let was_there = fs::remove_file(self.device(guest, snapshot)).is_ok();
        if was_there && self.disks == Disks::LvmThin {
            run(format!("lvremove -f pve/{}", Self::volume_name(guest, snapshot)));
        }
        was_there
    }

    pub fn remove_guest(&self, guest: &Guest) {
        self.power_off(guest);
        for snapshot in guest.snapshots.keys().map(|name| Some(name.as_str())).chain([None]) {
            self.remove_volume(guest, snapshot);
        }
        self.state().remove(guest.vmid);
    }

    /// Notes where the kernel would wait for the mark, in place of waiting.
    pub fn mount(&self, guest: &Guest) {
        let (device, folder) = (self.device(guest, None), self.folder(guest, None));
        if self.disks != Disks::Folders {
            if is_marked_in_use(&device) == Some(true) {
                self.state().multi_mount_waits.push(guest.vmid);
                run(format!("tune2fs -f -E clear_mmp {}", device.display()));
            }
            fs::create_dir_all(&folder).unwrap();
            run(format!("mount {} {}", device.display(), folder.display()));
        }
    }

    /// A container's clone is mounted, and gets an empty machine ID. A full one has a new filesystem.
    pub fn after_clone(&self, copy: &Guest, is_full: bool) {
        if is_full && self.disks != Disks::Folders {
            run(format!("tune2fs -f -E clear_mmp {}", self.device(copy, None).display()));
        }
        if !copy.is_vm {
            self.mount(copy);
            let id = self.folder(copy, None).join("etc/machine-id");
            id.exists().then(|| fs::write(id, "\n").unwrap());
            self.power_off(copy);
        }
    }

    pub fn start(&self, vmid: u32) -> Result<(), String> {
        let guest = self.state().guests[&vmid].clone();
        if guest.get("template").is_some() {
            return Err(format!("you can't start a {} if it's a template", guest.pick("CT", "vm")));
        } else if fs::symlink_metadata(self.device(&guest, None)).is_err() {
            return Err("no such logical volume".to_owned());
        }
        let machine = self.machine_of(&guest);
        if !machine.is_running() {
            self.mount(&guest);
            let address = guest
                .property("net0", "ip")
                .and_then(|address| address.split('/').next()?.parse().ok());
            machine.boot(&Machine {
                mac: guest.mac().to_lowercase(),
                address,
                ..Machine::default()
            });
        }
        let mut state = self.state();
        let pid = 1000 + state.tasks.len() as u32;
        state.edit(vmid, |guest| {
            guest.pid = Some(pid);
            guest.config.retain(|key, _| key != "lock" && key != "vmstate");
        });
        Ok(())
    }

    pub fn power_off(&self, guest: &Guest) {
        self.machine_of(guest).stop();
        let folder = self.folder(guest, None);
        if self.disks != Disks::Folders && folder.join("etc").exists() {
            run(format!("umount --lazy {}", folder.display()));
            // The filesystem is shut down only when the guest's own namespace has gone too.
            let device = self.device(guest, None);
            bb_box_tests::wait_until("the volume is free", || !is_held(&device));
        }
    }
}

fn is_held(device: &Path) -> bool {
    use std::os::unix::fs::OpenOptionsExt;

    let exclusive = rustix::fs::OFlags::EXCL.bits() as i32;
    File::options().read(true).custom_flags(exclusive).open(device).is_err()
        || !tool(&format!("losetup --associated {}", device.display())).is_empty()
}
