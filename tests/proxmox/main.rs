//! The Proxmox backends. Proxmox does not run here, so most of this meets a stand-in.

mod cards;
mod cluster;
mod conformance;
mod faults;
mod held_copies;
mod multi_mount;
mod network;
mod recordings;
mod site;
mod stand_in;
mod storages;
mod story;
mod template;
mod thin_pool;
