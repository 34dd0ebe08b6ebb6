//! `devcontainer.json`.

mod compose;
mod features;
mod json;
mod variables;

use std::collections::{BTreeMap, BTreeSet};

use jsonc_parser::ast::Value as Json;

use self::json::Node;
use self::variables::{substitute, substitute_text};
use crate::Drafter;
use crate::dockerfile::{self, Base, Build};
use crate::project::{folder_of, resolve};
use crate::script::{Broken, Part};
use crate::shell;

const ON_CREATE: &str = "It runs in the checkout, which the build box lacks. If it needs none, take it out of the comment; otherwise run it in the thread.";
const ON_START: &str = "It runs at each start of a container. Run it in the thread.";
/// In the order in which they run.
const COMMANDS: [(&str, &str); 6] = [
    ("initializeCommand", "It runs on the person's machine, not in the container."),
    ("onCreateCommand", ON_CREATE),
    ("updateContentCommand", ON_CREATE),
    ("postCreateCommand", ON_CREATE),
    ("postStartCommand", ON_START),
    ("postAttachCommand", ON_START),
];

type Pairs<'a> = Vec<(&'a str, &'a str)>;

/// The whole file, checked, so that a broken one adds nothing to the script.
#[derive(Default)]
struct Config<'a> {
    image: Option<&'a str>,
    dockerfile: Option<&'a str>,
    args: Pairs<'a>,
    target: Option<&'a str>,
    compose_files: Vec<&'a str>,
    service: &'a str,
    features: Vec<(&'a str, Pairs<'a>)>,
    feature_order: Vec<&'a str>,
    /// `containerEnv`, then `remoteEnv`.
    variables: [Vec<(&'a str, Option<&'a str>)>; 2],
    /// By their key: each one's name, if it has one, and its words.
    commands: BTreeMap<&'a str, Vec<(&'a str, Vec<&'a str>)>>,
    /// Keys, by why they are left.
    others: BTreeMap<&'static str, Vec<String>>,
}

/// Returns the Dockerfiles that the dev container uses, if there is one.
pub fn read(cx: &mut Drafter, chosen: Option<&str>) -> Option<BTreeSet<String>> {
    let usual = [".devcontainer/devcontainer.json", ".devcontainer.json"].map(str::to_owned);
    let named = cx
        .project
        .list(".devcontainer")
        .into_iter()
        .map(|name| format!(".devcontainer/{name}/devcontainer.json"));
    let found: Vec<_> = usual.into_iter().chain(named).filter(|file| cx.has(file)).collect();
    let wanted = chosen.or(found.first().map(String::as_str))?;
    for other in found.iter().filter(|file| Some(*file) != crate::plain_path(wanted).as_ref()) {
        cx.script.leave_file(other, format!("A draft takes one dev container, and took {wanted}. Name this one as the config to take it."));
    }
    let (file, text) = cx.read_named(wanted, "", wanted)?;
    let translated = json::parse(&text)
        .and_then(|top| Ok(Config::of(Node::top(&text, &top))?.translate(cx, &file)));
    translated.map_err(|broken| cx.script.broken(&file, broken)).ok()
}

