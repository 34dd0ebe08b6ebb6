//! Looks for what needs the person, and says how to fix each finding. It changes nothing.

mod host;

use std::os::unix::fs::PermissionsExt;

use anyhow::Result;
use bb_box_protocol::api::{BoxState, CheckStatus, Examine, Finding, ShowConfig, SnapshotState};
use bb_box_protocol::host::database;
use bb_box_protocol::model::Failure;
use futures_util::future::try_join_all;

use crate::Controller;
use crate::records::{BoxRecord, SnapshotRecord};
use crate::rules;

/// A keep that ends within this many days is pointed out.
const KEEP_NOTICE_DAYS: u32 = 7;

const IMAGES_DEADLINE: std::time::Duration = std::time::Duration::from_secs(10);

const RESET_NOTICE: jiff::SignedDuration = jiff::SignedDuration::from_hours(7 * 24);

/// A check's ID and name.
#[derive(Clone, Copy)]
struct Check(&'static str, &'static str);

impl Check {
    fn says(self, status: CheckStatus, detail: impl Into<String>, fix: Option<String>) -> Finding {
        Finding {
            id: self.0.to_owned(),
            name: self.1.to_owned(),
            status,
            detail: detail.into(),
            fix,
            host: None,
        }
    }

    /// One finding for each problem, given with its fix, or else one that says all is well.
    fn lists(
        self,
        status: CheckStatus,
        problems: impl IntoIterator<Item = (String, String)>,
        otherwise: impl Into<String>,
    ) -> Vec<Finding> {
        let findings: Vec<_> = problems
            .into_iter()
            .map(|(detail, fix)| self.says(status, detail, Some(fix)))
            .collect();
        if findings.is_empty() {
            vec![self.says(CheckStatus::Ok, otherwise, None)]
        } else {
            findings
        }
    }
}

fn problem_of(failure: Failure) -> (String, String) {
    (failure.message, failure.next)
}

impl Controller {
    pub async fn examine(&self, call: Examine) -> Result<Vec<Finding>> {
        if let Some(name) = &call.host {
            self.require_known(name)?;
            return self.examine_host(name).await;
        }
        let hosts = self.known_hosts()?;
        let of_hosts = try_join_all(hosts.iter().map(|name| self.examine_host(name)));
        // A host that is slow to answer is a finding of its own.
        let of_images = tokio::time::timeout(IMAGES_DEADLINE, self.examine_images());
        let (of_hosts, of_images) = tokio::join!(of_hosts, of_images);
        let (of_hosts, of_images) = (of_hosts?, of_images.unwrap_or(Ok(Vec::new()))?);
        Ok([self.examine_home()?, of_hosts.concat(), of_images, self.examine_records().await?]
            .concat())
    }

    async fn examine_records(&self) -> Result<Vec<Finding>> {
        let boxes = self.database.read(|records| records.all_boxes())?;
        let live = || boxes.iter().filter(|record| record.state != BoxState::Released);
        let mut findings = Vec::new();
        findings.extend(Check("boxes", "Boxes").lists(
            CheckStatus::Warn,
            live().filter_map(box_problem),
            format!("{} in all, none failed.", live().count()),
        ));

        let short = self
            .show_config(ShowConfig {})
            .await?
            .kinds
            .into_iter()
            .filter(|kind| kind.spares_ready < kind.spares)
            .map(|kind| {
                let detail = format!(
                    "{} has {} of its {} spares ready.",
                    kind.id, kind.spares_ready, kind.spares
                );
                (
                    detail,
                    "Run `bb-box sweep`. If that makes none, `bb-box acquire` says why.".to_owned(),
                )
            });
        findings.extend(Check("spares", "Spares").lists(
            CheckStatus::Warn,
            short,
            "No spare is missing.",
        ));

        let soon = rules::days_after(rules::utc_day(self.now().timestamp()), KEEP_NOTICE_DAYS);
        let mut problems = Vec::new();
        // Box by box, so that other calls get the records in between.
        for source in boxes.iter().filter(|source| !source.is_for_build()) {
            let own = self.database.read(|records| records.snapshots_of(source.id()))?;
            problems.extend(own.iter().filter_map(|one| snapshot_problem(source, one, soon)));
        }
        findings.extend(Check("snapshot-records", "Snapshot records").lists(
            CheckStatus::Warn,
            problems,
            "No snapshot needs you.",
        ));

        let is_recent =
            |time: &jiff::Timestamp| self.now().timestamp().duration_since(*time) < RESET_NOTICE;
        let resets = live().filter_map(|record| {
            let mut detail = format!("{} took itself for a copy on {}, and has a new identity.", record.label.name, rules::in_words(record.reset_at.filter(is_recent)?, &self.now()));
            detail.extend(record.in_bb.threads.iter().map(|on| format!(" The thread {} runs on it.", on.thread)));
            Some((detail, format!("Read why with `bb-box run {} 'cat /var/lib/bb-box/identity-resets'`, and update its SSH host key where you saved it.", record.argument())))
        });
        if live().any(|record| record.in_bb.machine.is_some()) {
            let waiting = live().filter(|record| record.in_bb.removal_waits).map(|record| {
                let detail = format!(
                    "BB is removing the machine of {}, which is released when it answers.",
                    record.label.name
                );
                (detail, format!("To keep the box, run `bb-box forget {}`.", record.argument()))
            });
            let unread = self
                .bb_threads
                .require_fresh()
                .err()
                .map(|failure| (failure.message, failure.next));
            let problems = unread.into_iter().chain(waiting);
            findings.extend(Check("bb-plugin", "BB plugin").lists(
                CheckStatus::Warn,
                problems,
                "It reports.",
            ));
        }
        findings.extend(Check("identity-resets", "Identity resets").lists(
            CheckStatus::Warn,
            resets,
            "No box of your own has reset this week.",
        ));
        Ok(findings)
    }

