//! Keeps a QUIC connection to the controller. The agent always dials, so a host needs no open port.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use bb_box_protocol::host::tls::{self, Enrolment};
use tokio::task::JoinSet;

use crate::Agent;

/// QUIC backs off within one attempt, so a fresh one finds a restarted controller sooner.
const DIAL_DEADLINE: Duration = Duration::from_secs(2);
const FIRST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

pub fn endpoint(enrolment: &Enrolment) -> Result<quinn::Endpoint> {
    let local: IpAddr = match enrolment.controller.ip() {
        controller if controller.is_loopback() => controller,
        IpAddr::V4(_) => Ipv4Addr::UNSPECIFIED.into(),
        IpAddr::V6(_) => Ipv6Addr::UNSPECIFIED.into(),
    };
    let mut endpoint = quinn::Endpoint::client((local, 0).into())?;
    endpoint.set_default_client_config(enrolment.credentials.client_config()?);
    Ok(endpoint)
}

/// Never returns.
pub async fn stay_connected(agent: &Arc<Agent>, endpoint: &quinn::Endpoint, enrolment: &Enrolment) {
    let mut pause = FIRST_PAUSE;
    let mut last_problem = String::new();
    loop {
        let attempt = async {
            let dialling = endpoint.connect(enrolment.controller, tls::CONTROLLER_NAME)?;
            let connection = tokio::time::timeout(DIAL_DEADLINE, dialling)
                .await
                .context("the controller does not answer")??;
            let mut control = tls::joined(connection.open_bi().await?);
            agent.greet(&mut control).await?;
            tracing::info!("connected to {}", enrolment.controller);
            pause = FIRST_PAUSE;

            let mut streams = JoinSet::new();
            let lost = tokio::select! {
                lost = agent.report_events(&mut control) => lost,
                lost = accept_streams(agent, &connection, &mut streams) => lost,
            };
            // No request of this link may begin once the next link is up.
            streams.shutdown().await;
            lost
        };
        let problem = attempt.await.err().map(|error| format!("{error:#}")).unwrap_or_default();
        if problem != last_problem {
            tracing::warn!("no link: {problem}");
            last_problem = problem;
        }
        tokio::time::sleep(pause).await;
        pause = (pause * 2).min(LONGEST_PAUSE);
    }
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
