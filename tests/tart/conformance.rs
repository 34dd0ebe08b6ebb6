use std::path::Path;

use bb_box_backends::{Opening, conformance, tart};
use bb_box_host_agent::GUEST_PROGRAM;
use bb_box_protocol::model::InstallId;
use serde_json::Value;

use crate::mac::Mac;

fn skips_with(image: (&'static str, &str)) -> Vec<String> {
    let (mac, install) = (Mac::new(), InstallId::random(&mut rand::rng()));
    let opening = Opening {
        site: None,
        id: "tart".parse().unwrap(),
        install: install.clone(),
        state: mac.path("state"),
        guest_program: GUEST_PROGRAM,
        native_guest_program: GUEST_PROGRAM,
        fields: mac.fields().into_iter().chain([(image.0, image.1.to_owned())]).collect(),
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let check =
        async { conformance::check(&*tart::provider().open(opening).await?, &install).await };
    runtime.block_on(check).unwrap()
}

#[test]
fn macos_guests_conform() {
    assert_eq!(skips_with(("macos-image", "macos-base")), [""; 0]);
}

#[test]
fn linux_guests_conform() {
    assert_eq!(
        skips_with(("linux-image", "linux-base")),
        ["memory snapshots: Tart cannot suspend a Linux VM"]
    );
}

/// Each key with the type of its value.
fn shape(value: &Value) -> Vec<(&String, std::mem::Discriminant<Value>)> {
    let mut keys: Vec<_> = value
        .as_object()
        .unwrap()
        .iter()
        .map(|(key, value)| (key, std::mem::discriminant(value)))
        .collect();
    keys.sort_by_key(|(key, _)| *key);
    keys
}

#[test]
fn the_stand_in_answers_in_the_shape_of_real_samples() {
    let samples = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../shared/data/tart");
    if !samples.exists() {
        return eprintln!("skipped: {} is absent", samples.display());
    }
    let read =
        |path: &Path| serde_json::from_slice::<Value>(&std::fs::read(path).unwrap()).unwrap();
    let mac = Mac::new();
    for (sample, ours) in [
        ("get-darwin-2.34.0.json", mac.describe("macos-base")),
        ("get-linux-2.40.1.json", mac.describe("linux-base")),
        ("config-darwin.json", read(&mac.home().join("vms/macos-base/config.json"))),
    ] {
        assert_eq!(shape(&ours), shape(&read(&samples.join(sample))), "{sample}");
    }
}
