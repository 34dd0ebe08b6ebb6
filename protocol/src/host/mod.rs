//! Plumbing shared by the programs that run outside a box.

pub mod daemon;
pub mod database;
pub mod home;
pub mod stored;
pub mod tls;
