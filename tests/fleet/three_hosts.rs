//! Three hosts with real boxes, each in a network namespace with one link to the controller's.

use std::collections::BTreeMap;
use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::unix::fs::PermissionsExt;
use std::process::Stdio;

use bb_box_protocol::model::OperationId;
use bb_box_tests::{Background, Call, Host, Namespace, Rig, cases, test_image, tool, wait_until};
use serde_json::Value;

use crate::{controller_alone, doctor, finding, read_stored};

const NAMES: [&str; 3] = ["ash", "elm", "oak"];

struct Fleet {
    hosts: [(Host, Namespace); 3],
    rig: Rig,
}

#[test]
fn hosts_come_and_go_without_loss() {
    cases!(Fleet::up();
        boxes_spread_or_go_where_they_are_told,
        the_doctor_and_the_metrics_cover_each_host,
        the_cli_reaches_any_box_from_another_machine,
        work_goes_on_while_packets_are_dropped,
        a_session_outlasts_a_change_of_its_hosts_address,
        a_restore_outlasts_a_cut_link_and_a_restart_of_the_controller,
        every_command_took_effect_once,
        a_host_is_removed_only_when_empty_or_by_force,
    );
}

impl Fleet {
    fn up() -> Self {
        let rig = controller_alone();
        tool("ip address add 192.168.70.1/32 dev lo");
        rig.ok(&["host", "listen", "192.168.70.1"]);
        tool("nft add table inet faults");
        for hook in ["input", "output"] {
            tool(&format!(
                "nft add chain inet faults {hook} {{ type filter hook {hook} priority 0 ; }}"
            ));
        }
        let hosts = [0, 1, 2].map(|number| {
            let (name, subnet) = (NAMES[number], format!("192.168.{}", 71 + number));
            let (host, network) = (Host::unjoined(name), Namespace::neighbour(name, &subnet));
            let token = rig.token_for(name, &[]);
            network.inside(|| {
                host.join(&token, &["--image-archive", &test_image()]);
                host.start();
            });
            (host, network)
        });
        NAMES.iter().for_each(|name| rig.wait_for_host(name, "online"));
        Self { hosts, rig }
    }

    /// Drops the packets on a host's link that `which` picks, in both directions.
    fn drop_packets(&self, host: &str, which: &str) {
        tool(&format!("nft add rule inet faults input iifname {host} {which}counter drop"));
        tool(&format!("nft add rule inet faults output oifname {host} {which}counter drop"));
    }

    fn heal(&self) {
        tool("nft flush table inet faults");
    }

    fn host_of(&self, name: &str) -> Value {
        self.rig.json(&["status", name])["host"].take()
    }

    fn place(&self, name: &str, host: &str) {
        self.rig.ok(&["acquire", "--name", name, "--host", host, "--memory-gib", "1"]);
    }
}

fn boxes_spread_or_go_where_they_are_told(fleet: &Fleet) {
    let rig = &fleet.rig;
    // Each box is named after its host.
    std::thread::scope(|scope| {
        NAMES.map(|name| drop(scope.spawn(move || fleet.place(name, name))))
    });
    NAMES.iter().for_each(|name| assert_eq!(fleet.host_of(name), *name));
    rig.refused(&["acquire", "--host", "yew"], 1, "no host yew");

    rig.ok(&["host", "drain", "ash"]);
    rig.ok(&["host", "drain", "elm"]);
    assert_eq!(rig.acquire("placed")["host"], "oak");
    rig.refused(&["acquire", "--host", "ash"], 1, "is draining");
    rig.take("ash", "first");
    assert_eq!(rig.fork("ash", "first", "copy")["host"], "ash");
    for (name, host) in [("placed", "ash"), ("copy", "elm")] {
        rig.ok(&["release", name]);
        rig.ok(&["host", "drain", host, "--undo"]);
    }

    let reserve = "backends.local.fields.reserve-memory-mib";
    rig.ok(&["option", "set", &format!("{reserve}=16000000")]);
    rig.refused(&["acquire"], 75, "memory");
    rig.ok(&["option", "unset", reserve]);
}

