//! The conformance suite on a real Mac's Tart. It is here because the `tests` package needs Linux.

use bb_box_backends::conformance::Suite;
use bb_box_backends::{Opening, tart};
use bb_box_host_agent::{GUEST_PROGRAM, NATIVE_GUEST_PROGRAM};
use bb_box_protocol::model::{InstallId, Size};

#[tokio::test]
async fn a_real_tart_conforms() -> anyhow::Result<()> {
    for (field, variable) in
        [("macos-image", "BB_BOX_TEST_TART_MACOS"), ("linux-image", "BB_BOX_TEST_TART_LINUX")]
    {
        let Ok(image) = std::env::var(variable) else {
            eprintln!("skipped: {variable} names no Tart image");
            continue;
        };
        let (state, install) = (tempfile::tempdir()?, InstallId::random(&mut rand::rng()));
        let opening = Opening {
            site: None,
            id: "tart".parse()?,
            install: install.clone(),
            state: state.path().to_owned(),
            guest_program: GUEST_PROGRAM,
            native_guest_program: NATIVE_GUEST_PROGRAM,
            fields: [(field, image)].into_iter().collect(),
        };
        let backend = tart::provider().open(opening).await?;
        // A disk cannot shrink, so this is more than any usual image has.
        let size = Size { cores: 4, memory_mib: 4096, disk_gib: 160 };
        let suite = Suite { size, larger: Size { memory_mib: 6144, ..size }, ..Suite::default() };
        eprintln!("{field} left out: {:?}", suite.check(&*backend, &install).await?);
        backend.purge().await?;
    }
    Ok(())
}
