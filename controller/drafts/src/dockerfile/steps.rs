//! A stage's instructions as steps of the script. Their variables are kept in an array, apart from the
//! script's own, since a Dockerfile may well set PATH, UID or IFS.

use std::collections::{BTreeMap, BTreeSet};

use super::checkout::{Copied, absolute};
use super::parse::{Instruction, Kind, Run};
use super::words::{Scope, split};
use crate::script::{Broken, Script};
use crate::shell::{self, Value};

const STEP: &str = r#"user=root folder=/ variables=()
step() { (cd "$folder" && runuser -u "$user" -- env "${variables[@]}" "$@" </dev/null); }"#;

const NO_CHECKOUT: &str =
    "The build box has no checkout. Do it in the thread, or write the files in the script.";

/// Nothing reaches the script until the whole file has been understood.
enum Entry {
    Code(String),
    Left(String, String),
    Doubt(String, String),
}

pub struct Steps<'a> {
    build_args: &'a BTreeMap<String, String>,
    global_args: BTreeMap<String, Value>,
    scope: Scope,
    shell: Vec<String>,
    /// Without the leading slash.
    folder: String,
    is_root: bool,
    /// The file's names for what is now the box user.
    users: BTreeSet<String>,
    copied: Copied,
    entries: Vec<Entry>,
    about_the_container: Vec<&'a str>,
}

impl<'a> Steps<'a> {
    pub fn new(escape: char, build_args: &'a BTreeMap<String, String>) -> Self {
        let mut scope = Scope::new(escape);
        let architecture = Value::expansion("$(dpkg --print-architecture)");
        let mut platform = Value::from("linux/");
        platform.push(architecture.clone());
        for side in ["TARGET", "BUILD"] {
            let automatic = [
                ("ARCH", architecture.clone()),
                ("OS", "linux".into()),
                ("PLATFORM", platform.clone()),
                ("VARIANT", "".into()),
            ];
            scope.args.extend(automatic.map(|(name, value)| (format!("{side}{name}"), value)));
        }
        Self {
            build_args,
            global_args: BTreeMap::new(),
            scope,
            shell: vec!["/bin/sh".to_owned(), "-c".to_owned()],
            folder: String::new(),
            is_root: true,
            users: BTreeSet::new(),
            copied: Copied::default(),
            entries: Vec::new(),
            about_the_container: Vec::new(),
        }
    }

    pub fn read_global_args(&mut self, instructions: &'a [Instruction]) -> Result<(), Broken> {
        instructions.iter().try_for_each(|instruction| self.take(instruction))
    }

    pub fn image(&mut self, from: &Instruction, image: &str) -> Result<String, Broken> {
        self.scope
            .expand(image)
            .map(|value| value.shown())
            .map_err(|why| Broken { line: from.line, why })
    }

