//! Tools through mise, for the box user.

use std::collections::BTreeMap;

use super::{Tools, is_plain};
use crate::script::{Part, Script};
use crate::shell::{self, Value};

const DATA: &str = "/home/box/.local/share/mise";
const MOST_VERSIONS: usize = 64;

/// Names that mise is known to have. It has many more, and more with each release.
const WELL_KNOWN: &str = "act actionlint age air ansible argocd aws-cli awscli azure-cli bat bats bazel \
    bazelisk buf bun cmake cosign crystal cue dart delta deno direnv dotnet elixir erlang fd flutter flux2 fzf \
    gcloud gh git-cliff github-cli gleam go golangci-lint goreleaser gradle groovy hadolint helm helmfile hugo \
    java jq julia just k3d k9s kind kotlin kubectl kustomize lefthook lua maven minikube ninja node opentofu \
    oras packer pdm perl php pipenv pipx pnpm poetry postgres pre-commit protoc pulumi python redis ripgrep \
    ruby ruff rust sbt scala shellcheck shfmt skaffold sops sqlite swift task terraform terraform-docs \
    terragrunt tflint tilt trivy uv vault yamllint yarn yq zig";

/// A backend of mise's, the tools of which it needs one, and the version of the first if there is none.
const RUNTIMES: [(&str, &[&str], &str); 5] = [
    ("cargo:", &["rust"], "latest"),
    ("gem:", &["ruby"], "latest"),
    ("go:", &["go"], "latest"),
    ("npm:", &["node"], "lts"),
    ("pipx:", &["uv", "pipx"], "latest"),
];

const COMPILER: &str = "autoconf build-essential libssl-dev pkg-config zlib1g-dev";
/// What mise may have to compile, and the libraries for it.
const COMPILED: [(&str, &str); 5] = [
    ("erlang", "libncurses-dev"),
    (
        "php",
        "bison libcurl4-openssl-dev libgd-dev libicu-dev libonig-dev libpq-dev libreadline-dev libsqlite3-dev libxml2-dev libzip-dev re2c",
    ),
    ("postgres", "bison flex libicu-dev libreadline-dev uuid-dev"),
    ("redis", ""),
    ("ruby", "libffi-dev libreadline-dev libyaml-dev"),
];

pub fn is_well_known(name: &str) -> bool {
    WELL_KNOWN.split(' ').any(|known| known == name)
}

/// asdf has other names for some.
pub fn own_name(name: &str) -> &str {
    match name {
        "nodejs" => "node",
        "golang" => "go",
        "dotnet-core" => "dotnet",
        _ => name.trim_start_matches("core:"),
    }
}

#[derive(Default)]
pub struct Wanted {
    tools: BTreeMap<String, Tool>,
    /// What no command line can say, as mise's own TOML, by the file that it is from.
    pub settings: Vec<(String, toml::Table)>,
}

#[derive(Default)]
struct Tool {
    files: Vec<String>,
    /// The first is the default. None, if `settings` has them.
    versions: Vec<String>,
}

impl Tools {
    pub fn want(&mut self, script: &mut Script, file: &str, name: &str, version: &str) {
        let name = own_name(name);
        let what = format!("{name} {version}");
        if !is_plain(name) || !is_plain(version) {
            return script.leave(what, "It is a template, or not a tool's name and version.");
        } else if version == "system" || version.starts_with("path:") {
            return script.leave(what, "It means a copy that is already on the machine. Install one from Debian's packages.");
        }
        let versions = self.mise.tools.get(name).map(|tool| tool.versions.len());
        if versions.is_some_and(|count| count == 0 || count >= MOST_VERSIONS) {
            return script
                .leave(what, "Its versions are already settled, by a file that comes first.");
        }
        let is_v_and_number = |rest: &&str| rest.starts_with(|first: char| first.is_ascii_digit());
        let bare = version.strip_prefix('v').filter(is_v_and_number).filter(|_| name == "node");
        push_new(&mut self.mise.add(file, name).versions, bare.unwrap_or(version));
    }

    pub(super) fn add_what_mise_needs(&mut self, script: &mut Script) {
        for (backend, runtimes, version) in RUNTIMES {
            let user = self.mise.tools.iter().find(|(name, _)| name.starts_with(backend));
            if let Some(file) = user.and_then(|(_, tool)| tool.files.first().cloned())
                && !runtimes.iter().any(|name| self.mise.has(name))
            {
                script.begin(Part::Rest, &file);
                self.want_unless_pinned(script, &file, runtimes[0], version);
            }
        }
        for (name, libraries) in COMPILED {
            if let Some(file) =
                self.mise.tools.get(name).and_then(|tool| tool.files.first().cloned())
            {
                let packages: Vec<_> =
                    COMPILER.split(' ').chain(libraries.split_whitespace()).collect();
                self.need_packages(&file, &packages);
            }
        }
    }
}

fn push_new(list: &mut Vec<String>, text: &str) {
    if !list.iter().any(|known| known == text) {
        list.push(text.to_owned());
    }
}

impl Wanted {
    pub fn has(&self, name: &str) -> bool {
        self.tools.contains_key(name)
    }

    fn add(&mut self, file: &str, name: &str) -> &mut Tool {
        let tool = self.tools.entry(name.to_owned()).or_default();
        push_new(&mut tool.files, file);
        tool
    }

    /// For a tool that `settings` describes.
    pub fn add_described(&mut self, file: &str, name: &str) {
        self.add(file, name);
    }

    pub fn write(&self, script: &mut Script, for_root: bool) {
        let mut tools: Vec<_> = self.tools.iter().collect();
        // Languages first, since other tools are installed with them.
        let is_language = |name: &str| {
            ["erlang", "go", "java", "node", "python", "ruby", "rust", "uv"].contains(&name)
        };
        tools.sort_by_key(|(name, tool)| (!is_language(name), name.contains(':'), &tool.files));
        let Some(first_file) = tools.first().and_then(|(_, tool)| tool.files.first()) else {
            return;
        };

        script.begin(Part::Tools, first_file);
        let installer = script.as_box("sh");
        script.code(format!("curl -fsSL https://mise.run | {installer}"));
        for (index, (file, settings)) in self.settings.iter().enumerate() {
            script.begin(Part::Tools, file);
            script.code_as_box("mkdir -p .config/mise/conf.d");
            let write = format!("tee .config/mise/conf.d/project-{index}.toml >/dev/null");
            script.code_as_box(shell::with_input(&write, &settings.to_string()));
        }
        for (name, Tool { files, versions }) in tools {
            script.begin(Part::Tools, &files.join(" and "));
            script.code_as_box(if versions.is_empty() {
                shell::join(["mise", "install", "--yes", name])
            } else {
                let each = versions.iter().map(|version| format!("{name}@{version}"));
                format!("mise use --global --yes {}", shell::join(each))
            });
        }
        if for_root {
            script.note("Root's steps below use the box user's tools.");
            script.code(r#"PATH=$(as_box mise bin-paths | tr '\n' :)$PATH"#);
            script.begin(Part::ToolsFinished, first_file);
            script.code(format!("chown -R box: {DATA}"));
            script.code_as_box("mise reshim");
        }
        script.begin(Part::ToolsFinished, first_file);
        let folders = format!("{DATA}/shims:/home/box/.local/bin");
        script.export([("PATH".to_owned(), Some(Value::before_path(&folders)))]);
    }
}
