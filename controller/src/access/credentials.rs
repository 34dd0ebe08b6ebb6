//! Agents' credentials: those that the person issues, and the one in each thread's box. They are kept
//! outside the database, so that a revocation outlives the records.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::Result;
use aws_lc_rs::hmac;
use bb_box_protocol::api::{
    BoxState, CredentialView, IssueCredential, IssuedCredential, ListCredentials, METRICS_PATH,
    RevokeCredentials, Rights,
};
use bb_box_protocol::host::stored;
use bb_box_protocol::model::{BoxKey, BoxLabel, CredentialId, Digest, Failure, ThreadName};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use subtle::ConstantTimeEq;
use tokio::sync::Notify;

use super::Caller;
use crate::Controller;

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Stored {
    /// Boxes' keys are derived from it, so none of them is stored.
    secret: String,
    /// By the digest of the token.
    issued: BTreeMap<String, CredentialView>,
    /// How often each thread's boxes have had their keys revoked.
    revocations: BTreeMap<ThreadName, u32>,
}

pub struct Credentials {
    path: PathBuf,
    stored: Mutex<Stored>,
    pub revoked: Notify,
}

/// A caller whose credential was good when the call came.
#[derive(Clone)]
pub struct Pass {
    pub caller: Caller,
    /// `None` for the person's own, which is never revoked.
    token: Option<String>,
}

impl Pass {
    /// For what holds the install's keys, which would outlast a revocation.
    pub fn require_own(&self) -> Result<(), Failure> {
        self.caller.require_person()?;
        let remote =
            || Failure::refused("a remote cannot do that", "Do it on the controller's machine.");
        self.token.is_none().then_some(()).ok_or_else(remote)
    }
}

impl Credentials {
    pub fn open(path: PathBuf) -> Result<Self> {
        let stored = match stored::load(&path)? {
            Some(stored) => stored,
            None => {
                let new = Stored {
                    secret: secret(),
                    issued: BTreeMap::new(),
                    revocations: BTreeMap::new(),
                };
                stored::save(&path, &new).map(|()| new)?
            }
        };
        Ok(Self { path, stored: Mutex::new(stored), revoked: Notify::new() })
    }

    fn update<T>(&self, change: impl FnOnce(&mut Stored) -> T) -> Result<T> {
        let mut current = self.stored.lock();
        let mut changed = current.clone();
        let result = change(&mut changed);
        stored::save(&self.path, &changed)?;
        *current = changed;
        Ok(result)
    }

    /// A secret that is the same at each start.
    pub fn derive(&self, purpose: &str) -> hmac::Tag {
        hmac::sign(
            &hmac::Key::new(hmac::HMAC_SHA256, self.stored.lock().secret.as_bytes()),
            purpose.as_bytes(),
        )
    }

    /// The person's machines get none: a guest is not to be trusted with the person's rights.
    pub fn key_of(&self, label: &BoxLabel) -> Option<BoxKey> {
        let thread = label.owner.thread()?;
        let revocations = self.stored.lock().revocations.get(thread).copied().unwrap_or(0);
        let tag = self.derive(&format!("{} {thread} {revocations}", label.id));
        tag.as_ref().try_into().ok().map(BoxKey)
    }
}

pub fn secret() -> String {
    hex::encode(rand::random::<[u8; 32]>())
}

pub fn is_same(one: &str, other: &str) -> bool {
    one.as_bytes().ct_eq(other.as_bytes()).into()
}

