//! The install's nftables table: NAT to the internet, and nothing else unless it is an exception.

use std::ffi::OsStr;
use std::fmt::Write;
use std::net::SocketAddrV4;

use anyhow::Result;
use bb_box_protocol::model::InstallId;

use super::exceptions::Exceptions;
use crate::local::site::{self, Slot};
use crate::program;

/// Private, shared, link-local, multicast and reserved ranges, and Azure's host service, which has a
/// public-looking address. Every install's boxes lie inside 10.0.0.0/8.
const CLOSED: &str = "0.0.0.0/8, 10.0.0.0/8, 100.64.0.0/10, 127.0.0.0/8, 168.63.129.16, 169.254.0.0/16, \
    172.16.0.0/12, 192.0.0.0/24, 192.168.0.0/16, 224.0.0.0/3";

pub struct Firewall {
    table: String,
    slot: Slot,
}

impl Firewall {
    pub fn new(install: &InstallId, slot: Slot) -> Self {
        Self { table: site::own_name(install), slot }
    }

    /// Replaces the table in one transaction.
    pub fn apply(&self, exceptions: &Exceptions) -> Result<()> {
        program::run_with_input(
            "nft",
            &[&"--file", &"-"],
            &(self.deletion() + &self.rules(exceptions)?),
        )?;
        if iptables_drops_forwarding() {
            for rule in
                self.iptables_rules().iter().filter(|rule| iptables("--check", rule).is_err())
            {
                iptables("--insert", rule)?;
            }
        }
        Ok(())
    }

    pub fn is_in_place(&self, exceptions: &Exceptions) -> bool {
        let listed = program::run("nft", &[&"--handle", &"list", &"table", &"inet", &self.table]);
        let has_rules = matches!(
            (listed, self.rules(exceptions)),
            (Ok(listed), Ok(wanted)) if listed.matches("# handle").count() == objects_in(&wanted)
        );
        has_rules && self.passes_iptables()
    }

    pub fn passes_iptables(&self) -> bool {
        !iptables_drops_forwarding()
            || self.iptables_rules().iter().all(|rule| iptables("--check", rule).is_ok())
    }

    pub fn remove(&self) -> Result<()> {
        for rule in self.iptables_rules() {
            while iptables("--delete", &rule).is_ok() {}
        }
        program::run_with_input("nft", &[&"--file", &"-"], &self.deletion()).map(drop)
    }

    /// Declaring the table first makes the deletion work when there is none.
    fn deletion(&self) -> String {
        format!("table inet {0}\ndelete table inet {0}\n", self.table)
    }

    fn rules(&self, exceptions: &Exceptions) -> Result<String> {
        let (table, subnet, gateway) = (&self.table, self.slot.subnet(), super::gateway(self.slot));
        let boxes = format!("\"{}*\"", self.slot.link_prefix());
        let (mut accepts, mut redirects) = (String::new(), String::new());
        let resolvers = exceptions
            .resolvers
            .iter()
            .map(|address| ("{ tcp, udp }", SocketAddrV4::new(*address, 53)));
        for (protocols, place) in
            resolvers.chain(exceptions.services.iter().map(|service| ("tcp", *service)))
        {
            let (address, port) =
                (place.ip(), format!("meta l4proto {protocols} th dport {}", place.port()));
            writeln!(accepts, "ip daddr {address} {port} accept")?;
            if address.is_loopback() {
                writeln!(
                    redirects,
                    "iifname {boxes} ip daddr {gateway} {port} dnat ip to {address}"
                )?;
            }
        }
        for range in &exceptions.allowed {
            writeln!(accepts, "ip daddr {} ip daddr != 127.0.0.0/8 accept", range.trunc())?;
        }
        Ok(format!(
            "table inet {table} {{
                chain sources {{
                    type filter hook prerouting priority raw
                    iifname {boxes} meta nfproto ipv6 drop
                    iifname {boxes} ip daddr 127.0.0.0/8 drop
                    iifname {boxes} fib saddr . iif oif missing drop
                }}
                chain redirects {{
                    type nat hook prerouting priority dstnat
                    {redirects}
                }}
                chain exceptions {{
                    ct state established,related accept
                    {accepts}
                }}
                chain input {{
                    type filter hook input priority filter
                    iifname {boxes} jump exceptions
                    iifname {boxes} reject with icmpx admin-prohibited
                }}
                chain forward {{
                    type filter hook forward priority filter
                    iifname {boxes} tcp flags syn tcp option maxseg size set rt mtu
                    oifname {boxes} tcp flags syn tcp option maxseg size set rt mtu
                    iifname {boxes} jump exceptions
                    iifname {boxes} ip daddr {{ {CLOSED} }} reject with icmpx admin-prohibited
                    oifname {boxes} ct state new reject with icmpx admin-prohibited
                    oifname {boxes} ct state != {{ established, related }} drop
                }}
                chain outbound {{
                    type nat hook postrouting priority srcnat
                    ip saddr {subnet} iifname {boxes} oifname != {boxes} masquerade
                }}
            }}\n"
        ))
    }

    /// A drop in any table is final, so where Docker or ufw has made iptables drop what it forwards,
    /// iptables must pass the boxes' packets as well. This table still judges them.
    fn iptables_rules(&self) -> [Vec<String>; 2] {
        let boxes = format!("{}+", self.slot.link_prefix());
        ["--in-interface", "--out-interface"].map(|side| {
            [side, &boxes, "--match", "comment", "--comment", &self.table, "--jump", "ACCEPT"]
                .map(str::to_owned)
                .to_vec()
        })
    }
}

/// The table, its chains and their rules. nft lists each in its own words, but with one handle.
fn objects_in(table: &str) -> usize {
    let lines = table.lines().map(str::trim);
    lines.filter(|line| !matches!(*line, "" | "}") && !line.starts_with("type ")).count()
}

fn iptables_drops_forwarding() -> bool {
    iptables("--list-rules", &[]).is_ok_and(|rules| rules.contains("-P FORWARD DROP"))
}

fn iptables(action: &str, rule: &[String]) -> Result<String> {
    let mut arguments: Vec<&dyn AsRef<OsStr>> = vec![&"--wait", &action, &"FORWARD"];
    arguments.extend(rule.iter().map(|word| word as &dyn AsRef<OsStr>));
    program::run("iptables", &arguments)
}
