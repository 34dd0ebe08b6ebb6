//! Images on the `local` backend, through the CLI.

mod agents;
mod baking;
mod crashes;
mod for_real;
mod project;
mod standard;
mod trying;
mod upkeep;

use bb_box_tests::{Namespace, Rig, cases, enter_own_network, test_image};

use crate::agents::*;
use crate::baking::*;
use crate::crashes::*;
use crate::trying::*;
use crate::upkeep::*;

#[test]
fn a_projects_image_is_tried_set_and_baked() {
    cases!(Rig::up();
        a_script_runs_as_root_then_the_checks_as_the_box_user,
        a_failure_gives_the_last_lines_and_can_keep_the_box,
        a_script_may_not_break_the_contract_or_outlast_its_limit,
        bad_scripts_and_settings_are_refused,
        images_are_shown_and_applied_with_the_configuration,
        the_timer_runs_a_refresh_each_night,
        an_image_runs_at_start_then_is_baked_and_replaced_safely,
    );
}

#[test]
fn images_hold_against_agents_crashes_and_upstreams() {
    enter_own_network();
    let internet = Namespace::neighbour("internet", "192.168.7");
    let upstream = standard::Upstream::on(&internet);
    let standard_images_follow_upstream = |rig: &Rig| standard::follow(rig, &upstream);
    let a_box_without_node_gets_it_as_it_joins_bb = |rig: &Rig| standard::join(rig, &upstream);
    let a_standard_build_holds_bbs_host_app = |rig: &Rig| standard::hold_app(rig, &upstream);
    // No proxy listens, so apt is refused at once. A lookup of its mirror would wait for 20 s.
    cases!(upstream.install(&["--image-archive", &test_image()]);
        an_agent_changes_only_its_own_projects_images,
        a_box_without_node_gets_it_as_it_joins_bb,
        standard_images_follow_upstream,
        a_standard_build_holds_bbs_host_app,
        a_removed_backend_keeps_no_build,
        // Last, as it restarts the agent without that proxy.
        a_crash_keeps_the_old_build_and_leaves_no_box,
    );
}
