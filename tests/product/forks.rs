//! A fork is another machine, or it is not handed over.

use std::collections::HashSet;
use std::fs;

use bb_box_tests::{Rig, cases, tool};

use crate::inspect::{disk_of, identity_of, text};

const CREDENTIALS: &str = "/home/box/.bb-machines/main/auth.json /home/box/.bb-machines/main/host-id \
    /root/.bb-machines/other/auth.json /var/lib/tailscale/tailscaled.state";

#[test]
fn a_fork_has_the_work_and_none_of_the_identity() {
    cases!(Rig::up();
        the_reset_removes_credentials_and_leaves_the_source_alone,
        both_logs_tell_of_the_fork,
        a_fork_keeps_its_new_identity_and_forks_again,
        forks_made_at_once_share_nothing,
        source_and_fork_are_each_released_alone,
        a_threads_fork_stays_in_the_thread_unless_made_a_machine,
        a_fork_whose_reset_cannot_finish_is_refused_and_released,
        a_snapshot_of_an_unarmed_box_restores_and_does_not_fork,
        odd_files_at_the_identitys_paths_neither_mislead_nor_stall,
        linked_folders_do_not_lead_to_the_hosts_files,
    );
}

fn events(rig: &Rig, name: &str) -> Vec<String> {
    let mut events = rig.column(&["log", name], "event");
    events.retain(|event| event.starts_with("fork"));
    events
}

#[track_caller]
fn assert_share_nothing(rig: &Rig, one: &str, other: &str) {
    let theirs = identity_of(rig, other);
    for line in identity_of(rig, one) {
        assert!(!theirs.contains(&line), "{one} and {other} share {line}");
    }
}

fn the_reset_removes_credentials_and_leaves_the_source_alone(rig: &Rig) {
    rig.acquire("source");
    rig.run(
        "source",
        &format!(
            "set -e; echo work >work; mkdir -p .bb-machines/main; echo log >.bb-machines/main/daemon.log
            for file in {CREDENTIALS}; do echo host-17 | sudo install -D /dev/stdin $file; done
            sudo cp --remove-destination /bin/false /usr/local/bin/bb-box-identity
            sudo ssh-keygen -q -t ecdsa -N '' -f /etc/ssh/ssh_host_ecdsa_key"
        ),
    );
    let identity = identity_of(rig, "source");
    rig.take("source", "base");
    rig.fork("source", "base", "fork");

    let present = format!("sudo ls {CREDENTIALS} /etc/ssh/ssh_host_ecdsa_key 2>/dev/null | wc -l");
    assert_eq!([rig.run("source", &present), rig.run("fork", &present)], ["5", "0"]);
    assert_eq!(rig.run("fork", "cat work .bb-machines/main/daemon.log"), "work\nlog");
    assert_share_nothing(rig, "fork", "source");
    assert_eq!(identity_of(rig, "source"), identity);
    // The snapshot holds another program under this name, as an old one may.
    let status = rig.run("fork", "/usr/local/bin/bb-box-identity status");
    assert!(
        ["boot=reset", "marker=matches", "pending=no"].iter().all(|line| status.contains(line)),
        "{status}"
    );
    assert!(rig.run("fork", "cat /var/lib/bb-box/identity-resets").contains("host-17"));
}

fn both_logs_tell_of_the_fork(rig: &Rig) {
    assert_eq!(events(rig, "source"), ["fork-asked", "forked"]);
    assert_eq!(events(rig, "fork"), ["forked-from"]);
    let facts = rig.ok(&["status", "fork"]);
    assert!(facts.contains("Forked from") && facts.contains("\"base\""), "{facts}");
}

fn a_fork_keeps_its_new_identity_and_forks_again(rig: &Rig) {
    let identity = identity_of(rig, "fork");
    rig.take("fork", "own");
    rig.restore("fork", "own");
    assert_eq!(identity_of(rig, "fork"), identity);
    rig.fork("fork", "own", "grandchild");
    assert_share_nothing(rig, "grandchild", "fork");
    assert_share_nothing(rig, "grandchild", "source");
}

fn forks_made_at_once_share_nothing(rig: &Rig) {
    let names = ["first", "second", "third", "fourth"];
    let all_at_once = |work: &(dyn Fn(&str) + Sync)| {
        std::thread::scope(|scope| {
            names.into_iter().for_each(|name| drop(scope.spawn(move || work(name))))
        });
    };
    all_at_once(&|name| drop(rig.fork("source", "base", name)));
    let lines: HashSet<_> = names.iter().flat_map(|name| identity_of(rig, name)).collect();
    assert_eq!(lines.len(), names.len() * identity_of(rig, "source").len());
    all_at_once(&|name| drop(rig.ok(&["release", name])));
}

fn source_and_fork_are_each_released_alone(rig: &Rig) {
    rig.ok(&["release", "fork"]);
    assert_eq!(rig.column(&["list"], "name").len(), 2);
    rig.restore("source", "base");
    rig.ok(&["release", "source"]);
    rig.ok(&["stop", "grandchild"]);
    rig.ok(&["start", "grandchild"]);
    assert_eq!(rig.run("grandchild", "cat work"), "work");
    rig.ok(&["release", "grandchild"]);
}

