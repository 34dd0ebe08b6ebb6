//! Standard builds, with a stand-in for the sites that their tools come from. Its Node holds a
//! stand-in npm, which installs a program that prints the version it was asked for.

use std::collections::HashMap;
use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::sync::{Arc, Mutex};

use bb_box_protocol::model::Digest;
use bb_box_tests::{Call, Namespace, Rig, tool};
use serde_json::json;

use crate::project::{Project, as_plugin, build_of, build_once, complaints, until_pool_holds};

const URL: &str = "http://192.168.7.2";
const NODE: &str = "24.21.0";

const NPM: &str = r#"#!/bin/bash
case "$1 $3" in
    "view version") curl -fsS "$npm_config_registry/latest" ;;
    view*) echo sha512-sum ;;
    "install --allow-scripts"*) install -D "$6" "$5/bin/bb-app" ;;
    *) wanted=${*: -1} && program=${wanted##*/}
       echo "echo ${wanted##*@}" | install /dev/stdin "/usr/local/bin/${program%%[-@]*}" ;;
esac
"#;

/// By path. A text that starts with "->" redirects.
pub struct Upstream(Arc<Mutex<HashMap<String, Vec<u8>>>>);

impl Upstream {
    pub fn on(machine: &Namespace) -> Self {
        let listener = machine.inside(|| TcpListener::bind("192.168.7.2:80").unwrap());
        let upstream = Self(Arc::default());
        let files = Arc::clone(&upstream.0);
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let lines = BufReader::new(&stream).lines().map_while(Result::ok);
                let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
                let path = head.first().and_then(|line| line.split(' ').nth(1)).unwrap_or_default();
                let answer = match files.lock().unwrap().get(path) {
                    Some(to) if to.starts_with(b"->") => {
                        [b"302 Found\r\nLocation: ", &to[2..], b"\r\n\r\n"].concat()
                    }
                    Some(body) => {
                        let (length, sum) = (body.len(), Digest::of(body));
                        let head = format!(
                            "200 OK\r\nContent-Length: {length}\r\nX-BB-Artifact-SHA256: {}\r\n\r\n",
                            sum.as_str()
                        );
                        [head.as_bytes(), body].concat()
                    }
                    None => b"404 Not Found\r\n\r\n".to_vec(),
                };
                stream.write_all(&[b"HTTP/1.0 ", &answer[..]].concat()).ok();
            }
        });
        upstream
    }

    /// A running install whose builds get their tools from here alone, and packages through port 3128.
    pub fn install(&self, flags: &[&str]) -> Rig {
        let rig = Rig::unstarted();
        let mut up = rig.command(&[&["up", "--allow", "192.168.7.2/32"], flags].concat());
        Call::ok(up.env("http_proxy", format!("{URL}:3128")).env("no_proxy", "192.168.7.2"));
        for name in ["nodeUrl", "githubUrl", "npmUrl", "chromeUrl"] {
            rig.ok(&["option", "set", &format!("general.images.{name}={URL}/")]);
        }
        rig
    }

    pub fn put(&self, path: &str, body: impl Into<Vec<u8>>) {
        self.0.lock().unwrap().insert(path.to_owned(), body.into());
    }

    /// An archive with one program, and the list of sums beside it.
    fn publish(&self, folder: &str, name: &str, (program, text): (&str, &str), sums: &str) {
        let scratch = tempfile::tempdir().unwrap();
        let (top, path) = (scratch.path().display(), scratch.path().join(name).join("bin"));
        fs::create_dir_all(&path).unwrap();
        fs::write(path.join(program), text).unwrap();
        fs::set_permissions(path.join(program), fs::Permissions::from_mode(0o755)).unwrap();
        tool(&format!("tar --create --gzip --file {top}/archive --directory {top} {name}"));
        let archive = fs::read(scratch.path().join("archive")).unwrap();
        let sum = Digest::of(&archive);
        self.put(
            &format!("{folder}/{sums}"),
            format!("00  other\n{}  {name}.tar.gz\n", sum.as_str()),
        );
        self.put(&format!("{folder}/{name}.tar.gz"), archive);
    }

    /// Returns the archive's path.
    fn release_gh(&self, version: &str) -> String {
        let arch = if cfg!(target_arch = "x86_64") { "amd64" } else { "arm64" };
        let (releases, name) = ("/cli/cli/releases", format!("gh_{version}_linux_{arch}"));
        let (folder, sums) =
            (format!("{releases}/download/v{version}"), format!("gh_{version}_checksums.txt"));
        self.publish(&folder, &name, ("gh", &format!("echo {version}")), &sums);
        self.put(&format!("{releases}/latest"), format!("->{releases}/tag/v{version}"));
        self.put(&format!("{releases}/tag/v{version}"), "A page.");
        format!("{folder}/{name}.tar.gz")
    }
}

