//! Kept snapshots outlive their box as held copies, whatever happens on the way.

use bb_box_tests::{Background, cases, wait_until};

use crate::site::{LXC, Site, assert_has};
use crate::stand_in::{Fault, Guest, NAME};

/// On Ceph, so that each copy is a full one and needs room.
#[test]
fn held_copies() {
    cases!(Site::with(LXC, &["storage=ceph", "vmid-last=9904"]);
        a_copy_is_disarmed_forks_and_is_found_again,
        a_release_without_room_or_a_vmid_deletes_nothing,
        a_copy_that_failed_or_ran_is_made_again,
        a_copy_that_a_restart_cut_off_is_made_again,
        a_copy_from_before_lost_records_is_not_trusted,
    );
}

fn with_a_keep(site: &Site, name: &str) {
    site.new_box(LXC, name);
    site.run(name, &format!("echo {name} >file"));
    site.take(name, "kept");
    site.take(name, "plain");
    site.ok(&["snapshot", "keep", name, "kept"]);
}

#[track_caller]
fn the_copy(site: &Site) -> Guest {
    let copies = site.guests_tagged("held-copy");
    assert_eq!(copies.len(), 1, "{copies:?}");
    copies[0].clone()
}

#[track_caller]
fn assert_forks_then_clear(site: &Site, name: &str) {
    let all = site.json(&["snapshot", "list", "--all"]);
    let id = all[0]["id"].as_str().unwrap();
    assert_eq!((all.as_array().unwrap().len(), the_copy(site).get("template")), (1, Some("1")));
    site.fork(all[0]["boxId"].as_str().unwrap(), id, "fork");
    assert_eq!(site.run("fork", "cat file"), name);
    site.ok(&["release", "fork"]);
    site.ok(&["snapshot", "delete", all[0]["boxId"].as_str().unwrap(), id]);
    assert_eq!(site.node.state().guests.len(), 1);
}

fn a_copy_is_disarmed_forks_and_is_found_again(site: &Site) {
    with_a_keep(site, "fox");
    assert_has(
        &site.ok(&["snapshot", "keep", "fox", "kept", "--check"]),
        "held copy of its disk, of about 3 GiB",
    );
    site.ok(&["release", "fox"]);
    let copy = the_copy(site);
    assert_eq!((copy.get("hostname"), copy.get("onboot")), (Some("bb-box-copy-9901"), Some("0")));
    assert_eq!(copy.property("net0", "link_down"), Some("1"));
    assert_has(&site.ok(&["snapshot", "list", "--all"]), "held copy on local");

    site.ok(&["snapshot", "keep", "fox", "kept", "--days", "3"]);
    let until = site.snapshot("fox", "kept")["keptUntil"].clone();
    assert_has(
        &the_copy(site).config["tags"],
        &format!("kept.{};kind.linux;reset.10;", until.as_str().unwrap()),
    );
    site.lose_records();
    assert_eq!(site.snapshot("fox", "kept")["keptUntil"], until);

    site.node.state().edit(copy.vmid, |copy| copy.set("description", "Someone's own words"));
    site.lose_records();
    assert_eq!(site.json(&["snapshot", "list", "--all"])[0]["keptUntil"], until);
    assert_forks_then_clear(site, "fox");
}

fn a_release_without_room_or_a_vmid_deletes_nothing(site: &Site) {
    with_a_keep(site, "elk");
    site.node.state().used.insert("ceph".to_owned(), 85);
    site.refused(&["release", "elk"], 75, "cannot be copied, as that needs about 3 GiB");
    assert_has(
        &site.ok(&["snapshot", "keep", "elk", "kept", "--check"]),
        "A release now would stop",
    );
    site.node.state().used.clear();

    site.node.state().elsewhere = vec![9901, 9902, 9903];
    site.node.state().write_vmlist();
    site.refused(&["release", "elk"], 75, "places for 0 more guests");
    assert_eq!(
        (site.guest("elk").snapshots.len(), site.run("elk", "cat file").as_str()),
        (2, "elk")
    );
    site.ok(&["release", "elk", "--delete-kept"]);
    site.node.state().elsewhere.clear();
    site.node.state().write_vmlist();
    assert_eq!(site.node.state().guests.len(), 1);
}

fn a_copy_that_failed_or_ran_is_made_again(site: &Site) {
    with_a_keep(site, "owl");
    site.node.inject("vzclone", Fault::Fails("rsync failed"));
    site.refused(&["release", "owl"], 1, "\"kept\", which you kept, could not be copied");
    assert_eq!(site.snapshot("owl", "plain")["state"], "ready");

    site.node.inject("vztemplate", Fault::Fails("rbd rename failed"));
    site.refused(&["release", "owl"], 1, "rbd rename failed");
    assert_has(&site.doctor("proxmox-templates"), "that was not finished");
    site.node
        .by_hand("POST", &format!("/nodes/{NAME}/lxc/{}/status/start", the_copy(site).vmid), &[])
        .unwrap();
    // The sweep tries again by itself.
    site.ok(&["sweep"]);
    wait_until("it is released", || site.events("owl").contains(&"released".to_owned()));
    assert!(site.events("owl").contains(&"held-copy-started".to_owned()));
    assert_forks_then_clear(site, "owl");
}

fn a_copy_that_a_restart_cut_off_is_made_again(site: &Site) {
    with_a_keep(site, "emu");
    let (gate, before) = (site.node.gate("vzclone"), site.tasks_of("vzclone"));
    let _caller = Background::start(&mut site.command(&["release", "emu"]));
    gate.until_reached();
    ["agent", "controller"].iter().for_each(|daemon| site.kill(daemon));
    site.restart_during(&gate);
    wait_until("it is released", || site.events("emu").contains(&"released".to_owned()));
    assert_eq!(site.tasks_of("vzclone"), before + 2);
    assert_forks_then_clear(site, "emu");
}

fn a_copy_from_before_lost_records_is_not_trusted(site: &Site) {
    with_a_keep(site, "gnu");
    site.node.inject("vztemplate", Fault::Dies);
    site.refused(&["release", "gnu"], 1, "could not be copied");
    site.lose_records();
    wait_until("the copy is deleted", || site.guests_tagged("held-copy").is_empty());
    assert_eq!(site.snapshot("gnu", "kept")["state"], "ready");
    site.ok(&["release", "gnu"]);
    assert_forks_then_clear(site, "gnu");
}
