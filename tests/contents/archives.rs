//! Exports that are written here by hand, byte for byte as version 1 has them. Every later BB Box must
//! import these, so the writer below is never edited.

use std::fs;
use std::os::unix::fs::MetadataExt;

use aws_lc_rs::digest::{SHA256, digest};
use bb_box_tests::Rig;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use tar::EntryType::{self, Block, Directory, Link, Regular, Symlink};

use crate::{disk_of, id_of, names_in};

const MANIFEST: &str = r#"bb-box snapshot 1
{"name":"by hand","note":"a note","takenAt":"2026-10-01T10:00:00Z","boxName":"elk","kind":"linux","size":{"cores":1,"memoryMib":512,"diskGib":4},"architecture":"ARCH","unflushed":null}"#;

fn entry(kind: EntryType, path: &str, more: &[(&str, &str)], data: &[u8]) -> Vec<u8> {
    let mut archive = tar::Builder::new(Vec::new());
    let records =
        [("path", path), ("mtime", "1700000000.000000007")].into_iter().chain(more.iter().copied());
    archive.append_pax_extensions(records.map(|(key, value)| (key, value.as_bytes()))).unwrap();
    let mut header = tar::Header::new_ustar();
    header.set_entry_type(kind);
    header.set_size(data.len() as u64);
    header.set_mode(0o4751);
    header.set_uid(1000);
    header.set_gid(7);
    archive.append_data(&mut header, "entry", data).unwrap();
    archive.get_ref().clone()
}

fn export(manifest: &str, entries: &[Vec<u8>]) -> Vec<u8> {
    let skippable = |content: &[u8]| {
        [b"\x5b\x2a\x4d\x18", &u32::try_from(content.len()).unwrap().to_le_bytes(), content]
            .concat()
    };
    let disk = [entry(Directory, "./", &[], b""), entries.concat(), vec![0; 1024]].concat();
    let manifest = manifest.replace("ARCH", std::env::consts::ARCH);
    let start = [skippable(manifest.as_bytes()), zstd::encode_all(&disk[..], 1).unwrap()].concat();
    [start.clone(), skippable(digest(&SHA256, &start).as_ref())].concat()
}

fn noise(length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    StdRng::seed_from_u64(6).fill_bytes(&mut bytes);
    bytes
}

pub fn an_export_of_version_1_is_imported(rig: &Rig) {
    let attributes =
        [("SCHILY.xattr.user.a%3Db", "one\ntwo"), ("SCHILY.xattr.trusted.overlay", "y")];
    let entries = [
        entry(Directory, "./a", &[], b""),
        entry(Regular, "./a/file", &attributes, b"text"),
        entry(Link, "./a/hard", &[("linkpath", "./a/file")], b""),
        entry(Symlink, "./a/soft", &[("linkpath", "/etc/passwd")], b""),
        entry(Regular, "./holes", &[("GNU.sparse.map", "8192,2,1099511627776,0")], b"hi"),
        entry(Directory, "./etc", &[], b""),
        entry(Regular, "./etc/machine-id", &[], b"planted"),
    ];
    fs::write(rig.scratch("v1"), export(MANIFEST, &entries)).unwrap();
    let view = rig.json(&["snapshot", "import", "v1"]);
    let told = ["name", "note", "box", "state", "takenAt"].map(|key| view[key].as_str().unwrap());
    assert_eq!(told, ["by hand", "a note", "elk-import", "ready", "2026-10-01T10:00:00Z"]);

    let disk = disk_of(&rig.pool(), &view);
    let [folder, file, holes] =
        ["a", "a/hard", "holes"].map(|path| disk.join(path).metadata().unwrap());
    assert_eq!((file.mode(), file.uid(), file.gid(), file.nlink()), (0o104_751, 1000, 7, 2));
    assert_eq!(
        [(file.mtime(), file.mtime_nsec()), (folder.mtime(), folder.mtime_nsec())],
        [(1_700_000_000, 7); 2]
    );
    assert!(holes.len() == 1 << 40 && holes.blocks() < 100);
    let attribute = |name| rustix::fs::getxattr(disk.join("a/file"), name, &mut [0; 64]).ok();
    assert_eq!([attribute("user.a=b"), attribute("trusted.overlay")], [Some(7), None]);
    assert!(!disk.join("etc/machine-id").exists() && fs::write(disk.join("new"), "").is_err());

    assert_eq!(rig.json(&["snapshot", "import", "v1"])["box"], "elk-import-2");
    assert!(view["found"] == false && !rig.call(&["doctor"]).stdout.contains("elk-import"));
    rig.refused(&["snapshot", "import", "v1", "--name", "fox"], 1, "you have a box called fox");
    rig.ok(&["snapshot", "delete", "elk-import", id_of(&view)]);
}

