//! The ports on which agents and remote clients reach the controller, all with TLS. One is on
//! loopback. Another is opened only when the person asks for it.

mod agents;
mod https;

use std::net::{SocketAddr, TcpListener, UdpSocket};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use axum::Router;
use bb_box_protocol::api::{Listen, Outside};
use bb_box_protocol::model::Failure;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::Controller;
use crate::install::Install;

/// At a boot, the machine may not have its address yet.
const BIND_PAUSE: Duration = Duration::from_millis(250);

/// Lets the sockets of an earlier choice on the same port close.
const BIND_PATIENCE: Duration = Duration::from_secs(2);

/// UDP for agents and TCP for the API, at one address.
pub struct Port {
    pub address: SocketAddr,
    udp: UdpSocket,
    tcp: TcpListener,
}

impl Port {
    pub fn bind(address: SocketAddr) -> Result<Self, Failure> {
        let bound = UdpSocket::bind(address).and_then(|udp| Ok((udp, TcpListener::bind(address)?)));
        let (udp, tcp) = bound.map_err(|error| {
            Failure::refused(
                format!("cannot listen on {address}: {error}"),
                "Give `bb-box host listen` an address of this machine, with a free port above 1023.",
            )
        })?;
        Ok(Self { address, udp, tcp })
    }
}

/// What [`Listeners::keep_outside`] is asked for, and how that goes.
pub struct OutsidePort {
    wanted: watch::Sender<Option<Outside>>,
    tried: watch::Sender<Option<(Outside, Result<(), Failure>)>>,
    one_at_a_time: tokio::sync::Mutex<()>,
}

impl OutsidePort {
    pub fn new(wanted: Option<Outside>) -> Self {
        Self {
            wanted: watch::Sender::new(wanted),
            tried: watch::Sender::default(),
            one_at_a_time: Default::default(),
        }
    }

    pub fn problem(&self) -> Option<Failure> {
        self.tried.borrow().as_ref().and_then(|(_, result)| result.clone().err())
    }

    async fn open(&self, outside: &Outside) -> Result<(), Failure> {
        let mut tried = self.tried.subscribe();
        self.want(Some(outside.clone()));
        let mut patience = std::pin::pin!(tokio::time::sleep(BIND_PATIENCE));
        loop {
            let last = tried.borrow_and_update().clone().filter(|(which, _)| which == outside);
            match last.map(|(_, result)| result) {
                Some(Err(_)) if !patience.is_elapsed() => {}
                Some(result) => return result,
                None => {}
            }
            tokio::select! {
                _ = tried.changed() => {}
                () = &mut patience, if !patience.is_elapsed() => {}
            }
        }
    }

    fn want(&self, outside: Option<Outside>) {
        self.wanted
            .send_if_modified(|wanted| std::mem::replace(wanted, outside.clone()) != outside);
    }
}

impl Controller {
    pub async fn listen(&self, call: Listen) -> Result<Option<Outside>> {
        let _alone = self.outside.one_at_a_time.lock().await;
        let change = async {
            let outside = match call {
                Listen::Show => return Ok(()),
                Listen::Off => None,
                Listen::On(outside) => self.outside.open(&outside).await.map(|()| Some(outside))?,
            };
            self.fleet.update(|fleet| {
                fleet.outside = outside;
                Ok(())
            })
        };
        let changed = change.await;
        let outside = self.fleet.current().outside.clone();
        self.outside.want(outside.clone());
        changed.map(|()| outside)
    }
}

pub struct Listeners {
    pub controller: Arc<Controller>,
    pub install: Install,
    pub api: Router,
}

impl Listeners {
    /// Serves until `end`, and then tells the agents so.
    pub async fn serve(self: &Arc<Self>, port: Port, end: impl Future<Output = ()>) -> Result<()> {
        let endpoint = agents::endpoint(&self.install, port.udp)?;
        let served = tokio::select! {
            () = self.accept_agents(&endpoint) => Ok(()),
            served = https::serve(port.tcp, &self.install, self.api.clone()) => served,
            () = end => Ok(()),
        };
        endpoint.close(0u8.into(), b"the controller stopped listening");
        tokio::time::timeout(Duration::from_millis(100), endpoint.wait_idle()).await.ok();
        served
    }

    /// Keeps open the port that the person has asked for.
    pub async fn keep_outside(self: &Arc<Self>, stopping: &CancellationToken) -> Result<()> {
        let state = &self.controller.outside;
        let mut wanted = state.wanted.subscribe();
        while !stopping.is_cancelled() {
            let outside = wanted.borrow_and_update().clone();
            let port = outside.as_ref().map(|outside| Port::bind(outside.bind));
            let result = port.as_ref().map(|port| port.as_ref().map(drop).map_err(Clone::clone));
            state.tried.send_replace(outside.zip(result));
            let changed = async { _ = stopping.run_until_cancelled(wanted.changed()).await };
            match port {
                None => changed.await,
                Some(Ok(port)) => self.serve(port, changed).await?,
                Some(Err(_)) => drop(tokio::time::timeout(BIND_PAUSE, changed).await),
            }
        }
        Ok(())
    }
}
