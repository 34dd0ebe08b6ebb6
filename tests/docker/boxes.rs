//! Ordinary boxes on Docker, through the CLI.

use std::fs;
use std::process::Stdio;

use bb_box_tests::{Background, Call, DockerDaemon, Rig, cases, wait_until};

use crate::extras::marks_and_attributes_outlast_a_restore_an_undo_and_a_fork;
use crate::{daemon, holdings, images};

/// The rig goes first, as its purge needs the daemon.
pub struct Site {
    pub rig: Rig,
    pub daemon: DockerDaemon,
}

impl Site {
    pub fn on(daemon: DockerDaemon, fields: &[&str]) -> Self {
        Self { rig: daemon.rig(fields), daemon }
    }

    fn small() -> Self {
        Self::on(daemon(), &["linux-image=small"])
    }

    pub fn containers_of(&self, name: &str) -> Vec<String> {
        let filter = format!(
            "--filter=name=^bb-box-{}",
            self.rig.json(&["status", name])["id"].as_str().unwrap()
        );
        self.daemon
            .ok(&["ps", "--all", "--format={{.Names}}", &filter])
            .lines()
            .map(str::to_owned)
            .collect()
    }

    /// One of Docker's facts about the box's only container.
    pub fn inspect(&self, name: &str, fact: &str) -> String {
        let [container] = &self.containers_of(name)[..] else {
            panic!("{:?}", self.containers_of(name))
        };
        self.daemon.ok(&["inspect", &format!("--format={{{{{fact}}}}}"), container])
    }

    pub fn use_image(&self, image: &str) {
        self.rig.ok(&["backend", "set", "docker", "--field", &format!("linux-image={image}")]);
    }

    pub fn expect_a_clean_purge(&self) {
        self.rig.ok(&["down", "--purge", "--yes", "--delete-kept"]);
        assert_eq!(holdings(&self.daemon), [""; 0]);
    }
}

#[test]
fn a_box_on_docker_is_saved_restored_forked_and_kept() {
    cases! { Site::small();
        a_box_is_unprivileged_limited_and_apart,
        a_session_carries_any_bytes_and_outlasts_a_take,
        a_restore_leaves_one_container_and_can_be_undone,
        a_stopped_box_outlives_the_snapshot_that_it_came_from,
        a_kept_snapshot_outlives_its_box_and_the_records,
        marks_and_attributes_outlast_a_restore_an_undo_and_a_fork,
        a_purge_leaves_only_what_is_the_persons,
    };
}

fn a_box_is_unprivileged_limited_and_apart(site @ Site { rig, .. }: &Site) {
    rig.ok(&["acquire", "--name=fox", "--cores=1", "--memory-gib=1"]);
    assert_eq!(rig.run("fox", "id -un; uname -n"), "box\nfox");
    assert_eq!(site.inspect("fox", ".HostConfig.Privileged}} {{.HostConfig.CapAdd"), "false []");
    assert_eq!(site.inspect("fox", ".HostConfig.Memory"), (1u64 << 30).to_string());
    rig.ok(&["resize", "fox", "--memory-gib=2"]);
    assert_eq!(site.inspect("fox", ".HostConfig.Memory"), (2u64 << 30).to_string());
    rig.refused(&["acquire", "linux-docker"], 1, "nothing offers");

    // A port that nobody listens on refuses at once, unless the packet is dropped.
    rig.acquire("owl");
    let knock = format!("timeout 1 bash -c ': </dev/tcp/{}/9'; echo $?", rig.address_of("owl"));
    assert_eq!(rig.run("owl", &knock), "1");
    assert_eq!(rig.run("fox", &knock), "124");
    rig.ok(&["release", "owl"]);
}

fn a_session_carries_any_bytes_and_outlasts_a_take(Site { rig, .. }: &Site) {
    // With Ctrl-P Ctrl-Q, at which Docker would detach from a terminal.
    let bytes: Vec<u8> = (0..=255).cycle().take(5 << 20).collect();
    fs::write(rig.scratch("sent"), &bytes).unwrap();
    let mut echo = rig.command(&["run", "fox", "--", "cat"]);
    let echoed = echo.stdin(fs::File::open(rig.scratch("sent")).unwrap()).output().unwrap();
    assert!(echoed.stdout == bytes, "{}", String::from_utf8_lossy(&echoed.stderr));
    assert_eq!(rig.call(&["run", "fox", "exit 7"]).status, 7);

    let left = rig.run("fox", "sleep 1000 & echo $!");
    let mut long =
        Background::start(&mut rig.command(&["run", "fox", "echo $$ began; sleep 1000"]));
    let pid = long.wait_for("began").split(' ').next().unwrap().to_owned();
    let mut take = Background::start(&mut rig.command(&["snapshot", "take", "fox", "--name=busy"]));
    while take.child.try_wait().unwrap().is_none() {
        rig.run("fox", &format!("kill -0 {pid}"));
    }
    assert_eq!(take.status(), Some(0));
    long.child.kill().unwrap();
    wait_until("the abandoned command has ended", || {
        !rig.succeeds("fox", &format!("kill -0 {pid}"))
    });
    assert!(rig.succeeds("fox", &format!("kill -0 {left}")));
    rig.ok(&["snapshot", "delete", "fox", "busy"]);
}

