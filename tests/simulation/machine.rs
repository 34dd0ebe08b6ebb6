//! What the simulated host holds. It outlives the agent.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;

use bb_box_protocol::model::*;
use bb_box_protocol::wire::command::{Admission, Boot, HeldSnapshot};
use bb_box_protocol::wire::link::{HeldGuest, Inventory, Power};
use tokio::sync::Notify;

/// A disk's content is the list of what was written to it. No two writes are alike.
pub type Writes = Vec<u32>;

#[derive(Clone, Debug, Default)]
pub struct Disk {
    pub writes: Writes,
    /// The rest is in the guest's memory only, and is lost if it is killed.
    pub flushed: usize,
    /// The box whose machine ID and keys it holds.
    pub identity: Option<BoxId>,
    /// Whether its marker names that box.
    pub is_armed: bool,
    /// Whether a copy of it would keep that identity.
    pub has_broken_reset: bool,
}

impl Disk {
    pub fn flush(&mut self) {
        self.flushed = self.writes.len();
    }

    pub fn lose_unflushed(&mut self) {
        self.writes.truncate(self.flushed);
    }

    pub fn fingerprints(&self) -> Fingerprints {
        let digest = self.identity.as_ref().map(|id| Digest::of(id.as_str()));
        let host_keys = digest.iter().cloned().collect();
        Fingerprints { machine_id: digest, host_keys, dhcp_client_id: None }
    }
}

#[derive(Clone)]
pub struct Guest {
    pub label: BoxLabel,
    pub disk: Disk,
    pub address: IpAddr,
    pub power: Power,
    /// Whether its network and services are up.
    pub is_admitted: bool,
    /// Whether its last admission set its clock.
    pub had_clock_set: bool,
    pub verdict: Verdict,
    /// The restore that made it.
    pub restore: Option<OperationId>,
    /// The guest that it replaces, until that restore is settled.
    pub previous: Option<Box<Guest>>,
}

impl Guest {
    pub fn new(label: BoxLabel, disk: Disk, address: IpAddr) -> Self {
        let (power, verdict) = (Power::Halted, Verdict::None);
        let (is_admitted, restore, previous) = (false, None, None);
        Self {
            label,
            disk,
            address,
            power,
            is_admitted,
            had_clock_set: false,
            verdict,
            restore,
            previous,
        }
    }

    pub fn kill(&mut self) {
        if self.power == Power::Running {
            self.disk.lose_unflushed();
            (self.power, self.is_admitted) = (Power::Halted, false);
        }
    }

    /// Boots as far as the identity decision.
    pub fn boot(&mut self) {
        if self.power == Power::Running {
            return;
        }
        self.power = Power::Running;
        self.verdict = match &self.disk.identity {
            None => Verdict::Unarmed,
            Some(id) if *id == self.label.id => match (self.disk.is_armed, self.verdict) {
                (false, Verdict::Reset) => Verdict::Reset,
                (false, _) => Verdict::Unarmed,
                (true, _) => Verdict::Kept,
            },
            Some(_) if self.disk.has_broken_reset => Verdict::Kept,
            Some(_) => Verdict::Reset,
        };
        if self.verdict != Verdict::Kept {
            (self.disk.identity, self.disk.is_armed) = (Some(self.label.id.clone()), false);
        }
    }

    pub fn admit(&mut self, admission: Option<Admission>) -> Boot {
        let Disk { identity, is_armed, .. } = &self.disk;
        let status = ResetStatus {
            version: RESET_VERSION,
            enabled: true,
            boot: self.verdict,
            marker: if *is_armed { MarkerState::Matches } else { MarkerState::Incomplete },
            armed: true,
            pending: false,
            marker_box: identity.as_ref().filter(|_| *is_armed).map(BoxId::to_string),
            source: None,
        };
        let identity = IdentityReading {
            status,
            marker_is_own: identity.as_ref() == Some(&self.label.id),
            fingerprints: Ok(self.disk.fingerprints()),
            remains: Ok(Remains {
                bb_credentials: false,
                access_file: false,
                tailnet_node: false,
                raced_by_login: false,
            }),
            addresses: Ok(vec![self.address]),
        };
        if let Some(Admission { arm, set_clock, .. }) = admission {
            self.had_clock_set = set_clock;
            self.is_admitted = true;
            self.disk.is_armed |= arm;
        }
        Boot { identity, address: self.address, size: self.label.size, warnings: Vec::new() }
    }
}

