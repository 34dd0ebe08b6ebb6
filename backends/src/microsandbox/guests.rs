//! A box's microVM: its power, its size, and reaching into it.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use async_trait::async_trait;
use bb_box_protocol::model::{BoxId, BoxLabel, Failure, ForkSafety, Size};
use bb_box_protocol::wire::command::{Admission, Boot, Source, StopManner};
use bb_box_protocol::wire::frame::Duplex;
use bb_box_protocol::wire::link::Usage;
use bb_box_protocol::wire::session::Session;

use super::Microsandbox;
use super::sandboxes::{DOCKER_DATA, Resources, Sandbox, size_flags};
use crate::guest_client::within;
use crate::inside::{Exec, Inside, LAST_READ_DEADLINE, Start, boot_of};
use crate::replace::{self, Found};
use crate::{Guests, Progress};

const START_DEADLINE: Duration = Duration::from_secs(60);

/// A restore drops the microVM's tmpfs mounts, and what `/run` holds must enter no disk snapshot.
const MOUNT_RUN: &str =
    "grep -q ' /run tmpfs ' /proc/mounts || mount -t tmpfs -o mode=755 tmpfs /run";

impl Microsandbox {
    pub(super) async fn read_fork_safety(&self, found: &Found<Sandbox>) -> Result<ForkSafety> {
        match found.guest.runs() {
            true => {
                Inside::new(&self.program, &self.msb.exec(&found.guest.name)).fork_safety().await
            }
            false => Ok(self
                .notes
                .of_guest(&found.name)?
                .fork_safety_after(&self.boot_mark(&found.guest))),
        }
    }
}

#[async_trait]
impl Guests for Microsandbox {
    async fn create(&self, label: &BoxLabel, source: &Source, progress: &Progress) -> Result<()> {
        replace::create(self, label, source, progress).await
    }

    async fn start(
        &self,
        label: &BoxLabel,
        admission: Option<Admission>,
        _: &Progress,
    ) -> Result<Boot> {
        let Found { name, guest, .. } = self.guest(&label.id).await?;
        // Only a resize or a restore changes the size, and the caller learns it from here.
        let size = guest.label().map_or(label.size, |own| own.size);
        let label = &BoxLabel { size, ..label.clone() };
        if guest.label().ok().as_ref() != Some(label) {
            self.modify(&guest.name, label, Vec::new()).await?;
        }
        if guest.status == "Paused" {
            self.msb.run(&["resume", &guest.name]).await?;
        } else if !guest.runs() {
            self.msb.run(&["start", &guest.name]).await?;
        }
        let exec = self.msb.exec(&guest.name);
        within(START_DEADLINE, exec.output(&["/bin/sh", "-c", MOUNT_RUN], b""))
            .await?
            .context("cannot mount /run")?;

        let docker = guest.config.mounts.iter().any(|mount| mount.guest == DOCKER_DATA);
        let start = Start { label, admission, within: START_DEADLINE, address: None, docker };
        let started = Inside::new(&self.program, &exec).start(start).await?;
        if admission.is_some() {
            self.notes
                .change_guest(&name, |note| note.admitted = Some(self.boot_mark(&guest)))
                .await?;
        }
        let Resources { cpus: cores, memory_mib } = guest.config.resources;
        Ok(boot_of(started, None, Size { cores, memory_mib, ..label.size }))
    }

    async fn stop(&self, id: &BoxId, manner: StopManner) -> Result<()> {
        let Some(found) = replace::current(self, id).await?.filter(|found| found.guest.runs())
        else {
            return Ok(());
        };
        let safety = within(LAST_READ_DEADLINE, self.read_fork_safety(&found)).await.flatten().ok();
        let noted = self.notes.change_guest(&found.name, |note| {
            note.admitted = None;
            note.at_stop = safety.map(|safety| (self.boot_mark(&found.guest), safety));
        });
        noted.await?;
        let name = &found.guest.name;
        // A shutdown that times out leaves it running.
        if manner == StopManner::AtOnce
            || self.msb.attempt(&["stop", "--timeout=30", name]).await?.is_err()
        {
            self.msb.run(&["stop", "--force", name]).await?;
        }
        Ok(())
    }

    async fn resize(&self, label: &BoxLabel) -> Result<()> {
        let guest = self.guest(&label.id).await?.guest;
        let (from, to, mut flags) = (guest.label()?.size, label.size, Vec::new());
        ensure!(
            to.disk_gib >= from.disk_gib,
            Failure::refused("a microVM's disk can only grow", "Leave out --disk-gib.")
        );
        if from != to {
            self.stop(&label.id, StopManner::Shutdown).await?;
            flags.extend(size_flags(to).into_iter().chain(["--next-start".to_owned()]));
            flags.extend(
                (to.disk_gib > from.disk_gib).then(|| format!("--root-disk={}G", to.disk_gib)),
            );
        }
        self.modify(&guest.name, label, flags).await
    }

    async fn destroy(&self, id: &BoxId) -> Result<()> {
        replace::destroy(self, id).await
    }

    async fn flush(&self, id: &BoxId) -> Result<()> {
        let guest = self.guest(id).await?.guest;
        match guest.runs() {
            true => Inside::new(&self.program, &self.msb.exec(&guest.name)).flush().await,
            false => Ok(()),
        }
    }

    async fn usage(&self, _: &BoxId) -> Result<Usage> {
        Ok(Usage::default())
    }

    async fn open(&self, id: &BoxId, session: Session) -> Result<Box<dyn Duplex>> {
        let guest = self.guest(id).await?.guest;
        ensure!(guest.runs(), crate::not_running());
        Inside::new(&self.program, &self.msb.exec(&guest.name)).open(session).await
    }
}