fn a_restore_leaves_one_container_and_can_be_undone(site @ Site { rig, .. }: &Site) {
    let identity = |name: &str| rig.run(name, "cat /etc/machine-id /etc/ssh/*.pub");
    let (own, address) = (identity("fox"), rig.address_of("fox"));
    rig.run("fox", "echo saved >file");
    rig.take("fox", "good");
    rig.run("fox", "echo later >file");
    let size = || rig.json(&["status", "fox"])["size"].clone();
    let saved_size = size();
    rig.ok(&["resize", "fox", "--memory-gib=1", "--disk-gib=50"]);
    let undo = rig.restore("fox", "good")["undo"]["name"].as_str().unwrap().to_owned();
    rig.ok(&["sweep"]);
    assert_eq!(size(), saved_size);
    assert_eq!(rig.run("fox", "cat file"), "saved");
    assert_eq!((identity("fox"), rig.address_of("fox")), (own.clone(), address));
    assert_eq!(site.containers_of("fox").len(), 1);
    assert!(rig.run("fox", "bb-box-identity status").contains("boot=kept\nmarker=matches"));

    rig.fork("fox", &undo, "owl");
    assert_eq!(rig.run("owl", "cat file"), "later");
    assert!(identity("owl").lines().all(|line| !own.contains(line)));
    rig.ok(&["release", "owl"]);
}

fn a_stopped_box_outlives_the_snapshot_that_it_came_from(Site { rig, .. }: &Site) {
    rig.run("fox", "(trap 'echo told >goodbye; exit' TERM; : >ready; sleep 1000 & wait) & until [ -e ready ]; do :; done");
    rig.ok(&["stop", "fox"]);
    rig.ok(&["snapshot", "delete", "fox", "good"]);
    rig.take("fox", "stopped");
    rig.fork("fox", "stopped", "owl");
    assert_eq!(rig.run("owl", "cat file goodbye"), "saved\ntold");
    assert_ne!(rig.address_of("owl"), rig.address_of("fox"));
}

fn a_kept_snapshot_outlives_its_box_and_the_records(Site { rig, .. }: &Site) {
    rig.ok(&["snapshot", "rename", "fox", "stopped", "for \"later\""]);
    rig.ok(&["snapshot", "keep", "fox", "for \"later\""]);
    rig.ok(&["release", "fox"]);
    let kept = |field| rig.column(&["snapshot", "list", "--all"], field);
    let until = kept("keptUntil");

    rig.ok(&["down"]);
    for file in ["snapshots.db", "snapshots.db-wal", "snapshots.db-shm"] {
        fs::remove_file(rig.home().join(file)).ok();
    }
    rig.ok(&["up"]);
    rig.ok(&["sweep"]);
    assert_eq!((kept("name"), kept("keptUntil")), (vec!["for \"later\"".to_owned()], until));
    assert_eq!(rig.state_of("owl"), "ready");
    rig.fork("fox", "for \"later\"", "elk");
    assert_eq!(rig.run("elk", "cat file"), "saved");
}

fn a_purge_leaves_only_what_is_the_persons(site @ Site { daemon, .. }: &Site) {
    daemon.ok(&["create", "--name=theirs", images::SMALL, "true"]);
    site.expect_a_clean_purge();
    assert_eq!(daemon.ok(&["ps", "--all", "--format={{.Names}} {{.Image}}"]), "theirs small");
}

#[test]
fn faults_and_limits_lose_nothing() {
    let mut site = Site::small();
    site.rig.acquire("fox");
    site.rig.run("fox", "echo saved >file");
    site.rig.take("fox", "good");
    site.daemon.crash();
    cases! { site;
        a_box_comes_back_after_its_daemon_crashes,
        a_restore_ends_with_one_container_wherever_the_agent_dies,
        a_restored_box_that_cannot_start_is_dropped,
        restores_go_on_past_the_limit_on_layers,
        bad_settings_say_what_to_do,
    };
}

fn a_box_comes_back_after_its_daemon_crashes(site @ Site { rig, daemon }: &Site) {
    let answers = || rig.call(&["run", "fox", "cat file"]).stdout == "saved\n";
    wait_until("the box answers", answers);
    daemon.ok(&["kill", &site.containers_of("fox")[0]]);
    wait_until("the box answers again", answers);
}

