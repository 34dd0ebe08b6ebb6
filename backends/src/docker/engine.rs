//! The daemon, and the names and the label by which a backend knows its own things there.

use std::collections::HashMap;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use bb_box_protocol::model::{Bytes, Digest, Failure, Size};
use bollard::errors::Error;
use bollard::models::{ContainerSummary, ImageInspect, ImageSummary, Volume};
use bollard::query_parameters::{
    InspectImageOptions, ListContainersOptions, ListImagesOptions, ListVolumesOptions,
    RemoveContainerOptions, RemoveImageOptions, RemoveVolumeOptions, TagImageOptions,
    WaitContainerOptions,
};
use futures_util::StreamExt;

use crate::{Opening, blocking};

pub const OWNER_LABEL: &str = "bb-box.owner";

const CALL_SECONDS: u64 = 120;
/// A commit or an import answers only once it has copied all.
const COPY_DEADLINE: Duration = Duration::from_secs(6 * 3600);

type Filters = Option<HashMap<String, Vec<String>>>;

#[derive(Clone)]
pub struct Engine {
    pub api: bollard::Docker,
    /// The same daemon, for calls that copy or delete data.
    pub patient: bollard::Docker,
    pub host: String,
    /// Names this backend of this install: its owner label, its network and its images' repository.
    pub owner: String,
    pub data_folder: PathBuf,
    pub largest: Size,
}

/// Treats the statuses as `None`, for reads of what may be absent and changes that may be repeats.
pub fn unless<T>(statuses: &[u16], result: Result<T, Error>) -> Result<Option<T>> {
    match result {
        Err(Error::DockerResponseServerError { status_code, .. })
            if statuses.contains(&status_code) =>
        {
            Ok(None)
        }
        result => Ok(Some(result?)),
    }
}

pub fn if_there<T>(result: Result<T, Error>) -> Result<Option<T>> {
    unless(&[404], result)
}

impl Engine {
    pub async fn connect(opening: &Opening) -> Result<Self> {
        let host: String = opening.fields.get("host")?;
        let next = format!(
            "Start Docker on the agent's machine, or name its socket with `bb-box backend set {} \
             --field host=unix://<path>`. For another machine's Docker, add that machine as a host.",
            opening.id
        );
        if !host.starts_with("unix:///") {
            return Err(
                Failure::refused(format!("{host:?} is not a Unix socket's address"), next).into()
            );
        }
        let reach = async {
            let api = bollard::Docker::connect_with_unix(
                &host,
                CALL_SECONDS,
                bollard::API_DEFAULT_VERSION,
            )?;
            let api = api.negotiate_version().await?;
            Ok::<_, Error>((api.info().await?, api))
        };
        let (info, api) = reach.await.map_err(|error| {
            Failure::later(format!("Docker does not answer at {host:?}: {error}"), &next)
        })?;
        let data_folder = PathBuf::from(info.docker_root_dir.unwrap_or_default());
        if !data_folder.is_dir() {
            let message = format!("Docker's data, in {data_folder:?}, is not on this machine");
            return Err(Failure::refused(message, next).into());
        }
        let memory = u64::try_from(info.mem_total.unwrap_or_default())?;
        let backend = Digest::of(opening.id.as_str());
        Ok(Self {
            patient: api.clone().with_timeout(COPY_DEADLINE),
            api,
            host,
            owner: format!("bb-box-{}-{:.6}", opening.install, backend.as_str()),
            data_folder,
            largest: Size {
                cores: info.ncpu.unwrap_or(1).try_into()?,
                memory_mib: (memory / Bytes::mib(1).0).try_into()?,
                disk_gib: 256,
            },
        })
    }

    /// Docker answers before what it wrote is on the disk.
    pub async fn sync(&self) -> Result<()> {
        let folder = std::fs::File::open(&self.data_folder)?;
        blocking(move || {
            #[cfg(target_os = "linux")]
            rustix::fs::syncfs(&folder)?;
            #[cfg(not(target_os = "linux"))]
            folder.sync_all()?;
            Ok(())
        })
        .await
        .context("cannot flush Docker's data")
    }

