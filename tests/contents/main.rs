//! Looking inside snapshots and carrying them, on real boxes through the CLI.

mod agents;
mod archives;
mod carry;
mod diff;
mod files;

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use bb_box_tests::{Host, Rig, cases, test_image};
use serde_json::Value;

use self::agents::*;
use self::archives::*;
use self::carry::*;
use self::diff::*;
use self::files::*;

fn with_a_box() -> Rig {
    let rig = Rig::up();
    rig.ok(&["option", "set", "general.snapshots.perBox=20"]);
    rig.acquire("fox");
    rig
}

#[test]
fn looking_inside() {
    cases!(with_a_box();
        a_diff_finds_each_kind_of_change,
        a_diff_agrees_with_a_full_comparison,
        a_text_diff_applies,
        odd_names_stay_text,
        links_lead_nowhere_outside,
        files_are_read_with_nothing_booted,
        files_go_back_in_place,
        putting_back_pushes_out_only_checkpoints,
        putting_back_loses_no_later_write,
        a_put_back_is_not_begun_again_after_a_crash,
        an_agent_looks_only_within_its_limits,
    );
}

#[test]
fn carrying() {
    let rig = with_a_box();
    cases!(&rig;
        an_export_of_version_1_is_imported,
        a_damaged_export_leaves_nothing,
        a_hostile_export_stays_confined,
        an_export_forks_as_its_source_without_its_secrets,
    );
    let far = Host::joined(&rig, "far", &["--image-archive", &test_image()]);
    a_move_goes_on_after_a_cut_or_a_crash(&rig, &far);
    an_agent_brings_a_snapshot_only_as_a_box_of_its_own(&rig, &far);
}

fn id_of(snapshot: &Value) -> &str {
    snapshot["id"].as_str().unwrap()
}

fn disk_of(pool: &Path, snapshot: &Value) -> PathBuf {
    pool.join("snapshots").join(id_of(snapshot)).join("root")
}

/// All that a diff goes by, of each path beneath a folder of a disk.
fn survey(disk: &Path, folder: &str) -> BTreeMap<PathBuf, String> {
    let describe = |entry: walkdir::Result<walkdir::DirEntry>| {
        let entry = entry.unwrap();
        let (path, metadata) = (entry.path(), entry.metadata().unwrap());
        let content =
            (metadata.is_file() && metadata.len() < 1 << 20).then(|| std::fs::read(path).unwrap());
        let mut attribute = [0; 64];
        let attribute = rustix::fs::lgetxattr(path, "user.a=b", &mut attribute)
            .map(|length| attribute[..length].to_vec());
        let size = metadata.is_file().then_some(metadata.len());
        let facts = (
            metadata.mode(),
            metadata.uid(),
            metadata.gid(),
            size,
            path.read_link().ok(),
            content,
            attribute.ok(),
        );
        (Path::new("/").join(path.strip_prefix(disk).unwrap()), format!("{facts:?}"))
    };
    walkdir::WalkDir::new(disk.join(folder.trim_start_matches('/')))
        .into_iter()
        .map(describe)
        .collect()
}

fn names_in(folder: &Path) -> Vec<std::ffi::OsString> {
    std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().file_name()).collect()
}
