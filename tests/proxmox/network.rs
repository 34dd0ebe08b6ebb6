//! The firewall rules that `prepare` and the agent write, loaded into a real kernel.

use std::fs;
use std::net::{TcpListener, TcpStream, UdpSocket};
use std::process::Command;
use std::time::Duration;

use bb_box_tests::{Call, Namespace, cases, tool, wait_until};

use crate::site::{LXC, QEMU, Site, assert_has};

/// A machine on one of the node's bridges, with the node's first address there as its gateway.
fn on_bridge(bridge: &str, port: &str, subnet: &str, last: u8) -> Namespace {
    let machine = Namespace::neighbour(port, subnet);
    tool(&format!("ip address flush dev {port}"));
    tool(&format!("ip link set {port} master {bridge}"));
    machine.inside(|| readdress(subnet, last));
    machine
}

fn readdress(subnet: &str, last: u8) {
    tool("ip address flush dev uplink");
    tool(&format!("ip address add {subnet}.{last}/24 dev uplink"));
    tool(&format!("ip route replace default via {subnet}.1"));
}

fn add_bridge(name: &str, address: &str) {
    tool(&format!("ip link add {name} up type bridge"));
    tool(&format!("ip address add {address} dev {name}"));
}

fn listen(port: u16) -> TcpListener {
    TcpListener::bind(("0.0.0.0", port)).unwrap()
}

fn connects(address: &str, within: Duration) -> bool {
    TcpStream::connect_timeout(&address.parse().unwrap(), within).is_ok()
}

#[track_caller]
fn assert_open(from: &Namespace, address: &str) {
    assert!(from.inside(|| connects(address, Duration::from_secs(30))), "{address} is closed");
}

#[track_caller]
fn assert_closed(from: &Namespace, address: &str) {
    assert!(!from.inside(|| connects(address, Duration::from_millis(400))), "{address} is open");
}

struct Node {
    container: Namespace,
    vm: Namespace,
    lan: Namespace,
    mirror: Namespace,
    internet: Namespace,
    web: TcpListener,
    _listeners: Vec<TcpListener>,
    /// Whether the kernel can tell which bridge a frame is on.
    knows_bridges: bool,
    site: Site,
}

/// Runs the bridge's own `pre-up` and `post-up` commands.
fn bring_up(site: &Site, knows_bridges: bool) {
    let stanza = fs::read_to_string(site.node.path("etc/network/interfaces.d/bb-box-vmbr200"));
    for line in stanza.unwrap().lines() {
        let Some((_, command)) = line.split_once("-up ") else { continue };
        let (program, file) = command.split_once(" /").unwrap();
        let mut text = fs::read_to_string(site.node.path(file)).unwrap();
        for side in ["i", "o"].iter().filter(|_| !knows_bridges) {
            text = text.replace(&format!("meta {side}brname \"vmbr200\" "), "");
        }
        fs::write(site.scratch("loaded"), text).unwrap();
        tool(&format!("{program} {}", site.scratch("loaded").display()));
    }
}

impl Node {
    fn up() -> Self {
        let site = Site::with(LXC, &["allow=192.168.8.2"]);
        site.prepare(QEMU, &["allow=192.168.8.2"]);
        let probe = "add table bridge probe; add chain bridge probe c; add rule bridge probe c meta ibrname x; delete table bridge probe";
        let knows_bridges = Call::of(Command::new("nft").arg(probe)).status == 0;
        if !knows_bridges {
            assert!(std::env::var_os("BB_BOX_TEST_WHOLE_KERNEL").is_none(), "no nft_meta_bridge");
            eprintln!(
                "skipped: that the ports' rules keep to one bridge, as this kernel lacks nft_meta_bridge"
            );
        }
        tool("sysctl -qw net.ipv4.ip_forward=0");
        add_bridge("vmbr200", "10.200.0.1/24");
        bring_up(&site, knows_bridges);

        let container = on_bridge("vmbr200", "veth9900i0", "10.200.0", 10);
        let vm = on_bridge("vmbr200", "tap9700i0", "10.200.0", 110);
        let [lan, mirror, internet] =
            [("lan", "192.168.7"), ("mirror", "192.168.8"), ("internet", "198.51.100")]
                .map(|(link, subnet)| Namespace::neighbour(link, subnet));
        let web = internet.inside(|| listen(80));
        let mut _listeners = vec![listen(80), lan.inside(|| listen(53))];
        _listeners.extend([&lan, &mirror, &vm].map(|machine| machine.inside(|| listen(80))));
        Self { container, vm, lan, mirror, internet, web, _listeners, knows_bridges, site }
    }
}

