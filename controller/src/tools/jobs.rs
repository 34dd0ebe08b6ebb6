//! Commands that run for an agent, apart from any call. They end with the controller.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bb_box_protocol::model::{BoxId, Failure, ThreadName};
use bb_box_protocol::wire::clipped::Clipped;
use bb_box_protocol::wire::frame::Duplex;
use bb_box_protocol::wire::pump::{no_controls, pump};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::Instant;
use tokio_util::io::InspectWriter;
use tokio_util::sync::CancellationToken;

/// How much of a stream's start, and of its end, is kept.
const KEPT_BYTES: usize = 16 << 10;
const JOBS_PER_THREAD: usize = 64;
/// Past the longest timeout, so that each job can be read for an hour after its end.
const JOB_MEMORY: Duration = Duration::from_secs(2 * 3600);

type Kept = Mutex<Clipped<KEPT_BYTES, KEPT_BYTES>>;

#[derive(Default)]
pub struct Jobs(Mutex<BTreeMap<String, Arc<Job>>>);

pub struct Job {
    pub id: String,
    thread: ThreadName,
    subject: BoxId,
    pub began: Instant,
    pub stdout: Kept,
    pub stderr: Kept,
    pub end: watch::Sender<Option<End>>,
    pub cancel: CancellationToken,
    /// On its checkpoint and its rollback.
    pub notes: Mutex<Vec<String>>,
}

#[derive(Clone)]
pub enum End {
    Exit(u8),
    TimedOut(Duration),
    Cancelled,
    Failed(Failure),
}

impl Jobs {
    /// Lists a job before its command starts, or refuses it.
    pub fn add(&self, thread: &ThreadName, subject: BoxId) -> Result<Arc<Job>, Failure> {
        let mut jobs = self.0.lock();
        jobs.retain(|_, job| job.began.elapsed() < JOB_MEMORY);
        let own: Vec<_> = jobs.values().filter(|job| job.thread == *thread).cloned().collect();
        if own.len() >= JOBS_PER_THREAD {
            let ended = own.iter().filter(|job| job.end.borrow().is_some());
            let oldest = ended.min_by_key(|job| job.began).ok_or_else(|| {
                Failure::later(
                    format!("this thread has {JOBS_PER_THREAD} commands running"),
                    "Wait for one, or cancel one, with box_job.",
                )
            })?;
            jobs.remove(&oldest.id);
        }
        let job = Arc::new(Job {
            id: format!("job-{}", hex::encode(rand::random::<[u8; 6]>())),
            thread: thread.clone(),
            subject,
            began: Instant::now(),
            stdout: Mutex::default(),
            stderr: Mutex::default(),
            end: watch::Sender::new(None),
            cancel: CancellationToken::new(),
            notes: Mutex::default(),
        });
        jobs.insert(job.id.clone(), Arc::clone(&job));
        Ok(job)
    }

    pub fn find(&self, id: &str, thread: &ThreadName, subject: &BoxId) -> Option<Arc<Job>> {
        self.0
            .lock()
            .get(id)
            .filter(|job| job.thread == *thread && job.subject == *subject)
            .cloned()
    }

    pub fn forget(&self, job: &Job) {
        self.0.lock().remove(&job.id);
    }
}

impl Job {
    /// Closing the session is what ends the command.
    pub async fn run(
        &self,
        opening: impl Future<Output = anyhow::Result<Box<dyn Duplex>>>,
        stdin: &[u8],
        timeout: Duration,
    ) -> End {
        let [stdout, stderr] = [&self.stdout, &self.stderr].map(|kept| {
            InspectWriter::new(tokio::io::sink(), |bytes: &[u8]| kept.lock().push(bytes))
        });
        let running = async { pump(opening.await?, stdin, stdout, stderr, no_controls()).await };
        tokio::select! {
            status = running => status.map_or_else(|error| End::Failed(error.into()), End::Exit),
            () = tokio::time::sleep(timeout) => End::TimedOut(timeout),
            () = self.cancel.cancelled() => End::Cancelled,
        }
    }
}
