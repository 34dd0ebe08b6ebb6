//! Changes to the configuration. Each is checked whole before any of it is saved.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::Result;
use bb_box_protocol::api::{
    BackendChange, BackendEdit, BoxState, ChangeConfig, ConfigChanged, ConfigEdit, OptionEdits,
    Preset, ValueChange,
};
use bb_box_protocol::model::{BackendId, Digest, Failure, FieldShape, HostName, Printable, Secret};
use jiff::Timestamp;

use super::backends::host_scope;
use super::{Config, DEFAULT_KIND, KIND_ENABLED, Setting, document};
use crate::Controller;
use crate::records::{BoxRecord, Records};

const OPERATIONS_REMEMBERED: usize = 64;

/// A backend on one host, or on any.
type Place = (BackendId, Option<HostName>);

fn is_at((backend, host): &Place, record: &BoxRecord) -> bool {
    record.backend == *backend && host.as_ref().is_none_or(|host| *host == record.host)
}

impl Controller {
    pub async fn change_config(self: &Arc<Self>, call: ChangeConfig) -> Result<ConfigChanged> {
        let (mut changed, left) = self.edit_config(&call, false)?;
        if call.check {
            return Ok(changed);
        }
        if !left.is_empty() {
            let is_left = |record: &BoxRecord| left.iter().any(|place| is_at(place, record));
            changed.findings = self.drop_builds(is_left).await?;
        }
        changed = ConfigChanged { findings: changed.findings, ..self.edit_config(&call, true)?.0 };
        self.deliver_config().await;
        if let ConfigEdit::Backend(BackendEdit { id, examine: true, .. }) = &call.edit {
            changed.findings.extend(self.examine_backends(Some(id), None).await);
        }
        Ok(changed)
    }

    /// Also returns the places that the edit leaves.
    fn edit_config(&self, call: &ChangeConfig, save: bool) -> Result<(ConfigChanged, Vec<Place>)> {
        // The records stay locked, so that no box is made on a backend as it is removed.
        self.database.read(|records| {
            self.config.update(|config| {
                let mut edited = config.clone();
                let changes = edited.edit(call, self.now().timestamp())?;
                let removed = edited.removed.difference(&config.removed);
                let mut left: Vec<Place> = removed.map(|backend| (backend.clone(), None)).collect();
                for (backend, hosts) in &config.placed {
                    let is_left =
                        |host: &&HostName| edited.hosts_of(backend).all(|kept| kept != *host);
                    let place = |host: &HostName| (backend.clone(), Some(host.clone()));
                    left.extend(hosts.iter().filter(is_left).map(place));
                }
                left.iter().try_for_each(|place| require_unused(place, records))?;
                if save {
                    *config = edited;
                }
                Ok((
                    ConfigChanged { revision: config.revision, changes, findings: Vec::new() },
                    left,
                ))
            })
        })
    }
}

fn require_unused(place: &Place, records: &Records) -> Result<()> {
    let (backend, mut boxes, mut snapshots, mut is_building) = (&place.0, Vec::new(), 0, false);
    for record in records.all_boxes()?.into_iter().filter(|record| is_at(place, record)) {
        if record.is_for_build() {
            is_building |= record.state != BoxState::Released;
            continue;
        }
        snapshots += records.snapshots_of(record.id())?.len();
        boxes.extend((record.state != BoxState::Released).then(|| record.label.name.to_string()));
    }
    let (held, next) = match (boxes.is_empty(), snapshots) {
        (true, 0) if is_building => {
            let message = format!("the backend {backend} is building an image");
            return Err(Failure::later(message, "Try again when that has ended.").into());
        }
        (true, 0) => return Ok(()),
        (false, _) => (format!("the boxes {}", boxes.join(", ")), "Release them first.".to_owned()),
        (true, count) => (
            format!("{count} snapshots"),
            format!("Delete them, or run `bb-box snapshot forget {backend} --yes`."),
        ),
    };
    Err(Failure::refused(
        format!("the backend {backend} cannot be removed while it holds {held}"),
        next,
    )
    .into())
}

