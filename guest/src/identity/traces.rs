//! What lets a box act as one particular machine towards others. The reset removes these, and the
//! check of a fork looks for them.

use std::path::{Path, PathBuf};

use anyhow::Result;

use super::ACCESS_FILE;
use crate::{Root, account, admit};

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    BbCredentials,
    AccessFile,
    TailnetNode,
    /// Would start the source's daemon, or point at the source's processes.
    Leftover,
}

pub struct Trace {
    pub kind: Kind,
    pub path: PathBuf,
}

pub fn find(root: &Root) -> Result<Vec<Trace>> {
    let mut traces = Vec::new();
    let mut add = |kind, paths: Vec<PathBuf>| {
        traces.extend(paths.into_iter().map(|path| Trace { kind, path }))
    };
    add(Kind::TailnetNode, root.list("/var/lib/tailscale")?);
    add(Kind::Leftover, root.list(super::held_network::HELD)?);
    // On macOS, /run is on the disk.
    for path in [admit::ACCESS_IN_MEMORY, admit::ENVIRONMENT] {
        if root.is_macos() && root.exists(path)? {
            add(Kind::AccessFile, vec![path.into()]);
        }
    }
    for home in account::homes(root)? {
        add(Kind::BbCredentials, bb_credentials(root, &home)?);
        if root.exists(home.join(ACCESS_FILE))? {
            add(Kind::AccessFile, vec![home.join(ACCESS_FILE)]);
        }
        for (folder, prefix) in [
            (".config/systemd/user", "bb-host-daemon-"),
            (".config/systemd/user/default.target.wants", "bb-host-daemon-"),
            ("Library/LaunchAgents", "app.getbb.host-daemon."),
            (".config/google-chrome", "Singleton"),
            (".config/chromium", "Singleton"),
            (".dbus/session-bus", ""),
        ] {
            add(Kind::Leftover, list_starting_with(root, &home.join(folder), prefix)?);
        }
    }
    Ok(traces)
}

pub fn list_starting_with(root: &Root, folder: &Path, prefix: &str) -> Result<Vec<PathBuf>> {
    let mut paths = root.list(folder)?;
    paths.retain(|path| name_of(path).starts_with(prefix));
    Ok(paths)
}

fn name_of(path: &Path) -> std::borrow::Cow<'_, str> {
    path.file_name().unwrap_or_default().to_string_lossy()
}

/// The files at the top of each of BB's machine folders. Its download, logs and folders stay.
fn bb_credentials(root: &Root, home: &Path) -> Result<Vec<PathBuf>> {
    let mut machines = root.list(home.join(".bb-machines"))?;
    machines.extend(root.list(home.join(".bb-machines/.set-aside"))?);
    let mut files = Vec::new();
    for machine in machines {
        for path in root.list(machine)? {
            let name = name_of(&path);
            let stays =
                name == "host-artifact.sha256" || name.ends_with(".log") || name.ends_with(".lock");
            if !stays && root.metadata(&path)?.is_some_and(|metadata| !metadata.is_dir()) {
                files.push(path);
            }
        }
    }
    Ok(files)
}

/// The BB machine that a credential file names, for the log.
pub fn bb_host_id(root: &Root, path: &Path) -> Option<String> {
    let text = root.read_text(path.ends_with("host-id").then_some(path)?).ok()??;
    let id: String = text.trim().chars().take(64).filter(char::is_ascii_graphic).collect();
    (!id.is_empty()).then_some(id)
}
