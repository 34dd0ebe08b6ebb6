//! A box as a machine: its root, its services and its power.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::process::Command;

use bb_box_tests::{Call, Rig, cases, tool, wait_until};
use rustix::process::{Signal, kill_process};

use crate::inspect::{cgroup_of, disk_of, identity_of, processes_in, text};

#[test]
fn a_box_is_a_whole_machine_whose_root_is_not_the_hosts() {
    let rig = Rig::up();
    rig.acquire("one");
    cases!(rig;
        systemd_boots_with_no_failed_unit,
        a_box_takes_one_key_of_the_quota_that_all_share,
        root_is_not_the_hosts_root,
        only_the_hosts_root_can_reach_a_boxs_files,
        a_box_cannot_make_a_subvolume,
        sshd_answers_with_the_boxs_own_key,
        a_stop_shuts_services_down_and_a_start_brings_the_same_box_back,
        a_boot_sets_the_boxs_own_kernel_options_and_keeps_its_journal,
        fstab_rc_local_and_init_scripts_work_at_a_reload_and_at_a_boot,
        a_box_that_powers_itself_off_stays_off,
        a_box_that_reboots_comes_back,
        boxes_outlive_both_daemons,
        a_stopped_agent_gives_a_clear_error_and_loses_nothing,
        a_box_without_a_name_gets_one,
        up_brings_back_the_boxes_that_ran_before_the_host_went_down,
    );
}

fn systemd_boots_with_no_failed_unit(rig: &Rig) {
    rig.run("one", "systemctl is-system-running --wait || { systemctl --failed; false; }");
}

fn a_boot_sets_the_boxs_own_kernel_options_and_keeps_its_journal(rig: &Rig) {
    let is_active = "systemctl is-system-running --wait; systemctl is-active systemd-sysctl";
    assert!(!rig.succeeds("one", is_active));
    rig.run("one", "echo net.ipv4.ip_default_ttl=77 | sudo tee --append /etc/sysctl.conf");
    rig.run("one", "echo from the last boot | systemd-cat; sudo journalctl --sync");
    rig.ok(&["stop", "one"]);
    rig.ok(&["start", "one"]);
    rig.run("one", is_active);
    assert_eq!(rig.run("one", "cat /proc/sys/net/ipv4/ip_default_ttl"), "77");
    rig.run("one", "sudo journalctl | grep 'from the last boot'");
}

fn fstab_rc_local_and_init_scripts_work_at_a_reload_and_at_a_boot(rig: &Rig) {
    let units = "systemctl is-system-running --wait >/dev/null; cd /run/systemd
        ls -d generator/{mnt.mount,multi-user.target.wants/rc-local.service} generator.late/old.service";
    systemd_boots_with_no_failed_unit(rig);
    rig.run("one", "echo tmpfs /mnt tmpfs defaults 0 0 | sudo tee --append /etc/fstab");
    rig.run("one", "for file in rc.local init.d/old; do echo '#!/bin/sh' | sudo install /dev/stdin /etc/$file; done");
    rig.run("one", &format!("sudo systemctl daemon-reload; {units}"));
    rig.ok(&["stop", "one"]);
    rig.ok(&["start", "one"]);
    rig.run("one", &format!("{units} && mountpoint /mnt"));
}

fn a_box_takes_one_key_of_the_quota_that_all_share(rig: &Rig) {
    let map = rig.run("one", "cat /proc/self/uid_map");
    let root = format!("{}:", map.split_whitespace().nth(1).unwrap());
    wait_until("its root holds one key", || {
        let users = fs::read_to_string("/proc/key-users").unwrap();
        let own = users.lines().find(|line| line.trim_start().starts_with(&root)).unwrap();
        own.split_whitespace().nth(3).unwrap().starts_with("1/")
    });
}

