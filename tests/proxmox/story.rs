//! Whole stories, through the real CLI, controller and agent.

use bb_box_tests::{Call, Host, cases, wait_until};

use crate::site::{LXC, QEMU, Site, assert_has, on_node};
use crate::stand_in::{Disks, Fault, Guest};

#[test]
fn containers() {
    cases!(Site::with(LXC, &[]);
        the_node_is_prepared_once_and_the_doctor_checks_it,
        a_box_is_saved_restored_and_forked,
        guests_of_others_are_left_alone,
        a_rollback_by_hand_is_logged_and_mended,
        an_image_is_baked_beside_the_template,
        a_warm_guest_saves_the_clone,
    );
}

fn the_node_is_prepared_once_and_the_doctor_checks_it(site: &Site) {
    let [template] = &site.guests_tagged("template")[..] else { panic!("not one template") };
    assert_eq!((template.get("unprivileged"), template.get("template")), (Some("1"), Some("1")));
    assert!(!site.node.folder(template, None).join("etc/ssh/ssh_host_rsa_key").exists());

    let secrets = site.node.state().access.tokens.clone();
    let again = Call::of(&mut site.prepare_command(LXC, &[]));
    assert_eq!((again.status, site.tasks_of("vzcreate")), (0, 1), "{again:?}");
    assert_eq!(site.node.state().access.tokens, secrets);
    let shown =
        [again.stderr, site.ok(&["config", "show"]), site.ok(&["backend", "list"])].concat();
    assert!(secrets.values().all(|secret| !shown.contains(secret)));
    for (field, words) in [
        ("colour=red", "no field"),
        ("reserve-disk-gib=1", "bb-box backend set"),
        ("bridge=a b", "not a name"),
        ("subnet=10.200.0.0/28", "each have an address"),
        ("storage=none", "no storage"),
    ] {
        assert_has(&Call::of(&mut site.prepare_command(LXC, &[field])).stderr, words);
    }

    let checks = site.doctor("proxmox-");
    assert!(
        checks.lines().count() >= 7 && checks.lines().all(|line| line.starts_with("\"ok\"")),
        "{checks}"
    );
    site.node
        .state()
        .access
        .roles
        .get_mut("BBBoxGuests")
        .unwrap()
        .retain(|name| name != "VM.Snapshot");
    assert_has(&site.doctor("proxmox-rights"), "lacks VM.Snapshot on /pool/bbbox");
    Call::ok(&mut site.prepare_command(LXC, &[]));
    assert_has(&site.doctor("proxmox-rights"), "\"ok\"");
}

fn an_image_is_baked_beside_the_template(site: &Site) {
    let template = || site.guests_tagged("template").iter().map(|it| it.vmid).collect::<Vec<_>>();
    let before = template();
    site.bake_an_image(LXC, "linux");
    assert_eq!(template(), before);
}

