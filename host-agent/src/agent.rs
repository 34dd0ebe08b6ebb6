//! The agent's side of the link, over any byte streams.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use bb_box_backends::Backend;
use bb_box_protocol::model::{BackendId, Failure};
use bb_box_protocol::wire::command::Envelope;
use bb_box_protocol::wire::frame::{self, Duplex};
use bb_box_protocol::wire::link::{Delivery, Event, Hello, Reply, Request, Welcome};
use bb_box_protocol::wire::{handshake, session};

use crate::commands::{Approach, Commands, Ticket};
use crate::journal::Journal;
use crate::perform::{look_for, perform};

pub struct Agent {
    backends: BTreeMap<BackendId, Arc<dyn Backend>>,
    commands: Arc<Commands>,
}

impl Agent {
    pub fn new(journal: Journal, backends: BTreeMap<BackendId, Arc<dyn Backend>>) -> Result<Self> {
        Ok(Self { backends, commands: Arc::new(Commands::new(journal)?) })
    }

    /// Introduces the agent on a new link's first stream.
    pub async fn greet(&self, control: &mut dyn Duplex) -> Result<()> {
        handshake::exchange(control).await?;
        let backends =
            self.backends.iter().map(|(id, backend)| (id.clone(), backend.abilities())).collect();
        frame::write(
            control,
            &Hello { pid: std::process::id(), last_run: self.commands.last_run(), backends },
        )
        .await?;
        let welcome: Welcome = frame::read(control).await?;
        // With a full disk the agent must still serve the deletions that make room.
        if let Err(error) = self.commands.welcome(&welcome) {
            tracing::error!("cannot update the journal: {error:#}");
        }
        Ok(())
    }

    /// Sends events on the first stream until it fails.
    pub async fn report_events(&self, control: &mut dyn Duplex) -> Result<()> {
        let signals: Vec<_> =
            self.backends.values().map(|backend| backend.guest_stopped()).collect();
        anyhow::ensure!(!signals.is_empty(), "the agent has no backend");
        loop {
            futures_util::future::select_all(
                signals.iter().map(|signal| Box::pin(signal.notified())),
            )
            .await;
            frame::write(control, &Event::GuestStopped).await?;
        }
    }

    /// Serves one stream that the controller opened.
    pub async fn answer(&self, mut stream: Box<dyn Duplex>) -> Result<()> {
        let reply = match frame::read(&mut stream).await? {
            Request::Command { run, envelope, delivery } => {
                Ok(self.follow(run, *envelope, delivery, &mut stream).await?)
            }
            Request::Acknowledge(id) => return self.commands.acknowledge(id),
            Request::Inventory(backend) => {
                self.commands.until_orphans_end().await;
                async { self.backend(&backend)?.inventory().await }.await.map(Reply::Inventory)
            }
            Request::Room(backend) => {
                async { self.backend(&backend)?.room().await }.await.map(Reply::Room)
            }
            Request::Inspect(backend, id) => {
                async { self.backend(&backend)?.usage(&id).await }.await.map(Reply::Usage)
            }
            Request::Obstacles(backend, id) => {
                async { self.backend(&backend)?.obstacles(&id).await }.await.map(Reply::Obstacles)
            }
            Request::Open(backend, id, request) => {
                match async { self.backend(&backend)?.open(&id, request).await }.await {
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

    fn backend(&self, id: &BackendId) -> Result<Arc<dyn Backend>> {
        let missing = || {
            Failure::later(format!("the host has no backend {id}"), "Set it up on the host again.")
        };
        Ok(Arc::clone(self.backends.get(id).ok_or_else(missing)?))
    }

    /// Passes on the command's progress, and returns its last reply.
    async fn follow(
        &self,
        run: u64,
        envelope: Envelope,
        delivery: Delivery,
        stream: &mut dyn Duplex,
    ) -> Result<Reply> {
        let submitted = self.backend(&envelope.backend).and_then(|backend| {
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
