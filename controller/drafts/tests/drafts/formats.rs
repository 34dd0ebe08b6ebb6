//! Each format, by its own specification.

use bb_box_drafts::Sources;

use crate::{DEV, checked, draft, project};

#[test]
fn with_no_files_each_part_is_a_comment_to_fill_in() {
    let draft = draft(&[("README.md", "Hello")]);
    draft.lists("the project", "The whole script", "Fill in").lacks("apt-get");
    assert!(draft.0.script.contains("# System packages:"));
}

#[test]
fn a_tool_has_all_of_its_versions_and_names_its_files() {
    let draft = draft(&[
        ("mise.toml", "[tools]\nnode = ['22', { version = '20' }]\n'pipx:black' = '24'"),
        (".tool-versions", "nodejs 18.1.0 22\nodd-tool v1\nruby system\nshfmt path:./x"),
        (".nvmrc", "v16.2.0\nkey=value"),
        (".python-version", "3.12 pypy3.10\nmy-venv\ncpython@3.11"),
    ]);
    draft
        .has(&[
            "python@3.12 python@pypy3.10 python@3.11\n",
            "node@22 node@20 node@18.1.0 node@16.2.0\n",
            "odd-tool@v1",
            "pipx:black@24",
        ])
        .has(&["uv@latest", "pipx:black"])
        .lists(".tool-versions", "odd-tool", "mise may not have")
        .leaves(".tool-versions", "ruby system", "already on the machine")
        .leaves(".tool-versions", "path:./x", "already on the machine")
        .leaves(".nvmrc", "key=value", "setting")
        .leaves(".python-version", "my-venv", "environment");
    assert!(
        draft
            .0
            .script
            .contains("# --- From mise.toml and .tool-versions and .nvmrc\nas_box mise use")
    );
}

#[test]
fn nvm_aliases_become_mise_s() {
    for (alias, version) in [
        ("lts/*", "lts"),
        ("lts/Iron", "lts-iron"),
        ("lts/-1", "sub-2:lts"),
        ("node", "latest"),
        ("20.x", "20"),
    ] {
        draft(&[(".nvmrc", alias)]).has(&[&format!(" node@{version}\n")]);
    }
}

#[test]
fn mise_options_and_variables() {
    let text = r#"
        [tools]
        helm = { version = "4", version_prefix = "v" }
        k3d = { version = "5", os = ["macos"] }
        go = "{{ exec(command='date') }}"
        [plugins]
        odd = "https://example.com/odd"
        [env]
        PLAIN = "a b"
        NUMBER = 3
        GONE = false
        HERE = "{{config_root}}/x"
        TOKEN = { value = "hunter2", redact = true }
        [tasks.build]
        run = "make"
    "#;
    let draft = draft(&[
        (".config/mise.toml", text),
        (".config/mise/conf.d/a.toml", "env.PLAIN = 'low'"),
        ("mise.local.toml", "env.A = 'hunter2'"),
    ]);
    let file = ".config/mise.toml";
    draft
        .has(&[
            "odd = \"https://example.com/odd\"",
            "version_prefix = \"v\"",
            "mise install --yes helm",
        ])
        .has(&["PLAIN=low", "unset GONE", "export NUMBER=3", "export PLAIN='a b'"])
        .leaves(file, "k3d", "not for Linux")
        .leaves(file, "exec(", "template")
        .leaves(file, "HERE", "checkout")
        .leaves(file, "tasks", "checkout")
        .leaves("mise.local.toml", "mise.local.toml", "not read");
    assert!(!format!("{:?}", draft.0).contains("hunter2"));
}

