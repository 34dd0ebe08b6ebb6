//! The Compose service that a dev container names: its image or build, and its variables.

use serde_json::{Map, Value};

use super::build_from;
use crate::Drafter;
use crate::dockerfile::{self, Base, Build};
use crate::project::folder_of;
use crate::script::{Broken, Part, Script};
use crate::shell::is_in_name;

const MOST_FILES: usize = 16;
const MOST_FROM_ALIASES: usize = 20_000;

/// Returns the Dockerfile's path.
pub fn translate(cx: &mut Drafter, config: &str, files: &[&str], name: &str) -> Option<String> {
    if files.len() > MOST_FILES {
        cx.script.leave(
            "dockerComposeFile",
            format!("A draft takes at most {MOST_FILES} Compose files."),
        );
        return None;
    }
    let (mut service, mut paths) = (Value::Null, Vec::new());
    for relative in files {
        let Some((path, text)) = cx.read_named(config, folder_of(config), relative) else {
            continue;
        };
        match parse(&text) {
            Ok(document) => {
                merge(&mut service, take_service(&mut cx.script, &path, document, name))
            }
            Err(broken) => cx.script.broken(&path, broken),
        }
        paths.push(path);
    }
    // Paths in all of them start from the first.
    let (folder, file) = (folder_of(paths.first()?), paths.join(" and "));
    let Value::Object(mut service) = service else {
        cx.script.begin(Part::Unread, config);
        cx.script
            .leave(format!("The service {name}"), "No Compose file that could be read has it.");
        return None;
    };

    cx.script.begin(Part::Variables, &file);
    let variables = values(&mut cx.script, service.remove("environment"));
    cx.script.export(variables.map(|(name, text)| (name, Some(text.as_str().into()))));
    cx.script.begin(Part::Rest, &file);
    let (image, build) = (service.remove("image"), service.remove("build"));
    if !service.is_empty() {
        let keys: Vec<_> = service.keys().map(|key| format!("{name}.{key}")).collect();
        cx.script.leave(
            keys.join(", "),
            "A draft takes only a service's own image, build and environment.",
        );
    }
    let Some(Value::Object(mut build)) = build else {
        Base::of(&interpolate(&mut cx.script, "image", &image?)?).translate(cx, &file);
        return None;
    };
    let args = values(&mut cx.script, build.remove("args")).collect();
    let mut field = |key: &str, default: &str| match build.remove(key) {
        Some(value) => interpolate(&mut cx.script, key, &value),
        None => Some(default.to_owned()),
    };
    let (context, relative) = (field("context", ".")?, field("dockerfile", "Dockerfile")?);
    let (target, inline) = (field("target", "")?, field("dockerfile_inline", "")?);
    build.keys().for_each(|key| {
        cx.script
            .leave(format!("{name}.build.{key}"), "About how Docker builds, not what is installed.")
    });
    let build = Build { args, target: Some(target).filter(|name| !name.is_empty()) };
    if !inline.is_empty() {
        dockerfile::translate(cx, &format!("{file}, dockerfile_inline"), &inline, Some(&build));
        return None;
    }
    let relative =
        if relative.starts_with('/') { relative } else { format!("{context}/{relative}") };
    build_from(cx, &file, folder, &relative, &build)
}

fn parse(text: &str) -> Result<Map<String, Value>, Broken> {
    let alias_limits = serde_saphyr::alias_limits! { max_total_replayed_events: MOST_FROM_ALIASES };
    let options = serde_saphyr::options! { strict_booleans: true, alias_limits: alias_limits };
    serde_saphyr::from_str_with_options(text, options).map_err(|error| {
        let line = error.location().and_then(|place| place.line().try_into().ok()).unwrap_or(1);
        Broken { line, why: error.without_snippet().to_string() }
    })
}

/// The service in its long form, so that files merge key by key.
fn take_service(
    script: &mut Script,
    file: &str,
    mut document: Map<String, Value>,
    name: &str,
) -> Value {
    script.begin(Part::Rest, file);
    if document.contains_key("include") {
        script
            .leave("include", "A draft does not follow it. Name those files in dockerComposeFile.");
    }
    let Some(Value::Object(mut services)) = document.remove("services") else { return Value::Null };
    let mut service = services.remove(name).unwrap_or_default();
    for other in services.keys() {
        script.leave(
            format!("The service {other}"),
            "It is another container. Start it in the thread with Docker, or install it here.",
        );
    }
    if let Some(build) = service.get_mut("build").filter(|build| build.is_string()) {
        *build = serde_json::json!({ "context": build });
    }
    for place in ["/environment", "/build/args"] {
        if let Some(value) = service.pointer_mut(place)
            && let Value::Array(list) = value
        {
            let pair = |text: &str| {
                text.split_once('=').map_or((text.to_owned(), Value::Null), |(name, value)| {
                    (name.to_owned(), value.into())
                })
            };
            *value = Value::Object(list.iter().filter_map(Value::as_str).map(pair).collect());
        }
    }
    service
}

fn merge(earlier: &mut Value, later: Value) {
    match (earlier, later) {
        (Value::Object(earlier), Value::Object(later)) => {
            later
                .into_iter()
                .for_each(|(key, value)| merge(earlier.entry(key).or_insert(Value::Null), value));
        }
        (_, Value::Null) => {}
        (earlier, later) => *earlier = later,
    }
}

fn values(script: &mut Script, table: Option<Value>) -> std::vec::IntoIter<(String, String)> {
    let all = table.iter().filter_map(Value::as_object).flatten();
    let known =
        all.filter_map(|(name, value)| Some((name.clone(), interpolate(script, name, value)?)));
    known.collect::<Vec<_>>().into_iter()
}

fn interpolate(script: &mut Script, name: &str, value: &Value) -> Option<String> {
    let known = match value {
        Value::String(text) => with_defaults(text),
        Value::Number(_) | Value::Bool(_) => Some(value.to_string()),
        _ => None,
    };
    if known.is_none() {
        script.leave(
            format!("{name}: {value}"),
            "It comes from the person's environment or .env, which a draft does not read.",
        );
    }
    known
}

/// As Compose reads it in an empty environment. `None` if a variable has no default.
fn with_defaults(text: &str) -> Option<String> {
    let (mut known, mut rest) = (String::new(), text);
    while let Some((before, after)) = rest.split_once('$') {
        known += before;
        rest = if let Some(open) = after.strip_prefix('{') {
            let (inside, after) = open.split_once('}')?;
            let default =
                inside.trim_start_matches(is_in_name).trim_start_matches(':').strip_prefix('-')?;
            known += Some(default).filter(|default| !default.contains('$'))?;
            after
        } else if after.starts_with(|first: char| is_in_name(first) && !first.is_ascii_digit()) {
            return None;
        } else {
            known.push('$');
            after.strip_prefix('$').unwrap_or(after)
        };
    }
    Some(known + rest)
}
