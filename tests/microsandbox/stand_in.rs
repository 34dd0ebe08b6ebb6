//! Plays `msb` where a microVM would have to boot, and hands all else to the real program.
//!
//! Every command reaches the real `msb`, which keeps the store and checks the flags, and whose boots
//! fail. Beside its store, this keeps each sandbox's and snapshot's files in a folder and runs a guest
//! over them. A snapshot "with memory" is a disk snapshot with a mark: no process is saved.
//!
//! It is run through a link in a folder that also holds `real`, a link to the real program, and may
//! hold `fault`: words of a command, a colon, and `fail` or a process to kill once that is done.

use std::fs;
use std::io::Write;
use std::net::Ipv4Addr;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio, exit};

use bb_box_tests::{Call, Machine, StandInGuest};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

/// So that a boot fails at once, and the same on every machine.
const WITHOUT_KVM: &str = r#"[ ! -e /dev/kvm ] || mount --bind /dev/null /dev/kvm; exec "$@""#;

struct StandIn {
    folder: PathBuf,
    words: Vec<String>,
}

fn main() {
    let mut words = std::env::args();
    let folder = Path::new(&words.next().unwrap()).parent().unwrap().to_owned();
    let msb = StandIn { folder, words: words.collect() };
    let line = msb.words.join(" ");
    let mut log =
        fs::File::options().create(true).append(true).open(msb.folder.join("log")).unwrap();
    log.write_all(format!("{line:?}\n").as_bytes()).unwrap();

    let fault = fs::read_to_string(msb.folder.join("fault")).unwrap_or_default();
    let fault = fault.split_once(':').filter(|(words, _)| line.starts_with(words));
    fault.inspect(|_| fs::remove_file(msb.folder.join("fault")).unwrap());
    if fault.is_some_and(|(_, what)| what == "fail") {
        finish(&msb.real(&msb.words));
    }
    msb.act();
    if let Some((_, pid)) = fault {
        kill_process(Pid::from_raw(pid.parse().unwrap()).unwrap(), Signal::KILL).unwrap();
    }
}

fn finish(output: &Output) -> ! {
    std::io::stdout().write_all(&output.stdout).unwrap();
    std::io::stderr().write_all(&output.stderr).unwrap();
    exit(output.status.code().unwrap())
}

fn refuse(why: &str) -> ! {
    eprintln!("error: {why}");
    exit(1)
}

fn copy(from: &Path, to: &Path) {
    Call::ok(Command::new("cp").arg("-aT").args([from, to]));
}

impl StandIn {
    fn real(&self, words: &[impl AsRef<std::ffi::OsStr>]) -> Output {
        let real = self.folder.join("real").canonicalize().unwrap();
        let mut command = Command::new(&real);
        if words
            .iter()
            .take(2)
            .any(|word| ["create", "start", "restore"].map(AsRef::as_ref).contains(&word.as_ref()))
        {
            command = Command::new("unshare");
            command.args(["--mount", "sh", "-c", WITHOUT_KVM, "sh"]).arg(real);
        }
        command.args(words).stdin(Stdio::null()).output().unwrap()
    }

    /// Ends the program as the real one did, unless that succeeded or got as far as its boot.
    fn pass_on(&self, without: &str) -> Vec<u8> {
        let output = self.real(&Vec::from_iter(self.words.iter().filter(|word| *word != without)));
        if !output.status.success() && !output.stderr.starts_with(b"error: failed to start") {
            finish(&output);
        }
        output.stdout
    }

    fn json(&self) -> Value {
        serde_json::from_slice(&self.pass_on("")).unwrap()
    }

    fn config(&self, name: &str) -> Value {
        let output = self.real(&["inspect", name, "--format", "json"]);
        serde_json::from_slice::<Value>(&output.stdout).unwrap_or_else(|_| finish(&output))["config"].take()
    }

    fn flag(&self, name: &str) -> Option<&str> {
        self.words.iter().find_map(|word| word.strip_prefix(name))
    }

    fn files(&self, name: &str) -> PathBuf {
        self.folder.join("files").join(name)
    }

    /// Holds the size that a snapshot with memory was taken at.
    fn memory(&self, snapshot: &str) -> PathBuf {
        self.files(snapshot).with_extension("memory")
    }

    fn guest(&self, name: &str) -> StandInGuest {
        StandInGuest::new(&self.files(name), &self.folder.join("run").join(name))
    }

