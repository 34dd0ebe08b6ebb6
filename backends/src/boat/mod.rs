//! The `boat` backend: each box is a sandbox at boat.dev, a VM that is reached over SSH, and each
//! snapshot is a saved snapshot on the account.

mod api;
mod client;
mod guests;
mod limits;
mod sandboxes;
mod snapshots;
mod ssh;
mod upkeep;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;
use bb_box_protocol::api::Finding;
use bb_box_protocol::model::{
    Abilities, BoxId, Bytes, Digest, Failure, Field, KindAbilities, Price, RESET_VERSION,
    RestoreMethod, Room, Size, Sizing, SnapshotId, Starts,
};
use bb_box_protocol::wire::guest::{Check, MarkerSource, Setup};
use bb_box_protocol::wire::link::{HeldGuest, Inventory, Power, Unreadable};
use parking_lot::Mutex;
use tokio::sync::{Notify, RwLock};

use self::api::{Lifetime, SavedList, State};
use self::client::Client;
use self::limits::{Limits, MACHINES};
use self::sandboxes::Held;
use self::ssh::{Route, SshFolder};
use crate::inside::GuestProgram;
use crate::notes::Notes;
use crate::replace::{self, Found, GuestName, Replaceable};
use crate::{Backend, Opening, Provider, program};

/// The controller waits 5 s for the figures of a plan, and a minute for other reads.
const FIGURES_PATIENCE: Duration = Duration::from_secs(2);
const READ_PATIENCE: Duration = Duration::from_secs(10);

pub fn provider() -> Provider {
    let fields = vec![
        Field::secret("api-key", "A key from boat.dev's dashboard.").required(),
        Field::text("org", "The wallet that pays: an organization's name or ID.").or("personal"),
        Field::whole(
            "auto-stop-minutes",
            "boat.dev stops a box this long after BB Box last saw it. 0 is never.",
            0..=43_200,
        )
        .or(0),
        Field::whole(
            "identity-seconds",
            "How long a start waits for the identity check.",
            1..=3600,
        )
        .or(300),
        Field::text("url", "The API's address.").or("https://boat.dev/api/v1"),
        Field::lines("ca-certificate", "Trust only these certificates, in PEM, for the API."),
    ];
    Provider::new("boat", "VMs in boat.dev's cloud, which charges for them.", fields, Boat::open)
}

/// `sizes` are those that the plan allows.
pub fn abilities(sizes: Vec<Size>, daily_micros: Option<u64>) -> Abilities {
    let kinds = ["linux", "linux-docker", "linux-vm"].map(str::to_owned);
    let of_kind = KindAbilities { own_network: true, ..KindAbilities::default() };
    Abilities {
        by_kind: kinds.iter().map(|kind| (kind.clone(), of_kind.clone())).collect(),
        kinds: kinds.into(),
        restore: Ok(RestoreMethod::ReplaceGuest),
        memory_snapshots: Err("boat.dev saves a sandbox's disk only".to_owned()),
        disk_limit: Ok(()),
        least_reset_version: RESET_VERSION,
        largest: sizes.last().copied().unwrap_or(MACHINES[0].1),
        forks_share_data: true,
        held_copies: false,
        contents: Err("BB Box does not use boat.dev's calls for a snapshot's files".to_owned()),
        price: Some(Price { currency: "$".to_owned(), daily_micros }),
        sizing: Sizing { fixed: sizes, changes_only_while_stopped: true, ..Sizing::default() },
    }
}

struct Boat {
    client: Client,
    /// Begins the name of each sandbox and saved snapshot of this backend of this install.
    prefix: String,
    program: GuestProgram,
    ssh: SshFolder,
    guests: Notes,
    kept: Notes,
    auto_stop: Lifetime,
    identity_deadline: Duration,
    plan: Mutex<Plan>,
    routes: Mutex<HashMap<GuestName, Route>>,
    /// Spares a session the calls to the API.
    admitted: Mutex<HashMap<BoxId, GuestName>>,
    /// Starts share it. Upkeep takes it whole, so that it never shortens a start's lifetime.
    power: RwLock<()>,
}

/// The account's plan, as it was last read.
#[derive(Default)]
struct Plan {
    limits: Limits,
    daily_micros: Option<u64>,
}