    pub fn plan(mut self, instructions: &[&'a Instruction]) -> Result<Self, Broken> {
        self.global_args = std::mem::take(&mut self.scope.args);
        self.scope.unknown.clear();
        self.entries.clear();
        instructions.iter().try_for_each(|instruction| self.take(instruction)).map(|()| self)
    }

    pub fn write(self, script: &mut Script) {
        if self.entries.iter().any(|entry| matches!(entry, Entry::Code(_))) {
            script.code(STEP);
        }
        for entry in self.entries {
            match entry {
                Entry::Code(code) => script.code(code),
                Entry::Left(what, why) => script.leave(what, why),
                Entry::Doubt(what, why) => script.doubt(&what, &why),
            }
        }
        script.export(self.scope.env.into_iter().map(|(name, value)| (name, Some(value))));
        if !self.users.is_empty() {
            let why = "Its steps run as `box`, with UID 1000 and the home /home/box. Change each RUN that names this user or its home.";
            script.leave(format!("USER {}", shell::join(&self.users)), why);
        }
        if !self.about_the_container.is_empty() {
            script.leave(
                self.about_the_container.join("\n"),
                "These describe a container, and install nothing.",
            );
        }
    }

    fn take(&mut self, instruction: &'a Instruction) -> Result<(), Broken> {
        let start = self.entries.len();
        self.translate(instruction).map_err(|why| Broken { line: instruction.line, why })?;
        let unknown = std::mem::take(&mut self.scope.unknown);
        if !unknown.is_empty() {
            let why = format!(
                "The file does not set {}, so it is empty here. The base image may have set it.",
                shell::join(unknown)
            );
            self.entries.insert(start, Entry::Doubt(instruction.source.clone(), why));
        }
        Ok(())
    }

    fn code(&mut self, code: String) {
        self.entries.push(Entry::Code(code));
    }

    fn leave(&mut self, what: &str, why: &str) {
        self.entries.push(Entry::Left(what.to_owned(), why.to_owned()));
    }

    fn translate(
        &mut self,
        Instruction { source, kind, .. }: &'a Instruction,
    ) -> Result<(), String> {
        match kind {
            Kind::Arg(text) => self.arg(text)?,
            Kind::Env(text) => self.env(text)?,
            Kind::User(text) => {
                let given = self.scope.expand(text)?.shown();
                let user = given.split(':').next().unwrap_or_default();
                self.is_root = matches!(user, "" | "root" | "0");
                self.users.extend((!self.is_root && user != "box").then(|| user.to_owned()));
                self.code(format!("user={}", if self.is_root { "root" } else { "box" }));
            }
            Kind::Workdir(text) => match self.scope.expand(text)?.text() {
                Some(path) => {
                    self.folder = absolute(&self.folder, &self.in_box_home(&path));
                    let owner = if self.is_root { "" } else { " -o box -g box" };
                    let folder = shell::quote(&format!("/{}", self.folder));
                    self.code(format!(
                        "folder={folder}\n[[ -d $folder ]] || install -d{owner} \"$folder\""
                    ));
                }
                None => {
                    self.leave(source, "The folder is known only in the box. Set `folder` here.")
                }
            },
            Kind::Shell(words) => self.shell.clone_from(words),
            Kind::Run { flags, run } => self.run(source, flags, run),
            Kind::Copy { sources, target } => {
                let target = self.scope.expand(target)?.shown();
                self.scope.unknown.clear();
                self.copied.add(&self.folder, sources, &target);
                self.leave(source, "The build box has no checkout, and no other image. Write or fetch these files if later steps need them.");
            }
            Kind::From { .. } | Kind::Other => self.about_the_container.push(source),
        }
        Ok(())
    }

    fn arg(&mut self, text: &str) -> Result<(), String> {
        for word in split(text, self.scope.escape) {
            let (name, default) =
                word.split_once('=').map_or((word, None), |(name, value)| (name, Some(value)));
            let value = match (self.build_args.get(name), default) {
                (Some(given), _) => Some(given.as_str().into()),
                (None, Some(default)) => Some(self.scope.expand(default)?),
                (None, None) => self.scope.args.get(name).or(self.global_args.get(name)).cloned(),
            };
            let Some(value) = value else {
                self.scope.declared.insert(name.to_owned());
                self.leave(
                    &format!("ARG {name}"),
                    "It has no value. If the steps need one, add it to `variables`.",
                );
                continue;
            };
            // ENV wins over ARG, whichever comes first.
            if !self.scope.env.contains_key(name) {
                self.set(name, &value);
            }
            self.scope.args.insert(name.to_owned(), value);
        }
        Ok(())
    }

    fn env(&mut self, text: &str) -> Result<(), String> {
        let words = split(text, self.scope.escape);
        let pairs = match words.first() {
            Some(first) if first.contains('=') => {
                words.iter().map(|word| word.split_once('=')).collect()
            }
            _ => text
                .split_once(char::is_whitespace)
                .map(|(name, value)| vec![(name, value.trim_start())]),
        };
        // All of one instruction's values see the variables as they were before it.
        let mut expanded = Vec::new();
        for (name, value) in pairs.ok_or("ENV needs the form name=value")? {
            expanded.push((self.scope.expand(name)?.shown(), self.scope.expand(value)?));
        }
        for (name, mut value) in expanded {
            value.edit_text(|text| self.in_box_home(text));
            if self.set(&name, &value) {
                self.scope.env.insert(name, value);
            }
        }
        Ok(())
    }

    /// The steps of the file's own user write to the box user's home, so its paths must lead there.
    fn in_box_home(&self, text: &str) -> String {
        let mut pieces = text.split("/home/");
        let start = pieces.next().unwrap_or_default().to_owned();
        pieces.fold(start, |done, piece| {
            let (name, rest) = piece.split_at(piece.find(['/', ':', ' ']).unwrap_or(piece.len()));
            done + "/home/" + if self.users.contains(name) { "box" } else { name } + rest
        })
    }

    fn set(&mut self, name: &str, value: &Value) -> bool {
        if shell::is_name(name) {
            self.code(format!("variables+=({name}={})", value.quoted()));
        } else {
            self.leave(name, "A shell cannot set a variable of this name.");
        }
        shell::is_name(name)
    }

    fn run(&mut self, source: &str, flags: &[(String, String)], run: &Run) {
        let is_posix = self.shell.first().is_some_and(|path| {
            matches!(path.rsplit('/').next(), Some("sh" | "bash" | "dash" | "zsh"))
        });
        let (command, words) = match run {
            Run::Exec(words) => (words.join(" "), shell::join(words)),
            Run::Shell { text, wrapped } => (
                text.clone(),
                shell::join(self.shell.iter().chain([if is_posix { wrapped } else { text }])),
            ),
        };
        if let Some(why) = flags.iter().find_map(|(name, value)| obstacle(name, value)) {
            self.leave(source, why);
        } else if self.copied.is_needed_by(&command, &self.folder) {
            self.leave(source, NO_CHECKOUT);
        } else {
            if command.split_whitespace().any(|word| {
                ["useradd", "adduser", "groupadd", "addgroup", "usermod", "groupmod", "userdel"]
                    .contains(&word)
            }) {
                let why = "It makes or changes a user or group. `box` is there already, with UID and GID 1000.";
                self.entries.push(Entry::Doubt(source.to_owned(), why.to_owned()));
            }
            self.code(format!("step {words}"));
        }
    }
}

/// Why a RUN with this flag cannot be a step. A cache or a tmpfs only saves time or space.
fn obstacle(flag: &str, value: &str) -> Option<&'static str> {
    let kind =
        value.trim_matches(['"', '\'']).split(',').find_map(|field| field.strip_prefix("type="));
    match (flag, kind.unwrap_or("bind")) {
        ("network", _) | ("mount", "cache" | "tmpfs") => None,
        ("mount", "secret" | "ssh") => {
            Some("It needs a secret, and the build box has none. Do it in the thread.")
        }
        ("mount", _) => Some(NO_CHECKOUT),
        _ => Some("It needs a privilege or a device that a box may lack."),
    }
}
