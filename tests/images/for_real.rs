//! One project from its Dockerfile to a refreshed image, with Debian's own packages.

use std::net::{TcpListener, TcpStream};
use std::sync::mpsc;
use std::{io, thread};

use bb_box_tests::{Call, Namespace, Rig, enter_own_network, test_image, tool};

use crate::project::{Project, build_of, build_once};

const DOCKERFILE: &str = "FROM debian:12-slim
ENV GREETING=\"it's here\"
RUN apt-get update && apt-get install -y --no-install-recommends jq tree
COPY . /app
";

/// Passes each connection to this machine's Debian mirror, and nowhere else. Its thread stays in the
/// machine's own network, so call it before leaving that.
fn relay_to_mirror() -> mpsc::Sender<TcpListener> {
    let listed = tool("apt-get indextargets --format $(REPO_URI)");
    let mirror = listed.lines().find_map(|url| url.strip_prefix("http://")?.split('/').next());
    let mirror = mirror.expect("this machine has no Debian mirror over HTTP").to_owned();
    let mirror = if mirror.contains(':') { mirror } else { mirror + ":80" };
    let (give, given) = mpsc::channel::<TcpListener>();
    thread::spawn(move || {
        for near in given.recv().unwrap().incoming().flatten() {
            let far = TcpStream::connect(&mirror).unwrap();
            for (mut from, mut to) in
                [(near.try_clone().unwrap(), far.try_clone().unwrap()), (far, near)]
            {
                thread::spawn(move || {
                    io::copy(&mut from, &mut to).ok();
                    to.shutdown(std::net::Shutdown::Write).ok();
                });
            }
        }
    });
    give
}

#[test]
#[ignore = "it downloads from this machine's Debian mirror: tests/run.sh --test images -- --ignored"]
fn a_project_goes_from_its_dockerfile_to_a_refreshed_image() {
    let relay = relay_to_mirror();
    enter_own_network();
    let proxy = Namespace::neighbour("proxy", "192.168.7");
    relay.send(proxy.inside(|| TcpListener::bind("192.168.7.2:3128").unwrap())).unwrap();
    let rig = &Rig::unstarted();
    let mut up = rig.command(&["up", "--image-archive", &test_image()]);
    Call::ok(up.env("http_proxy", "http://192.168.7.2:3128"));

    let project = Project::new(rig, "real");
    project.write("Dockerfile", DOCKERFILE);
    let draft = project.json(&["image", "draft"]);
    assert!(draft["left"].to_string().contains("COPY"), "{draft:#}");
    let script = draft["script"].as_str().unwrap();
    project.write(".bb/box-setup.sh", script);
    project.write(".bb/box-check.sh", "jq --version && tree --version && test -n \"$GREETING\"");
    project.json(&["image", "try"]);

    project.set("real", script, &["--check-file", ".bb/box-check.sh"]);
    for name in ["first", "second"] {
        assert_eq!(project.acquire(name)["atStart"], true);
    }
    build_once(rig, "real", "ready");

    // The tools' own sites are out of the box's reach, so only the packages are refreshed.
    project.json(&["images", "build", "standard"]);
    let standard = build_of(rig, "standard")["record"].take();
    assert!(standard["missingTools"]["packages"].is_null(), "{standard:#}");
    assert!(standard["missingTools"]["node"].is_string(), "{standard:#}");
    assert_eq!(project.json(&["images", "refresh"])[0]["image"], "real");
    assert_eq!(build_of(rig, "real")["record"]["base"], standard["build"]);
    assert_eq!(project.acquire("third")["atStart"], false);
    assert_eq!(rig.run("third", "jq --null-input --raw-output env.GREETING"), "it's here");
    assert!(!rig.ok(&["image", "draft", "--box", "third"]).contains("tree"));
}
