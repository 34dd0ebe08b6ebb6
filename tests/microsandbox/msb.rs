//! A folder with an `msb` for the backend to run, its home, and an image.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use bb_box_tests::{Call, StandInGuest, enter_own_network, tool};
use serde_json::Value;

pub struct Msb(tempfile::TempDir);

impl Msb {
    /// Moves this thread to a network namespace of its own.
    pub fn new(version: &str) -> Option<Self> {
        let Some(real) = real(version) else {
            eprintln!("skipped: BB_BOX_TEST_MSB holds no msb {version}; tests/run.sh fetches it");
            return None;
        };
        enter_own_network();
        let msb =
            Self(tempfile::Builder::new().prefix("bb-box-test-").tempdir_in("/var/tmp").unwrap());
        symlink(real, msb.path("real")).unwrap();
        symlink(env!("CARGO_BIN_EXE_stand-in-msb"), msb.path("msb")).unwrap();
        StandInGuest::make_root(msb.path("image").as_ref());
        tool(&format!("tar -C {} -cf {} .", msb.path("image"), msb.path("image.tar")));
        Some(msb)
    }

    pub fn path(&self, name: &str) -> String {
        self.0.path().join(name).to_str().unwrap().to_owned()
    }

    pub fn fields(&self) -> Vec<(&'static str, String)> {
        let paths = [("program", "msb"), ("home", "home"), ("image-archive", "image.tar")];
        let paths = paths.map(|(field, name)| (field, self.path(name)));
        paths.into_iter().chain([("docker-disk-gib", "1".to_owned())]).collect()
    }

    /// Runs `"msb"`, the stand-in, or `"real"`.
    pub fn call(&self, program: &str, words: &[&str]) -> Call {
        let mut command = Command::new(self.path(program));
        Call::of(command.args(words).env("MSB_HOME", self.path("home")).env("MSB_BACKEND", "local"))
    }

    /// What the real store holds.
    pub fn json(&self, words: &[&str]) -> Value {
        let call = self.call("real", &[words, &["--format", "json"]].concat());
        serde_json::from_str(&call.stdout).unwrap_or_else(|_| panic!("{call:#?}"))
    }

    pub fn names(&self, listing: &[&str]) -> Vec<String> {
        let all = self.json(listing);
        all.as_array().unwrap().iter().map(|one| one["name"].as_str().unwrap().to_owned()).collect()
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.path("log")).unwrap()
    }

    pub fn fault(&self, command: &str, what: impl std::fmt::Display) {
        fs::write(self.path("fault"), format!("{command}:{what}")).unwrap();
    }
}

fn real(version: &str) -> Option<PathBuf> {
    let folder = std::env::var_os("BB_BOX_TEST_MSB")?;
    Some(Path::new(&folder).join(version).join("microsandbox/_bundled/bin/msb"))
        .filter(|path| path.exists())
}

impl Drop for Msb {
    fn drop(&mut self) {
        for run in fs::read_dir(self.path("run")).into_iter().flatten().flatten() {
            StandInGuest::new(Path::new(""), &run.path()).stop();
        }
    }
}
