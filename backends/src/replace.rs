//! The restore of providers that cannot roll a guest back, and make a new one from the snapshot.
//!
//! Nothing is recorded here. A provider names a guest in the same step as it makes it, and the name
//! holds the box, a generation and the restore. The newest complete guest is the box. So the old guest
//! stays the box until the new one is whole, is the box again if that is removed, and goes only when
//! the restore is settled. Each function can be cut short anywhere and called again.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use anyhow::{Context, Result, ensure};
use async_trait::async_trait;
use bb_box_protocol::model::{BoxId, BoxLabel, OperationId, SnapshotId};
use bb_box_protocol::wire::command::{Source, Survivor};

use crate::Progress;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct GuestName {
    pub id: BoxId,
    pub generation: u32,
    /// `None` for the guest that the box was made with.
    pub restore: Option<OperationId>,
}

impl GuestName {
    pub fn first(id: &BoxId) -> Self {
        Self { id: id.clone(), generation: 0, restore: None }
    }
}

/// Only lower-case letters, digits and hyphens, which every provider takes.
impl fmt::Display for GuestName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.id, self.generation)?;
        self.restore.iter().try_for_each(|restore| write!(f, "-{restore}"))
    }
}

impl FromStr for GuestName {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let mut parts = text.splitn(3, '-');
        let mut next = || parts.next().with_context(|| format!("{text:?} is not a guest's name"));
        let (id, generation) = (next()?.parse()?, next()?.parse()?);
        Ok(Self { id, generation, restore: parts.next().map(str::parse).transpose()? })
    }
}

#[derive(Clone, Debug)]
pub struct Found<G> {
    pub name: GuestName,
    /// Whether [`Replaceable::make`] got to its end.
    pub complete: bool,
    pub guest: G,
}

#[async_trait]
pub trait Replaceable: Sync {
    type Guest: Send + Sync;

    /// All of the box's guests, the half-made ones too.
    async fn guests_of(&self, id: &BoxId) -> Result<Vec<Found<Self::Guest>>>;

    /// Makes a guest whose identity value is the box's ID, or finishes one of this name. It may be left
    /// running, but not admitted.
    async fn make(
        &self,
        name: &GuestName,
        label: &BoxLabel,
        source: &Source,
        progress: &Progress,
    ) -> Result<()>;

    /// Deletes a guest, running or not.
    async fn remove(&self, found: &Found<Self::Guest>) -> Result<()>;
}

/// The one guest that stands for each box.
pub fn currents<G>(all: impl IntoIterator<Item = Found<G>>) -> Vec<Found<G>> {
    let mut complete: Vec<_> = all.into_iter().filter(|found| found.complete).collect();
    complete.sort_by_key(|found| found.name.generation);
    let newest: BTreeMap<_, _> =
        complete.into_iter().map(|found| (found.name.id.clone(), found)).collect();
    newest.into_values().collect()
}

pub async fn current<P: Replaceable>(provider: &P, id: &BoxId) -> Result<Option<Found<P::Guest>>> {
    Ok(currents(provider.guests_of(id).await?).pop())
}

pub async fn create(
    provider: &impl Replaceable,
    label: &BoxLabel,
    source: &Source,
    progress: &Progress,
) -> Result<()> {
    if current(provider, &label.id).await?.is_some() {
        return Ok(());
    }
    provider.make(&GuestName::first(&label.id), label, source, progress).await
}

pub async fn rollback(
    provider: &impl Replaceable,
    label: &BoxLabel,
    snapshot: &SnapshotId,
    restore: &OperationId,
    progress: &Progress,
) -> Result<()> {
    let guests = provider.guests_of(&label.id).await?;
    let name = match guests.iter().find(|found| found.name.restore.as_ref() == Some(restore)) {
        Some(own) if own.complete => return Ok(()),
        Some(own) => own.name.clone(),
        None => {
            let newest = guests.iter().map(|found| found.name.generation).max();
            let generation = newest.context("the box has no guest")?.saturating_add(1);
            GuestName { id: label.id.clone(), generation, restore: Some(restore.clone()) }
        }
    };
    provider.make(&name, label, &Source::Snapshot(snapshot.clone()), progress).await
}

/// Leaves one guest. It deletes nothing unless that one is there and whole.
pub async fn settle(
    provider: &impl Replaceable,
    id: &BoxId,
    restore: &OperationId,
    keep: Survivor,
) -> Result<()> {
    let guests = provider.guests_of(id).await?;
    let survivor = guests
        .iter()
        .filter(|found| found.complete)
        .filter(|found| {
            (found.name.restore.as_ref() == Some(restore)) == (keep == Survivor::Restored)
        })
        .map(|found| found.name.clone())
        .max_by_key(|name| name.generation);
    ensure!(survivor.is_some(), "the guest that the box is to keep is not there");
    remove_all_but(provider, guests, survivor).await
}

pub async fn destroy(provider: &impl Replaceable, id: &BoxId) -> Result<()> {
    remove_all_but(provider, provider.guests_of(id).await?, None).await
}

/// The oldest goes first, so that no interruption makes it the box again.
async fn remove_all_but<P: Replaceable>(
    provider: &P,
    mut guests: Vec<Found<P::Guest>>,
    survivor: Option<GuestName>,
) -> Result<()> {
    guests.retain(|found| Some(&found.name) != survivor.as_ref());
    guests.sort_by_key(|found| (found.complete, found.name.generation));
    for found in &guests {
        provider.remove(found).await?;
    }
    Ok(())
}
