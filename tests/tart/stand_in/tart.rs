//! Tart's commands, with the ways of its source at 2.35.

use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use bb_box_tests::{StandInGuest, wait_until};
use rustix::process::{FlockType, Pid, Signal, fcntl_getlk, kill_process};
use serde_json::{Value, json};

use crate::{fail, mac, reach, run};

pub const STATE: &str = "state.vzvmsave";
/// What every ASIF disk can hold, however short its file.
pub const ASIF_BYTES: u64 = 50_000_000_000;
const FILES: [&str; 3] = ["config.json", "disk.img", "nvram.bin"];

pub fn home() -> PathBuf {
    std::env::var_os("TART_HOME").unwrap().into()
}

pub struct Vm {
    pub name: String,
    pub folder: PathBuf,
}

impl Vm {
    fn find(name: &str) -> Option<Self> {
        let folder = home().join("vms").join(name);
        FILES
            .iter()
            .all(|file| folder.join(file).exists())
            .then(|| Self { name: name.to_owned(), folder })
    }

    fn open(name: &str) -> Self {
        Self::find(name)
            .unwrap_or_else(|| fail(2, &format!("the specified VM \"{name}\" does not exist")))
    }

    /// The configuration of each other VM that runs.
    pub fn running_besides(&self) -> Vec<Value> {
        let names = fs::read_dir(home().join("vms")).unwrap().flatten();
        let vms = names.filter_map(|entry| Self::find(entry.file_name().to_str()?));
        vms.filter(|vm| vm.name != self.name && vm.pid().is_some()).map(|vm| vm.config()).collect()
    }

    pub fn config(&self) -> Value {
        serde_json::from_slice(&fs::read(self.folder.join("config.json")).unwrap()).unwrap()
    }

    pub fn save(&self, config: &Value) {
        fs::write(self.folder.join("config.json"), config.to_string()).unwrap();
    }

    fn pid(&self) -> Option<Pid> {
        let config = File::open(self.folder.join("config.json")).ok()?;
        fcntl_getlk(&config, &FlockType::ReadLock.into()).unwrap()?.pid
    }

    fn running_pid(&self) -> Pid {
        self.pid().unwrap_or_else(|| fail(2, &format!("VM \"{}\" is not running", self.name)))
    }

    pub fn is_suspended(&self) -> bool {
        self.pid().is_none() && self.folder.join(STATE).exists()
    }

    pub fn scratch(&self) -> PathBuf {
        mac().join("running").join(&self.name)
    }

    pub fn guest(&self) -> StandInGuest {
        StandInGuest::new(&self.scratch().join("root"), &self.scratch())
    }
}

pub fn random_hex(bytes: usize) -> Vec<String> {
    let uuid = fs::read_to_string("/proc/sys/kernel/random/uuid").unwrap().replace('-', "");
    (0..bytes).map(|place| uuid[2 * place..][..2].to_owned()).collect()
}

pub fn random_mac() -> Value {
    format!("06:{}", random_hex(5).join(":")).into()
}

pub fn main(arguments: &[&str]) {
    if !matches!(arguments, ["clone", ..]) {
        fs::remove_dir_all(home().join("tmp")).ok();
        fs::create_dir_all(home().join("tmp")).ok();
    }
    match arguments {
        ["--version"] => println!("{}", crate::version()),
        ["clone", "--", from, to] | ["clone", from, to] => clone(&Vm::open(from), to),
        ["set", name, changes @ ..] => set(&Vm::open(name), changes),
        ["get", name, "--format", "json"] => println!("{}", describe(&Vm::open(name))),
        ["run", name, flags @ ..] => run::run(&Vm::open(name), flags),
        ["suspend", name] => kill_process(Vm::open(name).running_pid(), Signal::USR1).unwrap(),
        ["stop", name] | ["stop", name, "--timeout", _] => stop(&Vm::open(name)),
        ["ip", name] => match run::lease_of(&Vm::open(name).config()) {
            Some(address) => println!("{address}"),
            None => fail(1, "no IP address found"),
        },
        ["exec", "-i", name, argv @ ..] => exec(&Vm::open(name), argv),
        _ => fail(64, &format!("Error: the stand-in does not know {arguments:?}")),
    }
}

