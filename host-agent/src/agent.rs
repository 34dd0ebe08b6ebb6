//! The agent's side of the link, over any byte streams.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use bb_box_backends::{Backend, providers};
use bb_box_protocol::model::{BackendId, Bytes, InstallId};
use bb_box_protocol::wire::command::Envelope;
use bb_box_protocol::wire::frame::{self, Duplex};
use bb_box_protocol::wire::link::{Delivery, Event, Hello, Reply, Request, Vitals, Welcome};
use bb_box_protocol::wire::roster::Roster;
use bb_box_protocol::wire::{handshake, session};
use futures_util::stream::{FuturesUnordered, StreamExt};
use parking_lot::Mutex;
use tracing::Instrument;

use crate::backends::Backends;
use crate::commands::{Approach, Commands, Ticket};
use crate::journal::Journal;
use crate::perform::{look_for, perform};

pub struct Agent {
    backends: Backends,
    commands: Arc<Commands>,
    /// The roster as the controller has it.
    reported: Mutex<Option<Roster>>,
}

impl Agent {
    pub fn new(journal: Journal, built_in: BTreeMap<BackendId, Arc<dyn Backend>>) -> Result<Self> {
        let commands = Arc::new(Commands::new(journal)?);
        Ok(Self { backends: Backends::new(built_in), commands, reported: Mutex::default() })
    }

    /// Also runs the backends that are set up on the host, and those that the controller assigns.
    /// `state` is the agent's own folder.
    pub async fn with_providers(self, install: &InstallId, state: &Path) -> Result<Self> {
        Ok(Self { backends: self.backends.with_providers(install, state).await?, ..self })
    }

    /// Introduces the agent on a new link's first stream.
    pub async fn greet(&self, control: &mut dyn Duplex) -> Result<()> {
        handshake::exchange(control).await?;
        let roster = self.backends.watch().borrow().roster();
        *self.reported.lock() = Some(roster.clone());
        let hello = Hello {
            pid: std::process::id(),
            version: env!("CARGO_PKG_VERSION").to_owned(),
            last_run: self.commands.last_run(),
            types: providers().into_iter().map(|provider| provider.described).collect(),
            roster,
        };
        frame::write(control, &hello).await?;
        let welcome: Welcome = frame::read(control).await?;
        // With a full disk the agent must still serve the deletions that make room.
        if let Err(error) = self.commands.welcome(&welcome) {
            tracing::error!("cannot update the journal: {error:#}");
        }
        Ok(())
    }

    /// Sends events on the first stream until it fails.
    pub async fn report_events(&self, control: &mut dyn Duplex) -> Result<()> {
        let mut table = self.backends.watch();
        loop {
            let (roster, signals) = {
                let table = table.borrow_and_update();
                (table.roster(), table.stop_signals())
            };
            if self.reported.lock().replace(roster.clone()).as_ref() != Some(&roster) {
                frame::write(control, &Event::RosterChanged(roster)).await?;
            }
            let mut stops: FuturesUnordered<_> =
                signals.iter().map(|signal| signal.notified()).collect();
            tokio::select! {
                biased;
                Some(()) = stops.next() => frame::write(control, &Event::GuestStopped).await?,
                changed = table.changed() => changed?,
            }
        }
    }

    /// Serves one stream that the controller opened.
    pub async fn answer(&self, mut stream: Box<dyn Duplex>) -> Result<()> {
        let reply = match frame::read(&mut stream).await? {
            Request::Command { run, operation, envelope, delivery } => {
                let span = tracing::info_span!("operation", id = %operation);
                Ok(self.follow(run, *envelope, delivery, &mut stream).instrument(span).await?)
            }
            Request::Vitals => self.vitals().map(Reply::Vitals),
            Request::Acknowledge(id) => return self.commands.acknowledge(id),
            Request::Inventory(backend) => {
                self.commands.until_orphans_end().await;
                let read = async { self.backends.get(&backend).await?.inventory().await }.await;
                self.backends.look_again();
                read.map(Reply::Inventory)
            }
            Request::Assign(assignments) => {
                self.backends.assign(assignments).map(|()| Reply::Assigned)
            }
            Request::Checks(backend) => {
                self.backends.retry(&backend);
                async { Ok(Reply::Checks(self.backends.get(&backend).await?.checks().await)) }.await
            }
            Request::Room(backend) => {
                async { self.backends.get(&backend).await?.room().await }.await.map(Reply::Room)
            }
            Request::Inspect(backend, id) => {
                async { self.backends.get(&backend).await?.usage(&id).await }
                    .await
                    .map(Reply::Usage)
            }
            Request::ForkSafety(backend, id) => {
                async { self.backends.get(&backend).await?.fork_safety(&id).await }
                    .await
                    .map(Reply::ForkSafety)
            }
            Request::Obstacles(backend, id) => {
                async { self.backends.get(&backend).await?.obstacles(&id).await }
                    .await
                    .map(Box::new)
                    .map(Reply::Obstacles)
            }
            Request::Contents(backend, task) => {
                match async { self.backends.get(&backend).await?.contents() }.await {
                    Ok(contents) => {
                        frame::write(&mut stream, &Reply::Opened).await?;
                        return bb_box_backends::contents::serve(contents, task, stream).await;
                    }
                    Err(error) => Err(error),
                }
            }
            Request::Open(backend, id, request) => {
                match async { self.backends.get(&backend).await?.open(&id, request).await }.await {
                    Ok(guest) => {
                        frame::write(&mut stream, &Reply::Opened).await?;
                        session::relay(stream, guest).await;
                        return Ok(());
                    }
                    Err(error) => Err(error),
                }
            }
        };
        Ok(frame::write(&mut stream, &reply.unwrap_or_else(|error| Reply::Failed(error.into())))
            .await?)
    }

    fn vitals(&self) -> Result<Vitals> {
        let mut system = sysinfo::System::new()?;
        system.refresh_memory();
        Ok(Vitals {
            now: jiff::Timestamp::now(),
            memory: Bytes(system.total_memory()),
            available_memory: Bytes(system.available_memory()),
            orphans: self.commands.orphans().try_into()?,
        })
    }

    /// Passes on the command's progress, and returns its last reply.
    async fn follow(
        &self,
        run: u64,
        envelope: Envelope,
        delivery: Delivery,
        stream: &mut dyn Duplex,
    ) -> Result<Reply> {
        let submitted = self.backends.get(&envelope.backend).await.and_then(|backend| {
            let command = envelope.command.clone();
            self.commands.submit(run, envelope, delivery, |approach| async move {
                match approach {
                    Approach::Perform(progress) => perform(&*backend, &command, &progress).await,
                    Approach::LookFor => look_for(&*backend, &command).await,
                }
            })
        });
        let Ticket { mut progress, mut outcome } = match submitted {
            Ok(Some(ticket)) => ticket,
            Ok(None) => return Ok(Reply::Superseded),
            Err(error) if delivery == Delivery::First => Ticket::ended(Err(error.into())),
            // An earlier delivery may have had its effect, so this is not the command's outcome.
            Err(error) => return Ok(Reply::Failed(error.into())),
        };
        loop {
            let ended =
                async { outcome.wait_for(Option::is_some).await.map(|outcome| outcome.clone()) };
            let text = tokio::select! {
                biased;
                ended = ended => return Ok(ended?.map_or(Reply::Superseded, Reply::Outcome)),
                Ok(()) = progress.changed() => progress.borrow().clone(),
            };
            frame::write(stream, &Reply::Progress(text)).await?;
        }
    }
}
