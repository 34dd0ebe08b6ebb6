//! Boxes that run Docker themselves, on the standard image.

use bb_box_tests::{Background, DockerDaemon, cases, wait_until};

use crate::boxes::Site;
use crate::{daemon, holdings, images};

/// Its second layer empties a folder of the first, which overlay2 marks with a trusted attribute.
const BUILD: &str = "set -e
tar -ch /bin/{bash,rm,mkdir} /etc/skel $(ldd /bin/{bash,mkdir} | grep -o '/[^ ]* ' | sort -u) | docker import - base
docker run --name=edit --network=none base bash -c 'rm -r /etc/skel; mkdir /etc/skel; : >/etc/skel/new'
docker commit edit tiny";

const READ: &str = "shopt -s dotglob; echo $(</data/file) /etc/skel/*";

#[test]
fn a_boxs_docker_data_goes_with_its_snapshots() {
    let daemon = daemon();
    daemon.import_standard_image();
    cases! { Site::on(daemon, &["linux-image=standard", "privileged=true"]);
        only_the_kind_with_docker_is_privileged,
        images_and_volumes_are_restored_and_forked,
        a_copy_that_fails_leaves_the_box_running_as_it_was,
        a_container_is_not_left_paused_when_the_agent_dies,
        a_volume_without_its_image_is_an_incomplete_snapshot,
        an_image_is_baked,
        a_purge_takes_the_volumes_too,
    };
}

fn in_container(site: &Site, name: &str, script: &str) -> String {
    let run = ["docker", "run", "--rm", "--network=none", "--volume=data:/data", "tiny"];
    site.rig.ok(&[&["run", name, "--"], &run[..], &["bash", "-c", script]].concat())
}

fn snapshot(site: &Site, name: &str) -> serde_json::Value {
    let listed = site.rig.json(&["snapshot", "list", "one"]);
    listed.as_array().unwrap().iter().find(|row| row["name"] == name).unwrap().clone()
}

fn only_the_kind_with_docker_is_privileged(Site { rig, .. }: &Site) {
    assert!(rig.call(&["doctor"]).stdout.contains("can become root on the host"));
    rig.acquire("plain");
    assert_eq!(rig.run("plain", "sudo id -un"), "root");
    assert!(!rig.succeeds("plain", "sudo mount -t tmpfs tmpfs /mnt"));
    rig.ok(&["release", "plain"]);
    rig.ok(&["acquire", "linux-docker", "--name=one"]);
}

fn images_and_volumes_are_restored_and_forked(site @ Site { rig, .. }: &Site) {
    rig.run("one", BUILD);
    in_container(site, "one", "echo saved >/data/file");
    let engine = |name: &str| rig.run(name, "docker info --format '{{.ID}}'");
    let own_engine = engine("one");
    rig.take("one", "built");
    in_container(site, "one", "echo later >/data/file");

    rig.restore("one", "built");
    assert_eq!(in_container(site, "one", READ), "saved /etc/skel/new");
    assert_eq!(engine("one"), own_engine);
    rig.fork("one", "built", "two");
    assert_eq!(in_container(site, "two", READ), "saved /etc/skel/new");
    assert_ne!(engine("two"), own_engine);
    rig.ok(&["release", "two"]);
}

fn a_copy_that_fails_leaves_the_box_running_as_it_was(site @ Site { rig, daemon }: &Site) {
    images::with_cp(daemon, "failing", "echo no room >&2; exit 1");
    site.use_image("failing");
    rig.run("one", "echo precious >file");
    let before = holdings(daemon);
    rig.refused(&["snapshot", "take", "one"], 1, "could not be copied: no room");
    assert_eq!(site.inspect("one", ".State.Status"), "running");
    rig.refused(&["snapshot", "restore", "one", "built", "--replace", "--no-undo"], 1, "no room");
    assert_eq!(rig.run("one", "cat file"), "precious");
    assert_eq!(holdings(daemon), before);
}

fn a_container_is_not_left_paused_when_the_agent_dies(site @ Site { rig, daemon }: &Site) {
    images::with_cp(daemon, "hanging", "sleep 1000");
    site.use_image("hanging");
    let container = site.containers_of("one").remove(0);
    let status = || daemon.ok(&["inspect", "--format={{.State.Status}}", &container]);
    let mut take = Background::start(&mut rig.command(&["snapshot", "take", "one", "--name=torn"]));
    wait_until("the copy has begun", || daemon.ok(&["ps"]).contains("bb-box-helper-"));
    assert_eq!(status(), "paused");
    rig.kill("agent");
    wait_until("the container goes on with no agent", || status() == "running");

    // As if the watchdog had died too.
    daemon.ok(&["pause", &container]);
    rig.ok(&["up"]);
    assert_ne!(take.status(), Some(0));
    assert_eq!(status(), "running");
    let id = snapshot(site, "torn")["id"].as_str().unwrap().to_owned();
    // Docker may finish the dead agent's commit after the failed take was cleared up.
    wait_until("nothing is left of the take", || {
        rig.ok(&["sweep"]);
        rig.call(&["snapshot", "delete", "one", &id]);
        holdings(daemon).iter().all(|name| !name.contains(&id))
    });
    site.use_image(DockerDaemon::STANDARD);
}

fn a_volume_without_its_image_is_an_incomplete_snapshot(site @ Site { rig, daemon }: &Site) {
    let id = snapshot(site, "built")["id"].as_str().unwrap().to_owned();
    let is_image = |name: &String| name.ends_with(&format!(":{id}"));
    daemon.ok(&["rmi", &holdings(daemon).into_iter().find(is_image).unwrap()]);
    rig.ok(&["sweep"]);
    assert_eq!(snapshot(site, "built")["state"], "incomplete");
    rig.ok(&["snapshot", "delete", "one", "built"]);
    assert!(holdings(daemon).iter().all(|name| !name.contains(&id)));
}

fn a_purge_takes_the_volumes_too(site: &Site) {
    site.expect_a_clean_purge();
}

fn an_image_is_baked(site: &Site) {
    site.rig.bake_an_image("docker", "linux-docker");
}
