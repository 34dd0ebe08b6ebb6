//! The firewall rules that `prepare` writes, loaded into a real kernel.

use std::net::{TcpListener, TcpStream};
use std::process::Command;
use std::time::Duration;

use bb_box_tests::{Call, Namespace, tool};

use crate::site::{LXC, Site};

#[test]
fn a_box_reaches_the_internet_and_resolvers_and_nothing_private() {
    let site = Site::with(LXC, &["allow=192.168.8.2"]);
    let file = site.node.path("etc/network/bb-box-vmbr200.nft");
    let has_bridge_rules = Call::of(Command::new("nft").arg("-f").arg(&file)).status == 0;
    if !has_bridge_rules {
        eprintln!("skipped: the rule between boxes, as this kernel lacks nft_meta_bridge");
        let rules = std::fs::read_to_string(&file).unwrap();
        std::fs::write(&file, rules.split("add table bridge").next().unwrap()).unwrap();
        tool(&format!("nft -f {}", file.display()));
    }
    tool("sysctl -qw net.ipv4.ip_forward=1");
    tool("ip link add vmbr200 up type bridge");
    let [one, two] = ["one", "two"].map(|port| {
        let guest = Namespace::neighbour(port, "10.200.0");
        tool(&format!("ip address flush dev {port}"));
        tool(&format!("ip link set {port} master vmbr200"));
        guest
    });
    two.inside(|| {
        ["flush dev uplink", "add 10.200.0.3/24 dev uplink"]
            .map(|words| tool(&format!("ip address {words}")))
    });
    tool("ip address add 10.200.0.1/24 dev vmbr200");
    let [lan, mirror, internet] =
        [("lan", "192.168.7"), ("mirror", "192.168.8"), ("internet", "198.51.100")]
            .map(|(link, subnet)| Namespace::neighbour(link, subnet));

    let listen = |port: u16| TcpListener::bind(("0.0.0.0", port)).unwrap();
    let web = internet.inside(|| listen(80));
    let _others = (
        listen(80),
        lan.inside(|| [listen(53), listen(80)]),
        mirror.inside(|| listen(80)),
        two.inside(|| listen(80)),
    );
    let reaches = |address: &str, seconds| {
        one.inside(|| {
            TcpStream::connect_timeout(&address.parse().unwrap(), Duration::from_secs(seconds))
                .is_ok()
        })
    };
    for open in ["198.51.100.2:80", "192.168.7.2:53", "192.168.8.2:80"] {
        assert!(reaches(open, 30), "{open}");
    }
    assert_eq!(web.accept().unwrap().1.ip().to_string(), "198.51.100.1");
    for closed in ["192.168.7.2:80", "10.200.0.1:80", "198.51.100.1:80"] {
        assert!(!reaches(closed, 1), "{closed}");
    }
    assert!(!has_bridge_rules || !reaches("10.200.0.3:80", 1));
}
