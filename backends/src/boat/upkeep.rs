//! What keeps a sandbox from being stopped or erased by boat.dev's clocks, and what the doctor says.

use anyhow::Result;
use bb_box_protocol::api::Finding;
use bb_box_protocol::model::{Failure, Starts};
use jiff::{SignedDuration, Timestamp};

use super::api::{Sandbox, State};
use super::sandboxes::{Held, machine_for};
use super::{Boat, READ_PATIENCE};
use crate::replace::{Found, GuestName};

/// boat.dev may erase a disk that has been stopped for 14 days.
const REFRESH_AFTER: SignedDuration = SignedDuration::from_hours(7 * 24);
const DOUBTFUL_AFTER: SignedDuration = SignedDuration::from_hours(8 * 24);
const REFRESH_SECONDS: u32 = 60;
const REFRESH_ENDS_WITHIN: SignedDuration = SignedDuration::from_mins(30);

fn has_been_stopped_for(sandbox: &Sandbox, time: SignedDuration) -> bool {
    sandbox.state == State::Archived
        && sandbox.stopped_at.is_some_and(|at| Timestamp::now().duration_since(at) > time)
}

/// Holds when a sandbox was last resumed only to have its disk saved anew.
pub fn refresh_note(name: &GuestName) -> String {
    format!("{name}.refresh")
}

impl Boat {
    /// Renews a running box's lifetime if it has one. A box that has long been stopped is resumed
    /// for a minute, after which boat.dev stops it by itself.
    pub(super) async fn tend(&self, found: &Found<Held>) -> Result<()> {
        let (client, sandbox) = (self.client.with_patience(READ_PATIENCE), &found.guest.sandbox);
        if self.is_admitted(found) && self.lifetime().is_some() {
            return client.set_lifetime(&sandbox.id, self.lifetime()).await;
        }
        if let Some(Ok(label)) = &found.guest.label
            && has_been_stopped_for(sandbox, REFRESH_AFTER)
            && sandbox.data_expired_at.is_none()
            && let Ok(_no_start) = self.power.try_write()
            && client.sandbox(&sandbox.id).await?.state == State::Archived
        {
            self.guests.put(refresh_note(&found.name), Timestamp::now()).await?;
            client
                .resume(
                    &sandbox.id,
                    machine_for(label.size)?,
                    Some(REFRESH_SECONDS),
                    label.id.as_str(),
                )
                .await?;
        }
        Ok(())
    }

    pub(super) fn is_being_refreshed(&self, found: &Found<Held>) -> bool {
        let began = self.guests.get(refresh_note(&found.name)).ok().flatten();
        began.is_some_and(|began| Timestamp::now().duration_since(began) < REFRESH_ENDS_WITHIN)
    }

    pub(super) async fn examine(&self) -> Result<Vec<Finding>> {
        let client = self.client.with_patience(READ_PATIENCE);
        let (limits, guests) =
            tokio::try_join!(self.read_limits(&client), self.all_guests(&client))?;
        let (id, name) = ("boat-account", "boat.dev account");
        let pay = "Look at the plan and the wallet in boat.dev's dashboard.";
        let starts = match limits.starts() {
            Starts::Counted { available, .. } => available.to_string(),
            Starts::Unlimited => "Any number of".to_owned(),
            Starts::Unread => "An unknown number of".to_owned(),
        };
        let count =
            |number: Option<u32>| number.map_or("?".to_owned(), |number| number.to_string());
        let (active, most) = (count(limits.active_sandboxes), count(limits.max_active_sandboxes));
        let usage = format!("{active} of {most} sandboxes run. {starts} starts can be had now.");
        let mut findings = vec![match limits.blocked() {
            Some(why) => Finding::fail(id, name, format!("It can start nothing: {why}."), pay),
            None if limits.is_trial() => Finding::warn(
                id,
                name,
                format!(
                    "The free trial has no snapshots, and stops a box two hours after BB Box last saw it. {usage}"
                ),
                pay,
            ),
            None => Finding::ok(id, name, usage),
        }];

        let (id, name) = ("boat-sandboxes", "boat.dev sandboxes");
        let problem = |found: &Found<Held>| {
            let (sandbox, r#box) = (&found.guest.sandbox, &found.name.id);
            let is_newer = |other: &Found<Held>| {
                other.complete
                    && other.name.id == *r#box
                    && other.name.generation > found.name.generation
            };
            let (what, fix) = if !found.complete || guests.iter().any(is_newer) {
                (
                    "is half made, or was replaced",
                    "Unless work on that box is under way, delete it in boat.dev's dashboard.",
                )
            } else if sandbox.data_expired_at.is_some() {
                (
                    "was stopped for so long that boat.dev erased its disk",
                    "Fork a snapshot of the box, or restore one with --no-undo.",
                )
            } else if has_been_stopped_for(sandbox, DOUBTFUL_AFTER) {
                ("may be erased 14 days after its stop", "Start the box, or take a snapshot of it.")
            } else {
                return None;
            };
            Some(Finding::warn(id, name, format!("{} of the box {box} {what}.", sandbox.id), fix))
        };
        findings.extend(guests.iter().filter_map(problem));
        if findings.len() == 1 {
            findings.push(Finding::ok(id, name, format!("{} in all, each a box.", guests.len())));
        }
        Ok(findings)
    }
}

pub fn unreachable(error: anyhow::Error) -> Vec<Finding> {
    let Failure { message, next, .. } = error.into();
    vec![Finding::fail("boat-account", "boat.dev account", message, next)]
}
