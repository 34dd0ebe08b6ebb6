//! The life of a box on Docker.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use async_trait::async_trait;
use bb_box_protocol::model::{BoxId, BoxLabel, Bytes, ForkSafety, Size};
use bb_box_protocol::wire::command::{Admission, Boot, Source, StopManner};
use bb_box_protocol::wire::frame::Duplex;
use bb_box_protocol::wire::link::{HeldGuest, Inventory, Power, Unreadable, Usage};
use bb_box_protocol::wire::session::Session;
use bollard::models::{ContainerUpdateBody, HostConfig};
use bollard::query_parameters::{StatsOptions, StopContainerOptions};
use futures_util::TryStreamExt;

use super::Docker;
use super::containers::{Container, limits};
use super::engine::{if_there, unless};
use super::exec::InContainer;
use crate::inside::{Inside, Start};
use crate::notes::{BootMark, GuestNote};
use crate::replace::{self, Found};
use crate::{Guests, Progress};

const VERDICT_DEADLINE: Duration = Duration::from_secs(10);
/// Longer than the box's first process waits for the others.
const SHUTDOWN_SECONDS: i32 = 15;

struct LastBoot {
    mark: BootMark,
    runs: bool,
    config: HostConfig,
}

impl Docker {
    fn exec<'a>(&'a self, found: &'a Found<Container>) -> InContainer<'a> {
        InContainer { api: &self.engine.api, id: &found.name.id, container: found.guest.id.clone() }
    }

    /// `None` if the container has gone since it was listed.
    async fn last_boot(&self, container: &Container) -> Result<Option<LastBoot>> {
        let details = if_there(self.engine.api.inspect_container(&container.id, None).await)?;
        Ok(details.and_then(|details| {
            let state = details.state?;
            Some(LastBoot {
                mark: state.started_at?,
                runs: state.running?,
                config: details.host_config?,
            })
        }))
    }

    async fn boot_mark(&self, container: &Container) -> Result<Option<BootMark>> {
        Ok(self.last_boot(container).await?.map(|boot| boot.mark))
    }

    pub(super) async fn read_fork_safety(&self, found: &Found<Container>) -> Result<ForkSafety> {
        if !found.guest.runs {
            let mark = self.boot_mark(&found.guest).await?.unwrap_or_default();
            return Ok(self.notes.of_guest(&found.name)?.fork_safety_after(&mark));
        }
        Inside::new(&self.program, &self.exec(found)).fork_safety_in_time().await
    }

    pub(super) async fn list_guests(&self, inventory: &mut Inventory) -> Result<()> {
        for Found { name, guest, .. } in replace::currents(self.containers(None).await?) {
            // The list still shows a container as running just after the event of its end.
            let boot = if guest.runs { self.last_boot(&guest).await? } else { None };
            let mark = boot.filter(|boot| boot.runs).map(|boot| boot.mark);
            let described = self.notes.of_guest(&name).and_then(|note| {
                Ok(HeldGuest {
                    label: note.label.map_or_else(|| guest.first_label(), Ok)?,
                    power: match note.admitted {
                        _ if mark.is_some() => Power::Running,
                        Some(_) => Power::Halted,
                        None => Power::Off,
                    },
                    admitted: mark.is_some() && mark == note.admitted,
                    address: guest.address.map(Into::into),
                })
            });
            match described {
                Ok(guest) => inventory.guests.push(guest),
                Err(error) => inventory.unreadable.push(Unreadable::of(&name.id, &error)),
            }
        }
        Ok(())
    }
}

#[async_trait]
impl Guests for Docker {
    async fn create(&self, label: &BoxLabel, source: &Source, progress: &Progress) -> Result<()> {
        replace::create(self, label, source, progress).await
    }

