//! A private LXD, set up as close to BB Box as it allows.

use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use bb_box_tests::{Call, test_image, wait_until};
use serde_json::Value;

use crate::contender::{CORES, Contender, DISK_GIB, MEMORY_GIB};

/// Dropping it ends LXD and removes all that it made.
pub struct Lxd {
    unpacked: PathBuf,
    daemon: Child,
    folder: tempfile::TempDir,
}

impl Lxd {
    /// Each box's name must start with `prefix`, by which its cgroups are found at the end.
    pub fn start(prefix: &str) -> Self {
        let unpacked: PathBuf = std::env::var_os("BB_BOX_BENCH_LXD")
            .expect("BB_BOX_BENCH_LXD is not set: run tests/benchmark/run.sh")
            .into();
        let folder = tempfile::Builder::new()
            .prefix("bb-box-lxd-")
            .permissions(fs::Permissions::from_mode(0o711))
            .tempdir_in("/var/tmp")
            .unwrap();
        let log = File::create(folder.path().join("daemon.log")).unwrap();
        let daemon = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/benchmark/lxd.sh"))
            .arg(&unpacked)
            .arg(prefix)
            .env_clear()
            .env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin")
            .env("LXD_DIR", folder.path())
            .stdin(Stdio::piped())
            .stdout(log.try_clone().unwrap())
            .stderr(log)
            // Out of reach of Ctrl-C, so that it always clears up.
            .process_group(0)
            .spawn()
            .unwrap();
        let lxd = Self { unpacked, daemon, folder };
        wait_until("LXD answers", || Call::of(&mut lxd.client(&["query", "/1.0"])).status == 0);
        lxd.set_up_profile();
        lxd.import_image();
        lxd
    }

    fn set_up_profile(&self) {
        let steps = [
            "storage create pool btrfs size=10GiB".to_owned(),
            "network create lxdbr0 ipv4.address=10.188.0.1/24 ipv4.nat=true ipv6.address=none"
                .to_owned(),
            format!("profile device add default root disk path=/ pool=pool size={DISK_GIB}GiB"),
            "profile device add default eth0 nic network=lxdbr0".to_owned(),
            format!("profile set default limits.memory={MEMORY_GIB}GiB"),
            format!("profile set default limits.cpu.allowance={}ms/100ms", CORES * 100),
        ];
        for step in steps {
            self.ok(&step.split(' ').collect::<Vec<_>>());
        }
    }

    fn import_image(&self) {
        let metadata = format!("architecture: {}\ncreation_date: 1\n", std::env::consts::ARCH);
        fs::write(self.folder.path().join("metadata.yaml"), metadata).unwrap();
        let mut tar = Command::new("tar");
        tar.args(["-cf", "metadata.tar", "metadata.yaml"]).current_dir(self.folder.path());
        Call::ok(&mut tar);
        self.ok(&["image", "import", "metadata.tar", &test_image(), "--alias=standard"]);
    }

    pub fn version(&self) -> String {
        self.query("/1.0")["environment"]["server_version"].as_str().unwrap().to_owned()
    }

    pub fn client(&self, arguments: &[&str]) -> Command {
        let mut client = Command::new(self.unpacked.join("usr/bin/lxc"));
        client
            .args(arguments)
            .env_clear()
            .env("LXD_DIR", self.folder.path())
            .env("LXD_CONF", self.folder.path().join("client"))
            .current_dir(self.folder.path())
            .stdin(Stdio::null());
        client
    }

    #[track_caller]
    fn ok(&self, arguments: &[&str]) -> String {
        Call::ok(&mut self.client(arguments))
    }

    fn query(&self, path: &str) -> Value {
        serde_json::from_str(&self.ok(&["query", path])).unwrap()
    }

    fn names_in(&self, path: &str) -> Vec<String> {
        let name = |url: &Value| url.as_str().unwrap().rsplit('/').next().unwrap().to_owned();
        self.query(path).as_array().unwrap().iter().map(name).collect()
    }
}

impl Contender for Lxd {
    fn acquire(&self, name: &str) {
        self.ok(&["launch", "standard", name]);
    }

    fn run(&self, name: &str, argv: &[&str]) -> String {
        let exec = ["exec", name, "--user=1000", "--group=1000", "--cwd=/home/box", "--"];
        self.ok(&[&exec, argv].concat())
    }

    fn take(&self, name: &str, snapshot: &str) {
        self.ok(&["snapshot", name, snapshot]);
    }

    fn restore(&self, name: &str, snapshot: &str) -> String {
        let undo = format!("undo-{snapshot}");
        self.ok(&["stop", "--force", name]);
        self.take(name, &undo);
        self.ok(&["restore", name, snapshot]);
        self.ok(&["start", name]);
        undo
    }

    fn fork(&self, name: &str, snapshot: &str, fork: &str) {
        self.ok(&["copy", &format!("{name}/{snapshot}"), fork]);
        self.ok(&["start", fork]);
    }

    fn delete(&self, name: &str, snapshot: &str) {
        self.ok(&["delete", &format!("{name}/{snapshot}")]);
    }

    fn release(&self, name: &str) {
        self.ok(&["delete", "--force", name]);
    }

    fn boxes(&self) -> Vec<String> {
        self.names_in("/1.0/instances")
    }

    fn snapshots(&self, name: &str) -> Vec<String> {
        self.names_in(&format!("/1.0/instances/{name}/snapshots"))
    }

    fn has_disk_limit(&self, name: &str) -> bool {
        let instance = self.query(&format!("/1.0/instances/{name}"));
        instance["expanded_devices"]["root"]["size"] == format!("{DISK_GIB}GiB")
    }
}

impl Drop for Lxd {
    fn drop(&mut self) {
        // Waiting closes its stdin, which tells it to end.
        let ended = self.daemon.wait().unwrap();
        if std::thread::panicking() || !ended.success() {
            let log = fs::read_to_string(self.folder.path().join("daemon.log"));
            eprintln!("--- LXD ({ended})\n{}", log.unwrap_or_default());
        }
    }
}
