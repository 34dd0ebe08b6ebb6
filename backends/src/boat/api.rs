//! The calls that the backend makes. The API changes often, so answers may hold more than this, and
//! states that are not known here.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use reqwest::Method;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::client::Client;
use super::limits::{Allowance, Limits};

pub type Labels = BTreeMap<String, String>;

#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Sandbox {
    pub id: String,
    pub state: State,
    pub name: Option<String>,
    pub error: Option<String>,
    pub labels: Option<Labels>,
    pub r#type: Option<String>,
    ip: Option<String>,
    pub hydrated: Option<bool>,
    pub stopped_at: Option<Timestamp>,
    pub data_expired_at: Option<String>,
    pub stop: Option<Stop>,
    last_reboot: Option<Value>,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    #[serde(alias = "idle", alias = "running")]
    Ready,
    Archiving,
    Archived,
    #[serde(alias = "cancelled")]
    Error,
    /// On its way up, or in a state that is new.
    #[serde(other)]
    Other,
}

#[derive(Clone, Deserialize)]
pub struct Stop {
    id: String,
    pub status: String,
    pub error: Option<String>,
}

impl Sandbox {
    pub fn address(&self) -> Option<IpAddr> {
        self.ip.as_ref()?.parse().ok()
    }

    pub fn is_stopping(&self) -> bool {
        self.stop.as_ref().is_some_and(|stop| ["pending", "failing"].contains(&&*stop.status))
    }

    /// Changes at each stop and reboot.
    pub fn mark(&self) -> String {
        let reboot = self.last_reboot.as_ref().and_then(|reboot| reboot["at"].as_str());
        format!("{} {}", self.stop.as_ref().map_or("", |stop| &stop.id), reboot.unwrap_or_default())
    }
}

