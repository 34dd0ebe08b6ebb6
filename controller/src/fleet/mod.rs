//! Who belongs to this install: its hosts with their keys, and the credentials of other machines.
//! Only what is listed here gets in, and the list is kept outside the database, so a revocation
//! outlasts the records.

mod hosts;
mod members;
mod remotes;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};
use bb_box_protocol::api::{LOCAL_HOST, Outside};
use bb_box_protocol::host::enrol::Enrolment;
use bb_box_protocol::host::home::Home;
use bb_box_protocol::host::stored;
use bb_box_protocol::host::token::Token;
use bb_box_protocol::model::{Failure, HostName};
use jiff::Timestamp;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

pub use self::members::{CERTIFICATE_LIFE, Member, Pass, RENEW_AFTER};
use self::remotes::Remote;
use crate::Controller;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Fleet {
    pub hosts: BTreeMap<HostName, Member>,
    remotes: BTreeMap<HostName, Remote>,
    pub outside: Option<Outside>,
}

/// Lock it after the database, never before.
pub struct FleetFile {
    path: Mutex<PathBuf>,
    current: watch::Sender<Arc<Fleet>>,
}

impl FleetFile {
    pub fn open(home: &Home) -> Result<Self> {
        let path = home.controller().join("fleet.json");
        let fleet = stored::load(&path).map_err(|error| match error.is::<serde_json::Error>() {
            true => Failure::failed(
                format!("{error:#}"),
                "Put that file back from a backup, or delete it and join each host again.",
            ),
            false => error.into(),
        })?;
        let current = watch::Sender::new(Arc::new(fleet.unwrap_or_default()));
        Ok(Self { path: Mutex::new(path), current })
    }

    pub fn current(&self) -> Arc<Fleet> {
        Arc::clone(&self.current.borrow())
    }

    /// Saves what `change` makes of the fleet, unless it fails.
    pub fn update<T>(&self, change: impl FnOnce(&mut Fleet) -> Result<T>) -> Result<T> {
        let path = self.path.lock();
        let mut changed = Fleet::clone(&self.current());
        let result = change(&mut changed)?;
        if changed != *self.current() {
            stored::save(&path, &changed)?;
            self.current.send_replace(Arc::new(changed));
        }
        Ok(result)
    }

    /// Waits until the host is no longer the one that [`Fleet::admit`] let in, and says why.
    pub async fn until_revoked(&self, name: &HostName, admitted: Option<Timestamp>) -> Failure {
        let joined_at = |fleet: &Fleet| fleet.hosts.get(name).and_then(|member| member.joined_at);
        self.current.subscribe().wait_for(|fleet| joined_at(fleet) != admitted).await.ok();
        self.current().revoked(name)
    }
}

/// Whether a host has joined this home's controller, which need not run.
pub fn has_other_hosts(home: &Home) -> Result<bool> {
    let fleet = FleetFile::open(home)?.current();
    Ok(fleet.hosts.keys().any(|name| name.as_str() != LOCAL_HOST))
}

impl Controller {
    /// A token that leads to this controller, and its CA in PEM.
    fn token_for(&self, name: &HostName, secret: &str) -> Result<(Token, String)> {
        let own: Enrolment =
            stored::load(&self.home.local_enrolment())?.context("the install has no CA")?;
        let outside = self.fleet.current().outside.clone();
        let token = Token {
            install: own.install,
            controller: outside.map_or(own.controller, |outside| outside.address),
            authority: own.credentials.pin()?,
            name: name.clone(),
            secret: secret.to_owned(),
        };
        Ok((token, own.credentials.authority))
    }
}