    fn boot(&self, name: &str) {
        let (mac, address) = ("02:00:00:00:00:01".to_owned(), Some(Ipv4Addr::new(172, 16, 0, 2)));
        self.guest(name).boot(&Machine { mac, address, files: Vec::new() });
        if !self.config(name)["mounts"]
            .as_array()
            .unwrap()
            .iter()
            .any(|mount| mount["guest"] == "/run")
        {
            Call::ok(&mut self.guest(name).command(&["umount", "--lazy", "/run"]));
        }
    }

    fn act(&self) {
        let words: Vec<_> = self.words.iter().map(String::as_str).collect();
        let show_status = |sandbox: &mut Value| {
            if self.guest(sandbox["name"].as_str().unwrap()).is_running() {
                sandbox["status"] = "Running".into();
            }
        };
        match words[..] {
            ["doctor"] => {}
            ["--version"] => {
                panic!("{}", Command::new(self.folder.join("real")).args(words).exec())
            }
            ["list", "--format", "json"] => {
                let mut all = self.json();
                all.as_array_mut().unwrap().iter_mut().for_each(show_status);
                println!("{all}");
            }
            ["inspect", ..] => {
                let mut one = self.json();
                show_status(&mut one);
                println!("{one}");
            }
            ["create", ..] => {
                self.pass_on("");
                let name = self.flag("--name=").unwrap();
                StandInGuest::make_root(&self.files(name));
                self.boot(name);
            }
            ["start", .., name] => {
                self.pass_on("");
                self.boot(name);
            }
            [verb @ ("stop" | "remove"), .., name] => {
                self.guest(name).stop();
                self.pass_on("");
                if verb == "remove" {
                    fs::remove_dir_all(self.files(name)).ok();
                }
            }
            ["exec", ..] => self.exec(&words),
            ["snapshot", "list", ..] => {
                let mut all = self.json();
                for one in all.as_array_mut().unwrap() {
                    if self.memory(one["name"].as_str().unwrap()).exists() {
                        one["scope"] = "full".into();
                    }
                }
                println!("{all}");
            }
            ["snapshot", "create", name, ..] => {
                let sandbox = self.flag("--sandbox=").unwrap();
                let is_full = self.flag("--full").is_some() && self.guest(sandbox).is_running();
                self.pass_on(if is_full { "--full" } else { "" });
                copy(&self.files(sandbox), &self.files(name));
                if is_full {
                    let size = &self.config(sandbox)["resources"];
                    fs::write(
                        self.memory(name),
                        format!("{} {}M", size["cpus"], size["memory_mib"]),
                    )
                    .unwrap();
                }
            }
            ["snapshot", "restore", address, ..] => {
                self.restore(address.split_once(':').unwrap().1)
            }
            ["snapshot", "remove", .., address] => {
                self.pass_on("");
                fs::remove_dir_all(self.files(address.split_once(':').unwrap().1)).unwrap();
            }
            _ => std::io::stdout().write_all(&self.pass_on("")).unwrap(),
        }
    }

    fn restore(&self, snapshot: &str) {
        let captured = fs::read_to_string(self.memory(snapshot)).ok();
        let asked =
            format!("{} {}", self.flag("--cpus=").unwrap(), self.flag("--memory=").unwrap());
        if self.flag("--disk-only").is_none()
            && captured.as_ref().is_some_and(|size| *size != asked)
        {
            refuse(
                "invalid config: a full snapshot must restore with its captured CPU and memory geometry",
            );
        }
        self.pass_on(if captured.is_some() { "--disk-only" } else { "" });
        let name = self.flag("--name=").unwrap();
        copy(&self.files(snapshot), &self.files(name));
        self.boot(name);
    }

    /// The command gets the variables that the real store holds for the sandbox.
    fn exec(&self, words: &[&str]) {
        let end = words.iter().position(|word| *word == "--").unwrap();
        let name = words[end - 1];
        if fs::File::create_new(self.folder.join("exec-was-parsed")).is_ok() {
            let parsed =
                self.real(&[&words[..end - 1], &["no-such-sandbox", "--", "true"]].concat());
            assert!(parsed.stderr.starts_with(b"error: sandbox not found"), "{parsed:?}");
        }
        assert!(self.guest(name).is_running(), "the real msb would boot {name} for this");
        let mut command = self.guest(name).command(&words[end + 1..]);
        for variable in self.config(name)["env"].as_array().unwrap() {
            command.env(variable["key"].as_str().unwrap(), variable["value"].as_str().unwrap());
        }
        panic!("{}", command.exec());
    }
}
