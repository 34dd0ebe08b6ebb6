//! Warm guests: VMs that were cloned and booted ahead, then suspended or shut down. They are no boxes
//! yet and use no memory. An acquire of the same size takes one, and spares macOS its first boot.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use bb_box_protocol::model::{BoxId, BoxLabel, Owner, Size};
use jiff::{SignedDuration, Timestamp};
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::note::{Note, Platform, Wanted, Warmth};
use super::vm::{Os, Vm};
use super::{Image, Mac, files, limit};
use crate::blocking;

/// Nothing tells of a new image, Tart or free place, so they are looked for this often.
const ROUND: Duration = Duration::from_mins(3);

pub struct Stock {
    max_age: SignedDuration,
    /// The size that each kind was last asked for in.
    sizes: Mutex<BTreeMap<&'static str, Size>>,
    taken: Notify,
}

impl Stock {
    pub fn new(max_hours: i64) -> Self {
        Self {
            max_age: SignedDuration::from_hours(max_hours),
            sizes: Mutex::default(),
            taken: Notify::new(),
        }
    }
}

impl Mac {
    /// Clears up after an earlier agent, then keeps the stock for as long as the backend is open.
    pub(super) async fn tend(self: Arc<Self>) {
        if let Err(error) = self.clear_up().await {
            tracing::warn!("could not clear up Tart's folders: {error:#}");
        }
        loop {
            if let Err(error) = self.restock().await {
                tracing::warn!("could not keep a Tart VM warm: {error:#}");
            }
            tokio::time::timeout(ROUND, self.stock.taken.notified()).await.ok();
        }
    }

    async fn clear_up(&self) -> Result<()> {
        for id in self.store.ids()? {
            self.discard_if_spare(&id, |warmth| warmth.ready_at.is_none()).await?;
        }
        self.with_store(super::store::Store::empty_trash).await
    }

    /// Deletes a warm VM that `is_unwanted` names, or what is left of a box that has no VM.
    pub(super) async fn discard_if_spare(
        &self,
        id: &BoxId,
        is_unwanted: impl Fn(&Warmth) -> bool,
    ) -> Result<()> {
        let turn = self.turn(id).await?;
        match self.store.find(id) {
            Ok(None) => self.destroy(turn).await,
            Ok(Some((_, note))) if note.warm.as_ref().is_some_and(is_unwanted) => {
                self.destroy(turn).await
            }
            _ => Ok(()),
        }
    }

    /// An image's name, with the mark of its files if it is a VM on this Mac.
    pub(super) fn build_of(&self, image: &Image) -> String {
        format!("{} {}", image.name, self.store.named(&image.name).mark().0)
    }

    fn is_fresh(&self, note: &Note, platform: &Platform) -> bool {
        let image = self.images.iter().find(|image| image.os.kind() == note.label.kind);
        let Some((image, warmth)) = image.zip(note.warm.as_ref()) else { return false };
        warmth.image == self.build_of(image)
            && note.platform.as_ref() == Some(platform)
            && warmth
                .ready_at
                .is_some_and(|at| Timestamp::now().duration_since(at) < self.stock.max_age)
    }

    fn warm_notes(&self) -> Result<Vec<Note>> {
        Ok(self
            .store
            .vms()?
            .0
            .into_iter()
            .map(|(_, note)| note)
            .filter(|note| note.warm.is_some())
            .collect())
    }

    /// The size last asked for, or that of the VMs in stock, or the kind's usual default.
    fn warm_size(&self, os: Os, in_stock: Option<&Warmth>) -> Size {
        let usual = match os {
            Os::Darwin => Size { cores: 4, memory_mib: 8192, disk_gib: 32 },
            Os::Linux => Size { cores: 2, memory_mib: 4096, disk_gib: 32 },
        };
        let asked = self.stock.sizes.lock().get(os.kind()).copied();
        asked
            .or(in_stock.map(|warmth| warmth.asked))
            .unwrap_or(usual.within(self.abilities.largest))
    }

