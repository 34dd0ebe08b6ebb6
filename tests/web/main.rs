//! The web page on real boxes. The tests themselves are in JavaScript, beside this file.

use bb_box_tests::{Host, Rig, test_image};

#[test]
fn safety() {
    Rig::up().run_javascript("web/safety.test.js");
}

#[test]
fn in_chromium() {
    Rig::up().run_javascript("web/browser.test.js");
}

#[test]
fn carrying() {
    let rig = Rig::up();
    let _far = Host::joined(&rig, "far", &["--image-archive", &test_image()]);
    rig.run_javascript("web/carry.test.js");
}

#[test]
#[ignore = "it needs an image with a desktop's packages: tests/web/desktop.sh"]
fn desktop() {
    Rig::up().run_javascript("web/desktop.test.js");
}
