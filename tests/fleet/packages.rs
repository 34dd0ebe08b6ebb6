//! The .deb as a file. `tests/vm/run.sh services` installs it.

use std::process::Command;

use bb_box_tests::{Call, program, tool};

#[test]
fn the_package_holds_the_programs_with_working_completions_and_man_pages() {
    let folder = tempfile::tempdir().unwrap();
    let mut build = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../packaging/deb.sh"));
    let package = Call::ok(build.arg(program("bb-box").parent().unwrap()).arg(folder.path()));
    let root = folder.path().join("root").display().to_string();
    tool(&format!("dpkg-deb --extract {package} {root}"));

    let version = tool(&format!("dpkg-deb --field {package} Version"));
    for name in ["bb-box", "bb-box-agent", "bb-box-controller"] {
        assert_eq!(tool(&format!("{root}/usr/bin/{name} --version")), format!("{name} {version}"));
    }
    assert!(std::fs::exists(format!("{root}/usr/lib/systemd/user/bb-box-images.timer")).unwrap());
    let page = tool(&format!("zcat {root}/usr/share/man/man1/bb-box-agent-join.1.gz"));
    assert!(page.contains(r"\-\-install"), "{page}");

    let script = format!(
        "source {root}/usr/share/bash-completion/completions/bb-box
        COMP_WORDS=(bb-box host dr) COMP_CWORD=2
        $(complete -p bb-box | sed 's/.*-F //') dr host
        echo ${{COMPREPLY[*]}}"
    );
    assert_eq!(Call::ok(Command::new("bash").args(["-c", &script])), "drain");
}