#[test]
fn the_bridge() {
    cases!(Node::up();
        a_box_reaches_the_internet_and_resolvers_and_nothing_private,
        a_box_has_no_use_of_a_neighbours_address,
        the_node_routes_between_its_other_networks_only_if_it_did_before,
        two_backends_never_share_an_address,
        other_bridges_are_left_alone,
    );
}

fn a_box_reaches_the_internet_and_resolvers_and_nothing_private(node: &Node) {
    for open in ["198.51.100.2:80", "192.168.7.2:53", "192.168.8.2:80"] {
        assert_open(&node.container, open);
    }
    assert_eq!(node.web.accept().unwrap().1.ip().to_string(), "198.51.100.1");
    // The node's own way into a VM.
    assert!(connects("10.200.0.110:80", Duration::from_secs(30)));
    for closed in ["192.168.7.2:80", "10.200.0.1:80", "198.51.100.1:80", "10.200.0.110:80"] {
        assert_closed(&node.container, closed);
    }
    assert_closed(&node.lan, "10.200.0.110:80");
}

fn a_box_has_no_use_of_a_neighbours_address(node: &Node) {
    let heard = node.internet.inside(|| UdpSocket::bind("0.0.0.0:9").unwrap());
    heard.set_read_timeout(Some(Duration::from_secs(30))).unwrap();
    let send = |from: &str| {
        let socket = UdpSocket::bind((from, 0)).unwrap();
        socket.send_to(from.as_bytes(), "198.51.100.2:9").unwrap();
    };
    node.container.inside(|| {
        tool("ip address add 10.200.0.110/24 dev uplink");
        ["10.200.0.110", "10.200.0.10"].into_iter().for_each(send);
    });
    let mut first = [0; 20];
    let length = heard.recv(&mut first).unwrap();
    assert_eq!(str::from_utf8(&first[..length]).unwrap(), "10.200.0.10");

    // Nor can it answer for that address while its owner is away.
    node.vm.inside(|| tool("ip link set uplink down"));
    tool("ip neighbour flush dev vmbr200");
    let _its_own = node.container.inside(|| listen(81));
    assert!(!connects("10.200.0.110:81", Duration::from_millis(400)));
    assert!(connects("10.200.0.10:81", Duration::from_secs(30)));
    node.container.inside(|| tool("ip address delete 10.200.0.110/24 dev uplink"));
}

fn the_node_routes_between_its_other_networks_only_if_it_did_before(node: &Node) {
    assert_closed(&node.internet, "192.168.7.2:80");
    assert_open(&node.lan, "192.168.7.1:80");
    let nat = "add table ip theirs; add chain ip theirs out { type nat hook postrouting priority 100; }; add rule ip theirs out ip saddr 192.168.8.2 masquerade";
    Call::ok(Command::new("nft").arg(nat));
    assert_open(&node.mirror, "198.51.100.2:80");

    tool("nft delete table ip bb-box-routing");
    bring_up(&node.site, node.knows_bridges);
    assert_open(&node.internet, "192.168.7.2:80");
    tool("sysctl -qw net.ipv4.ip_forward=0");
    bring_up(&node.site, node.knows_bridges);
}

fn two_backends_never_share_an_address(Node { site, .. }: &Node) {
    let words = "would use 10.200.0.110 on vmbr200";
    assert_has(&Call::of(&mut site.prepare_command(LXC, &["vmid-last=10000"])).stderr, words);
    let set = |backend, field| site.call(&["backend", "set", backend, "--field", field]);
    let refused = set(LXC, "vmid-last=10000");
    assert_has(&(refused.stdout + &refused.stderr), words);
    set(LXC, "vmid-last=9999");

    set(QEMU, "vmid-last=9800");
    let rules = site.node.path("etc/network/bb-box-vmbr200.ports.nft");
    wait_until("the new VMID has its port", || {
        fs::read_to_string(&rules).unwrap().contains("\"tap9800i0\" . 10.200.0.210")
    });
    site.until_open(LXC);
}

/// Proxmox's own firewall sends bridged packets through the IP hooks too.
fn other_bridges_are_left_alone(node: &Node) {
    if !node.knows_bridges {
        tool("nft delete table bridge bb-box-vmbr200");
    }
    if fs::write("/proc/sys/net/bridge/bridge-nf-call-iptables", "1").is_err() {
        eprintln!("skipped: bridged packets in the IP hooks, as br_netfilter is not loaded");
    }
    add_bridge("vmbr0", "192.168.9.1/24");
    let [one, two] = [("veth9901i0", 5), ("veth100i0", 6)]
        .map(|(port, last)| on_bridge("vmbr0", port, "192.168.9", last));
    let _listener = two.inside(|| listen(80));
    assert_open(&one, "192.168.9.6:80");
    assert_open(&one, "192.168.9.1:80");
}