#[test]
fn rust_toolchain_files() {
    let toml = "[toolchain]\nchannel = 'nightly-2026-01-01'\nprofile = 'minimal'\ncomponents = ['miri']\ntargets = ['a', 'b']\nodd = 1";
    draft(&[("rust-toolchain.toml", toml)])
        .has(&[
            "install nightly-2026-01-01 --profile minimal --component miri --target a --target b\n",
            "default nightly-2026-01-01",
        ])
        .leaves("rust-toolchain.toml", "odd", "no such setting");
    draft(&[("rust-toolchain", "1.60.0\n"), ("rust-toolchain.toml", toml)])
        .has(&["install 1.60.0\n"])
        .lacks("nightly")
        .lists("rust-toolchain.toml", "", "in its place");
    draft(&[("rust-toolchain", "[toolchain]\ncomponents = ['clippy']")])
        .has(&["install stable --component clippy"]);
    draft(&[("rust-toolchain.toml", "[toolchain]\npath = '/opt/rust'")]).leaves(
        "rust-toolchain.toml",
        "/opt/rust",
        "another machine",
    );
}

#[test]
fn a_flake_is_copied_with_its_lock_and_imports_alone() {
    let flake = "{ outputs = _: { a = import ./nix/a.nix; b = import ./b; c = ./secret.env; d = ../up.nix; }; } # ./comment.nix";
    let files = [
        ("flake.nix", flake),
        ("flake.lock", "{\"version\": 7}"),
        ("nix/a.nix", "import ../flake.nix"),
        ("b/default.nix", "''\nEND\n''"),
        ("secret.env", "hunter2"),
        ("shell.nix", "{}"),
    ];
    draft(&files)
        .has(&[
            "nix/flake.nix",
            "nix/b/default.nix >/dev/null <<'END2'",
            "nix/nix/a.nix",
            "\"version\": 7",
            "nix develop",
        ])
        .lacks("hunter2")
        .lists("flake.nix", "../up.nix ./secret.env", "lacks these paths")
        .lists("shell.nix", "", "in its place");
    draft(&files[..1]).lists("flake.lock", "", "no lock");
    draft(&[("shell.nix", "with import <nixpkgs> {}; mkShell {}")])
        .has(&["mkShell", "nix-shell .local/share/bb-box/nix/shell.nix --run true"]);
}

