//! `.tool-versions`, and the files that give one language's versions.

use super::mise::{is_well_known, own_name};
use super::statements;
use crate::Drafter;
use crate::script::{Broken, Part};

const LANGUAGES: [(&str, &str); 5] = [
    (".nvmrc", "node"),
    (".node-version", "node"),
    (".python-version", "python"),
    (".ruby-version", "ruby"),
    (".go-version", "go"),
];

pub fn read(cx: &mut Drafter) {
    tool_versions(cx, ".tool-versions");
    for (file, language) in LANGUAGES {
        one_language(cx, file, language);
    }
}

fn tool_versions(cx: &mut Drafter, file: &str) {
    let Some(text) = cx.read(file) else { return };
    let mut unknown = Vec::new();
    for (line, statement) in statements(&text) {
        let Some((name, versions)) = statement.split_once(char::is_whitespace) else {
            cx.script.broken(file, Broken { line, why: "a tool has no version".to_owned() });
            continue;
        };
        cx.script.begin(Part::Rest, file);
        versions
            .split_whitespace()
            .for_each(|version| cx.tools.want(&mut cx.script, file, name, version));
        unknown.extend(
            Some(name).filter(|name| !is_well_known(own_name(name)) && !name.contains(':')),
        );
    }
    if !unknown.is_empty() {
        cx.script.begin(Part::Rest, file);
        let why = "mise may not have these. The script tries each: if one fails, name its source, as in github:owner/repo, or install it another way.";
        cx.script.leave(unknown.join(" "), why);
    }
}

fn one_language(cx: &mut Drafter, file: &str, language: &str) {
    let Some(text) = cx.read(file) else { return };
    cx.script.begin(Part::Rest, file);
    // nvm sets `key=value` lines aside for later use.
    let (settings, lines): (Vec<_>, Vec<_>) =
        statements(&text).partition(|(_, line)| language == "node" && line.contains('='));
    settings
        .iter()
        .for_each(|(_, setting)| cx.script.leave(setting, "It is a setting, not a version."));
    let words = lines
        .iter()
        .flat_map(|(line, text)| text.split_whitespace().map(move |word| (*line, word)));
    let versions: Vec<_> = words.collect();
    let wrong = match versions[..] {
        [] => Some((1, "it names no version")),
        [_, (line, _), ..] if language != "python" => {
            Some((line, "it names more than one version"))
        }
        _ => None,
    };
    if let Some((line, why)) = wrong {
        return cx.script.broken(file, Broken { line, why: why.to_owned() });
    }
    for (_, version) in versions {
        let version = match language {
            "node" => node_version(version),
            "python" => python_version(version),
            _ => Some(version.trim_start_matches("ruby-").to_owned()),
        }
        .ok_or(version);
        match version {
            Ok(version) => cx.tools.want(&mut cx.script, file, language, &version),
            Err(alias) => cx.script.leave(
                alias,
                "It is an alias or an environment that mise does not know. Give a version number.",
            ),
        }
    }
}

/// From nvm's way of naming a version to mise's.
pub fn node_version(version: &str) -> Option<String> {
    let version = version.to_ascii_lowercase();
    let is_number =
        version.trim_start_matches('v').starts_with(|first: char| first.is_ascii_digit());
    Some(match (version.as_str(), version.strip_prefix("lts/")) {
        ("node" | "stable" | "latest" | "current", _) => "latest".to_owned(),
        ("lts" | "lts/*", _) => "lts".to_owned(),
        // Node has an LTS release at every second major version.
        (_, Some(back)) if back.starts_with('-') => {
            format!("sub-{}:lts", back.parse::<i16>().ok()?.checked_mul(-2)?)
        }
        (_, Some(name)) => format!("lts-{name}"),
        _ if is_number || version == "system" => version.trim_end_matches(".x").to_owned(),
        _ => return None,
    })
}

/// pyenv also takes the name of a virtual environment here, and uv a request such as `cpython@3.12`.
fn python_version(version: &str) -> Option<String> {
    let prefixes = ["cpython@", "cpython-", "python@", "python-", "python"];
    let version =
        prefixes.iter().find_map(|prefix| version.strip_prefix(prefix)).unwrap_or(version);
    let others =
        ["anaconda", "graalpy", "jython", "latest", "miniconda", "miniforge", "pypy", "system"];
    let is_known = version.starts_with(|first: char| first.is_ascii_digit())
        || others.iter().any(|name| version.starts_with(name));
    (is_known && !version.contains('/')).then(|| version.to_owned())
}
