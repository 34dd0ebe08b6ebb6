//! A stand-in Mac: a btrfs volume for Tart's folder, an image of each system, and the stand-in tools.

use std::fs::{self, File};
use std::os::unix::fs::{chown, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;

use bb_box_tests::{
    Background, Call, Rig, StandInGuest, enter_own_network, program, tool, wait_until,
};
use serde_json::{Value, json};

const TOOLS: [&str; 5] = ["tart", "diskutil", "hdiutil", "sw_vers", "security"];

pub const READ: &str = "echo $(cat ~/word /run/memory/word 2>/dev/null)";

const IOREG: &str = r#"case $3 in
AppleVirtIONetwork) echo "+-o AppleVirtIONetwork  <class AppleVirtIONetwork, id 0x100000231>"
    echo "      \"IOMACAddress\" = <$(tr -d : </sys/class/net/eth0/address)>" ;;
IOPlatformExpertDevice) echo "      \"IOPlatformUUID\" = \"$(cat /run/ecid)\"" ;;
*) echo '      "IOMACAddress" = <acde48001122>' ;;
esac"#;

const ID: &str = r#"case "$*" in
"-P -- admin") echo 'admin:********:501:20::0:0:Managed via Tart:/Users/admin:/bin/bash' ;;
"-G -- admin") echo 20 12 61 80 ;;
-[PG]\ --*) echo "id: $3: no such user" >&2; exit 1 ;;
*) exec /usr/bin/id "$@" ;;
esac"#;

const SCUTIL: &str = r#"[ "$1" = --set ] || exec hostname
hostname "$3"
echo "<plist><dict><key>Model</key><string>VirtualMac2,1</string><key>System</key><dict>
<key>System</key><dict><key>ComputerName</key><string>$3</string><key>HostName</key><string>$3</string></dict>
<key>Network</key><dict><key>HostNames</key><dict><key>LocalHostName</key><string>$3</string></dict></dict>
</dict></dict></plist>" >/Library/Preferences/SystemConfiguration/preferences.plist"#;

pub struct Mac {
    folder: tempfile::TempDir,
}

