//! The link between the two sides. It carries their real frames, and loses, repeats and delays them.

use std::future::pending;
use std::io;
use std::sync::Arc;

use async_trait::async_trait;
use bb_box_controller::hosts::Link;
use bb_box_host_agent::Agent;
use bb_box_protocol::api::LOCAL_HOST;
use bb_box_protocol::wire::frame::{self, Duplex};
use bb_box_protocol::wire::link::{Reply, Request};
use tokio::io::{DuplexStream, duplex};
use tokio_util::sync::CancellationToken;

use crate::faults::{Fault, Point};
use crate::process::{Process, unless};
use crate::world::World;

const BUFFER: usize = 1 << 20;

#[derive(Clone)]
struct Wire {
    world: Arc<World>,
    agent: Arc<Process<Agent>>,
    /// Nothing passes any more.
    broken: CancellationToken,
    /// The controller knows so. That may be long after, even when the next link is up.
    noticed: CancellationToken,
}

/// Dials the controller, and serves the link until it breaks.
pub async fn connect(world: &Arc<World>, agent: &Arc<Process<Agent>>) {
    let Some(controller) = world.controller.lock().clone() else { return };
    let (broken, noticed) = (CancellationToken::new(), CancellationToken::new());
    *world.link.lock() = broken.clone();
    let wire = Wire { world: Arc::clone(world), agent: Arc::clone(agent), broken, noticed };
    let (mut control, far_end) = duplex(BUFFER);
    let link = Box::new(wire.clone());
    tokio::spawn(async move {
        let name = LOCAL_HOST.parse().unwrap();
        let served = controller.program.serve_agent(name, Box::new(far_end), link);
        unless(&controller.killed, served).await
    });
    let served = async {
        agent.program.greet(&mut control).await?;
        world.note("the link is up");
        agent.program.report_events(&mut control).await
    };
    unless(&wire.broken, served).await;
    wire.broken.cancel();
    tokio::spawn(async move {
        unless(&wire.noticed, wire.world.pause(1..30_000)).await;
        wire.noticed.cancel();
        drop(control);
    });
}

#[async_trait]
impl Link for Wire {
    async fn open(&self) -> io::Result<Box<dyn Duplex>> {
        if self.noticed.is_cancelled() {
            return Err(io::ErrorKind::ConnectionReset.into());
        }
        let (stream, mut far_end) = duplex(BUFFER);
        let wire = self.clone();
        tokio::spawn(async move {
            if unless(&wire.broken, wire.carry(&mut far_end)).await.is_none() {
                unless(&wire.noticed, pending::<()>()).await;
            }
        });
        Ok(Box::new(stream))
    }

    fn close(&self) {
        self.broken.cancel();
        self.noticed.cancel();
    }
}

impl Wire {
    /// Carries one request and its replies.
    async fn carry(&self, stream: &mut DuplexStream) -> io::Result<()> {
        let request = frame::read(stream).await?;
        let (there, back) = match &request {
            Request::Command { envelope, delivery, .. } => {
                let text = format!("{:?}", envelope.command);
                let name = text.split(' ').next().unwrap().to_owned();
                self.world.note(format_args!("sent {} {name} ({delivery:?})", envelope.id));
                (Point::Sent(name.clone()), Point::Answered(name))
            }
            Request::Acknowledge(_) => (Point::Acknowledging, Point::Reading),
            _ => (Point::Reading, Point::Reading),
        };
        self.world.pause(1..20).await;
        let straggler = Straggler(Some((self.clone(), request.clone())));
        match self.world.pass(there).await {
            Some(Fault::Lose) => return Ok(()),
            Some(Fault::Repeat) => self.deliver_copy(&request).await,
            _ => straggler.cancel(),
        }
        let mut replies = self.deliver(&request, self.broken.clone()).await;
        loop {
            let reply = frame::read(&mut replies).await?;
            if !matches!(reply, Reply::Progress(_)) {
                self.world.pause(1..20).await;
                if self.world.pass(back.clone()).await == Some(Fault::Lose) {
                    return Ok(());
                }
            }
            frame::write(stream, &reply).await?;
        }
    }

    async fn deliver(&self, request: &Request, cut: CancellationToken) -> DuplexStream {
        let (mut stream, far_end) = duplex(BUFFER);
        frame::write(&mut stream, request).await.unwrap();
        let agent = Arc::clone(&self.agent);
        tokio::spawn(async move { unless(&cut, agent.program.answer(Box::new(far_end))).await });
        stream
    }

    /// Nobody reads the replies to a copy.
    async fn deliver_copy(&self, request: &Request) {
        self.deliver(request, self.agent.killed.clone()).await;
    }
}

/// A copy of a request that was lost, repeated or cut off. It reaches the same agent process later,
/// even after its link has gone.
struct Straggler(Option<(Wire, Request)>);

impl Straggler {
    fn cancel(mut self) {
        self.0 = None;
    }
}

impl Drop for Straggler {
    fn drop(&mut self) {
        let Some((wire, request @ Request::Command { .. })) = self.0.take() else { return };
        let Ok(runtime) = tokio::runtime::Handle::try_current() else { return };
        runtime.spawn(async move {
            wire.world.pause(500..120_000).await;
            wire.world.note("a late copy of a command arrives");
            wire.deliver_copy(&request).await;
        });
    }
}