#[test]
fn dockerfile_words_expand_as_docker_expands_them() {
    for (word, value) in [
        ("$V", "1.2.3"),
        (r#""a \"$V\" \n""#, r#"'a "1.2.3" \n'"#),
        ("'$V'", "'$V'"),
        (r"\$V\ x", "'$V x'"),
        ("${NONE:-${V}x}", "1.2.3x"),
        ("${EMPTY-a}${EMPTY:-b}${EMPTY+c}${EMPTY:+d}${V:+e}", "bce"),
        ("${V%.*},${V%%.*},${V#*.},${V##*.}", "1.2,1,2.3,3"),
        ("${V/./_},${V//./_},${V/?.?/x}", "1_2.3,1_2_3,x.3"),
        ("/x:$PATH", "/x:\"$PATH\""),
        ("$TARGETOS", "linux"),
    ] {
        let text = format!("ARG V=1.2.3\nFROM debian:12\nARG V EMPTY= TARGETOS\nENV X={word}");
        draft(&[("Dockerfile", &text)]).has(&[&format!("export X={value}\n")]).lacks("export V");
    }
    let text = "ARG OUTER=1\nFROM debian:12\nENV A old form\nENV A=new B=$A C=$OUTER HOME=/x\nARG A=ignored";
    draft(&[("Dockerfile", text)])
        .has(&["export A=new", "export B='old form'", "export C=''"])
        .lacks("ignored")
        .lists("Dockerfile", "C=$OUTER", "does not set OUTER")
        .leaves("Dockerfile", "export HOME", "login");
}

#[test]
fn the_escape_directive_and_lower_case() {
    let text = "# escape=`\nfrom ubuntu\nenv A=c:\\x `\n  B=2\nrun echo one `\n# remark\n\n  two\nentrypoint []";
    draft(&[("Dockerfile", text)]).has(&[r"A='c:\x'", "B=2", "'echo one \\\n  two'"]).leaves(
        "Dockerfile",
        "entrypoint []",
        "container",
    );
}

#[test]
fn steps_that_need_the_checkout_or_a_secret_are_left() {
    let text = "FROM node:22\nRUN npm install -g early\nWORKDIR /app\nCOPY package.json setup.sh ./\nADD tool /usr/local/bin/\n\
        RUN npm ci\nRUN sh setup.sh\nRUN chmod +x /usr/local/bin/tool\nRUN npm install -g late\nRUN cd /src && make\n\
        RUN --mount=type=secret,id=a login\nRUN --mount=target=/x bound\nRUN --mount=type=cache,target=/c cached\n\
        COPY <<EOF /etc/motd\nRUN inside\nEOF\nCOPY . .\nRUN apt-get install -y python3.11 && rm -rf /var/lib/apt/lists/*";
    let draft = draft(&[("Dockerfile", text)]);
    draft.has(&["node@22", "early", "late", "cd /src && make", "-c cached", "python3.11"]);
    for what in [
        "COPY package.json",
        "ADD tool",
        "npm ci",
        "sh setup.sh",
        "chmod +x",
        "bound",
        "RUN inside",
    ] {
        draft.leaves("Dockerfile", what, "no checkout");
    }
    draft.leaves("Dockerfile", "login", "secret");
}

#[test]
fn other_bases_and_stages_are_left() {
    for base in ["alpine:3", "python:3-alpine3.20", "fedora", "example.com:5000/own", "scratch"] {
        draft(&[("Dockerfile", &format!("FROM {base}\nRUN marker"))]).leaves(
            "Dockerfile",
            "marker",
            "not known to be Debian",
        );
    }
    for base in [
        "ubuntu@sha256:00",
        "python:3.12-slim",
        "example.com/own:1-noble",
        "mcr.microsoft.com/devcontainers/cpp",
    ] {
        draft(&[("Dockerfile", &format!("FROM {base}\nRUN marker"))]).has(&["marker"]).lists(
            "Dockerfile",
            base,
            "lacks whatever",
        );
    }
    let stages = "FROM debian AS Base\nRUN first\nFROM alpine AS side\nRUN aside\nFROM base AS dev\nRUN second\nFROM base\nRUN shipped";
    draft(&[("Dockerfile", stages), ("Dockerfile.ci", "")])
        .leaves("Dockerfile", "first", "multi-stage")
        .leaves("Dockerfile", "shipped", "multi-stage")
        .lists("Dockerfile.ci", "", "took Dockerfile");
    draft(&[
        ("Dockerfile", stages),
        (DEV, r#"{"build": {"dockerfile": "../Dockerfile", "target": "dev"}}"#),
    ])
    .has(&["first", "second"])
    .leaves("Dockerfile", "aside", "not built on")
    .leaves("Dockerfile", "shipped", "not built on");
}

#[test]
fn features() {
    let text = r#"{ "features": {
        "ghcr.io/devcontainers/features/docker-in-docker:2": {},
        "ghcr.io/devcontainers/features/github-cli:1": { "version": "2.1" },
        "ghcr.io/devcontainers/features/java:1": { "version": "17", "jdkDistro": "tem", "installMaven": true },
        "ghcr.io/devcontainers/features/python:1": { "installJupyterlab": true },
        "ghcr.io/devcontainers/features/node:1": {},
        "golang": "1.22",
        "terraform": "1.9",
        "Example.com/Own/Node": { "flag": false, "from": "${localEnv:A}" },
        "https://example.com/Feature.tgz": true,
        "example.com/own/off": false,
        "example.com/own/apk-packages": {},
        "./local": {},
        "fish": "latest",
    }, "overrideFeatureInstallOrder": ["terraform"] }"#;
    draft(&[(DEV, text), (".nvmrc", "20")])
        .has(&[
            "python3-pip",
            "go@1.22",
            "java@temurin-17",
            "maven@latest",
            "bb-box-feature",
            "--first=ghcr.io/devcontainers/features/terraform:1",
        ])
        .has(&[
            "terraform:1 --option version=1.9",
            "example.com/own/node --option flag=false \\",
            "https://example.com/Feature.tgz",
        ])
        .has(&[" node@20\n"])
        .lacks("docker-in-docker")
        .lacks("own/off")
        .leaves(DEV, "github-cli:1 --option version=2.1", "standard image")
        .leaves(DEV, "installJupyterlab", "Only the language")
        .leaves(DEV, "from=", "environment")
        .leaves(DEV, "apk-packages", "another family")
        .leaves(DEV, "./local", "checkout")
        .leaves(DEV, "fish", "no registry");
}

