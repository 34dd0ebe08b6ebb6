//! The doctor's checks of one host.

use std::cmp::Ordering;
use std::time::Duration;

use anyhow::Result;
use bb_box_protocol::api::CheckStatus::{Fail, Skipped, Warn};
use bb_box_protocol::api::{CheckStatus, Finding};
use bb_box_protocol::model::{BackendId, Bytes, HostName};
use bb_box_protocol::wire::link::Vitals;
use futures_util::future::{join, join_all};
use jiff::{SignedDuration, Timestamp};

use super::{Check, problem_of};
use crate::Controller;
use crate::config::Config;
use crate::fleet::{CERTIFICATE_LIFE, Fleet, RENEW_AFTER};
use crate::hosts::Host;
use crate::rules::{self, Offer};
use crate::sagas::Saga;

const AGENT: Check = Check("agent", "Agent");
const SNAPSHOTS: Check = Check("snapshots", "Snapshots");

const BACKEND_DEADLINE: Duration = Duration::from_secs(20);
const SLOW_LINK: Duration = Duration::from_millis(250);
const MOST_SKEW: SignedDuration = SignedDuration::from_secs(5);
const LEAST_MEMORY_PERCENT: u64 = 5;
/// How long after it was due a renewal is missed.
const RENEWAL_SLACK: SignedDuration = SignedDuration::from_hours(48);

impl Controller {
    pub(super) async fn examine_host(&self, name: &HostName) -> Result<Vec<Finding>> {
        let (fleet, now) = (self.fleet.current(), || self.now().timestamp());
        let invited = fleet.hosts.get(name).and_then(|member| member.invited_until());
        let answer = async {
            let host = self.hosts.reach(name).await?;
            let (asked, vitals, answered) = (now(), host.vitals().await?, now());
            Ok((clock(vitals.now, asked, answered), vitals, host))
        };
        let mut findings = match invited {
            Some(until) if until > now() => {
                vec![AGENT.says(Skipped, "It has not joined yet.", None)]
            }
            Some(_) => {
                let fix =
                    format!("{} Or run `bb-box host remove {name}`.", fleet.how_to_join(name));
                vec![AGENT.says(Warn, "Its token expired before it joined.", Some(fix))]
            }
            None => match answer.await.map_err(problem_of) {
                Ok((clock, vitals, host)) => [
                    link(&host),
                    version(&host.hello.version, env!("CARGO_PKG_VERSION"), name),
                    clock,
                    certificate(&fleet, name, now()),
                    self.unfinished_work(name, Some(&vitals))?,
                    memory(&vitals),
                    self.examine_storage_and_backends(&host).await,
                ]
                .concat(),
                Err((why, fix)) => [
                    vec![AGENT.says(Fail, why, Some(fix))],
                    certificate(&fleet, name, now()),
                    self.unfinished_work(name, None)?,
                    vec![SNAPSHOTS.says(Skipped, "Its agent does not answer.", None)],
                ]
                .concat(),
            },
        };
        findings.iter_mut().for_each(|finding| finding.host = Some(name.clone()));
        Ok(findings)
    }

    /// `vitals` is `None` for a host that does not answer.
    fn unfinished_work(&self, name: &HostName, vitals: Option<&Vitals>) -> Result<Vec<Finding>> {
        let (mut problems, mut running) = (Vec::new(), 0);
        self.database.read(|records| {
            for operation in records.unfinished_operations()?.iter().filter(|it| it.host == *name) {
                let (subject, id) =
                    (records.get_box(operation.saga.subject())?.label.name, &operation.id);
                match &operation.pending.stuck {
                    Some(failure) => problems.push((
                        format!("{subject} is held: {failure} ({id})"),
                        "Mend the cause, then run `bb-box sweep`.".to_owned(),
                    )),
                    None if vitals.is_none() => problems.push((
                        format!(
                            "{subject} waits for the host {name}, at: {} ({id})",
                            operation.pending.progress
                        ),
                        self.hosts.why_away(name).next,
                    )),
                    None => running += 1,
                }
            }
            Ok(())
        })?;
        let detail = match running + vitals.map_or(0, |vitals| vitals.orphans) {
            0 => "Nothing is held up.".to_owned(),
            count => format!("Nothing is held up. Commands under way: {count}."),
        };
        Ok(Check("unfinished-work", "Unfinished work").lists(Fail, problems, detail))
    }

