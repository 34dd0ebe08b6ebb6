use std::fs;

use anyhow::Result;
use bb_box_controller::has_other_hosts;
use bb_box_host_agent::program::require_not_joined;
use bb_box_protocol::api::{BoxView, LOCAL_HOST, ListBoxes, ListSnapshots, SnapshotView};
use bb_box_protocol::host::daemon::Daemon;
use bb_box_protocol::host::home::Home;
use bb_box_protocol::model::{Failure, HostName};
use serde::Serialize;
use serde_json::json;

use super::up::{as_root, lock};
use crate::client::Client;
use crate::ui::{self, Ui};

#[derive(clap::Args)]
pub struct Down {
    /// Also remove all of this home: its boxes, snapshots, pool, network and records. Without --yes,
    /// list what would go.
    #[arg(long)]
    purge: bool,
    /// Really purge.
    #[arg(long, requires = "purge")]
    yes: bool,
    /// Purge kept snapshots too.
    #[arg(long, requires = "purge")]
    delete_kept: bool,
    /// Purge although other hosts hold boxes or snapshots. Those stay there, out of reach for good.
    #[arg(long, requires = "purge")]
    abandon_hosts: bool,
}

#[derive(Default, Serialize)]
struct Contents {
    boxes: Vec<BoxView>,
    snapshots: Vec<SnapshotView>,
}

impl Down {
    pub async fn run(self, ui: &Ui, client: &Client) -> Result<u8> {
        client.require_own()?;
        let home = Home::from_environment()?;
        let is_a_home = [
            home.controller().join("install.json"),
            home.agent(),
            home.login_file(),
            Daemon::Controller.lock_file(&home),
        ]
        .iter()
        .any(|path| path.exists());
        if !is_a_home {
            return ui.result(&json!({ "purged": false }), || {
                format!("There is no BB Box in {}.", home.path().display())
            });
        }
        if self.purge {
            // Its records are on the controller's machine, so what would go cannot be listed here.
            require_not_joined(&home).map_err(|failure| Failure {
                next: "See its boxes with `bb-box list --all` on the controller. To delete them, run `bb-box-agent uninstall --purge` here.".to_owned(),
                ..failure
            })?;
        }
        let _one_at_a_time = lock(&home)?;
        if self.purge && self.needs_records(client, &home) {
            self.confirm(ui, &home, contents(client, &home).await.map_err(unlisted)?)?;
        }
        let action: &[&str] = match (self.purge, self.delete_kept) {
            (false, _) => &["stop"],
            (true, false) => &["uninstall", "--purge", "--yes"],
            (true, true) => &["uninstall", "--purge", "--yes", "--delete-kept"],
        };
        let is_service = client.service().is_some();
        let needs_root = is_service
            || if self.purge { home.agent().exists() } else { Daemon::Agent.pid(&home)?.is_some() };
        if needs_root && let status @ 1.. = as_root(Daemon::Agent, &home, action, &[])? {
            return Ok(status);
        }
        let action = if self.purge { "uninstall" } else { "stop" };
        if is_service && let status @ 1.. = as_root(Daemon::Controller, &home, &[action], &[])? {
            return Ok(status);
        }
        Daemon::Controller.stop(&home)?;
        if !self.purge {
            return ui.result(&json!({ "purged": false }), || {
                "BB Box is down. Its boxes keep running.".to_owned()
            });
        }
        remove_own_files(&home)?;
        ui.result(&json!({ "purged": true }), || format!("Purged {}.", home.path().display()))
    }

    /// Where it needs none, a home whose controller cannot start can still be purged.
    fn needs_records(&self, client: &Client, home: &Home) -> bool {
        let may_have_hosts = || client.service().is_some() || has_other_hosts(home).unwrap_or(true);
        !(self.yes && self.delete_kept) || !self.abandon_hosts && may_have_hosts()
    }

    fn confirm(&self, ui: &Ui, home: &Home, contents: Contents) -> Result<()> {
        if !self.abandon_hosts {
            require_none_elsewhere(&contents)?;
        }
        let kept =
            contents.snapshots.iter().filter(|snapshot| snapshot.kept_until.is_some()).count();
        if self.yes && (kept == 0 || self.delete_kept) {
            return Ok(());
        }
        ui.result(&contents, || {
            let boxes =
                contents.boxes.iter().map(|view| format!("\n  the box {}", ui::argument(view)));
            let snapshots = contents.snapshots.iter().map(|view| {
                let keep =
                    view.kept_until.map(|date| format!(", kept until {date}")).unwrap_or_default();
                format!("\n  the snapshot \"{}\" of {}{keep}", view.name, view.r#box)
            });
            format!(
                "A purge removes the network, the records and the pool of {}, with every box and snapshot in it.{}",
                home.path().display(),
                boxes.chain(snapshots).collect::<String>()
            )
        })?;
        let flags = if kept > 0 { "--yes --delete-kept" } else { "--yes" };
        let more = if self.abandon_hosts { " --abandon-hosts" } else { "" };
        Err(Failure::refused(
            "nothing was removed",
            format!("To remove all that for good, run `bb-box down --purge {flags}{more}`."),
        )
        .into())
    }
}

/// A purge reaches no other host, and deletes the keys without which their boxes cannot be used.
fn require_none_elsewhere(Contents { boxes, snapshots }: &Contents) -> Result<(), Failure> {
    let on = |what: String, host: &HostName| {
        (host.as_str() != LOCAL_HOST).then(|| format!("{what} on {host}"))
    };
    let boxes = boxes.iter().filter_map(|view| on(ui::argument(view), &view.host));
    let snapshots = snapshots.iter().filter(|view| view.box_released).filter_map(|view| {
        on(format!("the snapshot \"{}\" of {}", view.name, view.r#box), view.host.as_ref()?)
    });
    let elsewhere: Vec<_> = boxes.chain(snapshots).collect();
    if elsewhere.is_empty() {
        return Ok(());
    }
    Err(Failure::refused(
        format!(
            "nothing was removed: a purge would leave what other hosts hold out of reach: {}",
            elsewhere.join(", ")
        ),
        "Empty each host and run `bb-box host remove` first. To purge all the same, give --abandon-hosts.",
    ))
}

fn unlisted(error: anyhow::Error) -> Failure {
    let failure = Failure::from(error);
    let blindly = "To purge without knowing what goes, give --yes --delete-kept --abandon-hosts.";
    Failure { next: format!("{} {blindly}", failure.next), ..failure }
}

/// Only the controller can read the records, so one that is not running is started for this.
async fn contents(client: &Client, home: &Home) -> Result<Contents> {
    let was_down = client.service().is_none() && Daemon::Controller.pid(home)?.is_none();
    if was_down {
        Daemon::Controller.spawn(home)?;
    }
    let boxes = client.call(&ListBoxes { all: true, thread: None }).await;
    let snapshots = client.call(&ListSnapshots { all: true, ..Default::default() }).await;
    if was_down {
        Daemon::Controller.stop(home)?;
    }
    Ok(Contents { boxes: boxes?, snapshots: snapshots? })
}

/// The home may be a folder that holds other things, which stay.
fn remove_own_files(home: &Home) -> Result<()> {
    if home.path().exists() {
        home.remove_controller_files()?;
    }
    [Daemon::Controller, Daemon::Agent].iter().try_for_each(|daemon| daemon.remove_files(home))?;
    fs::remove_dir(home.path()).ok();
    Ok(())
}
