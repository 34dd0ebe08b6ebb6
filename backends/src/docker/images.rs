//! The images that containers are made from.

use anyhow::{Context, Result};
use bb_box_protocol::model::{BaseImage, Failure, SnapshotId};
use bollard::query_parameters::{CreateContainerOptions, CreateImageOptions};
use futures_util::{Stream, TryStreamExt};
use tokio_util::bytes::Bytes;
use tokio_util::io::ReaderStream;

use super::Docker;
use super::engine::OWNER_LABEL;
use super::volumes::helper_of;
use crate::replace::GuestName;
use crate::{Progress, blocking, standard_image};

const STANDARD: &str = "standard";

/// Each take after a restore adds a layer, and Docker allows 125.
const LAYER_LIMIT: usize = 100;

pub fn flat_tag(id: &SnapshotId) -> String {
    format!("flat-{id}")
}

impl Docker {
    /// `Ok(false)` if the standard image has yet to be built.
    pub(super) async fn has_base_image(&self) -> Result<bool> {
        let Some(name) = &self.image else {
            let is_built = self.engine.inspect(&self.engine.image(STANDARD)).await?.is_some();
            if !is_built && !crate::program::is_installed("mmdebstrap") {
                return Err(Failure::refused(
                    "the host lacks mmdebstrap, which builds the standard image",
                    "Install it, or name an image in the backend's field linux-image.",
                )
                .into());
            }
            return Ok(is_built);
        };
        let next = "Pull or build one on the host, and name it in the backend's field linux-image.";
        let missing = || Failure::refused(format!("Docker has no image {name:?}"), next);
        let config = self.engine.inspect(name).await?.ok_or_else(missing)?.config;
        match config.and_then(|config| config.volumes?.pop()) {
            Some(volume) => {
                let message = format!(
                    "the image {name:?} declares the volume {volume}, which snapshots would leave out"
                );
                Err(Failure::refused(message, "Use an image without a VOLUME.").into())
            }
            None => Ok(true),
        }
    }

    /// `None` while the image that the backend names is not there.
    pub(super) async fn describe_base(&self) -> Result<Option<BaseImage>> {
        let Some(name) = &self.image else {
            return Ok(Some(BaseImage::bare(STANDARD)));
        };
        Ok(self.engine.inspect(name).await?.and_then(|image| image.id).map(BaseImage::given))
    }

    /// The image for new boxes.
    pub(super) async fn base_image(&self, progress: &Progress) -> Result<String> {
        if !self.has_base_image().await? {
            progress.send_replace("Preparing the image, which happens once".to_owned());
            let _preparing = self.preparing.lock().await;
            if !self.has_base_image().await? {
                self.build_standard_image(progress.clone()).await?;
            }
        }
        Ok(self.image.clone().unwrap_or_else(|| self.engine.image(STANDARD)))
    }

    async fn build_standard_image(&self, progress: Progress) -> Result<()> {
        let archive = self.program_folder.with_file_name("standard.tar");
        let target = archive.clone();
        let built = async {
            blocking(move || standard_image::build(&target, &[], &progress)).await?;
            let file = tokio::fs::File::open(&archive).await?;
            self.import(ReaderStream::with_capacity(file, 1 << 20), STANDARD).await
        };
        let built = built.await;
        bb_box_protocol::host::home::if_present(tokio::fs::remove_file(archive).await)?;
        built
    }

    /// The snapshot's own image, or near Docker's limit a copy of it in one layer.
    pub(super) async fn shallow_image(
        &self,
        id: &SnapshotId,
        layers: usize,
        guest: &GuestName,
        progress: &Progress,
    ) -> Result<String> {
        let deep = self.engine.image(id.as_str());
        if layers < LAYER_LIMIT {
            return Ok(deep);
        }
        progress.send_replace("Merging the snapshot's layers".to_owned());
        let _preparing = self.preparing.lock().await;
        let flat = self.engine.image(&flat_tag(id));
        if self.engine.inspect(&flat).await?.is_none() {
            let helper = helper_of(guest);
            self.engine.remove_container(&helper).await?;
            let options =
                CreateContainerOptions { name: Some(helper.clone()), ..Default::default() };
            self.engine
                .api
                .create_container(Some(options), self.container_body(&deep, ["true"]))
                .await?;
            let files =
                self.engine.patient.export_container(&helper).map_err(std::io::Error::other);
            self.import(files, &flat_tag(id)).await.context("its layers could not be merged")?;
            self.engine.remove_container(&helper).await?;
        }
        Ok(flat)
    }

    async fn import(
        &self,
        tar: impl Stream<Item = std::io::Result<Bytes>> + Send + 'static,
        tag: &str,
    ) -> Result<()> {
        let options = CreateImageOptions {
            from_src: Some("-".to_owned()),
            repo: Some(self.engine.owner.clone()),
            tag: Some(tag.to_owned()),
            changes: vec![format!("LABEL {OWNER_LABEL}={}", self.engine.owner)],
            ..Default::default()
        };
        let steps = self.engine.patient.create_image(
            Some(options),
            Some(bollard::body_try_stream(tar)),
            None,
        );
        steps.try_for_each(|_| std::future::ready(Ok(()))).await?;
        self.engine.sync().await
    }
}
