//! Public projects' files, each with the least that its draft must say.

use std::path::Path;

use bb_box_drafts::Folder;
use serde_json::Value;

#[test]
fn real_projects_meet_their_expectations() {
    let samples = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../shared/data/drafts");
    let Ok(entries) = samples.read_dir() else {
        return eprintln!("skipped: the sample projects are not at {samples:?}");
    };
    let folders: Vec<_> =
        entries.map(|entry| entry.unwrap().path()).filter(|path| path.is_dir()).collect();
    assert!(!folders.is_empty());
    for folder in folders {
        eprintln!("{folder:?}");
        let expected: Value =
            serde_json::from_slice(&std::fs::read(folder.join("expect.json")).unwrap()).unwrap();
        let texts =
            |key: &str| expected[key].as_array().unwrap().iter().map(|text| text.as_str().unwrap());
        let draft = crate::draft_of(&Folder::open(&folder).unwrap());
        texts("script_mentions").for_each(|text| _ = draft.has(&[text]));
        let left: String = draft
            .0
            .left
            .iter()
            .map(|left| format!("{} {} {}\n", left.file, left.what, left.why))
            .collect();
        texts("left_to_agent")
            .for_each(|text| assert!(left.contains(text), "no {text:?} in\n{left}"));
        assert!(!left.contains("is broken"), "{left}");
    }
}
