//! Most changes are tasks: the call only says that one began, and the verdict comes at its end.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use parking_lot::Mutex;
use reqwest::Method;
use serde_json::Value;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout};

use super::task_log::TaskLog;
use super::{Api, Error, Parameters, complaint, is_lock_timeout, parameter};
use crate::proxmox::node::Node;

const PAGE: usize = 200;

/// A worker that is killed leaves no line in the log until someone asks.
const LOOK_AGAIN: Duration = Duration::from_secs(1);

/// How long a task may take to show, after the reply that would have named it was lost.
const SHOWS_WITHIN: Duration = Duration::from_secs(3);

/// A task goes on while the API restarts, as it does at each upgrade and renewal.
const API_PATIENCE: Duration = Duration::from_secs(300);

const LOCK_ATTEMPTS: usize = 4;
const REMEMBERED: usize = 256;

#[derive(Clone, Debug)]
pub struct Task {
    pub upid: String,
    pub kind: String,
    /// For a clone, its source.
    pub vmid: Option<u32>,
    pub user: String,
    /// In Unix seconds, then in ticks since the node's boot.
    pub began: (u64, u64),
    /// `None` while it runs.
    pub outcome: Option<Result<(), String>>,
}

impl Task {
    pub fn named(upid: &str) -> Option<Self> {
        let fields: Vec<_> = upid.split(':').collect();
        let ["UPID", _node, _pid, ticks, second, kind, id, user, ""] = fields[..] else {
            return None;
        };
        let hex = |text| u64::from_str_radix(text, 16).ok();
        Some(Self {
            upid: upid.to_owned(),
            kind: kind.to_owned(),
            vmid: id.parse().ok(),
            user: user.to_owned(),
            began: (hex(second)?, hex(ticks)?),
            outcome: None,
        })
    }

    pub fn is_templating(&self) -> bool {
        self.kind.ends_with("template")
    }

    pub fn is_clone(&self) -> bool {
        self.kind.ends_with("clone")
    }

    fn listed(row: &Value) -> Option<Self> {
        let status = row["status"].as_str().filter(|status| *status != "RUNNING");
        Some(Self { outcome: status.map(verdict), ..Self::named(row["upid"].as_str()?)? })
    }
}

fn verdict(status: &str) -> Result<(), String> {
    let warnings = status.strip_prefix("WARNINGS: ").map(str::parse::<u32>);
    match status {
        "OK" => Ok(()),
        _ if matches!(warnings, Some(Ok(_))) => Ok(()),
        "unexpected status" => Err("its task died part way".to_owned()),
        _ => Err(status.to_owned()),
    }
}

/// A call that begins a task, and what that task will be called.
pub struct Work {
    pub method: Method,
    pub path: String,
    pub parameters: Parameters,
    pub kind: String,
    pub vmid: u32,
}

#[must_use = "when the end is not known, the guest must be looked at"]
#[derive(Clone, Copy, PartialEq)]
pub enum Ended {
    Well,
    /// Proxmox has no record of the task.
    Unknown,
}

pub struct Tasks {
    api: Api,
    log: TaskLog,
    /// Our own latest, so that none is taken for the task of a later call.
    known: Mutex<VecDeque<String>>,
    /// Those that an earlier agent left running.
    inherited: Mutex<Vec<Task>>,
}

impl Tasks {
    pub async fn open(api: Api, node: &Node) -> Result<Self> {
        let log = TaskLog::watch(&node.task_log(), &api.token)?;
        let tasks = Self { api, log, known: Mutex::default(), inherited: Mutex::default() };
        let mut own = tasks.running().await?;
        own.retain(|task| tasks.is_own(task));
        own.iter().for_each(|task| tasks.remember(task));
        *tasks.inherited.lock() = own;
        Ok(tasks)
    }

    pub fn outside_work(&self) -> Arc<Notify> {
        Arc::clone(&self.log.outside_work)
    }

    pub fn is_own(&self, task: &Task) -> bool {
        task.user == self.api.token
    }

    fn remember(&self, task: &Task) {
        let mut known = self.known.lock();
        known.truncate(REMEMBERED - 1);
        known.push_front(task.upid.clone());
    }

    /// Newest first, running or ended.
    pub async fn of_kind(&self, kind: &str) -> Result<Vec<Task>> {
        self.list(vec![parameter("source", "all"), parameter("typefilter", kind)]).await
    }

    pub async fn running(&self) -> Result<Vec<Task>> {
        let mut tasks = self.list(vec![parameter("source", "active")]).await?;
        tasks.retain(|task| task.outcome.is_none());
        Ok(tasks)
    }