#[test]
fn lifecycle_commands_in_each_form_are_comments() {
    let text = r#"{ "postCreateCommand": { "one": "first\nsecond", "two": ["third", "a b"] },
        "onCreateCommand": "early && more", "updateContentCommand": [], "postStartCommand": ["each"], "novel": 1 }"#;
    let draft = draft(&[(DEV, text)]);
    draft
        .leaves(DEV, "/bin/sh -lc 'early && more'", "onCreateCommand")
        .leaves(DEV, "second", "postCreateCommand one")
        .leaves(DEV, "third 'a b'", "postCreateCommand two")
        .leaves(DEV, "as_box each", "each start")
        .leaves(DEV, "novel", "");
    assert!(draft.0.script.find("early") < draft.0.script.find("first"));
}

#[test]
fn one_of_several_dev_containers_is_taken() {
    let (a, b) = (".devcontainer/a/devcontainer.json", ".devcontainer/b/devcontainer.json");
    let files =
        [(a, r#"{"containerEnv": {"WHICH": "a"}}"#), (b, r#"{"containerEnv": {"WHICH": "b"}}"#)];
    draft(&files).has(&["WHICH=a"]).lists(b, b, "takes one");
    let sources =
        Sources { project: Some(&project(&files)), config: Some(&format!("./{b}")), survey: None };
    checked(&sources).has(&["WHICH=b"]).lacks("WHICH=a").lists(a, a, "takes one");
}

#[test]
fn a_compose_service_is_merged_and_followed() {
    let base = "x-common: &common\n  environment: [A=1, B=2, C=$HOST, 'D=${E:-no}$$']\nservices:\n  db: {image: postgres}\n  \
        app:\n    <<: *common\n    build: ./docker\n    ports: ['80:80']";
    let more = "services:\n  app:\n    environment: {B: yes}\n    build: {args: [V=7]}";
    let draft = draft(&[
        (DEV, r#"{"dockerComposeFile": ["../compose.yml", "more.yml"], "service": "app"}"#),
        ("compose.yml", base),
        (".devcontainer/more.yml", more),
        ("docker/Dockerfile", "FROM debian:12\nARG V=1\nRUN marker"),
    ]);
    let both = "compose.yml and .devcontainer/more.yml";
    draft
        .has(&["V=7", "marker", "export A=1", "export B=yes", "export D='no$'"])
        .leaves(both, "$HOST", "environment")
        .leaves(both, "app.ports", "only")
        .leaves("compose.yml", "service db", "another container");
}

#[test]
fn a_box_s_answer_is_only_text() {
    let survey =
        b"package jq\0package -oEvil\0tool /opt/a\nreboot\0mise /x/node/$(id)\0mise /x/npm-odd/1\0\
        rustup /x/1.90-x86_64-unknown-linux-gnu\0image rust-tools\0end \0";
    checked(&Sources { survey: Some(survey), ..Sources::default() })
        .has(&["jq", "install 1.90\n", "'node@$(id)'"])
        .leaves("the box", "-oEvil", "not a package")
        .leaves("the box", "reboot", "no package made it")
        .leaves("the box", "npm-odd", "mise ls")
        .leaves("the box", "rust-tools", "began with");
    checked(&Sources { survey: Some(b"package jq\0"), ..Sources::default() }).lacks("jq").lists(
        "the box",
        "",
        "did not finish",
    );
}
