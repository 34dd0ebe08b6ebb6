//! Images imported with `up --image-archive`.

use std::fs;

use bb_box_tests::{Rig, enter_own_network, test_image, tool};

use crate::inspect::identity_of;

#[test]
fn an_archive_of_a_used_machine_gives_boxes_of_their_own_and_a_bad_one_gives_none() {
    enter_own_network();
    let rig = Rig::unstarted();
    let archive = rig.scratch("image.tar").display().to_string();
    fs::write(&archive, "not an archive").unwrap();
    rig.ok(&["up", "--image-archive", &archive]);
    rig.refused(&["acquire"], 1, "cannot make an image");
    assert_eq!(rig.column(&["list", "--all"], "name"), [""; 0]);

    let used = rig.scratch("used").display().to_string();
    fs::create_dir_all(format!("{used}/etc/ssh")).unwrap();
    fs::write(format!("{used}/etc/machine-id"), "0123456789abcdef0123456789abcdef\n").unwrap();
    fs::write(format!("{used}/etc/resolv.conf"), "nameserver 203.0.113.53\n").unwrap();
    for key in ["ssh_host_ed25519_key", "ssh_host_ed25519_key.pub"] {
        fs::write(format!("{used}/etc/ssh/{key}"), "the used machine's\n").unwrap();
    }
    fs::copy(test_image(), &archive).unwrap();
    tool(&format!("tar --append --file {archive} --directory {used} ./etc"));
    rig.ok(&["up", "--image-archive", &archive]);

    let [one, two] = ["one", "two"].map(|name| {
        rig.acquire(name);
        identity_of(&rig, name)
    });
    assert!(one.iter().all(|line| !two.contains(line)), "{one:?} {two:?}");
    assert!(!rig.run("one", "cat /etc/resolv.conf").contains("203.0.113.53"));
}
