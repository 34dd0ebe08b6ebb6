//! Holds a request to Proxmox's published schema, which is in its own dialect.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use serde_json::{Value, json};

use super::{Refusal, Request};

/// Proxmox's schema and recordings are not part of this project. They may lie beside the checkout.
pub fn shared(file: &str) -> Option<PathBuf> {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../shared/data/proxmox").join(file);
    if !path.exists() {
        eprintln!("skipped: the checks against ../shared/data/proxmox/{file}, which is not there");
    }
    path.exists().then_some(path)
}

static SCHEMA: LazyLock<Option<BTreeMap<String, Value>>> = LazyLock::new(|| {
    Some(serde_json::from_slice(&std::fs::read(shared("api-schema.json")?).unwrap()).unwrap())
});

/// The schema's rule for who may make a call, and the call's parameters with those in its path.
pub struct Checked {
    pub permission: &'static Value,
    pub parameters: Vec<(String, String)>,
}

pub fn check(request: &Request) -> Result<Option<Checked>, Refusal> {
    let Some(schema) = &*SCHEMA else { return Ok(None) };
    let fits = |(template, methods): (&String, &'static Value)| {
        Some((methods.get(&request.method)?, in_path(template, &request.path)?))
    };
    let unknown = || {
        Refusal::new(501, format!("Method '{} {}' not implemented", request.method, request.path))
    };
    let (call, mut parameters) = schema.iter().find_map(fits).ok_or_else(unknown)?;
    parameters.extend(request.parameters.clone());
    let known = &call["parameters"]["properties"];
    check_all(known, &parameters).map_err(|(name, problem)| Refusal::parameter(&name, problem))?;
    Ok(Some(Checked { permission: &call["permissions"]["check"], parameters }))
}

fn in_path(template: &str, path: &str) -> Option<Vec<(String, String)>> {
    let mut found = Vec::new();
    for (wanted, part) in template.split('/').zip(path.split('/')) {
        match wanted.strip_prefix('{') {
            Some(name) => found.push((name.trim_end_matches('}').to_owned(), part.to_owned())),
            None if wanted == part => {}
            None => return None,
        }
    }
    (template.split('/').count() == path.split('/').count()).then_some(found)
}

fn check_all(known: &Value, given: &[(String, String)]) -> Result<(), (String, String)> {
    for (name, value) in given {
        let numbered =
            format!("{}[n]", name.trim_end_matches(|letter: char| letter.is_ascii_digit()));
        let problem = match known.get(name).or(known.get(numbered)) {
            Some(rule) if rule["type"] != "array" && given.iter().filter(|(other, _)| other == name).count() > 1 => {
                Err("duplicate key".to_owned())
            }
            Some(rule) => check_one(rule, value),
            None => Err("property is not defined in schema and the schema does not allow additional properties".to_owned()),
        };
        problem.map_err(|problem| (name.clone(), problem))?;
    }
    for (name, rule) in known.as_object().into_iter().flatten() {
        let is_needed = rule["optional"].is_null() && rule["alias"].is_null();
        if is_needed && !given.iter().any(|(key, _)| key == name) {
            return Err((name.clone(), "property is missing and it is not optional".to_owned()));
        }
    }
    Ok(())
}

fn check_one(rule: &Value, value: &str) -> Result<(), String> {
    let limit = |key: &str| rule[key].as_f64().or_else(|| rule[key].as_str()?.parse().ok());
    let in_range = |number: f64| {
        limit("minimum").is_none_or(|least| number >= least)
            && limit("maximum").is_none_or(|most| number <= most)
    };
    let fits_type = match rule["type"].as_str() {
        Some("boolean") => ["0", "1"].contains(&value),
        Some("integer") => value.parse::<i64>().is_ok_and(|number| in_range(number as f64)),
        Some("number") => value.parse().is_ok_and(in_range),
        _ => limit("maxLength").is_none_or(|most| value.chars().count() as f64 <= most),
    };
    let in_enum = rule["enum"].as_array().is_none_or(|all| all.contains(&json!(value)));
    // A few patterns are Perl's alone, and are not checked.
    let pattern = rule["pattern"].as_str().and_then(|pattern| {
        jsonschema::validator_for(&json!({ "pattern": format!("^(?:{pattern})$") })).ok()
    });
    if !(fits_type && in_enum && pattern.is_none_or(|pattern| pattern.is_valid(&json!(value)))) {
        return Err(format!("type check ({}) failed - got '{value}'", rule["type"]));
    }
    match &rule["format"] {
        Value::String(format) if !has_format(format, value) => {
            Err(format!("invalid format - {format}"))
        }
        known @ Value::Object(_) => check_all(known, &properties(known, value))
            .map_err(|(key, problem)| format!("invalid format - {key}: {problem}")),
        _ => Ok(()),
    }
}

/// Splits a value such as `virtio=MAC,bridge=vmbr0`, with its default key and aliases resolved.
fn properties(known: &Value, value: &str) -> Vec<(String, String)> {
    let default =
        known.as_object().unwrap().iter().find(|(_, rule)| !rule["default_key"].is_null());
    let mut found = Vec::new();
    for part in value.split(',') {
        let (key, value) =
            part.split_once('=').unwrap_or((default.map_or("", |(key, _)| key), part));
        found.extend(
            known[key]["keyAlias"].as_str().map(|alias| (alias.to_owned(), key.to_owned())),
        );
        found.push((known[key]["alias"].as_str().unwrap_or(key).to_owned(), value.to_owned()));
    }
    found
}

fn has_format(format: &str, value: &str) -> bool {
    let made_of = |text: &str, more: &str| {
        !text.is_empty()
            && text.chars().all(|letter| letter.is_ascii_alphanumeric() || more.contains(letter))
    };
    match format {
        "pve-configid" => {
            value.len() > 1
                && value.starts_with(|first: char| first.is_ascii_alphabetic())
                && made_of(value, "_-")
        }
        "pve-tag-list" => {
            value.split(';').all(|tag| made_of(tag, "_-+.") && !tag.starts_with(['-', '+', '.']))
        }
        "dns-name" => {
            value.split('.').all(|label| made_of(label, "-") && label.trim_matches('-') == label)
        }
        "mac-addr" => {
            value
                .split(':')
                .filter(|pair| pair.len() == 2 && u8::from_str_radix(pair, 16).is_ok())
                .count()
                == 6
        }
        "ipv4" => value.parse::<std::net::Ipv4Addr>().is_ok(),
        "pve-ipv4-config" => {
            ["dhcp", "manual"].contains(&value)
                || value.split_once('/').is_some_and(|(address, _)| has_format("ipv4", address))
        }
        _ => true,
    }
}
