//! Which microVMs are this install's, and making and deleting them.
//!
//! `msb` boots a microVM as it makes it, with no labels after a restore. So its name says whose it is,
//! and its label is given last and marks it as whole. Nothing of the box's starts by itself meanwhile.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use async_trait::async_trait;
use bb_box_protocol::host::stored;
use bb_box_protocol::model::{BoxId, BoxLabel, Failure, Size};
use bb_box_protocol::wire::command::Source;
use futures_util::{StreamExt, TryStreamExt};
use serde::Deserialize;

use super::{LABEL, Microsandbox};
use crate::Progress;
use crate::inside::Inside;
use crate::notes::BootMark;
use crate::replace::{self, Found, GuestName, Replaceable};

pub const DOCKER_DATA: &str = "/var/lib/docker";
const INSPECTED_AT_ONCE: usize = 8;

#[derive(Deserialize)]
struct Listed {
    name: String,
}

#[derive(Deserialize)]
pub struct Sandbox {
    pub name: String,
    pub status: String,
    pub config: Config,
}

#[derive(Deserialize)]
pub struct Config {
    labels: BTreeMap<String, String>,
    pub resources: Resources,
    pub mounts: Vec<Mount>,
}

#[derive(Deserialize)]
pub struct Resources {
    pub cpus: u32,
    pub memory_mib: u32,
}

#[derive(Deserialize)]
pub struct Mount {
    pub guest: String,
    pub r#type: String,
}

impl Sandbox {
    pub fn runs(&self) -> bool {
        !["Stopped", "Crashed", "Created"].contains(&&*self.status)
    }

    pub fn label(&self) -> Result<BoxLabel> {
        stored::decode(self.config.labels.get(LABEL).context("it has no label")?)
    }
}

pub fn size_flags(size: Size) -> [String; 2] {
    [format!("--cpus={}", size.cores), format!("--memory={}M", size.memory_mib)]
}

impl Microsandbox {
    pub(super) async fn guests_where(
        &self,
        is_wanted: impl Fn(&GuestName) -> bool,
    ) -> Result<Vec<Found<Sandbox>>> {
        let listed: Vec<Listed> = self.msb.json(&["list"]).await?.unwrap_or_default();
        let names =
            listed.iter().filter_map(|one| one.name.strip_prefix(&self.prefix)?.parse().ok());
        let names: Vec<GuestName> = names.filter(is_wanted).collect();
        let inspect = |name: GuestName| async move {
            let sandbox: Option<Sandbox> =
                self.msb.json(&["inspect", &self.sandbox_name(&name)]).await?;
            anyhow::Ok(sandbox.map(|guest| Found {
                name,
                complete: guest.config.labels.contains_key(LABEL),
                guest,
            }))
        };
        let found: Vec<_> = futures_util::stream::iter(names)
            .map(inspect)
            .buffered(INSPECTED_AT_ONCE)
            .try_collect()
            .await?;
        Ok(found.into_iter().flatten().collect())
    }

    pub(super) async fn guest(&self, id: &BoxId) -> Result<Found<Sandbox>> {
        let gone = || Failure::not_found("msb has no microVM of the box", "Run `bb-box sweep`.");
        Ok(replace::current(self, id).await?.ok_or_else(gone)?)
    }

    fn sandbox_name(&self, name: &GuestName) -> String {
        format!("{}{name}", self.prefix)
    }

    pub(super) fn boot_mark(&self, sandbox: &Sandbox) -> BootMark {
        let file =
            self.msb.home.join("sandboxes").join(&sandbox.name).join("runtime/runtime-boot-id");
        std::fs::read_to_string(file).unwrap_or_default()
    }

    pub(super) async fn run_with(&self, words: &[&str], flags: &[String]) -> Result<()> {
        let all: Vec<_> = words.iter().copied().chain(flags.iter().map(String::as_str)).collect();
        self.msb.run(&all).await.map(drop)
    }

    /// Gives it the label and the identity value, along with any other changes.
    pub(super) async fn modify(
        &self,
        sandbox: &str,
        label: &BoxLabel,
        mut flags: Vec<String>,
    ) -> Result<()> {
        flags.push(format!("--label={LABEL}={}", stored::encode(label)?));
        flags.push(format!("--env=BBBOX_IDENTITY={}", label.id));
        self.run_with(&["modify", sandbox], &flags).await
    }

    async fn discard(&self, sandbox: &str) -> Result<()> {
        self.msb.run_if_present(&["remove", "--force", sandbox]).await.map(drop)
    }
}

#[async_trait]
impl Replaceable for Microsandbox {
    type Guest = Sandbox;

    async fn guests_of(&self, id: &BoxId) -> Result<Vec<Found<Sandbox>>> {
        self.guests_where(|name| name.id == *id).await
    }

    async fn make(
        &self,
        name: &GuestName,
        label: &BoxLabel,
        source: &Source,
        progress: &Progress,
    ) -> Result<()> {
        let sandbox = self.sandbox_name(name);
        // An attempt that failed leaves the name taken.
        self.discard(&sandbox).await?;
        let mut flags = vec![format!("--name={sandbox}")];
        flags.extend(size_flags(label.size).into_iter().chain(self.settings.network_flags.clone()));
        let (root_disk, mut changes) =
            (format!("--root-disk={}G", label.size.disk_gib), Vec::new());
        match source {
            Source::StandardImage => {
                let (image, pull) = self.image(progress).await?;
                let docker = self.settings.docker_disk_gib;
                flags.extend(
                    docker.map(|gib| format!("--mount-owned={DOCKER_DATA}:kind=disk,size={gib}G")),
                );
                flags.extend([root_disk, "--".to_owned(), image]);
                self.run_with(&["create", pull, "--tmpfs=/run"], &flags).await?;
                Inside::new(&self.program, &self.msb.exec(&sandbox)).add_box_user().await?;
            }
            Source::Snapshot(id) => {
                let saved = self.saved(id).await?.context("msb no longer has the snapshot")?;
                // A fork must not wake with its source's memory, and the credentials in it.
                let is_fork = saved.group != self.group(&label.id);
                flags.extend((is_fork && saved.holds_memory()).then(|| "--disk-only".to_owned()));
                self.run_with(&["snapshot", "restore", &saved.address()], &flags).await?;
                if label.size.disk_gib > self.describe(&saved, &[])?.label.source.size.disk_gib {
                    self.msb.run(&["stop", "--timeout=30", &sandbox]).await?;
                    changes.extend(["--next-start".to_owned(), root_disk]);
                }
            }
        }
        self.modify(&sandbox, label, changes).await
    }

    async fn remove(&self, found: &Found<Sandbox>) -> Result<()> {
        self.discard(&found.guest.name).await?;
        self.notes.remove(&found.name)
    }
}
