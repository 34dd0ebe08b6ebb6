//! Times each job through each interface, MCP against the API behind it, and the web page with 10,000 snapshots.

use bb_box_protocol::model::{BoxId, SnapshotId};
use bb_box_tests::Rig;
use rusqlite::Connection;

const BOXES: usize = 2_000;
const SNAPSHOTS_A_BOX: usize = 5;

fn main() {
    let rig = Rig::up();
    let made = rig.json(&["acquire", "--name", "timed", "--thread", "timed"]);
    let id = made["id"].as_str().unwrap();
    rig.succeeds(id, "systemctl is-system-running --wait");
    rig.run_javascript("benchmark/mcp.js");
    rig.run_javascript("benchmark/interfaces.js");

    let taken =
        rig.json(&["snapshot", "take", id, "--name", "timed", "--note", "Before the upgrade."]);
    copy_records(&rig, id, taken["id"].as_str().unwrap());
    rig.run_javascript("benchmark/page.js");
}

/// The page reads only records, so these have nothing behind them on the host.
fn copy_records(rig: &Rig, source: &str, snapshot: &str) {
    let mut database = Connection::open(rig.home().join("snapshots.db")).unwrap();
    let (records, rng) = (database.transaction().unwrap(), &mut rand::rng());
    for number in 0..BOXES {
        let (id, name) = (BoxId::random(rng), format!("copy-{number}"));
        let renamed = "replace(replace(record, ?1, ?2), '\"timed\"', '\"' || ?3 || '\"')";
        records
            .execute(
                &format!(
                    "INSERT INTO boxes SELECT ?2, ?3, ?3, 0, {renamed}, host FROM boxes WHERE id = ?1"
                ),
                (source, id.as_str(), &name),
            )
            .unwrap();
        for _ in 0..SNAPSHOTS_A_BOX {
            records
                .execute(
                    &format!("INSERT INTO snapshots SELECT ?5, ?2, taken_at, replace({renamed}, ?4, ?5) FROM snapshots WHERE id = ?4"),
                    (source, id.as_str(), &name, snapshot, SnapshotId::random(rng).as_str()),
                )
                .unwrap();
        }
    }
    records.commit().unwrap();
}
