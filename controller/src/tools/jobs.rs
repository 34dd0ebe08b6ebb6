//! Commands that run for an agent, apart from any call. They end with the controller.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{self, Poll};
use std::time::Duration;

use bb_box_protocol::model::{BoxId, Failure, ThreadName};
use bb_box_protocol::wire::frame::Duplex;
use bb_box_protocol::wire::pump::{no_controls, pump};
use parking_lot::Mutex;
use tokio::io::AsyncWrite;
use tokio::sync::watch;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

/// How much of a stream's start, and of its end, is kept.
const KEPT_BYTES: usize = 16 << 10;
const JOBS_PER_THREAD: usize = 64;
/// Past the longest timeout, so that each job can be read for an hour after its end.
const JOB_MEMORY: Duration = Duration::from_secs(2 * 3600);

#[derive(Default)]
pub struct Jobs(Mutex<BTreeMap<String, Arc<Job>>>);

pub struct Job {
    pub id: String,
    thread: ThreadName,
    subject: BoxId,
    pub began: Instant,
    pub stdout: Mutex<Clipped>,
    pub stderr: Mutex<Clipped>,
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
        let running = async {
            pump(opening.await?, stdin, Sink(&self.stdout), Sink(&self.stderr), no_controls()).await
        };
        tokio::select! {
            status = running => status.map_or_else(|error| End::Failed(error.into()), End::Exit),
            () = tokio::time::sleep(timeout) => End::TimedOut(timeout),
            () = self.cancel.cancelled() => End::Cancelled,
        }
    }
}

/// The start and the end of a stream.
#[derive(Default)]
pub struct Clipped {
    head: Vec<u8>,
    tail: VecDeque<u8>,
    left_out: usize,
}

impl Clipped {
    fn push(&mut self, bytes: &[u8]) {
        let (head, rest) = bytes.split_at(bytes.len().min(KEPT_BYTES - self.head.len()));
        self.head.extend(head);
        self.tail.extend(rest);
        self.left_out += self.tail.drain(..self.tail.len().saturating_sub(KEPT_BYTES)).len();
    }

    pub fn text(&self) -> String {
        let mut bytes = self.head.clone();
        if self.left_out > 0 {
            bytes.extend(format!("\n[{} bytes left out]\n", self.left_out).bytes());
        }
        bytes.extend(&self.tail);
        String::from_utf8_lossy(&bytes).into_owned()
    }
}

struct Sink<'a>(&'a Mutex<Clipped>);

impl AsyncWrite for Sink<'_> {
    fn poll_write(
        self: Pin<&mut Self>,
        _: &mut task::Context,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.0.lock().push(bytes);
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut task::Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut task::Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn clipped(text: &str) -> String {
        let mut clipped = Clipped::default();
        text.as_bytes().chunks(1000).for_each(|chunk| clipped.push(chunk));
        clipped.text()
    }

    #[test]
    fn only_the_middle_of_a_long_stream_is_left_out() {
        let fits = "雪".repeat(2 * KEPT_BYTES / 3);
        assert_eq!(clipped(&fits), fits);
        let (start, end) = ("a".repeat(KEPT_BYTES), "z".repeat(KEPT_BYTES));
        assert_eq!(
            clipped(&format!("{start}12345{end}")),
            format!("{start}\n[5 bytes left out]\n{end}")
        );
    }
}