/// How long a sandbox runs before boat.dev stops it. `None` is sent as null, which means for ever:
/// left out, it would mean one hour.
pub type Lifetime = Option<u32>;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct NewSandbox<'a> {
    pub name: &'a str,
    pub r#type: &'a str,
    pub ttl_seconds: Lifetime,
    pub labels: Labels,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub from: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SshAccess {
    pub machine_ip: Option<String>,
    pub ssh_user: Option<String>,
    pub ssh_endpoint: Option<String>,
    pub host_key: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Saved {
    pub name: String,
    pub status: String,
    pub error: Option<String>,
    pub size_bytes: Option<u64>,
}

#[derive(Deserialize)]
pub struct SavedList {
    pub snapshots: Vec<Saved>,
    pub allowance: Option<Allowance>,
}

#[derive(Deserialize)]
struct One<T> {
    #[serde(alias = "sandbox", alias = "snapshot")]
    found: T,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Page {
    sandboxes: Vec<Sandbox>,
    page_info: Option<PageInfo>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct PageInfo {
    has_more: bool,
    next_cursor: Option<String>,
}

const SANDBOXES: &str = "sandboxes";
const SAVED: &str = "saved-snapshots";

/// Without its own, a sandbox inherits its source's, and would take itself for that box.
fn environment(identity: &str) -> Value {
    json!({ "BBBOX_IDENTITY": identity })
}

impl Client {
    pub async fn limits(&self) -> Result<Limits> {
        self.send(self.request(Method::GET, &["limits"])).await
    }

    pub async fn sandboxes(&self, filter: (&str, &str)) -> Result<Vec<Sandbox>> {
        let (mut all, mut cursor, mut seen) = (Vec::new(), None, BTreeSet::new());
        loop {
            let request =
                self.request(Method::GET, &[SANDBOXES]).query(&[filter, ("limit", "200")]);
            let page: Page =
                self.send(request.query(cursor.map(|at| ("cursor", at)).as_slice())).await?;
            all.extend(page.sandboxes);
            let Some(more) = page.page_info.filter(|info| info.has_more) else { return Ok(all) };
            let next: String =
                more.next_cursor.context("boat.dev's list of sandboxes breaks off")?;
            ensure!(seen.insert(next.clone()), "boat.dev's list of sandboxes does not end");
            cursor = Some(next);
        }
    }

    pub async fn sandbox(&self, id: &str) -> Result<Sandbox> {
        Ok(self.send::<One<_>>(self.request(Method::GET, &[SANDBOXES, id])).await?.found)
    }

    /// The name is also the idempotency key, so a repeat finds the same sandbox.
    pub async fn create(&self, new: &NewSandbox<'_>, identity: &str) -> Result<Sandbox> {
        let mut body = serde_json::to_value(new)?;
        // `noEnv` keeps the account's secrets out. Alone, it also deletes the box's own credentials.
        (body["env"], body["noEnv"]) = (environment(identity), true.into());
        // An organization may share a `noEnv` sandbox with all of its members, unless told not to.
        body["visibility"] = "private".into();
        if new.from.is_some() {
            body["keepFiles"] = true.into();
        }
        let request = self.request(Method::POST, &[SANDBOXES]).header("idempotency-key", new.name);
        Ok(self.send::<One<_>>(request.json(&body)).await?.found)
    }

    pub async fn set_lifetime(&self, id: &str, lifetime: Lifetime) -> Result<()> {
        self.change(id, json!({ "ttlSeconds": lifetime })).await.map(drop)
    }

    pub async fn set_labels(&self, id: &str, labels: &Labels) -> Result<Sandbox> {
        self.change(id, json!({ "labels": labels })).await
    }

    async fn change(&self, id: &str, body: Value) -> Result<Sandbox> {
        Ok(self
            .send::<One<_>>(self.request(Method::PATCH, &[SANDBOXES, id]).json(&body))
            .await?
            .found)
    }

    /// Never forced, which would lose the writes since boat.dev last saved the disk.
    pub async fn stop(&self, id: &str) -> Result<()> {
        let request = self.request(Method::POST, &[SANDBOXES, id, "stop"]).json(&json!({}));
        self.send::<IgnoredAny>(request).await.map(drop)
    }

    /// Each resume uses a start.
    pub async fn resume(
        &self,
        id: &str,
        r#type: &str,
        lifetime: Lifetime,
        identity: &str,
    ) -> Result<()> {
        let body = json!({ "type": r#type, "ttlSeconds": lifetime, "env": environment(identity) });
        let has_resumed = || async {
            let now = self.sandbox(id).await?;
            Ok(matches!(now.state, State::Ready | State::Other) && !now.is_stopping())
        };
        let request = self.request(Method::POST, &[SANDBOXES, id, "resume"]).json(&body);
        self.send_once(request, has_resumed).await
    }

    /// The sandbox is gone for good once this is accepted. Only its erasure takes longer.
    pub async fn delete(&self, id: &str) -> Result<()> {
        let request =
            self.request(Method::DELETE, &[SANDBOXES, id]).header("x-ascii-confirm-delete", id);
        self.send_if_present::<IgnoredAny>(request).await.map(drop)
    }

    pub async fn add_ssh_key(&self, id: &str, public_key: &str) -> Result<SshAccess> {
        let request = self.request(Method::POST, &[SANDBOXES, id, "sshkey"]);
        self.send(request.json(&json!({ "key": public_key }))).await
    }

    pub async fn all_saved(&self, prefix: &str) -> Result<SavedList> {
        self.send(self.request(Method::GET, &[SAVED]).query(&[("namePrefix", prefix)])).await
    }

    pub async fn saved(&self, name: &str) -> Result<Option<Saved>> {
        let answer =
            self.send_if_present::<One<_>>(self.request(Method::GET, &[SAVED, name])).await;
        Ok(answer?.map(|one| one.found))
    }

    /// A save under a name that exists overwrites it, so a lost answer is never simply repeated.
    pub async fn save(&self, id: &str, name: &str) -> Result<()> {
        let body = json!({ "sandboxId": id, "name": name });
        let is_there = || async { Ok(self.saved(name).await?.is_some()) };
        self.send_once(self.request(Method::POST, &[SAVED]).json(&body), is_there).await
    }

    pub async fn delete_saved(&self, name: &str) -> Result<()> {
        self.send_if_present::<IgnoredAny>(self.request(Method::DELETE, &[SAVED, name]))
            .await
            .map(drop)
    }
}
