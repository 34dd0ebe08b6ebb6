//! Trying things: checkpoints around a command, several forks at once, and the tree that they make.

use bb_box_tests::{Background, Call, Rig, cases, wait_until};

use crate::inspect::identity_of;

#[test]
fn attempts_are_cheap_and_push_out_nothing() {
    cases!(Rig::up();
        a_failed_command_is_rolled_back_with_an_undo,
        checkpoints_push_out_no_snapshot_and_no_restores_undo,
        a_checkpoint_stays_while_its_command_runs,
        a_command_that_could_not_be_rolled_back_is_not_run,
        forks_are_made_side_by_side_or_not_at_all,
        the_tree_follows_restores_forks_and_deletions,
    );
}

fn attempt(rig: &Rig, name: &str, script: &str) -> Call {
    rig.call(&["run", name, "--rollback-on-failure", script])
}

fn a_failed_command_is_rolled_back_with_an_undo(rig: &Rig) {
    rig.acquire("fox");
    assert_eq!(attempt(rig, "fox", "echo good >state").status, 0);
    let failed = attempt(rig, "fox", "echo bad >state; echo said; exit 7");
    assert_eq!((failed.status, failed.stdout.trim()), (7, "said"));
    assert_eq!(rig.run("fox", "cat state"), "good");

    let undo = failed.stderr.split("To undo that: bb-box ").nth(1).unwrap();
    rig.ok(&undo.split_whitespace().collect::<Vec<_>>());
    assert_eq!(rig.run("fox", "cat state"), "bad");

    assert_eq!(rig.call(&["run", "fox", "--snapshot", "echo left >state; false"]).status, 1);
    assert_eq!(rig.run("fox", "cat state"), "left");
}

fn checkpoints_push_out_no_snapshot_and_no_restores_undo(rig: &Rig) {
    rig.acquire("full");
    ["a", "b", "c", "d", "e"].into_iter().for_each(|name| drop(rig.take("full", name)));
    ["a", "b"].into_iter().for_each(|name| drop(rig.restore("full", name)));
    let before = rig.column(&["snapshot", "list", "full"], "id");
    (0..4).for_each(|_| assert_eq!(attempt(rig, "full", "false").status, 1));

    let after = rig.json(&["snapshot", "list", "full"]);
    let (added, old): (Vec<_>, Vec<_>) =
        after.as_array().unwrap().iter().partition(|view| view["checkpoint"] == true);
    assert_eq!(old.iter().map(|view| view["id"].as_str().unwrap()).collect::<Vec<_>>(), before);
    let undos = added.iter().filter(|view| view["undo"] == true).count();
    assert_eq!((added.len() - undos, undos), (3, 2));
}

fn a_checkpoint_stays_while_its_command_runs(rig: &Rig) {
    let checkpoints = || {
        let all = rig.json(&["snapshot", "list", "fox"]);
        let plain = all.as_array().unwrap().iter().filter(|view| view["undo"] == false);
        plain.map(|view| view["id"].clone()).collect::<Vec<_>>()
    };
    let another = || drop(rig.ok(&["run", "fox", "--snapshot", "true"]));
    let script = "echo spoilt | tee state; until [ -e go ]; do sleep 0.02; done; exit 7";
    let mut slow =
        Background::start(&mut rig.command(&["run", "fox", "--rollback-on-failure", script]));
    slow.wait_for("spoilt");
    let held = checkpoints().pop().unwrap();
    (0..4).for_each(|_| another());
    assert_eq!((checkpoints().len(), &checkpoints()[0]), (4, &held));

    rig.run("fox", "touch go");
    assert_eq!(slow.status(), Some(7));
    assert_eq!(rig.run("fox", "cat state"), "left");
    wait_until("it gives way", || {
        another();
        checkpoints().len() == 3 && !checkpoints().contains(&held)
    });
}

fn a_command_that_could_not_be_rolled_back_is_not_run(rig: &Rig) {
    rig.ok(&["acquire", "--name", "held", "--thread", "careful"]);
    rig.ok(&["option", "set", "general.snapshots.agentsRestore=false"]);
    let mut command = rig.command(&["run", "held", "--rollback-on-failure", "touch ran"]);
    let refused = Call::of(command.env("BB_THREAD_ID", "careful"));
    assert!(refused.status == 125 && refused.stderr.contains("was not run"), "{refused:?}");
    rig.ok(&["run", "held", "--thread", "careful", "test ! -e ran"]);
}

fn forks_are_made_side_by_side_or_not_at_all(rig: &Rig) {
    rig.ok(&["acquire", "--name", "hen", "--thread", "coop"]);
    rig.ok(&["snapshot", "take", "hen", "--thread", "coop", "--name", "egg"]);
    rig.ok(&["option", "set", "general.boxesPerThread=4"]);
    let fork = |count| {
        ["snapshot", "fork", "hen", "egg", "--thread", "coop", "--request", count, "--count", count]
    };
    let held = || rig.column(&["list", "--thread", "coop"], "id");
    rig.refused(&fork("4"), 1, "4 forks do not fit");
    rig.refused(&fork("65"), 2, "from 1 to 64");
    assert_eq!(held().len(), 1);

    let forks = rig.column(&fork("3"), "id");
    assert_eq!(rig.column(&fork("3"), "id"), forks);
    let mut lines: Vec<_> = held().iter().flat_map(|id| identity_of(rig, id)).collect();
    let count = lines.len();
    lines.sort();
    lines.dedup();
    assert_eq!((held().len(), lines.len()), (4, count));
}

fn the_tree_follows_restores_forks_and_deletions(rig: &Rig) {
    rig.acquire("oak");
    ["root", "gone", "left"].into_iter().for_each(|name| drop(rig.take("oak", name)));
    rig.fork("oak", "gone", "twig");
    rig.take("twig", "leaf");
    rig.ok(&["snapshot", "restore", "oak", "root", "--replace", "--no-undo"]);
    rig.take("oak", "right");
    rig.ok(&["snapshot", "delete", "oak", "gone"]);

    let drawn = rig.ok(&["snapshot", "tree", "twig"]);
    let lines: Vec<_> = drawn.lines().map(|line| line.split("  (").next().unwrap()).collect();
    assert_eq!(lines, ["○ root", "├─○ leaf", "│ ● twig, now", "├─○ left", "○ right", "● oak, now"]);
}