impl Config {
    pub(super) fn edit(
        &mut self,
        call: &ChangeConfig,
        now: Timestamp,
    ) -> Result<Vec<ValueChange>, Failure> {
        let operation = call
            .operation
            .as_ref()
            .map(|key| Digest::of(format!("{key:?} {:?}", call.edit)).as_str().to_owned());
        if operation.as_ref().is_some_and(|key| self.operations.contains(key)) {
            return Ok(Vec::new());
        }
        self.require_revision(
            call.revision,
            "Look at `bb-box config show`, and try again with its revision.",
        )?;
        let before = self.clone();
        match &call.edit {
            ConfigEdit::Options(edits) => self.set_all(edits)?,
            ConfigEdit::Document { text, replace } => {
                self.apply(document::read(text)?, *replace, now)?
            }
            ConfigEdit::Backend(edit) => self.edit_backend(edit)?,
            ConfigEdit::RemoveBackend(id) => {
                if !self.removed.contains(id) {
                    self.require_backend(id)?;
                }
                self.remove_backend(id);
            }
            ConfigEdit::RemoveBackendHost(id, host) => {
                self.require_host(id, host)?;
                self.remove_host(id, host);
            }
        }
        self.require_consistent()?;

        let changes = self.changes_since(&before);
        self.revision += u64::from(!changes.is_empty());
        self.operations.extend(operation);
        self.operations.drain(..self.operations.len().saturating_sub(OPERATIONS_REMEMBERED));
        Ok(changes)
    }

    fn edit_backend(&mut self, edit: &BackendEdit) -> Result<(), Failure> {
        let id = &edit.id;
        let is_there = |what: String, command: String| {
            let next = format!("Change it with `bb-box backend {command}`.");
            Err(Failure::refused(format!("the backend {id} is {what} already"), next))
        };
        match &edit.change {
            BackendChange::Add { .. } if self.require_backend(id).is_ok() => {
                return is_there("there".to_owned(), format!("set {id}"));
            }
            BackendChange::AddHost(host) if self.require_host(id, host).is_ok() => {
                return is_there(format!("on {host}"), format!("host set {id} {host}"));
            }
            BackendChange::Add { hosts } => self.add_backend(id, hosts)?,
            BackendChange::AddHost(host) => {
                self.require_backend(id).and_then(|()| self.place(id, host))?
            }
            BackendChange::Set => self.require_backend(id)?,
            BackendChange::SetHost(host) => self.require_host(id, host)?,
        }
        self.set_all(&edit.options)?;
        edit.secrets.iter().try_for_each(|(key, secret)| self.set_secret(key, secret))
    }

    fn require_host(&self, id: &BackendId, host: &HostName) -> Result<(), Failure> {
        self.require_backend(id)?;
        let elsewhere = || {
            Failure::not_found(
                format!("the backend {id} was not added on the host {host}"),
                format!("Add it there with `bb-box backend host add {id} {host}`."),
            )
        };
        self.hosts_of(id).any(|other| other == host).then_some(()).ok_or_else(elsewhere)
    }

    /// Its errors quote nothing that was given, as a slip may have put the secret in the key.
    fn set_secret(&mut self, key: &str, secret: &Secret) -> Result<(), Failure> {
        let is_meant =
            |(option, scope): &(Setting, String)| option.is_secret() && option.key_in(scope) == key;
        if !self.settings().iter().any(is_meant) {
            let next = "See its secrets with `bb-box backend fields`. Other fields take --field.";
            return Err(Failure::refused("the backend has no secret of that name", next));
        }
        let tidy = FieldShape::Secret.tidy(secret.expose()).ok_or_else(|| {
            let message = format!("{key} must be {}", FieldShape::Secret.range());
            Failure::refused(message, "Give such a value. Nothing was changed.")
        })?;
        self.secrets.insert(key.to_owned(), tidy.into());
        Ok(())
    }

