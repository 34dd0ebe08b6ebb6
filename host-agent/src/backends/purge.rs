//! Removes all that this install has with its providers.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use bb_box_backends::Backend;
use bb_box_protocol::model::{BackendId, Failure, InstallId};
use bb_box_protocol::wire::link::Inventory;

use super::site::Site;

pub struct Holding {
    id: BackendId,
    backend: Arc<dyn Backend>,
    pub inventory: Inventory,
}

/// Fails if a backend cannot be read, as what it holds might go on costing with no record left.
pub async fn holdings(install: &InstallId, agent: &Path) -> Result<Vec<Holding>> {
    let site = Site::new(install, agent)?;
    let mut holdings = Vec::new();
    for (id, wanted) in site.wanted(&site.assignments()?)? {
        if !site.was_ever_open(&id) {
            continue;
        }
        let read = async {
            let backend = site.open(&id, wanted.fields).await?;
            anyhow::Ok(Holding { id: id.clone(), inventory: backend.inventory().await?, backend })
        };
        holdings.push(read.await.map_err(|error| {
            Failure::later(
                format!("nothing was removed: {error:#}"),
                format!("Mend that, or run `bb-box up` and `bb-box backend remove {id} --yes`."),
            )
        })?);
    }
    Ok(holdings)
}

impl Holding {
    pub async fn purge(self) -> Result<()> {
        let remove = async {
            // Guests first: some take their snapshots along, and refuse to part with one alone.
            for guest in &self.inventory.guests {
                self.backend.destroy(&guest.label.id).await?;
            }
            for held in &self.inventory.snapshots {
                self.backend.delete(&held.label.id).await?;
            }
            self.backend.purge().await
        };
        remove.await.with_context(|| format!("cannot empty the backend {}", self.id))
    }
}
