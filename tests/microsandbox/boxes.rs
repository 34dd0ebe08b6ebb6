//! Boxes in microVMs, through the CLI.

use std::fs;
use std::ops::Deref;
use std::os::unix::fs::PermissionsExt;

use bb_box_tests::{Background, Rig, cases, wait_until};
use serde_json::{Value, json};

use crate::msb::Msb;

struct Host {
    /// First, so that its purge still finds `msb`.
    rig: Rig,
    msb: Msb,
}

impl Deref for Host {
    type Target = Rig;

    fn deref(&self) -> &Rig {
        &self.rig
    }
}

impl Host {
    /// The real store's record of the box's only microVM.
    #[track_caller]
    fn sandbox(&self, name: &str) -> Value {
        let id = self.json(&["status", name])["id"].take();
        let mut names = self.msb.names(&["list"]);
        names.retain(|name| name.contains(id.as_str().unwrap()));
        assert_eq!(names.len(), 1, "{names:?}");
        self.msb.json(&["inspect", &names[0]])
    }

    fn last_restore(&self) -> String {
        self.msb.log().lines().rfind(|line| line.contains("snapshot restore")).unwrap().to_owned()
    }
}

#[test]
fn boxes_live_in_microvms() {
    let Some(msb) = Msb::new("0.7.11") else { return };
    let rig = Rig::unstarted();
    rig.ok(&["up", "--no-local"]);
    let fields: Vec<_> =
        msb.fields().iter().map(|(name, text)| format!("--field={name}={text}")).collect();
    rig.ok(&[vec!["backend", "add", "microsandbox"], fields.iter().map(String::as_str).collect()]
        .concat());
    rig.ok(&["kind", "set", "linux", "--cores", "1", "--memory-gib", "0.5", "--disk-gib", "1"]);
    rig.ok(&["option", "set", "general.snapshots.roomPercent=90"]);
    cases!(Host { rig, msb };
        bad_settings_and_other_versions_are_refused_before_the_store_is_opened,
        any_member_of_a_chain_can_be_deleted_first,
        a_restore_gives_back_all_that_msb_drops,
        memory_restores_at_its_own_size_and_never_enters_a_fork,
        a_failed_or_cut_off_restore_leaves_one_microvm,
        a_keep_is_a_file_that_outlives_the_box_and_the_database,
        a_box_with_docker_data_on_the_host_takes_none,
        a_purge_leaves_only_what_is_not_ours,
    );
}

fn bad_settings_and_other_versions_are_refused_before_the_store_is_opened(host: &Host) {
    let newer = host.msb.path("newer");
    fs::write(&newer, "#!/bin/sh\necho \"$*\" >>\"$0.log\"; echo msb 0.7.13\n").unwrap();
    fs::set_permissions(&newer, fs::Permissions::from_mode(0o755)).unwrap();
    let program = format!("--field=program={}", host.msb.path("msb"));
    for (field, words) in [
        (format!("program={newer}"), "msb 0.7.13"),
        ("network=everything".to_owned(), "something unknown"),
        (format!("home={}", host.msb.path(&"long".repeat(9))), "up to 51 bytes"),
    ] {
        let added = host.call(&[
            "backend",
            "add",
            "microsandbox",
            "--id=microsandbox:bad",
            &program,
            "--field",
            &field,
        ]);
        assert!(added.status == 2 && added.stderr.contains(words), "{added:#?}");
        host.ok(&["backend", "remove", "microsandbox:bad", "--yes"]);
    }

    // An upgrade under a running agent.
    fs::rename(host.msb.path("msb"), host.msb.path("set-aside")).unwrap();
    std::os::unix::fs::symlink(&newer, host.msb.path("msb")).unwrap();
    let doctor = host.call(&["doctor"]);
    host.call(&["sweep"]);
    fs::rename(host.msb.path("set-aside"), host.msb.path("msb")).unwrap();
    assert!(doctor.status == 1 && doctor.stdout.contains("0.7.7 or 0.7.11"), "{doctor:#?}");
    let asked = ["newer.log", "msb.log"]
        .map(|log| fs::read_to_string(host.msb.path(log)).unwrap())
        .concat();
    assert!(asked.lines().all(|line| line == "--version"), "{asked}");
    host.ok(&["sweep"]);

    // The real program's own check is passed on. This one also gets the default home.
    let real = format!("--field=program={}", host.msb.path("real"));
    let boots = host.msb.call("real", &["doctor"]).status == 0;
    let added = host.call(&["backend", "add", "microsandbox", "--id=microsandbox:real", &real]);
    assert_eq!(added.stderr.contains("msb finds a fault"), !boots, "{added:#?}");
}

