//! What a person chose for this host, kept by its agent.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use bb_box_protocol::model::{Digest, Failure};
use ipnet::Ipv4Net;
use serde::{Deserialize, Serialize};

/// The variables by which a host names its proxies and package mirrors.
const PROXY_VARIABLES: [&str; 3] = ["http_proxy", "https_proxy", "no_proxy"];
const MIRROR_VARIABLES: [&str; 4] =
    ["pip_index_url", "uv_default_index", "npm_config_registry", "goproxy"];

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Settings {
    /// The agent runs only backends that are added.
    pub no_local: bool,
    /// A folder on the person's own btrfs filesystem, in place of a pool file.
    pub pool: Option<PathBuf>,
    pub image_archive: Option<ImageArchive>,
    pub allowed: Vec<Ipv4Net>,
    /// By lower-case variable name.
    pub proxies: Vec<(String, String)>,
    pub mirrors: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ImageArchive {
    pub path: PathBuf,
    /// Changes with the file, and names the imported image.
    pub key: String,
}

// The settings that `up` takes. Each lasts until it is given again.
#[derive(Clone, Debug, Default, clap::Args, Serialize, Deserialize)]
pub struct SettingsChange {
    /// Run no boxes on this machine itself, only on backends that you add. First start only.
    #[arg(long, conflicts_with_all = ["pool", "image_archive", "allow"])]
    pub no_local: bool,
    /// Keep boxes in this folder of a btrfs filesystem, not in a pool file. First start only.
    #[arg(long, value_name = "FOLDER")]
    pub pool: Option<PathBuf>,
    /// Make new boxes from this tar archive of a root filesystem, not from the standard image.
    #[arg(long, value_name = "FILE")]
    pub image_archive: Option<PathBuf>,
    /// Let boxes reach these private IPv4 ranges, such as 192.168.1.20/32. With no range, none.
    #[arg(long, value_name = "RANGE", num_args = 0.., value_delimiter = ',')]
    pub allow: Option<Vec<Ipv4Net>>,
    /// The caller's own variables, which sudo would not pass on.
    #[arg(skip)]
    variables: Vec<(String, String)>,
}

impl SettingsChange {
    pub fn is_empty(&self) -> bool {
        !self.no_local
            && self.pool.is_none()
            && self.image_archive.is_none()
            && self.allow.is_none()
    }

    /// Adds what only the calling process knows: its folder and its variables.
    pub fn resolved(self) -> Result<Self> {
        let find = |path: PathBuf| {
            path.canonicalize().map_err(|error| {
                Failure::refused(
                    format!("cannot find {}: {error}", path.display()),
                    "Check the path.",
                )
            })
        };
        let value = |name: &str| {
            [name.to_owned(), name.to_uppercase()]
                .into_iter()
                .find_map(|name| std::env::var(name).ok())
        };
        let names = PROXY_VARIABLES.iter().chain(&MIRROR_VARIABLES);
        Ok(Self {
            no_local: self.no_local,
            pool: self.pool.map(find).transpose()?,
            image_archive: self.image_archive.map(find).transpose()?,
            allow: self.allow,
            variables: names
                .filter_map(|name| {
                    Some(((*name).to_owned(), value(name).filter(|text| !text.is_empty())?))
                })
                .collect(),
        })
    }

    /// `before` is `None` until the host has a pool.
    pub fn apply(self, before: Option<Settings>) -> Result<Settings> {
        // Any setting of the `local` backend turns it on.
        let stays_off = before.as_ref().is_some_and(|before| before.no_local) && self.is_empty();
        let before = before.filter(|before| !before.no_local);
        if self.no_local && before.is_some() {
            let next = "Stop new boxes there with `bb-box backend set local --off`.";
            return Err(Failure::refused("this home already has a pool", next).into());
        }
        if before.as_ref().is_some_and(|before| self.pool.is_some() && self.pool != before.pool) {
            let next = "Leave out --pool, or use another BB_BOX_HOME.";
            return Err(
                Failure::refused("this home already has a pool somewhere else", next).into()
            );
        }
        let before = before.unwrap_or_default();
        let (proxies, mirrors): (Vec<_>, Vec<_>) = self
            .variables
            .into_iter()
            .partition(|(name, _)| PROXY_VARIABLES.contains(&name.as_str()));
        Ok(Settings {
            no_local: self.no_local || stays_off || !cfg!(target_os = "linux"),
            pool: self.pool.or(before.pool),
            image_archive: self
                .image_archive
                .as_deref()
                .map(ImageArchive::at)
                .transpose()?
                .or(before.image_archive),
            allowed: self.allow.unwrap_or(before.allowed),
            proxies,
            mirrors: mirrors.into_iter().map(|(_, url)| url).collect(),
        })
    }
}

impl ImageArchive {
    fn at(path: &Path) -> Result<Self> {
        let file = path.metadata().with_context(|| format!("cannot read {}", path.display()))?;
        if !file.is_file() {
            return Err(Failure::refused(
                format!("{} is not a file", path.display()),
                "Give a tar archive of a root filesystem.",
            )
            .into());
        }
        let digest =
            Digest::of(format!("{path:?} {} {} {}", file.size(), file.mtime(), file.mtime_nsec()));
        Ok(Self { path: path.to_owned(), key: digest.as_str().chars().take(16).collect() })
    }
}
