//! A standard build takes the template's place.

use bb_box_tests::{Background, Call, cases, wait_until};

use crate::site::{LXC, Site, assert_has};
use crate::stand_in::{Fault, Guest};

const VMID: u32 = 9999;
const BUILD: [&str; 4] = ["images", "build", "standard", "--pinned"];

#[test]
fn a_refresh_keeps_the_vmid() {
    let site = Site::with(LXC, &["warm=1"]);
    site.cut_off_upstreams();
    cases!(site;
        the_first_build_follows_the_first_box_and_warm_guests_follow_it,
        a_protected_template_stays,
        a_delete_that_failed_is_tried_again,
        boxes_come_from_the_build_while_there_is_no_template,
        a_refresh_outlives_the_agent,
    );
}

fn build_on_disk(site: &Site, guest: &Guest) -> Option<String> {
    let record = site.node.folder(guest, None).join("usr/share/bb-box/image.json");
    let record: serde_json::Value = serde_json::from_slice(&std::fs::read(record).ok()?).ok()?;
    record["build"].as_str().map(str::to_owned)
}

fn newest_build(site: &Site) -> String {
    site.json(&["images", "list"])[0]["record"]["build"].as_str().unwrap_or_default().to_owned()
}

/// Waits for the build's end too.
fn until_template_is_newest(site: &Site) -> String {
    wait_until("the template holds the newest build", || {
        let [template] = &site.guests_tagged("template")[..] else { return false };
        template.get("template").is_some()
            && build_on_disk(site, template) == Some(newest_build(site))
            && site.json(&["images", "list"])[0]["state"] != "building"
    });
    let template = &site.guests_tagged("template")[0];
    assert_eq!(template.vmid, VMID);
    assert_has(&template.config["description"], &newest_build(site));
    newest_build(site)
}

fn the_first_build_follows_the_first_box_and_warm_guests_follow_it(site: &Site) {
    // As if `prepare` had built it, which takes minutes.
    site.node.state().edit(VMID, |template| {
        let description = template.config["description"].replace(":true", ":false");
        template.set("description", description)
    });
    site.ok(&["sweep"]);
    site.new_box(LXC, "first");
    let build = until_template_is_newest(site);
    assert!(!site.succeeds("first", "test -e /usr/share/bb-box/image.json"));

    let warm = || site.guests_tagged("warm").pop();
    wait_until("one is warm", || warm().is_some_and(|it| build_on_disk(site, &it).is_some()));
    let waiting = warm().unwrap().vmid;
    let second = site.new_box(LXC, "second");
    assert_eq!((site.guest("second").vmid, &second["size"]["diskGib"]), (waiting, &8.into()));
    assert_has(&site.run("second", "cat /usr/share/bb-box/image.json"), &build);

    Call::ok(&mut site.prepare_command(LXC, &["warm=0"]));
    wait_until("none is warm", || warm().is_none());
    site.ok(&["release", "second"]);
}

fn a_protected_template_stays(site: &Site) {
    let old = newest_build(site);
    site.node.state().edit(VMID, |template| template.set("protection", 1));
    assert_has(&site.call(&BUILD).stderr, "did not replace the backend's own image");
    assert_eq!(build_on_disk(site, &site.guests_tagged("template")[0]), Some(old.clone()));
    assert_ne!(newest_build(site), old);
    site.node.state().edit(VMID, |template| template.set("protection", 0));
    wait_until("the old build has gone", || site.guests_tagged("held-copy").len() == 1);
}

fn a_delete_that_failed_is_tried_again(site: &Site) {
    // The build's own box is deleted first.
    site.node.inject("vzdestroy", Fault::Warns);
    site.node.inject("vzdestroy", Fault::Fails("lvremove failed"));
    assert_has(&site.call(&BUILD).stderr, "lvremove failed");
    site.ok(&["sweep"]);
    until_template_is_newest(site);
}

fn boxes_come_from_the_build_while_there_is_no_template(site: &Site) {
    // The first makes the build's held copy.
    site.node.inject("vztemplate", Fault::Warns);
    (0..50).for_each(|_| site.node.inject("vztemplate", Fault::Fails("lvrename failed")));
    assert_has(&site.call(&BUILD).stderr, "lvrename failed");
    site.new_box(LXC, "third");
    assert_has(&site.run("third", "cat /usr/share/bb-box/image.json"), &newest_build(site));
    assert_has(&site.doctor("proxmox-templates"), "has not ended");
    assert_has(&Call::of(&mut site.prepare_command(LXC, &[])).stderr, "is being refreshed");

    site.node.state().faults.clear();
    site.ok(&["sweep"]);
    until_template_is_newest(site);
    site.ok(&["release", "third"]);
}

fn a_refresh_outlives_the_agent(site: &Site) {
    let old = newest_build(site);
    // A build clones its box, its held copy and its trial box before the template.
    (0..3).for_each(|_| site.node.inject("vzclone", Fault::Warns));
    let gate = site.node.gate("vzclone");
    let _caller = Background::start(&mut site.command(&BUILD));
    gate.until_reached();
    assert!(site.node.state().guests[&VMID].get("template").is_none());
    site.kill("agent");
    site.restart_during(&gate);
    assert_ne!(until_template_is_newest(site), old);
    site.run("first", "true");
}