impl Mac {
    /// Moves this thread to a network namespace of its own.
    pub fn new() -> Self {
        enter_own_network();
        // The guests' addresses, so that nothing is dialled beyond this namespace.
        tool("ip address add 192.0.2.1/24 dev lo");
        let mac = Self {
            folder: tempfile::Builder::new().prefix("bb-box-mac-").tempdir_in("/var/tmp").unwrap(),
        };
        for folder in ["attached", "bin", "leases", "running", "switches", "volume"] {
            fs::create_dir(mac.path(folder)).unwrap();
        }
        TOOLS.iter().for_each(|name| mac.install(name));
        File::create(mac.path("volume.img")).unwrap().set_len(500 << 30).unwrap();
        let root = mac.folder.path().display();
        tool(&format!("mkfs.btrfs --quiet --nodiscard --metadata single {root}/volume.img"));
        tool(&format!("mount -o loop {root}/volume.img {root}/volume"));
        tool(&format!("mount -t tmpfs tmpfs {root}/running"));
        mac.make_image("linux-base", "linux", |_| {});
        mac.make_image("macos-base", "darwin", make_macos);
        mac
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn home(&self) -> PathBuf {
        self.path("volume/tart")
    }

    /// As Homebrew does, also at an upgrade.
    pub fn install(&self, name: &str) {
        let link = self.path("bin").join(name);
        fs::remove_file(&link).ok();
        symlink(program("stand-in-mac"), link).unwrap();
    }

    fn make_image(&self, name: &str, os: &str, adapt: fn(&Path)) {
        let (root, vm) = (self.path("running/image"), self.home().join("vms").join(name));
        StandInGuest::make_root(&root);
        script(&root, "shutdown", "touch /run/memory/powered-off");
        fs::write(root.join("etc/ssh/ssh_host_ed25519_key"), "the image's own key").unwrap();
        adapt(&root);
        fs::create_dir_all(&vm).unwrap();
        Call::ok(
            Command::new("tar").arg("-cf").arg(vm.join("disk.img")).arg("-C").arg(&root).arg("."),
        );
        File::options()
            .write(true)
            .open(vm.join("disk.img"))
            .unwrap()
            .set_len(5_000_000_000)
            .unwrap();
        fs::remove_dir_all(root).unwrap();
        fs::write(vm.join("nvram.bin"), "nvram").unwrap();
        let mut config = json!({
            "version": 1, "os": os, "arch": "arm64", "cpuCount": 4, "cpuCountMin": 1,
            "memorySize": 8u64 << 30, "memorySizeMin": 512 << 20, "macAddress": format!("06:00:00:00:00:0{}", os.len()),
            "display": {"width": 1024, "height": 768}, "diskFormat": "raw",
        });
        if os == "darwin" {
            (config["ecid"], config["hardwareModel"]) = ("ZWNpZA==".into(), "bW9kZWw=".into());
        }
        fs::write(vm.join("config.json"), config.to_string()).unwrap();
    }

    /// The fields that point a backend at this Mac.
    pub fn fields(&self) -> [(&'static str, String); 2] {
        [("path", self.path("bin")), ("home", self.home())]
            .map(|(name, path)| (name, path.display().to_string()))
    }

    /// Tart, as the Mac's own user would run it.
    pub fn tart(&self, arguments: &[&str]) -> Command {
        let mut tart = Command::new(self.path("bin/tart"));
        let path = format!("{}:{}", self.path("bin").display(), std::env::var("PATH").unwrap());
        tart.args(arguments)
            .env("PATH", path)
            .env("TART_HOME", self.home())
            .stdin(std::process::Stdio::null());
        tart
    }

    pub fn describe(&self, vm: &str) -> Value {
        serde_json::from_str(&Call::ok(&mut self.tart(&["get", vm, "--format", "json"]))).unwrap()
    }

    /// Turns one of the stand-in's switches on, until the result is dropped.
    #[must_use]
    pub fn with(&self, switch: &str, value: &str) -> Switch {
        let file = self.path("switches").join(switch);
        fs::write(&file, value).unwrap();
        Switch(file)
    }

    pub fn names_in(&self, folder: &Path) -> Vec<String> {
        let entries = fs::read_dir(folder).into_iter().flatten().flatten();
        let mut names: Vec<_> =
            entries.map(|entry| entry.file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }
}

impl Drop for Mac {
    fn drop(&mut self) {
        let switches = self.names_in(&self.path("switches"));
        switches.iter().for_each(|name| drop(fs::remove_file(self.path("switches").join(name))));
        for vm in self.names_in(&self.home().join("vms")) {
            Call::of(&mut self.tart(&["stop", &vm]));
        }
        for name in self.names_in(&self.path("running")) {
            StandInGuest::new(Path::new(""), &self.path("running").join(name)).stop();
        }
        for mount in ["running", "volume"] {
            Call::of(Command::new("umount").arg("--lazy").arg(self.path(mount)));
        }
        assert!(
            !self.path("harm").exists() || std::thread::panicking(),
            "a disk of the Mac's own was touched"
        );
    }
}

pub struct Switch(PathBuf);

impl Drop for Switch {
    fn drop(&mut self) {
        fs::remove_file(&self.0).ok();
    }
}

fn script(root: &Path, name: &str, text: &str) {
    use std::os::unix::fs::PermissionsExt;

    let path = root.join("usr/local/bin").join(name);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(&path, format!("#!/bin/sh\n{text}\n")).unwrap();
    fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
}

/// macOS's folders, with links where it has links or firmlinks, and its tools as scripts.
fn make_macos(root: &Path) {
    let data = root.join("System/Volumes/Data");
    for folder in [
        "private/var/run",
        "Users/admin",
        "Library/LaunchDaemons",
        "Library/Preferences/SystemConfiguration",
        "../../Library/CoreServices",
    ] {
        fs::create_dir_all(data.join(folder)).unwrap();
    }
    fs::write(root.join("System/Library/CoreServices/SystemVersion.plist"), "").unwrap();
    fs::rename(root.join("etc"), data.join("private/etc")).unwrap();
    fs::write(
        data.join("private/etc/passwd"),
        "root:*:0:0:System Administrator:/var/root:/bin/sh\n",
    )
    .unwrap();
    ["var", "home"].iter().for_each(|folder| fs::remove_dir_all(root.join(folder)).unwrap());
    for folder in ["private", "Users", "Library"] {
        symlink(format!("System/Volumes/Data/{folder}"), root.join(folder)).unwrap();
    }
    ["etc", "var"]
        .iter()
        .for_each(|folder| symlink(format!("private/{folder}"), root.join(folder)).unwrap());
    chown(data.join("Users/admin"), Some(501), Some(20)).unwrap();
    [("ioreg", IOREG), ("id", ID), ("scutil", SCUTIL)]
        .iter()
        .for_each(|(name, text)| script(root, name, text));
}

/// A real controller and agent, with a `tart` backend on a stand-in Mac. The install goes first.
pub struct Desk {
    pub rig: Rig,
    pub mac: Mac,
}

impl Desk {
    pub fn up() -> Self {
        let desk = Self { mac: Mac::new(), rig: Rig::unstarted() };
        desk.rig.ok(&["up", "--no-local"]);
        desk.rig.ok(&["option", "set", "general.firstStandardBuild=false"]);
        let mut fields = vec![
            "--field=macos-image=macos-base".to_owned(),
            "--field=linux-image=linux-base".to_owned(),
        ];
        fields.extend(desk.mac.fields().map(|(name, value)| format!("--field={name}={value}")));
        let fields = fields.iter().map(String::as_str);
        desk.rig.ok(&["backend", "add", "tart"].into_iter().chain(fields).collect::<Vec<_>>());
        desk
    }

    /// Returns the name of its VM.
    pub fn acquire(&self, kind: &str, name: &str) -> String {
        let flags = ["--cores", "1", "--memory-gib", "1"];
        vm_of(&self.rig.json(&[&["acquire", kind, "--name", name][..], &flags].concat()))
    }

    pub fn vm_folder(&self, vm: &str) -> PathBuf {
        self.mac.home().join("vms").join(vm)
    }

    pub fn config_of(&self, vm: &str) -> Value {
        serde_json::from_slice(&fs::read(self.vm_folder(vm).join("config.json")).unwrap()).unwrap()
    }

    pub fn run_outside(&self, vm: &str) -> OutsideRun<'_> {
        let run = Background::start(&mut self.mac.tart(&["run", vm]));
        wait_until("it has booted", || self.mac.path("running").join(vm).join("answers").exists());
        OutsideRun(&self.mac, vm.to_owned(), run)
    }

    /// How often the stand-in was called with words that start so.
    pub fn calls(&self, start: &str) -> usize {
        fs::read_to_string(self.mac.path("calls"))
            .unwrap()
            .lines()
            .filter(|line| line.starts_with(start))
            .count()
    }

    pub fn snapshot_folder(&self, snapshot: &Value) -> PathBuf {
        self.mac.home().join("bb-box-snapshots").join(snapshot["id"].as_str().unwrap())
    }

    pub fn work_folder(&self) -> PathBuf {
        self.mac.home().join(format!("bb-box-snapshots/.work-{}", self.rig.install_id()))
    }

    /// Writes the word to the box's disk and to its memory.
    pub fn write(&self, name: &str, word: &str) {
        self.rig.run(name, &format!("echo {word} | tee ~/word >/run/memory/word"));
    }

    /// What its disk holds, then what its memory holds, if anything.
    pub fn read(&self, name: &str) -> String {
        self.rig.run(name, READ)
    }

    pub fn until_state(&self, name: &str, state: &str) {
        wait_until(&format!("{name} is {state}"), || self.rig.state_of(name) == state);
    }

    /// Starts the install, which must be down, without its database.
    pub fn lose_the_records(&self) {
        for file in ["snapshots.db", "snapshots.db-wal", "snapshots.db-shm"] {
            fs::remove_file(self.rig.home().join(file)).ok();
        }
        self.rig.ok(&["up"]);
        self.rig.ok(&["sweep"]);
    }

    /// Releases every box, and checks that the Mac then holds nothing but its images.
    pub fn clear(&self) {
        for name in self.rig.column(&["list"], "name") {
            self.rig.ok(&["release", &name, "--delete-kept"]);
        }
        let mac = &self.mac;
        assert_eq!(mac.names_in(&mac.home().join("vms")), ["linux-base", "macos-base"]);
        assert_eq!(
            mac.names_in(&mac.home().join("bb-box-snapshots"))
                .iter()
                .find(|name| !name.starts_with(".work-")),
            None
        );
        assert_eq!(mac.names_in(&self.work_folder()).iter().find(|name| *name != ".trash"), None);
        for folder in [self.work_folder().join(".trash"), mac.path("attached")] {
            assert_eq!(mac.names_in(&folder), [""; 0]);
        }
    }
}

pub fn vm_of(view: &Value) -> String {
    format!("bb-box-{}", view["id"].as_str().unwrap())
}

/// A `tart run` that the Mac's own user began. Dropping it cuts the power.
pub struct OutsideRun<'a>(&'a Mac, String, Background);

impl Drop for OutsideRun<'_> {
    fn drop(&mut self) {
        if self.2.child.try_wait().unwrap().is_none() {
            Call::of(&mut self.0.tart(&["stop", &self.1]));
        }
    }
}
