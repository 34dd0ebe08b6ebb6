//! `kill -9` of the agent at each phase of a take, a restore and a fork. The agent is held at the
//! phase by a stand-in tool, by Tart's lock, or by a FIFO in place of a file that it opens next.

use std::fs;
use std::path::{Path, PathBuf};

use bb_box_tests::{Background, cases, wait_until};

use crate::mac::{Desk, READ};

#[test]
fn kills() {
    cases!(Desk::up(); during_a_take, during_a_restore, during_a_fork, a_release_deletes_what_was_cut_short);
}

impl Desk {
    /// Begins a command, and returns when a stand-in has reached the point, which the test holds.
    pub fn begin_until(&self, point: &str, arguments: &[&str]) -> Background {
        let reached = self.mac.path(&format!("switches/at-{point}"));
        fs::remove_file(&reached).ok();
        let command = Background::start(&mut self.rig.command(arguments));
        wait_until(&format!("a stand-in is at \"{point}\""), || reached.exists());
        command
    }

    /// The next agent starts while the tool is still held. Returns the command's exit status.
    fn kill_at(&self, point: &str, arguments: &[&str]) -> Option<i32> {
        self.kill_at_once(point, arguments, || true)
    }

    fn kill_at_once(
        &self,
        point: &str,
        arguments: &[&str],
        is_due: impl Fn() -> bool,
    ) -> Option<i32> {
        let hold = self.mac.with(&format!("hold-{point}"), "");
        let mut command = self.begin_until(point, arguments);
        wait_until("the kill is due", is_due);
        self.rig.kill("agent");
        let mut up = Background::start(&mut self.rig.command(&["up"]));
        wait_until("the next agent runs", || self.rig.pid_of("agent").is_some());
        drop(hold);
        assert_eq!(up.status(), Some(0));
        command.status()
    }

    fn kill_at_tarts_lock(&self, arguments: &[&str]) -> Option<i32> {
        let lock = self.lock_tart();
        let mut command = Background::start(&mut self.rig.command(arguments));
        self.until_the_agent_waits_for(&lock);
        self.rig.kill("agent");
        drop(lock);
        self.rig.ok(&["up"]);
        command.status()
    }

    fn until_it_holds(&self, name: &str, words: &str) {
        let mut read = None;
        wait_until("it runs again", || {
            read = Some(self.rig.call(&["run", name, READ])).filter(|call| call.status == 0);
            read.is_some()
        });
        assert_eq!(read.unwrap().stdout.trim(), words);
    }
}

/// Makes whoever opens the file wait, until this is dropped.
struct Gate(PathBuf);

impl Gate {
    fn at(path: &Path) -> Self {
        fs::rename(path, path.with_extension("aside")).unwrap();
        bb_box_tests::tool(&format!("mkfifo {}", path.display()));
        Self(path.to_owned())
    }
}

impl Drop for Gate {
    fn drop(&mut self) {
        fs::rename(self.0.with_extension("aside"), &self.0).unwrap();
    }
}

fn during_a_take(desk: &Desk) {
    let (rig, take) = (&desk.rig, ["snapshot", "take", "fox"]);
    desk.acquire("macos", "fox");
    desk.write("fox", "word");
    // Before its copy it fails and is never taken later. The box resumes either way.
    assert_eq!(desk.kill_at("save", &take), Some(75));
    desk.until_it_holds("fox", "word word");
    assert_eq!(desk.kill_at_tarts_lock(&take), Some(75));
    desk.until_it_holds("fox", "word word");
    // The snapshot is flushed and given its name while the VM resumes.
    let is_whole = || desk.mac.names_in(&desk.mac.home().join("bb-box-snapshots")).len() == 2;
    assert_eq!(desk.kill_at_once("start", &take, is_whole), Some(0));
    desk.until_it_holds("fox", "word word");
    assert_eq!(rig.column(&["snapshot", "list", "fox"], "state"), ["failed", "failed", "ready"]);
    desk.clear();
}

