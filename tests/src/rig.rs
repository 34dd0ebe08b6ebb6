//! A real install in a home of its own, driven through the CLI as a user would drive it.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use crate::{Call, enter_own_network, wait_until};

/// One of the product's programs or a stand-in, from `BB_BOX_TEST_PROGRAMS` or the running test's own build.
pub fn program(name: &str) -> PathBuf {
    let (given, test) =
        (std::env::var_os("BB_BOX_TEST_PROGRAMS"), std::env::current_exe().unwrap());
    let folders = given.iter().map(Path::new).chain(test.ancestors().skip(1).take(2));
    let found = folders.map(|folder| folder.join(name)).find(|path| path.exists());
    found.unwrap_or_else(|| panic!("{name} is not built: run the tests through tests/run.sh"))
}

/// The standard image, as a tar archive.
pub fn test_image() -> String {
    std::env::var("BB_BOX_TEST_IMAGE")
        .expect("BB_BOX_TEST_IMAGE is not set: run the tests through tests/run.sh")
}

/// Dropping it purges the install.
pub struct Rig {
    folder: tempfile::TempDir,
    home: PathBuf,
}

impl Rig {
    /// A running install, in a network namespace of this thread's own.
    pub fn up() -> Self {
        enter_own_network();
        Self::up_here(&[])
    }

    /// A running install in this thread's present namespace, which must be one that the test made.
    pub fn up_here(flags: &[&str]) -> Self {
        let rig = Self::unstarted();
        rig.ok(&[&["up", "--image-archive", &test_image()], flags].concat());
        rig
    }

    pub fn unstarted() -> Self {
        let folder =
            tempfile::Builder::new().prefix("bb-box-test-").tempdir_in("/var/tmp").unwrap();
        Self { home: folder.path().join("home"), folder }
    }

    pub fn home(&self) -> &Path {
        &self.home
    }

    /// A path for the test's own files, which goes with the rig.
    pub fn scratch(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        self.command_through(&[], arguments)
    }

    /// The CLI as the last arguments of another program, such as `setsid`.
    pub fn command_through(&self, wrapper: &[&str], arguments: &[&str]) -> Command {
        let cli = program("bb-box");
        let mut words =
            wrapper.iter().copied().chain(cli.to_str()).chain(arguments.iter().copied());
        let mut command = Command::new(words.next().unwrap());
        command
            .args(words)
            .env_clear()
            .env("PATH", std::env::var_os("PATH").unwrap())
            .env("BB_BOX_HOME", &self.home);
        command.current_dir(self.folder.path()).stdin(Stdio::null());
        command
    }

    pub fn call(&self, arguments: &[&str]) -> Call {
        Call::of(&mut self.command(arguments))
    }

    /// Runs a file of node:test tests, under `tests/`, against this install.
    pub fn run_javascript(&self, file: &str) {
        let status = Command::new("node")
            .args(["--import", "tsx", "--test-reporter", "spec", file])
            .current_dir(env!("CARGO_MANIFEST_DIR"))
            .env("BB_BOX_HOME", self.home())
            .env("BB_BOX_PROGRAM", program("bb-box"))
            .env("BB_BOX_POOL", self.pool())
            .env("TMPDIR", self.scratch(""))
            .env_remove("BB_THREAD_ID")
            .status();
        assert!(status.expect("node is missing: run the tests through tests/run.sh").success());
    }

    /// Returns stdout without its last newline.
    #[track_caller]
    pub fn ok(&self, arguments: &[&str]) -> String {
        Call::ok(&mut self.command(arguments))
    }

    #[track_caller]
    pub fn json(&self, arguments: &[&str]) -> Value {
        serde_json::from_str(&self.ok(&[&["--json"], arguments].concat())).unwrap()
    }

