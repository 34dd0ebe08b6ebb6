//! The `local` backend: unprivileged systemd containers, started by runc, on btrfs subvolumes.
//!
//! Nothing here depends on the agent's process. Containers outlive it, and the next agent finds
//! them again in the run folder.

mod chores;
mod container;
mod guests;
mod network;
mod requirements;
mod settings;
mod site;
mod snapshots;
mod storage;

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use async_trait::async_trait;
use bb_box_protocol::model::{
    Abilities, BoxId, Bytes, InstallId, KindAbilities, KindLayer, RESET_VERSION, RestoreMethod,
    Room, Size,
};
use bb_box_protocol::wire::link::{HeldGuest, Inventory, Power};
use tokio::sync::Notify;
use tokio_util::task::AbortOnDropHandle;

use self::chores::Chores;
use self::container::{Containers, Stage};
use self::network::Network;
pub use self::requirements::check;
pub use self::settings::{Settings, SettingsChange};
use self::site::Site;
use self::storage::Storage;
use crate::contents::Contents;
use crate::{Backend, blocking};

pub const BACKEND_ID: &str = "local";

/// As [`Local::open`], for callers that also build where there is no such backend.
pub async fn open(
    site: &InstallId,
    state: &Path,
    settings: &Settings,
    guest_program: &[u8],
) -> Result<Arc<dyn Backend>> {
    Ok(Arc::new(Local::open(site, state, settings, guest_program).await?))
}

pub struct Local {
    storage: Arc<Storage>,
    network: Arc<Network>,
    containers: Arc<Containers>,
    abilities: Abilities,
    _upkeep: (AbortOnDropHandle<()>, Chores),
}

impl Local {
    /// Sets up whatever is missing of the pool, the network and the cgroups. `state` is a folder
    /// that only root can enter, and `guest_program` the static program to mount in each box.
    pub async fn open(
        install: &InstallId,
        state: &Path,
        settings: &Settings,
        guest_program: &[u8],
    ) -> Result<Self> {
        let site = Arc::new(Site::claim(
            install,
            state,
            &network::routed_subnets().await?,
            guest_program,
        )?);
        let storage = Arc::new(Storage::open(&site, state, settings)?);
        let network = Arc::new(Network::open(&site, settings).await?);
        let containers = Containers::find(site)?;

        let firewall = AbortOnDropHandle::new(tokio::spawn(Arc::clone(&network).keep_firewall()));
        let chores = Chores::start(&storage, &containers)?;
        let abilities = abilities(storage.disk_limit(), largest()?);
        Ok(Self { abilities, storage, network, containers, _upkeep: (firewall, chores) })
    }

    /// Shuts the boxes down and lets go of the pool, as the host itself shuts down.
    pub async fn halt(install: &InstallId) -> Result<()> {
        let halted = container::halt_all(install).await;
        rustix::fs::sync();
        halted.and(site::unmount(install))
    }

    /// Removes all that this install made on the host, with every box and snapshot.
    pub async fn purge(install: &InstallId, state: &Path, settings: &Settings) -> Result<()> {
        if site::other_state(install, state).is_some() {
            return Ok(());
        }
        container::remove_all(install).await?;
        network::remove_all(install, site::claimed_slot(install)?).await?;
        site::unmount(install)?;
        storage::remove_all(install, state, settings)?;
        site::give_up_slot(install)
    }

    async fn with_storage<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Storage) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let storage = Arc::clone(&self.storage);
        blocking(move || work(&storage)).await
    }

    async fn disk_of(&self, id: &BoxId) -> Result<storage::Disk> {
        let id = id.clone();
        self.with_storage(move |storage| storage.disk(&id)).await
    }
}

const DESKTOP: &str = "linux-desktop-cpu";
const DESKTOP_CHECK: &str =
    "timeout 60 sh -c 'until bb-box-picture >/dev/null; do sleep 0.1; done'";

pub fn abilities(disk_limit: Result<(), String>, largest: Size) -> Abilities {
    let layer = KindLayer {
        on: "linux".to_owned(),
        script: include_str!("../../../packaging/image/desktop.sh").to_owned(),
        check: Some(DESKTOP_CHECK.to_owned()),
    };
    let desktop = KindAbilities { layer: Some(layer), ..KindAbilities::default() };
    Abilities {
        kinds: ["linux", "linux-docker", DESKTOP].map(str::to_owned).into(),
        restore: Ok(RestoreMethod::ReplaceGuest),
        memory_snapshots: Err("a container's snapshot holds its disk only".to_owned()),
        disk_limit,
        least_reset_version: RESET_VERSION,
        forks_share_data: true,
        held_copies: false,
        contents: Ok(()),
        by_kind: [(DESKTOP.to_owned(), desktop)].into(),
        sizing: Default::default(),
        price: None,
        largest,
    }
}

fn largest() -> Result<Size> {
    let mut host = sysinfo::System::new()?;
    host.refresh_memory();
    Ok(Size {
        cores: rustix::thread::sched_getaffinity(None)?.count(),
        memory_mib: u32::try_from(host.total_memory() / Bytes::mib(1).0)?,
        disk_gib: 256,
    })
}

#[async_trait]
impl Backend for Local {
    fn abilities(&self) -> Abilities {
        self.abilities.clone()
    }

    async fn inventory(&self) -> Result<Inventory> {
        let (containers, network) = (Arc::clone(&self.containers), Arc::clone(&self.network));
        self.with_storage(move |storage| {
            let describe = |disk: storage::Disk| {
                let container = containers.running(&disk.facts.label.id);
                HeldGuest {
                    power: match container {
                        Some(_) => Power::Running,
                        None if disk.was_powered_off() => Power::Off,
                        None => Power::Halted,
                    },
                    admitted: container.is_some_and(|it| it.has_reached(Stage::Admitted)),
                    address: Some(network.address(disk.facts.seat).into()),
                    label: disk.facts.label,
                }
            };
            if let Err(error) =
                storage.drop_abandoned_moves().and(storage.drop_unused_quota_groups())
            {
                tracing::warn!("could not tidy the pool: {error:#}");
            }
            let ((disks, of_disks), (snapshots, of_snapshots)) =
                (storage.disks()?, storage.snapshots()?);
            Ok(Inventory {
                guests: disks.into_iter().map(describe).collect(),
                snapshots,
                unreadable: [of_disks, of_snapshots].concat(),
                base_image: Some(storage.images.describe()),
                ..Inventory::default()
            })
        })
        .await
    }

    async fn room(&self) -> Result<Room> {
        self.with_storage(Storage::room).await
    }

    fn contents(&self) -> Result<Arc<dyn Contents>> {
        Ok(self.storage.clone())
    }

    fn guest_stopped(&self) -> Arc<Notify> {
        Arc::clone(&self.containers.stopped_by_itself)
    }
}
