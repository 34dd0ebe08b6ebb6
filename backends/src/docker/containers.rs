//! Finding, making and removing a box's containers.
//!
//! A guest is a tag on its image, perhaps a volume, and a container, made in that order and removed in
//! the other. With a tag of its own, its image stays whatever becomes of the snapshot.

use std::net::Ipv4Addr;

use anyhow::{Context, Result};
use async_trait::async_trait;
use bb_box_guest::provided::{FOLDER, PROGRAM};
use bb_box_protocol::host::stored;
use bb_box_protocol::model::{BoxId, BoxLabel, Failure, Size, SnapshotId};
use bb_box_protocol::wire::command::Source;
use bollard::models::{
    ContainerCreateBody, ContainerSummary, ContainerSummaryStateEnum as State, EndpointIpamConfig,
    EndpointSettings, HealthConfig, HostConfig, Mount, MountType, NetworkingConfig,
};
use bollard::query_parameters::{CreateContainerOptions, RenameContainerOptions};

use super::engine::if_there;
use super::extras::Layers;
use super::volumes::{self, DOCKER_DATA, extras_of, helper_of, named};
use super::{Docker, KIND_WITH_DOCKER};
use crate::replace::{self, Found, GuestName, Replaceable};
use crate::{Progress, blocking};

const BOX_LABEL: &str = "bb-box.box";
const ADDRESS_LABEL: &str = "bb-box.address";
const PROCESS_LIMIT: i64 = 16_384;

pub struct Container {
    /// Docker's.
    pub id: String,
    pub runs: bool,
    pub is_paused: bool,
    pub has_volume: bool,
    pub address: Option<Ipv4Addr>,
    /// As it was made.
    label: String,
}

impl Container {
    pub fn first_label(&self) -> Result<BoxLabel> {
        stored::decode(&self.label)
    }
}

pub fn guest_name(container: &str) -> Option<GuestName> {
    container.trim_start_matches('/').strip_prefix(&named(""))?.parse().ok()
}

fn tag_of(guest: impl std::fmt::Display) -> String {
    format!("guest-{guest}")
}

/// Docker's CPU time and memory for a size.
pub fn limits(size: Size) -> Result<(Option<i64>, Option<i64>)> {
    Ok((Some(i64::from(size.cores) * 1_000_000_000), Some(size.memory().0.try_into()?)))
}

/// What Docker inside a box needs. That is less than `--privileged`, with its host devices, modules and
/// clock, but it still lets a determined root out.
fn rights(is_privileged: bool) -> HostConfig {
    let words = |text: &str| Some(text.split(' ').map(str::to_owned).collect());
    if !is_privileged {
        // With raw sockets a box could pose as another on the bridge.
        return HostConfig { cap_drop: words("NET_RAW"), ..Default::default() };
    }
    HostConfig {
        cap_add: words("SYS_ADMIN NET_ADMIN SYS_PTRACE"),
        security_opt: words("seccomp=unconfined apparmor=unconfined label=disable"),
        masked_paths: Some(Vec::new()),
        readonly_paths: Some(Vec::new()),
        ..Default::default()
    }
}

fn describe(summary: ContainerSummary) -> Option<Found<Container>> {
    let name = summary.names?.iter().find_map(|name| guest_name(name))?;
    let mut labels = summary.labels?;
    let is_data =
        |mount: &bollard::models::MountPoint| mount.destination.as_deref() == Some(DOCKER_DATA);
    let guest = Container {
        id: summary.id?,
        runs: matches!(summary.state, Some(State::RUNNING | State::PAUSED)),
        is_paused: summary.state == Some(State::PAUSED),
        has_volume: summary.mounts.iter().flatten().any(is_data),
        address: labels.get(ADDRESS_LABEL).and_then(|address| address.parse().ok()),
        label: labels.remove(BOX_LABEL).unwrap_or_default(),
    };
    Some(Found { name, complete: true, guest })
}

impl Docker {
    /// One box's, or every box's.
    pub(super) async fn containers(&self, id: Option<&BoxId>) -> Result<Vec<Found<Container>>> {
        let filter = id.map(|id| ("name", id.as_str()));
        let listed = self.engine.containers(filter.as_slice()).await?;
        Ok(listed.into_iter().filter_map(describe).collect())
    }

    pub(super) async fn current(&self, id: &BoxId) -> Result<Option<Found<Container>>> {
        Ok(replace::currents(self.containers(Some(id)).await?).pop())
    }

    pub(super) async fn container_of(&self, id: &BoxId) -> Result<Found<Container>> {
        let missing =
            || Failure::not_found("Docker has no container of the box", "Release the box.");
        Ok(self.current(id).await?.ok_or_else(missing)?)
    }

    /// `None` where Docker's storage does not show them.
    pub(super) async fn layers_of(&self, container: &str) -> Result<Option<Layers>> {
        let driver = self.engine.api.inspect_container(container, None).await?.graph_driver;
        Ok(driver.and_then(|driver| Layers::named_in(&driver.data)))
    }

    /// `container` was just made from the snapshot.
    async fn put_extras_back(&self, id: &SnapshotId, container: &str) -> Result<()> {
        let missing = || {
            Failure::not_found(
                "Docker no longer has the volume with the files that the snapshot's image lacks",
                "Use another snapshot.",
            )
        };
        let volume = if_there(self.engine.api.inspect_volume(&named(extras_of(id))).await)?;
        let folder = volume.ok_or_else(missing)?.mountpoint;
        let layers = self.layers_of(container).await?.context("Docker does not show its layers")?;
        blocking(move || layers.put_extras_back(folder.as_ref())).await
    }

