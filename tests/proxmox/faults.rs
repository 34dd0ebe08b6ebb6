//! What goes wrong on real nodes.

use bb_box_tests::{Background, cases, wait_until};

use crate::site::{LXC, QEMU, Site, assert_has, on_node};
use crate::stand_in::{Fault, Request, State};

#[test]
fn containers() {
    let site = Site::with(LXC, &[]);
    site.new_box(LXC, "fox");
    site.run("fox", "echo one >file");
    site.take("fox", "clean");
    cases!(site;
        a_task_that_was_accepted_and_then_failed_is_a_failure,
        warnings_are_a_success,
        a_snapshot_with_a_snapstate_is_incomplete,
        a_backup_means_later_and_a_lock_without_a_task_names_the_command,
        a_delete_that_left_its_lock_can_be_finished,
        a_file_lock_is_tried_again,
        a_lost_reply_finds_its_task,
        a_pruned_task_is_settled_by_the_guest,
        a_renewed_certificate_is_read_again_and_a_strange_one_refused,
        a_rollback_that_died_without_its_volume_says_how_to_mend_it,
        a_take_outlives_the_agent,
        full_storage_and_metadata_refuse_a_take,
        forks_at_once_each_get_a_vmid,
        a_filesystem_that_did_not_grow_is_a_failure,
    );
}

#[test]
fn vms() {
    let site = Site::with(QEMU, &[]);
    site.new_box(QEMU, "fox");
    site.take("fox", "clean");
    cases!(site; forks_at_once_each_get_a_vmid, a_clone_outlives_the_agent);
}

fn take(name: &str) -> [&str; 5] {
    ["snapshot", "take", "fox", "--name", name]
}

const RESTORE: [&str; 5] = ["snapshot", "restore", "fox", "clean", "--replace"];

fn a_task_that_was_accepted_and_then_failed_is_a_failure(site: &Site) {
    site.node.inject("vzsnapshot", Fault::Fails("lvcreate snapshot error: out of data space"));
    site.refused(&take("full"), 1, "out of data space");
    assert_eq!(site.snapshot("fox", "full")["state"], "failed");

    site.node.inject("vzstart", Fault::Fails("startup for container failed"));
    site.refused(&["snapshot", "fork", "fox", "clean"], 1, "startup for container failed");
    assert_eq!(site.node.state().guests.len(), 2);
}

fn a_filesystem_that_did_not_grow_is_a_failure(site: &Site) {
    let line =
        "Failed to update the container's filesystem: command 'resize2fs' failed: exit code 1";
    let words = "but not its filesystem: command 'resize2fs' failed";
    site.node.inject("resize", Fault::Prints(line));
    site.refused(&["resize", "fox", "--disk-gib=9", "--memory-gib=1"], 1, words);
    assert_eq!(site.guest("fox").get("memory"), Some("512"));
    site.ok(&["resize", "fox", "--disk-gib=10"]);

    let before = site.node.state().guests.len();
    site.node.inject("resize", Fault::Prints(line));
    site.refused(&["acquire", "--cores=1", "--memory-gib=0.5", "--disk-gib=8"], 1, words);
    assert_eq!(site.node.state().guests.len(), before);
}

fn warnings_are_a_success(site: &Site) {
    site.node.inject("vzsnapshot", Fault::Warns);
    assert_eq!(site.take("fox", "warned")["state"], "ready");
    assert_eq!(site.node.state().tasks.last().unwrap().status.as_deref(), Some("WARNINGS: 1"));
}

fn a_snapshot_with_a_snapstate_is_incomplete(site: &Site) {
    site.node.inject("vzsnapshot", Fault::Dies);
    assert_has(&site.refused(&take("half"), 1, "locked (snapshot)").stderr, "`pct unlock 9900`");
    site.node.state().unlock(9900);
    site.ok(&["sweep"]);
    assert_eq!(site.snapshot("fox", "half")["state"], "incomplete");
    site.refused(&["snapshot", "restore", "fox", "half", "--replace"], 1, "incomplete");
    site.ok(&["snapshot", "delete", "fox", "half"]);
    assert!(
        site.guest("fox").snapshots.values().all(|snapshot| !snapshot.contains_key("snapstate"))
    );
}

fn a_backup_means_later_and_a_lock_without_a_task_names_the_command(site: &Site) {
    // A job for several guests names none of them.
    let backup = site.node.state().begin_task("vzdump", "", "root@pam");
    site.node.state().edit(9900, |guest| guest.set("lock", "backup"));
    site.node.state().changes.clear();
    let calls: [&[&str]; 4] =
        [&take("late"), &["snapshot", "delete", "fox", "clean"], &RESTORE, &["stop", "fox"]];
    calls.iter().for_each(|call| {
        drop(site.refused(call, 75, "a backup by root@pam holds the container 9900"))
    });
    assert_has(&site.doctor("proxmox-locks"), "\"ok\"");

    site.node.state().end_task(backup, "unexpected status".to_owned());
    calls.iter().for_each(|call| drop(site.refused(call, 1, "`pct unlock 9900`")));
    assert_has(&site.doctor("proxmox-locks"), "`pct unlock 9900`");
    assert!(site.node.state().changes.is_empty());
    assert_eq!(site.snapshot("fox", "clean")["state"], "ready");
    site.node.state().unlock(9900);
}

