//! A box asks the resolver that its host uses, wherever that is.

use std::net::UdpSocket;

use bb_box_tests::{Call, Namespace, Rig, enter_own_network, test_image};

/// Answers one query for `site.test` with 203.0.113.7, and ignores all others, such as the agent's.
fn answer_once(socket: &UdpSocket) {
    const HEADER: usize = 12;
    const RECORD: &[u8] = b"\xc0\x0c\0\x01\0\x01\0\0\0\0\0\x04\xcb\0\x71\x07";
    socket.set_read_timeout(Some(std::time::Duration::from_secs(60))).unwrap();
    let mut query = [0; 512];
    while let Ok((length, client)) = socket.recv_from(&mut query) {
        if query[..length].ends_with(b"\x04site\x04test\0\0\x01\0\x01") {
            let counts = b"\x81\x80\0\x01\0\x01\0\0\0\0";
            let reply = [&query[..2], counts, &query[HEADER..length], RECORD].concat();
            socket.send_to(&reply, client).unwrap();
            return;
        }
    }
}

#[test]
fn names_resolve_through_a_private_or_loopback_resolver() {
    enter_own_network();
    let lan = Namespace::neighbour("lan", "192.168.77");
    let rig = Rig::unstarted();
    let resolvers = [
        ("192.168.77.2", lan.inside(|| UdpSocket::bind("192.168.77.2:53"))),
        ("127.0.0.1", UdpSocket::bind("127.0.0.1:53")),
        // systemd-resolved's stub answers no box, so the relay beside it must be asked.
        ("127.0.0.53", UdpSocket::bind("127.0.0.54:53")),
    ];
    for (listed, socket) in resolvers {
        std::fs::write(rig.scratch("resolv.conf"), format!("nameserver {listed}\nsearch test\n"))
            .unwrap();
        let swap = r#"mount --bind resolv.conf /etc/resolv.conf && exec "$@""#;
        let wrapper = ["unshare", "--mount", "sh", "-c", swap, "sh"];
        Call::ok(&mut rig.command_through(&wrapper, &["up", "--image-archive", &test_image()]));
        rig.acquire("one");
        std::thread::scope(|scope| {
            scope.spawn(|| answer_once(&socket.unwrap()));
            let found = rig.run("one", "getent ahostsv4 site");
            assert!(found.starts_with("203.0.113.7 "), "{listed}: {found}");
        });
        rig.ok(&["release", "one"]);
        rig.ok(&["down"]);
    }
}
