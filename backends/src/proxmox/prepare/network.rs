//! A bridge of the node's own, behind NAT. Boxes reach the internet and the node's resolvers, and not
//! each other, the node or private networks.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use bb_box_protocol::model::Failure;
use ipnet::Ipv4Net;

use super::ports::Ports;
use crate::proxmox::node::Node;
use crate::proxmox::settings::Settings;

const HEADER: &str = "# Written by `bb-box-agent prepare`, which replaces it.";
const PRIVATE: &str = "10.0.0.0/8, 100.64.0.0/10, 169.254.0.0/16, 172.16.0.0/12, 192.168.0.0/16";
const FORWARDING: &str = "/etc/network/bb-box-forwarding.sh";

/// It is there only for a bridge that `prepare` made.
pub fn stanza_file(settings: &Settings, node: &Node) -> PathBuf {
    node.path(format!("/etc/network/interfaces.d/bb-box-{}", settings.bridge.replace('.', "-")))
}

/// `token` names the backend.
pub fn set_up(settings: &Settings, node: &Node, token: &str) -> Result<()> {
    let (bridge, stanza_file) = (&settings.bridge, stanza_file(settings, node));
    let ports_file = Ports::rules_file(settings);
    let rules_file = format!("/etc/network/bb-box-{bridge}.nft");
    let address = Ipv4Net::new(settings.gateway(), settings.subnet.prefix_len())?;
    let stanza = format!(
        "{HEADER}\nauto {bridge}\niface {bridge} inet static\n\taddress {address}\n\tbridge-ports none\n\
         \tbridge-stp off\n\tbridge-fd 0\n\tpre-up nft -f {rules_file}\n\tpre-up nft -f {ports_file}\n\
         \tpost-up sh {FORWARDING}\n"
    );
    match fs::read_to_string(&stanza_file) {
        // The other backend, or another install, has boxes on it.
        Ok(old) => ensure!(
            old.contains(&format!("address {address}\n")),
            Failure::refused(
                format!("the bridge {bridge} already carries another subnet"),
                "Give that subnet, or another bridge with `--field bridge=NAME`.",
            )
        ),
        Err(_) => ensure!(
            !node.path("/sys/class/net").join(bridge).exists(),
            Failure::refused(
                format!("the node has a bridge {bridge} that BB Box did not make"),
                "Name a new one with `--field bridge=NAME`.",
            )
        ),
    }
    let interfaces = fs::read_to_string(node.path("/etc/network/interfaces"))?;
    ensure!(
        interfaces
            .lines()
            .any(|line| line.trim().starts_with("source") && line.contains("interfaces.d")),
        Failure::refused(
            "/etc/network/interfaces does not read /etc/network/interfaces.d",
            "Add the line `source /etc/network/interfaces.d/*` to it, then run this again.",
        )
    );
    let ports = Ports::open(settings, node)?;
    ports.require_free(token)?;
    ports.apply()?;
    drop(ports);
    fs::write(node.path(FORWARDING), include_str!("forwarding.sh"))?;
    let rules_file = node.path(rules_file);
    fs::write(&rules_file, rules(settings, node))?;
    node.run("nft", &["-f", &rules_file.to_string_lossy()])?;
    fs::write(&stanza_file, stanza)
        .with_context(|| format!("cannot write {}", stanza_file.display()))?;
    node.run("ifup", &[bridge]).map(drop)
}

fn rules(settings: &Settings, node: &Node) -> String {
    let Settings { bridge, subnet, .. } = settings;
    let to_resolvers = node.resolvers().into_iter().map(|address| {
        format!("\t\tip daddr {address} meta l4proto {{ tcp, udp }} th dport 53 accept\n")
    });
    let to_allowed =
        settings.allowed.iter().map(|network| format!("\t\tip daddr {network} accept\n"));
    let exceptions: String = to_resolvers.chain(to_allowed).collect();
    // Adding a table before deleting it makes the file load whether or not it is there.
    format!(
        "{HEADER}
add table inet bb-box-{bridge}
delete table inet bb-box-{bridge}
table inet bb-box-{bridge} {{
\tchain from_box {{
\t\tmeta nfproto ipv6 drop
\t\tip saddr != {subnet} drop
\t\tct state established,related accept
{exceptions}\t\tip daddr {{ {PRIVATE} }} reject
\t\tfib daddr type != unicast reject
\t}}
\tchain input {{
\t\ttype filter hook input priority filter
\t\tiifname \"{bridge}\" jump from_box
\t}}
\tchain forward {{
\t\ttype filter hook forward priority filter
\t\tiifname \"{bridge}\" goto from_box
\t\toifname \"{bridge}\" ct state != {{ established, related }} drop
\t}}
\tchain postrouting {{
\t\ttype nat hook postrouting priority srcnat
\t\tip saddr {subnet} oifname != \"{bridge}\" masquerade
\t}}
}}
"
    )
}
