//! A token that can work on the guests of one pool, and on nothing else.

use anyhow::{Context, Result};
use bb_box_protocol::model::InstallId;
use serde_json::Value;

use crate::proxmox::api::{Api, Error};
use crate::proxmox::node::Node;
use crate::proxmox::settings::{Flavor, Settings};

/// It has no password, and the tokens of every node and install. A token has no right that its user lacks.
const USER: &str = "bb-box@pve";

const ON_GUESTS: [&str; 11] = [
    "VM.Allocate",
    "VM.Audit",
    "VM.Clone",
    "VM.Config.CPU",
    "VM.Config.Disk",
    "VM.Config.Memory",
    "VM.Config.Network",
    "VM.Config.Options",
    "VM.PowerMgmt",
    "VM.Snapshot",
    "VM.Snapshot.Rollback",
];

pub struct Grant {
    pub path: String,
    role: &'static str,
    pub privileges: Vec<&'static str>,
}

/// From the answer for `/version`.
pub fn major_version(answer: &Value) -> Result<u32> {
    let major =
        answer["version"].as_str().and_then(|version| version.split('.').next()?.parse().ok());
    major.context("Proxmox did not give its version")
}

pub fn grants(settings: &Settings, node: &Node, major_version: u32) -> Vec<Grant> {
    let grant = |path: String, role, privileges: &[&'static str]| Grant {
        path,
        role,
        privileges: privileges.into(),
    };
    let pool = || format!("/pool/{}", settings.pool);
    let mut grants = vec![
        grant(pool(), "BBBoxGuests", &ON_GUESTS),
        grant(
            format!("/storage/{}", settings.storage),
            "BBBoxStorage",
            &["Datastore.AllocateSpace", "Datastore.Audit"],
        ),
        grant(format!("/sdn/zones/localnetwork/{}", settings.bridge), "BBBoxBridge", &["SDN.Use"]),
        // To see other people's tasks, such as a backup or a rollback.
        grant(format!("/nodes/{}", node.name), "BBBoxTasks", &["Sys.Audit"]),
    ];
    if settings.flavor == Flavor::Qemu {
        let privilege = if major_version < 9 { "VM.Monitor" } else { "VM.GuestAgent.Unrestricted" };
        grants.push(grant(pool(), "BBBoxGuestAgent", &[privilege]));
    }
    grants
}

pub fn token_id(install: &InstallId, node: &Node, flavor: Flavor) -> String {
    format!("{USER}!{install}-{}-{}", node.name, flavor.in_api())
}

fn token_name(token: &str) -> &str {
    token.rsplit('!').next().unwrap_or(token)
}

fn json(node: &Node, tool: &str, arguments: &[&str]) -> Result<Value> {
    let text = node.run(tool, &[arguments, &["--output-format", "json"]].concat())?;
    serde_json::from_str(&text).with_context(|| format!("{tool} did not answer in JSON"))
}

fn lists(node: &Node, what: &[&str], key: &str, name: &str) -> Result<bool> {
    Ok(json(node, "pveum", what)?.as_array().into_iter().flatten().any(|row| row[key] == name))
}

/// Returns the token's secret, which is `known` if Proxmox still takes that.
pub async fn set_up(
    settings: &Settings,
    node: &Node,
    token: &str,
    known: Option<&str>,
) -> Result<String> {
    let pveum = |arguments: &[&str]| node.run("pveum", arguments).map(drop);
    if !lists(node, &["pool", "list"], "poolid", &settings.pool)? {
        pveum(&["pool", "add", &settings.pool, "--comment", "BB Box"])?;
    }
    if !lists(node, &["user", "list"], "userid", USER)? {
        pveum(&["user", "add", USER, "--comment", "BB Box"])?;
    }
    let secret = match known {
        Some(secret) if is_taken(node, token, secret).await? => secret.to_owned(),
        _ => new_token(node, token)?,
    };
    let version = Api::new(node, token, &secret)?.get("/version", &[]).await?;
    for Grant { path, role, privileges } in grants(settings, node, major_version(&version)?) {
        let verb = if lists(node, &["role", "list"], "roleid", role)? { "modify" } else { "add" };
        pveum(&["role", verb, role, "--privs", &privileges.join(",")])?;
        pveum(&["acl", "modify", &path, "--roles", role, "--users", USER, "--tokens", token])?;
    }
    Ok(secret)
}

async fn is_taken(node: &Node, token: &str, secret: &str) -> Result<bool> {
    match Api::new(node, token, secret)?.get("/version", &[]).await {
        Err(Error::Refused { status: reqwest::StatusCode::UNAUTHORIZED, .. }) => Ok(false),
        answer => Ok(answer.map(|_| true)?),
    }
}

/// Proxmox shows a secret only once, so a token whose secret is lost is made anew.
fn new_token(node: &Node, token: &str) -> Result<String> {
    let name = token_name(token);
    if lists(node, &["user", "token", "list", USER], "tokenid", name)? {
        remove_token(node, token)?;
    }
    let made = json(node, "pveum", &["user", "token", "add", USER, name, "--privsep", "1"])?;
    Ok(made["value"].as_str().context("pveum gave no secret")?.to_owned())
}

pub fn remove_token(node: &Node, token: &str) -> Result<()> {
    node.run("pveum", &["user", "token", "remove", USER, token_name(token)]).map(drop)
}
