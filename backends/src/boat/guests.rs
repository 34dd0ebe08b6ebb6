//! A box's sandbox: its power, and reaching into it.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use async_trait::async_trait;
use bb_box_protocol::model::{BoxId, BoxLabel, Failure, ForkSafety};
use bb_box_protocol::wire::command::{Admission, Boot, Source, StopManner};
use bb_box_protocol::wire::frame::Duplex;
use bb_box_protocol::wire::link::Usage;
use bb_box_protocol::wire::session::Session;
use tokio::time::{Instant, sleep};

use super::Boat;
use super::api::{Lifetime, Sandbox, State};
use super::client::Pauses;
use super::limits::MACHINES;
use super::sandboxes::{Held, machine_for};
use super::ssh::Route;
use super::upkeep::refresh_note;
use crate::guest_client::within;
use crate::inside::{Exec, Inside, LAST_READ_DEADLINE, Start, boot_of};
use crate::replace::{self, Found, GuestName};
use crate::{Guests, Progress};

/// For a machine to be found and its files to arrive, or for a disk to be saved.
const STATE_DEADLINE: Duration = Duration::from_mins(30);
const SSH_DEADLINE: Duration = Duration::from_mins(2);

impl Boat {
    async fn until(
        &self,
        mut sandbox: Sandbox,
        what: &str,
        is_there: impl Fn(&Sandbox) -> Result<bool>,
    ) -> Result<Sandbox> {
        let (deadline, mut pauses) = (Instant::now() + STATE_DEADLINE, Pauses::default());
        while !is_there(&sandbox)? {
            ensure!(Instant::now() < deadline, "boat.dev did not {what} in 30 minutes");
            sleep(pauses.next()).await;
            sandbox = self.client.sandbox(&sandbox.id).await?;
        }
        Ok(sandbox)
    }

    /// Also waits for the last of its files, as a fork's check must see all that its source left.
    pub(super) async fn bring_up(
        &self,
        sandbox: Sandbox,
        label: &BoxLabel,
        lifetime: Lifetime,
    ) -> Result<Sandbox> {
        let is_settled =
            |now: &Sandbox| Ok(now.state != State::Archiving || has_failed_to_stop(now).is_some());
        let mut sandbox = self.until(sandbox, "save the disk", is_settled).await?;
        // Only a resume calls off a stop that keeps failing.
        if matches!(sandbox.state, State::Archived | State::Error) || sandbox.is_stopping() {
            self.client
                .resume(&sandbox.id, machine_for(label.size)?, lifetime, label.id.as_str())
                .await?;
            sandbox = self.client.sandbox(&sandbox.id).await?;
        }
        let is_up = |now: &Sandbox| match now.state {
            State::Error => {
                let why = now.error.as_deref().unwrap_or("it gives no reason");
                Err(Failure::later(
                    format!("boat.dev could not start it: {why}"),
                    "Try again later.",
                )
                .into())
            }
            state => Ok(state == State::Ready && now.hydrated != Some(false)),
        };
        self.until(sandbox, "start the sandbox", is_up).await
    }

    /// Asks for the address and host key anew, and waits until SSH answers.
    pub(super) async fn connect(&self, name: &GuestName, sandbox: &Sandbox) -> Result<Route> {
        let (deadline, mut pauses) = (Instant::now() + SSH_DEADLINE, Pauses::default());
        loop {
            let access = self.client.add_ssh_key(&sandbox.id, &self.ssh.public_key).await?;
            let answered = async {
                let route = self.ssh.route(&sandbox.id, access)?;
                self.routes.lock().insert(name.clone(), route.clone());
                route.exec().output(&["true"], b"").await?;
                anyhow::Ok(route)
            };
            match answered.await {
                Err(_) if Instant::now() < deadline => sleep(pauses.next()).await,
                answered => return answered.context("the sandbox does not answer over SSH"),
            }
        }
    }

    pub(super) async fn disconnect(&self, name: &GuestName) {
        self.admitted.lock().retain(|_, other| other != name);
        let route = self.routes.lock().remove(name);
        if let Some(route) = route {
            route.close().await;
        }
    }

    /// `None` unless it runs.
    async fn route_to(&self, found: &Found<Held>) -> Result<Option<Route>> {
        let sandbox = &found.guest.sandbox;
        if sandbox.state != State::Ready {
            return Ok(None);
        }
        let route = self.ssh.route(
            &sandbox.id,
            self.client.add_ssh_key(&sandbox.id, &self.ssh.public_key).await?,
        )?;
        self.routes.lock().insert(found.name.clone(), route.clone());
        Ok(Some(route))
    }

    pub(super) async fn read_fork_safety(&self, found: &Found<Held>) -> Result<ForkSafety> {
        match self.route_to(found).await? {
            Some(route) => Inside::new(&self.program, &route.exec()).fork_safety().await,
            None => Ok(self
                .guests
                .of_guest(&found.name)?
                .fork_safety_after(&found.guest.sandbox.mark())),
        }
    }
}

