//! The `docker` backend: each box is a container of this host's Docker daemon, each snapshot an image.
//! A box that runs Docker itself has a volume too, which is copied with it.

mod checks;
mod containers;
mod engine;
mod exec;
mod extras;
mod guests;
mod images;
mod network;
mod pause;
mod snapshots;
mod volumes;

use std::collections::HashMap;
use std::fs;
use std::net::Ipv4Addr;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use async_trait::async_trait;
use bb_box_protocol::api::Finding;
use bb_box_protocol::model::{Abilities, BoxId, Field, RESET_VERSION, RestoreMethod, Room, Size};
use bb_box_protocol::wire::guest::{Check, MarkerSource, Setup};
use bb_box_protocol::wire::link::Inventory;
use bollard::query_parameters::EventsOptions;
use futures_util::StreamExt;
use tokio::sync::Notify;
use tokio::task::JoinSet;

use self::engine::Engine;
use crate::inside::GuestProgram;
use crate::notes::Notes;
use crate::replace::GuestName;
use crate::{Backend, Opening, Provider};

/// The kind whose boxes run Docker, and so are privileged.
const KIND_WITH_DOCKER: &str = "linux-docker";

/// How often a daemon that has gone away is looked for.
const RECONNECT: Duration = Duration::from_secs(1);

pub fn provider() -> Provider {
    let fields = vec![
        Field::text("host", "The socket of a Docker daemon on the agent's own machine.")
            .or("unix:///var/run/docker.sock"),
        Field::text(
            "linux-image",
            "An image that the daemon holds, with bash and the user `box`. Without it, the \
             standard image is built.",
        ),
        Field::switch(
            "privileged",
            "Offer the kind linux-docker, which runs Docker inside. Such a box gets CAP_SYS_ADMIN and \
             no system call filter, so whatever runs in it can become root on the host.",
        )
        .or(false),
    ];
    Provider::new("docker", "Containers of a Docker daemon.", fields, Docker::open)
}

pub fn abilities(privileged: bool, largest: Size) -> Abilities {
    let kinds = ["linux"].into_iter().chain(privileged.then_some(KIND_WITH_DOCKER));
    Abilities {
        kinds: kinds.map(str::to_owned).collect(),
        restore: Ok(RestoreMethod::ReplaceGuest),
        memory_snapshots: Err("a container's snapshot holds its disk only".to_owned()),
        disk_limit: Err("Docker does not limit a container's disk".to_owned()),
        least_reset_version: RESET_VERSION,
        largest,
        forks_share_data: true,
        price: None,
        held_copies: false,
        contents: Err("the daemon gives an image's files only through a container".to_owned()),
        sizing: Default::default(),
        by_kind: Default::default(),
    }
}

struct Docker {
    engine: Engine,
    notes: Notes,
    program: GuestProgram,
    /// The host's folder that each container has the guest program from.
    program_folder: PathBuf,
    image: Option<String>,
    privileged: bool,
    /// Held while an image that others may need too is made.
    preparing: tokio::sync::Mutex<()>,
    /// The addresses given out since the backend opened. A container may not show its own yet.
    addresses: tokio::sync::Mutex<HashMap<BoxId, Ipv4Addr>>,
    stopped_by_itself: Arc<Notify>,
    _watch: JoinSet<()>,
}

impl Docker {
    async fn open(opening: Opening) -> Result<Self> {
        let engine = Engine::connect(&opening).await?;
        let notes = Notes::open(opening.state.join("notes"))?;
        let setup = Setup {
            source: MarkerSource::Value,
            check: Check::OnRequest,
            value_file: None,
            own_kernel: false,
            provider_makes_machine: false,
            provider_names_host: true,
        };
        let program = GuestProgram::new(opening.guest_program, setup)?.mounted();
        let program_folder = opening.state.join("guest");
        lay_out(&program, &program_folder).context("cannot write the guest program")?;

        let (stopped_by_itself, mut watch) = (Arc::<Notify>::default(), JoinSet::new());
        watch.spawn(report_stops(engine.clone(), notes.clone(), Arc::clone(&stopped_by_itself)));
        let docker = Self {
            engine,
            notes,
            program,
            program_folder,
            image: opening.fields.optional("linux-image")?,
            privileged: opening.fields.get("privileged")?,
            preparing: Default::default(),
            addresses: Default::default(),
            stopped_by_itself,
            _watch: watch,
        };
        docker.end_abandoned_pauses().await?;
        Ok(docker)
    }
}

/// Containers mount the folder and not its files, so running ones see a new program too.
fn lay_out(program: &GuestProgram, folder: &Path) -> Result<()> {
    let readable = || fs::Permissions::from_mode(0o755);
    fs::create_dir_all(folder)?;
    fs::set_permissions(folder, readable())?;
    for (path, content) in program.files() {
        let place = folder.join(Path::new(path).file_name().context("it has no name")?);
        if fs::read(&place).is_ok_and(|old| old == content) {
            continue;
        }
        let new = place.with_extension("new");
        fs::write(&new, content)?;
        fs::set_permissions(&new, readable())?;
        fs::rename(new, place)?;
    }
    Ok(())
}

async fn report_stops(engine: Engine, notes: Notes, stopped: Arc<Notify>) {
    loop {
        let filters = engine.own_with(&[("type", "container"), ("event", "die")]);
        let mut events = engine.api.events(Some(EventsOptions { filters, ..Default::default() }));
        while let Some(Ok(event)) = events.next().await {
            let name = event.actor.and_then(|actor| actor.attributes?.remove("name"));
            let was_admitted =
                |name: GuestName| notes.of_guest(&name).is_ok_and(|note| note.admitted.is_some());
            if name.as_deref().and_then(containers::guest_name).is_some_and(was_admitted) {
                stopped.notify_one();
            }
        }
        loop {
            tokio::time::sleep(RECONNECT).await;
            if engine.api.ping().await.is_ok() {
                break;
            }
        }
        // A daemon that restarts stops its containers.
        stopped.notify_one();
    }
}

#[async_trait]
impl Backend for Docker {
    fn abilities(&self) -> Abilities {
        abilities(self.privileged, self.engine.largest)
    }

    async fn inventory(&self) -> Result<Inventory> {
        // An image that cannot be read fails an acquire, and must not fail the sweep.
        let base_image = self.describe_base().await.ok().flatten();
        let mut inventory = Inventory { base_image, ..Inventory::default() };
        self.list_guests(&mut inventory).await?;
        self.list_snapshots(&mut inventory).await?;
        Ok(inventory)
    }

    async fn room(&self) -> Result<Room> {
        crate::host::room_of(&self.engine.data_folder)
    }

    fn guest_stopped(&self) -> Arc<Notify> {
        Arc::clone(&self.stopped_by_itself)
    }

    async fn checks(&self) -> Vec<Finding> {
        self.examine().await
    }

    async fn purge(&self) -> Result<()> {
        // By name too: a person's own container of a snapshot's image inherits the label.
        for container in self.engine.containers(&[("name", "^/bb-box-")]).await? {
            self.engine.remove_container(&container.id.unwrap_or_default()).await?;
        }
        for volume in self.engine.volumes().await? {
            self.engine.remove_volume(&volume.name).await?;
        }
        for (tag, _) in self.engine.tags("").await? {
            self.engine.untag(&tag).await?;
        }
        self.remove_network().await
    }
}