fn a_delete_that_left_its_lock_can_be_finished(site: &Site) {
    let (name, delete) =
        (on_node(&site.take("fox", "stuck")), ["snapshot", "delete", "fox", "stuck"]);
    site.node.inject("vzdelsnapshot", Fault::Fails("lvremove snapshot error: interrupted"));
    assert_has(
        &site.refused(&delete, 1, "locked (snapshot-delete)").stderr,
        "`pct unlock 9900`. Then delete",
    );
    assert_eq!(site.snapshot("fox", "stuck")["state"], "incomplete");
    site.node.state().unlock(9900);
    site.ok(&delete);
    assert!(!site.guest("fox").snapshots.contains_key(&name));
}

fn a_file_lock_is_tried_again(site: &Site) {
    site.node.inject(
        "vzsnapshot",
        Fault::Fails("can't lock file '/run/lock/lxc/pve-config-9900.lock' - got timeout"),
    );
    assert_eq!(site.take("fox", "second try")["state"], "ready");
}

fn a_lost_reply_finds_its_task(site: &Site) {
    let before = site.tasks_of("vzsnapshot");
    site.node.inject("vzsnapshot", Fault::LosesReply);
    assert_eq!(site.take("fox", "unanswered")["state"], "ready");
    // The take just before it ended well, and must not be taken for this one.
    site.node.inject("vzsnapshot", Fault::LosesRequest);
    site.refused(&take("unheard"), 75, "did not take the snapshot");
    assert_eq!(site.tasks_of("vzsnapshot"), before + 1);

    let before = site.tasks_of("vzrollback");
    ["vzstop", "vzrollback", "vzstart"]
        .iter()
        .for_each(|kind| site.node.inject(kind, Fault::LosesReply));
    site.ok(&RESTORE);
    assert_eq!(site.tasks_of("vzrollback"), before + 1);
}

fn a_pruned_task_is_settled_by_the_guest(site: &Site) {
    site.run("fox", "echo two >file");
    ["vzstop", "vzsnapshot", "vzrollback", "vzstart"]
        .iter()
        .for_each(|kind| site.node.inject(kind, Fault::IsPruned));
    site.ok(&RESTORE);
    assert_eq!(site.run("fox", "cat file"), "one");
    assert!(site.node.state().faults.is_empty());
}

fn a_renewed_certificate_is_read_again_and_a_strange_one_refused(site: &Site) {
    site.node.renew_certificate("elsewhere.pem");
    site.refused(&take("strange"), 75, "certificate");
    for file in ["pve-ssl.pem", "pveproxy-ssl.pem"] {
        site.node.renew_certificate(file);
        assert_eq!(site.take("fox", file)["state"], "ready");
    }
}

fn a_rollback_that_died_without_its_volume_says_how_to_mend_it(site: &Site) {
    site.run("fox", "echo precious >file");
    site.node.inject("vzrollback", Fault::Dies);
    site.refused(&RESTORE, 1, "a rollback died after it had removed the disk");
    let guest = site.guest("fox");
    let undo = guest.get("parent").unwrap();
    let commands = format!(
        "`lvcreate -kn -n vm-9900-disk-0 -s pve/snap_vm-9900-disk-0_{undo} && pct unlock 9900`"
    );
    site.refused(&["start", "fox"], 1, &commands);
    assert_has(&site.doctor("proxmox-locks"), &commands);

    site.node.copy_volume(&guest, Some(undo), &guest, None);
    site.node.state().unlock(9900);
    site.ok(&["start", "fox"]);
    assert_eq!(site.run("fox", "cat file"), "precious");
}

fn a_take_outlives_the_agent(site: &Site) {
    let gate = site.node.gate("vzsnapshot");
    let _caller = Background::start(&mut site.command(&take("orphan")));
    gate.until_reached();
    site.kill("agent");
    site.restart_during(&gate);
    wait_until("it is ready", || site.snapshot("fox", "orphan")["state"] == "ready");
}

fn full_storage_and_metadata_refuse_a_take(site: &Site) {
    site.node.state().metadata_percent = 80.01;
    site.refused(&take("no"), 75, "metadata 81% full");
    assert_has(&site.doctor(""), "metadata 81% full, past");
    site.node.state().metadata_percent = 1.0;
    site.node.state().used.insert("local-lvm".to_owned(), 86);
    site.refused(&take("no"), 75, "86% full");
    site.node.state().used.clear();
}

fn forks_at_once_each_get_a_vmid(site: &Site) {
    fn take_it_first(state: &mut State, clone: &Request) {
        state.elsewhere.push(clone.get("newid").unwrap().parse().unwrap());
    }
    let source = site.guest("fox");
    site.node.inject(source.pick("vzclone", "qmclone"), Fault::After(take_it_first));
    let names = ["one", "two", "three"];
    std::thread::scope(|scope| {
        for name in names {
            scope.spawn(move || site.fork("fox", "clean", name));
        }
    });
    let mut vmids = names.map(|name| site.guest(name).vmid - source.vmid);
    vmids.sort_unstable();
    assert_eq!(vmids, [2, 3, 4]);
    let tasks = site.node.state().tasks.clone();
    let mut clones = tasks.iter().filter(|task| task.kind.ends_with("clone"));
    assert!(clones.all(|task| !task.status.as_ref().unwrap().contains("lock")));
}

fn a_clone_outlives_the_agent(site: &Site) {
    let (gate, before) = (site.node.gate("qmclone"), site.tasks_of("qmclone"));
    let _caller = Background::start(
        &mut site.command(&["snapshot", "fork", "fox", "clean", "--name", "late"]),
    );
    gate.until_reached();
    site.kill("agent");
    site.restart_during(&gate);
    wait_until("it is ready", || site.state_of("late") == "ready");
    assert_eq!(site.tasks_of("qmclone"), before + 1);
}
