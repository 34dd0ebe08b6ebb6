//! Programs that a test runs. One that hangs fails the test, and is ended.

use std::io::Read;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock, Mutex, mpsc};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use signal_hook::consts::{SIGINT, SIGTERM};

use crate::wait_until;

const CALL_DEADLINE: Duration = Duration::from_secs(300);

static INTERRUPTED: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);

/// So that Ctrl-C unwinds, and all that was made is removed.
pub fn panic_at_next_call_if_interrupted() {
    for signal in [SIGINT, SIGTERM] {
        signal_hook::flag::register(signal, Arc::clone(&INTERRUPTED)).unwrap();
    }
}

/// How a program ended.
#[derive(Debug)]
pub struct Call {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Call {
    #[track_caller]
    pub fn of(command: &mut Command) -> Self {
        assert!(
            !INTERRUPTED.swap(false, Ordering::Relaxed) || std::thread::panicking(),
            "interrupted"
        );
        let child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let pid = Pid::from_child(&child);
        let (ended, end) = mpsc::channel();
        std::thread::spawn(move || ended.send(child.wait_with_output()));
        let Ok(output) = end.recv_timeout(CALL_DEADLINE) else {
            kill_process(pid, Signal::KILL).ok();
            panic!("{command:?} did not end");
        };
        output.unwrap().into()
    }

    /// Asserts success, and returns stdout without its last newline.
    #[track_caller]
    pub fn ok(command: &mut Command) -> String {
        let call = Self::of(command);
        assert_eq!(call.status, 0, "{:?}: {call:#?}", command.get_args());
        call.stdout.trim_end_matches('\n').to_owned()
    }
}

impl From<std::process::Output> for Call {
    fn from(output: std::process::Output) -> Self {
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        Self {
            status: output.status.code().unwrap_or(-1),
            stdout: text(&output.stdout),
            stderr: text(&output.stderr),
        }
    }
}

/// Runs one of the machine's tools, whose arguments hold no spaces, and returns its stdout.
#[track_caller]
pub fn tool(line: &str) -> String {
    let mut words = line.split(' ');
    Call::ok(Command::new(words.next().unwrap()).args(words).stdin(Stdio::null()))
}

/// A program that runs beside the test. Dropping it kills it.
pub struct Background {
    pub child: Child,
    printed: Arc<Mutex<String>>,
}

impl Background {
    pub fn start(command: &mut Command) -> Self {
        let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
        let stdout = child.stdout.take().unwrap();
        Self::reading(child, stdout)
    }

    pub fn reading(child: Child, mut output: impl Read + Send + 'static) -> Self {
        let printed = Arc::<Mutex<String>>::default();
        let shared = Arc::clone(&printed);
        std::thread::spawn(move || {
            let mut buffer = [0; 4096];
            while let Ok(count @ 1..) = output.read(&mut buffer) {
                shared.lock().unwrap().push_str(&String::from_utf8_lossy(&buffer[..count]));
            }
        });
        Self { child, printed }
    }

    /// Waits until it has printed `text`, and returns all that it has printed.
    #[track_caller]
    pub fn wait_for(&self, text: &str) -> String {
        let printed = || self.printed.lock().unwrap().clone();
        wait_until(&format!("it prints {text:?}"), || printed().contains(text));
        printed()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    #[track_caller]
    pub fn status(&mut self) -> Option<i32> {
        wait_until("it ends", || self.child.try_wait().unwrap().is_some());
        self.child.wait().unwrap().code()
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("--- a background program printed\n{}", self.printed.lock().unwrap());
        }
        self.child.kill().ok();
        self.child.wait().ok();
    }
}
