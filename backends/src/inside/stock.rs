//! For guests whose image and network are the provider's, and not ours.

use std::net::{IpAddr, Ipv4Addr};

use anyhow::{Context, Result};
use bb_box_protocol::model::Size;
use bb_box_protocol::wire::command::Boot;

use super::{CALL_DEADLINE, Inside, Started, within};

/// The provider's own user may have the ID 1000, so ours takes whichever is free.
const ADD_USER: &str = r"set -e; umask 022; PATH=$PATH:/usr/sbin:/sbin
grep -q '^box:' /etc/passwd || useradd --user-group --create-home --shell /bin/bash box
! grep -q '^docker:' /etc/group || usermod --append --groups docker box
mkdir -p /etc/sudoers.d
[ -e /etc/sudoers.d/box ] || { umask 227; echo 'box ALL=(ALL) NOPASSWD: ALL' >/etc/sudoers.d/box; }";

impl Inside<'_> {
    /// Adds the user `box`, with sudo, unless the image has it.
    pub async fn add_box_user(&self) -> Result<()> {
        let added =
            within(CALL_DEADLINE, self.exec.output(&["/bin/sh", "-c", ADD_USER], b"")).await;
        added?.map(drop).context("cannot add the user box")
    }
}

/// `given` is the address that the provider tells of, which may lie beyond a NAT.
pub fn boot_of(started: Started, given: Option<IpAddr>, size: Size) -> Boot {
    let Started { identity, warnings } = started;
    let held = identity.addresses.as_deref().unwrap_or_default();
    let address = given.filter(|given| held.contains(given)).or(held.first().copied()).or(given);
    Boot { address: address.unwrap_or(Ipv4Addr::UNSPECIFIED.into()), identity, size, warnings }
}