#[derive(Clone)]
pub struct Snapshot {
    pub held: HeldSnapshot,
    pub disk: Disk,
}

#[derive(Clone)]
pub struct Machine {
    pub method: RestoreMethod,
    pub room: Room,
    pub price: Option<Price>,
    pub guests: BTreeMap<BoxId, Guest>,
    pub snapshots: BTreeMap<SnapshotId, Snapshot>,
    /// Boxes with a half-copied disk, which no inventory shows.
    pub scraps: BTreeSet<BoxId>,
    pub guest_stopped: Arc<Notify>,
    pub history: History,
}

/// What happened on the host, for the checks alone.
#[derive(Clone, Default)]
pub struct History {
    /// Each content that each box has had.
    pub contents: BTreeMap<BoxId, Vec<Writes>>,
    /// Every snapshot that was ever completed.
    pub taken: Vec<Snapshot>,
    /// The actions that were begun, and those that were made to fail, with their box.
    pub actions: Vec<(&'static str, BoxId)>,
    pub failed: BTreeSet<(&'static str, BoxId)>,
    /// How often each box has lost its power.
    pub outages: BTreeMap<BoxId, usize>,
    pub guests_made: u16,
    pub databases_lost: usize,
    /// What the host was made to do that it never should be.
    pub wrongs: Vec<String>,
}

impl History {
    pub fn has_failed(&self, action: &'static str, id: &BoxId) -> bool {
        self.failed.contains(&(action, id.clone()))
    }

    pub fn outages_of(&self, id: &BoxId) -> usize {
        self.outages.get(id).copied().unwrap_or_default()
    }
}

impl Machine {
    pub fn new(method: RestoreMethod) -> Self {
        Self {
            method,
            room: Room::of(Bytes::gib(1), Bytes::gib(10_000)),
            price: None,
            guests: BTreeMap::new(),
            snapshots: BTreeMap::new(),
            scraps: BTreeSet::new(),
            guest_stopped: Arc::default(),
            history: History::default(),
        }
    }

    pub fn inventory(&self) -> Inventory {
        let describe = |guest: &Guest| HeldGuest {
            label: guest.label.clone(),
            power: guest.power,
            admitted: guest.is_admitted,
            address: Some(guest.address),
        };
        Inventory {
            guests: self.guests.values().map(describe).collect(),
            snapshots: self.snapshots.values().map(|snapshot| snapshot.held.clone()).collect(),
            ..Inventory::default()
        }
    }

    pub fn holds_any_of(&self, id: &BoxId) -> bool {
        self.guests.contains_key(id)
            || self.snapshots.values().any(|snapshot| snapshot.held.label.source.id == *id)
    }

    pub fn lose_power(&mut self, is_struck: impl Fn(&BoxId) -> bool) {
        for (id, guest) in self.guests.iter_mut().filter(|(id, _)| is_struck(id)) {
            guest.kill();
            *self.history.outages.entry(id.clone()).or_default() += 1;
        }
        self.note_changes();
    }

    /// Call it after each change to a guest.
    pub fn note_changes(&mut self) {
        for (id, guest) in &self.guests {
            let contents = self.history.contents.entry(id.clone()).or_default();
            if contents.last() != Some(&guest.disk.writes) {
                contents.push(guest.disk.writes.clone());
            }
            if guest.is_admitted && guest.disk.identity.as_ref() != Some(id) {
                self.history.wrongs.push(format!("{id} came up with another box's identity"));
            }
        }
    }
}
