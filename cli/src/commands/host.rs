use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use anyhow::Result;
use bb_box_protocol::api::*;
use bb_box_protocol::model::{Failure, HostName, Printable};
use jiff::SignedDuration;

use crate::client::Client;
use crate::ui::{self, Ui};

const DEFAULT_PORT: u16 = 7436;

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub enum Host {
    /// Print a token with which one host can join, once.
    ///
    /// A host on another machine needs `bb-box host listen` first.
    Add {
        /// Lower-case letters, digits and hyphens, up to 32.
        name: HostName,
        /// How long the token lasts, such as 30m or 24h. At most 168h.
        #[arg(long, value_name = "TIME", default_value = "1h")]
        expires_in: SignedDuration,
        /// Let a host that has joined before join anew, with its boxes. That revokes its old key.
        #[arg(long)]
        again: bool,
    },
    /// List the hosts.
    List,
    /// Place no new boxes on a host. Its boxes go on, and can be forked there.
    Drain {
        name: HostName,
        /// Place boxes there again.
        #[arg(long)]
        undo: bool,
    },
    /// Revoke a host at once. It is refused while boxes or kept snapshots live there.
    Remove {
        name: HostName,
        /// Revoke it all the same, and forget what lives there. Nothing on the host is deleted.
        #[arg(long)]
        force: bool,
    },
    /// Listen for other machines, or show where. Until then the controller is on loopback only.
    ///
    /// It opens one port: UDP for agents, and TCP for `bb-box login`. Both use TLS.
    Listen {
        /// The name or IP address by which others reach this machine, with a port if not 7436.
        address: Option<String>,
        /// Listen here, as behind a NAT. By default on that IP address, or for a name on all of IPv4.
        #[arg(long, value_name = "IP:PORT", requires = "address")]
        bind: Option<SocketAddr>,
        /// Go back to loopback only.
        #[arg(long, conflicts_with = "address")]
        off: bool,
    },
}

impl Host {
    pub async fn run(self, ui: &Ui, client: &Client) -> Result<u8> {
        match self {
            Self::Add { name, expires_in, again } => {
                let expires_in_seconds = expires_in.as_secs().try_into().unwrap_or(0);
                let invitation = client.call(&AddHost { name, expires_in_seconds, again }).await?;
                let printed = ui.result(&invitation, || invitation.token.clone());
                ui.hint(format!(
                    "It works once, until {}. On the host, run this, without sudo on a Mac:\n  sudo bb-box-agent join --install {}",
                    ui::when(invitation.expires_at),
                    invitation.token
                ));
                if invitation.address.is_none() {
                    ui.note(LOOPBACK_ONLY);
                }
                printed
            }
            Self::List => {
                let hosts = client.call(&ListHosts {}).await?;
                let printed = ui.result(&hosts, || table(&hosts));
                for problem in hosts.iter().filter_map(|host| host.problem.as_ref()) {
                    ui.hint(Printable(&format!("{problem}. {}", problem.next)));
                }
                printed
            }
            Self::Drain { name, undo } => {
                let host = client.call(&DrainHost { name, draining: !undo }).await?;
                let gets = if host.draining { "no new boxes" } else { "new boxes again" };
                ui.result(&host, || format!("{} gets {gets}. It holds {}.", host.name, host.boxes))
            }
            Self::Remove { name, force } => {
                let removed = client.call(&RemoveHost { name, force }).await?;
                let printed = ui.result(&removed, || {
                    let left =
                        removed.forgotten.iter().map(|what| format!("\n  left there: {what}"));
                    format!("Removed {}.{}", removed.name, left.collect::<String>())
                });
                ui.hint("To clear the host, run `sudo bb-box-agent uninstall --purge` there.");
                printed
            }
            Self::Listen { address, bind, off } => {
                let call = match address {
                    Some(address) => Listen::On(outside(&address, bind)?),
                    None if off => Listen::Off,
                    None => Listen::Show,
                };
                listen(ui, client, call).await
            }
        }
    }
}

pub const LOOPBACK_ONLY: &str = "Note: The controller listens on loopback only, so this token works only on this machine. For another, run `bb-box host listen <address>` and get a new token.";

