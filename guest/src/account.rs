//! Users and groups, read from the files: a static program cannot use the C library's lookups.

use std::path::PathBuf;

use anyhow::Result;
use nix::unistd::{Gid, Uid, setgid, setuid};

use crate::{Root, macos, os};

const USER: &str = "box";

/// Names the user of an image that has no `box`.
const OTHER_USER: &str = "/etc/bb-box/user";

#[derive(Clone)]
pub struct Account {
    pub name: String,
    pub uid: u32,
    pub gid: u32,
    groups: Vec<Gid>,
    pub home: PathBuf,
    pub shell: PathBuf,
}

/// The rows of a file like `/etc/passwd` that have `N` fields.
fn rows<const N: usize>(text: &str) -> impl Iterator<Item = [&str; N]> {
    text.lines().filter_map(|line| line.split(':').collect::<Vec<_>>().try_into().ok())
}

fn table(root: &Root, path: &str) -> String {
    root.read_text(path).ok().flatten().unwrap_or_default()
}

impl Account {
    /// The `box` user. A box whose `/etc` was wrecked gets the standard image's, so that its files
    /// can still be rescued.
    pub fn find(root: &Root) -> Self {
        let look_up = |name: &str| {
            if root.is_macos() { Self::on_macos(name) } else { Self::on_linux(root, name) }
        };
        look_up(USER).or_else(|| look_up(table(root, OTHER_USER).trim())).unwrap_or_else(|| {
            Self::new(USER, [1000, 1000], groups_of(root, USER), ["/home/box", "/bin/bash"])
        })
    }

    fn new(name: &str, [uid, gid]: [u32; 2], groups: Vec<u32>, [home, shell]: [&str; 2]) -> Self {
        let groups = [gid].into_iter().chain(groups).map(Gid::from_raw).collect();
        Self { name: name.to_owned(), uid, gid, groups, home: home.into(), shell: shell.into() }
    }

    fn on_linux(root: &Root, name: &str) -> Option<Self> {
        let users = table(root, "/etc/passwd");
        let [_, _, uid, gid, _, home, shell] = rows(&users).find(|row: &[_; 7]| row[0] == name)?;
        Some(Self::new(
            name,
            [uid.parse().ok()?, gid.parse().ok()?],
            groups_of(root, name),
            [home, shell],
        ))
    }

    fn on_macos(name: &str) -> Option<Self> {
        let (line, groups) = macos::user(name).ok()?;
        let [_, _, uid, gid, _, _, _, _, home, shell] = rows(&line).next()?;
        Some(Self::new(name, [uid.parse().ok()?, gid.parse().ok()?], groups, [home, shell]))
    }

    pub fn root() -> Self {
        Self::new("root", [0, 0], Vec::new(), ["/root", "/bin/bash"])
    }

    /// From now on this thread opens and makes files as this user. It stays root in all else, so it
    /// can still signal what the user runs through sudo.
    pub fn assume_for_files(&self) -> nix::Result<()> {
        os::set_groups(&self.groups)?;
        os::act_on_files_as(Uid::from_raw(self.uid), Gid::from_raw(self.gid));
        Ok(())
    }

    /// Becomes this user for good. It only makes system calls, so it may run between fork and exec.
    pub fn assume(&self) -> nix::Result<()> {
        os::set_groups(&self.groups)?;
        setgid(Gid::from_raw(self.gid))?;
        setuid(Uid::from_raw(self.uid))
    }
}

fn groups_of(root: &Root, user: &str) -> Vec<u32> {
    rows(&table(root, "/etc/group"))
        .filter(|[_, _, _, members]| members.split(',').any(|member| member == user))
        .filter_map(|[_, _, gid, _]| gid.parse().ok())
        .collect()
}

pub fn group_id(root: &Root, group: &str) -> Option<u32> {
    rows(&table(root, "/etc/group")).find(|[name, _, _, _]| *name == group)?[2].parse().ok()
}

/// Every home folder, with those of users who were since deleted.
pub fn homes(root: &Root) -> Result<Vec<PathBuf>> {
    // There that file lists only the system's accounts, some of whose folders even root may not read.
    if root.is_macos() {
        return Ok([root.list("/Users")?, vec!["/var/root".into()]].concat());
    }
    let users = root.read_text("/etc/passwd")?.unwrap_or_default();
    let listed = rows(&users).map(|[_, _, _, _, _, home, _]| PathBuf::from(home));
    let mut homes = root.list("/home")?;
    homes.extend(listed.filter(|home| home.is_absolute()).chain(["/root".into()]));
    homes.sort();
    homes.dedup();
    Ok(homes)
}
