//! What makes this install itself: its ID, its CA, its ports and the person's credential. It is kept
//! outside the database, so that losing the records loses none of it.

use std::net::{Ipv4Addr, TcpListener};

use anyhow::{Context, Result};
use bb_box_protocol::api::{ClientFile, LOCAL_HOST};
use bb_box_protocol::host::enrol::Enrolment;
use bb_box_protocol::host::home::{Home, claim_folder};
use bb_box_protocol::host::stored;
use bb_box_protocol::host::tls::{CONTROLLER_NAME, Credentials, HOST_SUFFIX};
use bb_box_protocol::model::{Digest, HostName, InstallId};
use jiff::Timestamp;
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose, PublicKeyData,
};
use serde::{Deserialize, Serialize};

use crate::listeners::Port;

/// Below the range from which systems give out ports for outgoing connections.
const LINK_PORTS: std::ops::Range<u16> = 20_000..32_000;

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Install {
    pub id: InstallId,
    pub credential: String,
    pub controller: Credentials,
    /// Lets a restarted controller tell its agents at once that their connection is dead.
    pub reset_key: String,
    authority_key: String,
    local_agent: Credentials,
    api_port: u16,
    link_port: u16,
}

/// On loopback.
pub struct Sockets {
    pub api: TcpListener,
    pub link: Port,
}

/// A host's public key, as its agent sent it.
pub struct HostKey(pub Vec<u8>);

impl PublicKeyData for HostKey {
    fn der_bytes(&self) -> &[u8] {
        &self.0
    }

    fn algorithm(&self) -> &'static rcgen::SignatureAlgorithm {
        &rcgen::PKCS_ECDSA_P256_SHA256
    }
}

impl HostKey {
    pub fn digest(&self) -> Digest {
        Digest::of(self.subject_public_key_info())
    }
}

impl Install {
    /// Loads or makes the install, binds its ports, and writes the files that say where they are.
    /// `keep_ports` is for a controller whose agent and clients cannot read those files.
    pub fn open(home: &Home, keep_ports: bool) -> Result<(Self, Sockets)> {
        let path = home.controller().join("install.json");
        claim_folder(&home.controller(), &path)?;
        let mut install = stored::load(&path)?.map_or_else(Self::generate, Ok)?;

        // The last run's ports if they are free, so that agents and clients find them again.
        let at = |port: u16| (Ipv4Addr::LOCALHOST, port).into();
        let mut link = Port::bind(at(install.link_port));
        for _ in 0..if keep_ports { 0 } else { 32 } {
            link = link.or_else(|_| Port::bind(at(rand::random_range(LINK_PORTS))));
        }
        let sockets = Sockets {
            link: link?,
            api: TcpListener::bind(at(install.api_port))
                .or_else(|_| TcpListener::bind(at(0)))
                .context("cannot listen on loopback")?,
        };
        let (api, link) = (sockets.api.local_addr()?, sockets.link.address);
        (install.api_port, install.link_port) = (api.port(), link.port());

        stored::save(&path, &install)?;
        stored::save(
            &home.client_file(),
            &ClientFile { url: format!("http://{api}"), credential: install.credential.clone() },
        )?;
        let enrolment = Enrolment {
            install: install.id.clone(),
            controller: link.to_string(),
            credentials: install.local_agent.clone(),
            renewal: None,
        };
        stored::save(&home.local_enrolment(), &enrolment)?;
        Ok((install, sockets))
    }

    /// Returns a certificate in PEM.
    pub fn certify(&self, host: &HostName, key: &HostKey, until: Timestamp) -> Result<String> {
        let mut params = leaf(format!("{host}{HOST_SUFFIX}"), ExtendedKeyUsagePurpose::ClientAuth)?;
        let seconds = std::time::Duration::from_secs(until.as_second().try_into()?);
        params.not_after = rcgen::date_time_ymd(1970, 1, 1) + seconds;
        let issuer = Issuer::new(authority(&self.id), KeyPair::from_pem(&self.authority_key)?);
        Ok(params.signed_by(key, &issuer)?.pem())
    }

    fn generate() -> Result<Self> {
        let id = InstallId::random(&mut rand::rng());
        let (key, params) = (KeyPair::generate()?, authority(&id));
        let authority = params.self_signed(&key)?.pem();
        let issuer = Issuer::from_params(&params, &key);
        let issue = |name: String, purpose: ExtendedKeyUsagePurpose| -> Result<Credentials> {
            let key = KeyPair::generate()?;
            let certificate = leaf(name, purpose)?.signed_by(&key, &issuer)?.pem();
            Ok(Credentials { authority: authority.clone(), certificate, key: key.serialize_pem() })
        };
        let secret = || hex::encode(rand::random::<[u8; 32]>());
        Ok(Self {
            id,
            credential: secret(),
            controller: issue(CONTROLLER_NAME.to_owned(), ExtendedKeyUsagePurpose::ServerAuth)?,
            reset_key: secret(),
            local_agent: issue(
                format!("{LOCAL_HOST}{HOST_SUFFIX}"),
                ExtendedKeyUsagePurpose::ClientAuth,
            )?,
            authority_key: key.serialize_pem(),
            api_port: 0,
            link_port: rand::random_range(LINK_PORTS),
        })
    }
}

fn authority(id: &InstallId) -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, format!("BB Box install {id}"));
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    params
}

/// One purpose each, so that an agent cannot pose as the controller.
fn leaf(name: String, purpose: ExtendedKeyUsagePurpose) -> Result<CertificateParams> {
    let mut params = CertificateParams::new([name.clone()])?;
    params.distinguished_name.push(DnType::CommonName, name);
    params.extended_key_usages = vec![purpose];
    Ok(params)
}
