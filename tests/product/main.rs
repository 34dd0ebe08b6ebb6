//! The whole product on real boxes, through the CLI. Each test has its own home and network.

mod access;
mod backend_table;
mod boxes;
mod branching;
mod conformance;
mod copy;
mod dns;
mod docker;
mod firewall;
mod forks;
mod homes;
mod images;
mod inspect;
mod limits;
mod run;
mod secrets;
mod sessions;
mod snapshots;
mod stand_ins;
mod tour;
