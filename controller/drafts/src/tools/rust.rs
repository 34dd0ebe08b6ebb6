//! `rust-toolchain.toml`, and Rust through rustup for the box user.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::{Tools, is_plain, parse_toml, statements};
use crate::Drafter;
use crate::script::{Broken, Part, Script};
use crate::shell::{self, Value};

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Toolchain {
    pub channel: String,
    pub profile: Option<String>,
    pub components: Vec<String>,
    pub targets: Vec<String>,
}

#[derive(Deserialize)]
struct File {
    toolchain: Toolchain,
}

impl Toolchain {
    pub fn minimal(version: &str) -> Self {
        let channel =
            if matches!(version, "latest" | "lts" | "current" | "1") { "stable" } else { version };
        Self { channel: channel.to_owned(), profile: Some("minimal".to_owned()), ..Self::default() }
    }

    fn words(&self) -> Vec<&str> {
        let profile = self.profile.iter().map(|name| ["--profile", name]);
        let components = self.components.iter().map(|name| ["--component", name]);
        let targets = self.targets.iter().map(|name| ["--target", name]);
        std::iter::once(&*self.channel)
            .chain(profile.chain(components).chain(targets).flatten())
            .collect()
    }
}

pub fn read(cx: &mut Drafter) {
    // rustup prefers the older name.
    for file in ["rust-toolchain", "rust-toolchain.toml"] {
        let Some(text) = cx.read(file) else { continue };
        if !cx.tools.rust.is_empty() {
            cx.script.leave_file(file, "rustup reads rust-toolchain in its place.");
            continue;
        }
        cx.script.begin(Part::Rest, file);
        match parse(&text, &mut cx.script) {
            Ok(Some(toolchain)) => cx.tools.want_rust(&mut cx.script, file, toolchain),
            Ok(None) => {}
            Err(broken) => cx.script.broken(file, broken),
        }
    }
}

fn parse(text: &str, script: &mut Script) -> Result<Option<Toolchain>, Broken> {
    if let [(_, channel)] = statements(text).collect::<Vec<_>>()[..]
        && !channel.contains(['[', '=', ' '])
    {
        return Ok(Some(Toolchain { channel: channel.to_owned(), ..Toolchain::default() }));
    }
    let File { mut toolchain } = parse_toml(text)?;
    let mut tables: BTreeMap<String, toml::Value> = parse_toml(text)?;
    let own = tables.remove("toolchain");
    if let Some(path) = own.as_ref().and_then(|table| table.get("path")) {
        script.leave(
            format!("path = {path}"),
            "It names a toolchain on another machine. Install one at that path.",
        );
        return Ok(None);
    }
    let keys = own.iter().filter_map(toml::Value::as_table).flat_map(toml::Table::keys);
    for key in keys
        .filter(|key| !["channel", "profile", "components", "targets"].contains(&key.as_str()))
        .chain(tables.keys())
    {
        script.leave(key, "rustup has no such setting.");
    }
    if toolchain.channel.is_empty() {
        toolchain.channel = "stable".to_owned();
    }
    Ok(Some(toolchain))
}

impl Tools {
    pub fn want_rust(&mut self, script: &mut Script, file: &str, toolchain: Toolchain) {
        let words = toolchain.words();
        if !words.iter().step_by(2).all(|word| is_plain(word)) {
            return script.leave(
                shell::join(words),
                "rustup has no toolchain, component or target of such a name.",
            );
        }
        self.need_packages(file, &["build-essential", "pkg-config"]);
        self.rust.push((file.to_owned(), toolchain));
    }

    pub fn rust_channel(&self) -> Option<&str> {
        self.rust.first().map(|(_, toolchain)| toolchain.channel.as_str())
    }
}

pub fn write(toolchains: &[(String, Toolchain)], script: &mut Script, for_root: bool) {
    let Some((first_file, default)) = toolchains.first() else { return };
    script.begin(Part::Tools, first_file);
    let installer = script.as_box("sh -s -- -y --no-modify-path --default-toolchain none");
    script.code(format!("curl -fsSL https://sh.rustup.rs | {installer}"));
    for (file, toolchain) in toolchains {
        script.begin(Part::Tools, file);
        script.code_as_box(format!("rustup toolchain install {}", shell::join(toolchain.words())));
    }
    script.begin(Part::Tools, first_file);
    script.code_as_box(shell::join(["rustup", "default", &default.channel]));
    if for_root {
        script.note("Root's steps below use the box user's Rust.");
        script.code(r#"export RUSTUP_HOME=/home/box/.rustup CARGO_HOME=/home/box/.cargo PATH="/home/box/.cargo/bin:$PATH""#);
        script.begin(Part::ToolsFinished, first_file);
        script.code("chown -R box: /home/box/.rustup /home/box/.cargo");
    }
    script.begin(Part::ToolsFinished, first_file);
    script.export([("PATH".to_owned(), Some(Value::before_path("/home/box/.cargo/bin")))]);
}