fn root_is_not_the_hosts_root(rig: &Rig) {
    let map = rig.run("one", "cat /proc/self/uid_map");
    let map: Vec<u32> = map.split_whitespace().map(|id| id.parse().unwrap()).collect();
    assert!(matches!(map[..], [0, (65536..), (65536..)]), "{map:?}");

    rig.run("one", "touch mine; sudo touch roots");
    let home = disk_of(rig, "one").join("home/box");
    assert_eq!(
        ["mine", "roots"].map(|file| fs::metadata(home.join(file)).unwrap().uid()),
        [1000, 0]
    );
    assert_eq!(rig.run("one", "stat -c %U mine roots /etc/passwd"), "box\nroot\nroot");

    // Each asks only for access, so nothing would change if it were granted.
    for path in
        ["/proc/sys/vm/swappiness", "/proc/sys/kernel/core_pattern", "/run/bb-box/bb-box-guest"]
    {
        assert_eq!(rig.run("one", &format!("ls {path}; ! sudo test -w {path}")), path);
    }
    let device = rig.call(&["run", "one", "sudo mknod /tmp/null c 1 3"]);
    assert!(device.stderr.contains("not permitted"), "{device:#?}");
}

fn only_the_hosts_root_can_reach_a_boxs_files(rig: &Rig) {
    let in_pool = disk_of(rig, "one").join("etc/passwd").display().to_string();
    for path in [in_pool.replace("private/pool/boxes", "disks"), in_pool] {
        assert!(fs::read_to_string(&path).unwrap().contains("box:"));
        let as_user = ["--reuid=1000", "--regid=1000", "--clear-groups", "cat", &path];
        let read = Call::of(Command::new("setpriv").args(as_user).env("LC_ALL", "C"));
        assert!(read.stderr.contains("Permission denied"), "{read:#?}");
    }
}

fn a_box_cannot_make_a_subvolume(rig: &Rig) {
    let ioctl = |request: &str, name_at: usize| {
        let script = format!(
            r#"open F, "<", "/var/tmp"; $a = pack "x{name_at} a4096", "nested"; print ioctl(F, {request}, $a) ? "done" : $!"#
        );
        rig.ok(&["run", "one", "--", "sudo", "perl", "-e", &script])
    };
    // The filesystem's own facts, to show that it is btrfs and takes ioctls.
    assert_eq!(ioctl("0x8400941f", 1024), "done");
    for (request, name_at) in
        [("0x5000940e", 8), ("0x50009418", 56), ("0x50009401", 8), ("0x50009417", 56)]
    {
        assert_eq!(ioctl(request, name_at), "Inappropriate ioctl for device", "{request}");
    }
    rig.run(
        "one",
        "echo 'v /var/tmp/asked' | sudo systemd-tmpfiles --create - && test -d /var/tmp/asked",
    );
    let subvolumes = tool(&format!("btrfs subvolume list {}", rig.pool().display()));
    assert!(subvolumes.lines().count() == 2 && !subvolumes.contains("/root/"), "{subvolumes}");
}

fn sshd_answers_with_the_boxs_own_key(rig: &Rig) {
    let login = "set -e; ssh-keygen -q -t ed25519 -N '' -f ~/.ssh/id_ed25519; cd ~/.ssh; cp id_ed25519.pub authorized_keys
        echo \"localhost $(cat /etc/ssh/ssh_host_ed25519_key.pub)\" >known_hosts
        until ss -Hltn 'sport = 22' | grep -q .; do sleep 0.05; done; systemctl is-system-running --wait >/dev/null
        ssh -o BatchMode=yes -o StrictHostKeyChecking=yes localhost hostname";
    assert_eq!(rig.run("one", login), "one");
}

fn a_stop_shuts_services_down_and_a_start_brings_the_same_box_back(rig: &Rig) {
    let identity = identity_of(rig, "one");
    rig.run("one", "sudo systemd-run --property 'ExecStop=touch /shut-down' sleep infinity");
    for _ in 0..2 {
        rig.ok(&["stop", "one"]);
        assert_eq!(rig.state_of("one"), "stopped");
    }
    rig.refused(&["run", "one", "true"], 125, "stopped");
    rig.ok(&["start", "one"]);
    rig.run("one", "test -e /shut-down && touch /dev/shm/this-boot");
    rig.ok(&["start", "one"]);
    rig.run("one", "test -e /dev/shm/this-boot");
    assert_eq!(identity_of(rig, "one"), identity);
}

