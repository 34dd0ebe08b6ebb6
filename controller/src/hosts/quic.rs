//! Accepts agents over QUIC.

use std::io;
use std::net::UdpSocket;
use std::sync::Arc;

use anyhow::Result;
use async_trait::async_trait;
use aws_lc_rs::hmac;
use bb_box_protocol::host::tls;
use bb_box_protocol::wire::frame::Duplex;

use super::Link;
use crate::Controller;
use crate::install::Install;

#[async_trait]
impl Link for quinn::Connection {
    async fn open(&self) -> io::Result<Box<dyn Duplex>> {
        Ok(tls::joined(self.open_bi().await?))
    }

    fn close(&self) {
        Self::close(self, 0u8.into(), b"the link was replaced or broke");
    }
}

pub fn endpoint(install: &Install, socket: UdpSocket) -> Result<quinn::Endpoint> {
    let reset_key = hmac::Key::new(hmac::HMAC_SHA256, install.reset_key.as_bytes());
    let mut config = quinn::EndpointConfig::new(Arc::new(reset_key));
    // The default would not know an earlier run's connection IDs, and would stay silent.
    config.cid_generator(|| Box::new(quinn_proto::RandomConnectionIdGenerator::default()));
    Ok(quinn::Endpoint::new(
        config,
        Some(install.controller.server_config()?),
        socket,
        Arc::new(quinn::TokioRuntime),
    )?)
}

pub async fn accept_agents(controller: &Arc<Controller>, endpoint: &quinn::Endpoint) {
    while let Some(incoming) = endpoint.accept().await {
        let controller = Arc::clone(controller);
        tokio::spawn(async move {
            let peer = incoming.remote_address();
            if let Err(error) = serve(&controller, incoming).await {
                tracing::warn!("refused a link from {peer}: {error:#}");
            }
        });
    }
}

async fn serve(controller: &Arc<Controller>, incoming: quinn::Incoming) -> Result<()> {
    let connection = incoming.await?;
    let name = tls::peer_host(&connection)?;
    let control = tls::joined(connection.accept_bi().await?);
    controller.serve_agent(name, control, Box::new(connection)).await
}