fn a_box_is_saved_restored_and_forked(site: &Site) {
    let id = site.new_box(LXC, "fox")["id"].as_str().unwrap().to_owned();
    let guest = site.guest("fox");
    assert_eq!(
        (guest.vmid, site.address_of("fox").as_str(), guest.get("onboot")),
        (9900, "10.200.0.10", Some("1"))
    );
    assert_has(&guest.config["tags"], &format!("bb-box;box.{id};created."));
    assert_has(&guest.config["tags"], ";kind.linux;template.9999;thread.operator");
    site.run("fox", "echo one >file");
    let snapshot = site.take("fox", "clean");
    site.ok(&["snapshot", "note", "fox", "clean", "50% é; a=b\n```\n<b>"]);
    let described = site.guest("fox").snapshots[&on_node(&snapshot)]["description"].clone();
    assert_has(
        &described,
        &format!("box {id} snapshot {} reset 10\n", snapshot["id"].as_str().unwrap()),
    );

    site.run("fox", "echo two >file");
    site.ok(&["resize", "fox", "--memory-gib", "1", "--disk-gib", "12"]);
    site.refused(&["resize", "fox", "--disk-gib", "9"], 1, "cannot make a disk smaller");
    site.node
        .state()
        .edit(9900, |guest| guest.config.get_mut("description").unwrap().push_str("My own note\n"));
    site.restore("fox", "clean");
    assert_eq!(site.run("fox", "cat file"), "one");
    assert_eq!(
        site.json(&["status", "fox"])["size"],
        serde_json::json!({ "cores": 1, "memoryMib": 512, "diskGib": 8 })
    );
    let guest = site.guest("fox");
    assert!(
        guest.get("onboot") == Some("1") && guest.config["description"].ends_with("My own note\n"),
        "{guest:?}"
    );

    site.node.state().changes.clear();
    site.fork("fox", "clean", "cub");
    let (fork, changes) = (site.guest("cub"), site.node.state().changes.clone());
    assert_eq!((changes[0].get("full"), changes[1].get("onboot")), (Some("0"), Some("0")));
    assert!(
        ["link_down=1", "ip=10.200.0.11/24"]
            .iter()
            .all(|part| changes[1].get("net0").unwrap().contains(part))
    );
    assert_eq!(
        changes.iter().position(|change| change.get("onboot") == Some("1")),
        Some(changes.len() - 1)
    );
    assert_ne!(fork.mac(), guest.mac());
    assert_ne!(site.run("cub", "cat /etc/machine-id"), site.run("fox", "cat /etc/machine-id"));

    site.lose_records();
    assert_eq!(site.snapshot("fox", "clean")["note"], "50% é; a=b\n```\n<b>");
    let undo = site
        .json(&["snapshot", "list", "fox"])
        .as_array()
        .unwrap()
        .iter()
        .find(|row| row["undo"] == true)
        .cloned()
        .unwrap();
    assert_eq!(undo["resetVersion"], 10);
    site.restore("fox", undo["id"].as_str().unwrap());
    assert_eq!(site.run("fox", "cat file"), "two");

    site.ok(&["stop", "fox"]);
    assert_eq!((site.guest("fox").pid, site.guest("fox").get("onboot")), (None, Some("0")));
    site.ok(&["release", "fox"]);

    // As at a restart of the node. No sweep is asked for: each task is seen in the node's log.
    for (verb, state) in [("stop", "stopped"), ("start", "ready")] {
        site.node.by_hand("POST", &format!("{}/status/{verb}", site.path_of("cub")), &[]).unwrap();
        wait_until(state, || site.state_of("cub") == state);
    }
    wait_until("it is admitted again", || site.events("cub").contains(&"started".to_owned()));
    assert_eq!(site.run("cub", "cat file"), "one");
    site.ok(&["release", "cub"]);
    assert_eq!(site.node.state().guests.len(), 1);
}

fn guests_of_others_are_left_alone(site: &Site) {
    site.new_box(LXC, "owl");
    let (original, path) = (site.guest("owl"), site.path_of("owl"));
    site.node
        .by_hand("POST", &format!("{path}/clone"), &[("newid", "9901"), ("full", "0")])
        .unwrap();
    let description = original.config["description"]
        .replace(&site.install_id(), "inaaaaaaaaaaaa")
        .replace("vmid 9900", "vmid 9902");
    let mut foreign = Guest { vmid: 9902, pid: None, ..original };
    foreign.set("description", description);
    site.node.state().save(foreign);
    site.node.state().elsewhere.push(9903);
    site.node.state().write_vmlist();
    let theirs = || [9901, 9902].map(|vmid| site.node.state().guests[&vmid].file_text());
    let before = theirs();

    site.new_box(LXC, "elk");
    assert_eq!(site.guest("elk").vmid, 9904);
    site.ok(&["sweep"]);
    assert_eq!(site.column(&["list"], "name").len(), 2);
    ["owl", "elk"].iter().for_each(|name| drop(site.ok(&["release", name])));
    assert_eq!(theirs(), before);
    let by_hand = site.node.state().guests[&9901].clone();
    site.node.remove_guest(&by_hand);
    site.node.state().remove(9902);
}

