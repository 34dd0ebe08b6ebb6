//! Which backends there are, on which hosts, and what each host is told of them.

use std::collections::BTreeSet;

use anyhow::Result;
use bb_box_protocol::api::LOCAL_HOST;
use bb_box_protocol::model::{BackendId, BackendType, Failure, Field, Fields, HostName};
use bb_box_protocol::wire::roster::{Assignment, Assignments, BackendState, Roster};
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{Config, ConfigFile, Setting};

/// Stands for the `*` in a backend's options, for one of its hosts.
pub fn host_scope(backend: &BackendId, host: &HostName) -> String {
    format!("{backend}.hosts.{host}")
}

impl Config {
    /// A backend's option, unless one of its hosts has another value.
    pub fn get_on<T: DeserializeOwned + Default>(
        &self,
        option: &Setting,
        backend: &BackendId,
        host: &HostName,
    ) -> T {
        let on_host = host_scope(backend, host);
        let is_set = self.values.contains_key(&option.key_in(&on_host));
        self.get(option, if is_set { &on_host } else { backend.as_str() })
    }

    pub(super) fn fields_of(&self, backend: &str) -> &[Field] {
        let name = backend.split(':').next().unwrap_or_default();
        self.types.get(name).map_or(&[], |described| &described.fields)
    }

    pub(super) fn hosts_of(&self, backend: &BackendId) -> impl Iterator<Item = &HostName> {
        self.placed.get(backend).into_iter().flatten()
    }

    /// Secrets go only where the person has placed the backend, whatever a host says that it has.
    pub fn assignments(&self, host: &HostName, roster: &Roster) -> Assignments {
        let assign = |id: &BackendId| {
            let placed = self.hosts_of(id).any(|other| other == host);
            let value_of = |field: &Field| {
                let keys = [host_scope(id, host), id.to_string()]
                    .map(|scope| Setting::of(field).key_in(&scope));
                let text = |key: &String| match (self.values.get(key), self.secrets.get(key)) {
                    (Some(Value::String(text)), _) => Some(text.clone()),
                    (Some(value), _) => Some(value.to_string()),
                    (None, secret) => Some(secret.filter(|_| placed)?.expose().to_owned()),
                };
                Some((field.name.clone(), keys.iter().find_map(text)?))
            };
            let fields: Fields = self.fields_of(id.as_str()).iter().filter_map(value_of).collect();
            let is_own = roster.backends.iter().any(|entry| entry.id == *id && entry.is_own);
            (placed || (is_own && !fields.is_empty()))
                .then(|| (id.clone(), Assignment { placed, fields }))
        };
        Assignments(self.backends().filter_map(assign).collect())
    }

    /// With no hosts it goes beside the controller, unless a host has it of its own.
    pub(super) fn add_backend(
        &mut self,
        id: &BackendId,
        hosts: &[HostName],
    ) -> Result<(), Failure> {
        if !self.offered.contains_key(id) {
            self.require_type(id)?;
            self.offered.insert(id.clone(), BTreeSet::new());
        }
        self.removed.remove(id);
        if hosts.is_empty() && !self.own.contains(id) && self.types.contains_key(id.type_name()) {
            return self.place(id, &LOCAL_HOST.parse()?);
        }
        hosts.iter().try_for_each(|host| self.place(id, host))
    }

    pub(super) fn place(&mut self, id: &BackendId, host: &HostName) -> Result<(), Failure> {
        self.require_type(id)?;
        self.placed.entry(id.clone()).or_default().insert(host.clone());
        Ok(())
    }

    fn require_type(&self, id: &BackendId) -> Result<(), Failure> {
        let unknown = || {
            Failure::refused(
                format!("no host has offered a type of backend {} to add", id.type_name()),
                "See those on offer with `bb-box backend types`.",
            )
        };
        self.types.get(id.type_name()).map(drop).ok_or_else(unknown)
    }

    pub(super) fn require_backend(&self, id: &BackendId) -> Result<(), Failure> {
        let unknown = || {
            Failure::not_found(
                format!("there is no backend {id}"),
                "See them with `bb-box backend list`.",
            )
        };
        self.backends().any(|known| known == id).then_some(()).ok_or_else(unknown)
    }

    pub(super) fn remove_backend(&mut self, id: &BackendId) {
        self.removed.insert(id.clone());
        self.placed.remove(id);
        self.drop_options_under(&format!("backends.{id}."));
    }

    pub(super) fn remove_host(&mut self, id: &BackendId, host: &HostName) {
        self.placed.entry(id.clone()).or_default().remove(host);
        self.placed.retain(|_, hosts| !hosts.is_empty());
        self.drop_options_under(&format!("backends.{}.", host_scope(id, host)));
    }

    fn drop_options_under(&mut self, prefix: &str) {
        self.values.retain(|key, _| !key.starts_with(prefix));
        self.secrets.retain(|key, _| !key.starts_with(prefix));
    }
}

impl ConfigFile {
    /// So that a later host of that name gets no secret that was meant for this one.
    pub fn forget_host(&self, host: &HostName) -> Result<()> {
        self.update(|config| {
            let mut backends: Vec<_> = config.placed.keys().cloned().collect();
            backends.retain(|id| config.hosts_of(id).any(|other| other == host));
            backends.iter().for_each(|id| config.remove_host(id, host));
            config.revision += u64::from(!backends.is_empty());
            Ok(())
        })
    }

    pub fn note_offers(&self, types: &[BackendType], roster: &Roster) -> Result<()> {
        self.update(|config| {
            config.types.extend(types.iter().map(|one| (one.name.clone(), one.clone())));
            for entry in &roster.backends {
                if entry.is_own {
                    config.own.insert(entry.id.clone());
                    config.offered.entry(entry.id.clone()).or_default();
                }
                if let (Some(kinds), BackendState::Open(abilities)) =
                    (config.offered.get_mut(&entry.id), &entry.state)
                {
                    kinds.extend(abilities.kinds.iter().cloned());
                }
            }
            Ok(())
        })
    }
}