    fn changes_since(&self, before: &Self) -> Vec<ValueChange> {
        let places = |config: &Self| {
            let of_backend = |id| {
                let hosts = config.hosts_of(id).map(move |host| host_scope(id, host));
                hosts.chain([id.to_string()])
            };
            config.backends().flat_map(of_backend).collect::<BTreeSet<_>>()
        };
        let (old, new) = (places(before), places(self));
        let place = |scope: &String| ValueChange {
            key: format!("backends.{scope}"),
            from: old.contains(scope).into(),
            to: new.contains(scope).into(),
        };
        let option = |(option, scope): (Setting, String)| {
            let key = option.key_in(&scope);
            let (from, to) = (before.value(&option, &scope), self.value(&option, &scope));
            let differs = from != to || before.secrets.get(&key) != self.secrets.get(&key);
            differs.then_some(ValueChange { key, from, to })
        };
        let options = self.settings().into_iter().filter_map(option);
        old.symmetric_difference(&new)
            .map(place)
            .chain(options)
            .chain(self.image_changes_since(before))
            .collect()
    }

    fn require_revision(&self, expected: Option<u64>, next: &str) -> Result<(), Failure> {
        match expected.filter(|expected| *expected != self.revision) {
            Some(expected) => Err(Failure::refused(
                format!("the configuration is at revision {}, not {expected}", self.revision),
                next,
            )),
            None => Ok(()),
        }
    }

    fn apply(
        &mut self,
        document: document::Document,
        replace: bool,
        now: Timestamp,
    ) -> Result<(), Failure> {
        let listed: BTreeMap<_, _> = document.backends.iter().flatten().cloned().collect();
        if replace {
            self.values.clear();
        } else {
            self.require_revision(
                document.revision,
                "Make your changes again in a fresh `bb-box config show`, or give --replace.",
            )?;
        }
        for (id, hosts) in &listed {
            if !hosts.is_empty() || self.require_backend(id).is_err() {
                self.add_backend(id, hosts)?;
            }
        }
        let before = self.clone();
        for id in before.backends().filter(|_| replace && document.backends.is_some()) {
            match listed.get(id) {
                None => self.remove_backend(id),
                Some(hosts) if hosts.is_empty() => {}
                Some(hosts) => before
                    .hosts_of(id)
                    .filter(|host| !hosts.contains(host))
                    .for_each(|host| self.remove_host(id, host)),
            }
        }
        self.set_all(&document.options)?;
        document.images.map_or(Ok(()), |listed| self.apply_images(listed, replace, now))
    }

    fn set_all(&mut self, edits: &OptionEdits) -> Result<(), Failure> {
        edits.iter().try_for_each(|(key, text)| self.set(key, text.as_deref()))
    }

    fn set(&mut self, key: &str, text: Option<&str>) -> Result<(), Failure> {
        let is_meant = |other: &str| {
            other == key
                || (text.is_none()
                    && other.strip_prefix(key).is_some_and(|rest| rest.starts_with('.')))
        };
        let mut values = Vec::new();
        for (option, scope) in
            self.settings().into_iter().filter(|(option, scope)| is_meant(&option.key_in(scope)))
        {
            let value = text.map(|text| option.parse(&scope, text, self)).transpose()?;
            values.push((
                option.key_in(&scope),
                value.filter(|value| *value != self.default_value(&option, &scope)),
            ));
        }
        if values.is_empty() {
            let key: String = key.chars().take(100).collect();
            return Err(Failure::refused(
                format!("there is no option \"{}\"", Printable(&key)),
                "See them all with `bb-box option list`.",
            ));
        }
        for (key, value) in values {
            self.secrets.remove(&key);
            match value {
                Some(value) => self.values.insert(key, value),
                None => self.values.remove(&key),
            };
        }
        Ok(())
    }

    fn require_consistent(&self) -> Result<(), Failure> {
        let default: String = self.get(&DEFAULT_KIND, "");
        if !self.get::<bool>(&KIND_ENABLED, &default) {
            return Err(Failure::refused(
                format!("{default} is the default kind, so it cannot be off"),
                "Make another kind the default first.",
            ));
        }
        for (kind, preset) in self
            .kinds()
            .into_iter()
            .map(|kind| (kind, self.get::<Option<Preset>>(&super::DEFAULT_PRESET, kind)))
        {
            let (size, largest) = (self.preset(kind, preset), self.largest(kind));
            if size.within(largest) != size {
                let message = format!(
                    "the default size of {kind} ({size}) would be past its largest ({largest})"
                );
                return Err(Failure::refused(message, "Change both in one call."));
            }
        }
        Ok(())
    }
}
