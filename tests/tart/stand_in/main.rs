//! Plays `tart`, `diskutil` and three more of a Mac's tools, by the name that it is called by.
//!
//! VMs are real folders with Tart's files and locks. A disk is a tar archive, which a run unpacks for a
//! real guest and packs again. The Mac is the folder above the first one in PATH.

mod disk;
mod diskutil;
mod run;
mod tart;

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

fn mac() -> PathBuf {
    let path = std::env::var_os("PATH").unwrap();
    std::env::split_paths(&path).next().unwrap().parent().unwrap().to_owned()
}

/// A test sets these to make the Mac differ, or fail.
fn switch(name: &str) -> Option<String> {
    fs::read_to_string(mac().join("switches").join(name)).ok()
}

fn is_on(name: &str) -> bool {
    switch(name).is_some()
}

/// Waits here for as long as a test holds this point.
fn reach(point: &str) {
    let hold = format!("hold-{point}");
    if is_on(&hold) {
        fs::write(mac().join("switches").join(format!("at-{point}")), "").unwrap();
        bb_box_tests::wait_until("the test lets go", || !is_on(&hold));
    }
}

fn fail(status: i32, message: &str) -> ! {
    eprintln!("{message}");
    std::process::exit(status)
}

fn version() -> String {
    switch("tart-version").unwrap_or("2.35.0".to_owned())
}

fn build() -> String {
    switch("macos-build").unwrap_or("26A434".to_owned())
}

fn main() {
    let words: Vec<String> = std::env::args().collect();
    let name = Path::new(&words[0]).file_name().unwrap().to_str().unwrap();
    let arguments: Vec<_> = words[1..].iter().map(String::as_str).collect();
    let mut calls = File::options().append(true).create(true).open(mac().join("calls")).unwrap();
    calls
        .write_all(format!("{name} {}\n", arguments.join(" ").replace('\n', " ")).as_bytes())
        .unwrap();
    match (name, &arguments[..]) {
        ("tart", _) => tart::main(&arguments),
        ("diskutil" | "hdiutil", _) => diskutil::main(name, &arguments),
        ("sw_vers", ["-buildVersion"]) => println!("{}", build()),
        ("security", ["show-keychain-info", _]) if is_on("keychain-locked") => fail(
            36,
            "security: SecKeychainCopySettings login.keychain: User interaction is not allowed.",
        ),
        ("security", ["show-keychain-info", _]) => {
            eprintln!("Keychain \"login.keychain\" no-timeout")
        }
        _ => fail(64, &format!("the stand-in does not know {words:?}")),
    }
}
