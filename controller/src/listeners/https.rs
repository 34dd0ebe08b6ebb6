//! The API over TLS.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use axum::Router;
use axum::serve::Listener;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;

use crate::install::Install;

const HANDSHAKE_DEADLINE: Duration = Duration::from_secs(10);

/// Its connections end with it.
pub async fn serve(listener: std::net::TcpListener, install: &Install, api: Router) -> Result<()> {
    let acceptor = TlsAcceptor::from(Arc::new(install.controller.https_config()?));
    listener.set_nonblocking(true)?;
    let mut listener = tokio::net::TcpListener::from_std(listener)?;
    let mut connections = JoinSet::new();
    loop {
        let (stream, _) = Listener::accept(&mut listener).await;
        stream.set_nodelay(true).ok();
        while connections.try_join_next().is_some() {}
        let (handshake, service) = (acceptor.accept(stream), TowerToHyperService::new(api.clone()));
        connections.spawn(async move {
            let stream = tokio::time::timeout(HANDSHAKE_DEADLINE, handshake).await??;
            // With a timer, hyper drops a peer that sends no request.
            let served = http1::Builder::new()
                .timer(TokioTimer::new())
                .serve_connection(TokioIo::new(stream), service);
            anyhow::Ok(served.with_upgrades().await?)
        });
    }
}