fn the_doctor_and_the_metrics_cover_each_host(Fleet { rig, .. }: &Fleet) {
    let (status, findings) = doctor(rig, &[]);
    assert_eq!(status, 0, "{findings:#?}");
    let checks =
        ["agent", "version", "clock", "certificate", "unfinished-work", "snapshots", "memory"];
    for (host, id) in NAMES.iter().flat_map(|host| checks.map(|id| (host, id))) {
        let is_it = |finding: &Value| finding["host"] == *host && finding["id"] == id;
        assert!(findings.iter().any(is_it), "{host} {id}: {findings:#?}");
    }
    assert!(doctor(rig, &["--host", "elm"]).1.iter().all(|finding| finding["host"] == "elm"));
    rig.refused(&["doctor", "--host", "yew"], 1, "no host yew");

    let scraper = rig.json(&["remote", "add", "scraper", "--metrics-only"]);
    let authority = rig.scratch("ca.pem");
    fs::write(&authority, scraper["authority"].as_str().unwrap()).unwrap();
    let fetch = |path: &str, credential: &str| {
        tool(&format!(
            "curl --silent --show-error --noproxy * --cacert {} --connect-to ::192.168.70.1:7436 --oauth2-bearer {credential} https://controller.bb-box{path}",
            authority.display()
        ))
    };
    let credential = scraper["credential"].as_str().unwrap();
    let metrics = fetch("/metrics", credential);
    for line in [
        r#"bb_box_host_up{host="oak"} 1"#,
        r#"bb_box_boxes{host="elm",state="ready"} 1"#,
        r#"bb_box_snapshots{host="ash",state="ready"} 1"#,
        r#"bb_box_storage_capacity_bytes{host="elm",backend="local"} "#,
        r#"bb_box_operation_duration_seconds_count{host="ash",operation="take",outcome="done"} 1"#,
    ] {
        assert!(metrics.contains(line), "{line}: {metrics}");
    }
    assert!(fetch("/metrics", "wrong").contains("no valid credential"));
    assert!(fetch("/v1/boxes/list --data {}", credential).contains("no valid credential"));
}

fn the_cli_reaches_any_box_from_another_machine(Fleet { rig, hosts }: &Fleet) {
    let (laptop, token) = (Rig::unstarted(), rig.ok(&["remote", "add", "laptop"]));
    let network = Namespace::neighbour("laptop", "192.168.80");
    let mut session = network.inside(|| {
        tool("ip link set lo up");
        laptop.ok(&["login", &token]);
        assert_eq!(laptop.column(&["list"], "host").len(), 3);
        laptop.refused(&["up"], 1, "bb-box logout");
        fs::write(laptop.scratch("note"), "from afar").unwrap();
        laptop.ok(&["copy", "note", "oak:note"]);
        assert_eq!(laptop.run("oak", "cat note"), "from afar");

        let mut shell = Background::start(
            laptop.command(&["shell", "elm"]).stdin(Stdio::piped()).stderr(Stdio::null()),
        );
        shell.child.stdin.as_mut().unwrap().write_all(b"echo in $(hostname)\n").unwrap();
        shell.wait_for("in elm");
        let _forward = Background::start(&mut laptop.command(&["forward", "ash", "2222:22"]));
        wait_until("the box's sshd greets", || {
            let mut greeting = [0; 4];
            let read =
                TcpStream::connect("127.0.0.1:2222").and_then(|mut it| it.read(&mut greeting));
            read.is_ok() && greeting == *b"SSH-"
        });
        shell
    });
    for (_, network) in hosts {
        assert_eq!(network.inside(|| tool("ss --no-header --listening --tcp")), "");
    }

    rig.ok(&["remote", "remove", "laptop"]);
    assert_eq!(session.status(), Some(125));
    network.inside(|| laptop.refused(&["list"], 1, "no valid credential"));
    laptop.ok(&["logout"]);
}

