//! What makes this install itself: its ID, its CA, its ports and the person's credential. It is kept
//! outside the database, so that losing the records loses none of it.

use std::net::{Ipv4Addr, TcpListener, UdpSocket};

use anyhow::{Context, Result};
use bb_box_protocol::api::{ClientFile, LOCAL_HOST};
use bb_box_protocol::host::home::{Home, claim_folder};
use bb_box_protocol::host::stored;
use bb_box_protocol::host::tls::{CONTROLLER_NAME, Credentials, Enrolment, HOST_SUFFIX};
use bb_box_protocol::model::InstallId;
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose,
};
use serde::{Deserialize, Serialize};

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

pub struct Sockets {
    pub api: TcpListener,
    pub link: UdpSocket,
}

impl Install {
    /// Loads or makes the install, binds its ports, and writes the files that say where they are.
    pub fn open(home: &Home) -> Result<(Self, Sockets)> {
        let path = home.controller().join("install.json");
        claim_folder(&home.controller(), &path)?;
        let mut install = stored::load(&path)?.map_or_else(Self::generate, Ok)?;

        // The last run's ports if they are free, so that agents and clients find them again.
        let at = |port: u16| (Ipv4Addr::LOCALHOST, port);
        let sockets = Sockets {
            api: TcpListener::bind(at(install.api_port))
                .or_else(|_| TcpListener::bind(at(0)))
                .context("cannot listen on loopback")?,
            link: UdpSocket::bind(at(install.link_port)).or_else(|_| UdpSocket::bind(at(0)))?,
        };
        let (api, link) = (sockets.api.local_addr()?, sockets.link.local_addr()?);
        (install.api_port, install.link_port) = (api.port(), link.port());

        stored::save(&path, &install)?;
        stored::save(
            &home.client_file(),
            &ClientFile { url: format!("http://{api}"), credential: install.credential.clone() },
        )?;
        let enrolment = Enrolment {
            install: install.id.clone(),
            controller: link,
            credentials: install.local_agent.clone(),
        };
        stored::save(&home.local_enrolment(), &enrolment)?;
        Ok((install, sockets))
    }

    fn generate() -> Result<Self> {
        let id = InstallId::random(&mut rand::rng());
        let key = KeyPair::generate()?;
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, format!("BB Box install {id}"));
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        let authority = params.self_signed(&key)?.pem();
        let issuer = Issuer::from_params(&params, &key);

        // One purpose each, so that an agent cannot pose as the controller.
        let issue = |name: String, purpose: ExtendedKeyUsagePurpose| -> Result<Credentials> {
            let key = KeyPair::generate()?;
            let mut params = CertificateParams::new([name.clone()])?;
            params.distinguished_name.push(DnType::CommonName, name);
            params.extended_key_usages = vec![purpose];
            let certificate = params.signed_by(&key, &issuer)?.pem();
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
            link_port: 0,
        })
    }
}
