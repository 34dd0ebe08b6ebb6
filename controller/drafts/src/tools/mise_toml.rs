//! `mise.toml`, under each of its names. `mise.local.toml` is a person's own, and is never read.

use std::collections::BTreeMap;

use serde::Deserialize;
use toml::{Spanned, Table, Value};

use super::mise::own_name;
use super::{is_plain, parse_toml};
use crate::Drafter;
use crate::script::{Broken, Part};

/// In order of precedence.
const FILES: [&str; 7] = [
    ".mise.toml",
    "mise.toml",
    "mise/config.toml",
    ".mise/config.toml",
    ".config/mise.toml",
    ".config/mise/mise.toml",
    ".config/mise/config.toml",
];
const FRAGMENTS: [&str; 2] = [".mise/conf.d", ".config/mise/conf.d"];

#[derive(Deserialize)]
struct File {
    #[serde(default)]
    tools: BTreeMap<Spanned<String>, Value>,
}

pub fn read(cx: &mut Drafter) {
    let mut files = FILES.map(str::to_owned).to_vec();
    for folder in FRAGMENTS {
        let names = cx.project.list(folder).into_iter().rev();
        let names = names.filter(|name| {
            name.ends_with(".toml") && !name.starts_with('.') && !name.contains(".local.")
        });
        files.extend(names.map(|name| format!("{folder}/{name}")));
    }
    let mut variables = Vec::new();
    for file in files {
        let Some(text) = cx.read(&file) else { continue };
        match read_one(cx, &file, &text) {
            Ok(found) => variables.push((file, found)),
            Err(broken) => cx.script.broken(&file, broken),
        }
    }
    for (file, found) in variables.into_iter().rev() {
        export(cx, &file, found);
    }
    for name in cx.project.list("") {
        let middle = name
            .trim_start_matches('.')
            .strip_prefix("mise.")
            .and_then(|rest| rest.strip_suffix(".toml"));
        if middle.is_some() {
            cx.script
                .leave_file(&name, "It is for one person or one MISE_ENV, so it was not read.");
        }
    }
}

/// Returns the file's `env`.
fn read_one(cx: &mut Drafter, file: &str, text: &str) -> Result<Option<Value>, Broken> {
    let (File { tools }, mut rest): (File, Table) = (parse_toml(text)?, parse_toml(text)?);
    if let Some((name, _)) = tools.iter().find(|(_, request)| !each(request).iter().all(is_request))
    {
        let why = format!("the version of {} must be in quotes", name.get_ref());
        return Err(Broken::at(text, name.span().start, why));
    }
    cx.script.begin(Part::Rest, file);
    let mut described = Table::new();
    for (name, request) in tools {
        let name = name.into_inner();
        let what = format!("{name} = {request}");
        let plain: Option<Vec<_>> = each(&request).iter().map(version_alone).collect();
        if let Some(versions) = plain {
            versions.iter().for_each(|version| cx.tools.want(&mut cx.script, file, &name, version));
        } else if !each(&request).iter().any(is_for_linux) {
            cx.script.leave(what, "It is not for Linux.");
        } else if !is_plain(&name)
            || is_template(&what)
            || each(&request).iter().any(|one| one.get("path").is_some())
        {
            cx.script.leave(what, "It has a template or a path, which need the checkout.");
        } else if cx.tools.mise.has(own_name(&name)) {
            cx.script.leave(what, "Its versions are already settled, by a file that comes first.");
        } else {
            cx.tools.mise.add_described(file, own_name(&name));
            described.insert(name, request);
        }
    }

    rest.remove("tools");
    let variables = rest.remove("env");
    let mut settings = Table::new();
    settings.extend((!described.is_empty()).then(|| ("tools".to_owned(), described.into())));
    for (key, value) in rest {
        match key.as_str() {
            // These say what a tool's name or version means.
            "plugins" | "alias" | "tool_alias" if !is_template(&value.to_string()) => {
                drop(settings.insert(key, value))
            }
            _ => cx.script.leave(key, "mise reads it from the checkout, after `mise trust` there."),
        }
    }
    cx.tools.mise.settings.extend((!settings.is_empty()).then(|| (file.to_owned(), settings)));
    Ok(variables)
}

fn export(cx: &mut Drafter, file: &str, tables: Option<Value>) {
    cx.script.begin(Part::Variables, file);
    let mut variables = Vec::new();
    for table in tables.iter().flat_map(each) {
        let Some(table) = table.as_table() else {
            cx.script.leave(format!("env = {table}"), "It is not a table of variables.");
            continue;
        };
        for (name, value) in table {
            let alone = value
                .as_table()
                .filter(|options| options.len() == 1)
                .and_then(|options| options.get("value"));
            let text = match alone.unwrap_or(value) {
                Value::Boolean(false) => None,
                Value::String(text) if !is_template(text) && !text.contains('$') => {
                    Some(text.clone())
                }
                other @ (Value::Integer(_) | Value::Boolean(true)) => Some(other.to_string()),
                Value::String(_) => {
                    cx.script.leave(
                        format!("{name} = {value}"),
                        "mise fills it in from the checkout, after `mise trust` there.",
                    );
                    continue;
                }
                // It may be marked as a secret, so only its name is shown.
                _ => {
                    cx.script.leave(
                        format!("env.{name}"),
                        "mise applies it in the checkout, after `mise trust` there.",
                    );
                    continue;
                }
            };
            variables.push((name.clone(), text.as_deref().map(Into::into)));
        }
    }
    cx.script.export(variables);
}

fn each(value: &Value) -> &[Value] {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice)
}

fn is_request(request: &Value) -> bool {
    request.is_str() || (request.is_table() && request.get("version").is_none_or(Value::is_str))
}

fn version_alone(request: &Value) -> Option<&str> {
    match request {
        Value::Table(options) if options.len() == 1 => options.get("version")?.as_str(),
        _ => request.as_str(),
    }
}

fn is_for_linux(request: &Value) -> bool {
    let is_linux =
        |os: &Value| os.as_str().is_some_and(|os| os.starts_with("linux") || os == "unix");
    request.get("os").is_none_or(|systems| each(systems).iter().any(is_linux))
}

fn is_template(text: &str) -> bool {
    text.contains("{{") || text.contains("{%")
}