    async fn storage(&self, host: &Host, backend: &BackendId, config: &Config) -> Vec<Finding> {
        let offer = match Offer::of(host, backend).await {
            Ok(offer) => offer,
            Err(failure) => {
                return SNAPSHOTS.lists(Fail, [problem_of(failure.during(backend))], "");
            }
        };
        let room = offer.room;
        let metadata =
            room.metadata_percent.map(|percent| format!(", and {percent}% of its metadata"));
        let usage = format!(
            "{backend} uses {} of {}{}.",
            room.used,
            room.capacity,
            metadata.unwrap_or_default()
        );
        let usage = self.cost_of(&offer).ok().flatten().map_or(usage, |cost| cost.summary);
        [
            SNAPSHOTS.lists(
                Fail,
                rules::require_room(&offer, config, Bytes(0)).err().map(problem_of),
                usage,
            ),
            Check("backend", "Backend").lists(
                Warn,
                backend_limits(&offer, config),
                format!("{backend} restores, forks and limits disks."),
            ),
        ]
        .concat()
    }

    async fn examine_storage_and_backends(&self, host: &Host) -> Vec<Finding> {
        let config = self.config.current();
        let mut backends = host.backends();
        backends.retain(|(id, _)| config.has_backend(id));
        let storage = join_all(backends.iter().map(|(id, _)| self.storage(host, id, &config)));
        let own =
            tokio::time::timeout(BACKEND_DEADLINE, self.examine_backends(None, Some(&host.name)));
        let (storage, own) = join(storage, own).await;
        let own = own.unwrap_or_else(|_| {
            let detail = format!("They did not end within {} s.", BACKEND_DEADLINE.as_secs());
            let fix = "See that each backend's provider answers on the host.".to_owned();
            vec![Check("backend-checks", "Backends' checks").says(Fail, detail, Some(fix))]
        });
        let problems = host.last_sweep.lock().problems.clone();
        let sweep = Check("sweep", "Sweep").lists(
            Fail,
            problems.into_iter().map(problem_of),
            "The last one read every label.",
        );
        [sweep, storage.concat(), own].concat()
    }
}

fn link(host: &Host) -> Vec<Finding> {
    let (address, round_trip) = host.path().unzip();
    let round_trip = round_trip.unwrap_or_default();
    let from = address.map(|at| format!(" from {}", at.ip().to_canonical())).unwrap_or_default();
    let detail = format!("It answers{from}, with a round trip of {round_trip:.1?}.");
    let fix = "Each change takes two round trips or more. Look for load on either machine, or a slow network between them.";
    AGENT.lists(Warn, (round_trip > SLOW_LINK).then(|| (detail.clone(), fix.to_owned())), &detail)
}

fn version(agents: &str, own: &str, name: &HostName) -> Vec<Finding> {
    let numbers = |version: &str| -> Vec<u64> {
        version.split(['.', '-', '+']).map_while(|part| part.parse().ok()).collect()
    };
    let older = match numbers(agents).cmp(&numbers(own)) {
        _ if agents == own => None,
        Ordering::Greater => Some("the controller".to_owned()),
        _ => Some(format!("the host {name}")),
    };
    let problem = older.map(|older| {
        (
            format!("It runs {agents} and the controller {own}. They work together."),
            format!("Upgrade BB Box on {older}, and restart it there."),
        )
    });
    Check("version", "Version").lists(
        Warn,
        problem,
        format!("It runs {own}, as the controller does."),
    )
}

/// The host read its clock at some time between the question and the answer.
fn clock(hosts: Timestamp, asked: Timestamp, answered: Timestamp) -> Vec<Finding> {
    let (ahead, behind) = (hosts.duration_since(answered), asked.duration_since(hosts));
    let problem =
        [(ahead, "ahead of"), (behind, "behind")].into_iter().find(|(by, _)| *by > MOST_SKEW);
    let problem = problem.map(|(by, way)| {
        (
            format!("It is {} s {way} the controller's, and its boxes take their time from it.", by.as_secs()),
            "Have both machines set their time from the network, as with `timedatectl set-ntp true`.".to_owned(),
        )
    });
    Check("clock", "Clock").lists(Warn, problem, "It agrees with the controller's.")
}

