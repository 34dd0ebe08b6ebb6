//! The backends' conformance suite, on the stand-in or on a real node.

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use bb_box_backends::proxmox::{self, Prepare};
use bb_box_backends::{Backend, Opening, conformance, own};
use bb_box_host_agent::GUEST_PROGRAM;
use bb_box_protocol::model::InstallId;
use clap::{Parser, ValueEnum};

use crate::site::{LXC, QEMU};
use crate::stand_in::{Disks, StandIn};

const NO_MEMORY: &str = "memory snapshots: a container's snapshot holds its disk only";

#[derive(Parser)]
struct Arguments {
    #[command(flatten)]
    prepare: Prepare,
}

async fn prepare_and_open(
    backend: &str,
    flags: &[String],
    install: &InstallId,
    agent: &Path,
) -> Result<Arc<dyn Backend>> {
    let words = ["prepare", backend].into_iter().chain(flags.iter().map(String::as_str));
    Arguments::try_parse_from(words)?
        .prepare
        .run(install, agent, |step| eprintln!("{step}"))
        .await?;
    let (id, fields) = own::load(agent)?.pop_first().unwrap();
    let opening = Opening {
        site: None,
        id,
        install: install.clone(),
        state: agent.join("state"),
        guest_program: GUEST_PROGRAM,
        native_guest_program: GUEST_PROGRAM,
        fields,
    };
    proxmox::provider(ValueEnum::from_str(backend, false).unwrap()).open(opening).await
}

/// Returns the suite's skips, and removes all that it made.
fn check(backend: &str, flags: &[String]) -> Vec<String> {
    let (install, agent) = (InstallId::random(&mut rand::rng()), tempfile::tempdir().unwrap());
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(async {
        let backend = prepare_and_open(backend, flags, &install, agent.path()).await.unwrap();
        let checked = conformance::check(&*backend, &install).await;
        let purged = backend.purge().await;
        checked.and_then(|skips| purged.map(|()| skips)).unwrap()
    })
}

fn on_stand_in(backend: &str, storage: &str) -> Vec<String> {
    let node = StandIn::start(Disks::Folders);
    let root = format!("--field=node-root={}", node.root.display());
    let skips = check(
        backend,
        &[root, format!("--field=storage={storage}"), "--image=/etc/passwd".to_owned()],
    );
    let state = node.state();
    assert!(state.guests.is_empty() && state.access.tokens.is_empty());
    skips
}

#[test]
fn containers_conform_on_lvm_thin() {
    assert_eq!(on_stand_in(LXC, "local-lvm"), [NO_MEMORY]);
}

#[test]
fn vms_conform_on_lvm_thin() {
    assert_eq!(on_stand_in(QEMU, "local-lvm"), [""; 0]);
}

#[test]
fn containers_conform_on_zfs_without_restores() {
    let skips = on_stand_in(LXC, "local-zfs");
    assert!(
        skips.len() == 2 && skips[1].starts_with("restores: the storage local-zfs is ZFS"),
        "{skips:?}"
    );
}

#[test]
fn both_conform_on_a_real_node() {
    let Ok(name) = std::env::var("BB_BOX_TEST_PROXMOX_NODE") else {
        return eprintln!(
            "skipped: run this on a Proxmox node, with its name in BB_BOX_TEST_PROXMOX_NODE"
        );
    };
    let own = std::fs::read_link("/etc/pve/local").unwrap();
    assert!(own.ends_with(&name), "this machine is not the node {name}");
    let fields = std::env::var("BB_BOX_TEST_PROXMOX_FIELDS").unwrap_or_default();
    let flags: Vec<_> = fields.split_whitespace().map(|field| format!("--field={field}")).collect();
    for backend in [LXC, QEMU] {
        eprintln!("{backend} skipped {:?}", check(backend, &flags));
    }
}
