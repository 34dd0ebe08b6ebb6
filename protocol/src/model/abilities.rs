//! What a backend can do, as data. Policy reads these and never a backend's name.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Bytes, KindLayer, Size};

/// Each `Err` says why not, in words for the user.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Abilities {
    pub kinds: Vec<String>,
    pub restore: Result<RestoreMethod, String>,
    pub memory_snapshots: Result<(), String>,
    pub disk_limit: Result<(), String>,
    /// The oldest identity reset that keeps a copy from coming up as its source here.
    pub least_reset_version: u32,
    pub largest: Size,
    /// Whether a fork starts out sharing its snapshot's data. If not, it is a full copy.
    pub forks_share_data: bool,
    /// Whether snapshots go with their guest, so that a kept one must become a held copy first.
    pub held_copies: bool,
    /// Whether its snapshots' files can be read and written from outside, with nothing booted.
    pub contents: Result<(), String>,
    /// `None` where snapshots are free.
    pub price: Option<Price>,
    /// Only for the kinds that differ from [`KindAbilities::default`].
    pub by_kind: BTreeMap<String, KindAbilities>,
    pub sizing: Sizing,
}

/// How a guest's size is bound. By default it is not.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Sizing {
    /// The only sizes that there are, smallest first.
    pub fixed: Vec<Size>,
    pub changes_only_while_stopped: bool,
    /// A restore of a disk alone leaves the box the cores and memory that it has.
    pub survives_disk_restore: bool,
    /// A box has at least the disk of what it was copied from.
    pub disks_only_grow: bool,
}

impl Abilities {
    pub fn of_kind(&self, kind: &str) -> KindAbilities {
        self.by_kind.get(kind).cloned().unwrap_or_default()
    }

    /// An image's build is a snapshot that boxes are copied from, so it needs what a fork needs.
    pub fn can_build(&self, kind: &str) -> Result<(), String> {
        let of_kind = self.of_kind(kind);
        match of_kind.no_forks {
            Some(why) => Err(why),
            None if self.price.is_some() => Err("its snapshots are charged for".to_owned()),
            None if of_kind.taking == Taking::BySuspending => {
                Err("its snapshots hold memory".to_owned())
            }
            None => Ok(()),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct KindAbilities {
    pub taking: Taking,
    /// Why no snapshot of the kind can be forked on this host.
    pub no_forks: Option<String>,
    /// A DHCP server lends each guest its address, and may lend a stopped guest's to another.
    pub leases_address: bool,
    /// Each guest is on a network of its own, so one address in two of them means nothing.
    #[serde(default)]
    pub own_network: bool,
    #[serde(default)]
    pub layer: Option<KindLayer>,
}

/// How a snapshot is taken.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Taking {
    #[default]
    Live,
    /// Always with the memory. A stop suspends the guest too, so it keeps its address.
    BySuspending,
    WhileStopped,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Price {
    /// The sign of the provider's currency, such as "$".
    pub currency: String,
    /// For one snapshot, in millionths. `None` if it is not known.
    pub daily_micros: Option<u64>,
}

/// The provider's own count of saved snapshots, for the whole account.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Account {
    pub held: u32,
    /// How many the plan covers at no charge.
    pub included: u32,
}

impl Account {
    pub fn billed(self) -> u32 {
        self.held.saturating_sub(self.included)
    }
}

/// How many more guests the provider will start now. Making one and resuming one both count.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Starts {
    #[default]
    Unlimited,
    Unread,
    Counted {
        /// Free or paid, in the tightest of the provider's windows.
        available: u32,
        /// Of the next one, in millionths. `None` if it is not known.
        next_micros: Option<u64>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum RestoreMethod {
    /// The rollback overwrites the guest, so only the undo leads back.
    InPlace,
    /// The rollback makes a new guest, and the old one stays until the restore is settled.
    ReplaceGuest,
}

/// How full a backend's storage is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Room {
    pub used: Bytes,
    /// Includes what the storage can still grow by.
    pub capacity: Bytes,
    /// How full a thin pool's metadata is, where there is one.
    pub metadata_percent: Option<u8>,
    /// Where snapshots have a price, and the provider's figures could be read.
    pub account: Option<Account>,
    pub starts: Starts,
}

impl Room {
    /// Of storage that is bound by its size alone.
    pub fn of(used: Bytes, capacity: Bytes) -> Self {
        Self { used, capacity, metadata_percent: None, account: None, starts: Starts::Unlimited }
    }
}