fn work_goes_on_while_packets_are_dropped(fleet: &Fleet) {
    let rig = &fleet.rig;
    fleet.drop_packets("elm", "numgen inc mod 7 0 ");
    rig.run("elm", "echo good >file");
    rig.take("elm", "lossy");
    rig.run("elm", "echo bad >file");
    rig.restore("elm", "lossy");
    assert_eq!(rig.run("elm", "cat file"), "good");
    assert!(!tool("nft list table inet faults").contains("packets 0 "));
    fleet.heal();
    assert_eq!(rig.column(&["snapshot", "list", "elm"], "state"), ["ready"; 2]);
}

fn a_session_outlasts_a_change_of_its_hosts_address(Fleet { rig, hosts }: &Fleet) {
    let mut session = Background::start(rig.command(&["run", "ash", "cat"]).stdin(Stdio::piped()));
    let mut echo = |word: &str| {
        writeln!(session.child.stdin.as_mut().unwrap(), "{word}").unwrap();
        session.wait_for(word);
    };
    echo("before");
    hosts[0].1.inside(|| {
        tool("sysctl net.ipv4.conf.uplink.promote_secondaries=1");
        tool("ip address add 192.168.71.9/24 dev uplink");
        tool("ip address delete 192.168.71.2/24 dev uplink");
    });
    echo("after");
    assert_eq!(rig.host("ash")["address"], "192.168.71.9");
}

fn a_restore_outlasts_a_cut_link_and_a_restart_of_the_controller(fleet: &Fleet) {
    let (rig, (oak, _)) = (&fleet.rig, &fleet.hosts[2]);
    rig.run("oak", "echo good >file");
    rig.take("oak", "good");
    rig.run("oak", "echo later >file");

    // The restored box's start waits here, and each start is counted.
    let (runc, starts, open) =
        (oak.tools().join("runc"), oak.path().join("starts"), oak.path().join("open"));
    let gate = format!(
        "#!/bin/sh\necho >>{}\nuntil [ -e {} ]; do sleep 0.02; done\nPATH=${{PATH#*:}} exec runc \"$@\"\n",
        starts.display(),
        open.display()
    );
    fs::write(&runc, gate).unwrap();
    fs::set_permissions(&runc, fs::Permissions::from_mode(0o755)).unwrap();
    let restore = ["snapshot", "restore", "oak", "good", "--replace", "--request", "cut"];
    let caller = Background::start(rig.command(&restore).stderr(Stdio::null()));
    wait_until("the restore is half done", || starts.exists());
    fleet.drop_packets("oak", "");
    fs::write(open, "").unwrap();

    assert_ne!(rig.acquire("meanwhile")["host"], "oak");
    rig.take("ash", "meanwhile");
    rig.wait_for_host("oak", "offline");
    assert_eq!(rig.column(&["snapshot", "list", "oak"], "state"), ["unavailable"; 2]);
    rig.refused(&["acquire", "--host", "oak"], 75, "oak does not answer");
    for id in ["agent", "unfinished-work"] {
        assert_eq!(finding(rig, "oak", id)["status"], "fail");
    }
    rig.refused(&["host", "remove", "oak"], 1, "the box oak");

    drop(caller);
    rig.kill("controller");
    rig.ok(&["up"]);
    ["ash", "elm"].into_iter().for_each(|host| rig.wait_for_host(host, "online"));
    rig.ok(&["release", "meanwhile"]);
    rig.ok(&["sweep"]);
    assert_eq!(rig.column(&["snapshot", "list", "oak"], "state"), ["unavailable"; 2]);
    fleet.heal();
    rig.wait_for_host("oak", "online");
    wait_until("the restore has ended", || rig.call(&restore).status == 0);

    assert_eq!(rig.run("oak", "cat file"), "good");
    assert_eq!(fs::read_to_string(starts).unwrap(), "\n");
    let events = rig.column(&["log", "oak"], "event");
    assert_eq!(events.iter().filter(|event| *event == "restored").count(), 1);
    let undo = rig.column(&["snapshot", "list", "oak"], "name");
    assert_eq!(undo.len(), 2);
    rig.restore("oak", &undo[1]);
    assert_eq!(rig.run("oak", "cat file"), "later");

    let id = OperationId::from_key("cut").to_string();
    for log in [oak.log(), fs::read_to_string(rig.home().join("controller.log")).unwrap()] {
        assert!(log.lines().filter(|line| line.contains(&id)).count() > 5, "{log}");
    }
}

