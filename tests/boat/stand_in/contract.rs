//! Holds both sides to boat.dev's OpenAPI document.

use std::collections::HashMap;

use jsonschema::Validator;
use serde_json::{Value, json};

use super::Request;

const DOCUMENT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../shared/data/boat/openapi.json");

pub struct Contract {
    document: Value,
    validators: HashMap<String, Validator>,
}

impl Contract {
    pub fn find() -> Option<Self> {
        let Ok(text) = std::fs::read(DOCUMENT) else {
            eprintln!("skipped: the check against boat.dev's schemas, as {DOCUMENT} is absent");
            return None;
        };
        Some(Self { document: serde_json::from_slice(&text).unwrap(), validators: HashMap::new() })
    }

    pub fn breaches(&mut self, request: &Request, status: u16, answer: &Value) -> Vec<String> {
        let (method, path) = request.route.split_once(' ').unwrap();
        let path =
            path.replace('*', if path.starts_with("/saved") { "{name}" } else { "{sandboxId}" });
        let operation = self.document["paths"][path][method.to_lowercase()].clone();
        let schema_of = |part: &Value| {
            part["content"]["application/json"]["schema"]["$ref"].as_str().map(str::to_owned)
        };

        let mut found = Vec::from_iter(operation.is_null().then(|| "no such call".to_owned()));
        let parameters = operation["parameters"].as_array().cloned().unwrap_or_default();
        let names = request.query.iter().map(|(name, _)| name);
        found.extend(
            names
                .filter(|name| parameters.iter().all(|known| known["name"] != **name))
                .map(|name| format!("no parameter {name}")),
        );
        if let Some(schema) = schema_of(&operation["requestBody"]) {
            found.extend(self.errors(&schema, &request.body));
            // The schemas allow any other key, so a misspelt one would pass.
            let known = &self.document.pointer(&schema[1..]).unwrap()["properties"];
            let keys = request.body.as_object().into_iter().flat_map(|body| body.keys());
            found.extend(
                keys.filter(|key| known.get(key).is_none()).map(|key| format!("no key {key}")),
            );
        }
        let schema = match status {
            ..300 => schema_of(&operation["responses"][status.to_string()]),
            _ => Some("#/components/schemas/ErrorEnvelope".to_owned()),
        };
        // Text is a proxy's page, and the document itself says that a cancelled sandbox is cut short.
        if !answer.is_string() && answer["sandbox"]["state"] != "cancelled" {
            found.extend(schema.map_or(vec![format!("no status {status}")], |schema| {
                self.errors(&schema, answer)
            }));
        }
        found.into_iter().map(|breach| format!("{}: {breach}", request.route)).collect()
    }

    fn errors(&mut self, schema: &str, value: &Value) -> Vec<String> {
        let validator = self.validators.entry(schema.to_owned()).or_insert_with(|| {
            jsonschema::validator_for(
                &json!({ "$ref": schema, "components": self.document["components"] }),
            )
            .unwrap()
        });
        validator.iter_errors(value).map(|error| format!("{schema}: {error}")).collect()
    }
}
