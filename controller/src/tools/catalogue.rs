//! The list of tools.

use anyhow::Result;
use bb_box_protocol::api::{FrontEnd, ToolStep};
use bb_box_protocol::model::{Failure, Printable};
use schemars::Schema;
use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use serde::Serialize;
use serde_json::{Map, Value};

use super::{
    Context, Tool, bb, boxes, carry, contents, copy, draft, fork, images, restore, run, secrets,
    snapshots, tree,
};

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Effect {
    Reads,
    /// It deletes nothing of a box's or of the person's.
    Changes,
    Destroys,
}

#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Definition {
    pub name: &'static str,
    pub description: String,
    /// A JSON Schema.
    pub parameters: Map<String, Value>,
    pub effect: Effect,
    pub needs_bb: bool,
}

macro_rules! catalogue {
    ($($tool:ty,)*) => {
        pub fn definitions() -> Vec<Definition> {
            vec![$(define::<$tool>(),)*]
        }

        pub(super) async fn call(name: &str, arguments: Value, cx: &Context) -> Result<ToolStep> {
            let is_bb = matches!(cx.front_end, FrontEnd::Bb { .. });
            $(if name == <$tool>::NAME && (is_bb || !<$tool>::NEEDS_BB) {
                return Box::pin(parse::<$tool>(arguments)?.call(cx)).await;
            })*
            let name: String = name.chars().take(64).collect();
            Err(Failure::usage(format!("there is no tool \"{}\"", Printable(&name)), "List the tools.").into())
        }
    };
}

catalogue! {
    boxes::Acquire,
    boxes::List,
    boxes::Status,
    boxes::Start,
    boxes::Stop,
    boxes::Release,
    boxes::Resize,
    run::Run,
    run::Job,
    copy::Copy,
    snapshots::Take,
    snapshots::List,
    snapshots::Delete,
    restore::Restore,
    fork::Fork,
    tree::Tree,
    secrets::Secret,
    contents::Diff,
    contents::Files,
    contents::Get,
    carry::Export,
    carry::Import,
    carry::Move,
    draft::Draft,
    images::Try,
    images::Set,
    bb::Enrol,
    bb::Thread,
}

fn parse<T: Tool>(arguments: Value) -> Result<T, Failure> {
    serde_path_to_error::deserialize(arguments).map_err(|error| {
        let why: String = error.to_string().chars().take(300).collect();
        Failure::usage(
            format!("the arguments of {} are wrong: {why}", T::NAME),
            "Mend them, and call it again.",
        )
    })
}

fn define<T: Tool>() -> Definition {
    let settings = SchemaSettings::draft2020_12()
        .with(|settings| (settings.inline_subschemas, settings.meta_schema) = (true, None))
        .with_transform(RecursiveTransform(make_plain));
    let mut schema = settings.into_generator().into_root_schema_for::<T>();
    let parameters = schema.ensure_object();
    parameters.remove("title");
    parameters.entry("properties").or_insert_with(|| Map::new().into());
    let description = parameters.remove("description");
    Definition {
        name: T::NAME,
        description: description.as_ref().and_then(Value::as_str).unwrap_or_default().to_owned(),
        parameters: parameters.clone(),
        effect: T::EFFECT,
        needs_bb: T::NEEDS_BB,
    }
}

/// Some models' APIs refuse a list of types, or a format that they do not know.
fn make_plain(schema: &mut Schema) {
    let Some(keywords) = schema.as_object_mut() else { return };
    keywords.retain(|key, value| key != "format" && !value.is_null());
    if let Some(Value::Array(choices)) = keywords.get_mut("enum") {
        choices.retain(|choice| !choice.is_null());
    }
    if let Some(first) = keywords.get("type").and_then(|types| types.get(0)).cloned() {
        keywords.insert("type".to_owned(), first);
    }
    if let Some(Value::String(text)) = keywords.get_mut("description") {
        *text = text.replace('\n', " ");
    }
}

#[cfg(test)]
mod tests {
    use std::{env, fs};

    use super::*;

    fn section(tool: &Definition) -> String {
        let effect = match tool.effect {
            Effect::Reads => "It is marked as read-only.",
            Effect::Changes => "It is marked as a change.",
            Effect::Destroys => "It is marked as destructive.",
        };
        let place = if tool.needs_bb { " Only under BB." } else { "" };
        let mut text = format!("\n## `{}`\n\n{}\n\n{effect}{place}\n", tool.name, tool.description);
        let required = tool.parameters.get("required").and_then(Value::as_array);
        for (index, (name, schema)) in
            tool.parameters["properties"].as_object().unwrap().iter().enumerate()
        {
            text += if index == 0 { "\n| Argument | Type | |\n|---|---|---|\n" } else { "" };
            let kind = schema
                .get("enum")
                .unwrap_or(&schema["type"])
                .to_string()
                .replace(['"', '[', ']'], "");
            let is_required = required.is_some_and(|names| names.contains(&name.as_str().into()));
            let need = if is_required { ", required" } else { "" };
            let about = schema["description"].as_str().expect(name);
            text += &format!("| `{name}` | {}{need} | {about} |\n", kind.replace(',', " or "));
        }
        text
    }

    #[test]
    fn the_references_are_current() {
        let tools = "# Tool reference\n".to_owned()
            + &definitions().iter().map(section).collect::<String>();
        let api = format!("{:#}\n", bb_box_protocol::api::openapi::document());
        for (name, generated) in [("tools.md", tools), ("openapi.json", api)] {
            let path = format!("{}/../docs/{name}", env!("CARGO_MANIFEST_DIR"));
            if env::var_os("UPDATE_DOCS").is_some() {
                fs::write(&path, &generated).unwrap();
            }
            assert!(
                fs::read_to_string(path).unwrap() == generated,
                "run the tests with UPDATE_DOCS=1"
            );
        }
    }
}
