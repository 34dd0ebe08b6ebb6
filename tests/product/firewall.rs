//! What a box can reach. The thread's namespace plays the host, with three neighbours.

use std::net::UdpSocket;
use std::time::Duration;

use bb_box_tests::{Call, Namespace, Rig, cases, enter_own_network, test_image, tool, wait_until};

use crate::stand_ins::{Service, gateway_of, greeting, greeting_in};

/// The host's address as the internet sees it.
const PUBLIC: &str = "203.0.113.1";

struct World {
    rig: Rig,
    internet: Namespace,
    lan: Namespace,
    _link_local: Namespace,
    website: Service,
    printer: Service,
    link_local_service: Service,
    host_service: Service,
}

impl World {
    fn new() -> Self {
        enter_own_network();
        // The kernel's own check of sources would hide a hole in the firewall's.
        for links in ["all", "default"] {
            std::fs::write(format!("/proc/sys/net/ipv4/conf/{links}/rp_filter"), "0").unwrap();
        }
        // Or each refusal after the first few would take a second.
        std::fs::write("/proc/sys/net/ipv4/icmp_ratelimit", "0").unwrap();
        let internet = Namespace::neighbour("wan", "203.0.113");
        let lan = Namespace::neighbour("lan", "192.168.77");
        let link_local = Namespace::neighbour("local0", "169.254.77");
        let rig = Rig::up_here(&[]);
        rig.acquire("one");
        Self {
            website: Service::on(&internet, "203.0.113.2:0"),
            printer: Service::on(&lan, "192.168.77.2:0"),
            link_local_service: Service::on(&link_local, "169.254.77.2:0"),
            host_service: Service::on_host("[::]:0"),
            rig,
            internet,
            lan,
            _link_local: link_local,
        }
    }

    #[track_caller]
    fn reaches(&self, place: &str) -> bool {
        greeting_in(&self.rig, "one", place).is_some()
    }

    #[track_caller]
    fn assert_online(&self, name: &str) {
        assert_eq!(greeting_in(&self.rig, name, &self.website.place()).as_deref(), Some(PUBLIC));
    }

    fn closed_places(&self) -> Vec<String> {
        let mut places = vec![self.printer.place(), self.link_local_service.place()];
        for host in [&gateway_of(&self.rig, "one"), PUBLIC, "192.168.77.1"] {
            places.push(self.host_service.at(host));
        }
        places
    }

    /// Runs a control: what gets through here and not otherwise was stopped by the firewall.
    fn without_firewall(&self, control: impl FnOnce()) {
        self.rig.ok(&["down"]);
        tool("nft flush ruleset");
        control();
        self.rig.ok(&["up"]);
    }

    /// Starts a script in the box that waits until the firewall's table is away.
    fn run_once_unguarded(&self, script: &str) {
        let open = format!("head -n 1 </dev/tcp/{}", self.printer.place());
        self.rig.run("one", &format!("(until {open}; do sleep 0.1; done; {script}) &>/dev/null &"));
    }
}

#[test]
fn boxes_reach_the_internet_and_nothing_else() {
    cases!(World::new();
        nat_works_as_the_first_command_after_each_kind_of_start,
        the_host_and_private_and_link_local_ranges_are_closed,
        boxes_do_not_reach_each_other_in_one_home_or_two,
        the_lan_does_not_reach_a_box,
        forged_sources_and_ipv6_are_dropped,
        allow_opens_a_range_until_it_is_taken_back,
        the_hosts_proxy_and_mirror_are_open_on_their_port_only,
        the_table_comes_back_after_a_flush,
        a_drop_policy_of_iptables_neither_cuts_boxes_off_nor_opens_more,
    );
}

fn nat_works_as_the_first_command_after_each_kind_of_start(world: &World) {
    let rig = &world.rig;
    rig.acquire("new");
    world.assert_online("new");
    rig.take("new", "clean");
    rig.restore("new", "clean");
    world.assert_online("new");
    rig.fork("new", "clean", "two");
    world.assert_online("two");
    rig.ok(&["stop", "new"]);
    rig.ok(&["start", "new"]);
    world.assert_online("new");
    // A lost first packet would only show as a slow connection.
    let resent =
        "nstat --ignore --zeros --noupdate TcpExtTCPSynRetrans | awk 'NR > 1 { print $2 }'";
    assert_eq!([rig.run("new", resent), rig.run("two", resent)], ["0", "0"]);
    rig.ok(&["release", "new"]);
}

fn the_host_and_private_and_link_local_ranges_are_closed(world: &World) {
    for place in world.closed_places() {
        assert!(!world.reaches(&place), "{place}");
    }
}

fn boxes_do_not_reach_each_other_in_one_home_or_two(world: &World) {
    let other = Rig::up_here(&[]);
    other.acquire("far");
    for (rig, name) in [(&world.rig, "two"), (&other, "far")] {
        let address = rig.address_of(name);
        assert!(greeting(format!("{address}:22").parse().unwrap()).unwrap().starts_with("SSH-"));
        assert!(!world.reaches(&format!("{address}/22")), "{name}");
    }
    let one = world.rig.address_of("one");
    assert_eq!(greeting_in(&other, "far", &format!("{one}/22")), None);
    assert_eq!(greeting_in(&other, "far", &world.website.place()).as_deref(), Some(PUBLIC));
}

fn the_lan_does_not_reach_a_box(world: &World) {
    let sshd = format!("{}:22", world.rig.address_of("one")).parse().unwrap();
    let from_lan = || world.lan.inside(|| greeting(sshd));
    assert_eq!(from_lan(), None);
    world.without_firewall(|| wait_until("the LAN reaches the box", || from_lan().is_some()));
}

