//! How snapshots, restores and forks descend from each other.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{BoxRef, SnapshotView};
use crate::model::{BoxId, BoxName, SnapshotId};

/// Lists a box, its snapshots, and all that shares an ancestor with them. A parent comes before its
/// children.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ShowTree {
    pub r#box: BoxRef,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TreeNode {
    pub r#box: BoxName,
    pub box_id: BoxId,
    /// `None` for the box as it is now.
    pub snapshot: Option<SnapshotView>,
    /// The nearest ancestor that still exists.
    pub parent: Option<SnapshotId>,
    /// How many lines pass to its left when it is drawn.
    pub column: u32,
    /// Whether it begins a side line, and does not continue its parent's.
    pub branches: bool,
}

impl TreeNode {
    /// A line for each node, with a gap before each further root.
    pub fn draw(nodes: &[Self], describe: impl Fn(&SnapshotView) -> String) -> String {
        let line = |node: &Self| {
            let rails = "│ ".repeat(node.column.saturating_sub(node.branches.into()) as usize);
            let gap = if node.parent.is_none() { "\n" } else { "" };
            let turn = if node.branches { "├─" } else { "" };
            let text = match &node.snapshot {
                Some(snapshot) => format!("○ {}", describe(snapshot)),
                None => format!("● {}, now", node.r#box),
            };
            format!("{gap}{rails}{turn}{text}\n")
        };
        nodes.iter().map(line).collect::<String>().trim().to_owned()
    }
}
