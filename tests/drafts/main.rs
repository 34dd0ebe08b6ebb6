//! Drafts, run as root in a real box against stubs that record each call.

mod feature;
mod from_box;
mod scripts;
mod stubs;

use bb_box_tests::{Rig, cases};

use self::feature::*;
use self::from_box::*;
use self::scripts::*;
use self::stubs::Bench;

#[test]
fn in_a_box() {
    cases!(Bench::new();
        a_dockerfile_s_steps_have_their_user_folder_and_variables,
        each_form_of_run_reaches_its_program,
        tools_are_installed_for_the_box_user,
        a_dev_container_s_text_stays_text,
        a_failing_step_stops_the_script,
        the_sample_projects_run_to_their_end,
        a_feature_runs_as_the_specification_says,
        features_run_in_the_specification_s_order,
        a_feature_that_cannot_be_had_changes_nothing,
        a_box_gives_what_it_has_beyond_its_image_and_no_secret,
    );
}

#[test]
fn a_folder_needs_no_controller() {
    let rig = Rig::unstarted();
    std::fs::write(rig.scratch(".nvmrc"), "22\nkey=value").unwrap();
    let draft = rig.json(&["image", "draft"]);
    let left = serde_json::json!([{ "file": ".nvmrc", "what": "key=value", "why": "It is a setting, not a version." }]);
    assert_eq!(draft["left"], left);
    let plain = rig.call(&["image", "draft", "."]);
    assert!(plain.stdout == draft["script"] && plain.stdout.contains("node@22"), "{plain:#?}");
    assert!(plain.stderr.starts_with("Left: .nvmrc: key=value: It is a setting"), "{plain:#?}");
    rig.refused(&["image", "draft", "nowhere"], 1, "cannot read the folder");
    assert!(!rig.home().exists());
}
