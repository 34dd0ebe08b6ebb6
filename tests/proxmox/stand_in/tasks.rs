//! Tasks run on threads of their own, and end with a line in the node's log.

use std::fs::File;
use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Instant, SystemTime};

use bb_box_tests::wait_until;
use serde_json::{Value, json};

use super::{Busy, Node, Refusal, Request, State};

/// What Proxmox says of a worker that was killed.
pub const DIED: &str = "unexpected status";

pub enum Fault {
    /// Part way, after which the task clears up as well as Proxmox's does.
    Fails(&'static str),
    /// Part way, leaving all as it is.
    Dies,
    /// Part way, until the gate is opened.
    Waits(Arc<Gate>),
    Warns,
    /// It ends well, with this line in its log.
    Prints(&'static str),
    /// The connection drops once the task has begun.
    LosesReply,
    /// The connection drops, and nothing has begun.
    LosesRequest,
    /// It is done, and gone from the history.
    IsPruned,
    /// Runs as the request arrives.
    After(fn(&mut State, &Request)),
}

#[derive(Default)]
pub struct Gate {
    reached: AtomicBool,
    opened: AtomicBool,
}

impl Gate {
    pub fn until_reached(&self) {
        wait_until("the task is part way", || self.reached.load(SeqCst));
    }

    pub fn open(&self) {
        self.opened.store(true, SeqCst);
    }
}

#[derive(Clone)]
pub struct Task {
    pub upid: String,
    pub kind: String,
    pub id: String,
    pub user: String,
    number: usize,
    began: u64,
    pub status: Option<String>,
    is_pruned: bool,
}

fn now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs()
}

impl Task {
    fn row(&self) -> Value {
        let (user, token) = self
            .user
            .split_once('!')
            .map_or((&*self.user, None), |(user, token)| (user, Some(token)));
        let mut row = json!({
            "upid": self.upid, "node": self.upid.split(':').nth(1), "pid": self.number, "pstart": self.number,
            "starttime": self.began, "type": self.kind, "id": self.id, "user": user,
        });
        token.inspect(|token| row["tokenid"] = json!(token));
        row
    }
}

pub struct Worker {
    fault: Option<Fault>,
    pub warnings: u32,
}

impl Worker {
    /// Where a fault strikes.
    pub fn part_way(&mut self) -> Result<(), String> {
        match &self.fault {
            Some(Fault::Fails(text)) => Err(text.to_string()),
            Some(Fault::Dies) => Err(DIED.to_owned()),
            Some(Fault::Waits(gate)) => {
                gate.reached.store(true, SeqCst);
                wait_until("the gate opens", || gate.opened.load(SeqCst));
                Ok(())
            }
            _ => Ok(()),
        }
    }
}

impl State {
    pub fn begin_task(&mut self, kind: &str, id: &str, user: &str) -> usize {
        let (node, number, began) = (self.name, self.tasks.len(), now());
        let upid = format!("UPID:{node}:{number:08X}:{number:08X}:{began:08X}:{kind}:{id}:{user}:");
        let (kind, id, user) = (kind.to_owned(), id.to_owned(), user.to_owned());
        self.tasks.push(Task {
            upid,
            kind,
            id,
            user,
            number,
            began,
            status: None,
            is_pruned: false,
        });
        number
    }

    pub fn end_task(&mut self, number: usize, status: String) {
        let task = &self.tasks[number];
        let upid = if task.is_pruned { "pruned" } else { &task.upid };
        let line = format!("{upid} {:08X} {status}\n", now());
        self.tasks[number].status = Some(status);
        let index = File::options()
            .create(true)
            .append(true)
            .open(self.root.join("var/log/pve/tasks/index"));
        // The test may be over.
        index.and_then(|mut index| index.write_all(line.as_bytes())).ok();
    }

