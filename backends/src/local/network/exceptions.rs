//! The private places that boxes may reach: the resolvers, proxies and package mirrors that the host
//! itself is set up to use, each on its own port only, and what the person allowed.

use std::collections::BTreeSet;
use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4};
use std::time::Duration;

use bb_box_protocol::wire::guest;
use ipnet::Ipv4Net;
use url::{Host, Url};

use super::apt;
use crate::blocking;
use crate::local::Settings;

/// An offline host must not hold up the agent's start.
const LOOKUP_DEADLINE: Duration = Duration::from_secs(2);

/// systemd-resolved answers here only what was sent from loopback, so never a box.
const RESOLVED_STUB: Ipv4Addr = Ipv4Addr::new(127, 0, 0, 53);
/// From version 250 it also relays here, for anyone. Before that, boxes must ask its upstreams.
const RESOLVED_RELAY: Ipv4Addr = Ipv4Addr::new(127, 0, 0, 54);
const RESOLVED_UPSTREAMS: &str = "/run/systemd/resolve/resolv.conf";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Exceptions {
    pub resolvers: Vec<Ipv4Addr>,
    /// Proxies and mirrors.
    pub services: BTreeSet<SocketAddrV4>,
    pub allowed: Vec<Ipv4Net>,
    search_domains: Vec<String>,
    proxies: Vec<(String, String)>,
}

impl Exceptions {
    pub async fn of_this_host(settings: &Settings) -> Self {
        let of_apt = blocking(|| Ok(apt::proxies_and_mirrors())).await.unwrap_or_default();
        let read = |path| std::fs::read(path).unwrap_or_default();
        let mut exceptions = Self::from_resolv_conf(&read("/etc/resolv.conf"));
        if exceptions.resolvers.contains(&RESOLVED_STUB) {
            exceptions.resolvers = match is_bound(RESOLVED_RELAY) {
                true => vec![RESOLVED_RELAY],
                false => Self::from_resolv_conf(&read(RESOLVED_UPSTREAMS)).resolvers,
            };
        }
        exceptions.allowed.clone_from(&settings.allowed);
        exceptions.proxies.clone_from(&settings.proxies);

        let proxies =
            settings.proxies.iter().filter(|(name, _)| name != "no_proxy").map(|(_, url)| url);
        let urls = proxies.chain(&settings.mirrors).chain(&of_apt);
        let lookups =
            urls.flat_map(|list| list.split([',', '|'])).filter_map(parse_url).map(look_up);
        exceptions.services =
            futures_util::future::join_all(lookups).await.into_iter().flatten().collect();
        exceptions
    }

    fn from_resolv_conf(bytes: &[u8]) -> Self {
        let (config, _) = resolv_conf::Config::parse_with_errors(bytes);
        let mut resolvers: Vec<_> = config
            .get_nameservers_or_local()
            .iter()
            .filter_map(|server| match server {
                resolv_conf::ScopedIp::V4(address) => Some(*address),
                resolv_conf::ScopedIp::V6(..) => None,
            })
            .collect();
        // All on loopback appear at the gateway's address, which can stand for only one.
        let first_on_loopback = resolvers.iter().copied().find(Ipv4Addr::is_loopback);
        resolvers.retain(|address| !address.is_loopback() || Some(*address) == first_on_loopback);
        Self {
            resolvers,
            search_domains: config.get_last_search_or_domain().cloned().collect(),
            ..Self::default()
        }
    }

    pub fn needs_loopback(&self) -> bool {
        self.resolvers
            .iter()
            .chain(self.services.iter().map(SocketAddrV4::ip))
            .any(Ipv4Addr::is_loopback)
    }

    /// A box finds what is on the host's loopback at its gateway.
    pub fn for_guests(&self, gateway: Ipv4Addr) -> guest::Network {
        let as_seen_by_box = |(name, value): &(String, String)| {
            let mut url = parse_url(value).filter(|url| name != "no_proxy" && is_on_loopback(url));
            let moved = url
                .as_mut()
                .and_then(|url| url.set_ip_host(gateway.into()).ok().map(|()| url.to_string()));
            let value = moved.unwrap_or_else(|| value.clone());
            [(name.clone(), value.clone()), (name.to_uppercase(), value)]
        };
        guest::Network {
            resolvers: self
                .resolvers
                .iter()
                .map(|address| if address.is_loopback() { gateway } else { *address }.into())
                .collect(),
            search_domains: self.search_domains.clone(),
            proxy_variables: self.proxies.iter().flat_map(as_seen_by_box).collect(),
        }
    }
}

/// Whether something takes DNS queries at this address of the host.
fn is_bound(address: Ipv4Addr) -> bool {
    let local = format!(": {:08X}:0035 ", u32::from_ne_bytes(address.octets()));
    std::fs::read_to_string("/proc/net/udp").is_ok_and(|sockets| sockets.contains(&local))
}

/// A proxy is often written as plain `host:port`.
fn parse_url(text: &str) -> Option<Url> {
    let text = text.trim();
    if text.contains("://") {
        Url::parse(text).ok()
    } else {
        text.contains(':').then(|| Url::parse(&format!("http://{text}")).ok())?
    }
}

fn is_on_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Domain(name)) => {
            name == "localhost" || name.parse().is_ok_and(|address: Ipv4Addr| address.is_loopback())
        }
        Some(Host::Ipv4(address)) => address.is_loopback(),
        _ => false,
    }
}

async fn look_up(url: Url) -> Vec<SocketAddrV4> {
    let found =
        tokio::time::timeout(LOOKUP_DEADLINE, blocking(move || Ok(url.socket_addrs(|| None)?)))
            .await;
    let addresses = found.into_iter().flatten().flatten();
    addresses
        .filter_map(|address| if let SocketAddr::V4(v4) = address { Some(v4) } else { None })
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_on_loopback_appears_at_the_gateway() {
        let text = b"# comment\r\nnameserver 127.0.0.53\r\nnameserver ::1\nnameserver 127.0.0.1\nnameserver 10.0.0.2\nodd line\nsearch lan\n";
        let mut exceptions = Exceptions::from_resolv_conf(text);
        let pair = |name: &str, value: &str| (name.to_owned(), value.to_owned());
        exceptions.proxies =
            vec![pair("http_proxy", "localhost:3128"), pair("no_proxy", "localhost:80")];

        let network = exceptions.for_guests(Ipv4Addr::new(10, 187, 0, 1));

        assert_eq!(format!("{:?}", network.resolvers), "[10.187.0.1, 10.0.0.2]");
        assert_eq!(network.search_domains, ["lan"]);
        assert!(network.proxy_variables.contains(&pair("HTTP_PROXY", "http://10.187.0.1:3128/")));
        assert!(network.proxy_variables.contains(&pair("no_proxy", "localhost:80")));
    }
}
