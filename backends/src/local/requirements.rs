//! What the `local` backend needs of a machine. The check needs no root.

use std::fs;
use std::path::Path;

use bb_box_protocol::model::Failure;

use super::Settings;
use super::storage::{DEBIAN_KEYRING, is_on_btrfs};
use crate::program;

/// Each program with the Debian package that has it.
const PROGRAMS: [(&str, &str); 8] = [
    ("runc", "runc"),
    ("btrfs", "btrfs-progs"),
    ("mkfs.btrfs", "btrfs-progs"),
    ("nft", "nftables"),
    ("losetup", "mount"),
    ("unshare", "util-linux"),
    ("setpriv", "util-linux"),
    ("tar", "tar"),
];

/// btrfs has ID-mapped mounts from here on.
const OLDEST_KERNEL: (u32, u32) = (5, 15);

/// Names all that is missing at once, each with how to get it.
pub fn check(settings: &Settings) -> Result<(), Failure> {
    if settings.no_local {
        return Ok(());
    }
    let mut lacks: Vec<(String, String)> = Vec::new();
    let mut need = |is_met: bool, what: &str, fix: &str| {
        lacks.extend((!is_met).then(|| (what.to_owned(), fix.to_owned())))
    };

    let builds_image = settings.image_archive.is_none();
    let programs = PROGRAMS.into_iter().chain(builds_image.then_some(("mmdebstrap", "mmdebstrap")));
    let (mut names, mut packages): (Vec<_>, Vec<_>) =
        programs.filter(|(name, _)| !program::is_installed(name)).unzip();
    if builds_image && !Path::new(DEBIAN_KEYRING).exists() {
        names.push("Debian's archive keys");
        packages.push("debian-archive-keyring");
    }
    packages.dedup();
    need(
        names.is_empty(),
        &names.join(", "),
        &format!("Run `sudo apt-get install {}`.", packages.join(" ")),
    );

    let text = |path: &str| fs::read_to_string(path).unwrap_or_default();
    need(
        kernel_is_new_enough(&text("/proc/sys/kernel/osrelease")),
        "Linux 5.15 or later",
        "Upgrade the kernel.",
    );
    need(
        text("/proc/sys/user/max_user_namespaces").trim().parse::<u64>().is_ok_and(|most| most > 0),
        "user namespaces",
        "Run `sudo sysctl user.max_user_namespaces=16384`.",
    );
    let has_module = || program::run("modprobe", &[&"--dry-run", &"btrfs"]).is_ok();
    need(
        text("/proc/filesystems").contains("btrfs") || has_module(),
        "btrfs in its kernel",
        "Boot a kernel that has it, such as Debian's.",
    );
    let has_controller = |name: &str| {
        text("/sys/fs/cgroup/cgroup.controllers").split_whitespace().any(|listed| listed == name)
            || Path::new("/sys/fs/cgroup").join(name).join("tasks").exists()
    };
    need(
        ["cpu", "memory", "pids"].into_iter().all(has_controller),
        "the cpu, memory and pids cgroup controllers",
        "Mount them under /sys/fs/cgroup, and take any cgroup_disable= off the kernel's command line.",
    );
    match &settings.pool {
        Some(pool) => need(
            is_on_btrfs(pool),
            &format!("a btrfs filesystem at {}", pool.display()),
            "Give --pool a folder on btrfs, or leave it out.",
        ),
        None => need(
            Path::new("/dev/loop-control").exists(),
            "loop devices",
            "Run `sudo modprobe loop`, or give --pool a folder on btrfs.",
        ),
    }

    if lacks.is_empty() {
        return Ok(());
    }
    let (what, fixes): (Vec<_>, Vec<_>) = lacks.into_iter().unzip();
    Err(Failure::refused(format!("this machine lacks {}", what.join("; ")), fixes.join(" ")))
}

fn kernel_is_new_enough(release: &str) -> bool {
    let mut numbers = release
        .split(|letter: char| !letter.is_ascii_digit())
        .map(|number| number.parse().unwrap_or(0));
    numbers.next().zip(numbers.next()).is_some_and(|version| version >= OLDEST_KERNEL)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn kernel_releases_compare_as_numbers() {
        assert!(
            ["5.15.0-91-generic", "6.1.0-18-amd64\n", "10.0-rc1"]
                .into_iter()
                .all(kernel_is_new_enough)
        );
        assert!(!["5.4.0", "5.10.0-28-amd64", ""].into_iter().any(kernel_is_new_enough));
    }
}
