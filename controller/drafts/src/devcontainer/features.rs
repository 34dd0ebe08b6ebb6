//! Features: nothing for what a box has, mise or rustup for a language, and `bb-box-feature` for the rest.

use std::collections::BTreeMap;

use super::Pairs;
use super::variables::substitute_text;
use crate::Drafter;
use crate::script::{PROFILE, Part};
use crate::shell;
use crate::tools::{Toolchain, node_version};

const OFFICIAL: &str = "ghcr.io/devcontainers/features/";
const IN_THE_STANDARD_IMAGE: [&str; 7] = [
    "common-utils",
    "docker-from-docker",
    "docker-in-docker",
    "docker-outside-of-docker",
    "git",
    "github-cli",
    "sshd",
];
/// Those that can still be named as they were before there were registries.
const SHORT_NAMES: &str = "aws-cli azure-cli desktop-lite docker-from-docker docker-in-docker dotnet git git-lfs \
    github-cli java kubectl-helm-minikube node powershell python ruby rust sshd terraform";
const OTHER_SYSTEMS: [&str; 10] =
    ["alpine", "apk", "archlinux", "dnf", "fedora", "pacman", "rpm", "windows", "yum", "zypper"];

type Options = BTreeMap<String, String>;

pub fn translate(cx: &mut Drafter, file: &str, features: &[(&str, Pairs)], order: &[&str]) {
    cx.script.begin(Part::Features, file);
    let mut lines = Vec::new();
    for (written, options) in features {
        let known = options.iter().filter_map(|(name, text)| {
            Some(((*name).to_owned(), substitute_text(&mut cx.script, name, text)?))
        });
        let mut options: Options = known.collect();
        let id = full_id(written);
        let name = id
            .rsplit('/')
            .next()
            .and_then(|last| last.split([':', '@']).next())
            .unwrap_or_default();
        let is_official = id.starts_with(OFFICIAL);
        let unused = if is_official && IN_THE_STANDARD_IMAGE.contains(&name) {
            cx.script.note(&format!("{written}: the standard image has it."));
            "The standard image has it, whatever these options say."
        } else if (is_official || !id.contains('/')) && language(cx, file, name, &mut options) {
            "Only the language is installed. Add what the project needs of these options."
        } else if let Some(why) = obstacle(&id, name) {
            cx.script.leave(with_options(written, &options), why);
            continue;
        } else {
            lines.push(with_options(&id, &options));
            continue;
        };
        if !options.is_empty() {
            cx.script.leave(with_options(written, &options), unused);
        }
    }
    if !lines.is_empty() {
        let first = order.iter().map(|id| format!("--first={}", shell::quote(&full_id(id))));
        let words: Vec<_> =
            ["bb-box-feature".to_owned()].into_iter().chain(first).chain(lines).collect();
        // One call, as features say among themselves which comes first. They see the Dockerfile's variables.
        cx.script.code(format!(
            "(\n[[ ! -f {PROFILE} ]] || . {PROFILE}\n{}\n)",
            words.join(" \\\n    ")
        ));
    }
}

fn with_options(id: &str, options: &Options) -> String {
    let each =
        options.iter().flat_map(|(name, value)| ["--option".to_owned(), format!("{name}={value}")]);
    shell::join(std::iter::once(id.to_owned()).chain(each))
}

fn full_id(written: &str) -> String {
    let id = written.to_lowercase();
    match id.as_str() {
        _ if id.contains("://") || id.starts_with('.') => written.to_owned(),
        "golang" => format!("{OFFICIAL}go:1"),
        "common" => format!("{OFFICIAL}common-utils:1"),
        _ if SHORT_NAMES.split(' ').any(|name| name == id) => format!("{OFFICIAL}{id}:1"),
        _ => id,
    }
}

fn obstacle(id: &str, name: &str) -> Option<&'static str> {
    let registry = id.split_once('/').map_or("", |(registry, _)| registry);
    if id.starts_with('.') {
        Some(
            "It is a folder of the checkout, which the build box lacks. Write its install.sh into the script.",
        )
    } else if id.starts_with(['-', '/'])
        || !(registry.contains(['.', ':']) || registry == "localhost")
    {
        Some("It names no registry. Give the feature's full ID.")
    } else if name.split('-').any(|word| OTHER_SYSTEMS.contains(&word)) {
        Some("It is for another family of systems. Do the same with Debian's packages.")
    } else {
        None
    }
}

/// Whether the feature is a language. It takes the options that it has used.
fn language(cx: &mut Drafter, file: &str, name: &str, options: &mut Options) -> bool {
    let Drafter { script, tools, .. } = cx;
    let default = match name {
        "node" => "lts",
        "python" => "os-provided",
        "dotnet" | "go" | "gradle" | "java" | "maven" | "php" | "ruby" | "rust" => "latest",
        _ => return false,
    };
    let mut take = |option: &str| options.remove(option).filter(|value| !value.is_empty());
    let list = |text: Option<String>| -> Vec<String> {
        text.iter()
            .flat_map(|text| text.split(','))
            .map(|one| one.trim().to_owned())
            .filter(|one| !one.is_empty())
            .collect()
    };
    let given = take("version").filter(|version| version != default);
    match (name, given.as_deref()) {
        (_, Some("none")) => {}
        ("python", None | Some("system")) => tools
            .need_packages(file, &["python3", "python3-pip", "python3-venv", "python-is-python3"]),
        ("rust", version) => {
            let pinned = tools.rust_channel().map(str::to_owned);
            let mut toolchain =
                Toolchain::minimal(version.or(pinned.as_deref()).unwrap_or(default));
            toolchain.profile = take("profile").or(toolchain.profile);
            toolchain.targets = list(take("targets"));
            toolchain.components = list(
                take("components").or(Some("rust-analyzer,rust-src,rustfmt,clippy".to_owned())),
            );
            tools.want_rust(script, file, toolchain);
        }
        (_, None) => tools.want_unless_pinned(script, file, name, default),
        ("node", Some(version)) => {
            tools.want(script, file, name, &node_version(version).unwrap_or(version.to_owned()))
        }
        ("java", Some(version)) if version.starts_with(|first: char| first.is_ascii_digit()) => {
            let vendor = match take("jdkDistro").as_deref() {
                Some("ms") => "microsoft".to_owned(),
                None | Some("tem") => "temurin".to_owned(),
                Some("amzn") => "corretto".to_owned(),
                Some("open") => "openjdk".to_owned(),
                Some(other) => other.to_owned(),
            };
            tools.want(script, file, name, &format!("{vendor}-{version}"));
        }
        (_, Some(version)) => tools.want(script, file, name, version),
    }
    list(take("additionalVersions"))
        .iter()
        .for_each(|version| tools.want(script, file, name, version));
    for (tool, switch) in [
        ("gradle", "installGradle"),
        ("maven", "installMaven"),
        ("ant", "installAnt"),
        ("groovy", "installGroovy"),
    ] {
        if take(switch).is_some_and(|wanted| wanted == "true") {
            tools.want(
                script,
                file,
                tool,
                &take(&format!("{tool}Version")).unwrap_or("latest".to_owned()),
            );
        }
    }
    for (tool, option) in [("pnpm", "pnpmVersion"), ("golangci-lint", "golangciLintVersion")] {
        if let Some(version) = take(option).filter(|version| version != "none") {
            tools.want(script, file, tool, &version);
        }
    }
    true
}
