//! The `tart` backend on a stand-in Mac, over real folders, locks, reflinks and exchanges.

mod conformance;
mod doctor;
mod forks;
mod kills;
mod mac;
mod stories;
mod traps;