fn every_command_took_effect_once(Fleet { hosts, rig }: &Fleet) {
    let ids = |log: &str, verb: &str| {
        let mut counts = BTreeMap::<String, u32>::new();
        for (_, rest) in log.lines().filter_map(|line| line.split_once(verb)) {
            *counts.entry(rest[..14].to_owned()).or_default() += 1;
        }
        counts
    };
    let done = ids(&hosts.iter().map(|(host, _)| host.log()).collect::<String>(), " doing ");
    let sent = ids(&fs::read_to_string(rig.home().join("controller.log")).unwrap(), " sending ");
    assert!(done.keys().eq(sent.keys()), "{done:?} {sent:?}");
    assert!(sent.values().any(|count| *count > 1), "none was repeated: {sent:?}");
    assert!(done.values().all(|count| *count == 1), "{done:?}");
}

fn a_host_is_removed_only_when_empty_or_by_force(Fleet { rig, hosts }: &Fleet) {
    rig.wait_for_host("elm", "online");
    rig.ok(&["snapshot", "keep", "elm", "lossy"]);
    rig.refused(&["host", "remove", "elm"], 1, r#"the box elm, the kept snapshot "lossy" of elm"#);
    rig.ok(&["release", "elm"]);
    rig.refused(&["host", "remove", "elm"], 1, r#"holds the kept snapshot "lossy" of elm"#);
    assert_eq!(rig.host("elm")["draining"], false);
    let purge = hosts[1].1.inside(|| hosts[1].0.call(&["uninstall", "--purge", "--yes"]));
    assert!(purge.stderr.contains("is kept"), "{purge:#?}");
    hosts[1].1.inside(|| hosts[1].0.start());
    rig.wait_for_host("elm", "online");
    rig.ok(&["snapshot", "delete", "elm", "lossy"]);

    // A spare does not hold up a removal. It is deleted, and made again elsewhere.
    let spares = || {
        let boxes = rig.json(&["list", "--all"]);
        let spares = boxes.as_array().unwrap().iter().filter(|view| view["spare"] == true);
        spares.map(|view| format!("{} {}", view["host"], view["state"])).collect::<Vec<_>>()
    };
    for host in ["ash", "oak"] {
        rig.ok(&["host", "drain", host]);
    }
    rig.ok(&["kind", "set", "linux", "--spares", "1"]);
    wait_until("elm has a spare", || spares() == [r#""elm" "ready""#]);
    rig.ok(&["host", "drain", "ash", "--undo"]);
    rig.ok(&["host", "remove", "elm"]);
    let site = read_stored(&hosts[1].0.home().join("agent/setup.json"))["site"].take();
    let disks = fs::read_dir(format!("/run/bb-box/{}/disks", site.as_str().unwrap()));
    assert_eq!(disks.unwrap().count(), 0);
    wait_until("ash has a spare", || spares() == [r#""ash" "ready""#]);

    assert_eq!(rig.json(&["host", "remove", "oak", "--force"])["forgotten"][0], "the box oak");
    assert_eq!(rig.column(&["list"], "name"), ["ash"]);
    let members = read_stored(&rig.home().join("controller/fleet.json"));
    assert!(members["hosts"].as_object().unwrap().keys().eq(["ash", "local"]));

    let ((oak, network), token) = (&hosts[2], rig.token_for("oak", &[]));
    network.inside(|| Call::ok(&mut oak.command(&["join", &token])));
    wait_until("its box is found again", || rig.column(&["list"], "name") == ["ash", "oak"]);
    assert_eq!(rig.run("oak", "cat file"), "later");
}