pub fn join(rig: &Rig, upstream: &Upstream) {
    let prepare = || {
        let body = json!({ "key": "machine", "forThread": false });
        as_plugin(rig, "/v1/bb/machines/prepare", body, &[])["name"].as_str().unwrap().to_owned()
    };
    let name = prepare();
    let log = rig.ok(&["log", &name]);
    assert!(log.contains("could not be installed: curl: (22)"), "{log}");

    let arch = if cfg!(target_arch = "x86_64") { "x64" } else { "arm64" };
    let node = format!("node-v{NODE}-linux-{arch}");
    upstream.publish(&format!("/v{NODE}"), &node, ("npm", NPM), "SHASUMS256.txt");
    rig.run(&name, "sudo touch /usr/local/bin/node");
    assert!(!rig.succeeds(&prepare(), "command -v npm"), "its owner's Node was replaced");
    rig.run(&name, "sudo rm /usr/local/bin/node");
    assert_eq!(rig.run(&prepare(), "command -v npm"), "/usr/local/bin/npm");
    rig.ok(&["release", &name]);
}

pub fn follow(rig: &Rig, upstream: &Upstream) {
    upstream.put("/latest", "9.0.0");
    upstream.release_gh("2.101.0");
    let tampered = upstream.release_gh("9.1.0");
    upstream.put(&tampered, "Not what was published.");
    let project = Project::new(rig, "on-standard");
    project.set("on-top", "claude >/opt/seen || true", &["--bake", "always"]);
    build_once(rig, "on-top", "ready");

    upstream.put("/@openai/codex/latest", r#"{"version": "9.0.0"}"#);
    let (status, tools) = project.call(&["images", "versions"]);
    let versions: Vec<_> = tools.as_array().unwrap().iter().map(|tool| &tool["version"]).collect();
    assert_eq!((status, json!(versions)), (1, json!([NODE, "9.1.0", null, "9.0.0", null])));
    assert!(tools[2]["problem"].as_str().unwrap().contains("404"), "{tools:#}");
    assert_eq!(project.json(&["images", "versions", "--pinned"])[1]["version"], "2.101.0");

    // What cannot be had is named, and stops nothing else.
    project.json(&["images", "build", "standard"]);
    let record = build_of(rig, "standard")["record"].take();
    let latest = json!({ "node": NODE, "claude-code": "9.0.0", "codex": "9.0.0", "pi": "9.0.0" });
    assert_eq!(record["tools"], latest, "{:#}", build_of(rig, "standard"));
    let said = complaints(rig);
    assert!(
        said.contains("lacks gh (gh_9.1.0") && said.contains("its published SHA-256"),
        "{said}"
    );
    assert!(said.contains("on-top (linux) on local is on an older standard build"), "{said}");
    assert_eq!(rig.acquire("plain")["image"]["built"], record["built"]);
    assert_eq!(rig.run("plain", "codex; test ! -e /usr/local/bin/gh"), "9.0.0");
    let release = rig.run("plain", "cat /usr/share/bb-box/template-release");
    let build = format!("build: {}", record["build"].as_str().unwrap());
    for line in ["kind: linux", &build, "codex: 9.0.0 sha512-sum", "gh is missing: gh_9.1.0"] {
        assert!(release.lines().any(|found| found.starts_with(line)), "{line}: {release}");
    }

    let late = project.json(&["images", "refresh", "--hours", "0"]);
    assert_eq!((&late[0]["image"], &late[0]["started"]), (&"on-top".into(), &false.into()));
    assert_eq!(project.json(&["images", "refresh"]).as_array().unwrap().len(), 1);
    assert_eq!(build_of(rig, "on-top")["record"]["base"], record["build"]);
    project.acquire("layered");
    assert_eq!(rig.run("layered", "cat /opt/seen"), "9.0.0");
    project.json(&["image", "remove", "on-top"]);

    // No tool goes back, unless the pins are asked for.
    upstream.put("/latest", "8.0.0");
    let (status, built) = project.call(&["images", "build", "standard"]);
    let problem = built[0]["problem"].as_str().unwrap();
    assert!(status == 1 && problem.contains("codex 8.0.0, and the old build 9.0.0"), "{problem}");
    assert_eq!(build_of(rig, "standard")["record"], record);
    project.json(&["images", "build", "standard", "--pinned"]);
    let pinned = build_once(rig, "standard", "ready")["record"].take();
    assert_eq!(
        (&pinned["tools"]["gh"], &pinned["tools"]["pi"]),
        (&"2.101.0".into(), &"0.87.1".into())
    );
    until_pool_holds(rig, 1);
}

pub fn hold_app(rig: &Rig, upstream: &Upstream) {
    let app = "#!/bin/sh\necho the app";
    upstream.put("/install/bb-app.tgz", app);
    let sum = Digest::of(app);
    let report = json!({ "app": { "url": format!("{URL}:80/"), "sha256": sum } });
    as_plugin(rig, "/v1/bb/report", report, &[]);
    assert!(complaints(rig).contains("does not have this BB's host app"));
    rig.ok(&["images", "refresh", "--pinned"]);
    assert_eq!(build_once(rig, "standard", "ready")["record"]["bbApp"], sum.as_str());

    rig.acquire("with-app");
    let look = "cd .bb-machines/192.168.7.2-80; npm/bin/bb-app; cat host-artifact.sha256; find .. ! -user box";
    assert_eq!(rig.run("with-app", look), format!("the app\n{}", sum.as_str()));
    let project = Project::new(rig, "without-app");
    project.write(".bb/box-setup.sh", "rm -r /home/box/.bb-machines/*/npm");
    let said = project.call(&["image", "try"]).1["checks"][0]["output"].take();
    assert_eq!(said, "BB's host app is not there at its recorded digest.");
}
