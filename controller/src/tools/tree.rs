//! The tool that shows how boxes and snapshots descend from each other.

use anyhow::Result;
use bb_box_protocol::api::{ShowTree, ToolStep, TreeNode};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::wording::snapshot_line;
use super::{Context, Effect, Tool, answer, box_named};

/// Show how a box's snapshots, restores and forks descend from each other.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Tree {
    /// The box's name or ID.
    r#box: String,
}

impl Tool for Tree {
    const NAME: &str = "box_tree";
    const EFFECT: Effect = Effect::Reads;

    async fn call(self, cx: &Context) -> Result<ToolStep> {
        let call = ShowTree { r#box: box_named(&self.r#box) };
        let nodes = cx.controller.show_tree(&cx.caller, call).await?;
        let next = "Go back to one with box_restore, or start from one with box_fork.";
        answer(TreeNode::draw(&nodes, snapshot_line), json!({ "nodes": nodes }), next)
    }
}
