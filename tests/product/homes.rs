//! Installs side by side, their purge, and a pool on the person's own filesystem.

use std::fs;
use std::path::{Path, PathBuf};

use bb_box_tests::{Rig, enter_own_network, tool};

/// Finds what one install has on the machine, also after its home is gone.
struct Footprint {
    install: String,
    home: String,
    slot: PathBuf,
    daemons: Vec<rustix::process::Pid>,
}

const EVERYTHING: [&str; 9] =
    ["mount", "loop device", "link", "cgroup", "table", "slot", "run folder", "daemon", "home"];

impl Footprint {
    fn of(rig: &Rig) -> Self {
        let install = rig.install_id();
        let mut slots = fs::read_dir("/run/bb-box/slots").unwrap().map(|slot| slot.unwrap().path());
        Self {
            slot: slots.find(|slot| names(slot, &install)).unwrap(),
            home: rig.home().display().to_string(),
            daemons: ["controller", "agent"].map(|daemon| rig.pid_of(daemon).unwrap()).into(),
            install,
        }
    }

    fn present(&self) -> Vec<&'static str> {
        let number: u8 = self.slot.file_name().unwrap().to_str().unwrap().parse().unwrap();
        let cgroups = Path::new("/sys/fs/cgroup");
        let hierarchies = fs::read_dir(cgroups).unwrap().map(|entry| entry.unwrap().path());
        let is_running = |pid| Path::new(&format!("/proc/{pid}/exe")).exists();
        let found = [
            fs::read_to_string("/proc/self/mountinfo").unwrap().contains(&self.install),
            tool("losetup --list --output BACK-FILE").contains(&self.home),
            tool("ip -brief link").contains(&format!("bbx{number:02x}")),
            hierarchies
                .chain([cgroups.into()])
                .any(|top| top.join(format!("bb-box-{}", self.install)).exists()),
            tool("nft list tables").contains(&self.install),
            names(&self.slot, &self.install),
            Path::new("/run/bb-box").join(&self.install).exists(),
            self.daemons.iter().any(|pid| is_running(pid.as_raw_pid())),
            Path::new(&self.home).exists(),
        ];
        EVERYTHING
            .into_iter()
            .zip(found)
            .filter_map(|(what, is_there)| is_there.then_some(what))
            .collect()
    }
}

fn names(slot: &Path, install: &str) -> bool {
    slot.read_link().is_ok_and(|owner| owner == Path::new(install))
}

#[test]
fn a_purge_removes_all_of_one_home_and_nothing_of_another() {
    let (purged, other) = (Rig::up(), Rig::up_here(&[]));
    for (rig, text) in [(&purged, "purged"), (&other, "other")] {
        rig.acquire("same-name");
        rig.run("same-name", &format!("echo {text} >file; echo running >/dev/shm/mark"));
        rig.take("same-name", "saved");
    }
    let ids = "awk '{ print $2 }' /proc/self/uid_map";
    assert_ne!(purged.run("same-name", ids), other.run("same-name", ids));
    assert_ne!(purged.address_of("same-name"), other.address_of("same-name"));
    let (gone, kept) = (Footprint::of(&purged), Footprint::of(&other));

    let listed = purged.refused(&["down", "--purge"], 1, "nothing was removed").stdout;
    assert!(listed.contains("the box same-name") && listed.contains("\"saved\""), "{listed}");
    assert_eq!(gone.present(), EVERYTHING);
    assert_eq!(purged.run("same-name", "cat file /dev/shm/mark"), "purged\nrunning");

    purged.ok(&["down", "--purge", "--yes"]);
    assert_eq!(gone.present(), [""; 0]);
    assert_eq!(kept.present(), EVERYTHING);
    assert_eq!(other.run("same-name", "cat file /dev/shm/mark; rm file"), "other\nrunning");
    other.restore("same-name", "saved");
    assert_eq!(other.run("same-name", "cat file"), "other");

    // With both daemons dead, and a box still running.
    other.kill("agent");
    other.kill("controller");
    other.ok(&["down", "--purge", "--yes"]);
    assert_eq!(kept.present(), [""; 0]);
}

/// A btrfs filesystem that stands for the person's.
struct Filesystem {
    mount: String,
    _folder: tempfile::TempDir,
}

impl Filesystem {
    fn new() -> Self {
        let folder =
            tempfile::Builder::new().prefix("bb-box-test-").tempdir_in("/var/tmp").unwrap();
        let [file, mount] =
            ["disk", "mount"].map(|name| format!("{}/{name}", folder.path().display()));
        fs::File::create(&file).unwrap().set_len(4 << 30).unwrap();
        fs::create_dir(&mount).unwrap();
        tool(&format!("mkfs.btrfs --quiet {file}"));
        tool(&format!("mount -o loop,nosuid,noexec {file} {mount}"));
        Self { mount, _folder: folder }
    }
}

impl Drop for Filesystem {
    fn drop(&mut self) {
        tool(&format!("umount --lazy {}", self.mount));
    }
}

#[test]
fn a_pool_on_the_persons_filesystem_leaves_it_as_it_was() {
    enter_own_network();
    let filesystem = Filesystem::new();
    let mount = &filesystem.mount;
    tool(&format!("btrfs subvolume create {mount}/photos"));
    fs::write(format!("{mount}/photos/cat"), "purr").unwrap();
    let state = || {
        [
            tool(&format!("find {mount}")),
            tool(&format!("btrfs subvolume list -t {mount}")).lines().count().to_string(),
        ]
    };
    let before = state();

    let rig = Rig::up_here(&["--pool", mount]);
    let footprint = Footprint::of(&rig);
    rig.acquire("one");
    rig.run("one", "echo good | sudo tee /file");
    rig.take("one", "good");
    rig.run("one", "sudo rm /file");
    rig.restore("one", "good");
    rig.fork("one", "good", "two");
    assert_eq!([rig.run("one", "cat /file"), rig.run("two", "cat /file")], ["good"; 2]);

    let why = rig.json(&["status", "one"])["noDiskLimit"].take();
    assert!(why.as_str().unwrap().contains("quotas are off"), "{why}");
    let uuid = tool(&format!("findmnt --noheadings --output UUID {mount}"));
    let features = Path::new("/sys/fs/btrfs").join(uuid);
    assert!(features.join("label").exists() && !features.join("qgroups").exists());
    assert_eq!(tool(&format!("stat --format=%a:%u {mount}/bb-box-{}", footprint.install)), "700:0");
    assert!(!footprint.present().contains(&"loop device"));
    rig.refused(&["up", "--pool", "/var/tmp"], 1, "already has a pool");

    rig.ok(&["down", "--purge", "--yes"]);
    assert_eq!(footprint.present(), [""; 0]);
    assert_eq!(state(), before);
    assert_eq!(fs::read_to_string(format!("{mount}/photos/cat")).unwrap(), "purr");
}
