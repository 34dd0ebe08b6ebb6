//! A frame is a big-endian `u32` length and that many bytes of postcard.

use std::io::{self, Read, Write};

use serde::Serialize;
use serde::de::DeserializeOwned;
#[cfg(feature = "host")]
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

/// The most that a frame may hold. A longer one is refused before any of it is read.
pub const LIMIT: u32 = 16 << 20;

/// A two-way byte stream.
#[cfg(feature = "host")]
pub trait Duplex: AsyncRead + AsyncWrite + Send + Unpin {}
#[cfg(feature = "host")]
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Duplex for T {}

fn invalid(error: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, error)
}

fn within_limit(length: u32) -> io::Result<u32> {
    if length > LIMIT {
        return Err(invalid(format!("a frame of {length} bytes is past the limit of {LIMIT}")));
    }
    Ok(length)
}

fn encode(message: &impl Serialize) -> io::Result<Vec<u8>> {
    let mut frame = postcard::to_io(message, vec![0; 4]).map_err(invalid)?;
    let length = within_limit(u32::try_from(frame.len() - 4).unwrap_or(u32::MAX))?;
    frame[..4].copy_from_slice(&length.to_be_bytes());
    Ok(frame)
}

fn body_for(header: [u8; 4]) -> io::Result<Vec<u8>> {
    Ok(vec![0; within_limit(u32::from_be_bytes(header))? as usize])
}

pub fn write_blocking(stream: &mut impl Write, message: &impl Serialize) -> io::Result<()> {
    stream.write_all(&encode(message)?)
}

pub fn read_blocking<T: DeserializeOwned>(stream: &mut impl Read) -> io::Result<T> {
    let mut header = [0; 4];
    stream.read_exact(&mut header)?;
    let mut body = body_for(header)?;
    stream.read_exact(&mut body)?;
    postcard::from_bytes(&body).map_err(invalid)
}

#[cfg(feature = "host")]
pub async fn write(
    stream: &mut (impl AsyncWrite + Unpin + ?Sized),
    message: &impl Serialize,
) -> io::Result<()> {
    stream.write_all(&encode(message)?).await?;
    stream.flush().await
}

#[cfg(feature = "host")]
pub async fn read<T: DeserializeOwned>(
    stream: &mut (impl AsyncRead + Unpin + ?Sized),
) -> io::Result<T> {
    let mut header = [0; 4];
    stream.read_exact(&mut header).await?;
    let mut body = body_for(header)?;
    stream.read_exact(&mut body).await?;
    postcard::from_bytes(&body).map_err(invalid)
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::*;
    use crate::wire::{guest, link, session};

    #[test]
    fn an_oversized_frame_is_refused_by_both_sides() {
        let error = read_blocking::<String>(&mut &(LIMIT + 1).to_be_bytes()[..]).unwrap_err();
        assert!(error.to_string().contains("past the limit"), "{error}");

        let mut sent = Vec::new();
        assert!(write_blocking(&mut sent, &"x".repeat(LIMIT as usize)).is_err());
        assert!(sent.is_empty());
    }

    #[test]
    fn random_bytes_never_panic_a_reader() {
        let mut rng = StdRng::seed_from_u64(1);
        let mut refused = 0;
        for _ in 0..5_000 {
            let length = rng.random_range(0..40u32);
            let mut frame = length.to_be_bytes().to_vec();
            frame.extend((0..length).map(|_| rng.random::<u8>() >> rng.random_range(0..8)));
            refused += [
                read_blocking::<link::Request>(&mut &frame[..]).is_err(),
                read_blocking::<link::Reply>(&mut &frame[..]).is_err(),
                read_blocking::<guest::Reply>(&mut &frame[..]).is_err(),
                read_blocking::<session::Output>(&mut &frame[..]).is_err(),
            ]
            .iter()
            .filter(|refused| **refused)
            .count();
        }
        assert!((1..20_000).contains(&refused), "the inputs must reach both outcomes");
    }
}
