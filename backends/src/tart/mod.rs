//! The `tart` backend: macOS and Linux VMs on a Mac, saved as APFS clones of their folders.
//!
//! VMs outlive the agent. All that it knows of one is in the VM's folder: Tart's files and lock, our
//! note, and what `tart run` has printed. Only [`files`] holds a call that differs on macOS.

mod create;
mod doctor;
mod files;
mod guests;
mod held;
mod limit;
mod mac_disk;
mod note;
mod restore;
mod snapshots;
mod start;
mod stop;
mod store;
mod tools;
mod vm;
mod warm;

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};
use async_trait::async_trait;
use bb_box_protocol::api::Finding;
use bb_box_protocol::model::{
    Abilities, BaseImage, BoxId, Bytes, Failure, Field, KindAbilities, OperationId, RESET_VERSION,
    RestoreMethod, Room, Size, Sizing, SnapshotId, Taking,
};
use bb_box_protocol::wire::guest::{Check, MarkerSource, Setup};
use bb_box_protocol::wire::link::{HeldGuest, Inventory};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio_util::task::AbortOnDropHandle;

use self::note::Wanted;
use self::store::Store;
use self::tools::Tools;
use self::vm::Os;
use self::warm::Stock;
use crate::inside::GuestProgram;
use crate::{Backend, Guests, Opening, Provider, blocking};

pub fn provider() -> Provider {
    let fields = vec![
        Field::text("macos-image", "The Tart VM or OCI image that macos boxes are cloned from."),
        Field::text("linux-image", "The same for linux-arm64 boxes."),
        Field::text("vm-user", "Who commands run as, in an image with no box user.").or("admin"),
        Field::text("home", "Tart's own folder, if it is not TART_HOME or ~/.tart."),
        Field::text("path", "Folders that are searched for tart before the agent's PATH.")
            .or("/opt/homebrew/bin:/usr/local/bin"),
        Field::whole("reserve-disk-gib", "GiB that must stay free on the volume.", 0..=100_000)
            .or(50),
        Field::whole("warm-macos", "How many macOS VMs are booted ahead and suspended.", 0..=20)
            .or(0),
        Field::whole("warm-linux", "How many Linux VMs are booted ahead and shut down.", 0..=20)
            .or(0),
        Field::whole("warm-max-hours", "After how long a warm VM is made anew.", 1..=720).or(6),
    ];
    Provider::new("tart", "macOS and Linux VMs on a Mac.", fields, Tart::open)
}

pub struct Tart {
    mac: Arc<Mac>,
    warming: AbortOnDropHandle<()>,
}

/// What the backend's actions and its background work share.
struct Mac {
    store: Store,
    tools: Tools,
    images: Vec<Image>,
    vm_user: String,
    reserve: Bytes,
    linux_program: GuestProgram,
    macos_program: GuestProgram,
    stock: Stock,
    abilities: Abilities,
    stopped: Arc<Notify>,
    /// The boxes whose VM's end is being waited for.
    watched: Mutex<BTreeSet<BoxId>>,
    read_ahead: Mutex<Option<stop::ReadAhead>>,
}

struct Image {
    os: Os,
    name: String,
    /// How many VMs of it are kept warm.
    warm: usize,
}

impl Tart {
    async fn open(opening: Opening) -> Result<Self> {
        let Opening { id, install, state, fields, .. } = &opening;
        let mut images = Vec::new();
        for (os, word) in [(Os::Darwin, "macos"), (Os::Linux, "linux")] {
            if let Some(name) = fields.optional(&format!("{word}-image"))? {
                images.push(Image { os, name, warm: fields.get(&format!("warm-{word}"))? });
            }
        }
        if images.is_empty() {
            let next = format!(
                "Name one with `bb-box backend set {id} --field macos-image=<VM>`, or linux-image."
            );
            return Err(Failure::refused("it has no image", next).into());
        }
        let home = tart_home(fields.optional("home")?)?;
        let tools = Tools::find(&fields.get::<String>("path")?, &home)?;
        let setup = Setup {
            source: MarkerSource::Device,
            check: Check::AtBoot,
            value_file: None,
            own_kernel: true,
            provider_makes_machine: false,
            provider_names_host: false,
        };
        let kinds: Vec<_> = images.iter().map(|image| image.os.kind()).collect();
        let mac = Arc::new(Mac {
            abilities: abilities(
                &kinds,
                mac_disk::can_attach(&tools).await,
                crate::host::largest_box()?,
            ),
            store: Store::open(home, id, install, state)?,
            tools,
            images,
            reserve: Bytes::gib(fields.get("reserve-disk-gib")?).max(store::LEAST_FREE),
            vm_user: fields.get("vm-user")?,
            linux_program: GuestProgram::new(opening.guest_program, setup.clone())?,
            macos_program: GuestProgram::new(opening.native_guest_program, setup)?,
            stock: Stock::new(fields.get("warm-max-hours")?),
            stopped: Arc::default(),
            watched: Mutex::default(),
            read_ahead: Mutex::default(),
        });
        let warming = tokio::spawn(Arc::clone(&mac).tend());
        Ok(Self { mac, warming: AbortOnDropHandle::new(warming) })
    }
}

