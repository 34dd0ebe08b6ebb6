//! QUIC with mutual TLS. Each side trusts the install's own CA and nothing else.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use quinn::crypto::rustls::{QuicClientConfig, QuicServerConfig};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use serde::{Deserialize, Serialize};

use crate::model::{HostName, InstallId};
use crate::wire::frame::Duplex;

/// The name in the controller's certificate.
pub const CONTROLLER_NAME: &str = "controller.bb-box";

/// An agent's certificate names its host, followed by this.
pub const HOST_SUFFIX: &str = ".host.bb-box";

pub const ALPN: &[u8] = b"bb-box";

/// A certificate, its key and the CA, in PEM.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Credentials {
    pub authority: String,
    pub certificate: String,
    pub key: String,
}

/// All that an agent needs to reach its controller.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Enrolment {
    pub install: InstallId,
    pub controller: SocketAddr,
    pub credentials: Credentials,
}

impl Credentials {
    pub fn roots(&self) -> Result<Arc<rustls::RootCertStore>> {
        let mut roots = rustls::RootCertStore::empty();
        roots.add(CertificateDer::from_pem_slice(self.authority.as_bytes())?)?;
        Ok(Arc::new(roots))
    }

    fn chain(&self) -> Result<Vec<CertificateDer<'static>>> {
        Ok(vec![CertificateDer::from_pem_slice(self.certificate.as_bytes())?])
    }

    fn private_key(&self) -> Result<PrivateKeyDer<'static>> {
        Ok(PrivateKeyDer::from_pem_slice(self.key.as_bytes())?)
    }

    pub fn server_config(&self) -> Result<quinn::ServerConfig> {
        let verifier =
            rustls::server::WebPkiClientVerifier::builder_with_provider(self.roots()?, provider())
                .build()?;
        let mut tls = rustls::ServerConfig::builder_with_provider(provider())
            .with_protocol_versions(&[&rustls::version::TLS13])?
            .with_client_cert_verifier(verifier)
            .with_single_cert(self.chain()?, self.private_key()?)?;
        tls.alpn_protocols = vec![ALPN.to_vec()];
        let mut config =
            quinn::ServerConfig::with_crypto(Arc::new(QuicServerConfig::try_from(tls)?));
        config.transport_config(transport()?);
        Ok(config)
    }

    pub fn client_config(&self) -> Result<quinn::ClientConfig> {
        let mut tls = rustls::ClientConfig::builder_with_provider(provider())
            .with_protocol_versions(&[&rustls::version::TLS13])?
            .with_root_certificates(self.roots()?)
            .with_client_auth_cert(self.chain()?, self.private_key()?)?;
        tls.alpn_protocols = vec![ALPN.to_vec()];
        let mut config = quinn::ClientConfig::new(Arc::new(QuicClientConfig::try_from(tls)?));
        config.transport_config(transport()?);
        Ok(config)
    }
}

pub fn provider() -> Arc<rustls::crypto::CryptoProvider> {
    Arc::new(rustls::crypto::aws_lc_rs::default_provider())
}

fn transport() -> Result<Arc<quinn::TransportConfig>> {
    let mut transport = quinn::TransportConfig::default();
    transport
        .keep_alive_interval(Some(Duration::from_secs(1)))
        .max_idle_timeout(Some(Duration::from_secs(10).try_into()?))
        .initial_rtt(Duration::from_millis(50))
        // Each open shell and forwarded connection holds a stream.
        .max_concurrent_bidi_streams(4096u32.into());
    Ok(Arc::new(transport))
}

/// Both halves of a QUIC stream as one.
pub fn joined((send, receive): (quinn::SendStream, quinn::RecvStream)) -> Box<dyn Duplex> {
    Box::new(tokio::io::join(receive, send))
}

/// The host that a connected agent's verified certificate names.
pub fn peer_host(connection: &quinn::Connection) -> Result<HostName> {
    let chain =
        connection.peer_identity().and_then(|any| any.downcast::<Vec<CertificateDer>>().ok());
    let chain = chain.context("the peer has no certificate")?;
    let certificate =
        webpki::EndEntityCert::try_from(chain.first().context("the chain is empty")?)?;
    let host = certificate.valid_dns_names().find_map(|name| name.strip_suffix(HOST_SUFFIX));
    Ok(host.context("the certificate names no host")?.parse()?)
}