    pub fn list_tasks(&self, request: &Request) -> Value {
        let sees_all = self.may(&request.user, &format!("/nodes/{}", self.name), "Sys.Audit");
        let is_listed = |task: &&Task| {
            let in_source = match request.get("source").unwrap_or("archive") {
                "all" => true,
                source => task.status.is_none() == (source == "active"),
            };
            in_source
                && !task.is_pruned
                && (sees_all || task.user == request.user)
                && request.get("typefilter").is_none_or(|kind| kind == task.kind)
                && request.get("vmid").is_none_or(|vmid| vmid == task.id)
                && request.number("since").is_none_or(|since| task.began >= since)
        };
        let row = |task: &Task| {
            let mut row = task.row();
            row["status"] = json!(task.status.as_deref().unwrap_or("RUNNING"));
            row
        };
        let (start, limit) =
            (request.number("start").unwrap_or(0), request.number("limit").unwrap_or(50));
        self.tasks
            .iter()
            .rev()
            .filter(is_listed)
            .skip(start as usize)
            .take(limit as usize)
            .map(row)
            .collect()
    }

    pub fn task_status(&self, upid: &str) -> Result<Value, Refusal> {
        let task = self.tasks.iter().find(|task| task.upid == upid && !task.is_pruned);
        let task = task.ok_or_else(|| Refusal::parameter("upid", "no such task"))?;
        let mut row = task.row();
        row["status"] = json!(if task.status.is_some() { "stopped" } else { "running" });
        task.status.as_ref().inspect(|status| row["exitstatus"] = json!(status));
        Ok(row)
    }
}

impl Node {
    pub fn inject(&self, kind: &str, fault: Fault) {
        self.state().faults.push((kind.to_owned(), fault));
    }

    /// Holds the next task of this type part way.
    pub fn gate(&self, kind: &str) -> Arc<Gate> {
        let gate = Arc::<Gate>::default();
        self.inject(kind, Fault::Waits(Arc::clone(&gate)));
        gate
    }

    /// `check` runs before the reply, and what it returns is the task.
    pub(super) fn task<Work: FnOnce(&Node, &mut Worker) -> Result<(), String> + Send + 'static>(
        self: &Arc<Self>,
        (kind, vmid): (String, u32),
        request: &Request,
        check: impl FnOnce(&mut State) -> Result<Work, Refusal>,
    ) -> Result<Value, Refusal> {
        let mut state = self.state();
        let place = state.faults.iter().position(|(wanted, _)| *wanted == kind);
        let fault = place.map(|place| state.faults.remove(place).1);
        let lost = || Refusal::new(0, "");
        match fault {
            Some(Fault::LosesRequest) => return Err(lost()),
            Some(Fault::After(change)) => change(&mut state, request),
            _ => {}
        }
        let work = check(&mut state)?;
        let number = state.begin_task(&kind, &vmid.to_string(), &request.user);
        let upid = json!(state.tasks[number].upid);
        drop(state);

        let (loses_reply, is_pruned) =
            (matches!(fault, Some(Fault::LosesReply)), matches!(fault, Some(Fault::IsPruned)));
        let (node, began) = (Arc::clone(self), Instant::now());
        let thread = std::thread::spawn(move || {
            let mut worker = Worker { warnings: matches!(fault, Some(Fault::Warns)).into(), fault };
            let run = std::panic::AssertUnwindSafe(|| work(&node, &mut worker));
            let status = match std::panic::catch_unwind(run)
                .unwrap_or(Err("the stand-in broke".to_owned()))
            {
                Ok(()) if worker.warnings > 0 => format!("WARNINGS: {}", worker.warnings),
                Ok(()) => "OK".to_owned(),
                Err(text) => text,
            };
            let mut state = node.state();
            state.tasks[number].is_pruned = is_pruned;
            if let Some(Fault::Prints(line)) = worker.fault {
                let task = &state.tasks[number];
                let folder = node.path(format!("var/log/pve/tasks/{:X}", task.began % 16));
                std::fs::create_dir_all(&folder).unwrap();
                std::fs::write(folder.join(&task.upid), format!("{line}\nTASK OK\n")).unwrap();
            }
            state.busy.push(Busy::Task(began, Instant::now()));
            state.end_task(number, status);
        });
        if is_pruned {
            thread.join().unwrap();
        }
        if loses_reply { Err(lost()) } else { Ok(upid) }
    }
}
