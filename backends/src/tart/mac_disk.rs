//! Takes the source's identity off a macOS fork's disk before its first boot. macOS cannot be made to
//! hold a login's programs back until a reset inside the VM has run.
//!
//! A clone's containers and volumes have the same names and UUIDs as its source's, and the same names
//! as the Mac's own. So all is chosen by device.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use bb_box_guest::Root;
use bb_box_guest::identity::clean_before_boot;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::tools::Tools;
use super::vm::{DISK, Vm};
use crate::blocking;

pub const CANNOT_ATTACH: &str =
    "its diskutil has no `image attach`, so a fork's disk cannot be cleaned before it boots";

const MOUNT_POINT: &str = "bb-box-data";
const PREFERENCES: &str = "/Library/Preferences/SystemConfiguration/preferences.plist";

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Attached {
    image_path: Option<PathBuf>,
    #[serde(default)]
    system_entities: Vec<Entity>,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Entity {
    dev_entry: String,
}

#[derive(Deserialize)]
struct AllAttached {
    images: Vec<Attached>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Containers {
    containers: Vec<Container>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Container {
    container_reference: String,
    physical_stores: Vec<Device>,
    #[serde(default)]
    volumes: Vec<Device>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Device {
    device_identifier: String,
    #[serde(default)]
    roles: Vec<String>,
    #[serde(default)]
    locked: bool,
}

#[derive(Deserialize)]
struct Startup {
    #[serde(rename = "APFSContainerReference")]
    container: String,
}

impl Attached {
    fn devices(&self) -> impl Iterator<Item = &str> {
        self.system_entities.iter().map(|entity| entity.dev_entry.trim_start_matches("/dev/"))
    }

    /// The image's own disk is made before those of its containers, and listed first.
    fn whole_disk(&self) -> Option<&str> {
        self.devices()
            .find(|device| device.strip_prefix("disk").is_some_and(|number| !number.contains('s')))
    }
}

async fn ask<T: DeserializeOwned>(tools: &Tools, program: &str, arguments: &[&str]) -> Result<T> {
    let answer = tools.run(program, arguments).await?;
    plist::from_bytes(answer.as_bytes()).with_context(|| format!("cannot read what {program} said"))
}

fn text(path: &Path) -> Result<&str> {
    path.to_str().with_context(|| format!("{} is not UTF-8", path.display()))
}

/// Of the VM's disk, in bytes. Versions of `diskutil` give it in one of two places.
pub async fn capacity(tools: &Tools, vm: &Vm) -> Result<u64> {
    let disk = vm.file(DISK);
    let info: plist::Dictionary =
        ask(tools, "diskutil", &["image", "info", "--plist", text(&disk)?]).await?;
    let total = info.get("Size Info").and_then(|sizes| sizes.as_dictionary()?.get("Total Bytes"));
    let bytes = total.or(info.get("Size")).and_then(plist::Value::as_unsigned_integer);
    bytes.context("diskutil did not give the disk's size")
}

pub async fn can_attach(tools: &Tools) -> bool {
    let help = tools.run("diskutil", &["image", "attach", "--help"]).await;
    help.is_ok_and(|help| help.contains("--noMount"))
}

/// The disk is ejected however this ends.
pub async fn clean(tools: &Tools, fork: &Vm) -> Result<()> {
    let cleaned = attach_and_clean(tools, fork).await;
    let ejected = eject_if_attached(tools, fork).await;
    cleaned.and(ejected)
}

async fn attach_and_clean(tools: &Tools, fork: &Vm) -> Result<()> {
    let (disk, mount_point) = (fork.file(DISK), fork.file(MOUNT_POINT));
    let attached: Attached =
        ask(tools, "diskutil", &["image", "attach", "--noMount", "--plist", text(&disk)?]).await?;
    let (all, startup) = tokio::try_join!(
        ask::<Containers>(tools, "diskutil", &["apfs", "list", "-plist"]),
        ask::<Startup>(tools, "diskutil", &["info", "-plist", "/"]),
    )?;
    let volume = data_volume(&attached, &all.containers, &startup.container)?;
    std::fs::create_dir(&mount_point)?;
    tools
        .run("diskutil", &["mount", "nobrowse", "-mountPoint", text(&mount_point)?, volume])
        .await?;
    blocking(move || remove_identity(&Root::of_macos_volume(&mount_point)?)).await?;
    tools.run("diskutil", &["unmount", volume]).await?;
    eject(tools, &attached).await
}

fn data_volume<'a>(
    attached: &Attached,
    containers: &'a [Container],
    startup: &str,
) -> Result<&'a str> {
    let is_in_image =
        |store: &Device| attached.devices().any(|device| device == store.device_identifier);
    let own = containers.iter().filter(|container| {
        !container.physical_stores.is_empty() && container.physical_stores.iter().all(is_in_image)
    });
    ensure!(
        own.clone().all(|container| container.container_reference != startup),
        "diskutil names the Mac's own container, {startup}, as the fork's"
    );
    let volumes = own.flat_map(|container| &container.volumes);
    match volumes
        .filter(|volume| volume.roles.iter().any(|role| role == "Data"))
        .collect::<Vec<_>>()[..]
    {
        [one] if one.locked => bail!("its Data volume is locked by FileVault"),
        [one] => Ok(&one.device_identifier),
        ref found => bail!("it has {} Data volumes, not one", found.len()),
    }
}

fn remove_identity(root: &Root) -> Result<()> {
    ensure!(root.exists("/Users")? && root.exists("/etc")?, "its Data volume holds no macOS");
    clean_before_boot(root)?;

    let Some(preferences) = root.read(PREFERENCES)? else { return Ok(()) };
    let mut preferences: plist::Value = plist::from_bytes(&preferences).context(PREFERENCES)?;
    for (path, key) in [
        (&["System", "System"][..], "ComputerName"),
        (&["System", "System"], "HostName"),
        (&["System", "Network", "HostNames"], "LocalHostName"),
    ] {
        let section = path
            .iter()
            .try_fold(&mut preferences, |value, name| value.as_dictionary_mut()?.get_mut(name));
        section.and_then(plist::Value::as_dictionary_mut).map(|section| section.remove(key));
    }
    let mut nameless = Vec::new();
    preferences.to_writer_xml(&mut nameless)?;
    root.overwrite(PREFERENCES, &nameless)
}

async fn eject(tools: &Tools, attached: &Attached) -> Result<()> {
    let disk = attached.whole_disk().context("diskutil named no disk for the image")?;
    if tools.run("diskutil", &["eject", disk]).await.is_err() {
        // Spotlight or a virus scanner may have a file open.
        tools.run("hdiutil", &["detach", "-force", disk]).await?;
    }
    Ok(())
}

/// Finds the disk by its image, as a device noted before a crash may by now be another disk.
pub async fn eject_if_attached(tools: &Tools, vm: &Vm) -> Result<()> {
    let all: AllAttached = ask(tools, "hdiutil", &["info", "-plist"]).await?;
    for attached in all.images.iter().filter(|attached| attached.image_path == Some(vm.file(DISK)))
    {
        eject(tools, attached).await.context("the fork's disk is still attached")?;
    }
    // This fails for a folder that a volume is still mounted on.
    let removed = std::fs::remove_dir(vm.file(MOUNT_POINT));
    bb_box_protocol::host::home::if_present(removed)
        .map(drop)
        .context("the fork's disk is still mounted")
}