fn during_a_restore(desk: &Desk) {
    let rig = &desk.rig;
    let vm = desk.acquire("macos", "fox");
    desk.write("fox", "saved");
    let snapshot = desk.snapshot_folder(&rig.take("fox", "saved"));
    let restore = ["snapshot", "restore", "fox", "saved", "--replace"];
    let without_undo = [&restore[..], &["--no-undo"]].concat();
    let work = desk.work_folder().join(vm.trim_start_matches("bb-box-"));
    let memory_in_place =
        || fs::read_to_string(desk.vm_folder(&vm).join("state.vzvmsave")).unwrap();
    let restored = |status| {
        assert_eq!(status, Some(0));
        desk.until_it_holds("fox", "saved saved");
        desk.write("fox", "later");
    };
    let go_back = || {
        let undo = rig.column(&["snapshot", "list", "fox"], "id").pop().unwrap();
        rig.ok(&["snapshot", "restore", "fox", &undo, "--replace", "--no-undo"]);
        assert_eq!(desk.read("fox"), "later later");
    };

    // In its suspend: by whether that has ended, the box is put back or the restore goes on.
    desk.write("fox", "later");
    if desk.kill_at("save", &restore) == Some(0) {
        go_back();
    }
    desk.until_it_holds("fox", "later later");

    // In its undo.
    restored(desk.kill_at_tarts_lock(&restore));
    go_back();

    // Half way through its copy.
    let gate = Gate::at(&snapshot.join("nvram.bin"));
    let mut command = Background::start(&mut rig.command(&without_undo));
    let staged = |end: &str| {
        desk.mac
            .names_in(&work)
            .iter()
            .map(|name| work.join(name))
            .find(|path| path.join(end).exists())
    };
    wait_until("the disk is copied", || staged("disk.img").is_some());
    wait_until("it is suspended", || desk.mac.describe(&vm)["State"] == "suspended");
    rig.kill("agent");
    drop(gate);
    assert!(memory_in_place().contains("later"));
    rig.ok(&["up"]);
    restored(command.status());

    // Just before the exchange.
    restored(desk.kill_at_tarts_lock(&without_undo));

    // Just after the exchange, which its journal does not show yet. A second one would swap back.
    let lock = desk.lock_tart();
    let mut command = Background::start(&mut rig.command(&without_undo));
    desk.until_the_agent_waits_for(&lock);
    let journal = staged("disk.img").unwrap().with_extension("phases");
    let gate = Gate::at(&journal);
    drop(lock);
    wait_until("the folders are exchanged", || memory_in_place().contains("saved"));
    rig.kill("agent");
    drop(gate);
    let phases = fs::read_to_string(journal).unwrap();
    assert_eq!(
        phases.lines().flat_map(|line| line.split(' ').next()).collect::<Vec<_>>(),
        ["copying", "copied"]
    );
    rig.ok(&["up"]);
    restored(command.status());

    // In its resume, when Tart has consumed the state file.
    restored(desk.kill_at("start", &restore));
    go_back();
    desk.clear();
}

fn during_a_fork(desk: &Desk) {
    let rig = &desk.rig;
    desk.acquire("macos", "fox");
    desk.write("fox", "word");
    rig.take("fox", "saved");
    for point in ["set", "attached", "mounted", "unmounted", "start"] {
        assert_eq!(
            desk.kill_at(point, &["snapshot", "fork", "fox", "saved", "--name", "cub"]),
            Some(0),
            "{point}"
        );
        assert_eq!(desk.read("cub"), "word", "{point}");
        assert_eq!(desk.mac.names_in(&desk.mac.path("attached")), [""; 0], "{point}");
        rig.ok(&["release", "cub"]);
    }

    // With the records lost too, nothing asks for the fork again. What it left goes all the same.
    let hold = desk.mac.with("hold-mounted", "");
    let fork = desk.begin_until("mounted", &["snapshot", "fork", "fox", "saved"]);
    drop(fork);
    ["controller", "agent"].iter().for_each(|daemon| rig.kill(daemon));
    drop(hold);
    desk.lose_the_records();
    wait_until("it is cleared up", || desk.mac.names_in(&desk.mac.home().join("vms")).len() == 3);
    desk.clear();
}

fn a_release_deletes_what_was_cut_short(desk: &Desk) {
    let vm = desk.acquire("linux-arm64", "owl");
    let copy = desk.work_folder().join(vm.trim_start_matches("bb-box-")).join("opaaaaaaaaaaaa");
    for folder in [copy, desk.vm_folder(&format!("{vm}-new"))] {
        fs::create_dir_all(&folder).and_then(|()| fs::write(folder.join("disk.img"), "")).unwrap();
    }
    desk.clear();
}
