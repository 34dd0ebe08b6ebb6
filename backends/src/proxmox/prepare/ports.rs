//! Which address each guest on the bridge has. Its port passes no other, and nothing to another port.
//!
//! Backends and installs share a bridge, so each claims its range in one file as it opens.

use std::collections::BTreeMap;
use std::fs::File;
use std::net::Ipv4Addr;
use std::path::PathBuf;

use anyhow::{Context, Result};
use bb_box_protocol::host::home::write_private;
use bb_box_protocol::host::stored;
use bb_box_protocol::model::Failure;
use serde::{Deserialize, Serialize};

use super::network::stanza_file;
use crate::proxmox::node::Node;
use crate::proxmox::settings::{Flavor, Settings};

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Claim {
    is_of_vms: bool,
    first: u32,
    last: u32,
    /// That of the first VMID.
    address: Ipv4Addr,
}

impl Claim {
    fn of(settings: &Settings) -> Result<Self> {
        let (first, last) = settings.vmids.clone().into_inner();
        let address = settings.address(first).context("the first VMID has no address")?.addr();
        Ok(Self { is_of_vms: settings.flavor == Flavor::Qemu, first, last, address })
    }

    fn guests(&self) -> impl Iterator<Item = (u32, Ipv4Addr)> {
        (self.first..=self.last).zip(self.address..=Ipv4Addr::BROADCAST)
    }

    /// An address that both would give out, to two guests. No two guests have one VMID.
    fn shared_with(&self, other: &Self) -> Option<Ipv4Addr> {
        let theirs: BTreeMap<_, _> =
            other.guests().map(|(vmid, address)| (address, vmid)).collect();
        let is_shared = |(vmid, address): &_| theirs.get(address).is_some_and(|its| its != vmid);
        self.guests().find(is_shared).map(|(_, address)| address)
    }
}

pub struct Ports<'a> {
    settings: &'a Settings,
    node: &'a Node,
    file: PathBuf,
    /// By the backend's token.
    claims: BTreeMap<String, Claim>,
    _lock: File,
}

impl<'a> Ports<'a> {
    pub fn rules_file(settings: &Settings) -> String {
        format!("/etc/network/bb-box-{}.ports.nft", settings.bridge)
    }

    pub fn open(settings: &'a Settings, node: &'a Node) -> Result<Self> {
        let lock = File::open(node.path("/etc/network"))?;
        lock.lock()?;
        let file = node.path(format!("/etc/network/bb-box-{}.json", settings.bridge));
        let claims = stored::load(&file)?.unwrap_or_default();
        Ok(Self { settings, node, file, claims, _lock: lock })
    }

    /// `None` for a bridge of the person's, which gets no rules of ours.
    pub fn of_own_bridge(settings: &'a Settings, node: &'a Node) -> Result<Option<Self>> {
        stanza_file(settings, node).exists().then(|| Self::open(settings, node)).transpose()
    }

    pub fn require_free(&self, token: &str) -> Result<()> {
        let (own, bridge) = (Claim::of(self.settings)?, &self.settings.bridge);
        for (other, claim) in self.claims.iter().filter(|(other, _)| *other != token) {
            if let Some(address) = own.shared_with(claim) {
                return Err(Failure::refused(
                    format!(
                        "the VMIDs {} to {} would use {address} on {bridge}, which is among the addresses of the VMIDs {} to {} ({other})",
                        own.first, own.last, claim.first, claim.last
                    ),
                    "Lower vmid-last, or give one of the two another address-offset, or a bridge and subnet of its own.",
                )
                .into());
            }
        }
        Ok(())
    }

    pub fn claim(mut self, token: &str) -> Result<()> {
        self.require_free(token)?;
        let own = Claim::of(self.settings)?;
        if self.claims.insert(token.to_owned(), own.clone()) == Some(own) {
            return Ok(());
        }
        self.apply()
    }

    pub fn release(mut self, token: &str) -> Result<()> {
        self.claims.remove(token).map_or(Ok(()), |_| self.apply())
    }

    /// The claims are stored last, so rules that did not load are written again.
    pub fn apply(&self) -> Result<()> {
        let rules = self.node.path(Self::rules_file(self.settings));
        write_private(&rules, self.rules().as_bytes())?;
        self.node.run("nft", &["-f", &rules.to_string_lossy()])?;
        stored::save(&self.file, &self.claims)
    }

    fn rules(&self) -> String {
        let (bridge, mut elements) = (&self.settings.bridge, String::new());
        for claim in self.claims.values() {
            let kind = if claim.is_of_vms { "tap" } else { "veth" };
            for (vmid, address) in claim.guests() {
                // With Proxmox's own firewall on a card, the second is its port.
                elements += &format!(
                    "add element bridge bb-box-{bridge} own {{ \"{kind}{vmid}i0\" . {address}, \"fwpr{vmid}p0\" . {address} }}\n"
                );
            }
        }
        format!(
            "# Written by BB Box's agent, which replaces it.
add table bridge bb-box-{bridge}
delete table bridge bb-box-{bridge}
table bridge bb-box-{bridge} {{
\tset own {{ type ifname . ipv4_addr; }}
\tchain from_box {{
\t\tiifname . ip saddr @own accept
\t\tiifname . arp saddr ip @own accept
\t\tdrop
\t}}
\tchain to_box {{
\t\toifname . ip daddr @own accept
\t\toifname . arp daddr ip @own accept
\t\tdrop
\t}}
\tchain prerouting {{
\t\ttype filter hook prerouting priority filter
\t\tmeta ibrname \"{bridge}\" goto from_box
\t}}
\tchain forward {{
\t\ttype filter hook forward priority filter
\t\tmeta ibrname \"{bridge}\" drop
\t}}
\tchain output {{
\t\ttype filter hook output priority filter
\t\tmeta obrname \"{bridge}\" goto to_box
\t}}
}}
{elements}"
        )
    }
}
