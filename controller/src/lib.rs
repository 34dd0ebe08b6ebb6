//! The controller holds the records and the policy. It knows no provider's name or ways, and needs
//! no root.
//!
//! A call comes in through [`api`], `operations` gathers the facts, a pure function in `rules` makes
//! the plan, and a saga in `sagas` carries it out on a host, one recorded command at a time.

mod access;
mod api;
mod backup;
mod bb;
mod checkpoints;
mod config;
mod contents;
mod costs;
mod doctor;
pub mod drafting;
mod fleet;
mod forks;
pub mod hosts;
mod images;
mod install;
mod listeners;
mod metrics;
mod operations;
mod pictures;
pub mod program;
mod queries;
mod records;
mod rules;
mod sagas;
mod secrets;
mod service;
mod sessions;
mod sweep;
pub mod tools;
mod tree;
mod web;

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use bb_box_protocol::host::home::{Home, create_private_folder};
use bb_box_protocol::model::InstallId;
use jiff::ZonedDateTime;
use parking_lot::Mutex;
use rand::rngs::StdRng;

pub use self::access::Caller;
use self::access::Credentials;
use self::config::ConfigFile;
use self::fleet::FleetFile;
pub use self::fleet::has_other_hosts;
use self::hosts::Hosts;
use self::listeners::OutsidePort;
use self::metrics::Timings;
use self::operations::Underway;
use self::records::Database;
use self::sessions::Sessions;

/// What the controller takes from its surroundings. A test gives it a fake clock and a seed.
pub struct Surroundings {
    pub clock: Box<dyn Fn() -> ZonedDateTime + Send + Sync>,
    pub rng: StdRng,
}

pub struct Controller {
    home: Home,
    install: InstallId,
    database: Database,
    config: ConfigFile,
    credentials: Credentials,
    fleet: FleetFile,
    outside: OutsidePort,
    timings: Timings,
    hosts: Hosts,
    underway: Underway,
    sessions: Sessions,
    arrivals: contents::Arrivals,
    checkpoints: checkpoints::Checkpoints,
    secrets: secrets::SecretFile,
    bb_threads: bb::Threads,
    forms: tools::Forms,
    jobs: tools::Jobs,
    browsers: web::Browsers,
    clock: Box<dyn Fn() -> ZonedDateTime + Send + Sync>,
    rng: Mutex<StdRng>,
    metering: Mutex<()>,
}

impl Controller {
    /// Opens the records, and resumes every operation that an earlier run left unfinished.
    pub fn open(home: &Path, install: InstallId, surroundings: Surroundings) -> Result<Arc<Self>> {
        let home = Home::at(home)?;
        create_private_folder(&home.controller())?;
        let database = Database::open(&home.database())?;
        let run = database.write(|records| records.begin_run(0))?;
        let fleet = FleetFile::open(&home)?;
        let controller = Arc::new(Self {
            install,
            database,
            config: ConfigFile::open(home.controller().join("config.json"))?,
            credentials: Credentials::open(home.controller().join("credentials.json"))?,
            outside: OutsidePort::new(fleet.current().outside.clone()),
            fleet,
            timings: Timings::default(),
            hosts: Hosts::new(run),
            underway: Underway::default(),
            sessions: Sessions::default(),
            arrivals: Default::default(),
            checkpoints: checkpoints::Checkpoints::default(),
            secrets: secrets::SecretFile::open(home.controller().join("secrets.json"))?,
            bb_threads: bb::Threads::open(home.controller().join("bb-threads.json"))?,
            browsers: web::Browsers::open(home.controller().join("browsers.json"))?,
            forms: tools::Forms::default(),
            jobs: tools::Jobs::default(),
            clock: surroundings.clock,
            metering: Mutex::default(),
            rng: Mutex::new(surroundings.rng),
            home,
        });
        controller.resume_operations()?;
        Ok(controller)
    }

    fn now(&self) -> ZonedDateTime {
        (self.clock)()
    }
}
