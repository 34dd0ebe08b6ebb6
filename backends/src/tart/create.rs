//! Makes a VM from an image or from a snapshot. It is made under another name, and takes the box's
//! only when it is whole: `tart clone` would replace a VM of that name without asking.

use anyhow::{Context, Result, ensure};
use bb_box_protocol::model::{BoxLabel, Bytes, Failure, Size, SnapshotId};
use bb_box_protocol::wire::command::Source;
use serde::Deserialize;

use super::note::Note;
use super::store::Turn;
use super::vm::{Os, STATE, Vm};
use super::{Image, Mac, files, mac_disk};
use crate::{Progress, blocking};

/// Tart counts disks in these.
const GB: u64 = 1_000_000_000;

/// The part of `tart get` that we read.
#[derive(Deserialize)]
struct Described {
    #[serde(rename = "CPU")]
    cores: u32,
    #[serde(rename = "Memory")]
    memory_mib: u32,
    #[serde(rename = "Disk")]
    disk_gb: Option<u64>,
}

impl Mac {
    pub(super) async fn create(
        &self,
        turn: &Turn,
        label: &BoxLabel,
        source: &Source,
        progress: &Progress,
    ) -> Result<()> {
        if self.store.find(&label.id)?.is_some() {
            return Ok(());
        }
        let vm = self.store.vm(&label.id);
        ensure!(
            !vm.folder.exists(),
            "the Mac has a VM named {} that is not this backend's",
            vm.name
        );
        if let Source::Snapshot(id) = source {
            return self.make(turn, self.copy_snapshot(turn, label, id, progress)).await;
        }
        let image = self.images.iter().find(|image| image.os.kind() == label.kind);
        let image =
            image.with_context(|| format!("the backend has no image for {}", label.kind))?;
        self.make(turn, async {
            if let Some(note) = self.claim_warm(image, label).await? {
                return Ok(note);
            }
            progress.send_replace(format!("Cloning {}", image.name));
            self.copy_image(turn, label, image).await
        })
        .await?;
        self.restock_for(image.os, label.size);
        Ok(())
    }

    /// `fill` makes the unfinished VM's files and returns its note. A failure leaves nothing.
    pub(super) async fn make(
        &self,
        turn: &Turn,
        fill: impl Future<Output = Result<Note>>,
    ) -> Result<()> {
        self.discard_unfinished(turn).await?;
        let (new, vm) = (self.store.unfinished_vm(&turn.id), self.store.vm(&turn.id));
        match fill.await {
            Ok(note) => {
                new.commit(&note).await?;
                blocking(move || files::publish(&new.folder, &vm.folder)).await
            }
            Err(error) => {
                // If its disk is still attached, the release that follows tries again.
                self.discard_unfinished(turn).await.ok();
                Err(error)
            }
        }
    }

    pub(super) async fn discard_unfinished(&self, turn: &Turn) -> Result<()> {
        let new = self.store.unfinished_vm(&turn.id);
        if !new.folder.exists() {
            return Ok(());
        }
        mac_disk::eject_if_attached(&self.tools, &new).await?;
        self.cut_power(turn, &new).await?;
        self.with_store(move |store| store.delete(&new.folder)).await
    }

    pub(super) async fn copy_image(
        &self,
        turn: &Turn,
        label: &BoxLabel,
        image: &Image,
    ) -> Result<Note> {
        let (name, new) = (&image.name, &self.store.unfinished_vm(&turn.id));
        if self.store.named(name).is_up()? {
            let message = format!("the image {name} is running, so a clone of it would be torn");
            return Err(Failure::later(message, "Shut it down, then try again.").into());
        }
        self.tools.change(turn, &["clone", "--", name, &new.name]).await?;
        let unfit = || format!("the image {name} cannot be used for {}", label.kind);
        new.require_plain_disk().with_context(unfit)?;
        ensure!(new.config()?.os == image.os, "{}: it has another system", unfit());
        // The clone of a suspended image has its memory, which is of no use under a new MAC address.
        files::remove_file(&new.file(STATE))?;
        let size = self.set_size(turn, new, label.size, renewals(image.os)).await?;
        Ok(Note {
            is_new: true,
            ..Note::new(&self.store.backend, BoxLabel { size, ..label.clone() })
        })
    }

    async fn copy_snapshot(
        &self,
        turn: &Turn,
        label: &BoxLabel,
        id: &SnapshotId,
        progress: &Progress,
    ) -> Result<Note> {
        let new = &self.store.unfinished_vm(&turn.id);
        let (id, fork) = (id.clone(), new.clone());
        self.with_store(move |store| {
            store.snapshot(&id)?;
            store.require_room()?;
            store.copy(&id).clone_into(&fork, false)?;
            files::flush(&fork.folder)
        })
        .await?;
        let source = new.config()?;
        let size = self.set_size(turn, new, label.size, renewals(source.os)).await?;
        ensure!(
            new.config()?.mac_address != source.mac_address,
            "Tart gave the fork no new MAC address"
        );
        if source.os == Os::Darwin {
            progress.send_replace("Taking its source's identity off the fork's disk".to_owned());
            mac_disk::clean(&self.tools, new)
                .await
                .context("the fork's disk could not be cleaned")?;
        }
        Ok(Note::new(&self.store.backend, BoxLabel { size, ..label.clone() }))
    }

    /// Returns the size as it reads back. A disk that is larger already stays so.
    pub(super) async fn set_size(
        &self,
        turn: &Turn,
        vm: &Vm,
        size: Size,
        more: &[&str],
    ) -> Result<Size> {
        vm.config()?.require_enough(size)?;
        let (cores, memory) = (size.cores.to_string(), size.memory_mib.to_string());
        let mut arguments = vec!["set", &vm.name, "--cpu", &cores, "--memory", &memory];
        let disk = size.disk().0.div_ceil(GB).to_string();
        if self.size_of(vm).await?.disk_gib < size.disk_gib {
            arguments.extend(["--disk-size", &disk]);
        }
        self.tools.change(turn, &[&arguments, more].concat()).await?;
        self.size_of(vm).await
    }

    async fn size_of(&self, vm: &Vm) -> Result<Size> {
        let json = self.tools.run("tart", &["get", &vm.name, "--format", "json"]).await?;
        let Described { cores, memory_mib, disk_gb } =
            serde_json::from_str(&json).context("cannot read what tart get said")?;
        // Of an ASIF disk, Tart gives the file's length or nothing.
        let is_asif = vm.config()?.disk_format.is_some_and(|format| format == "asif");
        let bytes = match disk_gb.filter(|_| !is_asif) {
            Some(count) => count.saturating_mul(GB),
            None => mac_disk::capacity(&self.tools, vm).await?,
        };
        Ok(Size { cores, memory_mib, disk_gib: (bytes / Bytes::gib(1).0).try_into()? })
    }
}

fn renewals(os: Os) -> &'static [&'static str] {
    match os {
        Os::Darwin => &["--random-mac", "--random-serial"],
        Os::Linux => &["--random-mac"],
    }
}
