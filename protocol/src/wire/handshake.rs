//! The first nine bytes that each side sends. Their layout never changes, so any two releases can
//! at least tell each other which one to upgrade.

use std::io::{self, Read, Write};

use crate::model::Failure;

const MAGIC: [u8; 5] = *b"BBBOX";

/// The range of wire versions that a program speaks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Versions {
    pub oldest: u16,
    pub newest: u16,
}

pub const SPOKEN: Versions = Versions { oldest: 1, newest: 1 };

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum HandshakeError {
    #[error("the peer is not a BB Box program")]
    NotBbBox,
    #[error("the peer speaks wire version {newest} at most: upgrade the peer")]
    PeerTooOld { newest: u16 },
    #[error("the peer speaks wire version {oldest} at least: upgrade this program")]
    PeerTooNew { oldest: u16 },
}

impl From<HandshakeError> for io::Error {
    fn from(error: HandshakeError) -> Self {
        Self::new(io::ErrorKind::InvalidData, error)
    }
}

impl Versions {
    pub fn to_bytes(self) -> [u8; 9] {
        let ([a, b, c, d, e], [f, g], [h, i]) =
            (MAGIC, self.oldest.to_be_bytes(), self.newest.to_be_bytes());
        [a, b, c, d, e, f, g, h, i]
    }

    /// The newest version that both sides speak.
    pub fn agree(self, peer: [u8; 9]) -> Result<u16, HandshakeError> {
        let [magic @ .., a, b, c, d] = peer;
        let (oldest, newest) = (u16::from_be_bytes([a, b]), u16::from_be_bytes([c, d]));
        if magic != MAGIC || oldest > newest {
            Err(HandshakeError::NotBbBox)
        } else if newest < self.oldest {
            Err(HandshakeError::PeerTooOld { newest })
        } else if oldest > self.newest {
            Err(HandshakeError::PeerTooNew { oldest })
        } else {
            Ok(newest.min(self.newest))
        }
    }
}

/// If a handshake failed for the versions, says which side to upgrade.
pub fn mismatch(error: &anyhow::Error, this: &str, peer: &str) -> Option<Failure> {
    let (older, newer) = match error.downcast_ref::<io::Error>()?.get_ref()?.downcast_ref()? {
        HandshakeError::NotBbBox => return None,
        HandshakeError::PeerTooOld { .. } => (peer, this),
        HandshakeError::PeerTooNew { .. } => (this, peer),
    };
    Some(Failure::later(
        format!("the BB Box of {older} is too old for that of {newer}"),
        format!("Upgrade BB Box on {older}, and restart it there. No box stops for that."),
    ))
}

pub fn exchange_blocking(stream: &mut (impl Read + Write)) -> io::Result<u16> {
    let mut peer = [0; 9];
    stream.write_all(&SPOKEN.to_bytes())?;
    stream.read_exact(&mut peer)?;
    Ok(SPOKEN.agree(peer)?)
}

#[cfg(feature = "host")]
pub async fn exchange(stream: &mut (impl super::frame::Duplex + ?Sized)) -> io::Result<u16> {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    let mut peer = [0; 9];
    stream.write_all(&SPOKEN.to_bytes()).await?;
    stream.read_exact(&mut peer).await?;
    Ok(SPOKEN.agree(peer)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    const TWO_TO_FOUR: Versions = Versions { oldest: 2, newest: 4 };

    #[test]
    fn the_bytes_never_change() {
        assert_eq!(&Versions { oldest: 1, newest: 258 }.to_bytes(), b"BBBOX\x00\x01\x01\x02");
        assert_eq!(SPOKEN.agree(*b"BBBOX\x00\x01\x00\x01"), Ok(1));
    }

    #[test]
    fn overlapping_ranges_agree_on_the_newest() {
        assert_eq!(TWO_TO_FOUR.agree(*b"BBBOX\x00\x01\x00\x03"), Ok(3));
        assert_eq!(TWO_TO_FOUR.agree(*b"BBBOX\x00\x04\x00\x09"), Ok(4));
    }

    #[test]
    fn a_mismatch_says_which_side_to_upgrade() {
        use HandshakeError::*;
        assert_eq!(TWO_TO_FOUR.agree(*b"BBBOX\x00\x01\x00\x01"), Err(PeerTooOld { newest: 1 }));
        assert_eq!(TWO_TO_FOUR.agree(*b"BBBOX\x00\x05\x00\x06"), Err(PeerTooNew { oldest: 5 }));
        assert_eq!(TWO_TO_FOUR.agree(*b"GET / HTT"), Err(NotBbBox));
    }
}
