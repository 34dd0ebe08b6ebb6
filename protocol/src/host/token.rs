//! The one line that a person carries to another machine: where the controller is, its CA, and a secret.

use std::io::{IsTerminal, Read, stdin};
use std::sync::Arc;

use anyhow::Result;
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, TrustAnchor};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::model::{Failure, HostName, InstallId};

const CHECKSUM_LENGTH: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Purpose {
    /// Lets one agent join, once.
    Host,
    /// Holds a credential for the CLI on another machine.
    Login,
}

impl Purpose {
    /// The digit is the version of the layout.
    fn prefix(self) -> &'static str {
        match self {
            Self::Host => "bbhost1_",
            Self::Login => "bblogin1_",
        }
    }

    fn usage(self) -> (&'static str, &'static str) {
        match self {
            Self::Host => ("bb-box host add", "bb-box-agent join"),
            Self::Login => ("bb-box remote add", "bb-box login"),
        }
    }
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Token {
    pub install: InstallId,
    /// A name or an IP address, and a port.
    pub controller: String,
    pub authority: Pin,
    pub name: HostName,
    pub secret: String,
}

/// Kept in a home whose controller is reached over TLS.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Login {
    pub token: Token,
    /// The controller is this home's own, and runs as a service.
    pub is_own_service: bool,
}

/// As much of a CA's certificate as it takes to trust it.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Pin {
    subject: Vec<u8>,
    key: Vec<u8>,
}

impl Pin {
    pub fn of(certificate_pem: &str) -> Result<Self> {
        let certificate = CertificateDer::from_pem_slice(certificate_pem.as_bytes())?;
        let anchor = webpki::anchor_from_trusted_cert(&certificate)?;
        Ok(Self { subject: anchor.subject.to_vec(), key: anchor.subject_public_key_info.to_vec() })
    }

    pub fn roots(&self) -> Arc<rustls::RootCertStore> {
        let anchor = TrustAnchor {
            subject: self.subject.clone().into(),
            subject_public_key_info: self.key.clone().into(),
            name_constraints: None,
        };
        Arc::new(rustls::RootCertStore { roots: vec![anchor] })
    }
}

pub fn new_secret() -> String {
    URL_SAFE_NO_PAD.encode(rand::random::<[u8; 24]>())
}

impl Token {
    pub fn to_text(&self, purpose: Purpose) -> Result<String> {
        let mut bytes = postcard::to_stdvec(self)?;
        bytes.extend(&Sha256::digest(&bytes)[..CHECKSUM_LENGTH]);
        Ok(purpose.prefix().to_owned() + &URL_SAFE_NO_PAD.encode(bytes))
    }

    /// Reads a token from an argument, or from stdin if that is `-`.
    pub fn from_argument(argument: &str, purpose: Purpose) -> Result<Self> {
        let mut text = String::new();
        match argument {
            "-" if stdin().is_terminal() => {
                eprint!("Token: ");
                stdin().read_line(&mut text)?;
            }
            "-" => drop(stdin().take(1 << 16).read_to_string(&mut text)?),
            _ => text += argument,
        }
        Ok(Self::parse(&text, purpose)?)
    }

    /// A paste may bring line breaks and quotes with it.
    pub fn parse(text: &str, purpose: Purpose) -> Result<Self, Failure> {
        let text = text.replace(|c: char| c.is_whitespace() || "\u{feff}\"'`".contains(c), "");
        let other = if purpose == Purpose::Host { Purpose::Login } else { Purpose::Host };
        let maker = purpose.usage().0;
        if text.starts_with(other.prefix()) {
            let next = format!("Give it to `{}`, or get a token with `{maker}`.", other.usage().1);
            return Err(Failure::refused("that token is for another command", next));
        }
        let read = || {
            let bytes = URL_SAFE_NO_PAD.decode(text.strip_prefix(purpose.prefix())?).ok()?;
            let (body, checksum) = bytes.split_last_chunk::<CHECKSUM_LENGTH>()?;
            Sha256::digest(body).starts_with(checksum).then(|| postcard::from_bytes(body).ok())?
        };
        read().ok_or_else(|| {
            Failure::refused(
                "the token is mistyped or cut short",
                format!("Copy all of it again, as `{maker}` printed it."),
            )
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn example() -> Token {
        Token {
            install: "inaaaaaaaaaaaa".parse().unwrap(),
            controller: "box.example:7436".to_owned(),
            authority: Pin { subject: vec![1; 40], key: vec![2; 89] },
            name: "attic".parse().unwrap(),
            secret: "s".repeat(32),
        }
    }

    #[test]
    fn a_token_survives_a_paste() {
        let text = example().to_text(Purpose::Host).unwrap();
        let pasted = format!("\u{feff}\"{}\r\n  {}\"\n", &text[..80], &text[80..]);
        assert!(Token::parse(&pasted, Purpose::Host).unwrap() == example());
    }

    #[test]
    fn every_slip_of_one_letter_and_every_cut_is_called_a_mistype() {
        let text = example().to_text(Purpose::Host).unwrap();
        for (place, letter) in text.char_indices() {
            let other = if letter == 'A' { 'B' } else { 'A' };
            let slipped = format!("{}{other}{}", &text[..place], &text[place + 1..]);
            for bad in [&slipped, &text[..place]] {
                let failure = Token::parse(bad, Purpose::Host).err().unwrap();
                assert!(failure.message.contains("mistyped"), "{place}: {failure}");
            }
        }
        assert!(Token::parse(&text, Purpose::Login).err().unwrap().next.contains("agent join"));
    }
}
