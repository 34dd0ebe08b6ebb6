//! The backends' conformance suite, on the real `local` backend.

use bb_box_backends::conformance;
use bb_box_backends::local::{Local, SettingsChange};
use bb_box_host_agent::GUEST_PROGRAM;
use bb_box_protocol::model::InstallId;
use bb_box_tests::{enter_own_network, test_image};

#[test]
fn the_local_backend_conforms() {
    // Before the runtime, so that its threads start in this namespace.
    enter_own_network();
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let state = tempfile::Builder::new().prefix("bb-box-test-").tempdir_in("/var/tmp").unwrap();
    let install = InstallId::random(&mut rand::rng());
    let mut change = SettingsChange::default();
    change.image_archive = Some(test_image().into());
    let settings = change.apply(None).unwrap();

    let checked = runtime().block_on(async {
        let backend = Local::open(&install, state.path(), &settings, GUEST_PROGRAM).await?;
        conformance::check(&backend, &install).await
    });
    runtime().block_on(Local::purge(&install, state.path(), &settings)).unwrap();

    assert_eq!(checked.unwrap(), ["memory snapshots: a container's snapshot holds its disk only"]);
}
