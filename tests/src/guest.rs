//! A guest for providers' stand-ins: real processes, in namespaces of their own, over a real folder.
//! Its state is on disk, so any process can pick it up.

use std::fs;
use std::io::{BufRead, BufReader};
use std::net::Ipv4Addr;
use std::os::unix::fs::{chown, symlink};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};

use crate::wait_until;

const PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// The clock is the machine's own in every namespace, so nothing in a guest may be able to set it.
const WITHOUT_CLOCK: [&str; 3] = ["setpriv", "--bounding-set=-sys_time", "--inh-caps=-sys_time"];

/// What a provider gives a guest at a boot.
#[derive(Clone, Debug, Default)]
pub struct Machine {
    /// That of `eth0`. With an empty one the guest has no card.
    pub mac: String,
    /// Given to `eth0` after the boot's identity check, unless that fails.
    pub address: Option<Ipv4Addr>,
    /// Paths and texts that are there before the guest's units run.
    pub files: Vec<(String, String)>,
}

pub struct StandInGuest {
    root: PathBuf,
    run: PathBuf,
}

impl StandInGuest {
    /// A root filesystem of a few files. A running guest sees the machine's `/usr` in it, read-only.
    pub fn make_root(root: &Path) {
        for folder in "dev etc/ssh home/box proc root run sys tmp usr/local/bin var/log".split(' ')
        {
            fs::create_dir_all(root.join(folder)).unwrap();
        }
        for folder in ["bin", "lib", "lib64", "sbin"] {
            symlink(format!("usr/{folder}"), root.join(folder)).unwrap();
        }
        // The machine's own would wait out its retries in each standard build.
        symlink("/bin/false", root.join("usr/local/bin/npm")).unwrap();
        let users = "root:x:0:0::/root:/bin/bash\nbox:x:1000:1000::/home/box:/bin/bash\n";
        fs::write(root.join("etc/passwd"), users).unwrap();
        fs::write(root.join("etc/group"), "root:x:0:\nbox:x:1000:\n").unwrap();
        chown(root.join("home/box"), Some(1000), Some(1000)).unwrap();
        for (folder, mode) in [("", 0o755), ("tmp", 0o1777)] {
            rustix::fs::chmod(root.join(folder), rustix::fs::Mode::from_raw_mode(mode)).unwrap();
        }
    }

    /// `run` is a folder outside the root, for this guest alone.
    pub fn new(root: &Path, run: &Path) -> Self {
        Self { root: root.to_owned(), run: run.to_owned() }
    }

    /// Returns once the guest takes commands, while its units still run. The other end of its card is
    /// `guest<pid>` in the caller's network namespace, which must be one that the test made.
    pub fn boot(&self, machine: &Machine) {
        assert!(!self.is_running(), "the guest runs already");
        fs::create_dir_all(&self.run).unwrap();
        let mut holder = Command::new("unshare")
            .args(["--mount", "--pid", "--net", "--uts", "--ipc", "--fork", "--kill-child"])
            .args(WITHOUT_CLOCK)
            .args(["bash", "-c", include_str!("guest.sh"), "stand-in-guest"])
            .arg(&self.root)
            .arg(&machine.mac)
            .arg(machine.address.map(|address| address.to_string()).unwrap_or_default())
            .args(machine.files.iter().flat_map(|(path, text)| [path, text]))
            .env_clear()
            .env("PATH", PATH)
            .stdin(fs::File::open("/proc/thread-self/ns/net").unwrap())
            .stdout(Stdio::piped())
            .stderr(fs::File::create(self.run.join("boot.log")).unwrap())
            .process_group(0)
            .spawn()
            .unwrap();
        let mut pid = String::new();
        BufReader::new(holder.stdout.take().unwrap()).read_line(&mut pid).unwrap();
        std::thread::spawn(move || holder.wait());
        let identity = started_at(pid.trim()).unwrap_or_else(|| {
            panic!("no boot: {}", fs::read_to_string(self.run.join("boot.log")).unwrap())
        });
        fs::write(self.run.join("pid"), format!("{} {identity}", pid.trim())).unwrap();
    }

    /// Its first process.
    pub fn pid(&self) -> Option<Pid> {
        let text = fs::read_to_string(self.run.join("pid")).ok()?;
        let (pid, start) = text.split_once(' ')?;
        (started_at(pid)? == start).then(|| Pid::from_raw(pid.parse().ok()?))?
    }

    pub fn is_running(&self) -> bool {
        self.pid().is_some()
    }

    /// A command as root in the guest. It fails if the guest is not running.
    pub fn command(&self, argv: &[impl AsRef<std::ffi::OsStr>]) -> Command {
        let target = self.pid().map_or(0, |pid| pid.as_raw_nonzero().get());
        let mut command = Command::new(WITHOUT_CLOCK[0]);
        command.args(&WITHOUT_CLOCK[1..]).env_clear().env("PATH", PATH).env("HOME", "/root");
        command.args(["nsenter", "--mount", "--pid", "--net", "--uts", "--ipc"]);
        command.arg(format!("--target={target}")).arg("--").args(argv);
        command
    }

    /// Ends all of its processes at once.
    pub fn stop(&self) {
        if let Some(pid) = self.pid() {
            kill_process(pid, Signal::KILL).ok();
            wait_until("the guest has stopped", || !self.is_running());
        }
    }
}

/// With its number, this names one live process for good.
fn started_at(pid: &str) -> Option<String> {
    let stat = fs::read_to_string(format!("/proc/{}/stat", pid.parse::<u32>().ok()?)).ok()?;
    let fields: Vec<_> = stat.rsplit_once(") ")?.1.split(' ').collect();
    (fields[0] != "Z").then(|| fields[19].to_owned())
}
