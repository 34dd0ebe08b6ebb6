//! Adding, listing, draining and removing hosts.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use bb_box_protocol::api::*;
use bb_box_protocol::host::token::{self, Purpose};
use bb_box_protocol::model::{BackendId, Failure, HostName, Owner};
use jiff::SignedDuration;

use crate::Controller;
use crate::hosts::Host;
use crate::records::Records;

const LONGEST_TOKEN_LIFE: u32 = 7 * 24 * 3600;

/// How long a removal waits for the host's spares to go.
const SPARE_PATIENCE: Duration = Duration::from_secs(60);

/// How many of a host's boxes and snapshots a refusal names.
const NAMED: usize = 20;

impl Controller {
    pub async fn add_host(&self, call: AddHost) -> Result<Invitation> {
        if !(1..=LONGEST_TOKEN_LIFE).contains(&call.expires_in_seconds) {
            let message = "a token may last from 1 second to 7 days";
            return Err(Failure::usage(message, "Give such a time, like 30m or 24h.").into());
        }
        let expires_at =
            self.now().timestamp() + SignedDuration::from_secs(call.expires_in_seconds.into());
        let (token, _) = self.token_for(&call.name, &token::new_secret())?;
        let outside = self.fleet.update(|fleet| {
            fleet.invite(&call.name, &token.secret, expires_at, call.again)?;
            Ok(fleet.outside.clone())
        })?;
        let address = outside.map(|outside| outside.address);
        Ok(Invitation { token: token.to_text(Purpose::Host)?, expires_at, address })
    }

    /// The members, and any host that the records name.
    pub(crate) fn known_hosts(&self) -> Result<BTreeSet<HostName>> {
        let mut names = self.database.read(|records| records.hosts_with_live_boxes())?;
        names.extend(self.fleet.current().hosts.keys().cloned());
        names.extend(self.hosts.all().iter().map(|host| host.name.clone()));
        if names.is_empty() {
            names.insert(LOCAL_HOST.parse()?);
        }
        Ok(names)
    }

    pub(crate) fn require_known(&self, name: &HostName) -> Result<()> {
        let unknown = || {
            let message = format!("there is no host {name}");
            Failure::not_found(message, "See them with `bb-box host list`.").into()
        };
        self.known_hosts()?.contains(name).then_some(()).ok_or_else(unknown)
    }

    /// It asks no host, so a silent one cannot slow it.
    pub async fn list_hosts(&self, _: ListHosts) -> Result<Vec<HostDetails>> {
        self.known_hosts()?.iter().map(|name| self.host_details(name)).collect()
    }

    fn host_details(&self, name: &HostName) -> Result<HostDetails> {
        let member = self.fleet.current().hosts.get(name).cloned().unwrap_or_default();
        let host = self.hosts.if_online(name);
        let path = host.as_ref().and_then(|host| host.path());
        let state = match (&host, member.invited_until()) {
            (Some(_), _) => HostState::Online,
            (None, Some(_)) => HostState::Invited,
            (None, None) => HostState::Offline,
        };
        let backends = host.iter().flat_map(|host| host.backends()).map(|(id, _)| id);
        Ok(HostDetails {
            name: name.clone(),
            state,
            draining: member.draining,
            boxes: self.database.read(|records| records.live_boxes_on(name))?.len(),
            backends: backends.collect(),
            version: host.as_ref().map(|host| host.hello.version.clone()),
            address: path.map(|(address, _)| address.ip().to_canonical()),
            round_trip_ms: path.map(|(_, time)| (time.as_secs_f64() * 1e4).round() / 10.0),
            certificate_expires_at: member.certificate_expires_at(),
            last_seen_at: member.last_seen_at,
            problem: (state == HostState::Offline).then(|| self.hosts.why_away(name)),
        })
    }

    pub async fn drain_host(&self, DrainHost { name, draining }: DrainHost) -> Result<HostDetails> {
        self.require_known(&name)?;
        self.fleet.update(|fleet| {
            fleet.hosts.entry(name.clone()).or_default().draining = draining;
            Ok(())
        })?;
        // Its spares go, and the other hosts make up for them.
        self.hosts.all().iter().for_each(|host| host.ask_for_sweep());
        self.host_details(&name)
    }