    fn examine_home(&self) -> Result<Vec<Finding>> {
        let path = self.home.database();
        let deleted = (!path.exists()).then(|| {
            (
                format!("{} was deleted while in use.", path.display()),
                "Run `bb-box down`, then `bb-box up`, which rebuilds it.".to_owned(),
            )
        });
        let set_aside = database::damaged_files(&path)?.into_iter().min().map(|file| {
            let detail = format!("A damaged database was set aside as {}. Its boxes and snapshots were rebuilt; its logs were not.", file.display());
            (detail, format!("Check the disk, then delete {}.damaged-*.", path.display()))
        });
        let secrets =
            std::fs::read_dir(self.home.controller())?.flatten().map(|entry| entry.path());
        let exposed = secrets.filter(|file| {
            file.metadata().is_ok_and(|metadata| metadata.permissions().mode() & 0o077 != 0)
        });
        let exposed = exposed.map(|file| {
            (
                format!("{} is open to other users.", file.display()),
                "Give it mode 0600 with chmod.".to_owned(),
            )
        });
        let listens = match &self.fleet.current().outside {
            Some(outside) => format!("It listens on {} for other machines.", outside.bind),
            None => "It listens on loopback only.".to_owned(),
        };
        Ok([
            Check("listen", "Controller").lists(
                CheckStatus::Fail,
                self.outside.problem().map(problem_of),
                listens,
            ),
            Check("records", "Records").lists(
                CheckStatus::Warn,
                deleted.into_iter().chain(set_aside),
                "The database is in order.",
            ),
            Check("credentials", "Credentials").lists(
                CheckStatus::Fail,
                exposed,
                "Only you can read the keys.",
            ),
        ]
        .concat())
    }
}

fn box_problem(record: &BoxRecord) -> Option<(String, String)> {
    let (name, argument) = (&record.label.name, record.argument());
    match record.state {
        BoxState::Failed => Some((
            format!("{name} has failed: {}.", record.problem.as_deref().unwrap_or_default()),
            format!("Run `bb-box start {argument}`, or restore a snapshot of it."),
        )),
        BoxState::Gone => Some((
            format!("{name} was deleted from outside BB Box."),
            format!("Fork a snapshot of it if you need one, then run `bb-box release {argument}`."),
        )),
        _ => None,
    }
}

fn snapshot_problem(
    source: &BoxRecord,
    snapshot: &SnapshotRecord,
    soon: jiff::civil::Date,
) -> Option<(String, String)> {
    let (what, command) = match (snapshot.state, snapshot.label.kept_until) {
        (SnapshotState::Failed, _) => ("was never taken".to_owned(), "delete"),
        (SnapshotState::Incomplete, _) => ("is incomplete".to_owned(), "delete"),
        (SnapshotState::Lost, _) => ("is no longer on its host".to_owned(), "delete"),
        (SnapshotState::Ready, None)
            if source.state == BoxState::Released && !snapshot.label.was_brought() =>
        {
            ("was found on its host after its box had gone".to_owned(), "delete")
        }
        (SnapshotState::Ready, Some(last)) if last <= soon => {
            (format!("is deleted after {last}"), "keep")
        }
        _ => return None,
    };
    let purpose = if command == "keep" { "To keep it longer" } else { "To clear it away" };
    Some((
        format!("\"{}\" of {} {what}.", snapshot.label.name, source.label.name),
        format!("{purpose}, run `bb-box snapshot {command} {} {}`.", source.id(), snapshot.id()),
    ))
}
