//! The calls that drafts make: their arguments, variables, user and folder.

use std::path::Path;

use serde_json::json;

use crate::stubs::{BOX, Bench, lines};

const DEV: &str = ".devcontainer/devcontainer.json";
pub const HOSTILE: &str = "a'b\"c $(record) `record` $HOME \\ * ~ ; 雪\nEND\nrecord #";

pub fn a_dockerfile_s_steps_have_their_user_folder_and_variables(bench: &Bench) {
    let dockerfile = r#"
ARG RELEASE=11
FROM debian:$RELEASE
RUN record first
ARG UID=1234 GIVEN=default TARGETARCH
ENV TEXT='$(record) "x"' PATH=/extra:$PATH BOTH=$GIVEN-$UID
WORKDIR /srv/a\ b
RUN record second "$TEXT"
USER dev:dev
ENV CACHE=/home/dev/cache
WORKDIR own
RUN touch file "$CACHE" && record third
USER 0
RUN record fourth
"#;
    let config = r#"{ "build": { "dockerfile": "Dockerfile", "args": { "GIVEN": "given" } } }"#;
    let calls = bench.run(&[(DEV, config), (".devcontainer/Dockerfile", dockerfile)]);
    let expected = [
        "root /: record|first",
        "root /srv/a b: record|second|$(record) \"x\"",
        "box /srv/a b/own: record|third",
        "root /srv/a b/own: record|fourth",
    ];
    assert_eq!(lines(&calls), expected);
    let variable =
        |index: usize, name: &str| calls[index].variables.get(name).map_or("unset", String::as_str);
    assert_eq!(
        [variable(0, "GIVEN"), variable(1, "GIVEN"), variable(1, "RELEASE")],
        ["unset", "given", "unset"]
    );
    assert_eq!(
        [variable(1, "HOME"), variable(2, "HOME"), variable(3, "HOME")],
        ["/root", "/home/box", "/root"]
    );
    assert_eq!(variable(1, "TARGETARCH"), bench.0.run(BOX, "dpkg --print-architecture"));
    assert!(variable(2, "PATH").starts_with("/extra:/opt/stubs:"));
    assert_eq!(
        bench.login(&["TEXT", "BOTH", "CACHE", "GIVEN"]),
        ["$(record) \"x\"", "given-1234", "/home/box/cache", "unset"]
    );
    assert!(bench.login(&["PATH"])[0].contains("/extra:/usr/local/bin"));
}

pub fn each_form_of_run_reaches_its_program(bench: &Bench) {
    let dockerfile = r#"FROM debian:12
ENV A=1
RUN ["record", "$A", "a <<b", "it's"]
RUN --mount=type=cache,target=/c \
    record joined \
# a remark
    'quo\
ted' "dou\
ble" $((1 << 2))
RUN <<EOF
# kept
record script $A
EOF
RUN xargs record <<-ONE && xargs record <<'TWO'
	fed $A
	ONE
quoted $A
TWO
RUN <<EOF
#!/usr/bin/perl
exec 'record', "perl $ENV{A}";
EOF
SHELL ["record", "-x"]
RUN own \
 shell
"#;
    let argv: Vec<_> = bench
        .run(&[("Dockerfile", dockerfile)])
        .iter()
        .map(|call| call.argv[1..].join("|"))
        .collect();
    assert_eq!(
        argv,
        [
            "$A|a <<b|it's",
            "joined|quoted|double|4",
            "script|1",
            "fed|1",
            "quoted|$A",
            "perl 1",
            "-x|own  shell"
        ]
    );
}

