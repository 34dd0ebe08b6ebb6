//! The real guest program, driven through nothing but a way to run a command.

use std::fs;
use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use anyhow::Result;
use bb_box_backends::inside::{ByCommand, Exec, GuestProgram, Inside, Start, Started};
use bb_box_host_agent::GUEST_PROGRAM;
use bb_box_protocol::model::{BoxId, BoxLabel, ForkSafety, InstallId, Owner, Size, Verdict};
use bb_box_protocol::wire::command::Admission;
use bb_box_protocol::wire::frame;
use bb_box_protocol::wire::guest::{Check, MarkerSource, Setup};
use bb_box_protocol::wire::session::{Input, Output, Program, Session};
use bb_box_tests::{Machine, StandInGuest, enter_own_network, tool};

const ADDRESS: Ipv4Addr = Ipv4Addr::new(10, 9, 8, 7);
pub const ADMIT: Option<Admission> = Some(Admission { arm: true, set_clock: false, key: None });
const INSTALLED: &str = "usr/local/lib/bb-box/guest/bb-box-guest";
const VALUE_FILE: &str = "/run/secrets/env.sh";

pub fn by_card() -> Setup {
    Setup {
        source: MarkerSource::Eth,
        check: Check::AtBoot,
        value_file: None,
        own_kernel: false,
        provider_makes_machine: false,
        provider_names_host: false,
    }
}

pub fn new_label() -> BoxLabel {
    BoxLabel {
        install: InstallId::random(&mut rand::rng()),
        id: BoxId::random(&mut rand::rng()),
        name: "amber-fox".parse().unwrap(),
        owner: Owner::Thread("work".parse().unwrap()),
        kind: "linux".to_owned(),
        size: Size { cores: 1, memory_mib: 512, disk_gib: 8 },
        created_at: "2027-01-02T03:04:05Z".parse().unwrap(),
        forked_from: None,
        image: None,
        project: None,
    }
}

struct Guest {
    guest: StandInGuest,
    folder: tempfile::TempDir,
    program: GuestProgram,
    label: BoxLabel,
    /// What each command runs under.
    wrapper: Vec<&'static str>,
}

impl Guest {
    fn new(setup: Setup) -> Self {
        enter_own_network();
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path().join("root");
        StandInGuest::make_root(&root);
        Self {
            guest: StandInGuest::new(&root, &folder.path().join("run")),
            folder,
            program: GuestProgram::new(GUEST_PROGRAM, setup).unwrap(),
            label: new_label(),
            wrapper: Vec::new(),
        }
    }

    fn path(&self, path: &str) -> PathBuf {
        self.folder.path().join("root").join(path)
    }

    fn reboot(&self, card: u8, files: &[(&str, &str)]) {
        self.guest.stop();
        self.guest.boot(&Machine {
            mac: format!("02:00:00:00:00:{card:02x}"),
            address: Some(ADDRESS),
            files: files.iter().map(|(path, text)| (path.to_string(), text.to_string())).collect(),
        });
    }

    fn exec(&self) -> impl Exec {
        ByCommand(|argv: &[&str]| self.guest.command(&[&self.wrapper, argv].concat()).into())
    }

    async fn start_within(&self, admission: Option<Admission>, seconds: u64) -> Result<Started> {
        let (label, within) = (&self.label, Duration::from_secs(seconds));
        let start =
            Start { label, admission, within, address: Some(ADDRESS.into()), docker: false };
        Inside::new(&self.program, &self.exec()).start(start).await
    }

    async fn start(&self, admission: Option<Admission>) -> Started {
        self.start_within(admission, 60).await.unwrap()
    }

    async fn run(&self, script: &str) -> Result<String> {
        let program = Program::Script(script.to_owned());
        let session = Session::Run { program, directory: None, terminal: None };
        let mut stream = Inside::new(&self.program, &self.exec()).open(session).await?;
        frame::write(&mut stream, &Input::End).await?;
        let mut stdout = Vec::new();
        loop {
            match frame::read(&mut stream).await? {
                Output::Stdout(bytes) => stdout.extend(bytes.into_vec()),
                Output::Exit(_) => return Ok(String::from_utf8(stdout)?),
                _ => {}
            }
        }
    }
}

impl Drop for Guest {
    fn drop(&mut self) {
        self.guest.stop();
    }
}

#[tokio::test]
async fn a_guest_keeps_its_identity_and_a_copy_resets_at_its_boot() {
    let guest = Guest::new(by_card());
    guest.reboot(1, &[]);
    let first = guest.start(ADMIT).await;
    assert_eq!((first.identity.status.boot, &first.warnings), (Verdict::Unarmed, &vec![]));
    assert_eq!(first.identity.addresses, Ok(vec![ADDRESS.into()]));
    assert_eq!(
        guest.run("id -un; uname -n; echo $BB_THREAD_ID").await.unwrap(),
        "box\namber-fox\nwork\n"
    );
    let exec = guest.exec();
    let inside = Inside::new(&guest.program, &exec);
    inside.flush().await.unwrap();
    assert!(matches!(inside.fork_safety().await.unwrap(), ForkSafety::Safe { .. }));

    guest.reboot(1, &[]);
    let again = guest.start(ADMIT).await.identity;
    assert_eq!(
        (again.status.boot, &again.fingerprints),
        (Verdict::Kept, &first.identity.fingerprints)
    );

    // Nothing asks the copy, so this is its units' work.
    guest.reboot(2, &[]);
    let waited = exec.output(&["bb-box-identity", "wait"], b"").await.unwrap();
    assert_eq!(waited, b"reset\n");
    assert!(!guest.path("home/box/.config/bb-box/env").exists());
    let copy = guest.start(None).await.identity;
    assert!(copy.marker_is_own && copy.status.marker_box.is_none(), "{copy:?}");
    assert_ne!(copy.fingerprints.unwrap().machine_id, again.fingerprints.unwrap().machine_id);

    guest.guest.stop();
    assert!(matches!(inside.fork_safety().await.unwrap(), ForkSafety::Unsafe { .. }));
}