fn tart_home(named: Option<PathBuf>) -> Result<PathBuf> {
    let named = named.or_else(|| std::env::var_os("TART_HOME").map(PathBuf::from));
    let named = named.unwrap_or_else(|| "~/.tart".into());
    let home = match named.strip_prefix("~") {
        Ok(rest) => std::env::home_dir().context("HOME is not set")?.join(rest),
        Err(_) => named,
    };
    anyhow::ensure!(home.is_absolute(), "Tart's folder, {}, is not a whole path", home.display());
    Ok(home)
}

/// `can_attach` is whether the Mac can attach a fork's disk to clean it.
pub fn abilities(kinds: &[&str], can_attach: bool, largest: Size) -> Abilities {
    let of_kind = |kind: &&str| {
        let is_macos = *kind == Os::Darwin.kind();
        let abilities = KindAbilities {
            taking: if is_macos { Taking::BySuspending } else { Taking::WhileStopped },
            no_forks: (is_macos && !can_attach).then(|| mac_disk::CANNOT_ATTACH.to_owned()),
            leases_address: true,
            ..KindAbilities::default()
        };
        ((*kind).to_owned(), abilities)
    };
    Abilities {
        kinds: kinds.iter().map(ToString::to_string).collect(),
        restore: Ok(RestoreMethod::InPlace),
        memory_snapshots: match kinds.contains(&Os::Darwin.kind()) {
            true => Ok(()),
            false => Err("Tart cannot suspend a Linux VM".to_owned()),
        },
        disk_limit: Ok(()),
        least_reset_version: RESET_VERSION,
        largest,
        forks_share_data: true,
        held_copies: false,
        contents: Err("each is a whole disk image, and a guest's filesystem is not mounted on the host to be read".to_owned()),
        price: None,
        sizing: Sizing { changes_only_while_stopped: true, disks_only_grow: true, ..Sizing::default() },
        by_kind: kinds.iter().map(of_kind).collect(),
    }
}

impl Mac {
    async fn with_store<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Store) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let store = self.store.clone();
        blocking(move || work(&store)).await
    }
}

#[async_trait]
impl Backend for Tart {
    fn abilities(&self) -> Abilities {
        self.mac.abilities.clone()
    }

    async fn inventory(&self) -> Result<Inventory> {
        let read = |store: &Store| {
            let ((vms, of_vms), (snapshots, of_snapshots)) = (store.vms()?, store.snapshots()?);
            let mut guests = Vec::new();
            for (vm, note) in vms.into_iter().filter(|(_, note)| note.warm.is_none()) {
                let power = vm.power(&note)?;
                let admitted = note.admitted && vm.is_up()?;
                guests.push(HeldGuest {
                    power,
                    admitted,
                    address: note.address,
                    label: note.label,
                });
            }
            let snapshots = snapshots.into_iter().map(|saved| store.held(saved)).collect();
            let unreadable = [of_vms, of_snapshots].concat();
            Ok(Inventory { guests, snapshots, unreadable, ..Inventory::default() })
        };
        let inventory = self.mac.with_store(read).await?;
        inventory.guests.iter().for_each(|guest| self.mac.watch(&guest.label.id));
        let linux = self.mac.images.iter().find(|image| image.os == Os::Linux);
        let base_image = linux.map(|image| BaseImage::bare(self.mac.build_of(image)));
        Ok(Inventory { base_image, ..inventory })
    }

    async fn room(&self) -> Result<Room> {
        self.mac.with_store(Store::room).await
    }

    fn guest_stopped(&self) -> Arc<Notify> {
        Arc::clone(&self.mac.stopped)
    }

    async fn flush_before_stop(&self, id: &BoxId) -> Result<()> {
        tokio::join!(self.flush(id), self.mac.read_ahead(id)).0
    }

    async fn stop_for_rollback(
        &self,
        id: &BoxId,
        snapshot: &SnapshotId,
        restore: &OperationId,
    ) -> Result<()> {
        if self.mac.store.find(id)?.is_none() {
            return Ok(());
        }
        let mut held = self.mac.hold(id).await?;
        let (id, snapshot, restore) = (id.clone(), snapshot.clone(), restore.clone());
        let stage = self.mac.with_store(move |store| {
            restore::stage(store, &id, &store.snapshot(&snapshot)?, &restore)
        });
        // The rollback makes the copy again if this fails, and then says why.
        tokio::join!(held.stop(Wanted::Paused), stage).0
    }

    async fn checks(&self) -> Vec<Finding> {
        self.mac.checks().await
    }

    async fn purge(&self) -> Result<()> {
        self.warming.abort();
        for id in self.mac.store.ids()? {
            self.mac.discard_if_spare(&id, |_| true).await?;
        }
        self.mac.with_store(Store::remove_own_folders).await
    }
}
