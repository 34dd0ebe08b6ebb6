//! One action at a time on each box's VM, and the watch for a VM that ends between actions.

use std::sync::Arc;

use anyhow::Result;
use bb_box_protocol::model::BoxId;

use super::Mac;
use super::note::{Note, Wanted};
use super::store::Turn;
use super::vm::{Os, Vm};
use crate::blocking;
use crate::inside::{Exec, Inside};

/// A box's VM, with the right to change it.
pub struct Held<'a> {
    pub mac: &'a Mac,
    pub turn: Turn,
    pub vm: Vm,
    pub os: Os,
    pub note: Note,
}

impl Held<'_> {
    pub async fn save(&self) -> Result<()> {
        self.vm.save(&self.note).await
    }

    pub async fn commit(&self) -> Result<()> {
        self.vm.commit(&self.note).await
    }

    pub async fn with_vm(&self, work: fn(&Vm, &Note) -> Result<()>) -> Result<()> {
        let (vm, note) = (self.vm.clone(), self.note.clone());
        blocking(move || work(&vm, &note)).await
    }
}

impl Mac {
    pub(super) async fn turn(&self, id: &BoxId) -> Result<Turn> {
        let id = id.clone();
        self.with_store(move |store| store.turn(&id)).await
    }

    pub(super) async fn hold(&self, id: &BoxId) -> Result<Held<'_>> {
        self.store.get(id)?;
        self.hold_with(self.turn(id).await?)
    }

    pub(super) fn hold_with(&self, turn: Turn) -> Result<Held<'_>> {
        let (vm, note) = self.store.get(&turn.id)?;
        Ok(Held { mac: self, turn, os: note.os(), vm, note })
    }

    pub(super) fn inside<'a>(&'a self, os: Os, exec: &'a dyn Exec) -> Inside<'a> {
        Inside::new(if os == Os::Darwin { &self.macos_program } else { &self.linux_program }, exec)
    }

    /// Tells the controller when the box's VM ends while it is meant to run.
    pub(super) fn watch(self: &Arc<Self>, id: &BoxId) {
        let vm = self.store.vm(id);
        if !vm.is_up().unwrap_or(false) || !self.watched.lock().insert(id.clone()) {
            return;
        }
        let (mac, store, id) = (Arc::downgrade(self), self.store.clone(), id.clone());
        tokio::spawn(async move {
            vm.until_down().await.ok();
            let Some(mac) = mac.upgrade() else { return };
            mac.watched.lock().remove(&id);
            // An action of ours that has taken it down may bring it up again.
            let Ok(Some(_)) = store.find(&id) else { return };
            let Ok(turn) = mac.turn(&id).await else { return };
            match store.find(&id) {
                Ok(Some(_)) if vm.is_up().unwrap_or(false) => mac.watch(&id),
                Ok(Some((_, note))) if note.wanted == Wanted::Running => mac.stopped.notify_one(),
                Ok(None) if !store.unfinished_vm(&id).folder.exists() => drop(store.forget(turn)),
                _ => {}
            }
        });
    }
}
