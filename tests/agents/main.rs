//! Agents' tools on real boxes, driven by the official MCP client and by the plugin under a stand-in
//! for BB. The tests themselves are in JavaScript, beside this file.

use bb_box_tests::Rig;

#[test]
fn mcp() {
    Rig::up().run_javascript("agents/mcp.test.js");
}

#[test]
fn rights() {
    Rig::up().run_javascript("agents/rights.test.js");
}

#[test]
fn plugin() {
    Rig::up().run_javascript("agents/plugin.test.js");
}
