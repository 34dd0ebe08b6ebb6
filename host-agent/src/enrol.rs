//! Gets the agent's certificate, and keeps it fresh. Each one has a new key, which is made here.

use std::time::Duration;

use anyhow::{Context, Result};
use bb_box_protocol::host::enrol::{self, Answer, Application, Enrolment, Proof, Renewal};
use bb_box_protocol::host::tls::{self, Credentials};
use bb_box_protocol::host::token::Token;
use bb_box_protocol::model::{Failure, HostName};
use jiff::Timestamp;
use parking_lot::Mutex;
use rcgen::KeyPair;

use crate::link::Dialled;
use crate::state::{Setup, State};

const DIAL_DEADLINE: Duration = Duration::from_secs(9);

/// Looked at again and again, as a timer stands still while its machine sleeps.
const RENEWAL_CHECK: Duration = Duration::from_secs(3600);

/// Spends the token. `earlier` is the name under which this agent has joined before.
pub async fn join(token: Token, earlier: Option<HostName>) -> Result<Enrolment> {
    let proof = Proof::Token { secret: token.secret.clone(), earlier };
    apply(token, proof).await
}

async fn apply(to: Token, proof: Proof) -> Result<Enrolment> {
    let key = KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?;
    let application =
        Application { host: to.name.clone(), proof, public_key: key.public_key_raw().to_vec() };
    let config = tls::over_quic(tls::trusting(&to.authority)?.with_no_client_auth(), enrol::ALPN)?;
    let dialled = Dialled::to(&to.controller, config, DIAL_DEADLINE).await.map_err(|error| {
        if !matches!(error.downcast_ref(), Some(quinn::ConnectionError::TransportError(_))) {
            return error;
        }
        let message = format!("another controller answers at {}: {error}", to.controller);
        Failure::refused(message, "Nothing was sent to it. Get a new token from yours.").into()
    })?;
    let (mut send, mut receive) = dialled.connection.open_bi().await?;
    send.write_all(&serde_json::to_vec(&application)?).await?;
    send.finish()?;
    let answer: Answer = serde_json::from_slice(&receive.read_to_end(enrol::LIMIT).await?)?;
    dialled.close("it has its answer").await;

    let grant = answer?;
    let due = Timestamp::now().checked_add(grant.renew_in)?;
    Ok(Enrolment {
        install: to.install,
        controller: to.controller,
        credentials: Credentials {
            authority: grant.authority,
            certificate: grant.certificate,
            key: key.serialize_pem(),
        },
        renewal: Some(Renewal { host: to.name, secret: grant.secret, due }),
    })
}

/// The enrolment of a running agent.
pub struct Certificate {
    state: State,
    setup: Mutex<Setup>,
    /// Each renewal voids the one before, unless that has been used.
    renewing: tokio::sync::Mutex<()>,
}

impl Certificate {
    pub fn new(state: State, setup: Setup) -> Self {
        Self { state, setup: Mutex::new(setup), renewing: Default::default() }
    }

    pub fn enrolment(&self) -> Enrolment {
        self.setup.lock().enrolment.clone()
    }

    /// The new certificate is used from the next dial on, so no session ends.
    pub async fn renew(&self) -> Result<()> {
        let _alone = self.renewing.lock().await;
        let mut setup = self.setup.lock().clone();
        let Enrolment { install, controller, credentials, renewal } = setup.enrolment;
        let Renewal { host, secret, .. } = renewal.context("this certificate cannot be renewed")?;
        let proof = Proof::Renewal { secret: secret.clone() };
        let to = Token { install, controller, authority: credentials.pin()?, name: host, secret };
        setup.enrolment = apply(to, proof).await?;
        self.state.save_setup(&setup)?;
        *self.setup.lock() = setup;
        tracing::info!("renewed the certificate");
        Ok(())
    }

    /// Never returns.
    pub async fn keep_fresh(&self) {
        loop {
            if self.enrolment().renewal.is_some_and(|renewal| renewal.due <= Timestamp::now())
                && let Err(error) = self.renew().await
            {
                tracing::warn!("cannot renew the certificate: {error:#}");
            }
            tokio::time::sleep(RENEWAL_CHECK).await;
        }
    }
}
