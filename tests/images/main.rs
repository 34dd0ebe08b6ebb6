//! Images on the `local` backend, through the CLI.

mod agents;
mod baking;
mod crashes;
mod for_real;
mod project;
mod standard;
mod trying;

use bb_box_tests::{Namespace, Rig, cases, enter_own_network};

use crate::agents::*;
use crate::baking::*;
use crate::crashes::*;
use crate::trying::*;

#[test]
fn a_projects_image_is_tried_set_and_baked() {
    cases!(Rig::up();
        a_script_runs_as_root_then_the_checks_as_the_box_user,
        a_failure_gives_the_last_lines_and_can_keep_the_box,
        a_script_may_not_break_the_contract_or_outlast_its_limit,
        bad_scripts_and_settings_are_refused,
        an_image_runs_at_start_then_is_baked_and_replaced_safely,
    );
}

#[test]
fn images_hold_against_agents_crashes_and_upstreams() {
    enter_own_network();
    let internet = Namespace::neighbour("internet", "192.168.7");
    let upstream = standard::Upstream::on(&internet);
    let standard_images_follow_upstream = |rig: &Rig| standard::follow(rig, &upstream);
    cases!(Rig::up_here(&["--allow", "192.168.7.2/32"]);
        an_agent_changes_only_its_own_projects_images,
        a_crash_keeps_the_old_build_and_leaves_no_box,
        standard_images_follow_upstream,
    );
}
