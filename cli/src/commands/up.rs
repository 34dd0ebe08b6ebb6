use std::fs::File;
use std::io::Write;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result};
use bb_box_host_agent::program::{SettingsChange, StartOrder, check};
use bb_box_protocol::api::{BoxState, ClientFile, GetStatus, LOCAL_HOST, ListBoxes};
use bb_box_protocol::host::daemon::Daemon;
use bb_box_protocol::host::home::{Home, create_private_folder};
use bb_box_protocol::host::stored;
use bb_box_protocol::model::{Failure, Printable};
use serde_json::json;

use crate::client::Client;
use crate::ui::Ui;

#[derive(clap::Args)]
pub struct Up {
    #[command(flatten)]
    settings: SettingsChange,
}

impl Up {
    pub async fn run(self, ui: &Ui, client: &Client) -> Result<u8> {
        let (home, change) = (Home::from_environment()?, self.settings.resolved()?);
        // Before anything is made or sudo asks for a password. Later the agent checks for itself.
        if !home.agent().exists() {
            check(&change.clone().apply(None)?)?;
        }
        create_private_folder(home.path())?;
        let _one_at_a_time = lock(&home)?;

        let enrolment = || stored::load(&home.local_enrolment()).ok().flatten();
        let before = enrolment();
        if Daemon::Controller.pid(&home)?.is_none() {
            Daemon::Controller.spawn(&home)?;
        }
        let order = StartOrder {
            enrolment: enrolment().context("the controller wrote no enrolment")?,
            change,
        };
        let mut is_current = order.change.is_empty() && before.as_ref() == Some(&order.enrolment);
        let (status, agent_pid) = loop {
            if !is_current
                && let status @ 1.. = as_root(&home, &["start"], &serde_json::to_vec(&order)?)?
            {
                return Ok(status);
            }
            let pid = Daemon::Agent.pid(&home)?.map(|pid| pid.as_raw_pid().cast_unsigned());
            let call = GetStatus { wait_for_agent: pid };
            tokio::select! {
                biased;
                // One that was found running may have been on its way out.
                gone = until_agent_is_gone(&home), if is_current => is_current = gone.map(|()| false)?,
                status = client.call(&call) => break (status?, pid),
            }
        };
        let no_link = || {
            Failure::later(
                "the agent has not reached the controller",
                format!("Read {}.", Daemon::Agent.log_file(&home).display()),
            )
        };
        let agent = status
            .hosts
            .iter()
            .find(|host| host.name.as_str() == LOCAL_HOST && Some(host.agent_pid) == agent_pid)
            .ok_or_else(no_link)?;
        agent.problems.iter().for_each(|problem| {
            ui.note(format!("Note: {} {}", Printable(&format!("{problem}.")), problem.next))
        });
        let boxes = client.call(&ListBoxes { all: true, thread: None }).await?;
        for failed in boxes.iter().filter(|view| view.state == BoxState::Failed) {
            ui.note(format!(
                "Note: {} has failed: {}",
                failed.name,
                Printable(failed.problem.as_deref().unwrap_or_default())
            ));
        }
        let ClientFile { url, .. } =
            stored::load(&home.client_file())?.context("the controller wrote no address")?;
        let summary = json!({ "controllerPid": status.controller_pid, "agentPid": agent.agent_pid, "url": url });
        let printed =
            ui.result(&summary, || format!("BB Box is up, in {}.", home.path().display()));
        if boxes.is_empty() && agent.problems.is_empty() {
            ui.hint("Get a box with `bb-box acquire`.");
        }
        printed
    }
}

async fn until_agent_is_gone(home: &Home) -> Result<()> {
    while Daemon::Agent.pid(home)?.is_some() {
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    Ok(())
}

/// Keeps `up` and `down` in one home from crossing.
pub fn lock(home: &Home) -> Result<File> {
    let folder = File::open(home.path())
        .with_context(|| format!("cannot open {}", home.path().display()))?;
    folder.lock()?;
    Ok(folder)
}

/// Runs an action of the agent's program, through sudo unless this is root. The program prints its
/// own failure, so this returns its exit status.
pub fn as_root(home: &Home, action: &[&str], input: &[u8]) -> Result<u8> {
    let agent = Daemon::Agent.program()?;
    let is_root = rustix::process::geteuid().is_root();
    let mut command = Command::new(if is_root { agent.as_path() } else { "sudo".as_ref() });
    if !is_root {
        command
            .args(["--prompt", "BB Box's host agent needs root. Password for %u: ", "--"])
            .arg(&agent);
    }
    let no_sudo = |error| {
        Failure::refused(
            format!(
                "the agent needs root, and {:?} cannot be run: {error}",
                if is_root { agent.as_path() } else { "sudo".as_ref() }
            ),
            "Install sudo, or run this as root.",
        )
    };
    let mut child = command
        .arg("--home")
        .arg(home.path())
        .args(action)
        .stdin(Stdio::piped())
        .spawn()
        .map_err(no_sudo)?;
    // A sudo that refuses reads nothing, and says why itself.
    child.stdin.take().context("no pipe")?.write_all(input).ok();
    Ok(child.wait()?.code().and_then(|code| u8::try_from(code).ok()).unwrap_or(1))
}