    /// Runs the argv as root, whatever the image says.
    pub(super) fn container_body<'a>(
        &self,
        image: &str,
        argv: impl IntoIterator<Item = &'a str>,
    ) -> ContainerCreateBody {
        ContainerCreateBody {
            image: Some(image.to_owned()),
            entrypoint: Some(argv.into_iter().map(str::to_owned).collect()),
            user: Some("0:0".to_owned()),
            working_dir: Some("/".to_owned()),
            stop_signal: Some("SIGTERM".to_owned()),
            healthcheck: Some(HealthConfig {
                test: Some(vec!["NONE".to_owned()]),
                ..Default::default()
            }),
            labels: self.engine.labels([]),
            ..Default::default()
        }
    }

    fn is_privileged(&self, label: &BoxLabel) -> bool {
        self.privileged && label.kind == KIND_WITH_DOCKER
    }

    async fn create_container(
        &self,
        name: &GuestName,
        called: String,
        label: &BoxLabel,
        has_volume: bool,
    ) -> Result<()> {
        let address = self.address_for(&label.id).await?.to_string();
        let program = Mount {
            typ: Some(MountType::BIND),
            source: Some(self.program_folder.to_str().context("its path is not text")?.to_owned()),
            target: Some(FOLDER.to_owned()),
            read_only: Some(true),
            ..Default::default()
        };
        let data = has_volume.then(|| volumes::mount(named(name), DOCKER_DATA, false));
        let (nano_cpus, memory) = limits(label.size)?;
        let host_config = HostConfig {
            mounts: Some([program].into_iter().chain(data).collect()),
            // What each boot writes there must be in no snapshot.
            tmpfs: Some([("/run".to_owned(), "exec,mode=755".to_owned())].into()),
            nano_cpus,
            memory,
            memory_swap: memory,
            shm_size: memory,
            pids_limit: Some(PROCESS_LIMIT),
            network_mode: Some(self.engine.owner.clone()),
            ..rights(self.is_privileged(label))
        };
        let endpoint = EndpointSettings {
            ipam_config: Some(EndpointIpamConfig {
                ipv4_address: Some(address.clone()),
                ..Default::default()
            }),
            ..Default::default()
        };
        let body = ContainerCreateBody {
            hostname: Some(label.name.to_string()),
            env: Some(vec![format!("BBBOX_IDENTITY={}", label.id)]),
            labels: self
                .engine
                .labels([(BOX_LABEL, stored::encode(label)?), (ADDRESS_LABEL, address)]),
            host_config: Some(host_config),
            networking_config: Some(NetworkingConfig {
                endpoints_config: Some([(self.engine.owner.clone(), endpoint)].into()),
            }),
            ..self.container_body(&self.engine.image(&tag_of(name)), [PROGRAM, "idle"])
        };
        let options = CreateContainerOptions { name: Some(called), ..Default::default() };
        self.engine.api.create_container(Some(options), body).await?;
        Ok(())
    }
}

#[async_trait]
impl Replaceable for Docker {
    type Guest = ();

    async fn guests_of(&self, id: &BoxId) -> Result<Vec<Found<()>>> {
        let start = tag_of(id);
        let (containers, tags) =
            tokio::try_join!(self.containers(Some(id)), self.engine.tags(&start))?;
        let whole: Vec<_> = containers.into_iter().map(|found| found.name).collect();
        let tagged = tags.iter().filter_map(|(tag, _)| tag.strip_prefix(&tag_of(""))?.parse().ok());
        let begun = tagged.filter(|name| !whole.contains(name)).map(|name| (name, false));
        let all = begun.chain(whole.iter().map(|name| (name.clone(), true)));
        Ok(all.map(|(name, complete)| Found { name, complete, guest: () }).collect())
    }

    async fn make(
        &self,
        name: &GuestName,
        label: &BoxLabel,
        source: &Source,
        progress: &Progress,
    ) -> Result<()> {
        let (tag, owner) = (tag_of(name), name.to_string());
        let (mut saved_data, mut extras) = (None, None);
        match source {
            Source::StandardImage => {
                self.engine.tag(&self.base_image(progress).await?, &tag).await?
            }
            Source::Snapshot(id) => {
                let (saved, layers) = self.snapshot(id).await?;
                // The first tag is there so that a guest whose merge is cut short is found.
                let deep = self.engine.image(id.as_str());
                self.engine.tag(&deep, &tag).await?;
                let image = self.shallow_image(id, layers, name, progress).await?;
                if image != deep {
                    self.engine.tag(&image, &tag).await?;
                }
                saved_data = saved.has_volume.then_some(id);
                extras = saved.has_extras.then_some(id);
            }
        }
        let has_volume = saved_data.is_some() || self.is_privileged(label);
        if has_volume {
            self.new_volume(&owner, None).await?;
        }
        if let Some(id) = saved_data {
            self.copy_volume(id.as_str(), &owner, &self.base_image(progress).await?, progress)
                .await?;
            // The container says that the copy is whole.
            self.engine.sync().await?;
        }
        if let Some(id) = extras {
            // Under its own name it would count as whole.
            let helper = helper_of(name);
            self.engine.remove_container(&helper).await?;
            self.create_container(name, helper.clone(), label, has_volume).await?;
            self.put_extras_back(id, &helper).await?;
            self.engine.sync().await?;
            let own = RenameContainerOptions { name: named(name) };
            self.engine.api.rename_container(&helper, own).await?;
        } else {
            self.create_container(name, named(name), label, has_volume).await?;
        }
        self.engine.sync().await
    }

    async fn remove(&self, found: &Found<()>) -> Result<()> {
        self.notes.change_guest(&found.name, |note| note.admitted = None).await.ok();
        self.engine.remove_container(&named(&found.name)).await?;
        self.remove_volume(&found.name.to_string()).await?;
        self.notes.remove(&found.name)?;
        self.engine.untag(&tag_of(&found.name)).await
    }
}
