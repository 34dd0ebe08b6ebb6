//! `tart run`. A guest's memory is its hostname and the files in `/run/memory`; its processes are not
//! saved. Its disk is written only at a shutdown or a suspend, so a power cut loses the whole run.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::net::Ipv4Addr;
use std::os::unix::net::UnixListener;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, SystemTime};

use bb_box_tests::{Call, Machine, StandInGuest};
use rustix::fs::{FlockOperation, fcntl_lock};
use serde_json::{Value, json};
use signal_hook::consts::{SIGINT, SIGUSR1};

use crate::tart::{STATE, Vm, home, random_hex, random_mac};
use crate::{disk, fail, is_on, mac, reach, switch};

const INTERNAL_ERROR: &str =
    "Error Domain=VZErrorDomain Code=1 \"The virtual machine failed to start.\"";
const BAD_STATE: &str = "Error Domain=VZErrorDomain Code=12 \"The virtual machine failed to restore with error “invalid argument”.\"";

/// Written to the disk and to the memory at a suspend, to show if the two are ever parted.
const PAIRING: &str = "pairing";

fn leases() -> impl Iterator<Item = (Ipv4Addr, PathBuf)> {
    (2..255).map(|last| (Ipv4Addr::new(192, 0, 2, last), mac().join(format!("leases/{last}"))))
}

pub fn lease_of(config: &Value) -> Option<Ipv4Addr> {
    let is_its =
        |file: &PathBuf| fs::read_to_string(file).is_ok_and(|mac| config["macAddress"] == mac);
    leases().find(|(_, file)| is_its(file)).map(|(address, _)| address)
}

/// The lowest free address, which may be one that another guest has just given back.
fn lease(config: &Value) -> Ipv4Addr {
    lease_of(config).unwrap_or_else(|| {
        let (address, file) = leases().find(|(_, file)| File::create_new(file).is_ok()).unwrap();
        fs::write(file, config["macAddress"].as_str().unwrap()).unwrap();
        address
    })
}

/// All that must be the same for saved memory to load.
fn machine_of(config: &Value) -> Value {
    let parts = ["macAddress", "ecid", "cpuCount", "memorySize"].map(|key| &config[key]);
    json!([parts, crate::build(), crate::version()])
}

pub fn run(vm: &Vm, flags: &[&str]) {
    let [stop, suspend] = [SIGINT, SIGUSR1].map(|signal| {
        let flag = Arc::new(AtomicBool::new(false));
        signal_hook::flag::register(signal, Arc::clone(&flag)).unwrap();
        flag
    });
    let mut config = vm.config();
    let (is_macos, is_suspendable) =
        (config["os"] == "darwin", flags.contains(&"--suspendable") || vm.is_suspended());
    if is_suspendable && !is_macos {
        fail(64, "Error: You can only suspend macOS VMs");
    }
    let storage = File::open(home()).unwrap();
    storage.lock().unwrap();
    let others = vm.running_besides();
    if others.iter().any(|other| other["macAddress"] == config["macAddress"]) {
        println!("There is already a running VM with the same MAC address!");
        config["macAddress"] = random_mac();
        fs::remove_file(vm.folder.join(STATE)).ok();
        vm.save(&config);
    }
    let lock = File::options().write(true).open(vm.folder.join("config.json")).unwrap();
    if fcntl_lock(&lock, FlockOperation::NonBlockingLockExclusive).is_err() {
        fail(2, &format!("VM \"{}\" is already running!", vm.name));
    }
    drop(storage);

    let machine = machine_of(&config);
    let memory = load(vm, &machine);
    reach("start");
    let elsewhere = switch("guests-of-other-apps").map_or(0, |count| count.parse().unwrap());
    if is_macos && others.iter().filter(|other| other["os"] == "darwin").count() + elsewhere >= 2 {
        fail(1, "The number of VMs exceeds the system limit");
    }
    if is_on("keychain-locked") || fs::remove_file(mac().join("switches/fail-start-once")).is_ok() {
        fail(1, INTERNAL_ERROR);
    }
    let guest = boot(vm, &config, memory);
    let live = PathBuf::from(format!("/proc/{}/root/run", guest.pid().unwrap().as_raw_nonzero()));
    let power_off = |writes: bool| {
        fs::remove_file(vm.scratch().join("answers")).unwrap();
        guest.stop();
        if writes {
            disk::pack(&vm.scratch().join("root"), &vm.folder.join("disk.img"));
        }
        fs::remove_dir_all(vm.scratch()).unwrap();
    };

    while !stop.load(Ordering::SeqCst) {
        if !guest.is_running() {
            power_off(false);
            return println!("guest has stopped the virtual machine due to error: it crashed");
        } else if live.join("memory/powered-off").exists() {
            power_off(true);
            let released =
                leases().find(|(address, _)| !is_macos && Some(*address) == lease_of(&config));
            released.into_iter().for_each(|(_, file)| fs::remove_file(file).unwrap());
            return println!("guest has stopped the virtual machine");
        } else if suspend.swap(false, Ordering::SeqCst) {
            let give_up = |why: &str| -> ! {
                println!("Failed to suspend the VM: {why}");
                std::process::exit(1)
            };
            if !is_suspendable {
                power_off(false);
                give_up("its devices cannot be saved");
            }
            println!("pausing VM to take a snapshot...");
            let pairing = random_hex(16).concat();
            fs::write(vm.scratch().join("root").join(PAIRING), &pairing).unwrap();
            let files = fs::read_dir(live.join("memory")).unwrap().flatten();
            let files: BTreeMap<_, _> = files
                .map(|file| {
                    (
                        file.file_name().into_string().unwrap(),
                        fs::read_to_string(file.path()).unwrap(),
                    )
                })
                .collect();
            let name = Call::ok(&mut guest.command(&["uname", "-n"]));
            let state =
                json!({"machine": machine, "pairing": pairing, "files": files, "name": name})
                    .to_string();
            power_off(true);
            println!("creating a snapshot...");
            fs::write(vm.folder.join(STATE), &state[..state.len() / 2]).unwrap();
            reach("save");
            if is_on("fail-suspend") || suspend.load(Ordering::SeqCst) {
                give_up("the save was cut short");
            }
            fs::write(vm.folder.join(STATE), state).unwrap();
            return println!(
                "snapshot created successfully! shutting down the VM...\nStopping VM..."
            );
        }
        std::thread::sleep(Duration::from_millis(5));
    }
    println!("Stopping VM...");
    power_off(false);
}

