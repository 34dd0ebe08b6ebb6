//! The configuration: one JSON document, each of whose values is also an option with a dotted key.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Finding;
use crate::model::{BackendId, BackendType, Failure, HostName, Secret, Size};

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct ShowConfig {}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ConfigView {
    pub document: Value,
    pub options: Vec<OptionView>,
    pub kinds: Vec<KindView>,
    /// With those that a host offers and the configuration leaves out.
    pub backends: Vec<BackendView>,
    /// Those that can be added.
    pub types: Vec<BackendType>,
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
    /// Why it is not open on the other hosts that should have it.
    pub problems: BTreeMap<HostName, Failure>,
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
    Backend(BackendEdit),
    RemoveBackend(BackendId),
    RemoveBackendHost(BackendId, HostName),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct BackendEdit {
    pub id: BackendId,
    pub change: BackendChange,
    pub options: OptionEdits,
    pub secrets: SecretEdits,
    /// Whether to answer with the backend's own checks.
    pub examine: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum BackendChange {
    Add { hosts: Vec<HostName> },
    Set,
    AddHost(HostName),
    SetHost(HostName),
}

/// By the key of their option, which shows only as `{"set": true}`.
pub type SecretEdits = Vec<(String, Secret)>;

/// Keys with values as typed. `None` gives the option, or all that are under the key, the default.
pub type OptionEdits = Vec<(String, Option<String>)>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ConfigChanged {
    pub revision: u64,
    pub changes: Vec<ValueChange>,
    pub findings: Vec<Finding>,
}

/// A backend that is added or removed shows as `backends.<id>`, and a host of it as
/// `backends.<id>.hosts.<host>`, true or false. So does an image, as `images.<name>`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ValueChange {
    pub key: String,
    pub from: Value,
    pub to: Value,
}

/// Asks each backend that charges for snapshots what its account holds.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct ShowCosts {}

/// Amounts are in millionths of the currency.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CostView {
    pub backend: BackendId,
    pub currency: String,
    /// The snapshots of the whole account, and those of them past the plan's included ones.
    pub held: u32,
    pub billed: u32,
    /// The account could not be read, so these are this install's snapshots, at full price.
    pub is_estimate: bool,
    /// `None` if the price is not known.
    pub monthly_rate_micros: Option<u64>,
    pub ceiling_micros: u64,
    /// Since the first of the month (UTC), deleted snapshots included.
    pub spent_this_month_micros: u64,
    pub summary: String,
}
