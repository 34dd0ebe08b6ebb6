//! Two nodes of one cluster, with an agent on each. They share the VMIDs, the pool and the user.

use bb_box_tests::{Call, Host, Namespace, tool, wait_until};

use crate::site::{LXC, Site, assert_has};
use crate::stand_in::StandIn;

#[test]
fn each_agent_works_on_its_own_node() {
    let site = Site::with(LXC, &[]);
    let first = site.column(&["host", "list"], "name").remove(0);
    let network = Namespace::neighbour("cluster", "192.168.70");
    site.ok(&["host", "listen", "192.168.70.1"]);
    let (host, token) = (Host::unjoined("two"), site.token_for("two", &[]));
    let node = network.inside(|| {
        tool("ip link set lo up");
        let node = site.node.add_node("pve2");
        host.join(&token, &["--no-local"]);
        host.start();
        let root = format!("--field=node-root={}", node.root.display());
        Call::ok(&mut host.command(&["prepare", LXC, &root, "--image=/etc/passwd"]));
        node
    });
    let too_large = ["acquire", "--host=two", "--disk-gib=9999"];
    wait_until("it has opened", || site.call(&too_large).stderr.contains("of disk"));
    assert_eq!(node.state().access.tokens.len(), 2);

    // Both see the same VMID as free, and the first node's clone is still running.
    let acquire = |name, host| {
        let size = ["--cores=1", "--memory-gib=0.5", "--disk-gib=4"];
        site.ok(&[&["acquire", "--name", name, "--host", host][..], &size].concat());
    };
    let (list, gate) = (node.path("etc/pve/.vmlist"), site.node.gate("vzclone"));
    let stale = std::fs::read(&list).unwrap();
    std::thread::scope(|scope| {
        scope.spawn(|| acquire("fox", &first));
        gate.until_reached();
        std::fs::write(&list, stale).unwrap();
        acquire("owl", "two");
        gate.open();
    });
    let vmids = |node: &StandIn| Vec::from_iter(node.state().guests.keys().copied());
    assert_eq!((vmids(&site.node), vmids(&node)), (vec![9900, 9999], vec![9901, 9998]));
    let asked = node.state().changes.clone();
    assert_eq!(Vec::from_iter(asked.iter().filter_map(|call| call.get("newid"))), ["9900", "9901"]);

    site.run("owl", "echo one >file");
    site.take("owl", "clean");
    site.fork("owl", "clean", "cub");
    assert_eq!(site.run("cub", "cat file"), "one");
    site.lose_records();
    site.wait_for_host("two", "online");
    site.ok(&["sweep"]);
    let hosts = ["fox", "owl", "cub"].map(|name| site.json(&["status", name])["host"].take());
    assert_eq!(hosts, [first.as_str(), "two", "two"]);
    let templates = site.doctor("proxmox-templates");
    ["container 9999", "container 9998"].iter().for_each(|words| assert_has(&templates, words));

    network.inside(|| Call::ok(&mut host.command(&["uninstall", "--purge", "--yes"])));
    assert_eq!((vmids(&site.node), vmids(&node)), (vec![9900, 9999], vec![]));
    assert_eq!(node.state().access.tokens.len(), 1);
    assert!(site.succeeds("fox", "true"));
}
