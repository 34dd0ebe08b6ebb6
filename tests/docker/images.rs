//! Images made of this machine's own programs, so no registry is needed.

use std::fs;
use std::path::Path;
use std::process::Command;

use bb_box_protocol::model::Digest;
use bb_box_tests::{Call, DockerDaemon};
use serde_json::json;

pub const SMALL: &str = "small";

const PACK: &str = r#"cd "$1"; mkdir -p root/{etc/ssh,home/box,tmp,usr/local/bin,var/log}; cd root
printf 'root:x:0:0::/root:/bin/bash\nbox:x:1000:1000::/home/box:/bin/bash\n' >etc/passwd
chown 1000:1000 home/box
programs=(/bin/{bash,sh,cat,cp,grep,head,id,ln,mkdir,rm,sleep,tar,timeout,uname})
cp --parents --dereference "${programs[@]}" $(ldd "${programs[@]}" | grep -o '/[^ ]* ' | sort -u) .
tar -cf ../small.tar ."#;

fn pack_small(folder: &Path) {
    Call::ok(Command::new("bash").args(["-ec", PACK, "bash"]).arg(folder));
}

pub fn import_small(daemon: &DockerDaemon) {
    let folder = tempfile::tempdir().unwrap();
    pack_small(folder.path());
    daemon.ok(&["import", folder.path().join("small.tar").to_str().unwrap(), SMALL]);
}

/// The small image under empty layers.
pub fn load_deep(daemon: &DockerDaemon, name: &str, depth: usize) {
    let folder = tempfile::tempdir().unwrap();
    let path = |name: &str| folder.path().join(name);
    pack_small(folder.path());
    fs::write(path("empty.tar"), [0; 1024]).unwrap();
    let layers: Vec<_> = ["small.tar"].into_iter().chain(vec!["empty.tar"; depth - 1]).collect();
    let digest =
        |layer: &&str| format!("sha256:{}", Digest::of(fs::read(path(layer)).unwrap()).as_str());
    let config = json!({
        "os": "linux",
        "architecture": daemon.ok(&["version", "--format={{.Server.Arch}}"]),
        "config": {},
        "rootfs": { "type": "layers", "diff_ids": layers.iter().map(digest).collect::<Vec<_>>() },
    });
    let manifest = json!([{ "Config": "config.json", "RepoTags": [format!("{name}:latest")], "Layers": layers }]);
    fs::write(path("config.json"), config.to_string()).unwrap();
    fs::write(path("manifest.json"), manifest.to_string()).unwrap();
    let pack = "-cf image.tar manifest.json config.json small.tar empty.tar".split(' ');
    Call::ok(Command::new("tar").args(pack).current_dir(folder.path()));
    daemon.ok(&["load", "--input", path("image.tar").to_str().unwrap()]);
}

/// The small image, with a `cp` that runs this script.
pub fn with_cp(daemon: &DockerDaemon, name: &str, script: &str) {
    let write = format!("printf '#!/bin/sh\\n%s\\n' '{script}' >/bin/cp");
    daemon.ok(&["run", "--name", name, "--network=none", SMALL, "bash", "-c", &write]);
    daemon.ok(&["commit", name, name]);
    daemon.ok(&["rm", name]);
}