#[track_caller]
fn assert_refused(rig: &Rig, bytes: &[u8], words: &str) {
    let held = || {
        (
            names_in(&rig.pool().join("snapshots")),
            rig.json(&["snapshot", "list", "--all"]).as_array().unwrap().len(),
        )
    };
    let before = held();
    fs::write(rig.scratch("bad"), bytes).unwrap();
    rig.refused(&["snapshot", "import", "bad"], 1, words);
    assert_eq!(held(), before);
    assert!(
        ["scratch", "incoming"].iter().all(|folder| names_in(&rig.pool().join(folder)).is_empty())
    );
}

pub fn a_damaged_export_leaves_nothing(rig: &Rig) {
    let entries = [entry(Regular, "./noise", &[], &noise(600_000))];
    let whole = export(MANIFEST, &entries);
    let name = whole.windows(4).position(|word| word == b"hand").unwrap();
    for place in [name, 300, whole.len() / 2, whole.len() - 1] {
        let mut altered = whole.clone();
        altered[place] ^= 1;
        assert_refused(rig, &altered, "cut short or altered");
    }
    for length in [300, whole.len() / 2, whole.len() - 40, whole.len() - 1] {
        assert_refused(rig, &whole[..length], "cut short or altered");
    }
    assert_refused(rig, &[&whole[..], b"more"].concat(), "cut short or altered");
    for other in [&b""[..], &whole[..20], &vec![7; 8 << 20]] {
        assert_refused(rig, other, "not an exported snapshot");
    }
    assert_refused(
        rig,
        &export(&MANIFEST.replace("snapshot 1", "snapshot 2"), &entries),
        "a newer BB Box",
    );
    assert_refused(rig, &export(&MANIFEST.replace("ARCH", "vax"), &entries), "are for vax");
    assert_refused(
        rig,
        &export(&MANIFEST.replace("linux", "plan9"), &entries),
        "no kind \"plan9\"",
    );
}

pub fn a_hostile_export_stays_confined(rig: &Rig) {
    let outside = rig.scratch("outside");
    fs::create_dir(&outside).unwrap();
    fs::write(outside.join("file"), "the host's").unwrap();
    let (folder, file) = (outside.to_str().unwrap(), &format!("{}/file", outside.display()));
    let link = |target| entry(Symlink, "./link", &[("linkpath", target)], b"");
    let climbing = format!("./{}{file}", "../".repeat(20));
    for (entries, words) in [
        (vec![entry(Regular, file, &[], b"x")], "outside the disk"),
        (vec![entry(Regular, &climbing, &[], b"x")], "outside the disk"),
        (vec![entry(Link, "./hard", &[("linkpath", &climbing)], b"")], "outside the disk"),
        (vec![link(folder), entry(Regular, "./link/new", &[], b"x")], "not a folder"),
        (
            vec![link(folder), entry(Link, "./hard", &[("linkpath", "./link/file")], b"")],
            "not a folder",
        ),
        (vec![link(file), entry(Regular, "./link", &[], b"x")], "exists"),
        (vec![entry(Block, "./disk", &[], b"")], "does not hold"),
        (vec![entry(Regular, "./a", &[("comment", &"x".repeat(5 << 20))], b"")], "too long"),
        (vec![entry(Regular, "./a", &[("GNU.sparse.map", "9,1,0,1")], b"hi")], "map of holes"),
    ] {
        assert_refused(rig, &export(MANIFEST, &entries), words);
    }
    assert_eq!(names_in(&outside), ["file"]);
    assert_eq!(fs::read_to_string(file).unwrap(), "the host's");
    assert_eq!(outside.join("file").metadata().unwrap().nlink(), 1);
}
