//! The real controller and agent in one process, with a fake clock, a faulty network and a simulated
//! host. It needs no root.
//!
//! `each_step` strikes every point of every saga with every fault, and `seeds` lets several users
//! loose among random faults. In both, `model` judges each answer and `audit` judges what is left.
//! `rules` has what needs days to pass, or a host that no real one here can be.

mod audit;
mod backend;
mod each_step;
mod faults;
mod machine;
mod model;
mod network;
mod process;
mod rules;
mod seeds;
mod user;
mod world;