    async fn start(
        &self,
        label: &BoxLabel,
        admission: Option<Admission>,
        _: &Progress,
    ) -> Result<Boot> {
        let (api, found) = (&self.engine.api, self.container_of(&label.id).await?);
        if found.guest.is_paused {
            api.unpause_container(&found.guest.id).await?;
        } else {
            api.start_container(&found.guest.id, None).await?;
        }
        let LastBoot { mark, config, .. } =
            self.last_boot(&found.guest).await?.context("its container went away")?;
        // After a restore the caller's label has the old container's size, and learns the new one here.
        let own = self.notes.of_guest(&found.name)?.label;
        let own = own.or_else(|| found.guest.first_label().ok());
        let size = Size {
            cores: (config.nano_cpus.unwrap_or_default() / 1_000_000_000).try_into()?,
            memory_mib: (config.memory.unwrap_or_default() >> 20).try_into()?,
            disk_gib: own.map_or(label.size.disk_gib, |own| own.size.disk_gib),
        };
        let label = &BoxLabel { size, ..label.clone() };
        let docker = config.cap_add.is_some_and(|added| !added.is_empty());
        let start = Start { label, admission, within: VERDICT_DEADLINE, address: None, docker };
        let started = Inside::new(&self.program, &self.exec(&found)).start(start).await?;
        if admission.is_some() {
            let label = label.clone();
            let change =
                |note: &mut GuestNote| (note.label, note.admitted) = (Some(label), Some(mark));
            self.notes.change_guest(&found.name, change).await?;
        }
        let address = found.guest.address.context("its container names no address")?.into();
        Ok(Boot { identity: started.identity, address, size, warnings: started.warnings })
    }

    async fn stop(&self, id: &BoxId, manner: StopManner) -> Result<()> {
        let Some(found) = self.current(id).await? else { return Ok(()) };
        let mut reading = None;
        if found.guest.runs {
            let (mark, safety) =
                tokio::try_join!(self.boot_mark(&found.guest), self.read_fork_safety(&found))?;
            reading = mark.map(|mark| (mark, safety));
        }
        let noted = self.notes.change_guest(&found.name, |note| {
            note.admitted = None;
            note.at_stop = reading.or(note.at_stop.take());
        });
        noted.await?;
        let (api, container) = (&self.engine.api, &found.guest.id);
        match manner {
            // A conflict says that it is not running.
            StopManner::AtOnce => {
                unless(&[409], api.kill_container(container, None).await).map(drop)
            }
            StopManner::Shutdown => {
                let options = StopContainerOptions { t: Some(SHUTDOWN_SECONDS), signal: None };
                api.stop_container(container, Some(options)).await?;
                self.engine.sync().await
            }
        }
    }

    async fn resize(&self, label: &BoxLabel) -> Result<()> {
        let found = self.container_of(&label.id).await?;
        let (nano_cpus, memory) = limits(label.size)?;
        let body =
            ContainerUpdateBody { nano_cpus, memory, memory_swap: memory, ..Default::default() };
        self.engine.api.update_container(&found.guest.id, body).await?;
        self.notes.change_guest(&found.name, |note| note.label = Some(label.clone())).await
    }

    async fn destroy(&self, id: &BoxId) -> Result<()> {
        replace::destroy(self, id).await?;
        self.addresses.lock().await.remove(id);
        Ok(())
    }

    /// A container shares the host's page cache, so neither a commit nor a kill misses a write.
    async fn flush(&self, _: &BoxId) -> Result<()> {
        Ok(())
    }

    async fn usage(&self, id: &BoxId) -> Result<Usage> {
        let (found, options) =
            (self.container_of(id).await?, StatsOptions { stream: false, one_shot: true });
        if !found.guest.runs {
            return Ok(Usage::default());
        }
        let stats = self.engine.api.stats(&found.guest.id, Some(options)).try_next().await?;
        let memory = stats.and_then(|stats| {
            let memory = stats.memory_stats?;
            let parts = memory.stats?;
            // The names of cgroup v1, then those of v2.
            let cache = ["total_inactive_file", "inactive_file"]
                .into_iter()
                .find_map(|name| parts.get(name));
            Some(Bytes(memory.usage?.saturating_sub(*cache?)))
        });
        Ok(Usage { disk: None, memory })
    }

    async fn open(&self, id: &BoxId, session: Session) -> Result<Box<dyn Duplex>> {
        let found = self.container_of(id).await?;
        ensure!(found.guest.runs, crate::not_running());
        Inside::new(&self.program, &self.exec(&found)).open(session).await
    }
}