fn any_member_of_a_chain_can_be_deleted_first(host: &Host) {
    host.json(&["acquire", "--name", "fox", "--on", "microsandbox"]);
    let [_, _, third, _] = ["a", "b", "c", "d"].map(|name| {
        host.run("fox", &format!("echo {name} >file"));
        host.take("fox", name)
    });
    let listed = host.ok(&["snapshot", "list"]);
    assert!(listed.lines().last().unwrap().ends_with("after \"c\""), "{listed}");

    for name in ["d", "a", "b"] {
        host.ok(&["snapshot", "delete", "fox", name]);
    }

    assert_eq!(host.msb.names(&["snapshot", "list"]), [third["id"].as_str().unwrap()]);
    let stored = &host.msb.json(&["snapshot", "list"])[0];
    let folder = stored["artifact_path"].as_str().unwrap();
    assert_eq!(host.msb.call("real", &["snapshot", "verify", folder]).status, 0);
    assert!(
        fs::read_to_string(format!("{folder}/snapshot.json")).unwrap().contains("/var/lib/docker")
    );
}

fn a_restore_gives_back_all_that_msb_drops(host: &Host) {
    host.refused(&["resize", "fox", "--memory-gib", "1"], 1, "only while it is stopped");
    host.ok(&["stop", "fox"]);
    host.ok(&["resize", "fox", "--memory-gib", "1", "--disk-gib", "2"]);
    host.refused(&["resize", "fox", "--disk-gib", "1"], 1, "can only grow");
    host.ok(&["start", "fox"]);
    let before = host.sandbox("fox");

    let restored = host.restore("fox", "c");

    let after = host.sandbox("fox");
    assert_ne!(after["name"], before["name"]);
    for part in ["/env", "/resources/memory_mib", "/network/policy"] {
        assert_eq!(after["config"].pointer(part).unwrap(), before["config"].pointer(part).unwrap());
    }
    assert_eq!(after["config"]["network"]["policy"]["default_egress"], "deny");
    assert_eq!(restored["box"]["size"], json!({ "cores": 1, "memoryMib": 1024, "diskGib": 1 }));
    assert_eq!(restored["undo"]["notForkSafe"], json!(null));
    assert_eq!(host.run("fox", "cat file; stat -fc %T /run; uname -n"), "c\ntmpfs\nfox");
}

fn memory_restores_at_its_own_size_and_never_enters_a_fork(host: &Host) {
    assert_eq!(
        host.json(&["snapshot", "take", "fox", "--name", "awake", "--memory"])["memory"],
        true
    );
    host.ok(&["stop", "fox"]);
    host.refused(&["snapshot", "take", "fox", "--memory"], 1, "not running");
    host.ok(&["resize", "fox", "--memory-gib", "0.5"]);

    assert_eq!(host.restore("fox", "awake")["box"]["size"]["memoryMib"], 1024);
    assert!(!host.last_restore().contains("--disk-only"));

    host.fork("fox", "awake", "cub");
    assert!(host.last_restore().contains("--disk-only"));
    assert_eq!(host.run("cub", "cat file; bb-box-identity status | grep ^boot"), "c\nboot=reset");
    host.ok(&["release", "cub"]);
}