    async fn list(&self, filters: Parameters) -> Result<Vec<Task>> {
        let mut tasks = Vec::<Task>::new();
        for start in (0..).step_by(PAGE) {
            let query = [&filters[..], &[parameter("start", start), parameter("limit", PAGE)]];
            let page = self.api.get(&self.api.on_node("tasks"), &query.concat()).await?;
            let rows = page.as_array().context("Proxmox's list of tasks is not a list")?;
            // A task that begins between two pages pushes a row onto both.
            let seen = |task: &Task| tasks.iter().rev().take(PAGE).any(|old| old.upid == task.upid);
            let new: Vec<_> = rows.iter().filter_map(Task::listed).filter(|t| !seen(t)).collect();
            tasks.extend(new);
            if rows.len() < PAGE {
                break;
            }
        }
        Ok(tasks)
    }

    /// Waits out those of an earlier agent's tasks that are in the way, however they end.
    pub async fn until_inherited_end(&self, is_in_the_way: impl Fn(&Task) -> bool) -> Result<()> {
        let tasks = self.inherited.lock().clone();
        for task in tasks.into_iter().filter(is_in_the_way) {
            self.end_of(&task).await?;
            self.inherited.lock().retain(|other| other.upid != task.upid);
        }
        Ok(())
    }

    /// Runs a task to its end, however long that takes. The caller has the guest's turn.
    pub async fn run(&self, work: &Work) -> Result<Ended> {
        Ok(self.see_through(work).await?.map_or(Ended::Unknown, |_| Ended::Well))
    }

    /// As `run`. Returns what the task printed, as far as Proxmox still has that.
    pub async fn run_and_read(&self, work: &Work) -> Result<String> {
        let task = self.see_through(work).await?;
        Ok(task.and_then(|task| self.log.printed_by(&task)).unwrap_or_default())
    }

    /// `None` if Proxmox has no record of the task.
    async fn see_through(&self, work: &Work) -> Result<Option<Task>> {
        let mut attempts = 0;
        loop {
            attempts += 1;
            let outcome = match self.begin(work).await? {
                Ok(Some(task)) => self.end_of(&task).await?.map(|end| end.map(|()| task)),
                Ok(None) => None,
                Err(text) => Some(Err(text)),
            };
            match outcome {
                None => return Ok(None),
                Some(Ok(task)) => return Ok(Some(task)),
                Some(Err(text)) if is_lock_timeout(&text) && attempts < LOCK_ATTEMPTS => {}
                Some(Err(text)) => return Err(complaint(&text).into()),
            }
        }
    }

    /// The inner `Err` is a refusal that is worth another attempt.
    async fn begin(&self, work: &Work) -> Result<Result<Option<Task>, String>> {
        let asked = u64::try_from(jiff::Timestamp::now().as_second())?;
        let named = match self.api.call(work.method.clone(), &work.path, &work.parameters).await {
            // Making a container a template begins a task and does not name it.
            Ok(answer) => answer.as_str().and_then(Task::named),
            Err(Error::NoAnswer(_)) => None,
            Err(Error::Refused { text, .. }) if is_lock_timeout(&text) => return Ok(Err(text)),
            Err(error) => return Err(error.into()),
        };
        let task = match named {
            Some(task) => Some(task),
            None => self.find(work, asked).await?,
        };
        task.iter().for_each(|task| self.remember(task));
        Ok(Ok(task))
    }

    async fn find(&self, work: &Work, since: u64) -> Result<Option<Task>> {
        let filters = vec![
            parameter("source", "all"),
            parameter("typefilter", &work.kind),
            parameter("vmid", work.vmid),
            parameter("since", since),
        ];
        let (mut changes, began) = (self.log.changes.clone(), Instant::now());
        loop {
            changes.mark_unchanged();
            let is_it = |task: &Task| self.is_own(task) && !self.known.lock().contains(&task.upid);
            match self.list(filters.clone()).await.map(|tasks| tasks.into_iter().find(is_it)) {
                Ok(None) if began.elapsed() < SHOWS_WITHIN => {}
                Err(_) if began.elapsed() < API_PATIENCE => {}
                found => return found,
            }
            timeout(LOOK_AGAIN, changes.changed()).await.ok();
        }
    }

    /// `None` if the task was pruned from Proxmox's history.
    async fn end_of(&self, task: &Task) -> Result<Option<Result<(), String>>> {
        let path = self.api.on_node(format!("tasks/{}/status", task.upid));
        let (mut changes, mut answered) = (self.log.changes.clone(), Instant::now());
        loop {
            changes.mark_unchanged();
            if let Some(status) = self.log.status_of(task) {
                return Ok(Some(verdict(&status)));
            }
            match self.api.get(&path, &[]).await {
                Ok(status) if status["status"] == "stopped" => {
                    return Ok(status["exitstatus"].as_str().map(verdict));
                }
                Ok(_) => answered = Instant::now(),
                Err(error) if error.says("no such task") => return Ok(None),
                Err(Error::Unreachable(_) | Error::NoAnswer(_))
                    if answered.elapsed() < API_PATIENCE => {}
                Err(error) => return Err(error.into()),
            }
            timeout(LOOK_AGAIN, changes.changed()).await.ok();
        }
    }
}