fn has_failed_to_stop(sandbox: &Sandbox) -> Option<&str> {
    let stop = sandbox.stop.as_ref().filter(|stop| stop.status == "failing")?;
    Some(stop.error.as_deref().unwrap_or("it gives no reason"))
}

#[async_trait]
impl Guests for Boat {
    async fn create(&self, label: &BoxLabel, source: &Source, progress: &Progress) -> Result<()> {
        replace::create(self, label, source, progress).await
    }

    async fn start(
        &self,
        label: &BoxLabel,
        admission: Option<Admission>,
        progress: &Progress,
    ) -> Result<Boot> {
        let _no_upkeep = self.power.read().await;
        let Found { name, guest, .. } = self.guest(&label.id).await?;
        // Only a resize or a restore changes the size, and the caller learns it from here.
        let size = guest.label.and_then(Result::ok).map_or(label.size, |own| own.size);
        let label = &BoxLabel { size, ..label.clone() };
        self.guests.remove(refresh_note(&name))?;
        let lifetime = self.lifetime();
        let sandbox = self.bring_up(guest.sandbox, label, lifetime).await?;
        let (route, (), ()) = tokio::try_join!(
            self.connect(&name, &sandbox),
            self.client.set_lifetime(&sandbox.id, lifetime),
            self.write_label(&name, &sandbox, label),
        )?;

        progress.send_replace("Waiting for the box's identity check".to_owned());
        let start = Start {
            label,
            admission,
            within: self.identity_deadline,
            address: None,
            docker: false,
        };
        let started = Inside::new(&self.program, &route.exec()).start(start).await?;
        if admission.is_some() {
            self.guests.change_guest(&name, |note| note.admitted = Some(sandbox.mark())).await?;
            self.admitted.lock().insert(label.id.clone(), name);
        }
        let machine = MACHINES.iter().find(|(name, _)| sandbox.r#type.as_deref() == Some(name));
        Ok(boot_of(started, sandbox.address(), machine.map_or(label.size, |(_, size)| *size)))
    }

    /// boat.dev has one way to stop, which saves the disk.
    async fn stop(&self, id: &BoxId, _: StopManner) -> Result<()> {
        let Some(found) = replace::current(self, id).await? else { return Ok(()) };
        if found.guest.sandbox.state == State::Archived {
            return Ok(());
        }
        let safety = within(LAST_READ_DEADLINE, self.read_fork_safety(&found)).await.flatten().ok();
        let sandbox_id = &found.guest.sandbox.id;
        self.client.stop(sandbox_id).await?;
        self.disconnect(&found.name).await;
        let sandbox = self.client.sandbox(sandbox_id).await?;
        let noted = self.guests.change_guest(&found.name, |note| {
            note.admitted = None;
            note.at_stop = safety.map(|safety| (sandbox.mark(), safety));
        });
        noted.await?;
        let has_stopped = |now: &Sandbox| match has_failed_to_stop(now) {
            Some(why) => Err(Failure::later(
                format!("boat.dev could not save its disk, so it still runs: {why}"),
                "boat.dev keeps trying, and stops it once that works. To go on using it, start it.",
            )
            .into()),
            None => Ok(matches!(now.state, State::Archived | State::Error)),
        };
        self.until(sandbox, "save the disk", has_stopped).await.map(drop)
    }

    /// The new size is that of its next machine.
    async fn resize(&self, label: &BoxLabel) -> Result<()> {
        let Found { name, guest, .. } = self.guest(&label.id).await?;
        if guest.sandbox.r#type.as_deref() != Some(machine_for(label.size)?) {
            Guests::stop(self, &label.id, StopManner::Shutdown).await?;
        }
        self.write_label(&name, &guest.sandbox, label).await
    }

    async fn destroy(&self, id: &BoxId) -> Result<()> {
        replace::destroy(self, id).await
    }

    async fn flush(&self, id: &BoxId) -> Result<()> {
        match self.route_to(&self.guest(id).await?).await? {
            Some(route) => Inside::new(&self.program, &route.exec()).flush().await,
            None => Ok(()),
        }
    }

    async fn usage(&self, _: &BoxId) -> Result<Usage> {
        Ok(Usage::default())
    }

    async fn open(&self, id: &BoxId, session: Session) -> Result<Box<dyn Duplex>> {
        let name = self.admitted.lock().get(id).cloned();
        let known = name.and_then(|name| self.routes.lock().get(&name).cloned());
        if let Some(route) = known
            && let Ok(stream) =
                Inside::new(&self.program, &route.exec()).open(session.clone()).await
        {
            return Ok(stream);
        }
        // The agent has restarted, or the sandbox has moved or stopped.
        let found = self.guest(id).await?;
        let closed = || {
            Failure::refused(
                "the box has not passed its identity check since it last started",
                "Start it with `bb-box start`.",
            )
        };
        // A fork is wiped before its admission.
        let is_admitted = self.is_admitted(&found);
        ensure!(is_admitted || matches!(session, Session::Wipe(_)), closed());
        let route = self.route_to(&found).await?.ok_or_else(closed)?;
        self.admitted.lock().extend(is_admitted.then(|| (id.clone(), found.name)));
        Inside::new(&self.program, &route.exec()).open(session).await
    }
}
