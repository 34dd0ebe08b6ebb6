//! `bb-box-feature`, against a stand-in for a registry on the box's own loopback.

use bb_box_tests::Call;
use serde_json::json;

use crate::scripts::HOSTILE;
use crate::stubs::{BOX, Bench};

const OWN: &str = "127.0.0.1:5000/own";
const RECORD: &str = "#!/bin/sh\nexec /opt/stubs/record \"$(cat name)\" \"$VERSION\"";

/// Starts the registry once, and returns the features' IDs by digest.
fn publish(bench: &Bench) -> String {
    if !bench.0.succeeds(BOX, "test -e /opt/registry") {
        let options = json!({
            "version": { "type": "string", "default": "latest" },
            "2nd-choice": { "type": "boolean", "default": false },
            "text": { "type": "string", "default": "" },
        });
        let about = [
            (
                "tool",
                json!({ "options": options, "containerEnv": { "PATH": "/tool:${PATH}", "TOOL": "it's `record`" }, "postCreateCommand": "later" }),
            ),
            ("a", json!({ "installsAfter": [format!("{OWN}/old"), format!("{OWN}/absent")] })),
            ("b", json!({ "dependsOn": { format!("{OWN}/c:1"): { "version": "2" } } })),
            ("c", json!({})),
            ("d", json!({ "legacyIds": ["old"] })),
            ("cycle", json!({ "dependsOn": { format!("{OWN}/cycle"): {} } })),
            ("failing", json!({})),
            ("image", json!({})),
            ("private", json!({})),
            ("tampered", json!({})),
        ];
        let mut files = vec![
            ("registry.pl".to_owned(), include_str!("registry.pl").to_owned()),
            (
                "bb-box-feature".to_owned(),
                include_str!("../../packaging/image/bb-box-feature").to_owned(),
            ),
        ];
        for (name, about) in about {
            files.push((
                format!("{name}/devcontainer-feature.json"),
                format!("// A remark.\n{about}"),
            ));
            files.push((
                format!("{name}/install.sh"),
                if name == "failing" { "exit 3" } else { RECORD }.to_owned(),
            ));
            files.push((format!("{name}/name"), name.to_owned()));
        }
        bench.put(
            "/opt/registry",
            &files.iter().map(|(path, text)| (path.as_str(), text.as_str())).collect::<Vec<_>>(),
        );
        bench.ok("chmod 644 /opt/registry/*/install.sh; setsid -w /opt/registry/registry.pl >/opt/registry/digests </dev/null");
    }
    bench.0.run(BOX, "cat /opt/registry/digests")
}

fn install(bench: &Bench, arguments: &str) -> Call {
    bench.call(&format!("/opt/registry/bb-box-feature {}", arguments.replace('~', OWN)))
}

/// Each feature that ran, with its version option.
#[track_caller]
fn order(bench: &Bench, arguments: &str) -> String {
    let call = install(bench, arguments);
    assert_eq!((call.status, call.stderr.as_str()), (0, ""));
    bench.calls().iter().map(|call| call.argv[1..].concat()).collect::<Vec<_>>().join(" ")
}

pub fn a_feature_runs_as_the_specification_says(bench: &Bench) {
    let digests = publish(bench);
    let config = json!({ "features": { format!("{OWN}/Tool:1"): { "text": HOSTILE }, format!("{OWN}/c"): "9" } });
    let call = bench.attempt(&[(".devcontainer.json", &config.to_string())]);
    assert_eq!(call.status, 0, "{call:#?}");
    // The same draft again, with the real program in place of its stub.
    let printed = bench.ok("PATH=/opt/registry:$PATH /opt/drafts/draft");
    assert!(printed.contains("postCreateCommand: \"later\""), "{printed}");

    let calls = bench.calls();
    assert_eq!(
        calls.iter().map(|call| call.argv[1..].join(" ")).collect::<Vec<_>>(),
        ["c 9", "tool latest"]
    );
    let names = ["TEXT", "_ND_CHOICE", "TOOL", "_REMOTE_USER", "_CONTAINER_USER_HOME"];
    assert_eq!(
        names.map(|name| &calls[1].variables[name]),
        [HOSTILE, "false", "it's `record`", "box", "/home/box"]
    );
    assert!(
        calls[1].user == "root" && calls[1].variables["PATH"].starts_with("/tool:/opt/registry:")
    );
    assert_eq!(bench.login(&["TOOL", "TEXT"]), ["it's `record`", "unset"]);
    assert!(bench.login(&["PATH"])[0].contains("/tool:/usr/local/bin"));
    assert!(!bench.0.succeeds(BOX, &format!("test -e {}", calls[1].folder)));

    let by_digest = digests.lines().find(|id| id.starts_with("c@")).unwrap();
    assert_eq!(
        order(bench, &format!("~/{by_digest} http://127.0.0.1:5000/devcontainer-feature-d.tgz")),
        "c d"
    );
}

pub fn features_run_in_the_specification_s_order(bench: &Bench) {
    publish(bench);
    assert_eq!(order(bench, "~/a ~/b ~/d"), "c2 d a b");
    assert_eq!(order(bench, "~/b ~/c --option version=2 ~/c --option version=3"), "c2 c3 b");
    assert_eq!(order(bench, "--first=~/d --first=~/a ~/a ~/c ~/d"), "d a c");
}

pub fn a_feature_that_cannot_be_had_changes_nothing(bench: &Bench) {
    publish(bench);
    for (bad, words) in [
        ("~/absent", "answered 404"),
        ("~/private", "answered 403"),
        ("~/tampered", "does not match its digest"),
        (&format!("~/d@sha256:{}", "0".repeat(64)), "does not match its digest"),
        ("~/image", "not a Dev Container feature"),
        ("~/cycle", "wait for each other"),
        ("--first=~/failing ~/failing", "install.sh of 127.0.0.1:5000/own/failing failed"),
        ("127.0.0.1:1/own/a", "cannot fetch"),
        ("plain", "not a feature's ID"),
    ] {
        let call = install(bench, &format!("~/c {bad}"));
        assert!(
            call.status == 1 && call.stderr.contains(words) && call.stderr.contains("\nNext: "),
            "{bad}: {call:#?}"
        );
        assert!(bench.calls().is_empty(), "{bad}");
    }
    assert_eq!(install(bench, "--option a=b").status, 2);
}