fn pairs(node: Node<'_>) -> Result<Pairs<'_>, Broken> {
    node.entries()?.into_iter().map(|entry| Ok((entry.key, entry.text()?))).collect()
}

fn words(command: Node<'_>) -> Result<Vec<&str>, Broken> {
    match command.value {
        Json::Array(_) => command.texts(),
        _ if command.is_null() || command.text()?.trim().is_empty() => Ok(Vec::new()),
        _ => Ok(vec!["/bin/sh", "-lc", command.text()?]),
    }
}

impl<'a> Config<'a> {
    fn of(top: Node<'a>) -> Result<Self, Broken> {
        let mut config = Self::default();
        top.entries()?
            .into_iter()
            .filter(|node| !node.is_null())
            .try_for_each(|node| config.take(node))?;
        Ok(config)
    }

    fn take(&mut self, node: Node<'a>) -> Result<(), Broken> {
        match node.key {
            "image" => self.image = Some(node.text()?),
            "dockerFile" => self.dockerfile = Some(node.text()?),
            "build" => {
                for inner in node.entries()? {
                    match inner.key {
                        "dockerfile" | "dockerFile" => self.dockerfile = Some(inner.text()?),
                        "args" => self.args = pairs(inner)?,
                        "target" => {
                            self.target = Some(inner.text()?).filter(|name| !name.is_empty())
                        }
                        key => self.leave(format!("build.{key}")),
                    }
                }
            }
            "dockerComposeFile" => self.compose_files = node.texts()?,
            "service" => self.service = node.text()?,
            "features" => {
                for feature in node.entries()? {
                    let options = match feature.value {
                        Json::Object(_) => pairs(feature)?,
                        Json::BooleanLit(wanted) if !wanted.value => continue,
                        Json::BooleanLit(_) => Vec::new(),
                        _ => vec![("version", feature.text()?)],
                    };
                    self.features.push((feature.key, options));
                }
            }
            "overrideFeatureInstallOrder" => self.feature_order = node.texts()?,
            "containerEnv" | "remoteEnv" => {
                for variable in node.entries()? {
                    let value = if variable.is_null() { None } else { Some(variable.text()?) };
                    self.variables[usize::from(node.key == "remoteEnv")]
                        .push((variable.key, value));
                }
            }
            key if COMMANDS.iter().any(|(name, _)| *name == key) => {
                let commands = match node.value {
                    Json::Object(_) => {
                        node.entries()?.into_iter().map(|one| Ok((one.key, words(one)?))).collect()
                    }
                    _ => words(node).map(|words| vec![("", words)]),
                };
                self.commands.insert(key, commands?);
            }
            key => self.leave(key.to_owned()),
        }
        Ok(())
    }

    fn leave(&mut self, key: String) {
        let why = match key.as_str() {
            "$schema" | "name" | "customizations" | "extensions" | "settings" => "For the editor.",
            "remoteUser" | "containerUser" | "updateRemoteUserUID" => "A box's user is `box`.",
            "forwardPorts" | "appPort" | "portsAttributes" | "otherPortsAttributes" => {
                "Reach a box's ports with `bb-box forward`."
            }
            "hostRequirements" => "A box's size is chosen when it is acquired.",
            "secrets" => "Every box would get what an image holds, so it holds no secret.",
            _ => "About how Docker builds or runs a container, not what is installed in it.",
        };
        self.others.entry(why).or_default().push(key);
    }

    fn translate(self, cx: &mut Drafter, file: &str) -> BTreeSet<String> {
        // Before the base image, whose language gives way to a feature's.
        features::translate(cx, file, &self.features, &self.feature_order);
        let used = self.base(cx, file);

        cx.script.begin(Part::Variables, file);
        let mut variables = Vec::new();
        for (name, text) in self.variables.concat() {
            let value =
                text.map_or(Some(None), |text| substitute(&mut cx.script, name, text).map(Some));
            variables.extend(value.map(|value| (name.to_owned(), value)));
        }
        cx.script.export(variables);

        cx.script.begin(Part::Commands, file);
        for (key, why) in COMMANDS {
            for (name, words) in
                self.commands.get(key).into_iter().flatten().filter(|(_, words)| !words.is_empty())
            {
                let command = cx.script.as_box(&shell::join(words));
                cx.script.leave(command, format!("{}: {why}", format!("{key} {name}").trim_end()));
            }
        }
        cx.script.begin(Part::Rest, file);
        self.others.iter().for_each(|(why, keys)| cx.script.leave(keys.join(", "), why));
        used.into_iter().collect()
    }

    /// Returns the Dockerfile's path.
    fn base(&self, cx: &mut Drafter, file: &str) -> Option<String> {
        cx.script.begin(Part::Rest, file);
        if let Some(relative) = self.dockerfile {
            let args = self.args.iter().filter_map(|(name, text)| {
                Some(((*name).to_owned(), substitute_text(&mut cx.script, name, text)?))
            });
            let build = Build { args: args.collect(), target: self.target.map(str::to_owned) };
            return build_from(cx, file, folder_of(file), relative, &build);
        } else if !self.compose_files.is_empty() {
            return compose::translate(cx, file, &self.compose_files, self.service);
        }
        Base::of(self.image?).translate(cx, file);
        None
    }
}

fn build_from(
    cx: &mut Drafter,
    from: &str,
    folder: &str,
    relative: &str,
    build: &Build,
) -> Option<String> {
    if let Some((path, text)) = cx.read_named(from, folder, relative) {
        dockerfile::translate(cx, &path, &text, Some(build));
    }
    resolve(folder, relative)
}