#[tokio::test]
async fn a_stale_or_broken_program_is_replaced_and_a_current_one_is_not() {
    let mut guest = Guest::new(Setup { provider_names_host: true, ..by_card() });
    guest.reboot(1, &[]);
    guest.start(ADMIT).await;
    assert_ne!(guest.run("uname -n").await.unwrap(), "amber-fox\n");

    guest.program = GuestProgram::new(GUEST_PROGRAM, by_card()).unwrap();
    guest.start(ADMIT).await;
    assert_eq!(guest.run("uname -n").await.unwrap(), "amber-fox\n");

    fs::remove_file(guest.path(INSTALLED)).unwrap();
    fs::copy("/bin/true", guest.path(INSTALLED)).unwrap();
    assert_eq!(guest.run("echo mended").await.unwrap(), "mended\n");

    let written = || fs::metadata(guest.path(INSTALLED)).unwrap().modified().unwrap();
    let before = written();
    guest.start(ADMIT).await;
    assert_eq!(written(), before);
}

#[tokio::test]
async fn without_its_value_a_guest_removes_nothing_and_lets_nobody_in() {
    let guest = Guest::new(Setup {
        source: MarkerSource::Value,
        value_file: Some(VALUE_FILE.to_owned()),
        provider_makes_machine: true,
        ..by_card()
    });
    fs::write(guest.path("etc/machine-id"), "the provider's\n").unwrap();
    guest.reboot(1, &[(VALUE_FILE, "export OTHER=1\nexport BBBOX_IDENTITY='one'\n")]);
    guest.start(ADMIT).await;
    guest.reboot(2, &[(VALUE_FILE, "BBBOX_IDENTITY=\"one\"\r\n")]);
    assert_eq!(guest.start(ADMIT).await.identity.status.boot, Verdict::Kept);

    guest.reboot(2, &[]);
    let error = guest.start_within(ADMIT, 1).await.unwrap_err();
    assert!(error.to_string().contains("cannot tell whether it is a copy"), "{error:#}");
    let error = guest.run("true").await.unwrap_err();
    assert!(format!("{error:#}").contains("has not finished starting"), "{error:#}");
    assert!(guest.path("home/box/.config/bb-box/env").exists());

    let late = format!("mkdir /run/secrets; cat >/run/new; mv /run/new {VALUE_FILE}");
    guest.exec().output(&["sh", "-c", &late], b"BBBOX_IDENTITY=two\n").await.unwrap();
    assert_eq!(guest.start(None).await.identity.status.boot, Verdict::Reset);
    assert!(!guest.path("home/box/.config/bb-box/env").exists());
    assert_eq!(fs::read_to_string(guest.path("etc/machine-id")).unwrap(), "the provider's\n");
}

#[tokio::test]
async fn a_check_that_the_boot_did_not_run_is_started() {
    let guest = Guest::new(by_card());
    guest.reboot(1, &[]);
    guest.start(ADMIT).await;
    tool(&format!("rm -r {}", guest.path("etc/systemd/system/multi-user.target.wants").display()));
    guest.reboot(2, &[]);
    assert_eq!(guest.start_within(None, 2).await.unwrap().identity.status.boot, Verdict::Reset);
}

/// A stand-in's guest lacks the right to set the clock, so the call is seen but has no effect.
#[tokio::test]
async fn after_a_memory_restore_the_clock_is_set_before_all_else() {
    let mut guest = Guest::new(Setup { check: Check::OnRequest, ..by_card() });
    guest.reboot(1, &[]);
    guest.start(ADMIT).await;
    let status = guest.exec().output(&["grep", "CapBnd", "/proc/self/status"], b"").await.unwrap();
    let rights = u64::from_str_radix(String::from_utf8(status).unwrap()[7..].trim(), 16).unwrap();
    assert_eq!(
        rights & (1 << 25),
        0,
        "the guest has CAP_SYS_TIME, and could set this machine's clock"
    );

    guest.wrapper = vec!["strace", "-f", "-o", "/trace", "-e", "clock_settime,flock,sethostname"];
    let calls = || fs::read_to_string(guest.path("trace")).unwrap();
    let secret = ["test", "-e", "/run/bb-box-secrets/OLD"];
    let place = "mkdir /run/bb-box-secrets; touch /run/bb-box-secrets/OLD";
    guest.exec().output(&["sh", "-c", place], b"").await.unwrap();
    guest.start(ADMIT).await;
    assert!(!calls().contains("clock_settime"), "{}", calls());
    guest.exec().output(&secret, b"").await.unwrap();

    let now = || SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs();
    let before = now();
    let started = guest.start(Some(Admission { arm: true, set_clock: true, key: None })).await;
    let calls = calls();
    let (earlier, rest) = calls.split_once("clock_settime(CLOCK_REALTIME, {tv_sec=").unwrap();
    assert!(
        (before..=now()).contains(&rest.split(',').next().unwrap().parse().unwrap()),
        "{calls}"
    );
    assert!(
        !earlier.contains('(') && rest.contains("flock(") && rest.contains("sethostname("),
        "{calls}"
    );
    assert!(started.warnings[0].starts_with("its clock could not be set"), "{started:?}");
    assert!(guest.exec().output(&secret, b"").await.is_err(), "it kept a secret across a resume");
}