    async fn restock(&self) -> Result<()> {
        let mut unwanted = self.warm_notes()?;
        if unwanted.is_empty() && self.images.iter().all(|image| image.warm == 0) {
            return Ok(());
        }
        let (platform, mut missing) = (self.tools.platform().await?, Vec::new());
        for image in &self.images {
            let is_of_kind = |note: &Note| note.label.kind == image.os.kind();
            let size = self.warm_size(
                image.os,
                unwanted.iter().find(|note| is_of_kind(note)).and_then(|note| note.warm.as_ref()),
            );
            let is_good = |note: &mut Note| {
                is_of_kind(note)
                    && self.is_fresh(note, &platform)
                    && note.warm.as_ref().is_some_and(|warmth| warmth.asked == size)
            };
            let kept = unwanted.extract_if(.., is_good).take(image.warm).count();
            missing.extend(std::iter::repeat_n((image, size), image.warm - kept));
        }
        for note in unwanted {
            self.discard_if_spare(&note.label.id, |_| true).await?;
        }
        for (image, size) in missing {
            let id = BoxId::random(&mut rand::rng());
            let others = limit::other_macos_guests(&self.store, &self.store.vm(&id))?;
            let has_place = image.os == Os::Linux || limit::require_place(&others).is_ok();
            if has_place && self.store.free()? > self.reserve {
                let warmed = self.warm_up(&id, image, size).await;
                self.discard_if_spare(&id, |warmth| warmth.ready_at.is_none()).await?;
                warmed?;
            }
        }
        Ok(())
    }

    async fn warm_up(&self, id: &BoxId, image: &Image, size: Size) -> Result<()> {
        let label = BoxLabel {
            install: self.store.install.clone(),
            id: id.clone(),
            name: "warm".parse()?,
            owner: Owner::Spare,
            kind: image.os.kind().to_owned(),
            size,
            created_at: Timestamp::now(),
            forked_from: None,
            image: None,
            project: None,
        };
        let warmth = Warmth { image: self.build_of(image), asked: size, ready_at: None };
        let turn = self.turn(id).await?;
        let copy = async {
            Ok(Note { warm: Some(warmth.clone()), ..self.copy_image(&turn, &label, image).await? })
        };
        self.make(&turn, copy).await?;
        let mut held = self.hold_with(turn)?;
        held.start(None).await?;
        held.stop(Wanted::Off).await?;
        held.note.warm = Some(Warmth { ready_at: Some(Timestamp::now()), ..warmth });
        held.commit().await
    }

    /// Gives a warm VM the name of the box's unfinished one, and returns its note as that box's.
    pub(super) async fn claim_warm(&self, image: &Image, label: &BoxLabel) -> Result<Option<Note>> {
        if image.warm == 0 {
            return Ok(None);
        }
        let platform = self.tools.platform().await?;
        let fits = |note: &Note| {
            note.label.kind == label.kind
                && self.is_fresh(note, &platform)
                && note.warm.as_ref().is_some_and(|warmth| warmth.asked == label.size)
        };
        for candidate in self.warm_notes()?.into_iter().filter(fits) {
            let turn = self.turn(&candidate.label.id).await?;
            let found = self
                .store
                .find(&turn.id)?
                .filter(|(vm, note): &(Vm, Note)| vm.reading(note).is_some());
            let Some((vm, note)) = found else { continue };
            let new = self.store.unfinished_vm(&label.id);
            blocking(move || files::publish(&vm.folder, &new.folder)).await?;
            self.store.forget(turn)?;
            let label = BoxLabel { size: note.label.size, ..label.clone() };
            return Ok(Some(Note { label, warm: None, ..note }));
        }
        Ok(None)
    }

    pub(super) fn restock_for(&self, os: Os, size: Size) {
        self.stock.sizes.lock().insert(os.kind(), size);
        self.stock.taken.notify_one();
    }
}
