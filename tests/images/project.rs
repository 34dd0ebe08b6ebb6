//! A git repository to work in, and what the tests ask of images.

use std::fs;
use std::io::{Seek, Write};
use std::path::PathBuf;
use std::process::Command;

use bb_box_tests::{Call, Rig, tool, wait_until};
use serde_json::Value;

pub struct Project<'a> {
    pub rig: &'a Rig,
    pub folder: PathBuf,
}

impl<'a> Project<'a> {
    pub fn new(rig: &'a Rig, name: &str) -> Self {
        let folder = rig.scratch(name);
        tool(&format!("git init --quiet {}", folder.display()));
        fs::create_dir(folder.join(".bb")).unwrap();
        Self { rig, folder }
    }

    pub fn write(&self, path: &str, text: &str) {
        fs::write(self.folder.join(path), text).unwrap();
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = self.rig.command(&[&["--json"], arguments].concat());
        command.current_dir(&self.folder);
        command
    }

    /// The exit status, and what it printed.
    #[track_caller]
    pub fn call(&self, arguments: &[&str]) -> (i32, Value) {
        let call = Call::of(&mut self.command(arguments));
        (call.status, serde_json::from_str(&call.stdout).unwrap_or_else(|_| panic!("{call:#?}")))
    }

    #[track_caller]
    pub fn json(&self, arguments: &[&str]) -> Value {
        let (status, printed) = self.call(arguments);
        assert_eq!(status, 0, "{arguments:?}: {printed:#}");
        printed
    }

    #[track_caller]
    pub fn set(&self, name: &str, script: &str, flags: &[&str]) -> Value {
        self.write(".bb/box-setup.sh", script);
        self.json(&[&["image", "set", name, "--script-file", ".bb/box-setup.sh"], flags].concat())
    }

    /// Returns what the box says of its image.
    #[track_caller]
    pub fn acquire(&self, name: &str) -> Value {
        self.json(&["acquire", "--name", name])["image"].take()
    }
}

/// One call of the API, as the BB plugin makes it.
#[track_caller]
pub fn as_plugin(rig: &Rig, path: &str, body: Value, variables: &[(&str, &str)]) -> Value {
    let mut input = tempfile::tempfile().unwrap();
    write!(input, "{body}").unwrap();
    input.rewind().unwrap();
    let mut command = rig.command(&["plugin", "call", path]);
    let printed = Call::ok(command.envs(variables.iter().copied()).stdin(input));
    let mut answer: Value = serde_json::from_str(&printed).unwrap();
    answer.get_mut("Ok").unwrap_or_else(|| panic!("{printed}")).take()
}

/// The image's row in `images list`.
#[track_caller]
pub fn build_of(rig: &Rig, image: &str) -> Value {
    let builds = rig.json(&["images", "list"]);
    builds.as_array().unwrap().iter().find(|build| build["image"] == image).unwrap().clone()
}

#[track_caller]
pub fn build_once(rig: &Rig, image: &str, state: &str) -> Value {
    wait_until(&format!("{image} is {state}"), || build_of(rig, image)["state"] == state);
    build_of(rig, image)
}

/// Waits until the pool holds just this many snapshots, builds included, and no build box.
#[track_caller]
pub fn until_pool_holds(rig: &Rig, snapshots: usize) {
    let count = |folder| fs::read_dir(rig.pool().join(folder)).unwrap().count();
    wait_until(&format!("the pool holds {snapshots} snapshots"), || {
        let boxes = rig.json(&["list", "--all"]);
        let own = boxes.as_array().unwrap().iter().filter(|view| view["building"] == false);
        (count("snapshots"), count("boxes")) == (snapshots, own.count())
    });
}

/// What the doctor says of images that is not ok.
pub fn complaints(rig: &Rig) -> String {
    let findings: Value = serde_json::from_str(&rig.call(&["--json", "doctor"]).stdout).unwrap();
    let is_complaint = |finding: &&Value| {
        let id = finding["id"].as_str().unwrap();
        ["images", "nightly-rebuilds", "snapshot-records"].contains(&id)
            && finding["status"] != "ok"
    };
    let complaints = findings.as_array().unwrap().iter().filter(is_complaint);
    complaints.map(|finding| finding["detail"].as_str().unwrap()).collect()
}

pub fn release_all(rig: &Rig) {
    for id in rig.column(&["list", "--all"], "id") {
        rig.ok(&["release", &id, "--delete-kept"]);
    }
}