fn a_rollback_by_hand_is_logged_and_mended(site: &Site) {
    site.new_box(LXC, "emu");
    let rollback =
        format!("{}/snapshot/{}/rollback", site.path_of("emu"), on_node(&site.take("emu", "old")));
    let logged = |event: &str| site.events("emu").iter().filter(|own| *own == event).count();
    site.ok(&["resize", "emu", "--memory-gib", "1"]);

    let gate = site.node.gate("vzrollback");
    site.node.as_root("POST", &rollback, &[("start", "1")]).unwrap();
    gate.until_reached();
    site.ok(&["sweep"]);
    assert_eq!((logged("outside-rollback-running"), site.state_of("emu").as_str()), (1, "ready"));
    gate.open();
    // No sweep is asked for: the end of the task is seen in the node's log.
    wait_until("it is admitted again", || {
        logged("outside-rollback") == 1 && logged("started") == 1
    });
    assert_eq!(site.json(&["status", "emu"])["size"]["memoryMib"], 512);
    assert_eq!(site.run("emu", "printf $BB_BOX_NAME"), "emu");

    // It is on the second page of the node's tasks before anyone looks.
    site.ok(&["down"]);
    site.node.by_hand("POST", &rollback, &[]).unwrap();
    for _ in 0..230 {
        let mut state = site.node.state();
        let task = state.begin_task("vzrollback", "100", "root@pam");
        state.end_task(task, "OK".to_owned());
    }
    site.restart();
    site.ok(&["sweep"]);
    assert_eq!((logged("outside-rollback"), site.state_of("emu").as_str()), (2, "stopped"));
    assert_eq!(site.guest("emu").get("onboot"), Some("0"));

    site.node.by_hand("POST", &rollback.replace("/bbsn", "/none"), &[]).unwrap_err();
    site.ok(&["sweep"]);
    assert_eq!((logged("outside-rollback-failed"), logged("outside-rollback")), (1, 2));

    // The next guest with this VMID has no such past.
    site.ok(&["release", "emu"]);
    site.new_box(LXC, "gnu");
    site.ok(&["sweep"]);
    assert_eq!(site.events("gnu"), ["acquired"]);
    site.ok(&["release", "gnu"]);
}

fn a_warm_guest_saves_the_clone(site: &Site) {
    Call::ok(&mut site.prepare_command(LXC, &["warm=1"]));
    wait_until("one is warm", || site.guests_tagged("warm").len() == 1);
    let (warm, gate) = (site.guests_tagged("warm")[0].vmid, site.node.gate("vzclone"));
    site.new_box(LXC, "yak");
    assert_eq!(site.guest("yak").vmid, warm);
    gate.open();
    wait_until("another is warm", || site.guests_tagged("warm").len() == 1);
    Call::ok(&mut site.prepare_command(LXC, &["warm=0"]));
    wait_until("it is gone", || site.guests_tagged("warm").is_empty());
    site.ok(&["release", "yak"]);
}

/// The node is a host that has joined, as it is where the controller runs elsewhere.
#[test]
fn vms() {
    let site = Site::unprepared(Disks::Folders);
    let host = Host::joined(&site, "pve", &["--no-local"]);
    Call::ok(
        site.prepare_command(QEMU, &[])
            .env("BB_BOX_HOME", host.home())
            .args(["--image", "/etc/passwd"]),
    );
    site.until_open(QEMU);
    cases!(&site; a_vm_is_suspended_restored_and_resized, memory_needs_room_where_proxmox_puts_it, a_failed_flush_at_a_stop_is_remembered);
    Call::ok(&mut host.command(&["uninstall", "--purge", "--yes", "--delete-kept"]));
    assert!(site.node.state().guests.is_empty(), "a purge leaves no guest");
}

