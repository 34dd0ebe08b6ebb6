//! Secrets reach boxes in memory only, and forks lose the wiped paths.

use std::fs;
use std::process::Command;

use bb_box_tests::{Call, Rig, cases, tool};

const VALUE: &str = "hush-7d1c 'a' $b\nsecond line";

#[test]
fn secrets_stay_out_of_copies() {
    cases!(Rig::up();
        a_secret_is_there_at_each_start_and_on_no_disk,
        the_narrowest_scope_counts_and_others_get_nothing,
        an_agent_changes_only_its_own,
        a_fork_loses_the_wiped_paths,
        a_box_keeps_its_project_when_the_records_are_lost,
    );
}

fn setting(rig: &Rig, name: &str, saved: &str, scope: &[&str]) -> Command {
    let file = rig.scratch("value");
    fs::write(&file, saved).unwrap();
    let mut command = rig.command(&[&["secret", "set", name], scope].concat());
    command.stdin(fs::File::open(&file).unwrap());
    command
}

fn a_secret_is_there_at_each_start_and_on_no_disk(rig: &Rig) {
    let id = rig.acquire("vault")["id"].as_str().unwrap().to_owned();
    let saved = format!("\u{feff}{}\r\n", VALUE.replace('\n', "\r\n"));
    Call::ok(&mut setting(rig, "TOKEN", &saved, &["--box", "vault"]));
    let both = r#"printf '%s|%s' "$TOKEN" "$(cat /run/bb-box-secrets/TOKEN)""#;
    assert_eq!(rig.run("vault", both), format!("{VALUE}|{VALUE}"));
    rig.take("vault", "locked");
    rig.restore("vault", "locked");
    assert_eq!(rig.run("vault", both), format!("{VALUE}|{VALUE}"));
    rig.fork("vault", "locked", "copy");
    assert_eq!(rig.run("copy", "echo ${TOKEN-unset}"), "unset");
    assert!(!rig.ok(&["--json", "secret", "list"]).contains("hush"));

    let holders = || {
        let mut grep = Command::new("grep");
        grep.args(["-rlF", "-Dskip", "hush-7d1c", "--exclude=pool.btrfs", "--exclude-dir=usr"]);
        Call::of(
            grep.arg(rig.home())
                .arg(rig.pool().join("snapshots"))
                .arg(rig.pool().join("boxes").join(&id)),
        )
        .stdout
    };
    assert_eq!(holders().trim(), rig.home().join("controller/secrets.json").to_str().unwrap());
    rig.ok(&["release", "vault"]);
    assert_eq!(holders(), "");
}

fn the_narrowest_scope_counts_and_others_get_nothing(rig: &Rig) {
    let project = rig.scratch("shop");
    tool(&format!("git init --quiet {}", project.display()));
    Call::ok(&mut setting(rig, "KEY", "project's", &["--project", project.to_str().unwrap()]));
    Call::ok(&mut setting(rig, "KEY", "thread's", &["--thread", "work"]));
    Call::ok(rig.command(&["acquire", "--name", "mine"]).current_dir(&project));
    let theirs = rig.json(&["acquire", "--thread", "work"])["id"].as_str().unwrap().to_owned();
    let keys = || ["mine", &theirs, "copy"].map(|name| rig.run(name, "echo ${KEY-unset}"));
    assert_eq!(keys(), ["project's", "thread's", "unset"]);

    Call::ok(&mut setting(rig, "KEY", "box's", &["--box", "mine"]));
    rig.ok(&["secret", "remove", "KEY", "--thread", "work"]);
    assert_eq!(keys(), ["box's", "unset", "unset"]);
    let refused =
        rig.refused(&["secret", "set", "KEY=hush", "--box", "mine"], 2, "letters, digits");
    assert!(!refused.stderr.contains("hush"));
}

fn an_agent_changes_only_its_own(rig: &Rig) {
    Call::ok(&mut setting(rig, "PERSONS", "p", &["--thread", "work"]));
    let as_agent = |mut command: Command| Call::of(command.env("BB_THREAD_ID", "work"));
    let sets = |name, scope: [&str; 2]| as_agent(setting(rig, name, "a", &scope)).status == 0;
    assert!(sets("OWN", ["--thread", "work"]));
    assert!(!sets("PERSONS", ["--thread", "work"]));
    for scope in [["--thread", "other"], ["--box", "mine"], ["--project", "proj_1"]] {
        assert!(!sets("OWN", scope), "{scope:?}");
    }
    let listed = as_agent(rig.command(&["secret", "list"])).stdout;
    assert!(
        listed.contains("OWN") && listed.contains("PERSONS") && !listed.contains("KEY"),
        "{listed}"
    );
}

fn a_fork_loses_the_wiped_paths(rig: &Rig) {
    let files = "/home/box/.codex/auth.json /root/.claude/.credentials.json /srv/keys/one";
    let left = |name| rig.run(name, &format!("sudo ls {files} 2>/dev/null | xargs -n1 basename"));
    rig.run("mine", &format!("for file in {files}; do sudo install -D /etc/hostname $file; done"));
    rig.take("mine", "signed in");
    rig.fork("mine", "signed in", "first");
    assert_eq!((left("first"), rig.run("first", "echo $KEY")), ("one".into(), "project's".into()));

    rig.refused(&["option", "set", "general.wipedPaths=~/"], 1, "each from / or ~/");
    rig.ok(&["option", "set", "general.wipedPaths=/srv/keys/, ~/.codex/auth.json"]);
    rig.fork("mine", "signed in", "second");
    rig.restore("mine", "signed in");
    assert_eq!(
        [left("second"), left("mine")],
        [".credentials.json", "auth.json\n.credentials.json\none"]
    );

    rig.ok(&["option", "set", "general.wipedPaths=/proc/version"]);
    rig.refused(
        &["snapshot", "fork", "mine", "signed in", "--name", "third"],
        1,
        "its wipe failed",
    );
    assert!(!rig.column(&["list"], "name").contains(&"third".to_owned()));
}

fn a_box_keeps_its_project_when_the_records_are_lost(rig: &Rig) {
    rig.kill("controller");
    fs::remove_file(rig.home().join("snapshots.db")).unwrap();
    rig.ok(&["up"]);
    Call::ok(&mut setting(rig, "LATER", "project's", &["--project", "shop"]));
    let values = ["mine", "first", "copy"].map(|name| rig.run(name, "echo ${LATER-unset}"));
    assert_eq!(values, ["project's", "project's", "unset"]);
}
