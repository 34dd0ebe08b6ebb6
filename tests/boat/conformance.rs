use bb_box_backends::conformance::Suite;
use bb_box_backends::{Opening, boat};
use bb_box_host_agent::GUEST_PROGRAM;
use bb_box_protocol::model::{InstallId, Size};
use bb_box_tests::enter_own_network;

use crate::stand_in::{Boat, KEY};

fn check(fields: &[(&str, &str)]) {
    let (state, install) = (tempfile::tempdir().unwrap(), InstallId::random(&mut rand::rng()));
    let opening = Opening {
        site: None,
        id: "boat".parse().unwrap(),
        install: install.clone(),
        state: state
            .path()
            .join("a folder with spaces, 100% longer than the path of a socket may be".repeat(2)),
        guest_program: GUEST_PROGRAM,
        native_guest_program: GUEST_PROGRAM,
        fields: fields.iter().copied().collect(),
    };
    let size = Size { cores: 2, memory_mib: 4096, disk_gib: 47 };
    let larger = Size { cores: 4, memory_mib: 8192, ..size };
    let suite = Suite { size, larger, new_machine_at_each_start: true };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let skipped = runtime.block_on(async {
        let backend = boat::provider().open(opening).await?;
        let checked = suite.check(&*backend, &install).await;
        backend.purge().await.and(checked)
    });
    assert_eq!(
        skipped.unwrap(),
        [
            "hostname: the provider names the guest",
            "memory snapshots: boat.dev saves a sandbox's disk only"
        ]
    );
}

#[test]
fn the_backend_conforms() {
    enter_own_network();
    let boat = Boat::start();
    let certificate = std::fs::read_to_string(&boat.certificate).unwrap();
    check(&[("api-key", KEY), ("url", &boat.url), ("ca-certificate", &certificate)]);
    assert_eq!(boat.world().account.overwrites, 0);
}

#[test]
#[ignore = "needs a paid account, and costs money: set BB_BOX_TEST_BOAT_KEY, and give --ignored"]
fn the_backend_conforms_on_the_real_service() {
    match std::env::var("BB_BOX_TEST_BOAT_KEY") {
        Ok(key) => check(&[("api-key", &key)]),
        Err(_) => eprintln!("skipped: BB_BOX_TEST_BOAT_KEY is not set"),
    }
}
