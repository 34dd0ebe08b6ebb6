//! TLS between the controller and its agents and clients. Each trusts the install's own CA and
//! nothing else.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use quinn::crypto::rustls::{QuicClientConfig, QuicServerConfig};
use rustls::client::WantsClientCert;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::danger::ClientCertVerifier;
use rustls::server::{NoClientAuth, WebPkiClientVerifier};
use rustls::version::TLS13;
use rustls::{ClientConfig, ConfigBuilder, ServerConfig};
use serde::{Deserialize, Serialize};

use super::enrol;
use super::token::Pin;
use crate::model::{Digest, Failure, HostName};
use crate::wire::frame::Duplex;

/// The name in the controller's certificate.
pub const CONTROLLER_NAME: &str = "controller.bb-box";

/// An agent's certificate names its host, followed by this.
pub const HOST_SUFFIX: &str = ".host.bb-box";

pub const ALPN: &[u8] = b"bb-box";

/// Where the path allows, as loopback does, packets this large make streams several times cheaper.
/// QUIC sends ten in one call, which must stay within 64 KiB.
const LARGEST_PACKET: u16 = 6400;

/// It is also how soon an agent finds that its controller was killed, and most of what both do when idle.
const KEEP_ALIVE: Duration = Duration::from_secs(2);

/// A connection that is closed with this code has a [`Failure`] in JSON as its reason.
const REFUSAL_CODE: quinn::VarInt = quinn::VarInt::from_u32(1);

/// A certificate, its key and the CA, in PEM.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Credentials {
    pub authority: String,
    pub certificate: String,
    pub key: String,
}

impl Credentials {
    pub fn pin(&self) -> Result<Pin> {
        Pin::of(&self.authority)
    }

    fn chain(&self) -> Result<Vec<CertificateDer<'static>>> {
        Ok(vec![CertificateDer::from_pem_slice(self.certificate.as_bytes())?])
    }

    fn private_key(&self) -> Result<PrivateKeyDer<'static>> {
        Ok(PrivateKeyDer::from_pem_slice(self.key.as_bytes())?)
    }

    fn server(&self, verifier: Arc<dyn ClientCertVerifier>) -> Result<ServerConfig> {
        Ok(ServerConfig::builder_with_provider(provider())
            .with_protocol_versions(&[&TLS13])?
            .with_client_cert_verifier(verifier)
            .with_single_cert(self.chain()?, self.private_key()?)?)
    }

    /// For the API, whose callers show a credential.
    pub fn https_config(&self) -> Result<ServerConfig> {
        self.server(Arc::new(NoClientAuth))
    }

    /// For agents. One that comes to enrol has no certificate yet.
    pub fn server_config(&self) -> Result<quinn::ServerConfig> {
        let verifier = WebPkiClientVerifier::builder_with_provider(self.pin()?.roots(), provider());
        let mut tls = self.server(verifier.allow_unauthenticated().build()?)?;
        tls.alpn_protocols = vec![ALPN.to_vec(), enrol::ALPN.to_vec()];
        let mut config =
            quinn::ServerConfig::with_crypto(Arc::new(QuicServerConfig::try_from(tls)?));
        config.transport_config(transport(1)?);
        Ok(config)
    }

    pub fn client_config(&self) -> Result<quinn::ClientConfig> {
        let tls = trusting(&self.pin()?)?;
        over_quic(tls.with_client_auth_cert(self.chain()?, self.private_key()?)?, ALPN)
    }
}

pub fn trusting(authority: &Pin) -> Result<ConfigBuilder<ClientConfig, WantsClientCert>> {
    Ok(ClientConfig::builder_with_provider(provider())
        .with_protocol_versions(&[&TLS13])?
        .with_root_certificates(authority.roots()))
}

pub fn over_quic(mut tls: ClientConfig, alpn: &[u8]) -> Result<quinn::ClientConfig> {
    tls.alpn_protocols = vec![alpn.to_vec()];
    let mut config = quinn::ClientConfig::new(Arc::new(QuicClientConfig::try_from(tls)?));
    // Each open shell and forwarded connection holds a stream.
    config.transport_config(transport(4096)?);
    Ok(config)
}

pub fn provider() -> Arc<rustls::crypto::CryptoProvider> {
    Arc::new(rustls::crypto::aws_lc_rs::default_provider())
}

/// `streams` is how many the other side may have open, which bounds what it can make this one hold.
fn transport(streams: u32) -> Result<Arc<quinn::TransportConfig>> {
    let (mut transport, mut discovery) =
        (quinn::TransportConfig::default(), quinn::MtuDiscoveryConfig::default());
    discovery.upper_bound(LARGEST_PACKET);
    transport
        .mtu_discovery_config(Some(discovery))
        .keep_alive_interval(Some(KEEP_ALIVE))
        .max_idle_timeout(Some(Duration::from_secs(10).try_into()?))
        .initial_rtt(Duration::from_millis(50))
        .max_concurrent_bidi_streams(streams.into())
        .max_concurrent_uni_streams(0u8.into())
        .datagram_receive_buffer_size(None);
    Ok(Arc::new(transport))
}

pub fn endpoint(
    mut config: quinn::EndpointConfig,
    server: Option<quinn::ServerConfig>,
    socket: std::net::UdpSocket,
) -> Result<quinn::Endpoint> {
    config.max_udp_payload_size(LARGEST_PACKET)?;
    // The default holds three bursts, and drops the next. The system may grant less than this.
    rustix::net::sockopt::set_socket_recv_buffer_size(&socket, 4 << 20).ok();
    Ok(quinn::Endpoint::new(config, server, socket, Arc::new(quinn::TokioRuntime))?)
}

/// Both halves of a QUIC stream as one.
pub fn joined((send, receive): (quinn::SendStream, quinn::RecvStream)) -> Box<dyn Duplex> {
    Box::new(tokio::io::join(receive, send))
}

/// The host that a connected agent's verified certificate names, and the digest of its public key.
pub fn peer_host(connection: &quinn::Connection) -> Result<(HostName, Digest)> {
    let chain =
        connection.peer_identity().and_then(|any| any.downcast::<Vec<CertificateDer>>().ok());
    let first = chain.as_ref().and_then(|chain| chain.first());
    let certificate = webpki::EndEntityCert::try_from(first.context("it sent no certificates")?)?;
    let host = certificate.valid_dns_names().find_map(|name| name.strip_suffix(HOST_SUFFIX));
    let host = host.context("the certificate names no host")?.parse()?;
    Ok((host, Digest::of(certificate.subject_public_key_info())))
}

/// Closes a connection, telling the other side why.
pub fn refuse(connection: &quinn::Connection, failure: &Failure) {
    connection.close(REFUSAL_CODE, &serde_json::to_vec(failure).unwrap_or_default());
}

pub fn refusal(connection: &quinn::Connection) -> Option<Failure> {
    match connection.close_reason()? {
        quinn::ConnectionError::ApplicationClosed(close) if close.error_code == REFUSAL_CODE => {
            serde_json::from_slice(&close.reason).ok()
        }
        _ => None,
    }
}