    /// Asserts that the call ends with this status, says `words`, and gives a next step.
    #[track_caller]
    pub fn refused(&self, arguments: &[&str], status: i32, words: &str) -> Call {
        let call = self.call(arguments);
        assert!(
            call.status == status && call.stderr.contains(words),
            "bb-box {arguments:?}: wanted {status} and {words:?}: {call:#?}"
        );
        assert!(
            call.stderr.contains("\nNext: ") || call.stderr.contains("--help"),
            "no next step: {call:#?}"
        );
        call
    }

    #[track_caller]
    pub fn acquire(&self, name: &str) -> Value {
        self.json(&["acquire", "--name", name])
    }

    /// Runs a shell command in a box, and returns its stdout.
    #[track_caller]
    pub fn run(&self, name: &str, script: &str) -> String {
        self.ok(&["run", name, script])
    }

    #[track_caller]
    pub fn take(&self, name: &str, snapshot: &str) -> Value {
        self.json(&["snapshot", "take", name, "--name", snapshot])
    }

    #[track_caller]
    pub fn restore(&self, name: &str, snapshot: &str) -> Value {
        self.json(&["snapshot", "restore", name, snapshot, "--replace"])
    }

    #[track_caller]
    pub fn fork(&self, name: &str, snapshot: &str, fork: &str) -> Value {
        self.json(&["snapshot", "fork", name, snapshot, "--name", fork])[0].take()
    }

    /// Whether a shell command succeeds in a box. A failure of `run` itself is neither.
    #[track_caller]
    pub fn succeeds(&self, name: &str, script: &str) -> bool {
        let call = self.call(&["run", name, script]);
        assert_ne!(call.status, 125, "{script}: {call:#?}");
        call.status == 0
    }

    /// One text field of each row that a listing command prints.
    #[track_caller]
    pub fn column(&self, arguments: &[&str], field: &str) -> Vec<String> {
        self.json(arguments)
            .as_array()
            .unwrap()
            .iter()
            .map(|row| row[field].as_str().unwrap().to_owned())
            .collect()
    }

    #[track_caller]
    pub fn state_of(&self, name: &str) -> String {
        self.json(&["status", name])["state"].as_str().unwrap().to_owned()
    }

    #[track_caller]
    pub fn address_of(&self, name: &str) -> String {
        self.json(&["status", name])["address"].as_str().unwrap().to_owned()
    }

    /// The install's ID, which is in the name of all that it makes on the machine.
    pub fn install_id(&self) -> String {
        let stored: Value = serde_json::from_slice(
            &std::fs::read(self.home.join("controller/install.json")).unwrap(),
        )
        .unwrap();
        stored["value"]["id"].as_str().unwrap().to_owned()
    }

    /// Where the agent has mounted the pool.
    pub fn pool(&self) -> PathBuf {
        format!("/run/bb-box/{}/private/pool", self.install_id()).into()
    }

    /// The process that holds this home as its `"controller"` or `"agent"`.
    pub fn pid_of(&self, daemon: &str) -> Option<Pid> {
        let lock = std::fs::File::open(self.home.join(format!("{daemon}.lock"))).ok()?;
        rustix::process::fcntl_getlk(&lock, &rustix::process::FlockType::WriteLock.into())
            .unwrap()?
            .pid
    }

    /// `kill -9`, and waits until it is gone.
    pub fn kill(&self, daemon: &str) {
        kill_process(self.pid_of(daemon).unwrap(), Signal::KILL).unwrap();
        wait_until("it has died", || self.pid_of(daemon).is_none());
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        if std::thread::panicking() {
            for log in ["controller.log", "agent.log"] {
                eprintln!(
                    "--- {log}\n{}",
                    std::fs::read_to_string(self.home.join(log)).unwrap_or_default()
                );
            }
        }
        let purge = self.call(&["down", "--purge", "--yes", "--delete-kept", "--abandon-hosts"]);
        assert!(purge.status == 0 || std::thread::panicking(), "{purge:#?}");
    }
}
