//! The two kinds of guest, and the fields of their backends.

use std::net::Ipv4Addr;
use std::ops::RangeInclusive;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use bb_box_protocol::model::{Failure, Field, Fields};
use ipnet::Ipv4Net;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Flavor {
    /// Unprivileged containers.
    #[value(name = "proxmox-lxc")]
    Lxc,
    /// Virtual machines.
    #[value(name = "proxmox-qemu")]
    Qemu,
}

impl Flavor {
    pub(super) fn pick<T>(self, lxc: T, qemu: T) -> T {
        if self == Self::Lxc { lxc } else { qemu }
    }

    pub fn backend_type(self) -> &'static str {
        self.pick("proxmox-lxc", "proxmox-qemu")
    }

    pub(super) fn in_api(self) -> &'static str {
        self.pick("lxc", "qemu")
    }

    /// Root's command for such guests.
    pub(super) fn tool(self) -> &'static str {
        self.pick("pct", "qm")
    }

    pub(super) fn task(self, verb: &str) -> String {
        let prefix = if verb == "resize" { "" } else { self.pick("vz", "qm") };
        format!("{prefix}{verb}")
    }

    pub(super) fn name_key(self) -> &'static str {
        self.pick("hostname", "name")
    }

    pub(super) fn root_disk(self) -> &'static str {
        self.pick("rootfs", "scsi0")
    }
}

pub fn fields(flavor: Flavor) -> Vec<Field> {
    let vmids = 100..=999_999_999;
    vec![
        Field::text("token-id", "The API token, as user@realm!name. `prepare` sets it.").required(),
        Field::secret("token-secret", "That token's secret. `prepare` sets it.").required(),
        Field::text("storage", "The storage that holds the guests' disks.").or("local-lvm"),
        Field::text("pool", "The resource pool that the token has its rights on.").or("bbbox"),
        Field::text("bridge", "The bridge that guests are on.").or("vmbr200"),
        Field::text("subnet", "The bridge's network. The node has its first address.")
            .or("10.200.0.0/24"),
        Field::text("allow", "Private networks that boxes may reach, such as 192.168.1.9/32,10.1.0.0/16. `prepare` applies it."),
        Field::whole("vmid-first", "The first VMID for boxes, templates and held copies.", vmids.clone())
            .or(flavor.pick(9900, 9700)),
        Field::whole("vmid-last", "The last VMID.", vmids).or(flavor.pick(9999, 9799)),
        Field::whole("address-offset", "How far into the subnet the first VMID's address is. The next VMID has the next address.", 2..=65_534)
            .or(flavor.pick(10, 110)),
        Field::whole("warm", "How many guests to clone ahead, for storage that is slow to copy.", 0..=20)
            .or(0),
        Field::whole("reserve-disk-gib", "How much of the storage stays free.", 0..=1_000_000).or(50),
        Field::text("node-root", "The folder that holds the node's /etc/pve, logs and tools.").or("/"),
    ]
}

pub struct Settings {
    pub flavor: Flavor,
    pub storage: String,
    pub pool: String,
    pub bridge: String,
    pub subnet: Ipv4Net,
    pub allowed: Vec<Ipv4Net>,
    pub vmids: RangeInclusive<u32>,
    address_offset: u32,
    pub warm: usize,
    pub root: PathBuf,
}

impl Settings {
    pub fn read(flavor: Flavor, fields: &Fields) -> Result<Self> {
        let settings = Self {
            flavor,
            storage: name(fields, "storage", 64)?,
            pool: name(fields, "pool", 64)?,
            bridge: name(fields, "bridge", 15)?,
            subnet: fields.get::<Ipv4Net>("subnet")?.trunc(),
            allowed: networks(fields.text("allow").unwrap_or_default())?,
            vmids: fields.get("vmid-first")?..=fields.get("vmid-last")?,
            address_offset: fields.get("address-offset")?,
            warm: fields.get("warm")?,
            root: fields.get("node-root")?,
        };
        let (first, last) = settings.vmids.clone().into_inner();
        ensure!(
            first < last && settings.address(last).is_some(),
            Failure::usage(
                format!(
                    "the VMIDs {first} to {last} do not each have an address in {}",
                    settings.subnet
                ),
                "Give two VMIDs or more, and a subnet and address-offset that fit them.",
            )
        );
        Ok(settings)
    }

    pub fn gateway(&self) -> Ipv4Addr {
        (u32::from(self.subnet.network()) + 1).into()
    }

    /// VMIDs are unique in a cluster, so addresses are too.
    pub fn address(&self, vmid: u32) -> Option<Ipv4Net> {
        let offset = vmid.checked_sub(*self.vmids.start())?.checked_add(self.address_offset)?;
        let address = Ipv4Addr::from(u32::from(self.subnet.network()).checked_add(offset)?);
        let fits = self.vmids.contains(&vmid) && address < self.subnet.broadcast();
        Ipv4Net::new(address, self.subnet.prefix_len()).ok().filter(|_| fits)
    }
}

/// These go into paths, property strings and firewall rules.
fn name(fields: &Fields, field: &str, longest: usize) -> Result<String> {
    let text: String = fields.get(field)?;
    let is_plain = |letter: char| letter.is_ascii_alphanumeric() || "._-".contains(letter);
    ensure!(
        text.starts_with(|first: char| first.is_ascii_alphabetic())
            && text.chars().all(is_plain)
            && text.len() <= longest,
        Failure::usage(
            format!("{text:?} is not a name for a {field}"),
            format!(
                "Give a letter, then letters, digits, dots, hyphens or underscores, {longest} at most."
            ),
        )
    );
    Ok(text)
}

fn networks(list: &str) -> Result<Vec<Ipv4Net>, Failure> {
    let parse = |text: &str| {
        let network = text.parse::<Ipv4Net>().or_else(|_| text.parse::<Ipv4Addr>().map(Into::into));
        network.map(|network| network.trunc()).map_err(|_| {
            Failure::usage(format!("{text:?} is not an IPv4 network"), "Give one like 10.1.0.0/16.")
        })
    };
    list.split([',', ' ', '\n']).filter(|text| !text.is_empty()).map(parse).collect()
}
