//! Accepts agents over QUIC, to enrol or to be linked.

use std::io;
use std::net::{SocketAddr, UdpSocket};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use async_trait::async_trait;
use aws_lc_rs::hmac;
use bb_box_protocol::host::enrol::{self, Answer, Application, Grant};
use bb_box_protocol::host::{tls, token};
use bb_box_protocol::model::{Failure, HostName};
use bb_box_protocol::wire::frame::Duplex;
use bb_box_protocol::wire::handshake;

use super::Listeners;
use crate::fleet::{CERTIFICATE_LIFE, Pass, RENEW_AFTER};
use crate::hosts::Link;
use crate::install::{HostKey, Install};

const ENROL_DEADLINE: Duration = Duration::from_secs(10);

#[async_trait]
impl Link for quinn::Connection {
    async fn open(&self) -> io::Result<Box<dyn Duplex>> {
        Ok(tls::joined(self.open_bi().await?))
    }

    fn close(&self) {
        Self::close(self, 0u8.into(), b"the link was replaced or broke");
    }

    fn path(&self) -> Option<(SocketAddr, Duration)> {
        Some((self.remote_address(), self.rtt()))
    }
}

pub fn endpoint(install: &Install, socket: UdpSocket) -> Result<quinn::Endpoint> {
    let reset_key = hmac::Key::new(hmac::HMAC_SHA256, install.reset_key.as_bytes());
    let mut config = quinn::EndpointConfig::new(Arc::new(reset_key));
    // The default would not know an earlier run's connection IDs, and would stay silent.
    config.cid_generator(|| Box::new(quinn_proto::RandomConnectionIdGenerator::default()));
    // After a restart every agent needs its reset at once, and the default sends fifty a second.
    config.min_reset_interval(Duration::ZERO);
    tls::endpoint(config, Some(install.controller.server_config()?), socket)
}

impl Listeners {
    pub(super) async fn accept_agents(self: &Arc<Self>, endpoint: &quinn::Endpoint) {
        while let Some(incoming) = endpoint.accept().await {
            let this = Arc::clone(self);
            tokio::spawn(async move {
                let peer = incoming.remote_address();
                // Not a warning, or any stranger could fill the log.
                if let Err(error) = this.meet(incoming).await {
                    tracing::debug!("no link with {peer}: {error:#}");
                }
            });
        }
    }

    async fn meet(&self, incoming: quinn::Incoming) -> Result<()> {
        let connection = incoming.await?;
        let handshake = connection.handshake_data().context("no handshake")?;
        let protocol = handshake.downcast::<quinn::crypto::rustls::HandshakeData>().ok();
        let met = match protocol.and_then(|data| data.protocol).as_deref() {
            Some(enrol::ALPN) => {
                tokio::time::timeout(ENROL_DEADLINE, self.enrol(&connection)).await?
            }
            _ => self.link(&connection).await,
        };
        let met = met.map_err(Failure::from);
        Ok(met.inspect_err(|failure| tls::refuse(&connection, failure))?)
    }

    async fn enrol(&self, connection: &quinn::Connection) -> Result<()> {
        let (mut send, mut receive) = connection.accept_bi().await?;
        let application = serde_json::from_slice(&receive.read_to_end(enrol::LIMIT).await?)?;
        let answer: Answer = self.grant(application).map_err(Failure::from);
        send.write_all(&serde_json::to_vec(&answer)?).await?;
        send.finish()?;
        connection.closed().await;
        Ok(())
    }

    fn grant(&self, Application { host, proof, public_key }: Application) -> Result<Grant> {
        let (key, secret) = (HostKey(public_key), token::new_secret());
        let now = self.controller.now().timestamp();
        let certificate = self.install.certify(&host, &key, now + CERTIFICATE_LIFE)?;
        let pass = Pass::new(key.digest(), &secret, now);
        self.controller.fleet.update(|fleet| Ok(fleet.enrol(&host, &proof, pass)?))?;
        tracing::info!("the host {host} has a new certificate");
        let authority = self.install.controller.authority.clone();
        Ok(Grant { authority, certificate, secret, renew_in: RENEW_AFTER })
    }

    /// The name comes from the certificate alone, so an agent can speak for no other host.
    async fn link(&self, connection: &quinn::Connection) -> Result<()> {
        let (controller, (name, key)) = (&self.controller, tls::peer_host(connection)?);
        let admitted = controller.fleet.current().admit(&name, &key)?;
        // With a full disk a host must still be served, for the deletions that make room.
        let note_seen = || {
            let now = controller.now().timestamp();
            let noted = controller.fleet.update(|fleet| {
                fleet.note_seen(&name, &key, now);
                Ok(())
            });
            noted.unwrap_or_else(|error| tracing::warn!("cannot note {name} as seen: {error:#}"));
        };
        let watch_for_revocation = async {
            tls::refuse(connection, &controller.fleet.until_revoked(&name, admitted).await);
            std::future::pending().await
        };
        let serve = async {
            let control = tls::joined(connection.accept_bi().await?);
            controller.serve_agent(name.clone(), control, Box::new(connection.clone())).await
        };
        note_seen();
        let served = tokio::select! {
            never = watch_for_revocation => never,
            served = serve => served,
        };
        served.map(|()| note_seen()).map_err(|error| self.explain(&name, error))
    }

    /// Remembers a difference of versions, as the reason why the host is away.
    fn explain(&self, name: &HostName, error: anyhow::Error) -> anyhow::Error {
        let agent = format!("the host {name}");
        let Some(failure) = handshake::mismatch(&error, "the controller", &agent) else {
            return error;
        };
        self.controller.hosts.turn_away(name, failure.clone());
        failure.into()
    }
}
