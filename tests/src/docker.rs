//! A Docker daemon of a test's own. It shares no socket, data, network or cgroup with the machine's.

use std::fs;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use crate::{Call, Rig, test_image, tool, wait_until};

/// The namespaces hide the machine's own daemon, and take all mounts and processes with them.
const START: &str = r#"for folder in /run /opt /etc/docker; do
    [ ! -d $folder ] || mount -t tmpfs tmpfs $folder
done
exec tini -- dockerd --host "unix://$1/socket" --data-root "$1/data" --bridge none \
    --storage-driver "$2" --exec-opt native.cgroupdriver=cgroupfs --cgroup-parent "/${1##*/}""#;

pub struct DockerDaemon {
    folder: tempfile::TempDir,
    process: Child,
    is_in_memory: bool,
    driver: &'static str,
}

impl DockerDaemon {
    /// The tag of the standard image, once [`Self::import_standard_image`] has run.
    pub const STANDARD: &str = "standard";

    /// With its data in memory, so that neither the disk's speed nor its fullness matters. Like
    /// [`Self::on_disk`], it starts in this thread's network namespace, which must be the test's own.
    pub fn in_memory() -> Self {
        Self::in_memory_with("overlay2")
    }

    pub fn in_memory_with(driver: &'static str) -> Self {
        Self::start(true, driver)
    }

    pub fn on_disk() -> Self {
        Self::start(false, "overlay2")
    }

    fn start(is_in_memory: bool, driver: &'static str) -> Self {
        let folder =
            tempfile::Builder::new().prefix("bb-box-test-").tempdir_in("/var/tmp").unwrap();
        if is_in_memory {
            tool(&format!("mount -t tmpfs -o size=8g tmpfs {}", folder.path().display()));
        }
        let daemon = Self { process: spawn(folder.path(), driver), folder, is_in_memory, driver };
        daemon.wait_until_up();
        daemon
    }

    fn wait_until_up(&self) {
        wait_until("Docker answers", || Call::of(&mut self.command(&["version"])).status == 0);
    }

    /// Kills it with all of its containers, as a crash of its host does, and starts it again.
    pub fn crash(&mut self) {
        self.kill();
        self.process = spawn(self.folder.path(), self.driver);
        self.wait_until_up();
    }

    fn kill(&mut self) {
        self.process.kill().and_then(|()| self.process.wait()).unwrap();
        let name = self.folder.path().file_name().unwrap().to_str().unwrap();
        let find =
            format!("find /sys/fs/cgroup -ignore_readdir_race -depth -type d -path */{name}*");
        wait_until("its cgroups are gone", || {
            let mut words = find.split(' ');
            let left = Call::of(Command::new(words.next().unwrap()).args(words)).stdout;
            left.lines().filter(|cgroup| fs::remove_dir(cgroup).is_err()).count() == 0
        });
    }

    pub fn host(&self) -> String {
        format!("unix://{}/socket", self.folder.path().display())
    }

    pub fn data_folder(&self) -> std::path::PathBuf {
        self.folder.path().join("data")
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new("docker");
        command.env_clear().env("PATH", std::env::var_os("PATH").unwrap());
        command.env("HOME", self.folder.path()).args(["--host", &self.host()]);
        command.args(arguments).stdin(Stdio::null());
        command
    }

    /// Returns stdout without its last newline.
    #[track_caller]
    pub fn ok(&self, arguments: &[&str]) -> String {
        Call::ok(&mut self.command(arguments))
    }

    pub fn import_standard_image(&self) {
        self.ok(&["import", &test_image(), Self::STANDARD]);
    }

    /// An install whose only backend is this daemon.
    pub fn rig(&self, fields: &[&str]) -> Rig {
        let rig = Rig::unstarted();
        rig.ok(&["up", "--no-local"]);
        let host = format!("host={}", self.host());
        let fields =
            fields.iter().copied().chain([host.as_str()]).flat_map(|field| ["--field", field]);
        rig.ok(&["backend", "add", "docker"].into_iter().chain(fields).collect::<Vec<_>>());
        rig
    }
}

fn spawn(folder: &Path, driver: &str) -> Child {
    let log = fs::File::create(folder.join("log")).unwrap();
    Command::new("unshare")
        .args(["--mount", "--pid", "--fork", "--kill-child", "--mount-proc"])
        .args(["sh", "-ec", START, "sh"])
        .arg(folder)
        .arg(driver)
        .env_clear()
        .env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin")
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(log)
        .spawn()
        .unwrap()
}

impl Drop for DockerDaemon {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let log = fs::read_to_string(self.folder.path().join("log")).unwrap_or_default();
            let last: Vec<_> = log.lines().rev().take(15).collect();
            eprintln!("--- the end of Docker's log, newest first\n{}", last.join("\n"));
        }
        self.kill();
        if self.is_in_memory {
            tool(&format!("umount --lazy {}", self.folder.path().display()));
        }
    }
}
