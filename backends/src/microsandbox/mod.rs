//! The `microsandbox` backend: each box is a microVM, driven through the `msb` program.

mod guests;
mod image;
mod msb;
mod sandboxes;
mod settings;
mod snapshots;

use std::sync::Arc;

use anyhow::Result;
use async_trait::async_trait;
use bb_box_protocol::api::Finding;
use bb_box_protocol::model::{
    Abilities, Failure, KindAbilities, RESET_VERSION, RestoreMethod, Room, Size, Sizing,
};
use bb_box_protocol::wire::guest::{Check, MarkerSource, Setup};
use bb_box_protocol::wire::link::{HeldGuest, Inventory, Power, Unreadable};
use tokio::sync::Notify;

use self::msb::Msb;
use self::settings::Settings;
use crate::inside::GuestProgram;
use crate::notes::Notes;
use crate::replace::{self, Found, Replaceable};
use crate::{Backend, Opening, Provider, blocking, host};

/// The key of our one label, on a microVM and on a snapshot.
const LABEL: &str = "bb-box.label";

pub fn provider() -> Provider {
    let about = "MicroVMs of microsandbox, on a host with KVM or on a Mac.";
    Provider::new("microsandbox", about, settings::fields(), Microsandbox::open)
}

pub fn abilities(docker: bool, largest: Size) -> Abilities {
    let kinds = ["linux", "linux-vm"].into_iter().chain(docker.then_some("linux-docker"));
    let kinds: Vec<_> = kinds.map(str::to_owned).collect();
    let of_kind = KindAbilities { own_network: true, ..KindAbilities::default() };
    Abilities {
        by_kind: kinds.iter().map(|kind| (kind.clone(), of_kind.clone())).collect(),
        kinds,
        restore: Ok(RestoreMethod::ReplaceGuest),
        memory_snapshots: Ok(()),
        disk_limit: Ok(()),
        least_reset_version: RESET_VERSION,
        largest,
        forks_share_data: false,
        held_copies: false,
        contents: Err(
            "each is a disk image, and a guest's filesystem is not mounted on the host to be read"
                .to_owned(),
        ),
        price: None,
        sizing: Sizing {
            disks_only_grow: false,
            changes_only_while_stopped: true,
            survives_disk_restore: true,
            ..Sizing::default()
        },
    }
}

struct Microsandbox {
    msb: Msb,
    settings: Settings,
    abilities: Abilities,
    /// Begins the name of each microVM and group of this install, as a home may be shared.
    prefix: String,
    program: GuestProgram,
    notes: Notes,
    kept: Notes,
    /// Held while the image is made.
    preparing: tokio::sync::Mutex<()>,
}

impl Microsandbox {
    async fn open(opening: Opening) -> Result<Self> {
        let mut msb = Msb { program: opening.fields.get("program")?, home: opening.state.clone() };
        msb.version().await?;
        let settings = Settings::of(&opening)?;
        msb.home.clone_from(&settings.home);
        msb.run(&["list"]).await?;
        let setup = Setup {
            source: MarkerSource::Value,
            check: Check::OnRequest,
            value_file: None,
            own_kernel: true,
            provider_makes_machine: false,
            provider_names_host: false,
        };
        Ok(Self {
            abilities: abilities(settings.docker_disk_gib.is_some(), host::largest_box()?),
            prefix: format!("bb-{}-", opening.install),
            program: GuestProgram::new(opening.guest_program, setup)?,
            notes: Notes::open(opening.state.join("guests"))?,
            kept: Notes::open(settings.home.join("kept"))?,
            preparing: Default::default(),
            msb,
            settings,
        })
    }

    async fn examine(&self) -> Result<Vec<Finding>> {
        let version = self.msb.version().await?;
        let detail = format!("msb {version} takes snapshots, in {}.", self.msb.home.display());
        let (id, name) = ("microsandbox-host", "microsandbox host");
        let host = match self.msb.attempt(&["doctor"]).await? {
            Ok(_) => Finding::ok(id, name, "It can boot microVMs."),
            Err(report) => {
                let faults = report.lines().filter_map(|line| line.trim().strip_prefix('✗'));
                let faults: Vec<_> = faults.flat_map(str::split_whitespace).collect();
                let fix =
                    "Run `msb doctor` on the host. It needs KVM, or a Mac with Apple silicon.";
                Finding::fail(id, name, format!("msb finds a fault: {}.", faults.join(" ")), fix)
            }
        };
        Ok(vec![host, Finding::ok(SNAPSHOTS_CHECK.0, SNAPSHOTS_CHECK.1, detail)])
    }
}

const SNAPSHOTS_CHECK: (&str, &str) = ("microsandbox-snapshots", "microsandbox Snapshots");

#[async_trait]
impl Backend for Microsandbox {
    fn abilities(&self) -> Abilities {
        self.abilities.clone()
    }

    async fn inventory(&self) -> Result<Inventory> {
        let (guests, saved) = tokio::try_join!(self.guests_where(|_| true), self.all_saved())?;
        let mut inventory = Inventory { base_image: self.describe_base(), ..Inventory::default() };
        for Found { name, guest, .. } in replace::currents(guests) {
            let is_admitted = |mark| guest.runs() && mark == self.boot_mark(&guest);
            let admitted =
                self.notes.of_guest(&name).is_ok_and(|note| note.admitted.is_some_and(is_admitted));
            // With no init, it cannot power itself off.
            let power = if guest.runs() { Power::Running } else { Power::Halted };
            match guest.label() {
                Ok(label) => {
                    inventory.guests.push(HeldGuest { label, power, admitted, address: None })
                }
                Err(error) => inventory.unreadable.push(Unreadable::of(&name.id, &error)),
            }
        }
        for one in &saved {
            match self.describe(one, &saved) {
                Ok(held) => inventory.snapshots.push(held),
                Err(error) => inventory.unreadable.push(Unreadable::of(&one.id, &error)),
            }
        }
        Ok(inventory)
    }

    async fn room(&self) -> Result<Room> {
        host::room_of(&self.msb.home)
    }

    /// Never: `msb` has no events, so a sweep finds such a stop.
    fn guest_stopped(&self) -> Arc<Notify> {
        Arc::default()
    }

    async fn checks(&self) -> Vec<Finding> {
        self.examine().await.unwrap_or_else(|error| {
            let Failure { message, next, .. } = error.into();
            vec![Finding::fail(SNAPSHOTS_CHECK.0, SNAPSHOTS_CHECK.1, message, next)]
        })
    }

    async fn purge(&self) -> Result<()> {
        for found in self.guests_where(|_| true).await? {
            self.remove(&found).await?;
        }
        for saved in self.all_saved().await? {
            crate::Snapshots::delete(self, &saved.id).await?;
        }
        if self.settings.owns_home {
            let home = self.msb.home.clone();
            blocking(move || Ok(std::fs::remove_dir_all(home)?)).await?;
            self.msb.home.parent().map(std::fs::remove_dir);
        }
        Ok(())
    }
}
