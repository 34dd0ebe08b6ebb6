//! A draft from what a box has beyond its image.

use crate::stubs::Bench;

const SET_UP_BY_HAND: &str = r#"
    set -e
    mkdir -p package/DEBIAN .local/share/mise/installs/node/22.1.0 .rustup/toolchains/1.90-x86_64-unknown-linux-gnu
    mkdir -p .local/bin .aws
    ln -s 22.1.0 .local/share/mise/installs/node/22
    printf 'Package: own-tool\nVersion: 1\nArchitecture: all\nMaintainer: a\nDescription: a\n' >package/DEBIAN/control
    dpkg-deb --build package
    sudo dpkg --install package.deb
    sudo dpkg --remove nano
    sudo mkdir /opt/own
    echo 'export TOKEN=hunter2' | sudo tee -a .bashrc .aws/credentials .local/bin/mine /opt/own/key \
        /usr/local/bin/'$(odd) name' /etc/profile.d/own.sh /etc/apt/sources.list.d/own.list.off
"#;

pub fn a_box_gives_what_it_has_beyond_its_image_and_no_secret(Bench(rig): &Bench) {
    rig.acquire("by-hand");
    let draft = || rig.json(&["image", "draft", "--box", "by-hand"]);
    let listed = |draft: &serde_json::Value| -> Vec<String> {
        draft["left"]
            .as_array()
            .unwrap()
            .iter()
            .map(|left| left["what"].as_str().unwrap().to_owned())
            .collect()
    };
    assert_eq!(listed(&draft()), ["Settings and other files", "The whole script"]);

    rig.run("by-hand", SET_UP_BY_HAND);
    let found = draft();
    let script = found["script"].as_str().unwrap();
    for line in [
        "# --- From the box\n",
        "recommends build-essential own-tool pkg-config\n",
        "--yes node@22.1.0\n",
        "install 1.90\n",
    ] {
        assert!(script.contains(line), "no {line:?} in\n{script}");
    }
    let expected = [
        "/etc/apt/sources.list.d/own.list.off",
        "/home/box/.local/bin/mine",
        "/opt/own",
        "/usr/local/bin/$(odd) name",
        "/etc/profile.d/own.sh",
        "nano",
        "Settings and other files",
    ];
    assert_eq!(listed(&found), expected);
    assert!(!found.to_string().contains("hunter2"));

    rig.run("by-hand", r"printf '#!/bin/sh\nexec yes' >.local/bin/sed; chmod +x .local/bin/sed");
    rig.refused(&["image", "draft", "--box", "by-hand"], 1, "longer than 512 KiB");
    rig.refused(&["image", "draft", "--box", "nobody"], 1, "nobody");
}
