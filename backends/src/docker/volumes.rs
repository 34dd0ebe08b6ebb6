//! The volumes that hold boxes' own Docker data and snapshots' extras, which a commit leaves out.

use std::path::PathBuf;

use anyhow::{Result, bail};
use bb_box_protocol::model::SnapshotId;
use bollard::errors::Error;
use bollard::models::{
    ContainerCreateBody, HostConfig, Mount, MountType, MountVolumeOptions, VolumeCreateRequest,
};
use bollard::query_parameters::{CreateContainerOptions, LogsOptions};
use futures_util::{StreamExt, TryStreamExt};

use super::Docker;
use crate::Progress;
use crate::guest_client::clip;

pub const DOCKER_DATA: &str = "/var/lib/docker";

/// A guest's container and volume, and a snapshot's volume, are all named so.
pub fn named(owner: impl std::fmt::Display) -> String {
    format!("bb-box-{owner}")
}

/// Starts the owner of the volume that holds a snapshot's extras.
pub const EXTRAS: &str = "extras-";

pub fn extras_of(id: &SnapshotId) -> String {
    format!("{EXTRAS}{id}")
}

/// A passing container that works for a guest or a snapshot.
pub fn helper_of(owner: impl std::fmt::Display) -> String {
    format!("bb-box-helper-{owner}")
}

pub fn mount(volume: String, at: &str, read_only: bool) -> Mount {
    Mount {
        typ: Some(MountType::VOLUME),
        source: Some(volume),
        target: Some(at.to_owned()),
        read_only: Some(read_only),
        volume_options: Some(MountVolumeOptions { no_copy: Some(true), ..Default::default() }),
        ..Default::default()
    }
}

impl Docker {
    /// Makes an empty volume, in place of what an earlier attempt left. Returns its folder.
    pub(super) async fn new_volume(
        &self,
        owner: &str,
        label: Option<(&'static str, String)>,
    ) -> Result<PathBuf> {
        self.remove_volume(owner).await?;
        let (name, labels) = (Some(named(owner)), self.engine.labels(label));
        let request = VolumeCreateRequest { name, labels, ..Default::default() };
        Ok(self.engine.api.create_volume(request).await?.mountpoint.into())
    }

    pub(super) async fn remove_volume(&self, owner: &str) -> Result<()> {
        self.engine.remove_container(&helper_of(owner)).await?;
        self.engine.remove_volume(&named(owner)).await
    }

    /// Docker's archive calls drop the attributes by which overlay2 hides a deleted folder, so `cp`
    /// does this. It is the `cp` of the image for new boxes, which no box has been able to change.
    pub(super) async fn copy_volume(
        &self,
        from: &str,
        to: &str,
        image: &str,
        progress: &Progress,
    ) -> Result<()> {
        progress.send_replace("Copying the box's Docker data".to_owned());
        // Docker would make a missing volume, and the copy would be empty.
        self.engine.api.inspect_volume(&named(from)).await?;
        let copy = "cp --archive --preserve=xattr --reflink=auto /from/. /to";
        let body = ContainerCreateBody {
            host_config: Some(HostConfig {
                mounts: Some(vec![
                    mount(named(from), "/from", true),
                    mount(named(to), "/to", false),
                ]),
                // Only with this are those attributes seen.
                cap_add: Some(vec!["SYS_ADMIN".to_owned()]),
                network_mode: Some("none".to_owned()),
                ..Default::default()
            }),
            ..self.container_body(image, copy.split(' '))
        };
        let (api, helper) = (&self.engine.patient, helper_of(to));
        let options = CreateContainerOptions { name: Some(helper.clone()), ..Default::default() };
        api.create_container(Some(options), body).await?;
        api.start_container(&helper, None).await?;
        match api.wait_container(&helper, None).try_next().await {
            Ok(Some(_)) => self.engine.remove_container(&helper).await,
            Ok(None) => bail!("Docker did not say how the copy ended"),
            Err(Error::DockerContainerWaitError { .. }) => {
                let options = LogsOptions { stderr: true, ..Default::default() };
                let line = api.logs(&helper, Some(options)).next().await.and_then(Result::ok);
                let why = line.map(|line| clip(line.to_string().trim())).unwrap_or_default();
                bail!("the box's Docker data could not be copied: {why}")
            }
            Err(error) => Err(error.into()),
        }
    }
}