fn a_failed_or_cut_off_restore_leaves_one_microvm(host: &Host) {
    host.run("fox", "echo later >file");
    let old = host.sandbox("fox")["name"].take();
    host.msb.fault("snapshot restore", "fail");
    host.refused(
        &["snapshot", "restore", "fox", "c", "--replace", "--no-undo"],
        1,
        "failed to start",
    );
    assert_eq!(
        (host.sandbox("fox")["name"].take(), host.run("fox", "cat file")),
        (old, "later".to_owned())
    );

    for command in ["snapshot restore", "modify"] {
        host.run("fox", "echo later >file");
        host.msb.fault(command, host.pid_of("agent").unwrap().as_raw_nonzero());
        let restore =
            ["snapshot", "restore", "fox", "c", "--replace", "--no-undo", "--request", command];
        let _first = Background::start(&mut host.command(&restore));
        wait_until("the agent has died", || host.pid_of("agent").is_none());
        host.ok(&["up"]);
        wait_until("the restore has ended", || host.call(&restore).status == 0);
        assert_eq!(
            (host.run("fox", "cat file"), host.msb.names(&["list"]).len()),
            ("c".to_owned(), 1)
        );
    }
}

fn a_keep_is_a_file_that_outlives_the_box_and_the_database(host: &Host) {
    let kept = host.json(&["snapshot", "keep", "fox", "c"]);
    let id = kept["id"].as_str().unwrap();
    let file = fs::read_to_string(host.msb.path(&format!("home/kept/{id}.json"))).unwrap();
    assert!(file.contains(kept["keptUntil"].as_str().unwrap()));
    host.ok(&["release", "fox"]);
    assert_eq!(
        (host.msb.names(&["list"]), host.msb.names(&["snapshot", "list"])),
        (vec![], vec![id.to_owned()])
    );

    host.ok(&["down"]);
    fs::remove_file(host.home().join("snapshots.db")).unwrap();
    host.ok(&["up"]);

    assert_eq!(host.json(&["snapshot", "list", "--all"])[0]["keptUntil"], kept["keptUntil"]);
    host.fork("fox", "c", "heir");
    assert_eq!(host.run("heir", "cat file"), "c");
}

fn a_box_with_docker_data_on_the_host_takes_none(host: &Host) {
    let sandbox = host.sandbox("heir");
    let (name, disk) = (sandbox["name"].as_str().unwrap(), host.msb.path("docker.raw"));
    fs::File::create(&disk).unwrap().set_len(16 << 20).unwrap();
    let label = format!(
        "--label=bb-box.label={}",
        sandbox["config"]["labels"]["bb-box.label"].as_str().unwrap()
    );
    let image = sandbox["config"]["image"]["Oci"]["reference"].as_str().unwrap();
    host.msb.call("msb", &["remove", name]);
    for name in [name, "somebody-else"] {
        let flags = [
            &format!("--name={name}"),
            &format!("--mount-disk={disk}:/var/lib/docker"),
            "--root-disk=256M",
        ];
        let made = host
            .msb
            .call("msb", &[&["create", image, "--pull=never", &label], &flags[..]].concat());
        assert_eq!(made.status, 0, "{made:#?}");
    }
    host.refused(&["snapshot", "take", "heir"], 1, "keeps its Docker data in a file of the host's");
}

fn a_purge_leaves_only_what_is_not_ours(host: &Host) {
    let doctor: Value = serde_json::from_str(&host.call(&["doctor", "--json"]).stdout).unwrap();
    let own = doctor
        .as_array()
        .unwrap()
        .iter()
        .filter_map(|finding| finding["detail"].as_str()?.split_once(", in "));
    let homes: Vec<_> = own.map(|(_, home)| home.trim_end_matches('.').to_owned()).collect();
    assert_eq!(homes.len(), 2, "{doctor:#}");

    host.ok(&["down", "--purge", "--yes", "--delete-kept"]);

    assert_eq!(host.msb.names(&["list"]), ["somebody-else"]);
    assert_eq!(host.msb.names(&["snapshot", "list"]), [""; 0]);
    let left: Vec<_> = homes.into_iter().filter(|home| fs::exists(home).unwrap()).collect();
    assert_eq!(left, [host.msb.path("home")]);
}
