//! What `docker commit` alone would lose.

use std::fs;
use std::path::Path;
use std::process::Command;

use bb_box_tests::{Call, DockerDaemon, Rig, enter_own_network};
use rustix::fs::{XattrFlags, setxattr};

use crate::boxes::Site;
use crate::{holdings, images};

const XATTRS: &str = "--xattrs --xattrs-include=user.* --xattrs-include=system.posix_acl*";

/// In the kernel's form: the owner, user 7, the group, the mask and others.
fn acl() -> Vec<u8> {
    let entries =
        [(1u16, 7u16, u32::MAX), (2, 5, 7), (4, 5, u32::MAX), (16, 5, u32::MAX), (32, 5, u32::MAX)];
    let entries = entries.map(|(tag, rights, id)| {
        [&tag.to_le_bytes()[..], &rights.to_le_bytes(), &id.to_le_bytes()].concat()
    });
    [&2u32.to_le_bytes()[..], &entries.concat()].concat()
}

/// The box has `tar`, and no other tool for attributes.
fn give_attributes(rig: &Rig, name: &str) {
    let (folder, archive) = (rig.scratch("marked"), rig.scratch("marked.tar"));
    fs::create_dir_all(&folder).unwrap();
    fs::write(folder.join("file"), "text").unwrap();
    let set = |path: &Path, name, value: &[u8]| {
        setxattr(path, name, value, XattrFlags::empty()).unwrap();
    };
    set(&folder.join("file"), "user.origin", b"from\0afar");
    set(&folder, "user.folder", b"yes");
    set(&folder, "system.posix_acl_default", &acl());
    let mut pack = Command::new("tar");
    pack.args(XATTRS.split(' ')).arg("-cf").arg(&archive).arg("-C").arg(rig.scratch(""));
    Call::ok(pack.arg("marked"));
    let mut unpack = rig.command(&["run", name, &format!("set -f; tar {XATTRS} -x")]);
    Call::ok(unpack.stdin(fs::File::open(archive).unwrap()));
}

/// Each entry's name, owner, mode, attributes, link and content.
fn contents(rig: &Rig, name: &str) -> Vec<String> {
    // overlayfs notes a put-back folder at its first lookup, which tar would take for a change.
    let script =
        format!("set -f; tar -c marked odd &>/dev/null; tar {XATTRS} --sort=name -c marked odd");
    let packed = rig.command(&["run", name, &script]).output().unwrap();
    assert!(packed.status.success(), "{}", String::from_utf8_lossy(&packed.stderr));
    let describe = |entry: std::io::Result<tar::Entry<_>>| {
        let mut entry = entry.unwrap();
        let records = entry.pax_extensions().unwrap().into_iter().flatten().flatten();
        let mut attributes: Vec<_> = records
            .map(|record| {
                format!("{}={}", record.key().unwrap(), record.value_bytes().escape_ascii())
            })
            .filter(|record| record.starts_with("SCHILY.xattr"))
            .collect();
        attributes.sort();
        let (text, head) = (std::io::read_to_string(&mut entry).unwrap(), entry.header());
        let facts = (head.path(), head.uid(), head.mode(), head.link_name());
        format!("{facts:?} {attributes:?} {text}")
    };
    tar::Archive::new(&packed.stdout[..]).entries().unwrap().map(describe).collect()
}

pub fn marks_and_attributes_outlast_a_restore_an_undo_and_a_fork(Site { rig, daemon }: &Site) {
    rig.acquire("odd");
    // These end up in a lower layer, where a mark would hide them.
    rig.run(
        "odd",
        "mkdir -p odd/{old,all}; for f in old/{file,gone} all/file; do echo $f >odd/$f; done",
    );
    rig.take("odd", "plain");
    assert!(holdings(daemon).iter().all(|name| !name.contains("extras")));
    rig.restore("odd", "plain");

    rig.run("odd", "cd odd; mkdir .wh.folder; rm old/gone; ln -s /etc/passwd .wh.link");
    rig.run("odd", "cd odd; for f in .wh.{alone,old,new} new all/.wh..wh..opq .wh.folder/file; do echo $f >$f; done");
    give_attributes(rig, "odd");
    rig.run("odd", "ln marked/file odd/twin");
    let saved = contents(rig, "odd");
    for part in ["user.origin=from\\\\x00afar", "user.folder=yes", "posix_acl_default", ".wh.alone"]
    {
        assert!(saved.concat().contains(part), "{part} in {saved:#?}");
    }
    let id = rig.take("odd", "marked")["id"].as_str().unwrap().to_owned();
    rig.run("odd", "rm -r odd/.wh.{alone,folder,old}; echo later >marked/file");
    let later = contents(rig, "odd");
    let undo = rig.restore("odd", "marked")["undo"]["name"].as_str().unwrap().to_owned();
    assert_eq!(contents(rig, "odd"), saved);
    rig.fork("odd", &undo, "cub");
    assert_eq!(contents(rig, "cub"), later);

    // What a restore has put back is saved again, and what is deleted after it stays so.
    rig.run("odd", "rm -r odd/.wh.{alone,folder,old}; echo later >marked/file");
    rig.take("odd", "again");
    rig.ok(&["snapshot", "restore", "odd", "again", "--replace", "--no-undo"]);
    assert_eq!(contents(rig, "odd"), later);

    daemon.ok(&["volume", "rm", &format!("bb-box-extras-{id}")]);
    rig.refused(&["snapshot", "fork", "odd", "marked"], 1, "no longer has the volume");
    ["odd", "cub"].iter().for_each(|name| drop(rig.ok(&["release", name])));
    let left = holdings(daemon);
    assert!(
        left.iter().all(|name| !name.contains("extras") && !name.contains("helper")),
        "{left:?}"
    );
}

#[test]
fn a_take_says_what_another_storage_driver_leaves_out() {
    enter_own_network();
    let daemon = DockerDaemon::in_memory_with("vfs");
    images::import_small(&daemon);
    let Site { rig, .. } = &Site::on(daemon, &["linux-image=small"]);
    rig.acquire("fox");
    for words in [&["take", "fox", "--name=one"][..], &["restore", "fox", "one", "--replace"]] {
        let call = rig.call(&[&["snapshot"], words].concat());
        let said = format!("{}{}", call.stdout, call.stderr);
        assert!(call.status == 0 && said.contains("leaves out any files named .wh.*"), "{call:#?}");
    }
}
