use bb_box_backends::{Opening, conformance, microsandbox};
use bb_box_host_agent::GUEST_PROGRAM;
use bb_box_protocol::model::{Fields, InstallId};

use crate::msb::Msb;

fn check(fields: Fields) {
    let (state, install) = (tempfile::tempdir().unwrap(), InstallId::random(&mut rand::rng()));
    let opening = Opening {
        site: None,
        id: "microsandbox".parse().unwrap(),
        install: install.clone(),
        state: state.path().to_owned(),
        guest_program: GUEST_PROGRAM,
        native_guest_program: GUEST_PROGRAM,
        fields,
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let skipped = runtime.block_on(async {
        let backend = microsandbox::provider().open(opening).await?;
        let checked = conformance::check(&*backend, &install).await;
        backend.purge().await.and(checked)
    });
    assert_eq!(skipped.unwrap(), [""; 0]);
}

/// The cases through the CLI have the other version.
#[test]
fn the_backend_conforms() {
    if let Some(msb) = Msb::new("0.7.7") {
        check(msb.fields().into_iter().collect());
    }
}

#[test]
#[ignore = "needs KVM: name msb in BB_BOX_TEST_BOOTING_MSB, and give --ignored"]
fn the_backend_conforms_with_real_boots() {
    match std::env::var("BB_BOX_TEST_BOOTING_MSB") {
        Ok(program) => check(Fields::from_iter([
            ("program", program),
            ("image-archive", bb_box_tests::test_image()),
        ])),
        Err(_) => eprintln!("skipped: BB_BOX_TEST_BOOTING_MSB is not set"),
    }
}
