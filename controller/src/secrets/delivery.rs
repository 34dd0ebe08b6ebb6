//! Gets secrets into boxes, through a session: a command would be journalled on both sides.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bb_box_protocol::api::{BoxState, SecretScope};
use bb_box_protocol::wire::command::{Command, Done, Outcome};
use bb_box_protocol::wire::pump::{no_controls, pump};
use bb_box_protocol::wire::session::Session;
use futures_util::future::join_all;
use tokio::io::{empty, sink};

use super::store::reaches;
use crate::Controller;
use crate::records::BoxRecord;

const PATIENCE: Duration = Duration::from_secs(30);

impl Controller {
    /// `may_have_others` is false at a start: a box that resumes forgets its old ones itself.
    async fn place_secrets(&self, record: &BoxRecord, may_have_others: bool) -> Result<()> {
        let mut placed = (!may_have_others).then(Default::default);
        // Again if they changed meanwhile, or a slow delivery would undo a later one.
        loop {
            let values = self.secrets.of_box(record);
            if placed.as_ref() == Some(&values) {
                return Ok(());
            }
            let placing = async {
                let session = Session::PlaceSecrets(values.clone());
                let host = self.hosts.reach(&record.host).await?;
                let stream = host.open(&record.backend, record.id(), session).await?;
                pump(stream, empty(), sink(), sink(), no_controls()).await
            };
            let status = tokio::time::timeout(PATIENCE, placing).await;
            ensure!(status.context("the box did not answer")?? == 0, "the box refused them");
            placed = Some(values);
        }
    }

    /// Returns a note for each running box that was not reached.
    pub(super) async fn spread_secrets(&self, scope: &SecretScope) -> Result<Vec<String>> {
        let mut boxes = self.database.read(|records| records.live_boxes())?;
        boxes.retain(|record| {
            !matches!(record.state, BoxState::Stopped | BoxState::Gone) && reaches(scope, record)
        });
        let place = async |record: &BoxRecord| {
            let error = self.place_secrets(record, true).await.err()?;
            let name = &record.label.name;
            // Any other box gets them as it starts.
            (record.state == BoxState::Ready)
                .then(|| format!("{name} has the change only from its next start: {error:#}."))
        };
        Ok(join_all(boxes.iter().map(place)).await.into_iter().flatten().collect())
    }

    /// A box gets its secrets before its start is recorded, and its own go when it does.
    pub(crate) async fn tend_secrets(&self, command: &Command, outcome: &mut Outcome) {
        match (command, outcome) {
            (Command::Start { label, admission: Some(_), .. }, Ok(Done::Started(boot)))
                if boot.identity.status.boot.lets_box_run() =>
            {
                let placing = async {
                    let record = self.database.read(|records| records.get_box(&label.id))?;
                    self.place_secrets(&record, false).await
                };
                let error = placing.await.err();
                boot.warnings
                    .extend(error.map(|error| format!("It lacks its secrets: {error:#}.")));
            }
            (Command::Destroy { id }, Ok(_)) => {
                let is_its = |scope: &SecretScope| matches!(scope, SecretScope::Box { id: own, .. } if own == id);
                let dropped = self.secrets.update(|entries| {
                    entries.retain(|entry| !is_its(&entry.view.scope));
                    Ok(())
                });
                dropped
                    .unwrap_or_else(|error| tracing::warn!("the secrets of {id} stay: {error:#}"));
            }
            _ => {}
        }
    }
}
