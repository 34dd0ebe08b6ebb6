//! Each box has a veth of its own, routed by the host. With no bridge between them, every packet
//! from a box passes the install's firewall.

mod apt;
mod exceptions;
mod firewall;
mod netlink;

use std::fs;
use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use bb_box_guest::identity::Evidence;
use bb_box_protocol::host::home::if_present;
use bb_box_protocol::model::{BoxId, Digest, InstallId};
use bb_box_protocol::wire::guest;
use ipnet::Ipv4Net;
use parking_lot::Mutex;

use self::exceptions::Exceptions;
use self::firewall::Firewall;
use self::netlink::{End, Netlink};
use super::Settings;
use super::container::Container;
use super::site::{Site, Slot};
use crate::blocking;

const CARD: &str = "eth0";
const LINK_SETTINGS: &str = "/proc/sys/net/ipv4/conf";

/// The two ends of a veth never share an index: the kernel would then take up to a second to notice
/// their carrier, and drop packets until it did.
const CARD_INDEX: u32 = 100;
const LINK_INDEXES: std::ops::Range<u32> = 1 << 20..1 << 30;

/// Fixed, as udev would replace a random one under the box's feet.
const GATEWAY_MAC: [u8; 6] = [0x02, 0xbb, 0, 0, 0, 1];

/// How often the host's resolvers, proxies and mirrors are read again.
const REFRESH: Duration = Duration::from_secs(60);

pub struct Network {
    slot: Slot,
    settings: Settings,
    firewall: Firewall,
    host: Netlink,
    exceptions: Mutex<Exceptions>,
}

impl Network {
    pub async fn open(site: &Site, settings: &Settings) -> Result<Self> {
        let exceptions = Exceptions::of_this_host(settings).await;
        let network = Self {
            slot: site.slot,
            settings: settings.clone(),
            firewall: Firewall::new(&site.install, site.slot),
            host: Netlink::open()?,
            exceptions: exceptions.clone().into(),
        };
        network.enforce(&exceptions).context("cannot set up the boxes' firewall")?;
        const FORWARDING: &str = "/proc/sys/net/ipv4/ip_forward";
        if fs::read_to_string(FORWARDING)?.trim() != "1" {
            fs::write(FORWARDING, "1").context("cannot turn on IP forwarding")?;
        }
        Ok(network)
    }

    /// Also for the boxes that run already.
    fn enforce(&self, exceptions: &Exceptions) -> Result<()> {
        self.firewall.apply(exceptions)?;
        for entry in fs::read_dir(LINK_SETTINGS)? {
            let link = entry?.file_name().to_string_lossy().into_owned();
            if link.starts_with(&self.slot.link_prefix()) {
                if_present(route_to_loopback(&link, exceptions.needs_loopback()))?;
            }
        }
        Ok(())
    }

    /// Puts the firewall back as soon as something removes it, and follows the host's set-up.
    pub async fn keep_firewall(self: Arc<Self>) {
        let changes = netlink::FirewallChanges::watch()
            .inspect_err(|error| tracing::warn!("cannot watch the firewall: {error:#}"));
        // At first too, as the watch began after the firewall was put in place.
        let mut is_unsure = true;
        loop {
            let changed = async {
                match &changes {
                    Ok(changes) => changes.next().await,
                    Err(_) => std::future::pending().await,
                }
            };
            let (mut is_stale, mut may_have_changed) = (false, true);
            if tokio::time::timeout(REFRESH, changed).await.is_err() {
                may_have_changed = changes.is_err() || is_unsure;
                let fresh = Exceptions::of_this_host(&self.settings).await;
                is_stale = fresh != std::mem::replace(&mut *self.exceptions.lock(), fresh.clone());
            }
            let this = Arc::clone(&self);
            let mended = blocking(move || {
                let exceptions = this.exceptions.lock().clone();
                // The kernel tells of no change to the legacy iptables.
                let is_in_place = match may_have_changed {
                    true => this.firewall.is_in_place(&exceptions),
                    false => this.firewall.passes_iptables(),
                };
                if is_stale || !is_in_place { this.enforce(&exceptions) } else { Ok(()) }
            });
            let mended = mended.await;
            is_unsure = mended.is_err();
            if let Err(error) = mended {
                tracing::error!("cannot put the firewall back: {error:#}");
            }
        }
    }

