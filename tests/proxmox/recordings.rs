//! Holds the stand-in to what real nodes said, and to what Proxmox's own code wrote.

use std::collections::BTreeMap;

use bb_box_tests::wait_until;
use serde_json::Value;

use crate::stand_in::{Disks, Refusal, Request, StandIn, schema};

fn recording(name: &str) -> Option<Vec<Value>> {
    Some(
        serde_json::from_slice(
            &std::fs::read(schema::shared(&format!("recorded/{name}.json"))?).unwrap(),
        )
        .unwrap(),
    )
}

fn replay(node: &StandIn, call: &Value, path: &str) -> Result<Value, Refusal> {
    let body = call["request_body"].as_str().unwrap_or_default();
    let request =
        Request::parse(call["method"].as_str().unwrap(), path, body.as_bytes(), String::new());
    let parameters: Vec<_> =
        request.parameters.iter().map(|(key, value)| (key.as_str(), value.as_str())).collect();
    node.as_root(&request.method, &request.path, &parameters)
}

/// The same keys and types, where `whole`. Otherwise the stand-in may leave keys out.
#[track_caller]
fn assert_shaped_like(ours: &Value, real: &Value, whole: bool) {
    assert_eq!(
        std::mem::discriminant(ours),
        std::mem::discriminant(real),
        "{ours} is not like {real}"
    );
    match (ours, real) {
        (Value::Object(ours), Value::Object(real)) => {
            ours.iter().for_each(|(key, value)| {
                assert_shaped_like(value, real.get(key).unwrap_or_else(|| panic!("{key}")), whole)
            });
            // The stand-in is called by root here, and not by a token.
            assert!(
                !whole || real.keys().all(|key| ours.contains_key(key) || key == "tokenid"),
                "{ours:?} is not like {real:?}"
            );
        }
        (Value::Array(ours), Value::Array(real)) => {
            assert_eq!(ours.len(), real.len());
            ours.iter().zip(real).for_each(|(ours, real)| assert_shaped_like(ours, real, whole));
        }
        _ => {}
    }
}

#[test]
fn the_stand_in_answers_as_real_nodes_did() {
    let node = StandIn::start(Disks::Folders);
    for name in ["pve9.2-lxc-lifecycle", "pve9.2-qemu-lifecycle", "pve7-qemu-snapshot"] {
        let Some(calls) = recording(name) else { return };
        let mut upids = BTreeMap::<String, String>::new();
        for call in &calls {
            let (path, real) = (call["path"].as_str().unwrap(), &call["body"]["data"]);
            let is_unplayed = ["/log", "/nextid"].iter().any(|end| path.ends_with(end))
                || (path.ends_with("/config") && call["method"] == "GET");
            if is_unplayed || real["status"] == "running" {
                continue;
            }
            let path =
                upids.iter().fold(path.to_owned(), |path, (real, ours)| path.replace(real, ours));
            let ours = replay(&node, call, &path).unwrap();
            wait_until("its tasks end", || {
                node.state().tasks.iter().all(|task| task.status.is_some())
            });
            assert_shaped_like(&ours, real, !path.ends_with("/status/current"));
            ["exitstatus", "type", "id"]
                .iter()
                .for_each(|key| assert_eq!(ours.get(key), real.get(key), "{path}"));
            if let Some((real, ours)) = real.as_str().zip(ours.as_str()) {
                assert_eq!(
                    ours.split(':').collect::<Vec<_>>()[5..7],
                    real.split(':').collect::<Vec<_>>()[5..7]
                );
                upids.insert(real.to_owned(), ours.to_owned());
            }
        }
    }

    node.by_hand("POST", "/nodes/pve/lxc", &[("vmid", "100"), ("ostemplate", "none")]).unwrap();
    let errors = recording("pve6-lxc-errors-and-tasks")
        .unwrap()
        .into_iter()
        .filter(|call| call["status"] == 500);
    for call in errors {
        let refusal = replay(&node, &call, call["path"].as_str().unwrap()).unwrap_err();
        assert!(
            refusal.status == 500 && refusal.reason.ends_with(call["reason"].as_str().unwrap()),
            "{refusal}"
        );
    }
}

#[test]
fn the_stand_in_refuses_what_the_schema_refuses() {
    if schema::shared("api-schema.json").is_none() {
        return;
    }
    let node = StandIn::start(Disks::Folders);
    let bad = [
        ("PUT", "config", "onboot", "true", 400),
        ("PUT", "config", "colour", "red", 400),
        ("PUT", "config", "cores", "0", 400),
        ("PUT", "config", "tags", "a b!", 400),
        ("PUT", "config", "net0", "bridge=vmbr0", 400),
        ("PUT", "config", "net0", "name=eth0,ip=10.0.0.1", 400),
        ("POST", "snapshot", "snapname", "1st", 400),
        ("POST", "snapshot", "description", "no name", 400),
        ("POST", "exec", "command", "true", 501),
    ];
    for (method, path, key, value, status) in bad {
        let refusal = node
            .as_root(method, &format!("/nodes/pve/lxc/100/{path}"), &[(key, value)])
            .unwrap_err();
        assert_eq!(refusal.status, status, "{key}={value}");
    }
    assert_eq!(std::mem::take(&mut node.state().violations).len(), bad.len());
}

#[test]
fn its_rollback_leaves_the_file_that_proxmoxs_does() {
    let Some(real) = schema::shared("recorded/generated-lxc-after-rollback.conf") else { return };
    let node = StandIn::start(Disks::Folders);
    let call = |method, path: &str, parameters: &[(&str, &str)]| {
        node.by_hand(method, &format!("/nodes/pve/lxc{path}"), parameters).unwrap()
    };
    let card = "name=eth0,bridge=vmbr0,hwaddr=BC:24:11:00:00:01,ip=dhcp,type=veth";
    let made = "vmid=200 ostemplate=none arch=amd64 cores=2 hostname=box memory=1024 onboot=1 ostype=debian rootfs=local-lvm:8 tags=one unprivileged=1";
    call(
        "POST",
        "",
        &made
            .split(' ')
            .map(|pair| pair.split_once('=').unwrap())
            .chain([("net0", card)])
            .collect::<Vec<_>>(),
    );
    call("POST", "/200/snapshot", &[("snapname", "s-1"), ("description", "k: 50% é\nline2")]);
    call(
        "PUT",
        "/200/config",
        &[
            ("tags", "two"),
            ("description", "new note"),
            ("cores", "4"),
            ("onboot", "0"),
            ("protection", "1"),
        ],
    );
    call("PUT", "/200/resize", &[("disk", "rootfs"), ("size", "9G")]);
    call("POST", "/200/snapshot/s-1/rollback", &[]);

    let lines = |path| {
        Vec::from_iter(
            std::fs::read_to_string(path)
                .unwrap()
                .lines()
                .filter(|line| !line.starts_with("snaptime"))
                .map(str::to_owned),
        )
    };
    assert_eq!(lines(node.path("etc/pve/local/lxc/200.conf")), lines(real));
}
