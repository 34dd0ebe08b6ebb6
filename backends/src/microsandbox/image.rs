//! The image of new boxes. None is ever removed, as a snapshot only refers to its image.

use std::fs::File;
use std::io::{Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Context, Result};
use bb_box_protocol::model::{BaseImage, Digest};
use serde_json::json;
use sha2::{Digest as _, Sha256};

use super::Microsandbox;
use super::settings::Image;
use crate::{Progress, blocking, standard_image};

impl Microsandbox {
    /// `None` while an archive cannot be read.
    pub(super) fn describe_base(&self) -> Option<BaseImage> {
        match &self.settings.image {
            Image::Named(name) => Some(BaseImage::given(name.clone())),
            Image::Archive(path) => tag_of(path).ok().map(BaseImage::given),
            Image::Standard => Some(BaseImage::bare("standard")),
        }
    }

    /// Returns its name, and whether `msb` may pull it.
    pub(super) async fn image(&self, progress: &Progress) -> Result<(String, &'static str)> {
        let archive = match &self.settings.image {
            Image::Named(name) => return Ok((name.clone(), "--pull=if-missing")),
            Image::Archive(path) => Some(path.clone()),
            Image::Standard => None,
        };
        let name = format!(
            "localhost/bb-box:{}",
            archive.as_deref().map_or(Ok("standard".to_owned()), tag_of)?
        );
        let _one_at_a_time = self.preparing.lock().await;
        if self.msb.attempt(&["image", "inspect", &name]).await?.is_err() {
            progress.send_replace("Preparing the image, which happens once".to_owned());
            let scratch = self.msb.home.join("bb-box-import");
            let (rootfs, packed) = (scratch.join("root.tar"), scratch.join("image.tar"));
            let (target, tag, progress) = (packed.clone(), name.clone(), progress.clone());
            std::fs::remove_dir_all(&scratch).ok();
            std::fs::create_dir(&scratch)?;
            let loaded = async {
                let pack = move || {
                    if archive.is_none() {
                        standard_image::build(&rootfs, &[], &progress)?;
                    }
                    pack(&archive.unwrap_or(rootfs), &tag, &target)
                };
                blocking(pack).await?;
                self.msb.run(&["load", "--input", &packed.to_string_lossy()]).await
            };
            let loaded = loaded.await;
            std::fs::remove_dir_all(&scratch)?;
            loaded.context("the image cannot be imported")?;
        }
        Ok((name, "--pull=never"))
    }
}

/// Changes with the file.
fn tag_of(archive: &Path) -> Result<String> {
    let file = archive.metadata().with_context(|| format!("cannot read {}", archive.display()))?;
    let digest =
        Digest::of(format!("{archive:?} {} {} {}", file.size(), file.mtime(), file.mtime_nsec()));
    Ok(format!("{:.16}", digest.as_str()))
}

/// Wraps a root filesystem as the one layer of an archive like that of `docker save`.
fn pack(rootfs: &Path, name: &str, target: &Path) -> Result<()> {
    let (mut file, mut hash, mut buffer) = (File::open(rootfs)?, Sha256::new(), vec![0; 1 << 20]);
    while let count @ 1.. = file.read(&mut buffer)? {
        hash.update(&buffer[..count]);
    }
    let config = json!({
        "architecture": if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" },
        "os": "linux",
        "config": { "Env": ["PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"] },
        "rootfs": { "type": "layers", "diff_ids": [format!("sha256:{}", hex::encode(hash.finalize()))] },
    });
    let manifest =
        json!([{ "Config": "config.json", "RepoTags": [name], "Layers": ["layer.tar"] }]);
    let mut archive = tar::Builder::new(File::create(target)?);
    for (path, text) in
        [("config.json", config.to_string()), ("manifest.json", manifest.to_string())]
    {
        let mut header = tar::Header::new_gnu();
        header.set_size(text.len() as u64);
        header.set_mode(0o644);
        archive.append_data(&mut header, path, text.as_bytes())?;
    }
    archive.sparse(false);
    archive.append_path_with_name(rootfs, "layer.tar")?;
    Ok(archive.into_inner()?.flush()?)
}