impl Boat {
    async fn open(opening: Opening) -> Result<Self> {
        let Opening { id, install, site, state, guest_program, fields, .. } = opening;
        if !program::is_installed("ssh") {
            let next = "Install OpenSSH's client, such as Debian's openssh-client.";
            return Err(Failure::refused("the host lacks ssh", next).into());
        }
        let setup = Setup {
            source: MarkerSource::Value,
            check: Check::AtBoot,
            value_file: Some("/run/ascii-secrets/env.sh".to_owned()),
            own_kernel: true,
            provider_makes_machine: true,
            provider_names_host: true,
        };
        // Backends and hosts may share one account, and one host's purge must leave the others' boxes.
        let backend =
            Digest::of([id.as_str(), site.as_ref().map_or("", |site| site.as_str())].concat());
        let minutes: u32 = fields.get("auto-stop-minutes")?;
        let boat = Self {
            client: Client::new(&fields)?,
            prefix: format!("bb-box-{install}-{:.4}-", backend.as_str()),
            program: GuestProgram::new(guest_program, setup)?,
            ssh: SshFolder::open(state.join("ssh"))?,
            guests: Notes::open(state.join("guests"))?,
            kept: Notes::open(state.join("snapshots"))?,
            // Sweeps renew it, and come three minutes apart.
            auto_stop: (minutes > 0).then(|| minutes.max(10).saturating_mul(60)),
            identity_deadline: Duration::from_secs(fields.get("identity-seconds")?),
            plan: Mutex::default(),
            routes: Mutex::default(),
            admitted: Mutex::default(),
            power: RwLock::default(),
        };
        boat.read_limits(&boat.client.with_patience(FIGURES_PATIENCE * 2)).await?;
        Ok(boat)
    }

    async fn read_limits(&self, client: &Client) -> Result<Limits> {
        let limits = client.limits().await?;
        self.plan.lock().limits = limits.clone();
        Ok(limits)
    }

    async fn read_saved(&self, client: &Client) -> Result<SavedList> {
        let list = client.all_saved(&self.prefix).await?;
        self.plan.lock().daily_micros = list.allowance.as_ref().and_then(|one| one.daily_micros());
        Ok(list)
    }

    fn lifetime(&self) -> Lifetime {
        self.plan.lock().limits.lifetime(self.auto_stop)
    }

    fn is_admitted(&self, found: &Found<Held>) -> bool {
        let (sandbox, note) = (&found.guest.sandbox, self.guests.of_guest(&found.name));
        sandbox.state == State::Ready
            && note.is_ok_and(|note| note.admitted == Some(sandbox.mark()))
    }

    fn power_of(&self, found: &Found<Held>) -> Power {
        match found.guest.sandbox.state {
            _ if self.is_being_refreshed(found) => Power::Off,
            State::Ready | State::Other => Power::Running,
            // Whoever stopped it meant to, and a start costs money.
            State::Archiving | State::Archived => Power::Off,
            State::Error => Power::Halted,
        }
    }
}

#[async_trait]
impl Backend for Boat {
    fn abilities(&self) -> Abilities {
        let plan = self.plan.lock();
        abilities(plan.limits.sizes(), plan.daily_micros.or(plan.limits.daily_micros()))
    }

    async fn inventory(&self) -> Result<Inventory> {
        let client = self.client.with_patience(READ_PATIENCE);
        let (guests, saved) = tokio::try_join!(self.all_guests(&client), self.read_saved(&client))?;
        let guests = replace::currents(guests);
        for tended in futures_util::future::join_all(guests.iter().map(|one| self.tend(one))).await
        {
            tended.unwrap_or_else(|error| tracing::warn!("cannot tend a sandbox: {error:#}"));
        }

        let mut inventory = Inventory::default();
        for found in guests {
            let (power, admitted) = (self.power_of(&found), self.is_admitted(&found));
            match found.guest.label {
                Some(Ok(label)) => {
                    inventory.guests.push(HeldGuest { label, power, admitted, address: None })
                }
                Some(Err(error)) => {
                    inventory.unreadable.push(Unreadable::of(&found.name.id, &error))
                }
                None => {}
            }
        }
        for saved in saved.snapshots {
            let id = saved.name.strip_prefix(&self.prefix).map(str::parse::<SnapshotId>);
            let Some(Ok(id)) = id else { continue };
            match self.describe(&id, &saved) {
                Ok(held) => inventory.snapshots.push(held),
                Err(error) => inventory.unreadable.push(Unreadable::of(&id, &error)),
            }
        }
        Ok(inventory)
    }

    /// Figures that cannot be read refuse only what would add to the bill.
    async fn room(&self) -> Result<Room> {
        let client = self.client.with_patience(FIGURES_PATIENCE);
        let (limits, saved) = tokio::join!(self.read_limits(&client), self.read_saved(&client));
        Ok(Room {
            used: Bytes(0),
            capacity: Bytes(u64::MAX),
            metadata_percent: None,
            account: saved.ok().and_then(|list| list.allowance?.account()),
            starts: limits.map_or(Starts::Unread, |limits| limits.starts()),
        })
    }

    /// Never: a sweep finds such a stop.
    fn guest_stopped(&self) -> Arc<Notify> {
        Arc::default()
    }

    async fn checks(&self) -> Vec<Finding> {
        self.examine().await.unwrap_or_else(upkeep::unreachable)
    }

    /// What no inventory lists: half-made sandboxes, and saved snapshots without a note.
    async fn purge(&self) -> Result<()> {
        for found in self.all_guests(&self.client).await? {
            self.remove(&found).await?;
        }
        for saved in self.client.all_saved(&self.prefix).await?.snapshots {
            if saved.name.starts_with(&self.prefix) {
                self.delete_saved(&saved.name).await?;
            }
        }
        Ok(())
    }
}