    pub async fn remove_host(
        self: &Arc<Self>,
        RemoveHost { name, force }: RemoveHost,
    ) -> Result<HostRemoved> {
        self.require_known(&name)?;
        if name.as_str() == LOCAL_HOST {
            let message = format!("{name} is the controller's own host, which cannot be removed");
            return Err(
                Failure::refused(message, "Drain it with `bb-box host drain local`.").into()
            );
        }
        if !force {
            self.clear_for_removal(&name).await?;
        }
        // With the records locked, so that no box is placed there between the look and the removal.
        self.database.read(|records| {
            if !force {
                require_empty(&name, records)?;
            }
            self.fleet.update(|fleet| Ok(fleet.hosts.remove(&name)))
        })?;
        self.config.forget_host(&name)?;
        if let Some(host) = self.hosts.if_online(&name) {
            self.hosts.when_replaced(&host).await;
        }
        tracing::info!("the host {name} was removed");
        let forgotten = self.forget_host(&name)?;
        Ok(HostRemoved { name, forgotten })
    }

    /// Makes sure that the records know all that the host holds, and drops its spares and builds.
    async fn clear_for_removal(self: &Arc<Self>, name: &HostName) -> Result<()> {
        let Ok(host) = self.hosts.reach(name).await else { return Ok(()) };
        host.ask_for_sweep();
        host.swept().await;
        host.backends().iter().try_for_each(|(id, _)| self.require_swept(&host, id))?;
        self.database.read(|records| require_empty(name, records))?;
        self.drain_host(DrainHost { name: name.clone(), draining: true }).await?;
        host.swept().await;
        self.underway.until_quiet(|other| other == name, SPARE_PATIENCE).await;
        for warning in self.drop_builds(|record| record.host == *name).await? {
            tracing::warn!("{}", warning.detail);
        }
        Ok(())
    }

    fn require_swept(&self, host: &Host, backend: &BackendId) -> Result<(), Failure> {
        let is_in_use = self.config.current().has_backend(backend);
        if is_in_use { host.last_sweep.lock().require_any_good(backend) } else { Ok(()) }
    }

    /// If the host joins again, the sweep finds all this again from its labels.
    fn forget_host(&self, name: &HostName) -> Result<Vec<String>> {
        let mut table = self.underway.lock();
        table.abandon(name);
        self.database.write(|records| {
            let forgotten = residents(name, records)?;
            for operation in records.unfinished_operations()?.iter().filter(|op| op.host == *name) {
                let message = format!("its host {name} was removed, so the outcome is not known");
                let failure = Failure::failed(message, "Join the host again to see how it stands.");
                records.end_operation(
                    operation,
                    Standing::Failed(failure),
                    self.now().timestamp(),
                )?;
            }
            for record in &records.boxes_on(name)? {
                records.forget_box(record.id())?;
            }
            Ok(forgotten)
        })
    }
}

/// In words, the boxes on a host, and the snapshots that are kept or have outlived their box.
fn residents(name: &HostName, records: &Records) -> Result<Vec<String>> {
    let mut residents = Vec::new();
    for record in &records.boxes_on(name)? {
        let is_released = record.state == BoxState::Released;
        if record.is_for_build() {
            let what = "the build of an image, which ends by itself";
            residents.extend((!is_released).then(|| what.to_owned()));
            continue;
        }
        if !is_released && record.label.owner != Owner::Spare {
            residents.push(format!("the box {}", record.argument()));
        }
        for snapshot in records.snapshots_of(record.id())?.iter().filter(|own| own.exists()) {
            let label = &snapshot.label;
            let what = if label.kept_until.is_some() { "kept snapshot" } else { "snapshot" };
            if is_released || label.kept_until.is_some() {
                residents.push(format!("the {what} \"{}\" of {}", label.name, record.label.name));
            }
        }
    }
    Ok(residents)
}

fn require_empty(name: &HostName, records: &Records) -> Result<()> {
    let mut residents = residents(name, records)?;
    if residents.is_empty() {
        return Ok(());
    }
    if residents.len() > NAMED {
        let more = residents.split_off(NAMED).len();
        residents.push(format!("and {more} more"));
    }
    Err(Failure::refused(
        format!("the host {name} still holds {}", residents.join(", ")),
        "Release the boxes and delete the snapshots first. If the host is lost or stolen, --force revokes it now and forgets them.",
    )
    .into())
}
