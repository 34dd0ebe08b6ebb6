//! The configuration as one JSON document. What `config show` writes, `config apply` reads.

use std::collections::BTreeSet;

use bb_box_protocol::api::OptionEdits;
use bb_box_protocol::model::{BackendId, Failure, HostName, ImageName};
use jsonc_parser::ast::{Object, Value as Node};
use serde_json::{Value, json};

use super::{Config, images};

const SCHEMA: &str = "1";

#[derive(Default)]
pub struct Document {
    pub revision: Option<u64>,
    /// Each with its hosts. `None` if the document has no list of them.
    pub backends: Option<Vec<(BackendId, Vec<HostName>)>>,
    /// `None` if the document does not speak of images.
    pub images: Option<Vec<(ImageName, Option<images::Entry>)>>,
    pub options: OptionEdits,
}

pub fn write(config: &Config) -> Value {
    let mut document =
        json!({ "schema": 1, "revision": config.revision, "general": {}, "kinds": {} });
    for (option, scope) in config.settings() {
        *option.key_in(&scope).split('.').fold(&mut document, |parent, name| &mut parent[name]) =
            config.value(&option, &scope);
    }
    let entry = |id: &BackendId| {
        let mut entry = document["backends"][id.as_str()].clone();
        (entry["id"], entry["type"]) = (json!(id), json!(id.type_name()));
        entry
    };
    document["backends"] = config.backends().map(entry).collect();
    document["images"] = json!(config.images);
    document
}

fn malformed(why: impl std::fmt::Display) -> Failure {
    Failure::refused(
        format!("the configuration file cannot be used: {why}"),
        "Mend it. `bb-box config show` prints a good one.",
    )
}

/// Comments and trailing commas are fine. A key that is given twice is not.
pub fn read(text: &str) -> Result<Document, Failure> {
    let parsed = jsonc_parser::parse_to_ast(text, &Default::default(), &Default::default())
        .map_err(malformed)?;
    let Some(Node::Object(top)) = parsed.value else {
        return Err(malformed("it is not a JSON object"));
    };
    let mut document = Document::default();
    for (name, node) in properties(&top, "")? {
        match (name, node) {
            ("schema", node) if scalar(node).as_deref() == Some(SCHEMA) => {}
            ("schema", _) => {
                return Err(malformed(format!("only schema {SCHEMA} is known to this version")));
            }
            ("revision", node) => {
                document.revision = Some(
                    scalar(node)
                        .and_then(|text| text.parse().ok())
                        .ok_or_else(|| malformed("its revision is not a whole number"))?,
                );
            }
            ("backends", Node::Array(list)) => {
                let ids =
                    list.elements.iter().map(|entry| read_backend(entry, &mut document.options));
                document.backends = Some(ids.collect::<Result<_, _>>()?);
            }
            ("images", Node::Object(named)) => {
                let entries = properties(named, "images.")?.into_iter().map(read_image);
                document.images = Some(entries.collect::<Result<_, _>>()?);
            }
            (name, node) => flatten(name.to_owned(), node, &mut document.options)?,
        }
    }
    let mut seen = BTreeSet::new();
    match document.options.iter().find(|(key, _)| !seen.insert(key)) {
        Some((key, _)) => Err(malformed(format!("{key} is given twice"))),
        None => Ok(document),
    }
}

fn read_backend(
    entry: &Node,
    options: &mut OptionEdits,
) -> Result<(BackendId, Vec<HostName>), Failure> {
    let unnamed = || malformed("each of its backends must be an object with an id");
    let fields = properties(entry.as_object().ok_or_else(unnamed)?, "backends.")?;
    let id: BackendId = fields
        .iter()
        .find(|(name, _)| *name == "id")
        .and_then(|(_, node)| scalar(node))
        .ok_or_else(unnamed)?
        .parse()
        .map_err(malformed)?;
    let mut hosts = Vec::new();
    for (name, node) in fields {
        if let ("hosts", Node::Object(named)) = (name, node) {
            for host in &named.properties {
                hosts.push(host.name.as_str().parse().map_err(malformed)?);
            }
        }
        match name {
            "id" => {}
            "type" if scalar(node).as_deref() == Some(id.type_name()) => {}
            "type" => {
                return Err(malformed(format!(
                    "the type of the backend {id} must be {}",
                    id.type_name()
                )));
            }
            _ => flatten(format!("backends.{id}.{name}"), node, options)?,
        }
    }
    Ok((id, hosts))
}

fn read_image((name, entry): (&str, &Node)) -> Result<(ImageName, Option<images::Entry>), Failure> {
    let name: ImageName = name.parse().map_err(malformed)?;
    entry.as_object().map(|fields| properties(fields, &format!("images.{name}."))).transpose()?;
    let entry = serde_path_to_error::deserialize(Value::from(entry.clone()));
    Ok((name.clone(), entry.map_err(|error| malformed(format!("in images.{name}: {error}")))?))
}

fn properties<'a>(
    object: &'a Object,
    prefix: &str,
) -> Result<Vec<(&'a str, &'a Node<'a>)>, Failure> {
    let mut seen = BTreeSet::new();
    let check = |property: &'a jsonc_parser::ast::ObjectProp| match property.name.as_str() {
        name if seen.insert(name) => Ok((name, &property.value)),
        name => Err(malformed(format!("{prefix}{name} is given twice"))),
    };
    object.properties.iter().map(check).collect()
}

/// A value as it would be typed after `key=`.
fn scalar(node: &Node) -> Option<String> {
    match node {
        Node::StringLit(text) => Some(text.value.to_string()),
        Node::NumberLit(number) => {
            Some(number.value.strip_suffix(".0").unwrap_or(number.value).to_owned())
        }
        Node::BooleanLit(switch) => Some(switch.value.to_string()),
        Node::Object(_) | Node::Array(_) | Node::NullKeyword(_) => None,
    }
}

fn flatten(key: String, node: &Node, options: &mut OptionEdits) -> Result<(), Failure> {
    let text = match node {
        // How a secret is shown. A document never changes one.
        Node::Object(shown)
            if shown.properties.len() == 1 && shown.get_boolean("set").is_some() =>
        {
            return Ok(());
        }
        Node::Object(object) => {
            let properties = properties(object, &format!("{key}."))?;
            return properties
                .into_iter()
                .try_for_each(|(name, node)| flatten(format!("{key}.{name}"), node, options));
        }
        Node::Array(list) if list.elements.is_empty() => Some("none".to_owned()),
        Node::Array(list) => {
            let items: Option<Vec<_>> = list.elements.iter().map(scalar).collect();
            Some(items.ok_or_else(|| malformed(format!("{key} is not a list of names")))?.join(","))
        }
        node => scalar(node),
    };
    options.push((key, text));
    Ok(())
}
