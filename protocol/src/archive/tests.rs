use std::os::unix::fs::symlink;

use super::*;

/// An archive as a hostile sender would write it: (path, type, mode, content or link target).
fn forged(entries: &[(&str, EntryType, u32, &str)]) -> Vec<u8> {
    let mut archive = tar::Builder::new(Vec::new());
    for (path, kind, mode, text) in entries {
        let mut header = tar::Header::new_gnu();
        header.as_old_mut().name[..path.len()].copy_from_slice(path.as_bytes());
        header.set_entry_type(*kind);
        header.set_mode(*mode);
        header.set_mtime(0);
        let is_link = kind.is_symlink() || kind.is_hard_link();
        if is_link {
            header.set_link_name(text).unwrap();
        }
        let content = if is_link { "" } else { text };
        header.set_size(content.len() as u64);
        header.set_cksum();
        archive.append(&header, content.as_bytes()).unwrap();
    }
    archive.into_inner().unwrap()
}

fn names(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).unwrap();
    let mut names: Vec<_> =
        entries.map(|e| e.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

const FOLDER: (&str, EntryType, u32, &str) = ("top", EntryType::Directory, 0o755, "");

#[test]
fn a_folder_arrives_with_its_files_links_and_modes() {
    let temp = tempfile::tempdir().unwrap();
    let source = temp.path().join("source");
    let long = "n".repeat(200);
    fs::create_dir_all(source.join("empty")).unwrap();
    fs::write(source.join(&long), "text").unwrap();
    fs::set_permissions(source.join(&long), fs::Permissions::from_mode(0o700)).unwrap();
    symlink("/etc/passwd", source.join("link")).unwrap();
    let _socket = std::os::unix::net::UnixListener::bind(source.join("socket")).unwrap();

    let mut bytes = Vec::new();
    let left_out = pack(&source, &mut bytes).unwrap();
    let copy = temp.path().join("copy");
    unpack(&bytes[..], &copy, "source".as_ref()).unwrap();

    assert_eq!(left_out, [source.join("socket")]);
    assert_eq!(names(&copy), ["empty", "link", &long]);
    assert_eq!(fs::read_to_string(copy.join(&long)).unwrap(), "text");
    assert_eq!(copy.join(&long).metadata().unwrap().mode() & 0o777, 0o700);
    assert_eq!(copy.join("link").read_link().unwrap(), Path::new("/etc/passwd"));

    unpack(&bytes[..], &copy, "source".as_ref()).unwrap();
    assert!(copy.join("source/empty").is_dir(), "an existing folder is copied into");
}

#[test]
fn nothing_is_written_outside_the_target() {
    let temp = tempfile::tempdir().unwrap();
    let outside = temp.path().to_str().unwrap();
    let absolute = format!("{outside}/escaped");
    let file = |path| (path, EntryType::Regular, 0o644, "x");
    let link = |path, to| (path, EntryType::Symlink, 0o777, to);
    for entries in [
        vec![FOLDER, file("top/../escaped")],
        vec![FOLDER, file(&absolute)],
        vec![FOLDER, file("escaped")],
        vec![FOLDER, link("top/up", ".."), file("top/up/escaped")],
        vec![FOLDER, link("top/out", outside), file("top/out/escaped")],
        vec![link("top", outside), file("top/escaped")],
        vec![file("top"), file("top/escaped")],
    ] {
        let target = temp.path().join("target");
        assert!(unpack(&forged(&entries)[..], &target, "x".as_ref()).is_err(), "{entries:?}");
        fs::remove_dir_all(&target).or_else(|_| fs::remove_file(&target)).ok();
        assert_eq!(names(temp.path()), [""; 0], "{entries:?}");
    }
}

#[test]
fn setuid_bits_devices_and_hard_links_are_dropped() {
    let temp = tempfile::tempdir().unwrap();
    let target = temp.path().join("target");
    let entries = [
        FOLDER,
        ("top/shell", EntryType::Regular, 0o6777, "x"),
        ("top/disk", EntryType::Block, 0o666, ""),
        ("top/pipe", EntryType::Fifo, 0o666, ""),
        ("top/hard", EntryType::Link, 0o666, "/etc/passwd"),
    ];
    unpack(&forged(&entries)[..], &target, "x".as_ref()).unwrap();
    assert_eq!(names(&target), ["shell"]);
    assert_eq!(target.join("shell").metadata().unwrap().mode() & 0o7022, 0);
}

#[test]
fn a_cut_copy_spares_the_old_file() {
    let temp = tempfile::tempdir().unwrap();
    let target = temp.path().join("file");
    fs::write(&target, "old").unwrap();
    let bytes = forged(&[("top", EntryType::Regular, 0o644, "new text")]);
    assert!(unpack(&bytes[..515], &target, "x".as_ref()).is_err());
    assert_eq!(fs::read_to_string(&target).unwrap(), "old");
    assert_eq!(names(temp.path()), ["file"]);
}

#[test]
fn an_endless_name_is_refused() {
    let temp = tempfile::tempdir().unwrap();
    let name = "n".repeat(2 << 20);
    let bytes = forged(&[("././@LongLink", EntryType::GNULongName, 0o644, &name), FOLDER]);
    let error = unpack(&bytes[..], temp.path(), "x".as_ref()).unwrap_err();
    assert!(error.to_string().contains("too long"), "{error}");
}

#[test]
fn a_replaced_file_keeps_its_mode_and_a_special_one_is_left_alone() {
    let temp = tempfile::tempdir().unwrap();
    let (private, socket) = (temp.path().join("private"), temp.path().join("socket"));
    fs::write(&private, "old").unwrap();
    fs::set_permissions(&private, fs::Permissions::from_mode(0o600)).unwrap();
    let _listener = std::os::unix::net::UnixListener::bind(&socket).unwrap();
    let bytes = forged(&[("top", EntryType::Regular, 0o755, "new")]);

    unpack(&bytes[..], &private, "x".as_ref()).unwrap();
    assert!(unpack(&bytes[..], &socket, "x".as_ref()).is_err());

    assert_eq!(fs::read_to_string(&private).unwrap(), "new");
    assert_eq!(private.metadata().unwrap().mode() & 0o777, 0o600);
    assert!(!socket.is_file());
}

#[test]
fn a_copy_is_named_as_cp_would_name_it() {
    let names = ["a/b", "a/b/", "b", "a/.", ".", "a/..", "/", "", "~"].map(name_of);
    assert_eq!(names, ["b", "b", "b", "", "", "", "", "", ""]);
}
