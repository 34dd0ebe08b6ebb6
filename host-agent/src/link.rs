//! Keeps a QUIC connection to the controller. The agent always dials, so a host needs no open port.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use bb_box_protocol::host::home::Home;
use bb_box_protocol::host::tls;
use bb_box_protocol::model::{Failure, FailureKind};
use bb_box_protocol::wire::handshake;
use futures_util::future::select_ok;
use tokio::task::JoinSet;

use crate::Agent;
use crate::enrol::Certificate;
use crate::state::State;

/// QUIC backs off within one attempt, so a fresh one finds a restarted controller sooner.
const DIAL_DEADLINE: Duration = Duration::from_secs(2);
const FIRST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// A refusal lasts until the person does something.
const PAUSE_AFTER_REFUSAL: Duration = Duration::from_secs(10);

/// A connection on a socket of its own.
pub struct Dialled {
    endpoint: quinn::Endpoint,
    pub connection: quinn::Connection,
}

impl Dialled {
    /// Looks the name up anew, and takes the first of its addresses that answers.
    pub async fn to(
        controller: &str,
        config: quinn::ClientConfig,
        within: Duration,
    ) -> Result<Self> {
        let addresses = tokio::net::lookup_host(controller).await;
        let addresses = addresses.with_context(|| format!("cannot look up {controller}"))?;
        let attempts: Vec<_> = addresses.map(|at| Box::pin(Self::at(at, config.clone()))).collect();
        anyhow::ensure!(!attempts.is_empty(), "{controller} has no address");
        let first = tokio::time::timeout(within, select_ok(attempts)).await;
        let silent = |_| {
            Failure::later(
                format!("the controller does not answer at {controller}"),
                "See that it runs, that `bb-box host listen` shows this address, and that firewalls let UDP through to it.",
            )
        };
        Ok(first.map_err(silent)??.0)
    }

    async fn at(address: SocketAddr, config: quinn::ClientConfig) -> Result<Self> {
        let local: IpAddr = match address.ip() {
            controller if controller.is_loopback() => controller,
            IpAddr::V4(_) => Ipv4Addr::UNSPECIFIED.into(),
            IpAddr::V6(_) => Ipv6Addr::UNSPECIFIED.into(),
        };
        let endpoint = tls::endpoint(Default::default(), None, UdpSocket::bind((local, 0))?)?;
        let connection = endpoint.connect_with(config, address, tls::CONTROLLER_NAME)?.await?;
        Ok(Self { endpoint, connection })
    }

    /// Lets the controller know at once.
    pub async fn close(self, why: &str) {
        self.endpoint.close(0u8.into(), why.as_bytes());
        tokio::time::timeout(Duration::from_millis(100), self.endpoint.wait_idle()).await.ok();
    }
}

impl Agent {
    /// Dials the controller that the home is set up for, again and again until `stop`.
    pub async fn serve(self, home: &Home, stop: impl Future<Output = ()>) -> Result<()> {
        let (agent, state, mut dialled) = (Arc::new(self), State::of(home), None);
        let setup = state.require_setup()?;
        let certificate = Certificate::new(state, setup);
        tokio::select! {
            () = keep_dialling(&agent, &certificate, &mut dialled) => {}
            () = certificate.keep_fresh() => {}
            () = stop => {}
        }
        if let Some(dialled) = dialled {
            dialled.close("the agent stopped").await;
        }
        Ok(())
    }
}

async fn keep_dialling(
    agent: &Arc<Agent>,
    certificate: &Certificate,
    dialled: &mut Option<Dialled>,
) {
    let mut pause = FIRST_PAUSE;
    let mut last_problem = None;
    loop {
        let attempt = async {
            let enrolment = certificate.enrolment();
            let config = enrolment.credentials.client_config()?;
            let Dialled { connection, .. } =
                dialled.insert(Dialled::to(&enrolment.controller, config, DIAL_DEADLINE).await?);
            let mut control = tls::joined(connection.open_bi().await?);
            agent.greet(&mut control).await?;
            tracing::info!("connected to {}", enrolment.controller);
            (pause, last_problem) = (FIRST_PAUSE, None);

            let mut streams = JoinSet::new();
            let lost = tokio::select! {
                lost = agent.report_events(&mut control) => lost,
                lost = accept_streams(agent, connection, &mut streams) => lost,
            };
            // No request of this link may begin once the next link is up.
            streams.shutdown().await;
            lost
        };
        let Err(error) = attempt.await else { continue };
        let connection = dialled.take().map(|dialled| dialled.connection);
        let problem = match connection.as_ref().is_some_and(is_refused_as_expired) {
            true => certificate.renew().await.err().map(Failure::from),
            false => (connection.as_ref().and_then(tls::refusal))
                .or_else(|| handshake::mismatch(&error, "this host", "the controller"))
                .or_else(|| Some(error.into())),
        };
        drop(connection);
        if let Some(problem) = problem.as_ref().filter(|_| problem != last_problem) {
            match problem.kind {
                FailureKind::Failed => tracing::warn!("no link: {problem}"),
                _ => tracing::warn!("no link: {problem}. {}", problem.next),
            }
        }
        let is_refused = problem.as_ref().is_some_and(|why| why.kind == FailureKind::Refused);
        last_problem = problem;
        tokio::time::sleep(if is_refused { PAUSE_AFTER_REFUSAL } else { pause }).await;
        pause = (pause * 2).min(LONGEST_PAUSE);
    }
}

/// By the controller's clock, which is the one that counts.
fn is_refused_as_expired(connection: &quinn::Connection) -> bool {
    const CERTIFICATE_EXPIRED_ALERT: u8 = 45;
    matches!(
        connection.close_reason(),
        Some(quinn::ConnectionError::ConnectionClosed(close))
            if close.error_code == quinn::TransportErrorCode::crypto(CERTIFICATE_EXPIRED_ALERT)
    )
}

async fn accept_streams(
    agent: &Arc<Agent>,
    connection: &quinn::Connection,
    streams: &mut JoinSet<()>,
) -> Result<()> {
    loop {
        let (agent, stream) = (Arc::clone(agent), tls::joined(connection.accept_bi().await?));
        while streams.try_join_next().is_some() {}
        streams.spawn(async move {
            if let Err(error) = agent.answer(stream).await {
                tracing::warn!("a request was cut off: {error:#}");
            }
        });
    }
}
