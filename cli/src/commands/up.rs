use std::fs::File;
use std::io::Write;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result};
use bb_box_host_agent::program::{SettingsChange, StartOrder, check, require_not_joined};
use bb_box_protocol::api::{BoxState, ClientFile, GetStatus, HostView, LOCAL_HOST, ListBoxes};
use bb_box_protocol::host::daemon::Daemon;
use bb_box_protocol::host::home::{Home, create_private_folder};
use bb_box_protocol::host::service::Service;
use bb_box_protocol::host::stored;
use bb_box_protocol::model::{Failure, Printable};
use serde_json::json;

use crate::client::Client;
use crate::ui::Ui;

#[derive(clap::Args, Default)]
pub struct Up {
    #[command(flatten)]
    settings: SettingsChange,
}

pub struct Started {
    controller_pid: u32,
    agent: HostView,
}

impl Up {
    /// The inner error is the exit status of a program that has printed its own failure.
    pub async fn start(self, client: &Client) -> Result<Result<Started, u8>> {
        client.require_own()?;
        let (home, change) = (Home::from_environment()?, self.settings.resolved()?);
        require_not_joined(&home)?;
        // Before anything is made or sudo asks for a password. Later the agent checks for itself.
        if !home.agent().exists() {
            check(&change.clone().apply(None)?)?;
        }
        create_private_folder(home.path())?;
        let _one_at_a_time = lock(&home)?;

        let enrolment = || stored::load(&home.local_enrolment()).ok().flatten();
        let before = enrolment();
        let enrolment = if client.service().is_some() {
            if let status @ 1.. = start_service(&home, client).await? {
                return Ok(Err(status));
            }
            None
        } else {
            if Daemon::Controller.pid(&home)?.is_none() {
                Daemon::Controller.spawn(&home)?;
            }
            Some(enrolment().context("the controller wrote no enrolment")?)
        };
        let order = StartOrder { enrolment, change };
        let mut is_current = order.change.is_empty() && before == order.enrolment;
        let (status, agent_pid) = loop {
            if !is_current
                && let status @ 1.. =
                    as_root(Daemon::Agent, &home, &["start"], &serde_json::to_vec(&order)?)?
            {
                return Ok(Err(status));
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
                format!("Read {}.", Service::of(Daemon::Agent, &status.install).log(&home)),
            )
        };
        let agent = status
            .hosts
            .iter()
            .find(|host| host.name.as_str() == LOCAL_HOST && Some(host.agent_pid) == agent_pid)
            .ok_or_else(no_link)?;
        Ok(Ok(Started { controller_pid: status.controller_pid, agent: agent.clone() }))
    }

    pub async fn run(self, ui: &Ui, client: &Client) -> Result<u8> {
        let Started { controller_pid, agent } = match self.start(client).await? {
            Ok(started) => started,
            Err(status) => return Ok(status),
        };
        let home = Home::from_environment()?;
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
        let url = match client.service() {
            Some(token) => format!("https://{}", token.controller),
            None => {
                stored::load::<ClientFile>(&home.client_file())?
                    .context("the controller wrote no address")?
                    .url
            }
        };
        let summary =
            json!({ "controllerPid": controller_pid, "agentPid": agent.agent_pid, "url": url });
        let printed =
            ui.result(&summary, || format!("BB Box is up, in {}.", home.path().display()));
        if boxes.is_empty() && agent.problems.is_empty() {
            ui.hint("Get a box with `bb-box acquire`.");
        }
        printed
    }
}

/// Starts the controller's service unless it answers, and waits until it does.
async fn start_service(home: &Home, client: &Client) -> Result<u8> {
    let call = GetStatus::default();
    if client.call(&call).await.is_ok() {
        return Ok(0);
    }
    if let status @ 1.. = as_root(Daemon::Controller, home, &["start"], &[])? {
        return Ok(status);
    }
    let silent = || {
        let next = "Read `sudo journalctl --unit 'bb-box-controller-*'`.";
        Failure::later("the controller's service does not answer", next).into()
    };
    client.call_across_restarts(&call).await?.map(|_| 0).ok_or_else(silent)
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

/// Runs an action of a daemon's program, through sudo unless this is root. The program prints its
/// own failure, so this returns its exit status.
pub fn as_root(daemon: Daemon, home: &Home, action: &[&str], input: &[u8]) -> Result<u8> {
    let program = daemon.program()?;
    // On a Mac, all runs as the user who owns Tart's VMs.
    let is_direct = cfg!(target_os = "macos") || rustix::process::geteuid().is_root();
    let mut command = Command::new(if is_direct { program.as_path() } else { "sudo".as_ref() });
    if !is_direct {
        command
            .args([
                "--prompt",
                "BB Box needs root for its host agent and services. Password for %u: ",
                "--",
            ])
            .arg(&program);
    }
    let no_sudo = |error| {
        Failure::refused(
            format!(
                "this needs root, and {:?} cannot be run: {error}",
                if is_direct { program.as_path() } else { "sudo".as_ref() }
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
