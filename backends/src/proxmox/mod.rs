//! The backends `proxmox-lxc` and `proxmox-qemu`, run by an agent on the node itself.
//!
//! Changes go through the node's API. What root can read from the node's own disk is read there: the
//! guests' files, the task log and the thin pool. Nothing is cached, as people use the node too.

mod api;
mod boxes;
mod clones;
mod config;
mod doctor;
mod guests;
mod held_copies;
mod inventory;
mod labels;
mod locks;
mod lvm;
mod memo;
pub mod multi_mount;
mod node;
mod obstacles;
mod prepare;
mod reach;
mod settings;
mod snapshots;
mod storage;
mod template;
mod warm;

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use async_trait::async_trait;
use bb_box_protocol::api::Finding;
use bb_box_protocol::model::{
    Abilities, Bytes, InstallId, KindAbilities, RESET_VERSION, RestoreMethod, Room, Secret, Size,
    Sizing,
};
use bb_box_protocol::wire::command::Promotion;
use bb_box_protocol::wire::link::Inventory;
use tokio::sync::Notify;
use tokio_util::task::AbortOnDropHandle;

use self::api::{Api, Tasks};
use self::node::Node;
pub use self::prepare::Prepare;
pub use self::settings::Flavor;
use self::settings::Settings;
use self::storage::{Kind, Storage, Storages};
use crate::inside::GuestProgram;
use crate::{Backend, Opening, Provider};

pub fn provider(flavor: Flavor) -> Provider {
    let (name, fields) = (flavor.backend_type(), settings::fields(flavor));
    match flavor {
        Flavor::Lxc => Provider::new(
            name,
            "Unprivileged containers on a Proxmox VE node.",
            fields,
            |opening| Proxmox::open(Flavor::Lxc, opening),
        ),
        Flavor::Qemu => {
            Provider::new(name, "Virtual machines on a Proxmox VE node.", fields, |opening| {
                Proxmox::open(Flavor::Qemu, opening)
            })
        }
    }
}

struct Proxmox {
    site: Arc<Site>,
    abilities: Abilities,
    upkeep: AbortOnDropHandle<()>,
}

/// This install's share of one node.
struct Site {
    flavor: Flavor,
    install: InstallId,
    settings: Settings,
    node: Node,
    api: Api,
    tasks: Tasks,
    /// As it was at the opening.
    storage: Storage,
    state: PathBuf,
    program: GuestProgram,
    wants_warm_guests: Notify,
}

impl Proxmox {
    async fn open(flavor: Flavor, opening: Opening) -> Result<Self> {
        let Opening { install, state, guest_program, fields, .. } = opening;
        let settings = Settings::read(flavor, &fields)?;
        let node = Node::find(&settings.root)?;
        let (token, secret) =
            (fields.get::<String>("token-id")?, fields.get::<Secret>("token-secret")?);
        let api = Api::new(&node, &token, secret.expose())?;
        let storage = Storages::read(&api).await?.get(&settings.storage)?.clone();
        let abilities = abilities_on(flavor, &storage, largest()?);
        let site = Arc::new(Site {
            tasks: Tasks::open(api.clone(), &node).await?,
            // It hashes the whole program, which must not hold up the link.
            program: crate::blocking(move || reach::guest_program(flavor, guest_program)).await?,
            wants_warm_guests: Notify::new(),
            flavor,
            install,
            settings,
            node,
            api,
            storage,
            state,
        });
        let claiming = Arc::clone(&site);
        crate::blocking(move || claiming.claim_addresses()).await?;
        let upkeep = Arc::clone(&site);
        let upkeep = tokio::spawn(async move {
            if let Err(error) = upkeep.drop_unfinished_copies().await {
                tracing::warn!("could not delete an unfinished held copy: {error:#}");
            }
            upkeep.keep_warm().await;
        });
        Ok(Self { site, abilities, upkeep: AbortOnDropHandle::new(upkeep) })
    }
}

fn largest() -> Result<Size> {
    let mut host = sysinfo::System::new()?;
    host.refresh_memory();
    Ok(Size {
        cores: std::thread::available_parallelism()?.get().try_into()?,
        memory_mib: (host.total_memory() / Bytes::mib(1).0).try_into()?,
        disk_gib: 256,
    })
}

/// On LVM-thin, which a new node has.
pub fn abilities(flavor: Flavor, largest: Size) -> Abilities {
    let kind = Kind::LvmThin { group: "pve".to_owned(), pool: "data".to_owned() };
    abilities_on(flavor, &Storage { name: "local-lvm".to_owned(), kind, shared: false }, largest)
}

fn abilities_on(flavor: Flavor, storage: &Storage, largest: Size) -> Abilities {
    let kinds = flavor.pick(&["linux", "linux-docker"][..], &["linux", "linux-docker", "linux-vm"]);
    let of_kind =
        KindAbilities { no_forks: storage.copies_snapshots(flavor).err(), ..Default::default() };
    let no_memory = Err("a container's snapshot holds its disk only".to_owned());
    Abilities {
        kinds: kinds.iter().map(|kind| kind.to_string()).collect(),
        by_kind: kinds.iter().map(|kind| (kind.to_string(), of_kind.clone())).collect(),
        restore: storage.restores(flavor).map(|()| RestoreMethod::InPlace),
        memory_snapshots: flavor.pick(no_memory, storage.takes_snapshots(flavor)),
        disk_limit: Ok(()),
        least_reset_version: RESET_VERSION,
        largest,
        forks_share_data: storage.is_thin(),
        held_copies: true,
        contents: Err("Proxmox's API gives no way to a snapshot's files".to_owned()),
        sizing: Sizing {
            changes_only_while_stopped: flavor == Flavor::Qemu,
            disks_only_grow: true,
            ..Sizing::default()
        },
        price: None,
    }
}

#[async_trait]
impl Backend for Proxmox {
    fn abilities(&self) -> Abilities {
        self.abilities.clone()
    }

    async fn inventory(&self) -> Result<Inventory> {
        self.site.wants_warm_guests.notify_one();
        self.site.inventory().await
    }

    async fn room(&self) -> Result<Room> {
        self.site.storage.room(&self.site.api, &self.site.node).await
    }

    fn guest_stopped(&self) -> Arc<Notify> {
        self.site.tasks.outside_work()
    }

    async fn promote(&self, promotion: &Promotion) -> Result<()> {
        self.site.refresh_template(promotion).await
    }

    async fn checks(&self) -> Vec<Finding> {
        self.site.checks().await
    }

    async fn purge(&self) -> Result<()> {
        self.upkeep.abort();
        self.site.purge().await
    }
}
