//! Messages between programs. Postcard does not describe itself, so a change to any type that is
//! sent here needs a new version in [`handshake`].

#[cfg(feature = "host")]
pub mod clipped;
pub mod command;
#[cfg(feature = "host")]
pub mod contents;
pub mod frame;
pub mod guest;
pub mod handshake;
#[cfg(feature = "host")]
pub mod link;
#[cfg(feature = "host")]
pub mod pump;
#[cfg(feature = "host")]
pub mod roster;
pub mod session;

#[cfg(test)]
mod golden;