pub fn tools_are_installed_for_the_box_user(bench: &Bench) {
    let flake = "{ outputs = _: ''\n$(record) ${toString ./it.nix} \\\nEND\n''; }";
    let calls = bench.run(&[
        (
            "rust-toolchain.toml",
            "[toolchain]\nchannel = '1.90'\ncomponents = ['clippy']\ntargets = ['$(record)']",
        ),
        (".tool-versions", "jq 1.8;record *"),
        (".nvmrc", "lts/*"),
        ("mise.toml", "[tools]\nhelm = { version = '4', version_prefix = '$(record)' }"),
        ("flake.nix", flake),
        ("flake.lock", "{}"),
        ("Dockerfile", "FROM node:20\nRUN record"),
    ]);
    let copies = ".local/share/bb-box/nix";
    let expected = [
        "root /root: apt-get|update",
        "root /root: apt-get|install|-y|--no-install-recommends|xz-utils",
        "root /root: apt-get|install|-y|--no-install-recommends|build-essential|pkg-config",
        "root /root: curl|-fsSL|https://sh.rustup.rs",
        "box /home/box: installer|-y|--no-modify-path|--default-toolchain|none",
        "box /home/box: rustup|toolchain|install|1.90|--component|clippy|--target|$(record)",
        "box /home/box: rustup|default|1.90",
        "root /root: curl|-fsSL|https://mise.run",
        "box /home/box: installer",
        "box /home/box: mise|use|--global|--yes|node@lts",
        "box /home/box: mise|use|--global|--yes|jq@1.8;record|jq@*",
        "box /home/box: mise|install|--yes|helm",
        "box /home/box: mise|bin-paths",
        "root /: record",
        "box /home/box: mise|reshim",
        "root /root: curl|-fsSL|https://nixos.org/nix/install",
        "box /home/box: installer|--no-daemon|--no-modify-profile",
        &format!(
            "box /home/box: nix|develop|path:/home/box/{copies}|--profile|{copies}-shell|--command|true"
        ),
    ];
    assert_eq!(lines(&calls), expected);
    assert_eq!(calls[5].variables["HOME"], "/home/box");
    assert!(calls[13].variables["PATH"].starts_with("/home/box/tools/bin:/home/box/.cargo/bin:"));
    assert_eq!(
        bench.0.run(BOX, &format!("cd {copies}; cat flake.nix flake.lock")),
        format!("{flake}\n{{}}")
    );
    assert!(
        bench.0.run(BOX, "cat .config/mise/conf.d/*").contains("version_prefix = \"$(record)\"")
    );
    let path = bench.0.run(BOX, "echo $PATH");
    assert!(
        [".cargo/bin", "mise/shims", ".nix-profile/bin"].iter().all(|folder| path.contains(folder)),
        "{path}"
    );
}

pub fn a_dev_container_s_text_stays_text(bench: &Bench) {
    let config = json!({
        "name": HOSTILE,
        HOSTILE: 1,
        "image": HOSTILE,
        "features": { "example.com/a/b:1": { "text": HOSTILE, "flag": true }, format!("./{HOSTILE}"): {} },
        "containerEnv": { "TEXT": HOSTILE, HOSTILE: "1", "KEPT": "${PATH}", "GONE": "1", "OWN": "${localEnv:PATH:none}" },
        "remoteEnv": { "MORE": "${containerEnv:TEXT}!${containerEnv:NONE:x}", "GONE": null },
        "postCreateCommand": { HOSTILE: HOSTILE, "array": [HOSTILE] },
    });
    let calls = bench.run(&[(".devcontainer/a\nrecord/devcontainer.json", &config.to_string())]);
    assert_eq!(
        lines(&calls),
        [format!(
            "root /root: bb-box-feature|example.com/a/b:1|--option|flag=true|--option|text={HOSTILE}"
        )]
    );
    assert_eq!(
        bench.login(&["TEXT", "MORE", "KEPT", "GONE", "OWN"]),
        [HOSTILE, &format!("{HOSTILE}!x"), "${PATH}", "unset", "none"]
    );
}

pub fn a_failing_step_stops_the_script(bench: &Bench) {
    let call = bench.attempt(&[("Dockerfile", "FROM debian\nRUN record; exit 7\nRUN record late")]);
    assert_eq!((call.status, lines(&bench.calls())), (7, vec!["root /: record".to_owned()]));
}

/// Here `runuser` is a stub too, so the projects' own commands do not run.
pub fn the_sample_projects_run_to_their_end(bench: &Bench) {
    let samples = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../shared/data/drafts");
    let Ok(entries) = samples.read_dir() else {
        return eprintln!("skipped: the sample projects are not at {samples:?}");
    };
    let folders = entries.map(Result::unwrap).filter(|entry| entry.path().is_dir());
    let drafts: Vec<_> = folders
        .map(|entry| (entry.file_name().into_string().unwrap(), bench.draft(&entry.path())))
        .collect();
    bench.put(
        "/opt/drafts",
        &drafts.iter().map(|(name, script)| (name.as_str(), script.as_str())).collect::<Vec<_>>(),
    );
    let ended = bench.ok(r#"
        mkdir -p /opt/more /home/box/{.rustup,.cargo,.local/share/mise}
        printf '#!/bin/sh\ncat >/dev/null' >/opt/more/runuser; chmod +x /opt/more/runuser
        for draft in /opt/drafts/*; do
            : >/etc/profile.d/bb-box-project.sh
            PATH=/opt/more:/opt/stubs:$PATH $draft
            dash -eu /etc/profile.d/bb-box-project.sh
            echo $draft
        done"#);
    assert_eq!(ended.lines().count(), drafts.len());
}
