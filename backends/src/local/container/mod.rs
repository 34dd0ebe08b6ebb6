//! The running containers. Each boot of a box has a name, folder and cgroup of its own, so clearing
//! up after one never stands in the way of the next.

mod cgroup;
mod process;
mod spec;
mod watches;

use std::collections::HashMap;
use std::fs;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use bb_box_protocol::host::home::if_present;
use bb_box_protocol::model::{BoxId, BoxLabel, InstallId};
use parking_lot::Mutex;
use tokio::sync::Notify;

use self::cgroup::Cgroup;
pub use self::process::{Container, Ending, Stage};
use super::site::{self, Site};
use crate::blocking;

const INOTIFY_LIMIT: &str = "/proc/sys/fs/inotify/max_user_instances";
const INOTIFY_INSTANCES: u32 = 1024;

pub struct Containers {
    site: Arc<Site>,
    cgroup: Cgroup,
    by_box: Mutex<HashMap<BoxId, Arc<Container>>>,
    pub stopped_by_itself: Arc<Notify>,
}

impl Containers {
    /// Adopts the containers that an earlier agent left running, and clears away the rest.
    pub fn find(site: Arc<Site>) -> Result<Arc<Self>> {
        let cgroup = Cgroup::top(&site::own_name(&site.install))?;
        cgroup.create_as_parent().context("cannot make the boxes' cgroup")?;
        if let Err(error) = allow_inotify_instances() {
            tracing::warn!("cannot raise {INOTIFY_LIMIT}: {error:#}");
        }
        let containers = Arc::new(Self {
            site,
            cgroup,
            by_box: Mutex::default(),
            stopped_by_itself: Arc::default(),
        });
        for entry in fs::read_dir(containers.site.containers())? {
            let name = entry?.file_name().to_string_lossy().into_owned();
            let (folder, cgroup) =
                (containers.site.containers().join(&name), containers.cgroup.child(&name));
            let id = name.split('-').next().unwrap_or_default().parse()?;
            match Container::attach(folder.clone(), cgroup.clone()) {
                Ok(container) if container.has_reached(Stage::Decided) => {
                    drop(containers.watch(id, container))
                }
                _ => clear_away(&folder, &cgroup),
            }
        }
        Ok(containers)
    }

    pub fn running(&self, id: &BoxId) -> Option<Arc<Container>> {
        self.by_box.lock().get(id).filter(|container| container.is_alive()).cloned()
    }

    pub fn boxes(&self) -> Vec<BoxId> {
        self.by_box.lock().keys().cloned().collect()
    }

    pub fn is_admitted(&self, id: &BoxId) -> bool {
        self.running(id).is_some_and(|container| container.has_reached(Stage::Admitted))
    }

    /// Starts the guest program as a container's first process. It waits for the agent.
    pub async fn launch(self: &Arc<Self>, label: &BoxLabel, root: &Path) -> Result<Arc<Container>> {
        let name = format!("{}-{:08x}", label.id, rand::random::<u32>());
        let (folder, cgroup) = (self.site.containers().join(&name), self.cgroup.child(&name));
        let config = spec::config(&self.site, root, &cgroup.path);
        let (size, root_id) = (label.size, self.site.slot.root_id());
        let container = blocking(move || {
            let launch = || {
                fs::create_dir(&folder)?;
                fs::write(folder.join("config.json"), config.to_string())?;
                cgroup
                    .create_for(root_id)
                    .and_then(|()| cgroup.limit(size))
                    .context("cannot set up the box's cgroup")?;
                Container::run(folder.clone(), cgroup.clone())
            };
            launch().inspect_err(|_| clear_away(&folder, &cgroup))
        });
        Ok(self.watch(label.id.clone(), container.await?))
    }

    fn watch(self: &Arc<Self>, id: BoxId, container: Container) -> Arc<Container> {
        let container = Arc::new(container);
        self.by_box.lock().insert(id.clone(), Arc::clone(&container));
        let (this, watched) = (Arc::clone(self), Arc::clone(&container));
        tokio::spawn(async move {
            watched.ended().await;
            this.by_box.lock().retain(|_, other| !Arc::ptr_eq(other, &watched));
            if !watched.was_told_to_stop() {
                tracing::info!("{id} stopped by itself");
                this.stopped_by_itself.notify_one();
            }
            tokio::task::spawn_blocking(move || clear_away(&watched.folder, &watched.cgroup));
        });
        container
    }
}

/// Each box's systemd takes about seven of the host root's, so the usual 128 would end at 18 boxes.
fn allow_inotify_instances() -> Result<()> {
    if fs::read_to_string(INOTIFY_LIMIT)?.trim().parse::<u32>()? < INOTIFY_INSTANCES {
        fs::write(INOTIFY_LIMIT, INOTIFY_INSTANCES.to_string())?;
    }
    Ok(())
}

/// The folder goes last, so that the next agent tries again if this fails.
fn clear_away(folder: &Path, cgroup: &Cgroup) {
    if let Err(error) = cgroup.kill_and_remove().and_then(|()| Ok(fs::remove_dir_all(folder)?)) {
        tracing::warn!("could not clear away {}: {error:#}", folder.display());
    }
}

/// Shuts every container of the install down at once, so that each is started again later.
pub async fn halt_all(install: &InstallId) -> Result<()> {
    let cgroup = Cgroup::top(&site::own_name(install))?;
    let mut halting = tokio::task::JoinSet::new();
    for entry in if_present(fs::read_dir(site::containers_of(install)))?.into_iter().flatten() {
        let entry = entry?;
        let own = cgroup.child(&entry.file_name().to_string_lossy());
        if let Ok(container) = Container::attach(entry.path(), own) {
            halting.spawn(async move { container.shut_down(Ending::Reboot).await });
        }
    }
    halting.join_all().await.into_iter().collect()
}

/// Ends every container of the install, and removes its cgroups.
pub async fn remove_all(install: &InstallId) -> Result<()> {
    let cgroup = Cgroup::top(&site::own_name(install))?;
    blocking(move || cgroup.kill_and_remove()).await
}