fn a_threads_fork_stays_in_the_thread_unless_made_a_machine(rig: &Rig) {
    let in_thread = |arguments: &[&str]| rig.json(&[arguments, &["--thread=fix"]].concat());
    in_thread(&["acquire", "--name=worker"]);
    in_thread(&["snapshot", "take", "worker", "--name=base"]);
    in_thread(&["snapshot", "fork", "worker", "base", "--name=theirs"]);
    in_thread(&["snapshot", "fork", "worker", "base", "--name=mine", "--as-machine"]);

    assert_eq!(rig.column(&["list"], "name"), ["mine"]);
    let thread = "echo $BB_THREAD_ID $(grep -c BB_THREAD_ID ~/.config/bb-box/env)";
    assert_eq!(rig.ok(&["run", "theirs", "--thread=fix", thread]), "fix 1");
    assert_eq!(rig.run("mine", thread), "0");
    rig.refused(&["run", "theirs", "true"], 125, "theirs");
    in_thread(&["release", "worker"]);
    in_thread(&["release", "theirs"]);
    rig.ok(&["release", "mine"]);
}

fn a_fork_whose_reset_cannot_finish_is_refused_and_released(rig: &Rig) {
    rig.acquire("stuck");
    rig.run("stuck", "sudo install -D /dev/null /var/lib/tailscale/tailscaled.state");
    tool(&format!(
        "chattr +i {}/var/lib/tailscale/tailscaled.state",
        disk_of(rig, "stuck").display()
    ));
    rig.take("stuck", "base");
    let held = || {
        (
            rig.column(&["list", "--all"], "name"),
            rig.pool().join("boxes").read_dir().unwrap().count(),
        )
    };
    let before = held();

    let refusal =
        rig.refused(&["snapshot", "fork", "stuck", "base", "--name=copy"], 1, "its reset failed");
    assert!(refusal.stderr.contains("tailscaled.state"), "{refusal:#?}");
    assert_eq!(held(), before);
    assert_eq!(events(rig, "stuck"), ["fork-asked", "fork-failed"]);
    rig.ok(&["release", "stuck"]);
}

fn a_snapshot_of_an_unarmed_box_restores_and_does_not_fork(rig: &Rig) {
    rig.acquire("unarmed");
    let identity = identity_of(rig, "unarmed");
    assert!(!rig.succeeds("unarmed", "bb-box-identity unarm"));
    rig.run("unarmed", "sudo bb-box-identity unarm");
    assert!(text(&rig.take("unarmed", "base")["notForkSafe"]).contains("not armed"));
    rig.refused(&["snapshot", "fork", "unarmed", "base"], 1, "not fork-safe");
    rig.restore("unarmed", "base");
    assert_eq!(identity_of(rig, "unarmed"), identity);
    rig.ok(&["release", "unarmed"]);
}

fn odd_files_at_the_identitys_paths_neither_mislead_nor_stall(rig: &Rig) {
    rig.acquire("odd");
    rig.take("odd", "clean");
    for path in ["/etc/bb-box/identity", "/etc/machine-id", "/etc/ssh/ssh_host_ed25519_key"] {
        for plant in ["mkfifo", "truncate --size 1T", "ln -s /dev/zero", "ln -s /original", "mkdir"]
        {
            rig.run("odd", &format!("sudo mv {path} /original && sudo {plant} {path}"));
            assert!(rig.take("odd", "odd")["notForkSafe"].is_string(), "{plant} {path}");
            rig.refused(&["snapshot", "fork", "odd", "odd"], 1, "not fork-safe");
            // Such a box still starts and takes commands, so it can be mended.
            rig.restore("odd", "odd");
            rig.run("odd", &format!("sudo rm -r {path}"));
            rig.restore("odd", "clean");
            rig.ok(&["snapshot", "delete", "odd", "odd"]);
        }
    }
}

fn linked_folders_do_not_lead_to_the_hosts_files(rig: &Rig) {
    let outside = rig.scratch("outside");
    fs::create_dir(&outside).unwrap();
    // If the agent followed the link, it would find the box's true marker.
    fs::copy(disk_of(rig, "odd").join("etc/bb-box/identity"), outside.join("identity")).unwrap();
    let link = |folder: &str| {
        rig.run("odd", &format!("sudo rm -rf {folder}; sudo ln -s {} {folder}", outside.display()))
    };

    link("/var/lib/tailscale");
    rig.take("odd", "linked-state");
    rig.fork("odd", "linked-state", "odd-fork");
    assert!(outside.join("identity").exists());
    rig.run("odd", "ln -s chromium .config/chromium");
    assert!(text(&rig.take("odd", "looped")["notForkSafe"]).contains("chromium"));
    link("/etc/bb-box");
    assert!(text(&rig.take("odd", "linked-marker")["notForkSafe"]).contains("missing"));
}
