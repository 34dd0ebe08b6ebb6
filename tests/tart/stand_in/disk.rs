//! A disk is a tar archive at the start of a sparse file.

use std::fs::{self, File};
use std::path::Path;
use std::process::Command;

/// Where a macOS disk has its Data volume.
pub const DATA: &str = "System/Volumes/Data";

fn tar(action: &str, folder: &Path) -> Command {
    let mut tar = Command::new("tar");
    tar.args([action, "--numeric-owner", "--file=-", "--directory"]).arg(folder);
    tar
}

pub fn unpack(disk: &Path, folder: &Path) {
    fs::create_dir_all(folder).unwrap();
    assert!(tar("--extract", folder).stdin(File::open(disk).unwrap()).status().unwrap().success());
}

/// In place, as a VM writes, so a clone that shared the blocks keeps the old ones. Tart's disks
/// are synchronous, so it leaves nothing for a clone to write out.
pub fn pack(folder: &Path, disk: &Path) {
    let disk = File::options().write(true).create(true).truncate(false).open(disk).unwrap();
    assert!(
        tar("--create", folder)
            .arg(".")
            .stdout(disk.try_clone().unwrap())
            .status()
            .unwrap()
            .success()
    );
    disk.sync_data().unwrap();
}
