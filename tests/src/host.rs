//! One more host for a [`Rig`]: an agent in a home of its own, which joins as a user would join it.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Mutex;

use rustix::process::Signal;
use serde_json::Value;

use crate::{Background, Call, Rig, program, wait_until};

/// Its programs run in the network namespace of the thread that calls. Dropping it purges the host.
pub struct Host {
    pub name: String,
    folder: tempfile::TempDir,
    agent: Mutex<Option<Background>>,
}

impl Host {
    pub fn unjoined(name: &str) -> Self {
        let folder =
            tempfile::Builder::new().prefix("bb-box-test-").tempdir_in("/var/tmp").unwrap();
        fs::create_dir(folder.path().join("bin")).unwrap();
        Self { name: name.to_owned(), folder, agent: Mutex::default() }
    }

    /// A host that is online. `flags` are those of `bb-box-agent join`.
    pub fn joined(rig: &Rig, name: &str, flags: &[&str]) -> Self {
        let host = Self::unjoined(name);
        host.join(&rig.token_for(name, &[]), flags);
        host.start();
        rig.wait_for_host(name, "online");
        host
    }

    pub fn home(&self) -> PathBuf {
        self.folder.path().join("home")
    }

    /// The first folder on the agent's PATH.
    pub fn tools(&self) -> PathBuf {
        self.folder.path().join("bin")
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let path = format!("{}:{}", self.tools().display(), std::env::var("PATH").unwrap());
        let mut command = Command::new(program("bb-box-agent"));
        command.args(arguments).env_clear().env("PATH", path).env("BB_BOX_HOME", self.home());
        command.stdin(Stdio::null());
        command
    }

    pub fn call(&self, arguments: &[&str]) -> Call {
        Call::of(&mut self.command(arguments))
    }

    #[track_caller]
    pub fn join(&self, token: &str, flags: &[&str]) {
        Call::ok(&mut self.command(&[&["join", token], flags].concat()));
    }

    pub fn start(&self) {
        let log = File::options().append(true).create(true).open(self.log_file()).unwrap();
        *self.agent.lock().unwrap() = Some(Background::start(self.command(&["run"]).stderr(log)));
    }

    pub fn pid(&self) -> u32 {
        self.agent.lock().unwrap().as_ref().unwrap().child.id()
    }

    /// Where its agent has mounted the pool.
    pub fn pool(&self) -> PathBuf {
        let setup = fs::read(self.home().join("agent/setup.json")).unwrap();
        let setup: Value = serde_json::from_slice(&setup).unwrap();
        format!("/run/bb-box/{}/private/pool", setup["value"]["site"].as_str().unwrap()).into()
    }

    pub fn stop(&self) {
        let mut agent = self.agent.lock().unwrap().take().unwrap();
        agent.signal(Signal::TERM);
        assert_eq!(agent.status(), Some(0));
    }

    /// `kill -9`, and waits until it is gone.
    pub fn kill(&self) {
        drop(self.agent.lock().unwrap().take().unwrap());
    }

    fn log_file(&self) -> PathBuf {
        self.folder.path().join("agent.log")
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.log_file()).unwrap_or_default()
    }

    #[track_caller]
    pub fn wait_for_log(&self, words: &str) {
        wait_until(&format!("{} logs {words:?}", self.name), || self.log().contains(words));
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("--- the log of {}\n{}", self.name, self.log());
        }
        // In a network of its own, as the one that the agent had may not be this thread's.
        let purge = std::thread::scope(|scope| {
            let purge = scope.spawn(|| {
                crate::enter_own_network();
                self.call(&["uninstall", "--purge", "--yes", "--delete-kept"])
            });
            purge.join().unwrap()
        });
        assert!(purge.status == 0 || std::thread::panicking(), "{purge:#?}");
    }
}

impl Rig {
    /// `flags` are those of `bb-box host add`.
    #[track_caller]
    pub fn token_for(&self, host: &str, flags: &[&str]) -> String {
        self.json(&[&["host", "add", host], flags].concat())["token"].as_str().unwrap().to_owned()
    }

    /// Its row in `host list`, or null.
    pub fn host(&self, name: &str) -> Value {
        let hosts = self.json(&["host", "list"]);
        hosts.as_array().unwrap().iter().find(|host| host["name"] == name).cloned().into()
    }

    #[track_caller]
    pub fn wait_for_host(&self, name: &str, state: &str) {
        wait_until(&format!("{name} is {state}"), || self.host(name)["state"] == state);
    }
}
