use std::process::Command;

use bb_box_tests::{Call, Rig, program};

#[test]
fn the_tour_passes_its_own_checks_and_leaves_no_box() {
    let rig = Rig::up();
    let path = format!(
        "{}:{}",
        program("bb-box").parent().unwrap().display(),
        std::env::var("PATH").unwrap()
    );
    let mut tour = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../packaging/tour.sh"));
    let call = Call::from(tour.env("PATH", path).env("BB_BOX_HOME", rig.home()).output().unwrap());

    assert_eq!(call.status, 0, "{}{}", call.stdout, call.stderr);
    assert!(call.stdout.contains("Forked \"good\""), "{}", call.stdout);
    assert_eq!(rig.column(&["list", "--all"], "name"), [""; 0]);
}
