//! The secrets, in a file of their own. They are in no record, command or journal.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::Result;
use bb_box_protocol::api::{SecretScope, SecretView};
use bb_box_protocol::host::stored;
use bb_box_protocol::model::{Owner, Secret, SecretName};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::records::BoxRecord;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    pub view: SecretView,
    pub value: Secret,
}

pub struct SecretFile {
    path: PathBuf,
    /// In the order of their scopes.
    entries: Mutex<Vec<Entry>>,
}

pub fn scope_of(record: &BoxRecord) -> SecretScope {
    SecretScope::Box { id: record.id().clone(), name: record.label.name.clone() }
}

/// A spare and a build's box are nobody's, and get none.
pub fn reaches(scope: &SecretScope, BoxRecord { label, .. }: &BoxRecord) -> bool {
    match scope {
        _ if matches!(label.owner, Owner::Spare | Owner::Build) => false,
        SecretScope::Project(project) => {
            label.project.as_ref().is_some_and(|own| *own == project.digest())
        }
        SecretScope::Thread(thread) => label.owner.thread() == Some(thread),
        SecretScope::Box { id, .. } => *id == label.id,
    }
}

impl SecretFile {
    pub fn open(path: PathBuf) -> Result<Self> {
        Ok(Self { entries: Mutex::new(stored::load(&path)?.unwrap_or_default()), path })
    }

    pub fn views(&self) -> Vec<SecretView> {
        self.entries.lock().iter().map(|entry| entry.view.clone()).collect()
    }

    pub fn of_box(&self, record: &BoxRecord) -> BTreeMap<SecretName, Secret> {
        let entries = self.entries.lock();
        let reaching = entries.iter().filter(|entry| reaches(&entry.view.scope, record));
        reaching.map(|entry| (entry.view.name.clone(), entry.value.clone())).collect()
    }

    pub fn update<T>(&self, change: impl FnOnce(&mut Vec<Entry>) -> Result<T>) -> Result<T> {
        let mut entries = self.entries.lock();
        let mut changed = entries.clone();
        let result = change(&mut changed)?;
        changed.sort_by_key(|entry| (entry.view.scope.clone(), entry.view.name.clone()));
        if changed != *entries {
            stored::save(&self.path, &changed)?;
            *entries = changed;
        }
        Ok(result)
    }
}
