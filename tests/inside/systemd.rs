//! The boot units under a real systemd. Docker only lends it a machine with a chosen card.

use std::time::Duration;

use bb_box_backends::inside::{ByCommand, GuestProgram, Inside, Start};
use bb_box_host_agent::GUEST_PROGRAM;
use bb_box_protocol::model::Verdict;
use bb_box_protocol::wire::guest::Setup;
use bb_box_tests::{Call, DockerDaemon, enter_own_network, wait_until};

use crate::guest_program::{ADMIT, by_card, new_label};

/// systemd needs to write to its own cgroups. All else of the kernel's stays read-only.
const INIT: &str = "for place in $(findmnt -nlo TARGET -t cgroup,cgroup2); do
    mount -o remount,bind,rw $place
done
ip link set eth0 address $CARD
exec /sbin/init";

/// As this unit stands for the network, it notes what the network would have met.
const WITNESS: &str = "mkdir -p /etc/systemd/system/multi-user.target.wants; cd /etc/systemd/system
printf '[Service]\nType=oneshot\nRemainAfterExit=yes\nExecStart=cp /run/bb-box-identity/boot /run/seen\n' >networking.service
ln -s ../networking.service multi-user.target.wants";

fn boot(daemon: &DockerDaemon, name: &str, image: &str, card: u8) {
    let flags = format!(
        "run --detach --name={name} --network=boxes --env=CARD=02:00:00:00:00:{card:02x} --cgroupns=private \
         --cap-add=SYS_ADMIN --cap-add=NET_ADMIN --security-opt=apparmor=unconfined --tmpfs=/run --env=container=docker {image} sh -ec"
    );
    daemon.ok(&flags.split(' ').chain([INIT]).collect::<Vec<_>>());
    wait_until("its boot is over", || {
        let state = shell(daemon, name, "systemctl is-system-running --wait").stdout;
        ["running\n", "degraded\n"].contains(&state.as_str())
    });
}

fn shell(daemon: &DockerDaemon, name: &str, script: &str) -> Call {
    Call::of(&mut daemon.command(&["exec", name, "sh", "-ec", script]))
}

#[tokio::test]
#[ignore = "boots systemd three times: tests/run.sh --test inside -- --ignored"]
async fn systemd_resets_a_copy_before_its_network_and_holds_all_back_if_that_fails() {
    enter_own_network();
    let daemon = DockerDaemon::in_memory();
    daemon.import_standard_image();
    daemon.ok(&["network", "create", "boxes"]);
    boot(&daemon, "source", DockerDaemon::STANDARD, 1);

    let setup = Setup { provider_names_host: true, ..by_card() };
    let (program, label) = (GuestProgram::new(GUEST_PROGRAM, setup).unwrap(), new_label());
    let exec = ByCommand(|argv: &[&str]| {
        daemon.command(&[&["exec", "--interactive", "source"], argv].concat()).into()
    });
    let start = Start {
        label: &label,
        admission: ADMIT,
        within: Duration::from_secs(60),
        address: None,
        docker: false,
    };
    let started = Inside::new(&program, &exec).start(start).await.unwrap();
    assert_eq!((started.identity.status.boot, started.warnings), (Verdict::Unarmed, vec![]));
    assert_eq!(shell(&daemon, "source", WITNESS).status, 0);

    daemon.ok(&["commit", "source", "copy"]);
    boot(&daemon, "copy", "copy", 2);
    let copy = shell(
        &daemon,
        "copy",
        "cat /run/seen; mkdir -p /run/sshd; systemctl start ssh; journalctl --grep 'ordering cycle' --quiet || true",
    );
    assert_eq!((copy.status, copy.stdout.as_str()), (0, "reset\n"), "{copy:#?}");

    // A reset refuses to list more than it could search.
    let flood = "mkdir /var/lib/tailscale; cd /var/lib/tailscale; seq 20001 | xargs touch";
    assert_eq!(shell(&daemon, "source", flood).status, 0);
    daemon.ok(&["commit", "source", "stuck"]);
    boot(&daemon, "stuck", "stuck", 3);
    assert_eq!(shell(&daemon, "stuck", "cat /run/bb-box-identity/boot").stdout, "failed\n");
    for unit in ["networking", "ssh", "docker"] {
        let call = shell(&daemon, "stuck", &format!("systemctl start {unit}"));
        assert!(call.stderr.contains("dependency"), "{unit}: {call:#?}");
    }
}
