//! Checks a call, and passes it to what answers it.

use std::sync::Arc;

use serde_json::{Value, json};

use super::guests::Call;
use super::{Node, ROOT_USER, Refusal, Request, schema};

pub fn answer(node: &Arc<Node>, request: &Request) -> Result<Value, Refusal> {
    if request.method != "GET" && request.user != ROOT_USER {
        node.state().changes.push(request.clone());
    }
    let answer = check(node, request).and_then(|()| route(node, request));
    let is_violation = |refusal: &&Refusal| {
        [400, 403, 501].contains(&refusal.status) && !refusal.to_string().contains("no such task")
    };
    if let Some(refusal) = answer.as_ref().err().filter(is_violation) {
        node.state().violations.push(format!("{request:?}: {refusal}"));
    }
    answer
}

fn check(node: &Node, request: &Request) -> Result<(), Refusal> {
    match schema::check(request)? {
        Some(call) if !node.state().permits(&request.user, call.permission, &call.parameters) => {
            Err(Refusal::new(403, format!("Permission check failed ({})", call.permission)))
        }
        _ => Ok(()),
    }
}

fn route(node: &Arc<Node>, request: &Request) -> Result<Value, Refusal> {
    let parts: Vec<_> = request.path.split('/').skip(1).collect();
    let (method, user) = (request.method.as_str(), request.user.as_str());
    if matches!(parts[..], ["nodes", name, ..] if name != node.name) {
        return Err(not_played(request));
    }
    if let ["nodes", _, flavor @ ("lxc" | "qemu"), rest @ ..] = &parts[..] {
        return route_guest(node, request, *flavor == "qemu", rest);
    }
    let mut state = node.state();
    state.looks_at_tasks += usize::from(request.get("source") == Some("active"));
    Ok(match (method, &parts[..]) {
        ("GET", ["version"]) => json!({ "version": "9.2.4", "release": "9.2", "repoid": "0" }),
        ("GET", ["access", "permissions"]) => {
            let path = request.get("path").unwrap();
            let held: serde_json::Map<_, _> = state
                .access
                .privileges(user, path)
                .into_iter()
                .map(|name| (name, json!(1)))
                .collect();
            json!({ path: held })
        }
        ("GET", ["storage"]) => {
            let path =
                |storage: &Value| format!("/storage/{}", storage["storage"].as_str().unwrap());
            state
                .storages
                .iter()
                .filter(|storage| state.may(user, &path(storage), "Datastore.Audit"))
                .cloned()
                .collect()
        }
        ("GET", ["nodes", _, "storage", name, "status"]) => {
            let (total, used) = (1000u64 << 30, (state.used.get(*name).unwrap_or(&1) * 10) << 30);
            json!({ "active": 1, "enabled": 1, "total": total, "used": used, "avail": total - used })
        }
        ("GET", ["nodes", _, "tasks"]) => state.list_tasks(request),
        ("GET", ["nodes", _, "tasks", upid, "status"]) => state.task_status(upid)?,
        _ => return Err(not_played(request)),
    })
}

fn route_guest(
    node: &Arc<Node>,
    request: &Request,
    is_vm: bool,
    parts: &[&str],
) -> Result<Value, Refusal> {
    let method = request.method.as_str();
    let Some((vmid, rest)) = parts.split_first() else {
        if method == "POST" {
            return Call { node, request, is_vm, vmid: request.number("vmid").unwrap() as u32 }
                .create();
        }
        let state = node.state();
        let is_seen = |vmid: u32| state.may(&request.user, &format!("/vms/{vmid}"), "VM.Audit");
        return Ok(state
            .guests
            .values()
            .filter(|guest| guest.is_vm == is_vm && is_seen(guest.vmid))
            .map(|guest| guest.status())
            .collect());
    };
    let call = Call { node, request, is_vm, vmid: vmid.parse().unwrap() };
    let guest = call.guest(&node.state())?;
    match (method, rest) {
        ("GET", ["status", "current"]) => Ok(guest.status()),
        ("GET", ["snapshot"]) => Ok(guest.snapshot_list()),
        ("PUT", ["config"]) => call.configure(),
        ("POST", ["status", verb]) => call.switch(verb),
        ("PUT", ["resize"]) => call.resize(),
        ("DELETE", []) => call.destroy(),
        ("POST", ["template"]) => call.template(),
        ("POST", ["clone"]) => call.clone_guest(),
        ("POST", ["snapshot"]) => call.take(),
        ("PUT", ["snapshot", name, "config"]) => call.describe_snapshot(name),
        ("POST", ["snapshot", name, "rollback"]) => call.roll_back(name),
        ("DELETE", ["snapshot", name]) => call.delete_snapshot(name),
        ("POST", ["agent", "exec"]) => call.execute(),
        ("GET", ["agent", "exec-status"]) => {
            Ok(node.state().executed[request.number("pid").unwrap() as usize].clone())
        }
        _ => Err(not_played(request)),
    }
}

fn not_played(request: &Request) -> Refusal {
    Refusal::new(501, format!("the stand-in does not play {} {}", request.method, request.path))
}
