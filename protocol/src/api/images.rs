//! Projects' images, and the builds of those and of the standard ones.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{AcquireRequest, Finding, NewBoxPlan};
use crate::model::{
    BackendId, Bytes, HostName, ImageName, ImageRecord, Project, Script, ThreadName,
};

/// When an image is built, so that its script need not run in each box.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Serialize,
    Deserialize,
    JsonSchema,
    strum::Display,
    strum::EnumString,
    strum::VariantNames,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Bake {
    #[default]
    Auto,
    Always,
    Never,
}

/// An image as the configuration holds it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Image {
    pub kinds: Vec<String>,
    pub script: Script,
    pub check: Option<Script>,
    pub bake: Bake,
    /// Those whose boxes get it by default.
    pub projects: Vec<Project>,
    /// Where in the repository the copies came from.
    pub script_path: Option<String>,
    pub check_path: Option<String>,
    /// For each of its kinds, once it is baked.
    pub spares: u32,
    pub timeout_seconds: u32,
    #[schemars(with = "String")]
    pub updated: Timestamp,
}

/// Adds an image or changes one. What is left out stays as it was.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct SetImage {
    pub name: ImageName,
    pub kinds: Option<Vec<String>>,
    pub script: Option<Script>,
    pub script_path: Option<String>,
    pub check: Option<Script>,
    pub check_path: Option<String>,
    pub no_check: bool,
    pub bake: Option<Bake>,
    pub projects: Option<Vec<Project>>,
    pub spares: Option<u32>,
    pub timeout_seconds: Option<u32>,
    /// The person's project, which a new image belongs to by default. An agent's is its thread's.
    pub project: Option<Project>,
}

/// Lists the projects' images, those of the caller's project first.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ListImages {
    pub project: Option<Project>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ShowImage {
    pub name: ImageName,
}

/// Its builds and spares go too. Its boxes stay.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct RemoveImage {
    pub name: ImageName,
}

/// Says which project a thread works in. A folder never takes the place of a BB project.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct SetProject {
    pub thread: ThreadName,
    pub project: Option<Project>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ImageView {
    pub name: ImageName,
    #[serde(flatten)]
    pub image: Image,
    /// Whether it belongs to the caller's project.
    pub is_projects: bool,
    pub builds: Vec<BuildView>,
}

/// Lists each image, standard ones too, on each backend that is open.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct ListBuilds {}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum BuildState {
    /// Boxes start from the backend's own image.
    Base,
    /// Its script runs in each new box.
    #[serde(rename = "at start")]
    #[strum(serialize = "at start")]
    AtStart,
    Building,
    Ready,
    Stale,
    /// Its last build did. Boxes start as they did before that.
    Failed,
}

/// An image of one kind on one backend.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct BuildView {
    pub image: ImageName,
    pub kind: String,
    pub host: HostName,
    pub backend: BackendId,
    pub state: BuildState,
    /// Why it is never built here.
    pub not_baked: Option<String>,
    /// Of what new boxes start from.
    pub record: Option<ImageRecord>,
    pub findings: Vec<Finding>,
    pub last: Option<BuildOutcome>,
}

impl BuildView {
    /// Such as "rust-tools (linux) on local".
    pub fn title(&self) -> String {
        let Self { image, kind, backend, host, .. } = self;
        let host = (host.as_str() != super::LOCAL_HOST).then(|| format!(" of the host {host}"));
        format!("{image} ({kind}) on {backend}{}", host.unwrap_or_default())
    }

    pub fn request(&self, pinned: bool) -> BuildRequest {
        BuildRequest {
            image: self.image.clone(),
            kind: Some(self.kind.clone()),
            backend: Some(self.backend.clone()),
            host: Some(self.host.clone()),
            pinned,
            ..Default::default()
        }
    }
}

/// Notes that a refresh runs, and lists what it should build, most needed first. A new standard
/// build makes others due, so ask again after each.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct NextToRefresh {
    /// The titles of those that this refresh has tried.
    pub tried: Vec<String>,
}

/// Says which version of each tool a standard build would take now.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ListVersions {
    /// For a build from the pins. No upstream is asked.
    pub pinned: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ToolVersion {
    pub name: String,
    pub pin: String,
    pub version: Option<String>,
    /// Why its upstream gave no version.
    pub problem: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct BuildRequest {
    pub image: ImageName,
    pub kind: Option<String>,
    pub backend: Option<BackendId>,
    pub host: Option<HostName>,
    /// For a standard image: take the pinned versions, and upgrade no package.
    pub pinned: bool,
    /// The sweep's own, which is refused if its reason has passed.
    pub only_if_due: bool,
    /// Run and check the script, and keep no build.
    pub r#try: Option<TryRequest>,
}

impl BuildRequest {
    /// Where its box may go. The sweep's own is like a spare, which does not wait for that sweep.
    pub fn like_acquire(&self) -> AcquireRequest {
        let Self { kind, backend, host, only_if_due: spare, .. } = self;
        let (kind, backend, host) = (kind.clone(), backend.clone(), host.clone());
        AcquireRequest { kind, backend, host, spare: *spare, ..Default::default() }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct TryRequest {
    /// Without one, the image's own script and check are tried.
    pub script: Option<Script>,
    pub check: Option<Script>,
    pub timeout_seconds: Option<u32>,
    /// Hand the box over afterwards, whether it passed or not.
    pub keep: bool,
    pub thread: Option<ThreadName>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct BuildPlan {
    pub image: ImageName,
    /// The build box.
    pub r#box: NewBoxPlan,
    /// Each by its name, beside the contract's.
    pub checks: Vec<(String, Script)>,
    pub purpose: Purpose,
    /// The build that it is made on.
    pub base: Option<String>,
    pub pins: Option<String>,
    pub room: Bytes,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Purpose {
    Try {
        keep: bool,
    },
    Bake {
        /// The ID of the backend's own image.
        root: Option<String>,
        /// A digest of all that it depends on.
        inputs: String,
        pinned: bool,
        held_copy: bool,
        /// Whether it may then take the place of the backend's own image.
        promotes: bool,
    },
}

/// How a build or a try went.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct BuildOutcome {
    pub passed: bool,
    pub problem: Option<String>,
    #[schemars(with = "String")]
    pub at: Timestamp,
    /// What the script took.
    pub seconds: f64,
    /// The script's last 200 lines.
    pub output: String,
    pub checks: Vec<CheckResult>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CheckResult {
    pub name: String,
    pub passed: bool,
    pub output: String,
}

impl BuildOutcome {
    /// The output and each check's result, with all that could steer a terminal escaped.
    pub fn details(&self) -> String {
        let quoted = |text: &str| -> String {
            let line =
                |line: &str| format!("| {}\n", crate::model::Printable(&line.replace('\t', "  ")));
            text.lines().map(line).collect()
        };
        let mut text = quoted(&self.output);
        for CheckResult { name, passed, output } in &self.checks {
            text += &format!("{name}: {}\n", if *passed { "passed" } else { "failed" });
            text += &quoted(output);
        }
        text
    }
}