fn a_vm_is_suspended_restored_and_resized(site: &Site) {
    site.new_box(QEMU, "ox");
    assert_eq!(site.address_of("ox"), "10.200.0.110");
    site.run("ox", "echo \"it's one\" >file");
    site.take("ox", "clean");
    site.run("ox", "echo two >file");
    site.refused(&["resize", "ox", "--memory-gib", "1"], 1, "only while it is stopped");

    site.ok(&["stop", "ox"]);
    assert_eq!(site.guest("ox").get("lock"), Some("suspended"));
    site.refused(&["snapshot", "take", "ox"], 1, "suspended to disk");
    site.restore("ox", "clean");
    assert_eq!(site.run("ox", "cat file"), "it's one");

    site.ok(&["snapshot", "keep", "ox", "clean"]);
    site.ok(&["stop", "ox"]);
    site.ok(&["resize", "ox", "--memory-gib", "1"]);
    site.ok(&["start", "ox"]);
    assert_eq!(site.guest("ox").get("memory"), Some("1024"));

    // Proxmox sets a VM's flag before it converts the disk, so the flag alone is no held copy.
    site.ok(&["stop", "ox"]);
    site.node.inject("qmtemplate", Fault::Dies);
    site.refused(&["release", "ox"], 1, "could not be copied");
    site.ok(&["release", "ox"]);
    let [copy] = &site.guests_tagged("held-copy")[..] else { panic!("not one copy") };
    assert_has(&copy.config["scsi0"], "base-");
    site.fork("ox", "clean", "calf");
    assert_eq!(site.run("calf", "cat file"), "it's one");
    site.ok(&["release", "calf"]);
}

fn memory_needs_room_where_proxmox_puts_it(site: &Site) {
    site.new_box(QEMU, "ram");
    let (vmid, take) = (site.guest("ram").vmid, ["snapshot", "take", "ram", "--memory"]);
    site.node.state().edit(vmid, |guest| guest.set("memory", 10 << 10));
    // 840 GiB, twice 10 GiB and 500 MiB are past 85%. The memory alone would not be.
    site.node.state().used.insert("local-lvm".to_owned(), 84);
    site.refused(&take, 75, "would be 87% full");
    assert_has(&site.refused(&["stop", "ram"], 75, "would be 87% full").stderr, "sudo poweroff");
    assert!(site.guest("ram").pid.is_some() && site.state_of("ram") == "ready");

    site.node.state().edit(vmid, |guest| guest.set("vmstatestorage", "ceph"));
    site.refused(&take, 1, "the room for the memory of ram is not known");
    let token = site.node.state().access.tokens.keys().next().unwrap().clone();
    let grant = [
        "acl",
        "modify",
        "/storage/ceph",
        "--roles",
        "BBBoxStorage",
        "--users",
        "bb-box@pve",
        "--tokens",
        &token,
    ];
    site.node.state().access.pveum(&grant).unwrap();
    site.node.state().used.insert("ceph".to_owned(), 84);
    site.refused(&take, 75, "needs 20.5 GiB elsewhere");
    site.refused(&["stop", "ram"], 75, "needs 20.5 GiB elsewhere");
    site.node.state().used.remove("ceph");
    let snapshot = site.json(&take);
    assert!(site.guest("ram").snapshots[&on_node(&snapshot)].contains_key("vmstate"));
    site.ok(&["stop", "ram"]);
    site.ok(&["release", "ram"]);
    site.node.state().used.clear();
}

fn a_failed_flush_at_a_stop_is_remembered(site: &Site) {
    site.new_box(QEMU, "elk");
    site.take("elk", "clean");
    std::fs::remove_file(
        site.node.folder(&site.guest("elk"), None).join("root/.ssh/authorized_keys"),
    )
    .unwrap();
    site.ok(&["stop", "elk"]);
    let restore = ["snapshot", "restore", "elk", "clean", "--replace"];
    site.refused(&restore, 1, "could not be flushed: at its stop");
    let restored = site.json(&[&restore[..], &["--unflushed"]].concat());
    assert_has(restored["undo"]["unflushed"].as_str().unwrap(), "at its stop");
    site.ok(&["release", "elk"]);
}