fn a_box_that_powers_itself_off_stays_off(rig: &Rig) {
    for command in ["sudo poweroff", "sudo halt"] {
        rig.call(&["run", "one", command]);
        wait_until(&format!("{command} has stopped it"), || rig.state_of("one") == "stopped");
        rig.ok(&["down"]);
        rig.ok(&["up"]);
        assert_eq!(rig.state_of("one"), "stopped");
        rig.ok(&["start", "one"]);
    }
}

fn a_box_that_reboots_comes_back(rig: &Rig) {
    let identity = identity_of(rig, "one");
    rig.call(&["run", "one", "touch /dev/shm/this-boot before-reboot; sudo reboot"]);
    let is_new_boot = ["run", "one", "test -e before-reboot -a ! -e /dev/shm/this-boot"];
    wait_until("it has booted again", || rig.call(&is_new_boot).status == 0);
    assert_eq!(identity_of(rig, "one"), identity);
}

fn boxes_outlive_both_daemons(rig: &Rig) {
    let pid = rig.run("one", "sleep infinity & echo $!");
    let ends: [&dyn Fn(); 3] =
        [&|| drop(rig.ok(&["down"])), &|| rig.kill("agent"), &|| rig.kill("controller")];
    for end in ends {
        end();
        rig.ok(&["up"]);
        assert_eq!(rig.run("one", &format!("cat /proc/{pid}/comm")), "sleep");
    }
    // The agent that found the box again can also end it.
    rig.ok(&["stop", "one"]);
    rig.ok(&["start", "one"]);
}

fn a_stopped_agent_gives_a_clear_error_and_loses_nothing(rig: &Rig) {
    rig.take("one", "before");
    rig.kill("agent");
    wait_until("the host is offline", || rig.json(&["list"])[0]["hostOnline"] == false);
    rig.refused(&["snapshot", "take", "one"], 75, "agent");
    rig.refused(&["snapshot", "restore", "one", "before", "--replace"], 75, "agent");
    rig.refused(&["run", "one", "true"], 125, "agent");
    rig.ok(&["up"]);
    assert_eq!(rig.column(&["snapshot", "list", "one"], "name"), ["before"]);
    assert_eq!(rig.state_of("one"), "ready");
}

fn a_box_without_a_name_gets_one(rig: &Rig) {
    let name = text(&rig.json(&["acquire"])["name"]);
    assert_eq!(name.split('-').count(), 2, "{name}");
    assert_eq!(rig.run(&name, "hostname"), name);
    assert!(
        identity_of(rig, &name).iter().zip(identity_of(rig, "one")).all(|(new, old)| *new != old)
    );
}

/// Takes away all that a reboot would: processes, mounts, the slot and the firewall.
fn up_brings_back_the_boxes_that_ran_before_the_host_went_down(rig: &Rig) {
    let mut others = rig.column(&["list"], "name");
    others.retain(|name| name != "one");
    rig.ok(&["stop", &others[0]]);
    rig.run("one", "echo kept >file; systemctl is-system-running --wait");
    let machine_id = rig.run("one", "cat /etc/machine-id");
    let cgroup = cgroup_of(rig, "one");
    let install = rig.install_id();

    rig.kill("controller");
    rig.kill("agent");
    let folder = format!("/run/bb-box/{install}");
    for pid in processes_in(&cgroup) {
        kill_process(pid, Signal::KILL).ok();
    }
    wait_until("the box has ended", || processes_in(&cgroup).is_empty());
    tool(&format!("umount --lazy {folder}"));
    tool(&format!("find /run/bb-box/slots -lname {install} -delete"));
    tool("nft flush ruleset");
    let pool_file = rig.home().join("agent/pool.btrfs");
    let devices = format!("losetup --associated {}", pool_file.display());
    fs::remove_dir(folder).unwrap();
    wait_until("the pool is closed", || tool(&devices).is_empty());

    rig.ok(&["up"]);
    assert_eq!(rig.run("one", "cat file /etc/machine-id"), format!("kept\n{machine_id}"));
    assert_eq!(rig.state_of(&others[0]), "stopped");
    assert!(tool("nft list tables").contains(&install));
    rig.restore("one", "before");
}