/// A load that fails keeps the file. One that works deletes it, before the VM has started.
fn load(vm: &Vm, machine: &Value) -> Option<Value> {
    let state = fs::read(vm.folder.join(STATE)).ok()?;
    println!("restoring VM state from a snapshot...");
    let state =
        serde_json::from_slice(&state).ok().filter(|state: &Value| state["machine"] == *machine);
    let state = state.filter(|_| !is_on("fail-load")).unwrap_or_else(|| fail(1, BAD_STATE));
    fs::remove_file(vm.folder.join(STATE)).unwrap();
    println!("resuming VM...");
    Some(state)
}

fn boot(vm: &Vm, config: &Value, memory: Option<Value>) -> StandInGuest {
    let (guest, root, image) = (vm.guest(), vm.scratch().join("root"), vm.folder.join("disk.img"));
    guest.stop();
    fs::remove_dir_all(vm.scratch()).ok();
    disk::unpack(&image, &root);
    File::options().write(true).open(&image).unwrap().set_modified(SystemTime::now()).unwrap();

    let mac = config["macAddress"].as_str().unwrap().to_owned();
    let mut files = vec![("/run/memory/.keep".to_owned(), String::new())];
    let mut script = "chmod 777 /run/memory".to_owned();
    if config["os"] == "linux" {
        let client = switch("client-id").unwrap_or_else(|| format!("01{}", mac.replace(':', "")));
        files.push(("/run/systemd/netif/leases/2".to_owned(), format!("CLIENTID={client}\n")));
    } else {
        files.push(("/run/ecid".to_owned(), config["ecid"].as_str().unwrap().to_owned()));
        // Tart's images log their user in by themselves.
        script += if is_on("nobody-logs-in") {
            "; touch /dev/console"
        } else {
            "; install -o 501 /dev/null /dev/console"
        };
    }
    if let Some(memory) = &memory {
        assert_eq!(
            memory["pairing"],
            fs::read_to_string(root.join(PAIRING)).unwrap(),
            "memory of another disk"
        );
        let saved = memory["files"].as_object().unwrap().iter();
        files.extend(saved.map(|(name, text)| {
            (format!("/run/memory/{name}"), text.as_str().unwrap().to_owned())
        }));
        script += &format!(
            "; chmod 666 /run/memory/.keep /run/memory/* 2>/dev/null; hostname {}",
            memory["name"]
        );
    } else if config["os"] == "darwin" {
        // What launchd does at a boot.
        script += "; rm -rf /var/run; mkdir /var/run; for job in /Library/LaunchDaemons/*.plist; do \
                   grep -qs RunAtLoad $job && $(sed -n '/<array>/s/<[^>]*>/ /gp' $job); done; true";
    }
    guest.boot(&Machine { mac, address: Some(lease(config)), files });
    Call::ok(&mut guest.command(&["sh", "-c", &script]));

    fs::write(vm.scratch().join("answers"), "").unwrap();
    std::env::set_current_dir(&vm.folder).unwrap();
    fs::remove_file("control.sock").ok();
    UnixListener::bind("control.sock").unwrap();
    guest
}
