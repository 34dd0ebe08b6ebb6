//! Which sandboxes are this install's, and making and deleting them.
//!
//! A sandbox made from a saved snapshot may come without labels, so its name says whose it is. The
//! box's label is noted on the host once the sandbox is whole. The sandbox's own labels hold a copy,
//! by which it is found if the notes are lost or it is renamed.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use async_trait::async_trait;
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use bb_box_protocol::host::stored;
use bb_box_protocol::model::{BoxId, BoxLabel, Failure, Size};
use bb_box_protocol::wire::command::Source;

use super::Boat;
use super::api::{Labels, NewSandbox, Sandbox};
use super::client::Client;
use super::limits::MACHINES;
use super::upkeep::refresh_note;
use crate::Progress;
use crate::inside::Inside;
use crate::replace::{self, Found, GuestName, Replaceable};

const OWNER: &str = "bb-box.owner";
const GUEST: &str = "bb-box.guest";
const LABEL_PART: &str = "bb-box.label.";
const LABEL_VALUE_LIMIT: usize = 256;

/// A sandbox that is never finished stops costing after this long.
const UNFINISHED_LIFETIME: u32 = 60 * 60;

pub struct Held {
    pub sandbox: Sandbox,
    /// `None` until it is whole.
    pub label: Option<Result<BoxLabel>>,
}

pub fn machine_for(size: Size) -> Result<&'static str> {
    let found = MACHINES.iter().find(|(_, machine)| size.within(*machine) == size);
    Ok(found.with_context(|| format!("boat.dev has no machine with {size}"))?.0)
}

fn label_in(labels: &Labels) -> Option<Result<BoxLabel>> {
    let parts = (0..).map_while(|number| labels.get(&format!("{LABEL_PART}{number}")));
    let text: String = parts.map(String::as_str).collect();
    (!text.is_empty()).then(|| stored::decode(BASE64_URL_SAFE_NO_PAD.decode(text)?))
}

impl Boat {
    pub(super) async fn all_guests(&self, client: &Client) -> Result<Vec<Found<Held>>> {
        let owned = format!("{OWNER}={}", self.prefix);
        let (named, labelled) = tokio::try_join!(
            client.sandboxes(("namePrefix", &self.prefix)),
            client.sandboxes(("label", &owned))
        )?;
        let mut guests = BTreeMap::new();
        // The labelled last, so that one of them wins over a copy that only has its name.
        for sandbox in named.into_iter().chain(labelled) {
            let labels = sandbox.labels.clone().unwrap_or_default();
            let by_label = labels.get(GUEST).filter(|_| labels.get(OWNER) == Some(&self.prefix));
            let by_name = sandbox.name.as_ref().and_then(|name| name.strip_prefix(&self.prefix));
            let Some(Ok(name)) =
                by_label.map(String::as_str).or(by_name).map(str::parse::<GuestName>)
            else {
                continue;
            };
            let noted = self.guests.of_guest(&name).map(|note| note.label).transpose();
            let label = noted.or_else(|| label_in(&labels));
            let found = Found { name, complete: label.is_some(), guest: Held { sandbox, label } };
            guests.insert(found.name.to_string(), found);
        }
        Ok(guests.into_values().collect())
    }

    pub(super) async fn guest(&self, id: &BoxId) -> Result<Found<Held>> {
        let gone =
            || Failure::not_found("boat.dev has no sandbox of the box", "Run `bb-box sweep`.");
        Ok(replace::current(self, id).await?.ok_or_else(gone)?)
    }

    fn own_labels(&self, name: &GuestName) -> Labels {
        [(OWNER.to_owned(), self.prefix.clone()), (GUEST.to_owned(), name.to_string())].into()
    }

    pub(super) async fn write_label(
        &self,
        name: &GuestName,
        sandbox: &Sandbox,
        label: &BoxLabel,
    ) -> Result<()> {
        // They are replaced as a whole, and a person may have added some.
        let before = sandbox.labels.clone().unwrap_or_default();
        let mut labels = before.clone();
        labels.retain(|key, _| !key.starts_with(LABEL_PART));
        labels.extend(self.own_labels(name));
        let text = BASE64_URL_SAFE_NO_PAD.encode(stored::encode(label)?);
        for (number, part) in text.as_bytes().chunks(LABEL_VALUE_LIMIT).enumerate() {
            labels.insert(format!("{LABEL_PART}{number}"), str::from_utf8(part)?.to_owned());
        }
        if labels != before
            && self.client.set_labels(&sandbox.id, &labels).await?.labels != Some(labels)
        {
            tracing::warn!("boat.dev did not keep the labels of {}", sandbox.id);
        }
        self.guests.change_guest(name, |note| note.label = Some(label.clone())).await
    }
}

#[async_trait]
impl Replaceable for Boat {
    type Guest = Held;

    async fn guests_of(&self, id: &BoxId) -> Result<Vec<Found<Held>>> {
        let mut guests = self.all_guests(&self.client).await?;
        guests.retain(|found| found.name.id == *id);
        Ok(guests)
    }

    async fn make(
        &self,
        name: &GuestName,
        label: &BoxLabel,
        source: &Source,
        progress: &Progress,
    ) -> Result<()> {
        let from = match source {
            Source::StandardImage => None,
            Source::Snapshot(id) => Some(self.saved_name(id)),
        };
        let new = NewSandbox {
            name: &format!("{}{name}", self.prefix),
            r#type: machine_for(label.size)?,
            ttl_seconds: Some(UNFINISHED_LIFETIME),
            labels: self.own_labels(name),
            from,
        };
        progress.send_replace("Waiting for a machine at boat.dev".to_owned());
        // An idempotency key lasts a day, and an interruption may last longer.
        let earlier = self.guests_of(&name.id).await?.into_iter().find(|found| found.name == *name);
        let sandbox = match earlier {
            Some(found) => found.guest.sandbox,
            None => self.client.create(&new, label.id.as_str()).await?,
        };
        let sandbox = self.bring_up(sandbox, label, new.ttl_seconds).await?;
        if new.from.is_none() {
            let route = self.connect(name, &sandbox).await?;
            Inside::new(&self.program, &route.exec()).add_box_user().await?;
        }
        self.write_label(name, &sandbox, label).await
    }

    async fn remove(&self, found: &Found<Held>) -> Result<()> {
        self.disconnect(&found.name).await;
        self.client.delete(&found.guest.sandbox.id).await?;
        self.guests.remove(refresh_note(&found.name))?;
        self.guests.remove(&found.name)
    }
}
