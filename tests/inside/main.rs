//! What the providers' backends share: the guest program in a guest that it did not start, and the
//! restore into a new guest.

mod guest_program;
mod replace;
mod systemd;
