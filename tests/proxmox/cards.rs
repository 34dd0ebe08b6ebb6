//! A container's rules for cards and `held-network`, with the real guest program and real interfaces.

use std::fs;

use bb_box_tests::{Call, Machine, StandInGuest, wait_until};

use crate::site::{LXC, Site};

const SETTINGS: &str =
    "auto lo eth0\niface lo inet loopback\n\niface eth0 inet static\n\taddress 10.200.0.10/24\n";
const OTHER_MAC: &str = "bc:24:11:ff:ff:ff";

/// Boots the guest's disk with no card, as only a person would.
struct Cardless(StandInGuest);

impl Cardless {
    fn boot(site: &Site) -> Self {
        let guest = Self(site.node.machine(9900));
        guest.0.boot(&Machine::default());
        wait_until("its settings are set aside", || {
            guest.run("grep -c eth0 /etc/network/interfaces || true") == "0"
        });
        guest
    }

    fn run(&self, script: &str) -> String {
        Call::ok(&mut self.0.command(&["sh", "-ec", script]))
    }

    fn verdict(&self) -> String {
        self.run("bb-box-identity status | sed -n 's/^boot=//p'")
    }

    fn plug(&self, name: &str, mac: &str) {
        let pid = self.0.pid().unwrap().as_raw_nonzero();
        bb_box_tests::tool(&format!(
            "ip link add out{pid} type veth peer name {name} address {mac} netns {pid}"
        ));
    }

    fn until_decided(&self, verdict: &str) -> String {
        wait_until("it has decided", || {
            self.verdict() == verdict
                && self.run("ls /var/lib/bb-box/held-network 2>/dev/null || true").is_empty()
        });
        self.run("cat /etc/network/interfaces; ls /etc/systemd/network")
    }
}

impl Drop for Cardless {
    fn drop(&mut self) {
        self.0.stop();
    }
}

#[test]
fn a_container_without_a_card_holds_its_network_until_it_can_tell() {
    let site = Site::with(LXC, &[]);
    site.new_box(LXC, "fox");
    site.ok(&["stop", "fox"]);
    let (own, root) =
        (site.guest("fox").mac().to_lowercase(), site.node.folder(&site.guest("fox"), None));
    for (path, text) in
        [("etc/network/interfaces", SETTINGS), ("etc/systemd/network/eth0.network", "[Match]\n")]
    {
        fs::create_dir_all(root.join(path).parent().unwrap()).unwrap();
        fs::write(root.join(path), text).unwrap();
    }

    let guest = Cardless::boot(&site);
    assert_eq!(
        guest.run("cat /etc/network/interfaces; ls /etc/systemd/network"),
        "auto lo\niface lo inet loopback"
    );
    // What the box makes itself is no card, whatever its name.
    guest.run("ip link add x1 type veth peer name x2; ip link add x3 type bridge; ip link add x4 link x1 type macvlan");
    guest.run("for n in 1 2 3 4; do ip link set x$n name eth$n; done");
    guest.plug("wan", &own);
    assert_eq!(guest.run("bb-box-identity write --box bxaaaaaaaaaaaa --source eth 2>&1 | grep -c 'no network card'"), "1");
    assert_eq!(guest.verdict(), "unknown");
    guest.run("ip link set wan name eth0");
    let settings = guest.until_decided("kept");
    assert!(
        ["auto eth0", "address 10.200.0.10/24", "eth0.network"]
            .iter()
            .all(|part| settings.contains(part)),
        "{settings}"
    );
    drop(guest);

    let guest = Cardless::boot(&site);
    guest.run("printf 'iface eth0 inet dhcp\\n' >>/etc/network/interfaces");
    guest.plug("eth0", &own);
    assert!(!guest.until_decided("kept").contains("10.200.0.10"), "newer settings win");
    drop(guest);

    let guest = Cardless::boot(&site);
    guest.plug("eth0", OTHER_MAC);
    assert!(!guest.until_decided("reset").contains("eth0"), "a copy drops them");
}
