//! The life of a box on the `local` backend.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use async_trait::async_trait;
use bb_box_guest::identity;
use bb_box_protocol::model::{BoxId, BoxLabel, Bytes, Verdict};
use bb_box_protocol::wire::command::{Admission, Boot, Source, StopManner};
use bb_box_protocol::wire::frame::Duplex;
use bb_box_protocol::wire::guest::{Reply, Request};
use bb_box_protocol::wire::link::Usage;
use bb_box_protocol::wire::session::Session;
use tokio_util::io::InspectReader;

use super::container::{Container, Ending, Stage};
use super::storage::{Disk, Occasion};
use super::{Local, network};
use crate::{Guests, Progress, blocking, guest_client};

const BOOT_DEADLINE: Duration = Duration::from_secs(60);
const OPEN_DEADLINE: Duration = Duration::from_secs(15);

/// Past its disk limit while only the guest program runs, so that a full box can still start.
const BOOT_SLACK: Bytes = Bytes::mib(64);

impl Local {
    /// Starts a container and has it decide its identity. Returns why, if that went wrong.
    async fn boot(&self, disk: &mut Disk) -> Result<(Arc<Container>, String)> {
        self.limit(&disk.facts.label.id, Some(BOOT_SLACK)).await?;
        let container = self.containers.launch(&disk.facts.label, &disk.mapped_root).await?;
        let decided = async {
            self.network.plug(&container, &disk.facts.label.id, disk.facts.seat).await?;
            let reply = guest_client::call(
                &mut container.connect().await?,
                &Request::Decide,
                BOOT_DEADLINE,
            )
            .await?;
            let Reply::Decided { verdict, why } = reply else { bail!("the guest gave no verdict") };
            disk.facts.verdict = verdict;
            let decided = disk.clone();
            blocking(move || decided.save_facts()).await?;
            container.reach(Stage::Decided)?;
            Ok(why)
        };
        match decided.await {
            Ok(why) => Ok((container, why)),
            Err(error) => container.kill().await.and(Err(error)),
        }
    }

    async fn admit(
        &self,
        container: &Container,
        disk: &Disk,
        admission: Admission,
    ) -> Result<Vec<String>> {
        if disk.facts.verdict.lets_box_run() && !container.has_reached(Stage::Admitted) {
            self.network.bring_up(container).await?;
        }
        let label = Box::new(disk.facts.label.clone());
        let request = Request::Admit { label, admission, network: self.network.for_guests() };
        let reply =
            guest_client::call(&mut container.connect().await?, &request, BOOT_DEADLINE).await?;
        let Reply::Admitted { warnings } = reply else {
            bail!("the guest did not take its admission")
        };
        self.limit(&disk.facts.label.id, None).await?;
        container.reach(Stage::Admitted)?;
        Ok(warnings)
    }

    async fn limit(&self, id: &BoxId, slack: Option<Bytes>) -> Result<()> {
        let id = id.clone();
        self.with_storage(move |storage| storage.limit(&id, slack)).await
    }

    fn container_of(&self, id: &BoxId) -> Result<Arc<Container>> {
        Ok(self.containers.running(id).ok_or_else(crate::not_running)?)
    }
}

#[async_trait]
impl Guests for Local {
    async fn create(&self, label: &BoxLabel, source: &Source, progress: &Progress) -> Result<()> {
        let (label, source, progress) = (label.clone(), source.clone(), progress.clone());
        self.with_storage(move |storage| storage.create_disk(label, &source, &progress)).await
    }

