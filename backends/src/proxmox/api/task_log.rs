//! Watches the node's task log on disk, so that the end of a task is seen at once.

use std::path::{Path, PathBuf};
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
    folder: PathBuf,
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
        Ok(Self { changes, outside_work, folder: folder.to_owned(), _watcher: watcher })
    }

    /// The last words of a task that the index has as ended.
    pub fn status_of(&self, task: &Task) -> Option<String> {
        let index = text_of(&self.folder.join("index"))?;
        let rest = index.split_once(&format!("{} ", task.upid))?.1.split_once('\n')?.0;
        Some(rest.split_once(' ')?.1.to_owned())
    }

    pub fn printed_by(&self, task: &Task) -> Option<String> {
        text_of(&self.folder.join(format!("{:X}/{}", task.began.0 % 16, task.upid)))
    }
}

fn text_of(file: &Path) -> Option<String> {
    Some(String::from_utf8_lossy(&std::fs::read(file).ok()?).into_owned())
}

/// Proxmox rotates the index at 50 kB.
fn newest_outside(index: &Path, own_token: &str) -> Option<String> {
    let text = text_of(index)?;
    let mut tasks = text.lines().rev().filter_map(|line| Task::named(line.split(' ').next()?));
    let is_noticed = |task: &Task| NOTICED.iter().any(|verb| task.kind.ends_with(verb));
    tasks.find(|task| task.user != own_token && is_noticed(task)).map(|task| task.upid)
}
