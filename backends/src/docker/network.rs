//! The boxes' own bridge. They cannot reach each other on it, and each keeps its address.

use std::net::Ipv4Addr;

use anyhow::{Context, Result};
use bb_box_protocol::model::{BoxId, Failure};
use bollard::models::{Ipam, IpamConfig, NetworkCreateRequest};
use ipnet::Ipv4Net;

use super::Docker;
use super::engine::if_there;

/// Marks a network whose subnet was asked for. Only there does Docker let a container pick its address.
const PINNED_LABEL: &str = "bb-box.pinned";

impl Docker {
    /// Makes the network if it is missing.
    pub(super) async fn address_for(&self, id: &BoxId) -> Result<Ipv4Addr> {
        let mut given = self.addresses.lock().await;
        let subnet = self.ensure_network().await.context("cannot set up the boxes' network")?;
        let listed = self.containers(None).await?.into_iter();
        given.extend(listed.filter_map(|found| Some((found.name.id, found.guest.address?))));
        let own = given.get(id).copied().filter(|address| subnet.contains(address));
        // The first address is the gateway's.
        let free =
            || subnet.hosts().skip(1).find(|address| given.values().all(|other| other != address));
        let full =
            || Failure::later(format!("the boxes' network {subnet} is full"), "Release a box.");
        let address = own.or_else(free).ok_or_else(full)?;
        given.insert(id.clone(), address);
        Ok(address)
    }

    async fn ensure_network(&self) -> Result<Ipv4Net> {
        let found = match self.network().await? {
            Some(found) => found,
            None => {
                // Docker knows best which subnet is free.
                self.create_network(None).await?;
                self.network().await?.context("it went away")?
            }
        };
        let (subnet, is_pinned) = found;
        if !is_pinned {
            self.remove_network().await?;
            self.create_network(Some(subnet)).await?;
        }
        Ok(subnet)
    }

    async fn network(&self) -> Result<Option<(Ipv4Net, bool)>> {
        let network = if_there(self.engine.api.inspect_network(&self.engine.owner, None).await)?;
        let Some(network) = network else { return Ok(None) };
        let ranges = network.ipam.and_then(|ipam| ipam.config).unwrap_or_default();
        let subnet = ranges.iter().find_map(|range| range.subnet.as_ref()?.parse().ok());
        let is_pinned = network.labels.is_some_and(|labels| labels.contains_key(PINNED_LABEL));
        Ok(Some((subnet.context("it has no IPv4 subnet")?, is_pinned)))
    }

    async fn create_network(&self, subnet: Option<Ipv4Net>) -> Result<()> {
        let range =
            |subnet: Ipv4Net| IpamConfig { subnet: Some(subnet.to_string()), ..Default::default() };
        let request = NetworkCreateRequest {
            name: self.engine.owner.clone(),
            ipam: subnet
                .map(|subnet| Ipam { config: Some(vec![range(subnet)]), ..Default::default() }),
            options: Some(
                [("com.docker.network.bridge.enable_icc".to_owned(), "false".to_owned())].into(),
            ),
            labels: self.engine.labels(subnet.map(|_| (PINNED_LABEL, String::new()))),
            ..Default::default()
        };
        self.engine.api.create_network(request).await?;
        Ok(())
    }

    pub(super) async fn remove_network(&self) -> Result<()> {
        if_there(self.engine.api.remove_network(&self.engine.owner).await).map(drop)
    }
}
