//! The commands that look after the install as a whole.

use std::io::Write;
use std::path::PathBuf;

use anyhow::Result;
use bb_box_protocol::api::{self, CheckStatus, Examine, Finding, LogEntry, ReadEvents};
use bb_box_protocol::host::home::write_private;
use bb_box_protocol::model::{Failure, FailureKind, HostName, Printable, ThreadName};

use crate::client::Client;
use crate::ui::{self, Ui};

#[derive(clap::Args)]
pub struct Doctor {
    /// Check only this host.
    #[arg(long)]
    host: Option<HostName>,
}

impl Doctor {
    pub async fn run(self, ui: &Ui, client: &Client) -> Result<u8> {
        let findings = match client.call(&Examine { host: self.host }).await.map_err(Failure::from)
        {
            Ok(findings) => findings,
            Err(failure) if failure.kind == FailureKind::NotFound => return Err(failure.into()),
            Err(Failure { message, next, .. }) => {
                vec![Finding::fail("controller", "Controller", message, next)]
            }
        };
        report(ui, &findings)
    }
}

fn report(ui: &Ui, findings: &[Finding]) -> Result<u8> {
    let rows = findings.iter().flat_map(|finding| {
        let name = finding
            .host
            .as_ref()
            .map_or_else(|| finding.name.clone(), |host| format!("{} ({host})", finding.name));
        let fix = finding
            .fix
            .iter()
            .map(|fix| vec![String::new(), String::new(), format!("Fix: {}", Printable(fix))]);
        [vec![finding.status.to_string(), name, Printable(&finding.detail).to_string()]]
            .into_iter()
            .chain(fix)
    });
    ui.result(&findings, || ui::table(&[], rows))?;
    Ok(findings.iter().any(|finding| finding.status == CheckStatus::Fail).into())
}

fn event_table(entries: &[LogEntry]) -> String {
    let row = |entry: &LogEntry| {
        vec![
            entry.number.to_string(),
            ui::when(entry.at),
            entry.r#box.to_string(),
            entry.event.clone(),
            Printable(&entry.text).to_string(),
        ]
    };
    ui::table(&[], entries.iter().map(row))
}

#[derive(clap::Args)]
pub struct Sweep {
    /// A thread that has ended. Its boxes are released, recorded or not. Its kept snapshots stay.
    #[arg(long, value_name = "THREAD")]
    ended: Vec<ThreadName>,
}

impl Sweep {
    pub async fn run(self, ui: &Ui, client: &Client) -> Result<u8> {
        let happened = client.call(&api::Sweep { ended: self.ended }).await?;
        ui.result(&happened, || {
            if happened.is_empty() {
                "The records agree with the hosts.".to_owned()
            } else {
                event_table(&happened)
            }
        })
    }
}

#[derive(clap::Args)]
pub struct Events {
    /// Start after this event's number, and not with the newest.
    #[arg(long, value_name = "NUMBER")]
    after: Option<u64>,
    /// How many to show.
    #[arg(long, default_value_t = 50, value_parser = clap::value_parser!(u32).range(1..=100_000))]
    limit: u32,
    /// Go on printing new ones. With --json, each is one line.
    #[arg(long, short)]
    follow: bool,
}

impl Events {
    pub async fn run(self, ui: &Ui, client: &Client) -> Result<u8> {
        let mut call = ReadEvents { after: self.after, limit: self.limit, wait: false };
        loop {
            let entries = client.call(&call).await?;
            if !self.follow {
                return ui.result(&entries, || event_table(&entries));
            }
            for entry in &entries {
                let line = if ui.json {
                    serde_json::to_string(entry)?
                } else {
                    event_table(std::slice::from_ref(entry))
                };
                if writeln!(std::io::stdout(), "{line}").is_err() {
                    return Ok(0);
                }
            }
            call = ReadEvents {
                after: entries.last().map(|entry| entry.number).or(call.after).or(Some(0)),
                wait: true,
                ..call
            };
        }
    }
}

#[derive(clap::Args)]
pub struct Backup {
    /// The tar file to write. It must not exist.
    file: PathBuf,
}

impl Backup {
    pub async fn run(self, ui: &Ui, client: &Client) -> Result<u8> {
        let file = std::path::absolute(self.file)?;
        if file.symlink_metadata().is_ok() {
            return Err(Failure::refused(
                format!("{} exists", file.display()),
                "Give the name of a new file.",
            )
            .into());
        }
        let archive = client.backup().await?;
        write_private(&file, &archive).map_err(|error| {
            Failure::failed(format!("{error:#}"), "Choose a folder that you can write to.")
        })?;
        let printed = ui.result(
            &serde_json::json!({ "file": file.to_string_lossy(), "sizeBytes": archive.len() }),
            || format!("Wrote {}.", file.display()),
        );
        ui.hint(
            "It holds the install's keys, so keep it private. It does not hold the boxes' disks.",
        );
        printed
    }
}
