//! Plumbing shared by the programs that run outside a box.

pub mod daemon;
pub mod database;
pub mod enrol;
pub mod home;
pub mod service;
pub mod stored;
pub mod tls;
pub mod token;
