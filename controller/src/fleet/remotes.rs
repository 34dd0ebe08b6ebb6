//! Credentials for other machines. Each has a name, so that it can be revoked alone.

use anyhow::Result;
use bb_box_protocol::api::{AddRemote, ListRemotes, NewRemote, RemoteView, RemoveRemote, Rights};
use bb_box_protocol::host::token::{self, Purpose};
use bb_box_protocol::model::{Digest, Failure, HostName, ThreadName};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Fleet;
use crate::Controller;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Remote {
    credential: Digest,
    rights: Rights,
    added_at: Timestamp,
}

impl Remote {
    fn view(&self, name: &HostName) -> RemoteView {
        RemoteView { name: name.clone(), rights: self.rights.clone(), added_at: self.added_at }
    }
}

impl Fleet {
    pub fn rights_of(&self, credential: &str) -> Option<Rights> {
        let digest = Digest::of(credential);
        let remote = self.remotes.values().find(|remote| remote.credential == digest);
        remote.map(|remote| remote.rights.clone())
    }

    pub fn revoke_remotes_of(&mut self, thread: &ThreadName) {
        self.remotes.retain(|_, remote| remote.rights != Rights::Thread(thread.clone()));
    }
}

impl Controller {
    pub async fn add_remote(&self, AddRemote { name, rights }: AddRemote) -> Result<NewRemote> {
        let (token, authority) = self.token_for(&name, &token::new_secret())?;
        let (credential, added_at) = (Digest::of(&token.secret), self.now().timestamp());
        self.fleet.update(|fleet| {
            let remote = Remote { credential, rights, added_at };
            let Some(_) = fleet.remotes.insert(name.clone(), remote) else { return Ok(()) };
            Err(Failure::refused(
                format!("there is already a remote named {name}"),
                format!("Choose another name, or run `bb-box remote remove {name}` first."),
            )
            .into())
        })?;
        Ok(NewRemote {
            token: token.to_text(Purpose::Login)?,
            address: token.controller,
            credential: token.secret,
            authority,
        })
    }

    pub async fn list_remotes(&self, _: ListRemotes) -> Result<Vec<RemoteView>> {
        Ok(self.fleet.current().remotes.iter().map(|(name, remote)| remote.view(name)).collect())
    }

    pub async fn remove_remote(&self, RemoveRemote { name }: RemoveRemote) -> Result<RemoteView> {
        let unknown = || {
            let message = format!("there is no remote {name}");
            Failure::not_found(message, "See them with `bb-box remote list`.")
        };
        let removed =
            self.fleet.update(|fleet| Ok(fleet.remotes.remove(&name).ok_or_else(unknown)?))?;
        self.credentials.revoked.notify_waiters();
        Ok(removed.view(&name))
    }
}