    pub fn address(&self, seat: u16) -> Ipv4Addr {
        Ipv4Addr::from_bits(self.slot.subnet().network().to_bits() + u32::from(seat))
    }

    pub fn for_guests(&self) -> guest::Network {
        self.exceptions.lock().for_guests(gateway(self.slot))
    }

    /// Gives a container its card and address, with the card still down.
    pub async fn plug(&self, container: &Container, id: &BoxId, seat: u16) -> Result<()> {
        // The last boot's link lasts until the kernel has cleared its namespace, so each has a new name.
        let link = rand::random_range(LINK_INDEXES);
        let name = format!("{}{link:08x}", self.slot.link_prefix());
        let plug = async {
            let near = End { name: &name, index: link, mac: GATEWAY_MAC };
            self.host
                .add_veth(near, End { name: CARD, index: CARD_INDEX, mac: mac(id) }, container.pid)
                .await?;
            if self.exceptions.lock().needs_loopback() {
                route_to_loopback(&name, true)?;
            }
            self.host.add_address(link, gateway(self.slot)).await?;
            self.host.route_directly(link, self.address(seat)).await?;
            Netlink::open_in(container)?.add_address(CARD_INDEX, self.address(seat)).await
        };
        plug.await.context("cannot give the box its network card")
    }

    pub async fn bring_up(&self, container: &Container) -> Result<()> {
        let bring_up = async {
            let inside = Netlink::open_in(container)?;
            inside.set_up(CARD_INDEX).await?;
            inside.route_directly(CARD_INDEX, gateway(self.slot)).await?;
            inside.route_by_default(gateway(self.slot)).await
        };
        bring_up.await.context("cannot bring up the box's network")
    }
}

/// Lets the firewall redirect a box's packets to a resolver or proxy on the host's loopback.
fn route_to_loopback(link: &str, is_on: bool) -> std::io::Result<()> {
    fs::write(format!("{LINK_SETTINGS}/{link}/route_localnet"), if is_on { "1" } else { "0" })
}

fn gateway(slot: Slot) -> Ipv4Addr {
    Ipv4Addr::from_bits(slot.subnet().network().to_bits() + 1)
}

/// From the box's ID, so that a restore keeps it and a fork cannot.
fn mac(id: &BoxId) -> [u8; 6] {
    const LOCALLY_ADMINISTERED: u8 = 0x06;
    let digest = Digest::of(id.as_str());
    let [.., a, b, c, d, e] =
        u64::from_str_radix(&digest.as_str()[..10], 16).unwrap_or_default().to_be_bytes();
    [LOCALLY_ADMINISTERED, a, b, c, d, e]
}

/// What the box finds when it looks at its cards.
pub fn evidence(id: &BoxId) -> Evidence {
    Evidence { cards: vec![mac(id).map(|byte| format!("{byte:02x}")).join(":")], value: None }
}

/// As the kernel reports them, loopback and link-local ones left out.
pub async fn addresses_in(container: &Container) -> Result<Vec<IpAddr>> {
    let mut addresses = Netlink::open_in(container)?.addresses().await?;
    addresses.retain(|address| {
        !address.is_loopback() && !matches!(address, IpAddr::V6(v6) if v6.is_unicast_link_local())
    });
    Ok(addresses)
}

pub async fn routed_subnets() -> Result<Vec<Ipv4Net>> {
    Netlink::open()?.routes().await
}

pub async fn remove_all(install: &InstallId, slot: Option<Slot>) -> Result<()> {
    // Links and rules are gone already if the host has rebooted since, as is the slot.
    let Some(slot) = slot else { return Ok(()) };
    Netlink::open()?.delete_links(&slot.link_prefix()).await?;
    Firewall::new(install, slot).remove()
}