    async fn start(
        &self,
        label: &BoxLabel,
        admission: Option<Admission>,
        _: &Progress,
    ) -> Result<Boot> {
        let mut disk = self.disk_of(&label.id).await?;
        // The size stays the disk's own, which a rollback may have changed.
        disk.facts.label = BoxLabel { size: disk.facts.label.size, ..label.clone() };
        let mut running = self.containers.running(&label.id);
        let was_held = |container: &mut Arc<Container>| {
            container.has_reached(Stage::Admitted) && !disk.facts.verdict.lets_box_run()
        };
        if let Some(held) = running.take_if(was_held) {
            held.kill().await?;
        }
        let (container, why) = match running {
            Some(container) => (container, String::new()),
            None => self.boot(&mut disk).await?,
        };

        let addresses =
            network::addresses_in(&container).await.map_err(|error| format!("{error:#}"));
        let read = disk.clone();
        let evidence = network::evidence(&label.id);
        let identity = blocking(move || {
            Ok(identity::read(&read.confined()?, &evidence, read.facts.verdict, addresses))
        })
        .await?;

        let mut warnings = Vec::new();
        if let Some(admission) = admission {
            match self.admit(&container, &disk, admission).await {
                Ok(more) => warnings = more,
                Err(error) if container.has_reached(Stage::Admitted) => return Err(error),
                Err(error) => return container.kill().await.and(Err(error)),
            }
        }
        if disk.facts.verdict == Verdict::Failed && !why.is_empty() {
            warnings.insert(0, why);
        }
        let address = self.network.address(disk.facts.seat).into();
        Ok(Boot { identity, address, size: disk.facts.label.size, warnings })
    }

    async fn stop(&self, id: &BoxId, manner: StopManner) -> Result<()> {
        let Some(container) = self.containers.running(id) else { return Ok(()) };
        match manner {
            StopManner::AtOnce => container.kill().await,
            StopManner::Shutdown => {
                container.shut_down(Ending::PowerOff).await?;
                let id = id.clone();
                self.with_storage(move |storage| {
                    storage.flush()?;
                    storage.disk(&id).map(|disk| storage.measure_if_stopped(&disk))
                })
                .await
            }
        }
    }

    async fn resize(&self, label: &BoxLabel) -> Result<()> {
        let mut disk = self.disk_of(&label.id).await?;
        if let Some(container) = self.containers.running(&label.id) {
            let limited = container.cgroup.limit(label.size);
            limited
                .or_else(|error| container.cgroup.limit(disk.facts.label.size).and(Err(error)))?;
        }
        disk.facts.label = label.clone();
        self.with_storage(move |storage| {
            disk.save_facts()?;
            storage.limit(&disk.facts.label.id, None)?;
            storage.commit()
        })
        .await
    }

    async fn destroy(&self, id: &BoxId) -> Result<()> {
        self.stop(id, StopManner::AtOnce).await?;
        let id = id.clone();
        self.with_storage(move |storage| storage.remove_disks(&id)).await
    }

    /// A box's writes are in the host's page cache, which its end does not touch, and a snapshot writes
    /// out those of its own disk. A `syncfs` would wait for every other box's too.
    async fn flush(&self, _: &BoxId) -> Result<()> {
        Ok(())
    }

    async fn usage(&self, id: &BoxId) -> Result<Usage> {
        let disk = self.disk_of(id).await?;
        let memory =
            self.containers.running(id).and_then(|container| container.cgroup.memory_used().ok());
        self.with_storage(move |storage| Ok(Usage { disk: storage.size_of(&disk), memory })).await
    }

    async fn open(&self, id: &BoxId, session: Session) -> Result<Box<dyn Duplex>> {
        let container = self.container_of(id)?;
        let mut connection = container.connect().await?;
        if container.has_reached(Stage::Admitted) {
            let id = id.clone();
            self.with_storage(move |storage| storage.measure_if_due(&id, Occasion::Command))
                .await
                .ok();
        }
        guest_client::call(&mut connection, &Request::Open(session), OPEN_DEADLINE)
            .await
            .context("cannot reach into the box")?;
        let (storage, id) = (Arc::clone(&self.storage), id.clone());
        storage.note_use(&id);
        Ok(Box::new(InspectReader::new(connection, move |_| storage.note_use(&id))))
    }
}