async fn listen(ui: &Ui, client: &Client, call: Listen) -> Result<u8> {
    let before = client.call(&Listen::Show).await?;
    let now = client.call(&call).await?;
    let address = |outside: &Outside| outside.address.clone();
    if let Some(old) = before.as_ref().filter(|old| Some(address(old)) != now.as_ref().map(address))
    {
        ui.note(format!(
            "Note: Hosts that joined at {} still dial it. Move each with `bb-box host add <name> --again`.",
            Printable(&old.address)
        ));
    }
    let (address, bind) = now.map(|outside| (outside.address, outside.bind)).unzip();
    ui.result(&serde_json::json!({ "address": address, "bind": bind }), || {
        match address.zip(bind) {
            Some((address, bind)) => {
                format!(
                    "Other machines dial {}. It listens on {bind}, UDP and TCP.",
                    Printable(&address)
                )
            }
            None => "The controller listens on loopback only.".to_owned(),
        }
    })
}

fn outside(text: &str, bind: Option<SocketAddr>) -> Result<Outside, Failure> {
    let bare = text.trim_matches(['[', ']']).parse().map(|ip| SocketAddr::new(ip, DEFAULT_PORT));
    let named = || {
        let (name, port) = match text.split_once(':') {
            Some((name, port)) => (name, port.parse().ok()?),
            None => (text, DEFAULT_PORT),
        };
        let is_name = name.len() < 254
            && name.contains(|letter: char| letter.is_ascii_alphabetic())
            && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_".contains(&byte));
        is_name
            .then(|| (format!("{name}:{port}"), (IpAddr::V4(Ipv4Addr::UNSPECIFIED), port).into()))
    };
    let found = match text.parse::<SocketAddr>().or(bare) {
        Ok(address) => (!address.ip().is_unspecified()).then(|| (address.to_string(), address)),
        Err(_) => named(),
    };
    match found.map(|(address, own)| (address, own, bind.unwrap_or(own))) {
        Some((address, own, bind)) if own.port() != 0 && bind.port() != 0 => {
            Ok(Outside { address, bind })
        }
        _ => Err(Failure::usage(
            format!("other machines cannot dial \"{}\"", Printable(text)),
            "Give one like 192.168.1.5 or box.example.org:7436. To listen on every address, add --bind 0.0.0.0:7436.",
        )),
    }
}

fn table(hosts: &[HostDetails]) -> String {
    let row = |host: &HostDetails| {
        let draining = if host.draining { ", draining" } else { "" };
        let link = match (host.address.zip(host.round_trip_ms), host.last_seen_at) {
            (Some((address, time)), _) => format!("{address}, {time} ms"),
            (None, seen) => seen.map(|at| format!("last {}", ui::when(at))).unwrap_or_default(),
        };
        vec![
            host.name.to_string(),
            format!("{}{draining}", host.state),
            host.boxes.to_string(),
            host.backends.iter().map(ToString::to_string).collect::<Vec<_>>().join(", "),
            Printable(host.version.as_deref().unwrap_or_default()).to_string(),
            link,
        ]
    };
    ui::table(&["NAME", "STATE", "BOXES", "BACKENDS", "VERSION", "LINK"], hosts.iter().map(row))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_one_that_others_can_dial() {
        let read = |text| outside(text, None).ok().map(|at| format!("{} {}", at.address, at.bind));
        assert_eq!(read("10.0.0.5").unwrap(), "10.0.0.5:7436 10.0.0.5:7436");
        assert_eq!(read("fd00::5").unwrap(), "[fd00::5]:7436 [fd00::5]:7436");
        assert_eq!(read("[fd00::5]:9000").unwrap(), "[fd00::5]:9000 [fd00::5]:9000");
        assert_eq!(read("box.example:9000").unwrap(), "box.example:9000 0.0.0.0:9000");
        for bad in ["0.0.0.0", "[::]:1", "", "10.0.0.500", "a:0", "a:b", "https://a", "a b"] {
            assert_eq!(read(bad), None, "{bad}");
        }
    }
}
