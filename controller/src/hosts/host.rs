//! One link to one agent.

use std::collections::BTreeMap;
use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Result, bail};
use async_trait::async_trait;
use bb_box_protocol::api::{Finding, LOCAL_HOST};
use bb_box_protocol::model::{
    Abilities, BackendId, BaseImage, BoxId, CommandId, Failure, ForkSafety, HostName, OperationId,
    Room,
};
use bb_box_protocol::wire::command::{Envelope, Outcome};
use bb_box_protocol::wire::contents::Task;
use bb_box_protocol::wire::frame::{self, Duplex};
use bb_box_protocol::wire::link::{
    Delivery, Hello, Inventory, Obstacles, Reply, Request, Usage, Vitals,
};
use bb_box_protocol::wire::roster::{Assignments, BackendState, Roster};
use bb_box_protocol::wire::session::Session;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

const READ_DEADLINE: Duration = Duration::from_secs(5);
const LONG_READ_DEADLINE: Duration = Duration::from_secs(60);

/// A connection on which streams can be opened.
#[async_trait]
pub trait Link: Send + Sync {
    async fn open(&self) -> io::Result<Box<dyn Duplex>>;

    fn close(&self);

    /// The agent's address, and the round trip to it.
    fn path(&self) -> Option<(SocketAddr, Duration)> {
        None
    }
}

pub struct Host {
    pub name: HostName,
    pub hello: Hello,
    pub roster: watch::Sender<Roster>,
    run: u64,
    link: Box<dyn Link>,
    closed: CancellationToken,
    /// How many sweeps have been asked for, and up to which of those they have been made.
    pub sweeps_asked: watch::Sender<u64>,
    pub sweeps_made: watch::Sender<u64>,
    /// Each backend's, as its last sweep found it.
    pub base_images: parking_lot::Mutex<std::collections::BTreeMap<BackendId, BaseImage>>,
    pub last_sweep: parking_lot::Mutex<crate::sweep::Swept>,
    last_rooms: parking_lot::Mutex<BTreeMap<BackendId, Room>>,
}

pub fn silent(name: &HostName) -> Failure {
    let next = match name.as_str() {
        LOCAL_HOST => "Start it with `bb-box up`.",
        _ => {
            "See that the host is on and can reach the controller, and that its agent runs. The agent's log says why it has no link."
        }
    };
    Failure::later(format!("the agent of the host {name} does not answer"), next)
}

impl Host {
    pub fn new(name: HostName, hello: Hello, run: u64, link: Box<dyn Link>) -> Self {
        let (sweeps_asked, sweeps_made) = (watch::Sender::new(1), watch::Sender::new(0));
        Self {
            name,
            roster: watch::Sender::new(hello.roster.clone()),
            hello,
            run,
            link,
            closed: CancellationToken::new(),
            sweeps_asked,
            sweeps_made,
            base_images: Default::default(),
            last_sweep: Default::default(),
            last_rooms: Default::default(),
        }
    }

    pub fn close(&self) {
        self.closed.cancel();
        self.link.close();
    }

    pub fn path(&self) -> Option<(SocketAddr, Duration)> {
        self.link.path()
    }

    pub fn last_rooms(&self) -> BTreeMap<BackendId, Room> {
        self.last_rooms.lock().clone()
    }

    pub fn is_closed(&self) -> bool {
        self.closed.is_cancelled()
    }

    pub async fn closed(&self) {
        self.closed.cancelled().await;
    }

    pub fn ask_for_sweep(&self) {
        self.sweeps_asked.send_modify(|count| *count += 1);
    }

    /// Waits until the records have caught up with all that the host has reported so far.
    pub async fn swept(&self) {
        let asked = *self.sweeps_asked.borrow();
        let mut made = self.sweeps_made.subscribe();
        self.closed
            .run_until_cancelled(async { drop(made.wait_for(|made| *made >= asked).await) })
            .await;
    }

    /// Those that are open. Built-in ones come first, and those that charge come last.
    pub fn backends(&self) -> Vec<(BackendId, Abilities)> {
        let mut open = Vec::new();
        for entry in &self.roster.borrow().backends {
            if let BackendState::Open(abilities) = &entry.state {
                open.push((entry.id.clone(), Abilities::clone(abilities)));
            }
        }
        open.sort_by_key(|(_, abilities)| abilities.price.is_some());
        open
    }

    /// Whether it has the backend, open or not.
    pub fn runs(&self, backend: &BackendId) -> bool {
        self.roster.borrow().backends.iter().any(|entry| entry.id == *backend)
    }

    pub fn abilities(&self, backend: &BackendId) -> Result<Abilities, Failure> {
        let roster = self.roster.borrow();
        match roster.backends.iter().find(|entry| entry.id == *backend).map(|entry| &entry.state) {
            Some(BackendState::Open(abilities)) => Ok(Abilities::clone(abilities)),
            Some(BackendState::Failed(failure)) => Err(failure.clone()),
            Some(BackendState::Opening) => Err(Failure::later(
                format!("the backend {backend} is still opening"),
                "Try again in a moment.",
            )),
            None => Err(Failure::later(
                format!("the host {} has no backend {backend}", self.name),
                "See where it is with `bb-box backend list`.",
            )),
        }
    }