fn certificate(fleet: &Fleet, name: &HostName, now: Timestamp) -> Vec<Finding> {
    let member = fleet.hosts.get(name);
    let dates =
        member.and_then(|member| member.certificate_expires_at().zip(member.can_renew_until()));
    let Some((expires, last_chance)) = dates else { return Vec::new() };
    let (day, last_day) = (rules::utc_day(expires), rules::utc_day(last_chance));
    let (status, detail, fix) = if last_chance <= now {
        (
            Fail,
            format!("It expired on {day}, too long ago to renew."),
            Some(fleet.how_to_join(name)),
        )
    } else if expires - CERTIFICATE_LIFE + RENEW_AFTER + RENEWAL_SLACK < now {
        let fix = format!(
            "Have its agent run before {last_day}, and it renews itself. If it runs, its log says why not."
        );
        (Warn, format!("Its last day is {day}, and it has not been renewed."), Some(fix))
    } else {
        (CheckStatus::Ok, format!("It lasts until {day}, and renews itself."), None)
    };
    vec![Check("certificate", "Certificate").says(status, detail, fix)]
}

fn memory(vitals: &Vitals) -> Vec<Finding> {
    let detail = format!("{} of {} is available.", vitals.available_memory, vitals.memory);
    let is_short = vitals.available_memory.0 < vitals.memory.0 / 100 * LEAST_MEMORY_PERCENT;
    let fix = "Stop or release boxes there, or run `bb-box host drain`.".to_owned();
    Check("memory", "Memory").lists(Warn, is_short.then(|| (detail.clone(), fix)), &detail)
}

fn backend_limits(offer: &Offer, config: &Config) -> Vec<(String, String)> {
    let (backend, abilities) = (&offer.backend, &offer.abilities);
    let problems = [
        abilities.restore.as_ref().err().map(|why| {
            (format!("{backend} cannot restore: {why}."), "Fork snapshots instead.".to_owned())
        }),
        abilities.disk_limit.as_ref().err().map(|why| {
            (
                format!("{backend} does not limit disks: {why}."),
                "If its storage has quotas, turn them on, then run `bb-box down` and `bb-box up`. Otherwise watch its free space.".to_owned(),
            )
        }),
        (!config.resets_identity_on(backend)).then(|| {
            (
                format!("New boxes on {backend} get no identity marker, so they cannot be forked."),
                "Run `bb-box option unset general.identityResetBackends`.".to_owned(),
            )
        }),
        rules::past_ceiling(offer, config, 0).map(|rate| {
            (
                format!("Snapshots on {backend} cost {rate}."),
                format!("Delete some, or raise general.snapshots.ceilings.{backend}."),
            )
        }),
    ];
    problems.into_iter().flatten().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slow_answer_is_not_taken_for_a_wrong_clock() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let says = |hosts| clock(at(hosts), at(100), at(130)).remove(0);
        assert!([95, 115, 135].iter().all(|hosts| says(*hosts).status == CheckStatus::Ok));
        assert!(says(94).detail.contains("6 s behind"));
        assert!(says(190).detail.contains("60 s ahead"));
    }

    #[test]
    fn the_older_side_is_the_one_to_upgrade() {
        let fix = |agents| version(agents, "0.9.0", &"elm".parse().unwrap()).remove(0).fix;
        assert_eq!(fix("0.9.0"), None);
        assert!(fix("0.10.0").unwrap().contains("the controller"));
        assert!(fix("0.8.12").unwrap().contains("the host elm"));
    }

    #[test]
    fn a_host_with_a_twentieth_of_its_memory_left_is_short_of_it() {
        let status = |gib| {
            let (memory, available_memory) = (Bytes::gib(100), Bytes::gib(gib));
            let vitals =
                Vitals { now: Timestamp::UNIX_EPOCH, memory, available_memory, orphans: 0 };
            super::memory(&vitals)[0].status
        };
        assert_eq!([4, 6].map(status), [Warn, CheckStatus::Ok]);
    }
}
