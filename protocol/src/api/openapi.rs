//! The API as an OpenAPI 3.1 document, made from the calls' own types.

use schemars::SchemaGenerator;
use schemars::generate::SchemaSettings;
use serde_json::{Map, Value, json};

use super::{
    BACKUP_PATH, Call, ExportSnapshot, GetFiles, HoldCheckpoint, IMPORT_PATH, OpenSession, Report,
    SnapshotView, THREAD_HEADER,
};
use crate::model::{Failure, ThreadName};

/// A GET that needs no credential.
pub const PATH: &str = "/v1/openapi.json";

pub(super) struct Document {
    schemas: SchemaGenerator,
    paths: Map<String, Value>,
}

fn as_json(schema: impl Into<Value>) -> Value {
    json!({ "application/json": { "schema": schema.into() } })
}

impl Document {
    pub(super) fn add<C: Call>(&mut self) {
        let reply = as_json(self.schemas.subschema_for::<C::Reply>());
        let responses = json!({ "200": { "description": "Done.", "content": reply } });
        self.add_with_body::<C>(C::PATH, responses);
    }

    fn add_with_body<B: schemars::JsonSchema>(&mut self, path: &str, responses: Value) {
        let body = as_json(self.schemas.subschema_for::<B>());
        let definition = self.schemas.definitions().get(B::schema_name().as_ref());
        let about = definition.and_then(|schema| schema.get("description")).cloned();
        let operation = json!({
            "operationId": B::schema_name(),
            "description": about.unwrap_or_else(|| B::schema_name().into()),
            "requestBody": { "required": true, "content": body },
        });
        self.add_post(path, operation, responses);
    }

    fn add_post(&mut self, path: &str, mut operation: Value, mut responses: Value) {
        responses["default"] = json!({ "$ref": "#/components/responses/Failure" });
        operation["responses"] = responses;
        operation["parameters"] = json!([{ "$ref": "#/components/parameters/Thread" }]);
        self.paths.insert(path.to_owned(), json!({ "post": operation }));
    }
}

pub fn document() -> Value {
    let settings = SchemaSettings::draft2020_12()
        .with(|settings| settings.definitions_path = "/components/schemas".into());
    let mut document = Document { schemas: settings.into_generator(), paths: Map::new() };
    super::describe_calls(&mut document);
    let upgraded = format!("The connection now carries {}.", OpenSession::PROTOCOL);
    document.add_with_body::<OpenSession>(
        OpenSession::PATH,
        json!({ "101": { "description": upgraded } }),
    );
    let bytes =
        |kind: &str| json!({ "200": { "description": "An archive.", "content": { kind: {} } } });
    document.add_with_body::<GetFiles>(GetFiles::PATH, bytes("application/x-tar"));
    document.add_with_body::<ExportSnapshot>(ExportSnapshot::PATH, bytes("application/zstd"));
    let line =
        json!({ "application/x-ndjson": { "schema": document.schemas.subschema_for::<Report>() } });
    document.add_with_body::<HoldCheckpoint>(
        HoldCheckpoint::PATH,
        json!({ "200": { "description": "Taken, and held.", "content": line } }),
    );
    let imported = as_json(document.schemas.subschema_for::<SnapshotView>());
    document.add_post(
        IMPORT_PATH,
        json!({
            "operationId": "ImportSnapshot",
            "description": "Makes a snapshot of an export. The query may give `host`, `backend` and `name`.",
            "requestBody": { "required": true, "content": { "application/zstd": {} } },
        }),
        json!({ "200": { "description": "Done.", "content": imported } }),
    );
    document.add_post(
        BACKUP_PATH,
        json!({ "operationId": "Backup", "description": "Saves the records, keys and configuration." }),
        json!({ "200": { "description": "A tar archive.", "content": { "application/x-tar": {} } } }),
    );

    let Document { mut schemas, paths } = document;
    let failure = as_json(schemas.subschema_for::<Failure>());
    let thread = json!({
        "name": THREAD_HEADER,
        "in": "header",
        "description": "Makes the call as this thread's agent, with only its rights.",
        "schema": schemas.subschema_for::<ThreadName>(),
    });
    json!({
        "openapi": "3.1.0",
        "info": { "title": "BB Box", "version": env!("CARGO_PKG_VERSION") },
        "security": [{ "credential": [] }],
        "paths": paths,
        "components": {
            "securitySchemes": { "credential": { "type": "http", "scheme": "bearer" } },
            "parameters": { "Thread": thread },
            "responses": {
                "Failure": { "description": "The cause and the next step.", "content": failure },
            },
            "schemas": schemas.take_definitions(true),
        },
    })
}
