//! The configuration: one JSON document, each of whose values is also an option with a dotted key.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::model::{BackendId, HostName, Size};

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct ShowConfig {}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ConfigView {
    pub document: Value,
    pub options: Vec<OptionView>,
    pub kinds: Vec<KindView>,
    /// With those that a host offers and the configuration leaves out.
    pub backends: Vec<BackendView>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct OptionView {
    pub key: String,
    pub value: Value,
    pub default: Value,
    pub range: String,
    pub about: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct KindView {
    pub id: String,
    pub enabled: bool,
    pub is_default: bool,
    /// The default preset's.
    pub size: Size,
    pub spares: u32,
    pub spares_ready: u32,
    pub backends: Vec<BackendId>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct BackendView {
    pub id: BackendId,
    pub r#type: String,
    pub label: String,
    /// Whether it is in the configuration.
    pub added: bool,
    pub enabled: bool,
    /// The connected hosts that offer it.
    pub hosts: Vec<HostName>,
}

/// Makes all of an edit or none of it.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ChangeConfig {
    pub edit: ConfigEdit,
    /// Only say what would change.
    #[serde(default)]
    pub check: bool,
    /// Refuse unless the configuration is still at this revision.
    pub revision: Option<u64>,
    /// A repeat with the same text changes nothing more.
    pub operation: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum ConfigEdit {
    Options(OptionEdits),
    /// The text of a document. With `replace`, what it leaves out goes back to its default.
    Document {
        text: String,
        replace: bool,
    },
    AddBackend {
        id: BackendId,
        options: OptionEdits,
    },
    RemoveBackend(BackendId),
}

/// Keys with values as typed. `None` gives the option, or all that are under the key, the default.
pub type OptionEdits = Vec<(String, Option<String>)>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ConfigChanged {
    pub revision: u64,
    pub changes: Vec<ValueChange>,
}

/// A backend that is added or removed shows as `backends.<id>`, true or false.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ValueChange {
    pub key: String,
    pub from: Value,
    pub to: Value,
}
