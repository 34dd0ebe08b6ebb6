//! Links, addresses and routes, on the host or in a box's namespace. Each change can be repeated.

use std::net::{IpAddr, Ipv4Addr};
use std::os::fd::OwnedFd;

use anyhow::{Result, anyhow};
use futures_util::TryStreamExt;
use ipnet::Ipv4Net;
use rtnetlink::packet_route::address::AddressAttribute;
use rtnetlink::packet_route::link::{InfoData, InfoVeth, LinkAttribute};
use rtnetlink::packet_route::route::{RouteAddress, RouteAttribute, RouteScope};
use rtnetlink::{Handle, LinkUnspec, LinkVeth, RouteMessageBuilder};
use rustix::net::{self, AddressFamily, RecvFlags, SocketFlags, SocketType};
use rustix::thread::{ThreadNameSpaceType, move_into_thread_name_spaces};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio_util::task::AbortOnDropHandle;

use crate::local::container::Container;

pub struct Netlink {
    handle: Handle,
    /// Holds the socket, and with it the namespace.
    _connection: AbortOnDropHandle<()>,
}

/// One end of a veth pair.
pub struct End<'a> {
    pub name: &'a str,
    pub index: u32,
    pub mac: [u8; 6],
}

impl Netlink {
    pub fn open() -> Result<Self> {
        let (connection, handle, _) = rtnetlink::new_connection()?;
        Ok(Self { handle, _connection: AbortOnDropHandle::new(tokio::spawn(connection)) })
    }

    /// A socket stays in the namespace that it was made in, so a thread enters just for that.
    pub fn open_in(container: &Container) -> Result<Self> {
        let runtime = tokio::runtime::Handle::current();
        let open = || {
            let _runtime = runtime.enter();
            move_into_thread_name_spaces(container.pidfd(), ThreadNameSpaceType::NETWORK)?;
            Self::open()
        };
        std::thread::scope(|scope| {
            std::thread::Builder::new()
                .spawn_scoped(scope, open)?
                .join()
                .map_err(|_| anyhow!("a thread failed"))?
        })
    }

    /// Makes a pair whose near end is up and whose far end is in the namespace of `pid`.
    pub async fn add_veth(&self, near: End<'_>, far: End<'_>, pid: u32) -> Result<()> {
        let peer = LinkUnspec::new_with_name(far.name)
            .index(far.index)
            .address(far.mac.to_vec())
            .setns_by_pid(pid)
            .build();
        let pair =
            LinkVeth::new(near.name, far.name).set_info_data(InfoData::Veth(InfoVeth::Peer(peer)));
        Ok(self
            .handle
            .link()
            .add(pair.index(near.index).address(near.mac.to_vec()).up().build())
            .execute()
            .await?)
    }

    pub async fn set_up(&self, link: u32) -> Result<()> {
        Ok(self.handle.link().set(LinkUnspec::new_with_index(link).up().build()).execute().await?)
    }

    pub async fn add_address(&self, link: u32, address: Ipv4Addr) -> Result<()> {
        Ok(self.handle.address().add(link, address.into(), 32).replace().execute().await?)
    }

    pub async fn route_directly(&self, link: u32, to: Ipv4Addr) -> Result<()> {
        let route = RouteMessageBuilder::<Ipv4Addr>::new()
            .destination_prefix(to, 32)
            .output_interface(link)
            .scope(RouteScope::Link);
        Ok(self.handle.route().add(route.build()).replace().execute().await?)
    }

    pub async fn route_by_default(&self, gateway: Ipv4Addr) -> Result<()> {
        let route = RouteMessageBuilder::<Ipv4Addr>::new().gateway(gateway);
        Ok(self.handle.route().add(route.build()).replace().execute().await?)
    }

    pub async fn addresses(&self) -> Result<Vec<IpAddr>> {
        let messages: Vec<_> = self.handle.address().get().execute().try_collect().await?;
        let attributes = messages.into_iter().flat_map(|message| message.attributes);
        Ok(attributes
            .filter_map(|attribute| {
                if let AddressAttribute::Address(address) = attribute {
                    Some(address)
                } else {
                    None
                }
            })
            .take(256)
            .collect())
    }

    pub async fn routes(&self) -> Result<Vec<Ipv4Net>> {
        let messages: Vec<_> = self
            .handle
            .route()
            .get(RouteMessageBuilder::<Ipv4Addr>::new().build())
            .execute()
            .try_collect()
            .await?;
        let destination = |message: &rtnetlink::packet_route::route::RouteMessage| {
            message.attributes.iter().find_map(|attribute| match attribute {
                RouteAttribute::Destination(RouteAddress::Inet(to)) => {
                    Ipv4Net::new(*to, message.header.destination_prefix_length).ok()
                }
                _ => None,
            })
        };
        Ok(messages.iter().filter_map(destination).collect())
    }

    pub async fn delete_links(&self, prefix: &str) -> Result<()> {
        let links: Vec<_> = self.handle.link().get().execute().try_collect().await?;
        let is_ours = |attribute: &LinkAttribute| matches!(attribute, LinkAttribute::IfName(name) if name.starts_with(prefix));
        for link in links.iter().filter(|link| link.attributes.iter().any(is_ours)) {
            match self.handle.link().del(link.header.index).execute().await {
                // It went with its namespace meanwhile.
                Err(rtnetlink::Error::NetlinkError(error))
                    if error.raw_code() == -nix::libc::ENODEV => {}
                deleted => deleted?,
            }
        }
        Ok(())
    }
}

/// Wakes when anything changes the host's nftables rules.
pub struct FirewallChanges(AsyncFd<OwnedFd>);

impl FirewallChanges {
    pub fn watch() -> Result<Self> {
        let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
        let socket = net::socket_with(
            AddressFamily::NETLINK,
            SocketType::RAW,
            flags,
            Some(net::netlink::NETFILTER),
        )?;
        net::bind(
            &socket,
            &net::netlink::SocketAddrNetlink::new(0, 1 << (nix::libc::NFNLGRP_NFTABLES - 1)),
        )?;
        Ok(Self(crate::pollable(socket)?))
    }

    pub async fn next(&self) {
        let receive = |socket: &OwnedFd| net::recv(socket, &mut [0; 64], RecvFlags::empty());
        // An overflow is an error, and a change like any other.
        self.0
            .async_io(Interest::READABLE | Interest::ERROR, |socket| Ok(receive(socket)?))
            .await
            .ok();
        while receive(self.0.get_ref()).is_ok() {}
    }
}