/// It replaces a VM of that name, and a suspended source's memory and MAC address carry over.
fn clone(from: &Vm, name: &str) {
    let to = Vm { name: name.to_owned(), folder: home().join("vms").join(name) };
    fs::remove_dir_all(&to.folder).ok();
    fs::create_dir(&to.folder).unwrap();
    let files = FILES.into_iter().chain(from.is_suspended().then_some(STATE));
    let mut copy = Command::new("cp");
    copy.arg("--reflink=always").args(files.map(|file| from.folder.join(file))).arg(&to.folder);
    assert!(copy.status().unwrap().success());
    if !from.is_suspended() {
        let mut config = to.config();
        config["macAddress"] = random_mac();
        to.save(&config);
    }
    reach("cloned");
}

/// It looks at no state, and leaves the state file.
fn set(vm: &Vm, mut changes: &[&str]) {
    reach("set");
    let mut config = vm.config();
    let number = |text: &str| text.parse::<u64>().unwrap();
    loop {
        match changes {
            [] => {
                let is_short =
                    |key: &str| config[key].as_u64() < config[format!("{key}Min")].as_u64();
                if config["os"] == "darwin" && (is_short("cpuCount") || is_short("memorySize")) {
                    fail(1, "VM should have more at minimum");
                }
                return vm.save(&config);
            }
            ["--cpu", count, ..] => config["cpuCount"] = number(count).into(),
            ["--memory", mib, ..] => config["memorySize"] = (number(mib) << 20).into(),
            ["--disk-size", gb, ..] => {
                let disk = File::options().write(true).open(vm.folder.join("disk.img")).unwrap();
                let length = number(gb) * 1_000_000_000;
                let is_asif = config["diskFormat"] == "asif";
                if length < if is_asif { ASIF_BYTES } else { disk.metadata().unwrap().len() } {
                    fail(1, "new disk size should be larger than the current disk size");
                }
                disk.set_len(length).unwrap();
            }
            ["--random-mac", ..] => config["macAddress"] = random_mac(),
            ["--random-serial", ..] if config["os"] == "darwin" => {
                config["ecid"] = random_hex(16).concat().into()
            }
            _ => fail(64, &format!("Error: Unknown option '{}'", changes[0])),
        }
        changes = &changes[if changes[0].starts_with("--random") { 1 } else { 2 }..];
    }
}

fn describe(vm: &Vm) -> Value {
    let (config, runs) = (vm.config(), vm.pid().is_some());
    json!({
        "OS": config["os"],
        "CPU": config["cpuCount"],
        "Memory": config["memorySize"].as_u64().unwrap() >> 20,
        "Disk": vm.folder.join("disk.img").metadata().unwrap().len() / 1_000_000_000,
        "DiskFormat": config["diskFormat"],
        "Size": "0.005",
        "Display": "1024x768",
        "Running": runs,
        "State": if runs { "running" } else if vm.is_suspended() { "suspended" } else { "stopped" },
    })
}

fn stop(vm: &Vm) {
    if vm.is_suspended() {
        return fs::remove_file(vm.folder.join(STATE)).unwrap();
    }
    kill_process(vm.running_pid(), Signal::INT).unwrap();
    wait_until("the VM has stopped", || vm.pid().is_none());
}

/// The guest has no sudo, so what asks for it is run as root and nothing else is run.
fn exec(vm: &Vm, argv: &[&str]) {
    reach("exec");
    vm.running_pid();
    if !vm.scratch().join("answers").exists() {
        fail(
            1,
            "Failed to connect to the VM using its control socket, is the Tart Guest Agent running?",
        );
    }
    let ["sudo", "-n", argv @ ..] = argv else { fail(1, "Permission denied") };
    fail(1, &vm.guest().command(argv).exec().to_string())
}
