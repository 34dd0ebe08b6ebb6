//! Users and groups, read from the files: a static program cannot use the C library's lookups.

use std::path::PathBuf;

use anyhow::Result;
use nix::unistd::{Gid, Uid, setfsgid, setfsuid, setgid, setgroups, setuid};

use crate::Root;

pub const USER: &str = "box";

#[derive(Clone)]
pub struct Account {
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
        let users = table(root, "/etc/passwd");
        let listed = rows(&users).find_map(|[name, _, uid, gid, _, home, shell]| {
            (name == USER).then_some((uid.parse().ok()?, gid.parse().ok()?, home, shell))
        });
        let (uid, gid, home, shell) = listed.unwrap_or((1000, 1000, "/home/box", "/bin/bash"));
        let groups = rows(&table(root, "/etc/group"))
            .filter(|[_, _, _, members]| members.split(',').any(|member| member == USER))
            .filter_map(|[_, _, gid, _]| gid.parse().ok())
            .chain([gid])
            .map(Gid::from_raw)
            .collect();
        Self { uid, gid, groups, home: home.into(), shell: shell.into() }
    }

    /// From now on this thread opens and makes files as this user. It stays root in all else, so it
    /// can still signal what the user runs through sudo.
    pub fn assume_for_files(&self) -> nix::Result<()> {
        setgroups(&self.groups)?;
        setfsgid(Gid::from_raw(self.gid));
        setfsuid(Uid::from_raw(self.uid));
        Ok(())
    }

    /// Becomes this user for good. It only makes system calls, so it may run between fork and exec.
    pub fn assume(&self) -> nix::Result<()> {
        setgroups(&self.groups)?;
        setgid(Gid::from_raw(self.gid))?;
        setuid(Uid::from_raw(self.uid))
    }
}

pub fn group_id(root: &Root, group: &str) -> Option<u32> {
    rows(&table(root, "/etc/group")).find(|[name, _, _, _]| *name == group)?[2].parse().ok()
}

/// Every home folder, with those of users who were since deleted.
pub fn homes(root: &Root) -> Result<Vec<PathBuf>> {
    let users = root.read_text("/etc/passwd")?.unwrap_or_default();
    let listed = rows(&users).map(|[_, _, _, _, _, home, _]| PathBuf::from(home));
    let mut homes = root.list("/home")?;
    homes.extend(listed.filter(|home| home.is_absolute()).chain(["/root".into()]));
    homes.sort();
    homes.dedup();
    Ok(homes)
}