    async fn send(&self, request: &Request) -> io::Result<Box<dyn Duplex>> {
        let mut stream = self.link.open().await?;
        frame::write(&mut stream, request).await?;
        Ok(stream)
    }

    /// An error means that the outcome is not known.
    pub async fn command(
        &self,
        operation: &OperationId,
        envelope: &Envelope,
        delivery: Delivery,
        on_progress: impl Fn(String),
    ) -> Result<Outcome> {
        let mut stream = self
            .send(&Request::Command {
                run: self.run,
                operation: operation.clone(),
                envelope: Box::new(envelope.clone()),
                delivery,
            })
            .await?;
        loop {
            match frame::read(&mut stream).await? {
                Reply::Progress(text) => on_progress(text),
                Reply::Outcome(outcome) => return Ok(outcome),
                Reply::Failed(failure) => return Err(failure.into()),
                _ => bail!("the agent did not take the command"),
            }
        }
    }

    /// If this is lost, the agent forgets the command at its next welcome.
    pub async fn acknowledge(&self, id: CommandId) {
        self.send(&Request::Acknowledge(id)).await.ok();
    }

    async fn ask(
        &self,
        request: Request,
        deadline: Duration,
    ) -> Result<(Reply, Box<dyn Duplex>), Failure> {
        let exchange = async {
            let mut stream = self.send(&request).await?;
            io::Result::Ok((frame::read(&mut stream).await?, stream))
        };
        match tokio::time::timeout(deadline, exchange).await {
            Ok(Ok((Reply::Failed(failure), _))) => Err(failure),
            Ok(Ok(answer)) => Ok(answer),
            Ok(Err(_)) | Err(_) => Err(silent(&self.name)),
        }
    }

    pub async fn assign(&self, assignments: Assignments) -> Result<(), Failure> {
        self.ask(Request::Assign(assignments), READ_DEADLINE).await.map(drop)
    }

    pub async fn checks(&self, backend: &BackendId) -> Result<Vec<Finding>, Failure> {
        match self.ask(Request::Checks(backend.clone()), LONG_READ_DEADLINE).await? {
            (Reply::Checks(findings), _) => Ok(findings),
            _ => Err(silent(&self.name)),
        }
    }

    pub async fn inventory(&self, backend: &BackendId) -> Result<Inventory, Failure> {
        match self.ask(Request::Inventory(backend.clone()), LONG_READ_DEADLINE).await? {
            (Reply::Inventory(inventory), _) => Ok(inventory),
            _ => Err(silent(&self.name)),
        }
    }

    pub async fn room(&self, backend: &BackendId) -> Result<Room, Failure> {
        match self.ask(Request::Room(backend.clone()), READ_DEADLINE).await? {
            (Reply::Room(room), _) => {
                self.last_rooms.lock().insert(backend.clone(), room);
                Ok(room)
            }
            _ => Err(silent(&self.name)),
        }
    }

    pub async fn vitals(&self) -> Result<Vitals, Failure> {
        match self.ask(Request::Vitals, READ_DEADLINE).await? {
            (Reply::Vitals(vitals), _) => Ok(vitals),
            _ => Err(silent(&self.name)),
        }
    }

    pub async fn usage(&self, backend: &BackendId, id: &BoxId) -> Result<Usage, Failure> {
        match self.ask(Request::Inspect(backend.clone(), id.clone()), READ_DEADLINE).await? {
            (Reply::Usage(usage), _) => Ok(usage),
            _ => Err(silent(&self.name)),
        }
    }

    pub async fn fork_safety(
        &self,
        backend: &BackendId,
        id: &BoxId,
    ) -> Result<ForkSafety, Failure> {
        match self.ask(Request::ForkSafety(backend.clone(), id.clone()), LONG_READ_DEADLINE).await?
        {
            (Reply::ForkSafety(safety), _) => Ok(safety),
            _ => Err(silent(&self.name)),
        }
    }

    pub async fn obstacles(&self, backend: &BackendId, id: &BoxId) -> Result<Obstacles, Failure> {
        match self.ask(Request::Obstacles(backend.clone(), id.clone()), LONG_READ_DEADLINE).await? {
            (Reply::Obstacles(obstacles), _) => Ok(*obstacles),
            _ => Err(silent(&self.name)),
        }
    }

    pub async fn open(
        &self,
        backend: &BackendId,
        id: &BoxId,
        session: Session,
    ) -> Result<Box<dyn Duplex>, Failure> {
        self.stream_for(Request::Open(backend.clone(), id.clone(), session)).await
    }

    pub async fn contents(
        &self,
        backend: &BackendId,
        task: Task,
    ) -> Result<Box<dyn Duplex>, Failure> {
        self.stream_for(Request::Contents(backend.clone(), task)).await
    }

    async fn stream_for(&self, request: Request) -> Result<Box<dyn Duplex>, Failure> {
        match self.ask(request, LONG_READ_DEADLINE).await? {
            (Reply::Opened, stream) => Ok(stream),
            _ => Err(silent(&self.name)),
        }
    }
}