    pub fn labels(
        &self,
        more: impl IntoIterator<Item = (&'static str, String)>,
    ) -> Option<HashMap<String, String>> {
        let all = more.into_iter().chain([(OWNER_LABEL, self.owner.clone())]);
        Some(all.map(|(key, value)| (key.to_owned(), value)).collect())
    }

    /// Filters for what has this backend's label, and meets the others too.
    pub fn own_with(&self, others: &[(&str, &str)]) -> Filters {
        let label = format!("{OWNER_LABEL}={}", self.owner);
        let all = others.iter().copied().chain([("label", label.as_str())]);
        Some(all.map(|(key, value)| (key.to_owned(), vec![value.to_owned()])).collect())
    }

    pub async fn containers(&self, filters: &[(&str, &str)]) -> Result<Vec<ContainerSummary>> {
        let options = ListContainersOptions {
            all: true,
            filters: self.own_with(filters),
            ..Default::default()
        };
        self.api.list_containers(Some(options)).await.context("Docker does not list its containers")
    }

    pub async fn remove_container(&self, name: &str) -> Result<()> {
        let options = RemoveContainerOptions { force: true, v: true, link: false };
        let remove = || self.patient.remove_container(name, Some(options.clone()));
        let mut removal = remove().await;
        if matches!(removal, Err(Error::DockerResponseServerError { status_code: 409, .. })) {
            // An earlier agent's call may still be removing it.
            let removed = WaitContainerOptions { condition: "removed".to_owned() };
            let mut wait = self.patient.wait_container(name, Some(removed));
            tokio::time::timeout(Duration::from_secs(CALL_SECONDS), wait.next()).await.ok();
            removal = remove().await;
        }
        if_there(removal).map(drop)
    }

    pub async fn volumes(&self) -> Result<Vec<Volume>> {
        let options = ListVolumesOptions { filters: self.own_with(&[]) };
        Ok(self.api.list_volumes(Some(options)).await?.volumes.unwrap_or_default())
    }

    pub async fn remove_volume(&self, name: &str) -> Result<()> {
        if_there(self.patient.remove_volume(name, None::<RemoveVolumeOptions>).await).map(drop)
    }

    /// The full name of one of this backend's images.
    pub fn image(&self, tag: &str) -> String {
        format!("{}:{tag}", self.owner)
    }

    pub async fn inspect(&self, image: &str) -> Result<Option<ImageInspect>> {
        if_there(self.api.inspect_image(image, None::<InspectImageOptions>).await)
    }

    /// Each of this backend's tags that starts so, with its image.
    pub async fn tags(&self, start: &str) -> Result<Vec<(String, ImageSummary)>> {
        let filters =
            Some([("reference".to_owned(), vec![self.image(&format!("{start}*"))])].into());
        let images =
            self.api.list_images(Some(ListImagesOptions { filters, ..Default::default() }));
        let mut tags = Vec::new();
        for image in images.await? {
            let own = image.repo_tags.iter().filter_map(|name| name.strip_prefix(&self.image("")));
            tags.extend(
                own.filter(|tag| tag.starts_with(start)).map(|tag| (tag.to_owned(), image.clone())),
            );
        }
        Ok(tags)
    }

    pub async fn tag(&self, image: &str, tag: &str) -> Result<()> {
        let options = TagImageOptions { repo: Some(self.owner.clone()), tag: Some(tag.to_owned()) };
        Ok(self.api.tag_image(image, Some(options)).await?)
    }

    /// The image goes with its last tag. Never by force, which would take it from a stopped container.
    pub async fn untag(&self, tag: &str) -> Result<()> {
        let image = self.image(tag);
        if_there(self.patient.remove_image(&image, None::<RemoveImageOptions>, None).await)
            .map(drop)
    }
}