fn a_restore_ends_with_one_container_wherever_the_agent_dies(site @ Site { rig, daemon }: &Site) {
    for event in ["commit", "create", "start"] {
        wait_until("the box is ready", || rig.state_of("fox") == "ready");
        rig.run("fox", "echo later >file");
        let now = std::time::UNIX_EPOCH.elapsed().unwrap();
        let since = format!("--since={}.{:09}", now.as_secs(), now.subsec_nanos());
        let watch = ["events", &since, "--filter=type=container", "--format={{.Action}}."];
        let events = Background::start(&mut daemon.command(&watch));
        let mut restore = rig.command(&["snapshot", "restore", "fox", "good", "--replace"]);
        let mut restore = Background::start(restore.stderr(Stdio::null()));
        events.wait_for(&format!("\n{event}.\n"));
        rig.kill("agent");
        rig.ok(&["up"]);
        assert_eq!(restore.status(), Some(0), "{event}");
        assert_eq!(rig.run("fox", "cat file"), "saved", "{event}");
        assert_eq!(site.containers_of("fox").len(), 1, "{event}");
    }
}

fn a_restored_box_that_cannot_start_is_dropped(site @ Site { rig, daemon }: &Site) {
    // No box can do this to itself, so the snapshot's image is changed from outside.
    let id = rig.take("fox", "broken")["id"].as_str().unwrap().to_owned();
    let tag = holdings(daemon).into_iter().find(|name| name.ends_with(&id)).unwrap();
    daemon.ok(&["create", "--name=editor", "--network=none", &tag]);
    let top = daemon.ok(&["inspect", "--format={{.GraphDriver.Data.UpperDir}}", "editor"]);
    fs::write(format!("{top}/usr"), "in the way of the guest program's mount").unwrap();
    daemon.ok(&["commit", "editor", &tag]);
    daemon.ok(&["rm", "editor"]);

    rig.run("fox", "echo precious >file");
    let before = site.containers_of("fox");
    rig.refused(&["snapshot", "restore", "fox", "broken", "--replace"], 1, "nothing was restored");
    assert_eq!(
        (site.containers_of("fox"), rig.run("fox", "cat file").as_str()),
        (before, "precious")
    );
    rig.ok(&["release", "fox"]);
}

fn cycle(rig: &Rig, rounds: usize) {
    rig.acquire("deep");
    for round in 0..rounds {
        rig.run("deep", &format!("echo {round} >>rounds"));
        rig.take("deep", "last");
        rig.ok(&["snapshot", "restore", "deep", "last", "--replace", "--no-undo"]);
        rig.ok(&["snapshot", "delete", "deep", "last"]);
    }
    assert!(rig.run("deep", "cat rounds").lines().eq((0..rounds).map(|round| round.to_string())));
    rig.ok(&["release", "deep"]);
}

fn restores_go_on_past_the_limit_on_layers(site @ Site { rig, daemon }: &Site) {
    // Docker allows 125.
    images::load_deep(daemon, "deep", 124);
    site.use_image("deep");
    cycle(rig, 2);
    assert_eq!(holdings(daemon).len(), 1, "more than the network is left");
}

fn bad_settings_say_what_to_do(Site { rig, daemon }: &Site) {
    daemon.ok(&["create", "--name=editor", images::SMALL, "true"]);
    daemon.ok(&["commit", "--change=VOLUME /data", "editor", "with-volume"]);
    let absent = format!("host=unix://{}", rig.scratch("absent").display());
    for (field, words) in [
        ("linux-image=absent", "Docker has no image \"absent\""),
        ("linux-image=with-volume", "which snapshots would leave out"),
        (&absent, "Docker does not answer"),
        ("host=socket", "is not a Unix socket's address"),
    ] {
        let set = rig.call(&["backend", "set", "docker", "--field", field]);
        let said = |call: &Call| format!("{}{}", call.stdout, call.stderr).contains(words);
        assert!(set.status == 2 && said(&set), "{field}: {set:#?}");
        let acquire = rig.call(&["acquire", "--on=docker"]);
        assert!(acquire.status != 0 && said(&acquire), "{field}: {acquire:#?}");
    }
    rig.call(&["backend", "set", "docker", "--field", &format!("host={}", daemon.host())]);
}

#[test]
#[ignore = "takes minutes: tests/run.sh --test docker -- --ignored"]
fn a_box_is_restored_two_hundred_times() {
    let site = Site::small();
    cycle(&site.rig, 200);
    assert_eq!(holdings(&site.daemon).len(), 1, "more than the network is left");
}
