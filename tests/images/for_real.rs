//! A default install with Debian's own packages: its first box, a project from its Dockerfile to a
//! refreshed image, and a desktop's browser. The tools' sites are a stand-in.

use std::net::{TcpListener, TcpStream};
use std::process::Command;
use std::sync::mpsc;
use std::{fs, io, thread};

use bb_box_tests::{Call, Namespace, Rig, cases, enter_own_network, tool};
use serde_json::json;

use crate::project::{Project, build_of, build_once, complaints, release_all};
use crate::standard::Upstream;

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
fn a_default_install_builds_its_images_from_the_mirror() {
    let relay = relay_to_mirror();
    enter_own_network();
    let proxy = Namespace::neighbour("proxy", "192.168.7");
    relay.send(proxy.inside(|| TcpListener::bind("192.168.7.2:3128").unwrap())).unwrap();
    let upstream = Upstream::on(&proxy);
    let a_desktop_has_chrome_or_else_chromium = |rig: &Rig| build_desktops(rig, &upstream);
    cases!(upstream.install(&[]);
        the_first_box_waits_for_no_tool_and_a_standard_build_follows_it,
        a_project_goes_from_its_dockerfile_to_a_refreshed_image,
        a_desktop_has_chrome_or_else_chromium,
    );
}

fn the_first_box_waits_for_no_tool_and_a_standard_build_follows_it(rig: &Rig) {
    assert!(rig.acquire("early")["image"]["built"].is_null());
    build_once(rig, "standard", "building");
    rig.run("early", "echo work >notes");
    rig.take("early", "good");
    rig.restore("early", "good");
    rig.acquire("meanwhile");
    assert_eq!(rig.column(&["list"], "name").len(), 2);

    // The stand-in has none of the tools.
    let record = build_once(rig, "standard", "stale")["record"].take();
    let missing: Vec<_> = record["missingTools"].as_object().unwrap().keys().collect();
    assert_eq!(json!(missing), json!(["claude-code", "codex", "gh", "node", "pi"]), "{record:#}");
    assert!(complaints(rig).contains("node (curl: (22)"), "{}", complaints(rig));
    rig.ok(&["doctor"]);
    assert_eq!(rig.acquire("later")["image"]["built"], record["built"]);
    assert_eq!(rig.run("early", "cat notes"), "work");
    release_all(rig);
}

/// A signed archive like Google's, whose one package holds a script.
const PUBLISH_CHROME: &str = r#"set -e
export GNUPGHOME=$PWD/keys
trap 'gpgconf --kill all' EXIT
arch=$(dpkg --print-architecture)
mkdir -pm 700 keys && mkdir -p root/{DEBIAN,usr/bin} site/chrome/deb/dists/stable/main/binary-$arch
printf 'Package: google-chrome-stable\nVersion: 154.0.1-1\nArchitecture: %s\nMaintainer: a\nDescription: a\n' $arch >root/DEBIAN/control
echo true | install /dev/stdin root/usr/bin/google-chrome-stable
gpg --batch --passphrase '' --quick-generate-key test
gpg --armor --export >site/linux_signing_key.pub
cd site/chrome/deb && dpkg-deb --build ../../../root chrome.deb >&2
facts() { echo "$(sha256sum <$1 | cut -c-64) $(stat -c %s $1)"; }
read -r sum size < <(facts chrome.deb)
cd dists/stable && list=main/binary-$arch/Packages
printf '%s\nFilename: chrome.deb\nSize: %s\nSHA256: %s\n' "$(<../../../../../root/DEBIAN/control)" $size $sum >$list
printf 'Suite: stable\nDate: %s\nComponents: main\nSHA256:\n %s %s\n' "$(date -Ru)" "$(facts $list)" $list | gpg --clearsign >InRelease
cd ../../../.. && find . -type f -printf '/%P\n'"#;

fn build_desktops(rig: &Rig, upstream: &Upstream) {
    const KIND: &str = "linux-desktop-cpu";
    let build = || {
        rig.ok(&["images", "build", "standard", "--kind", KIND]);
        let builds = rig.json(&["images", "list"]);
        builds.as_array().unwrap().iter().find(|it| it["kind"] == KIND).unwrap()["record"].clone()
    };
    assert!(build()["tools"]["chromium"].is_string());
    assert!(complaints(rig).contains("(linux-desktop-cpu) on local lacks chrome (curl"));
    rig.ok(&["acquire", KIND, "--name", "desk"]);
    let page =
        "chromium --headless --dump-dom 'data:text/html,<script>document.write(6*7)</script>'";
    assert!(rig.run("desk", page).contains(">42<"));

    let mut publish = Command::new("bash");
    for path in Call::ok(publish.args(["-c", PUBLISH_CHROME]).current_dir(rig.scratch(""))).lines()
    {
        upstream.put(path, fs::read(rig.scratch(&format!("site{path}"))).unwrap());
    }
    assert_eq!(build()["tools"], json!({ "chrome": "154.0.1" }));
}

fn a_project_goes_from_its_dockerfile_to_a_refreshed_image(rig: &Rig) {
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

    project.json(&["images", "build", "standard"]);
    let standard = build_of(rig, "standard")["record"].take();
    assert!(standard["missingTools"]["packages"].is_null(), "{standard:#}");
    assert_eq!(project.json(&["images", "refresh"])[0]["image"], "real");
    assert_eq!(build_of(rig, "real")["record"]["base"], standard["build"]);
    assert_eq!(project.acquire("third")["atStart"], false);
    assert_eq!(rig.run("third", "jq --null-input --raw-output env.GREETING"), "it's here");
    assert!(!rig.ok(&["image", "draft", "--box", "third"]).contains("tree"));
}
