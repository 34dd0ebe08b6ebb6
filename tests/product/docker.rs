//! Docker inside a box. Its image is made of the box's own files, so no registry is needed.

use bb_box_tests::{Namespace, Rig, enter_own_network};

use crate::stand_ins::Service;

#[test]
fn docker_runs_as_the_first_command_after_each_kind_of_start() {
    enter_own_network();
    let internet = Namespace::neighbour("wan", "203.0.113");
    let website = Service::on(&internet, "203.0.113.2:0");
    let rig = Rig::up_here(&[]);
    let in_container = |name: &str, script: &str| {
        rig.ok(&[
            "run",
            name,
            "--",
            "docker",
            "run",
            "--rm",
            "--volume=data:/data",
            "tiny",
            "/bin/bash",
            "-c",
            script,
        ])
    };
    let read_back =
        format!("read -r seen </dev/tcp/{}; echo $(</data/file) $seen", website.place());

    rig.acquire("one");
    rig.run("one", "tar -ch /bin/bash $(ldd /bin/bash | grep -o '/[^ ]*') | docker import - tiny");
    in_container("one", "echo saved >/data/file");
    assert_eq!(rig.run("one", "docker info --format '{{.Driver}}'"), "overlay2");
    let engine = |name: &str| rig.run(name, "docker info --format '{{.ID}}'");
    let own_engine = engine("one");
    // A paused container must not hold up a take or a restore.
    rig.run("one", "docker pause $(docker run --detach --interactive tiny /bin/bash)");
    rig.take("one", "with-image");

    in_container("one", "echo later >/data/file");
    rig.restore("one", "with-image");
    assert_eq!(in_container("one", &read_back), "saved 203.0.113.1");
    assert_eq!(engine("one"), own_engine);

    rig.fork("one", "with-image", "two");
    assert_eq!(in_container("two", &read_back), "saved 203.0.113.1");
    assert_ne!(engine("two"), own_engine);

    rig.ok(&["stop", "one"]);
    rig.ok(&["start", "one"]);
    assert_eq!(in_container("one", &read_back), "saved 203.0.113.1");
}
