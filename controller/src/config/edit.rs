//! Changes to the configuration. Each is checked whole before any of it is saved.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use bb_box_protocol::api::{
    BoxState, ChangeConfig, ConfigChanged, ConfigEdit, OptionEdits, Preset, ValueChange,
};
use bb_box_protocol::model::{BackendId, Digest, Failure, Printable};
use serde_json::Value;

use super::{Config, DEFAULT_KIND, KIND_ENABLED, document};
use crate::Controller;
use crate::records::Records;

const OPERATIONS_REMEMBERED: usize = 64;

impl Controller {
    pub async fn change_config(&self, call: ChangeConfig) -> Result<ConfigChanged> {
        // The records stay locked, so that no box is made on a backend as it is removed.
        let changed = self.database.read(|records| {
            self.config.update(|config| {
                let mut edited = config.clone();
                let changed = edited.edit(&call)?;
                edited
                    .removed
                    .difference(&config.removed)
                    .try_for_each(|backend| require_unused(backend, records))?;
                if !call.check {
                    *config = edited;
                }
                Ok(ConfigChanged { revision: config.revision, changes: changed })
            })
        })?;
        // Spares follow the configuration.
        self.hosts.all().iter().for_each(|host| host.ask_for_sweep());
        Ok(changed)
    }
}

fn require_unused(backend: &BackendId, records: &Records) -> Result<()> {
    let (mut boxes, mut snapshots) = (Vec::new(), 0);
    for record in records.all_boxes()?.into_iter().filter(|record| record.backend == *backend) {
        snapshots += records.snapshots_of(record.id())?.len();
        boxes.extend((record.state != BoxState::Released).then(|| record.label.name.to_string()));
    }
    let (held, next) = match (boxes.is_empty(), snapshots) {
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
    pub(super) fn edit(&mut self, call: &ChangeConfig) -> Result<Vec<ValueChange>, Failure> {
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
        let before = self.flat();
        match &call.edit {
            ConfigEdit::Options(edits) => self.set_all(edits)?,
            ConfigEdit::Document { text, replace } => {
                self.apply(document::read(text)?, *replace)?
            }
            ConfigEdit::AddBackend { id, options } => {
                if !self.removed.remove(self.offered(id)?) {
                    return Err(Failure::refused(
                        format!("the backend {id} is there already"),
                        format!("Change it with `bb-box backend set {id}`."),
                    ));
                }
                self.set_all(options)?;
            }
            ConfigEdit::RemoveBackend(id) => drop(self.removed.insert(self.offered(id)?.clone())),
        }
        self.require_consistent()?;

        let after = self.flat();
        let differs = |(key, to): (&String, &Value)| {
            before.get(key).filter(|from| *from != to).map(|from| ValueChange {
                key: key.clone(),
                from: from.clone(),
                to: to.clone(),
            })
        };
        let changes: Vec<_> = after.iter().filter_map(differs).collect();
        self.revision += u64::from(!changes.is_empty());
        self.operations.extend(operation);
        self.operations.drain(..self.operations.len().saturating_sub(OPERATIONS_REMEMBERED));
        Ok(changes)
    }

    fn flat(&self) -> BTreeMap<String, Value> {
        let options = self
            .settings()
            .into_iter()
            .map(|(option, scope)| (option.key_in(scope), self.value(option, scope)));
        options
            .chain(
                self.offered
                    .keys()
                    .map(|id| (format!("backends.{id}"), self.has_backend(id).into())),
            )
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

    fn offered<'a>(&self, id: &'a BackendId) -> Result<&'a BackendId, Failure> {
        let unknown = || {
            Failure::refused(
                format!("no host has offered a backend {id}"),
                "See those on offer with `bb-box backend types`.",
            )
        };
        self.offered.contains_key(id).then_some(id).ok_or_else(unknown)
    }

    fn apply(&mut self, document: document::Document, replace: bool) -> Result<(), Failure> {
        let listed = document
            .backends
            .iter()
            .flatten()
            .map(|id| self.offered(id).cloned())
            .collect::<Result<BTreeSet<_>, _>>()?;
        if replace {
            self.values.clear();
            self.removed = self
                .offered
                .keys()
                .filter(|id| document.backends.is_some() && !listed.contains(id))
                .cloned()
                .collect();
        } else {
            self.require_revision(
                document.revision,
                "Make your changes again in a fresh `bb-box config show`, or give --replace.",
            )?;
            self.removed.retain(|id| !listed.contains(id));
        }
        self.set_all(&document.options)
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
            let value = text.map(|text| option.parse(scope, text, self)).transpose()?;
            values.push((
                option.key_in(scope),
                value.filter(|value| *value != option.default_value()),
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