impl Controller {
    /// `acting_for` narrows the person's credential to a thread's agent.
    pub(crate) fn admit_caller(
        &self,
        token: &str,
        persons: &str,
        path: &str,
        acting_for: Option<ThreadName>,
    ) -> Option<Result<Pass, Failure>> {
        let is_remote = match self.fleet.current().rights_of(token) {
            Some(Rights::All) => true,
            Some(Rights::Metrics) => path == METRICS_PATH,
            Some(Rights::Thread(_)) | None => false,
        };
        if is_same(token, persons) || is_remote {
            return Some(Ok(Pass {
                caller: acting_for.map_or(Caller::Person, Caller::Agent),
                token: is_remote.then(|| token.to_owned()),
            }));
        }
        let caller = self.caller_of(token)?;
        let meant = caller.thread_meant(acting_for.as_ref());
        Some(meant.map(|_| Pass { caller, token: Some(token.to_owned()) }))
    }

    fn caller_of(&self, token: &str) -> Option<Caller> {
        if let Some(issued) = self.credentials.stored.lock().issued.get(Digest::of(token).as_str())
        {
            return Some(Caller::Agent(issued.thread.clone()));
        }
        if let Some(Rights::Thread(thread)) = self.fleet.current().rights_of(token) {
            return Some(Caller::Agent(thread));
        }
        let (id, _) = token.split_once('.')?;
        let record = self.database.read(|records| records.box_if_any(id)).ok()??;
        let expected = self.credentials.key_of(&record.label)?.as_credential(record.id());
        let is_good = record.state != BoxState::Released && is_same(token, &expected);
        record.label.owner.thread().filter(|_| is_good).cloned().map(Caller::InBox)
    }

    /// Resolves when the credential is revoked, so that what it has open can be ended.
    pub(crate) async fn when_revoked(&self, pass: &Pass) {
        loop {
            let revoked = self.credentials.revoked.notified();
            let is_void = |token: &str| {
                self.fleet.current().rights_of(token).is_none() && self.caller_of(token).is_none()
            };
            if pass.token.as_deref().is_some_and(is_void) {
                return;
            }
            revoked.await;
        }
    }

    pub async fn issue_credential(&self, call: IssueCredential) -> Result<IssuedCredential> {
        let id = CredentialId::random(&mut *self.rng.lock());
        let credential = format!("{id}.{}", secret());
        let view = CredentialView { id, thread: call.thread, issued_at: self.now().timestamp() };
        let digest = Digest::of(&credential).as_str().to_owned();
        self.credentials.update(|stored| stored.issued.insert(digest, view.clone()))?;
        Ok(IssuedCredential { view, credential })
    }

    pub async fn list_credentials(&self, _: ListCredentials) -> Result<Vec<CredentialView>> {
        let mut views: Vec<_> = self.credentials.stored.lock().issued.values().cloned().collect();
        views.sort_by_key(|view| view.issued_at);
        Ok(views)
    }

    pub async fn revoke_credentials(&self, call: RevokeCredentials) -> Result<Vec<CredentialView>> {
        let is_meant = |view: &CredentialView| match &call {
            RevokeCredentials::Id(id) => view.id == *id,
            RevokeCredentials::Thread(thread) => view.thread == *thread,
        };
        let revoked: Vec<_> = self.credentials.update(|stored| {
            let revoked: Vec<_> = stored
                .issued
                .extract_if(.., |_, view| is_meant(view))
                .map(|(_, view)| view)
                .collect();
            // Whoever held one could read the keys in the thread's boxes.
            let thread = match &call {
                RevokeCredentials::Thread(thread) => Some(thread),
                RevokeCredentials::Id(_) => revoked.first().map(|view| &view.thread),
            };
            if let Some(thread) = thread {
                *stored.revocations.entry(thread.clone()).or_default() += 1;
            }
            revoked
        })?;
        if let RevokeCredentials::Thread(thread) = &call {
            self.fleet.update(|fleet| {
                fleet.revoke_remotes_of(thread);
                Ok(())
            })?;
        }
        self.credentials.revoked.notify_waiters();
        match call {
            RevokeCredentials::Id(id) if revoked.is_empty() => Err(Failure::not_found(
                format!("there is no credential {id}"),
                "See them with `bb-box credential list`.",
            )
            .into()),
            _ => Ok(revoked),
        }
    }
}
