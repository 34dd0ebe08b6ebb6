//! Watches the node's task log on disk, so that the end of a task is seen at once.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use notify::{EventKind, RecursiveMode, Watcher};
use tokio::sync::{Notify, watch};

use super::Task;

/// Tasks that change what a guest's record should say.
const NOTICED: [&str; 5] = ["start", "stop", "shutdown", "rollback", "destroy"];

pub struct TaskLog {
    /// Changes when a task begins or ends.
    pub changes: watch::Receiver<()>,
    /// Notified when someone else's task on a guest has ended.
    pub outside_work: Arc<Notify>,
    _watcher: notify::RecommendedWatcher,
}

impl TaskLog {
    pub fn watch(folder: &Path, own_token: &str) -> Result<Self> {
        let (changed, changes) = watch::channel(());
        let outside_work = Arc::new(Notify::new());
        let (index, token, notify) =
            (folder.join("index"), own_token.to_owned(), Arc::clone(&outside_work));
        let mut seen = newest_outside(&index, &token);
        let mut watcher =
            notify::recommended_watcher(move |event: notify::Result<notify::Event>| {
                // Reading a task's status opens these files, which must not wake the reader again.
                if event.as_ref().is_ok_and(|event| matches!(event.kind, EventKind::Access(_))) {
                    return;
                }
                changed.send_replace(());
                if event.is_ok_and(|event| event.paths.contains(&index)) {
                    let newest = newest_outside(&index, &token);
                    if newest.is_some() && std::mem::replace(&mut seen, newest.clone()) != newest {
                        notify.notify_one();
                    }
                }
            })?;
        watcher
            .watch(folder, RecursiveMode::NonRecursive)
            .with_context(|| format!("cannot watch {}", folder.display()))?;
        Ok(Self { changes, outside_work, _watcher: watcher })
    }
}

/// Proxmox rotates the index at 50 kB.
fn newest_outside(index: &Path, own_token: &str) -> Option<String> {
    let text = String::from_utf8_lossy(&std::fs::read(index).ok()?).into_owned();
    let mut tasks = text.lines().rev().filter_map(|line| Task::named(line.split(' ').next()?));
    let is_noticed = |task: &Task| NOTICED.iter().any(|verb| task.kind.ends_with(verb));
    tasks.find(|task| task.user != own_token && is_noticed(task)).map(|task| task.upid)
}
