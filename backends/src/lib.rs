//! The providers that run boxes. A backend states its abilities as data and performs small actions;
//! it holds no policy.
//!
//! Every action can be repeated: it finds its own earlier work, whole or half done, and finishes it.
//! When it returns, its effect survives a power cut.

pub mod boat;
#[cfg(feature = "conformance")]
pub mod conformance;
pub mod contents;
pub mod docker;
mod guest_client;
pub mod host;
pub mod inside;
#[cfg_attr(not(target_os = "linux"), path = "local/absent.rs")]
pub mod local;
pub mod microsandbox;
pub mod notes;
pub mod own;
#[cfg_attr(not(target_os = "linux"), allow(dead_code, reason = "most of it is for `local`"))]
mod program;
mod provider;
pub mod proxmox;
pub mod replace;
mod standard_image;
pub mod tart;

use std::sync::Arc;

use anyhow::Result;
use async_trait::async_trait;
use bb_box_protocol::api::Finding;
use bb_box_protocol::model::{
    Abilities, BoxId, BoxLabel, Capture, DiskPath, Failure, ForkSafety, OperationId, Room,
    SnapshotId, SnapshotLabel,
};
use bb_box_protocol::wire::command::{
    Admission, Boot, HeldCopy, HeldSnapshot, Promotion, SetAside, Source, StopManner, Survivor,
};
use bb_box_protocol::wire::frame::Duplex;
use bb_box_protocol::wire::link::{Inventory, Obstacles, Usage};
use bb_box_protocol::wire::session::Session;
use tokio::sync::{Notify, watch};

pub use self::provider::{Opening, Provider, providers};

/// Where an action that may take minutes says how far it is.
pub type Progress = watch::Sender<String>;

#[async_trait]
pub trait Backend: Guests + Snapshots {
    fn abilities(&self) -> Abilities;

    async fn inventory(&self) -> Result<Inventory>;

    async fn room(&self) -> Result<Room>;

    /// Notified when a guest stops without being told to.
    fn guest_stopped(&self) -> Arc<Notify>;

    /// Only where [`Abilities::contents`] allows it.
    fn contents(&self) -> Result<Arc<dyn contents::Contents>> {
        anyhow::bail!("this backend cannot read inside its snapshots")
    }

    /// As [`contents::Contents::put_back`].
    async fn put_back(
        &self,
        id: &BoxId,
        from: &SnapshotId,
        saved: &SnapshotId,
        path: &DiskPath,
    ) -> Result<SetAside> {
        let contents = self.contents()?;
        let (id, from, saved, path) = (id.clone(), from.clone(), saved.clone(), path.clone());
        blocking(move || contents.put_back(&id, &from, &saved, &path)).await
    }

    /// For a guest that is about to be stopped, so a backend can read now what its stop needs.
    async fn flush_before_stop(&self, id: &BoxId) -> Result<()> {
        self.flush(id).await
    }

    /// Where a stop takes long, a backend can use that time for what the rollback will need.
    async fn stop_for_rollback(&self, id: &BoxId, _: &SnapshotId, _: &OperationId) -> Result<()> {
        self.stop(id, StopManner::AtOnce).await
    }

    /// Where the backend's own image is there to be replaced, puts a standard build in its place.
    async fn promote(&self, _: &Promotion) -> Result<()> {
        Ok(())
    }

    /// What the doctor shows of this backend, beside what its abilities and room say.
    async fn checks(&self) -> Vec<Finding> {
        Vec::new()
    }

    /// Removes whatever else it made for this install, once its snapshots and guests are gone.
    async fn purge(&self) -> Result<()> {
        Ok(())
    }
}

#[async_trait]
pub trait Guests: Send + Sync {
    /// The guest is left stopped, or running without an admission where making one boots it.
    async fn create(&self, label: &BoxLabel, source: &Source, progress: &Progress) -> Result<()>;

    /// Without an admission, the guest decides its identity and waits with its network down. A guest
    /// that runs already is only admitted again, as the box in the label.
    async fn start(
        &self,
        label: &BoxLabel,
        admission: Option<Admission>,
        progress: &Progress,
    ) -> Result<Boot>;

    async fn stop(&self, id: &BoxId, manner: StopManner) -> Result<()>;

    async fn resize(&self, label: &BoxLabel) -> Result<()>;

    /// Deletes the guest, running or not.
    async fn destroy(&self, id: &BoxId) -> Result<()>;

    /// Puts the guest's writes on its disk. A stopped guest has none to put.
    async fn flush(&self, id: &BoxId) -> Result<()>;

    async fn usage(&self, id: &BoxId) -> Result<Usage>;

    async fn open(&self, id: &BoxId, session: Session) -> Result<Box<dyn Duplex>>;
}

#[async_trait]
pub trait Snapshots: Send + Sync {
    async fn obstacles(&self, _: &BoxId) -> Result<Obstacles> {
        Ok(Obstacles::default())
    }

    /// Whether a snapshot of the guest, taken now, could be forked.
    async fn fork_safety(&self, id: &BoxId) -> Result<ForkSafety>;

    async fn take(
        &self,
        label: &SnapshotLabel,
        capture: Capture,
        progress: &Progress,
    ) -> Result<HeldSnapshot>;

    async fn relabel(&self, label: &SnapshotLabel) -> Result<()>;

    /// The guest must be stopped. The restored one is left as `create` leaves one.
    async fn rollback(
        &self,
        label: &BoxLabel,
        snapshot: &SnapshotId,
        restore: &OperationId,
        progress: &Progress,
    ) -> Result<()>;

    /// Leaves one guest. Keeping the previous one stops the restored one first.
    async fn settle_restore(&self, id: &BoxId, restore: &OperationId, keep: Survivor)
    -> Result<()>;

    async fn delete(&self, id: &SnapshotId) -> Result<()>;

    /// Only where [`Abilities::held_copies`] is set.
    async fn hold(&self, _label: &SnapshotLabel, _progress: &Progress) -> Result<HeldCopy> {
        anyhow::bail!("this backend makes no held copies")
    }
}

fn not_running() -> Failure {
    Failure::refused("the box is not running", "Start it with `bb-box start`.")
}

/// Runs work that may wait on a disk, so that it delays no other box.
async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    tokio::task::spawn_blocking(work).await?
}

/// Lets the runtime wait for a descriptor to become readable.
#[cfg(target_os = "linux")]
#[expect(unsafe_code, reason = "tokio cannot know that a descriptor stays open")]
fn pollable(
    fd: std::os::fd::OwnedFd,
) -> std::io::Result<tokio::io::unix::AsyncFd<std::os::fd::OwnedFd>> {
    // SAFETY: an `OwnedFd` is one open descriptor for as long as it lives.
    Ok(unsafe { tokio::io::unix::AsyncFd::register(fd) }?)
}