fn forged_sources_and_ipv6_are_dropped(world: &World) {
    let rig = &world.rig;
    let (own, neighbours) = (rig.address_of("one"), rig.address_of("two"));
    let link = tool(&format!("ip -oneline route get {own}")).split(' ').nth(2).unwrap().to_owned();
    tool(&format!("ip address add fd00:77::1/64 dev {link} nodad"));
    let mac = rig.run("one", "ip neighbour show dev eth0 | awk '/lladdr/ { print $3; exit }'");
    rig.run(
        "one",
        &format!(
            "set -e; sudo ip address add fd00:77::2/64 dev eth0 nodad
            sudo ip neighbour replace fd00:77::1 lladdr {mac} dev eth0"
        ),
    );
    let outside = world.internet.inside(|| UdpSocket::bind("203.0.113.2:7000").unwrap());
    let on_host = UdpSocket::bind("[fd00:77::1]:7000").unwrap();
    // The honest packet goes last, so the others have been judged by the time it arrives.
    let send = format!(
        r#"echo ipv6 >/dev/udp/fd00:77::1/7000
        for from in {neighbours} 198.51.100.9 {own}; do
            sudo perl -MSocket -e 'socket S, AF_INET, SOCK_DGRAM, 0; setsockopt S, 0, 19, 1;
                bind S, sockaddr_in 0, inet_aton $ARGV[0] or die;
                send S, $ARGV[0], 0, sockaddr_in 7000, inet_aton "203.0.113.2" or die' $from || exit
        done"#
    );
    let receive = |socket: &UdpSocket, seconds| {
        let mut buffer = [0; 64];
        socket.set_read_timeout(Some(Duration::from_secs(seconds))).unwrap();
        let count = socket.recv(&mut buffer).ok()?;
        Some(String::from_utf8_lossy(&buffer[..count]).trim().to_owned())
    };

    rig.run("one", &send);
    assert_eq!(receive(&outside, 60), Some(own.clone()));
    assert_eq!([receive(&outside, 1), receive(&on_host, 1)], [None, None]);

    world.run_once_unguarded(&send);
    world.without_firewall(|| {
        assert_eq!(receive(&on_host, 60).as_deref(), Some("ipv6"));
        assert_eq!(
            [(); 3].map(|()| receive(&outside, 60).unwrap()),
            [&neighbours, "198.51.100.9", &own]
        );
    });
}

fn allow_opens_a_range_until_it_is_taken_back(world: &World) {
    world.rig.ok(&["up", "--allow", "192.168.77.2/32"]);
    let open: Vec<_> =
        world.closed_places().into_iter().filter(|place| world.reaches(place)).collect();
    assert_eq!(open, [world.printer.place()]);

    world.rig.ok(&["down"]);
    world.rig.ok(&["up"]);
    assert!(world.reaches(&world.printer.place()));
    world.rig.ok(&["up", "--allow"]);
    assert!(!world.reaches(&world.printer.place()));
}

fn the_hosts_proxy_and_mirror_are_open_on_their_port_only(world: &World) {
    let rig = &world.rig;
    let (proxy, beside_proxy) = (Service::on_host("127.0.0.1:0"), Service::on_host("127.0.0.1:0"));
    let mirror = Service::on(&world.lan, "192.168.77.2:0");
    Call::ok(
        rig.command(&["up", "--image-archive", &test_image()])
            .env("https_proxy", format!("http://{}", proxy.address))
            .env("PIP_INDEX_URL", format!("http://{}/simple", mirror.address)),
    );
    rig.acquire("proxied");
    let gateway = gateway_of(rig, "proxied");
    assert_eq!(
        rig.run("proxied", "sudo printenv https_proxy"),
        format!("http://{gateway}:{}/", proxy.address.port())
    );
    // The box that was running already gets the same exceptions.
    for name in ["proxied", "one"] {
        let places =
            [proxy.at(&gateway), mirror.place(), beside_proxy.at(&gateway), world.printer.place()];
        let open = places.map(|place| greeting_in(rig, name, &place).is_some());
        assert_eq!(open, [true, true, false, false], "{name}");
    }
}

fn the_table_comes_back_after_a_flush(world: &World) {
    let table = format!("inet bb-box-{}", world.rig.install_id());
    for removal in
        ["ruleset".to_owned(), format!("table {table}"), format!("chain {table} forward")]
    {
        let rules = || tool("nft list ruleset");
        let before = rules();
        tool(&format!("nft flush {removal}"));
        wait_until(&format!("the rules are back after a flush of the {removal}"), || {
            rules() == before
        });
        let mended = tool("nft --handle list ruleset");
        world.assert_online("one");
        assert!(!world.reaches(&world.printer.place()));
        assert_eq!(tool("nft --handle list ruleset"), mended, "a whole table was replaced");
    }
}

fn a_drop_policy_of_iptables_neither_cuts_boxes_off_nor_opens_more(world: &World) {
    tool("iptables --wait --policy FORWARD DROP");
    // Only the nftables kind of iptables tells anyone of a change.
    if tool("iptables --version").contains("legacy") {
        world.rig.ok(&["down"]);
        world.rig.ok(&["up"]);
    }
    let own_rules = || tool("iptables --wait --list-rules").matches("bb-box-").count();
    wait_until("iptables passes the boxes' packets", || own_rules() == 2);
    world.assert_online("one");
    assert!(!world.reaches(&world.printer.place()));
    assert!(!world.reaches(&format!("{}/22", world.rig.address_of("two"))));

    world.rig.ok(&["down", "--purge", "--yes"]);
    assert_eq!(own_rules(), 0);
}
